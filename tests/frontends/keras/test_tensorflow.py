"""What needs TensorFlow: its converter's files, SavedModels, and Keras on that backend.

A process has one Keras backend, so each test runs this file as a script.
"""

import os
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.slow


def close(got, want, tolerance=1e-5):
    np.testing.assert_allclose(got, np.asarray(want), rtol=0, atol=tolerance)


def through_tflite(model, draw, is_int8):
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if is_int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([draw(1)] for _ in range(8))
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def matches_keras(model, shape, int8_model=None):
    """Directly and through .tflite. In int8 the file's own meaning is exact, and it stays near the model's."""
    from support.tflite_models import micro

    import planish
    from planish.frontends.tflite.reading import read

    def draw(count):
        return rng.uniform(-1, 1, (count, *shape)).astype(np.float32)

    rng = np.random.default_rng(0)
    x = draw(1)
    want = model(x).numpy()
    assert want.std() > 0.01
    close(planish.compile(model)(x), want)
    close(planish.compile(model, quantize="int8")(x), want, 0.03)
    close(planish.compile(through_tflite(model, draw, False))(x), want)

    data = through_tflite(int8_model or model, draw, True)
    graph = read(np.frombuffer(data, np.uint8)).subgraphs[0]
    first, last = graph.tensors[graph.inputs[0]], graph.tensors[graph.outputs[0]]
    q = np.clip(np.round(x / first.scale) + first.zero, -128, 127).astype(np.int8)
    got = planish.compile(data)(q)
    assert np.array_equal(got, micro(data)(q)[0])
    close((got.astype(np.int32) - last.zero) * last.scale, want, 0.03)


def mobilenet(folder):
    import keras

    model = keras.applications.MobileNetV2((64, 64, 3), alpha=0.35, weights=None, classes=10)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0  # so that one batch sets its statistics. Fresh ones make every output the same
            layer.gamma.assign(layer.gamma * 0.5)
            layer.beta.assign(layer.beta + 1)
    model(np.random.default_rng(1).uniform(-1, 1, (8, 64, 64, 3)).astype(np.float32), training=True)
    matches_keras(model, (64, 64, 3))


def lstm(folder):
    import keras

    def made(**options):
        layers = [keras.Input((6, 8), batch_size=1), keras.layers.LSTM(16, **options), keras.layers.Dense(10)]
        return keras.Sequential(layers)

    # TensorFlow's converter crashes when it calibrates a loop.
    model, unrolled = made(), made(unroll=True)
    unrolled.set_weights(model.get_weights())
    matches_keras(model, (6, 8), unrolled)


def traces(folder):
    import keras
    import tensorflow as tf

    import planish
    from planish.base.errors import UnsupportedError

    L, rng = keras.layers, np.random.default_rng(0)
    # The converter names the last op after the output, so the layer whose name is looked for comes before it.
    model = keras.Sequential([keras.Input((5, 3)), L.Dense(4, name="head"), L.Lambda(lambda x: x * x)])
    recurrent = keras.Sequential([keras.Input((None, 3)), L.GRU(4, return_sequences=True), L.LSTM(4)])
    model.export(f"{folder}/plain", verbose=False)
    recurrent.export(f"{folder}/recurrent", verbose=False)
    for source, meant in ((model, model), (f"{folder}/plain", model), (f"{folder}/recurrent", recurrent)):
        program = planish.compile(source)
        for batch in (1, 3):
            x = rng.normal(size=(batch, 5, 3)).astype(np.float32)
            close(program(x), meant(x))
        assert meant is recurrent or "head" in str(program.report)

    class Writer(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([1])])
        def __call__(self, x):
            tf.io.write_file(f"{folder}/ran", "")
            return x

    writer = Writer()
    tf.saved_model.save(writer, f"{folder}/writer", writer.__call__)
    with pytest.raises(UnsupportedError, match="never runs: WriteFile"):
        planish.compile(f"{folder}/writer")
    assert not os.path.exists(f"{folder}/ran")


@pytest.mark.parametrize("name", ["mobilenet", "lstm", "traces"])
def test_with_tensorflow(name, python, tmp_path):
    from importlib.util import find_spec

    from support import needs

    if not find_spec("tensorflow"):
        needs.missing("tensorflow is not installed")
    settings = {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    python(__file__, name, tmp_path, env=os.environ | settings)


if __name__ == "__main__":
    import keras

    keras.utils.set_random_seed(0)
    globals()[sys.argv[1]](sys.argv[2])
