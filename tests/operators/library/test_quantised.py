import numpy as np
import pytest
from support.onnx_peer import agree, drawn, fed, feeds_of, given, one_node

import planish

u8, i8, f32 = np.uint8, np.int8, np.float32


def small(*shape):
    """Weights whose pairs of products fit in 16 bits: without VNNI, onnxruntime saturates those."""
    return drawn(*shape, dtype=i8) // 2


@pytest.mark.parametrize("left", [u8, i8])
@pytest.mark.parametrize("right", [u8, i8])
def test_integer_matmul_is_exact(left, right):
    operands = fed(2, "T", 37, dtype=left), drawn(37, 21, dtype=right), fed(dtype=left), drawn(21, dtype=right)
    feeds = feeds_of(operands, {"T": 9})
    want = (feeds["x0"].astype(int) - feeds["x2"]) @ (operands[1].astype(int) - operands[3])
    np.testing.assert_array_equal(planish.compile(one_node("MatMulInteger", *operands))(**feeds), want)


@pytest.mark.parametrize(
    "attributes", [{"pads": [2, 1]}, {"pads": [3, 3], "dilations": [3], "strides": [2], "group": 2}, {"group": 8}]
)
def test_integer_convolution_pads_with_the_zero_point(attributes):
    w = drawn(8, 8 // attributes.get("group", 1), 3, dtype=u8)
    sizes = [{"T": 3}, {"T": 40}]
    agree("ConvInteger", fed(2, 8, "T", dtype=u8), w, fed(dtype=u8), u8(69), sizes=sizes, **attributes)


def test_quantising_and_restoring():
    agree("DynamicQuantizeLinear", fed(3, "T"), outputs=3, sizes=[{"T": 1}, {"T": 500}])
    agree("DynamicQuantizeLinear", given(np.zeros(5, f32)), outputs=3)
    agree("QuantizeLinear", given(f32([0.5, 1.5, -2.5, 1e9, -1e9, np.inf])), f32(1), i8(3))
    agree("QuantizeLinear", fed(4, 10), np.abs(drawn(4, 3)) / 50, drawn(4, 3, dtype=u8), block_size=4)
    agree("DequantizeLinear", fed(4, 5, 6, dtype=i8), drawn(5), drawn(5, dtype=i8))


def test_qlinear_ops():
    x, result = (fed(1, 4, 9, 9, dtype=u8), f32(0.02), u8(120)), (f32(0.05), u8(100))
    weights = small(6, 4, 3, 3), np.abs(drawn(6)) / 300, np.zeros(6, i8)
    agree("QLinearConv", *x, *weights, *result, drawn(6, dtype=np.int32), pads=[1] * 4, steps=1)
    agree("QLinearMatMul", *x, small(9, 7), f32(0.01), i8(0), *result, steps=1)
    agree("com.microsoft.QLinearAdd", *x, fed(9, dtype=u8), f32(0.0317), u8(7), *result, steps=1)
    agree("com.microsoft.QLinearSigmoid", *x, f32(1 / 256), u8(0), steps=1)
    agree("com.microsoft.QLinearGlobalAveragePool", *x, *result, channels_last=1, steps=1)
    agree("com.microsoft.QLinearConcat", *result, *x, *x, axis=1, steps=1)
    agree("com.microsoft.QGemm", fed(3, 9, dtype=u8), *x[1:], small(5, 9), f32(0.01), i8(0), transB=1)


def test_products_that_end_in_floats():
    weights, scales = small(24, 10), np.abs(drawn(10))
    agree("com.microsoft.DynamicQuantizeMatMul", fed(2, 5, 24), weights, scales, np.zeros(10, i8), drawn(10))
    agree("com.microsoft.MatMulIntegerToFloat", fed(5, 24, dtype=u8), weights, fed(1), scales, fed(1, dtype=u8))


@pytest.mark.parametrize("zeros", [None, drawn(6, 2, dtype=u8), drawn(6, 3)])
def test_four_bit_weights(zeros):
    operands = fed(2, 3, 40), drawn(6, 3, 8, dtype=u8), drawn(6, 3), zeros
    agree("com.microsoft.MatMulNBits", *operands, K=40, N=6, bits=4, block_size=16)
