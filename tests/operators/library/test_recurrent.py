import numpy as np
import pytest
from support.onnx_peer import agree, drawn, fed, feeds_of, given, one_node, session

import planish

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op, directions, features=5, hidden=18):
    width = GATES[op] * hidden
    shapes = (directions, width, features), (directions, width, hidden), (directions, 2 * width)
    return [drawn(*shape, scale=0.3) for shape in shapes]


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "extra"), [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})])
def test_any_length_and_batch(op, extra, direction):
    weights = layer(op, 2 if direction == "bidirectional" else 1)
    sizes = [{"T": 1, "B": 1}, {"T": 9, "B": 3}]
    outputs = 3 if op == "LSTM" else 2
    agree(op, fed("T", "B", 5), *weights, hidden_size=18, direction=direction, outputs=outputs, sizes=sizes, **extra)


def test_lengths_states_peepholes_and_clipping():
    states = given(np.int32([4, 1, 0, 6])), fed(2, 4, 18), fed(2, 4, 18), drawn(2, 54)
    attributes = {"hidden_size": 18, "direction": "bidirectional", "outputs": 3}
    agree("LSTM", fed(6, 4, 5), *layer("LSTM", 2), *states, clip=0.8, **attributes)
    agree("LSTM", fed(6, 4, 5), *layer("LSTM", 2), *states, input_forget=1, **attributes)


def test_each_direction_has_its_own_activations():
    attributes = {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4], "direction": "bidirectional"}
    names = ["HardSigmoid", "Softsign", "Sigmoid", "LeakyRelu"]
    agree("GRU", fed(4, 2, 5), *layer("GRU", 2), hidden_size=18, activations=names, outputs=2, **attributes)


def test_a_length_beyond_the_sequence_is_refused():
    operands = fed(3, 1, 5), *layer("RNN", 1), given(np.int32([4]))
    with pytest.raises(planish.PlanishError, match="between 0 and 3"):
        planish.compile(one_node("RNN", *operands, hidden_size=18)).run(feeds_of(operands, {}))


def test_a_quantised_lstm_is_the_lstm_of_its_restored_weights():
    w, r, bias = drawn(2, 5, 72, dtype=np.int8), drawn(2, 18, 72, dtype=np.int8), drawn(2, 144)
    scale, zero = np.float32([0.002, 0.003]), np.int8([0, 0])
    attributes = {"hidden_size": 18, "direction": "bidirectional"}
    operands = fed(7, 1, 5), w, r, bias, None, None, None, None, scale, zero, scale, zero
    got = planish.compile(one_node("com.microsoft.DynamicQuantizeLSTM", *operands, **attributes))(
        **feeds_of(operands, {})
    )
    restored = [(x * scale[:, None, None]).transpose(0, 2, 1) for x in (w, r)]
    (want,) = session(one_node("LSTM", operands[0], *restored, bias, **attributes)).run(None, feeds_of(operands, {}))
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_quantised_lstm_keeps_its_weights_in_bytes(dtype):
    w = drawn(2, 128, 768, dtype=dtype)
    r = drawn(2, 192, 768, dtype=dtype)
    scale = np.abs(drawn(2, 768)) / 4000
    zero = drawn(2, 768, dtype=dtype)
    activations = ["Sigmoid", "Tanh", "Tanh", "Sigmoid", "Softsign" if dtype is np.int8 else "Tanh", "Tanh"]
    attributes = {"hidden_size": 192, "direction": "bidirectional", "activations": activations}
    operands = fed(5, 3, 128), w, r, None, None, None, None, None, scale, zero, scale, zero
    model = one_node("com.microsoft.DynamicQuantizeLSTM", *operands, **attributes)
    program = planish.compile(model)
    restored = [((x.astype(np.float32) - zero[:, None]) * scale[:, None]).transpose(0, 2, 1) for x in (w, r)]
    feeds = feeds_of(operands, {})
    (want,) = session(one_node("LSTM", operands[0], *restored, **attributes)).run(None, feeds)
    np.testing.assert_allclose(program(**feeds), want, atol=1e-5)
    footprint = planish.compile(model, target="cpu").report.to_dict()["footprint"]
    assert footprint["weight_bytes"] < 1.2 * (w.nbytes + r.nbytes)
