"""The kernels of products, convolutions and chains of them, against the interpreter and TFLite Micro."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support import tflite_fuzzer
from support.tflite_models import Model, assert_agrees, draw, micro, weighted

import planish


def convolutions(dtype, layers):
    """One model with an input and an output for each of (input's shape, weights' shape, attributes)."""
    rng, is_float = np.random.default_rng(0), dtype == "float32"
    nodes, weights, feeds = [], [numpy_helper.from_array(np.array(7, dtype), "zero")], {}
    for n, (shape, filters, attributes) in enumerate(layers):
        feeds[f"x{n}"] = draw(rng, shape, dtype)
        weights.append(numpy_helper.from_array(draw(rng, filters, dtype if is_float else "int8"), f"w{n}"))
        op, zero = ("Conv", []) if is_float else ("ConvInteger", ["zero"])
        nodes.append(helper.make_node(op, [f"x{n}", f"w{n}", *zero], [f"y{n}"], **attributes))
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [helper.make_tensor_value_info(name, kind, x.shape) for name, x in feeds.items()]
    outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    graph = helper.make_graph(nodes, "layers", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), feeds


LAYERS = [
    ((1, 3, 9, 11), (5, 3, 3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
    ((1, 19, 5, 6), (19, 1, 3, 3), {"pads": [1, 0, 1, 2], "group": 19}),
    ((2, 6, 150), (4, 3, 3), {"pads": [2, 2], "dilations": [2], "group": 2}),
    ((1, 1, 3, 4, 5), (2, 1, 2, 2, 2), {}),
    ((1, 200, 7, 11), (37, 200, 1, 1), {}),
    ((1, 40, 4, 70), (10, 40, 3, 2), {"pads": [1, 1, 0, 0], "strides": [1, 3]}),
    ((1, 16, 30, 90), (16, 1, 5, 5), {"pads": [2, 2, 2, 2], "strides": [2, 2], "dilations": [1, 2], "group": 16}),
    ((1, 203, 3, 5), (5, 203, 3, 3), {}),
    ((1, 45, 1, 1), (7, 45, 1, 1), {}),
]


@pytest.mark.parametrize(
    ("dtype", "count"),
    [
        ("uint8", 2),
        *(pytest.param(dtype, len(LAYERS), marks=pytest.mark.slow) for dtype in ("int8", "uint8", "float32")),
    ],
)
def test_convolutions_of_awkward_sizes(core, dtype, count):
    model, feeds = convolutions(dtype, LAYERS[:count])
    wanted = planish.compile(model, target="reference").run(feeds)
    for name, got in planish.compile(model, **core).run(feeds).items():
        np.testing.assert_allclose(got, wanted[name], 0, 1e-5 * abs(got).max() * (dtype == "float32"), err_msg=name)


def inverted_residual(size, stride):
    """MobileNetV2's block: six times the channels, a depthwise convolution, and back."""
    rng, m = np.random.default_rng(size), Model()
    x = m.input((1, size, size, 8), "int8", 0.02, -5)
    smaller = -(-size // stride)
    layers = [("Conv2D", (48, 1, 1, 8), 1, size), ("DepthwiseConv2D", (1, 3, 3, 48), stride, smaller)]
    for kind, filters, step, side in [*layers, ("Conv2D", (8, 1, 1, 48), 1, smaller)]:
        axis = 0 if kind == "Conv2D" else 3
        w, bias, scale = weighted(m, rng, x, filters, axis)
        y = m.tensor((1, side, side, filters[axis]), "int8", scale, -20)
        options = {"stride_h": step, "stride_w": step, "fused_activation_function": int(filters[axis] == 48)}
        options |= {"depth_multiplier": 1} if axis else {}
        x = m.op("DEPTHWISE_CONV_2D" if axis else "CONV_2D", [x, w, bias], y, kind, **options)
    return m.bytes(x), draw(rng, (1, size, size, 8), "int8")


@pytest.mark.parametrize(("size", "stride"), [(45, 2), pytest.param(48, 1, marks=pytest.mark.slow)])
def test_a_chain_is_exact_and_never_holds_its_widest_tensor(core, size, stride):
    data, x = inverted_residual(size, stride)
    program = planish.compile(data, **core)
    assert_agrees(program, micro(data), [x])
    assert program.report.to_dict()["footprint"]["arena_bytes"] < size * size * 48
    assert "run in stripes" in str(program.report)


@pytest.mark.slow
def test_long_sums_of_16_bit_inputs_pass_32_bits(core):
    m = Model()
    x = m.input((3, 1500), "int16", 1e-4, 0)
    w = m.constant(np.array([[127], [-127], [90]], np.int8).repeat(1500, 1), np.float32([0.01]), 0, 0)
    y = m.op("FULLY_CONNECTED", [x, w, None], m.tensor((3, 3), "int16", 0.25, 0), "FullyConnected")
    data = m.bytes(y)
    feed = np.array([[32767], [-32768], [12345]], np.int16).repeat(1500, 1)
    assert_agrees(planish.compile(data, **core), micro(data), [feed])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_tflite_models_equal_tflite_micro(core, seed):
    tflite_fuzzer.check(seed, **core)
