"""Files as older or laxer exporters write them."""

import numpy as np
import pytest
from support.graphs import assert_close
from support.onnx_peer import agree, drawn, fed, one_node
from support.onnx_text import matches_peer, normal, parse

import planish

X = normal(2, 3, 4, 3)
ROW = normal(3)


def result(op, *operands, opset, outputs=1, **attributes):
    model = one_node(op, fed(*X.shape), *operands, opset=opset, outputs=outputs, **attributes)
    return planish.compile(model, target="reference")(X)


@pytest.mark.parametrize(
    ("op", "opset", "operands", "attributes", "want"),
    [
        ("Mul", 6, [ROW], {"broadcast": 1, "axis": 1}, X * ROW[:, None, None]),
        ("Mul", 6, [ROW], {"broadcast": 1}, X * ROW),
        ("Sub", 1, [normal(3, 4)], {"broadcast": 1, "axis": 1, "consumed_inputs": [0]}, X - normal(3, 4)[..., None]),
        ("Add", 6, [np.float32([[2]])], {"broadcast": 1, "axis": 3}, X + 2),
        ("Less", 1, [normal(2)], {"broadcast": 1, "axis": 0}, normal(2).reshape(2, 1, 1, 1) > X),
        ("PRelu", 6, [ROW], {}, np.where(X < 0, X * ROW[:, None, None], X)),
        ("Cast", 1, [], {"to": "INT32"}, X.astype(np.int32)),
        ("Reshape", 1, [], {"shape": [0, -1]}, X.reshape(2, -1)),
        ("Tile", 1, [np.float32(2), np.float32(1)], {}, np.tile(X, (1, 2, 1, 1))),
        ("Concat", 1, [-X], {}, np.concatenate([X, -X], 1)),
        ("Pad", 1, [], {"paddings": [0, 1, 0, 0, 0, 0, 2, 0]}, np.pad(X, [(0, 0), (1, 0), (0, 2), (0, 0)])),
        ("Upsample", 1, [], {"height_scale": 2.0, "width_scale": 3.0}, X.repeat(2, 2).repeat(3, 3)),
        ("AveragePool", 1, [], {"kernel_shape": [1, 1], "pads": [0] * 4}, X),
        ("GlobalLpPool", 1, [], {"p": 1.0}, np.abs(X).sum((2, 3), keepdims=True)),
        ("Clip", 1, [], {"min": 0.5}, X.clip(0.5)),
        ("Dropout", 6, [], {"is_test": 1}, X),
        ("BatchNormalization", 6, [ROW, ROW, 0 * ROW, ROW**0], {"is_test": 1}, (X + 1) * ROW[:, None, None]),
    ],
)
def test_opsets_below_7(op, opset, operands, attributes, want):
    assert_close(result(op, *operands, opset=opset, **attributes), want)


def test_split_of_opset_1():
    first, second = result("Split", np.float32([1, 2]), opset=1, outputs=2, axis=1)
    assert_close(first, X[:, :1])
    assert_close(second, X[:, 1:])


@pytest.mark.parametrize(("op", "gates", "opset"), [("RNN", 1, 1), ("GRU", 3, 1), ("GRU", 3, 3), ("LSTM", 4, 1)])
def test_old_recurrent_layers(op, gates, opset):
    operands = fed(4, 2, 3), drawn(1, gates * 5, 3), drawn(1, gates * 5, 5)
    old = one_node(op, *operands, opset=opset, hidden_size=5, output_sequence=1)
    new = one_node(op, *operands, opset=7, hidden_size=5)
    assert_close(*(planish.compile(model, target="reference")(normal(4, 2, 3)) for model in (old, new)))


def test_five_outputs_ask_for_the_statistics_of_the_batch():
    y, running, _, mean, variance = result("BatchNormalization", ROW, ROW, ROW, ROW**2, opset=9, outputs=5)
    assert_close(mean, X.mean((0, 2, 3)))
    assert_close(variance, X.var((0, 2, 3)))
    assert_close(running, 0.9 * ROW + 0.1 * mean)
    assert_close(y, ((X - mean[:, None, None]) / np.sqrt(variance + 1e-5)[:, None, None] + 1) * ROW[:, None, None])


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Affine", [], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", [], {"scale": 3.0}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [], {"border": [1, 2, 0, 1]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [np.int64([1, -3]), np.int64([99, -1]), np.int64([1, 3])], {}),
    ],
)
def test_retired_ops(op, operands, attributes):
    agree(op, fed(2, 3, 6, 5), *operands, opset=9, target="reference", **attributes)


@pytest.mark.parametrize(
    ("activation", "values"),
    [("Relu", None), ("Tanh", None), ("LeakyRelu", [0.3]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.1, 0.4])],
)
def test_fused_conv(activation, values):
    operands = fed(1, 3, 5, 5), drawn(4, 3, 3, 3), drawn(4), fed(1, 4, 5, 5)
    attributes = {"activation": activation, "activation_params": values, "pads": [1] * 4}
    agree("com.microsoft.FusedConv", *operands, target="reference", **attributes)


@pytest.mark.parametrize(
    ("activation", "values"),
    [("Sigmoid", {}), ("Elu", {"alpha": 0.3}), ("Selu", {"alpha": 2.0, "gamma": 0.5}), ("Softsign", {})],
)
def test_fused_gemm(activation, values):
    attributes = {"activation": activation, "transB": 1} | {f"activation_{name}": x for name, x in values.items()}
    agree("com.microsoft.FusedGemm", fed(2, 3), drawn(4, 3), drawn(4), target="reference", beta=0.5, **attributes)


def test_a_scalar_fed_as_a_vector():
    model = parse("(float[N] x, float rate) => (float[N] y)", "y = Div(x, rate)")
    program = matches_peer(model, (ROW, 2.0), (ROW, [4.0]))
    with pytest.raises(planish.PlanishError, match="rank 1"):
        program(ROW, np.float32([1, 2]))


def test_an_empty_part_may_have_other_sizes():
    model = parse("(float[A,P,4] past, float[B,T,4] new) => (float[?,?,4] y)", "y = Concat<axis = 1>(past, new)")
    shapes = [((3, 2), (3, 1)), ((1, 0), (3, 2)), ((2, 2), (5, 0)), ((0, 0), (2, 1)), ((3, 2), (3, 1))]
    program = matches_peer(model, *((normal(*a, 4), normal(*b, 4)) for a, b in shapes))
    with pytest.raises(planish.PlanishError, match="axis 0 of a part"):
        program(normal(1, 1, 4), normal(3, 2, 4))


def test_an_empty_vector_joins_any_rank():
    model = parse("(float[2,3] x) => (float[2,3] y)", "y = Concat<axis = 1>(none, x)", none=np.float32([]))
    assert_close(planish.compile(model, target="reference")(normal(2, 3)), normal(2, 3))


def test_an_unknown_activation_is_refused():
    model = one_node("com.microsoft.FusedGemm", fed(2, 3), drawn(3, 4), activation="Sin")
    with pytest.raises(planish.PlanishError, match="activation 'Sin'"):
        planish.compile(model)
