"""Keras models beside Keras itself. These tests use the PyTorch backend."""

import json
import os
import zipfile

import numpy as np
import pytest
from support import needs
from support.graphs import assert_close

import planish
from planish.base.errors import InputError, ModelError, UnsupportedError
from planish.frontends.choose import frontend_for

os.environ.setdefault("KERAS_BACKEND", "torch")


@pytest.fixture(scope="module")
def keras(tmp_path_factory):
    os.environ.setdefault("KERAS_HOME", str(tmp_path_factory.mktemp("keras")))
    return needs.module("keras")


def shuffled(model):
    """Fresh biases and statistics are zeros and ones, which would hide a mistake."""
    rng = np.random.default_rng(0)
    draws = [rng.uniform(0.1 if "variance" in w.name else -0.5, 0.5, w.shape) for w in model.weights]
    model.set_weights(draws)
    return model


def predicted(keras, model, x):
    return [keras.ops.convert_to_numpy(y) for y in keras.tree.flatten(model(x, training=False))]


def check(keras, model, *shapes, program=None):
    program = program or planish.compile(model)
    for shape in shapes:
        x = np.random.default_rng(1).uniform(0, 4, shape).astype(np.float32) - 0.9
        for got, want in zip(keras.tree.flatten(program(x)), predicted(keras, model, x), strict=True):
            assert_close(got, want)


def image_layers(L):
    yield L.Conv2D(4, (3, 2), 2, "same", activation="gelu", groups=2)
    yield L.Conv2D(3, 2, dilation_rate=2, use_bias=False, data_format="channels_first", activation="softmax")
    yield L.DepthwiseConv2D(3, 2, "same", depth_multiplier=2)
    yield L.SeparableConv2D(5, 3, depth_multiplier=2)
    for taps, stride, padding in ((3, 2, "same"), (4, 2, "same"), (3, 2, "valid"), (2, 3, "valid"), (2, 3, "same")):
        yield L.Conv2DTranspose(3, taps, stride, padding)
    yield from (L.MaxPooling2D(3, 2, "same"), L.AveragePooling2D((2, 3)), L.GlobalMaxPooling2D(keepdims=True))
    yield from (L.GlobalAveragePooling2D(), L.ZeroPadding2D(((1, 0), (2, 3))), L.Cropping2D(((1, 2), (0, 1))))
    yield from (L.UpSampling2D((2, 3)), L.BatchNormalization(axis=1), L.LayerNormalization(axis=[1, 3]))
    yield from (L.Rescaling(0.5, -1), L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]), L.Flatten())
    yield from (L.Reshape((-1, 2)), L.Permute((3, 1, 2)), L.PReLU(shared_axes=[1]), L.Softmax(axis=1))
    yield from (L.ReLU(2, 0.1), L.ReLU(2), L.LeakyReLU(), L.ELU(0.5), L.SpatialDropout2D(0.5))
    yield L.TimeDistributed(L.Conv1D(2, 3))
    names = "relu6 sigmoid tanh log_softmax elu selu swish hard_sigmoid hard_swish leaky_relu softplus softsign mish"
    yield from map(L.Activation, [*names.split(), "exponential"])


def test_layers_of_images(keras):
    x = keras.Input((7, 6, 4))
    model = shuffled(keras.Model(x, [layer(x) for layer in image_layers(keras.layers)]))
    assert type(frontend_for(model)).__name__ == "LayerGraph"
    check(keras, model, (2, 7, 6, 4), program=planish.compile(model, target="reference"))


def test_layers_of_sequences_serve_every_length(keras):
    L, x = keras.layers, keras.Input((None, 4))
    steps, hidden, memory = L.LSTM(5, return_sequences=True, return_state=True)(x)
    other = L.Dense(4)(steps)
    outputs = [
        L.LSTM(5, go_backwards=True, use_bias=False)(x, initial_state=[hidden, memory]),
        L.GRU(5, reset_after=False, return_sequences=True, go_backwards=True)(x, initial_state=hidden),
        L.Bidirectional(L.GRU(3, return_sequences=True))(x),
        L.Bidirectional(L.SimpleRNN(3, activation="relu"), merge_mode="ave")(x),
        L.Conv1D(3, 3, padding="causal", dilation_rate=2)(x),
        L.MultiHeadAttention(2, 3)(x, other, use_causal_mask=True),
        L.Embedding(4, 3)(x),
        L.RepeatVector(2)(hidden),
        *(merge()([x, other]) for merge in (L.Add, L.Subtract, L.Multiply, L.Average, L.Minimum, L.Concatenate)),
        (2 - x) * other / 3,
    ]
    model = shuffled(keras.Model(x, outputs))
    assert type(frontend_for(model)).__name__ == "LayerGraph"
    check(keras, model, (1, 1, 4), (3, 6, 4))


def small(keras):
    L = keras.layers
    inner = keras.Sequential([keras.Input((4,)), L.Dense(3, "relu", name="hidden")], name="block")
    x = keras.Input((4,), name="features")
    return shuffled(keras.Model({"features": x}, {"scores": L.Dense(2, name="head")(inner(x))}))


def test_inputs_outputs_and_the_report_have_the_names_of_the_model(keras):
    model = small(keras)
    program = planish.compile(model)
    assert repr(program) == "Program(features: f32[batch,4]) -> (scores: f32[batch,2])"
    assert [operation["path"][1:] for operation in program.report.to_dict()["operations"]] == [
        ["block", "hidden"],
        ["head"],
    ]
    assert planish.compile(model, outputs=["hidden"])(np.ones((5, 4), np.float32)).shape == (5, 3)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_file(keras, tmp_path, suffix):
    model = shuffled(keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "relu")]))
    path = tmp_path / f"model{suffix}"
    model.save(path)
    program = planish.compile(path)
    check(keras, model, (2, 4), program=program)
    with pytest.raises(InputError, match="part of the model itself"):
        program.save(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(ModelError, match="damaged"):
        planish.compile(path)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_the_code_in_a_file_never_runs(keras, tmp_path, suffix):
    mark = tmp_path / "ran"
    layer = keras.layers.Lambda(lambda x, path: (open(path, "w").close(), x)[1], arguments={"path": str(mark)})
    keras.Sequential([keras.Input((4,)), layer]).save(tmp_path / f"model{suffix}")
    mark.unlink()
    with pytest.raises(UnsupportedError, match="Lambda layer"):
        planish.compile(tmp_path / f"model{suffix}")
    assert not mark.exists()


def test_a_layer_with_code_is_refused_under_its_dotted_name_too(keras, tmp_path):
    layer = {"module": "keras", "class_name": "layers.TFSMLayer", "config": {"filepath": str(tmp_path / "absent")}}
    with zipfile.ZipFile(path := tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}}))
    with pytest.raises(UnsupportedError, match="TFSMLayer layer"):
        planish.compile(path)


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, -2])
def test_the_steps_of_a_distributed_layer_stay_apart(keras, axis):
    layer = keras.layers.TimeDistributed(keras.layers.Softmax(axis))
    check(keras, keras.Sequential([keras.Input((3, 4), batch_size=2), layer]), (2, 3, 4))


@pytest.mark.slow
def test_a_model_with_code_of_its_own_is_traced(keras):
    class Doubled(keras.layers.Dense):
        def call(self, x):
            return 2 * super().call(x)

    class Subclass(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(2)

        def call(self, x):
            return keras.ops.cos(self.dense(x))

    check(keras, shuffled(keras.Sequential([keras.Input((4,)), Doubled(3), keras.layers.Dropout(0.5)])), (1, 4), (3, 4))
    masked = [keras.Input((3,)), keras.layers.Embedding(4, 2, mask_zero=True), keras.layers.LSTM(2)]
    check(keras, shuffled(keras.Sequential(masked)), (4, 3))
    model = Subclass()
    model(np.zeros((1, 4)))
    with pytest.raises(InputError, match="does not state its inputs"):
        planish.compile(model)
    check(keras, model, (3, 4), program=planish.compile(model, inputs={"x": "f32[B,4]"}))
