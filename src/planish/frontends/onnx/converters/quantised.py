"""Quantisation and products of quantised tensors: the standard ops, and onnxruntime's."""

from collections.abc import Callable

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, U8
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.converters.linear import window_attributes
from planish.frontends.onnx.reading import element_type
from planish.frontends.onnx.registry import CONVERTERS, OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.quantised import (
    dequantise,
    integer_conv,
    integer_matmul,
    quantise_dynamically,
    saturate,
    spread_over,
)
from planish.symbolic import ceil_div

MICROSOFT = "com.microsoft"


def _parameters(node: OnnxNode, x: Value, scale: Value, zero: Value | None) -> tuple[Value, Value | None]:
    axis, block = node.get("axis", 1), node.get("block_size", 0)
    return spread_over(scale, x, axis, block), zero and spread_over(zero, x, axis, block)


@converter("QuantizeLinear")
@converter("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(node: OnnxNode, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = zero.dtype if zero else element_type(node["output_dtype"]) if node.get("output_dtype") else U8
    if not dtype.is_integer:
        raise UnsupportedError(f"cannot quantise to {dtype}")
    precision = element_type(node["precision"]) if node.get("precision") else scale.dtype
    precision = precision if precision.is_float else F32
    scale, zero = _parameters(node, x, scale, zero)
    return saturate(ops.cast(x, precision) / ops.cast(scale, precision), zero, dtype)


@converter("DequantizeLinear")
@converter("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(node: OnnxNode, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = element_type(node["output_dtype"]) if node.get("output_dtype") else None
    return dequantise(x, *_parameters(node, x, scale, zero), dtype)


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: OnnxNode, x: Value) -> list[Value]:
    return quantise_dynamically(x)


def _by_row(parameter: Value) -> Value:
    return _by_column(parameter) if parameter.size == 1 or parameter.rank > 1 else ops.unsqueeze(parameter, 1)


def _by_column(parameter: Value) -> Value:
    return ops.reshape(parameter, ()) if parameter.size == 1 else parameter


@converter("MatMulInteger")
def matmul_integer(
    node: OnnxNode, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return integer_matmul(a, b, a_zero and _by_row(a_zero), b_zero and _by_column(b_zero))


@converter("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    node: OnnxNode,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    scale = ops.widen(_by_row(a_scale)) * ops.widen(_by_column(b_scale))
    y = dequantise(matmul_integer(node, a, b, a_zero, b_zero), scale)
    return ops.cast(y + ops.widen(bias) if bias else y, a_scale.dtype)


@converter("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    node: OnnxNode, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    a, a_scale, a_zero = quantise_dynamically(a)
    return matmul_integer_to_float(node, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _requantise(total: Value, left: Value, right: Value, scale: Value, zero: Value) -> Value:
    multiplier = ops.widen(left) * ops.widen(right) / ops.widen(_by_column(scale))
    return saturate(dequantise(total, multiplier), _by_column(zero), zero.dtype)


@converter("QLinearMatMul")
def qlinear_matmul(
    node: OnnxNode,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    return _requantise(matmul_integer(node, a, b, a_zero, b_zero), _by_row(a_scale), _by_column(b_scale), scale, zero)


@converter("QGemm", domain=MICROSOFT)
def quantised_gemm(
    node: OnnxNode,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
) -> Value:
    a, b = ops.transpose(a) if node.get("transA") else a, ops.transpose(b) if node.get("transB") else b
    total = matmul_integer(node, a, b, a_zero, b_zero)
    total, left = total + bias if bias else total, _by_row(a_scale) * node.get("alpha", 1.0)
    if scale and zero:
        return _requantise(total, left, _by_column(b_scale), scale, zero)
    return dequantise(total, left * _by_column(b_scale))


@converter("ConvInteger")
def conv_integer(node: OnnxNode, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None) -> Value:
    strides, dilations, pads = window_attributes(node, x.shape[2:], w.shape[2:])
    return integer_conv(x, w, x_zero, w_zero, strides=strides, dilations=dilations, pads=pads, groups=node["group"])


@converter("QLinearConv")
def qlinear_conv(
    node: OnnxNode,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
) -> Value:
    total = conv_integer(node, x, w, x_zero, w_zero)
    total = total + spread_over(bias, total, 1) if bias else total
    return _requantise(total, ops.reshape(x_scale, ()), spread_over(w_scale, total, 1), scale, zero)


_FLOAT_DEFAULTS = {"alpha": 0.01, "axis": -1, "ceil_mode": 0, "count_include_pad": 0, "auto_pad": "NOTSET"}


def _in_floats(node: OnnxNode, operands: tuple[Value, ...], scale: Value, zero: Value | None, *first: Value) -> Value:
    """Restores operands that come as (value, scale, zero point), runs the op without 'QLinear', and rounds."""
    op_type = node.op_type.removeprefix("QLinear")
    triples = zip(operands[::3], operands[1::3], operands[2::3])
    floats = [dequantise(q, _by_column(step), offset and _by_column(offset)) for q, step, offset in triples]
    if node.get("channels_last"):
        floats = [ops.move_axis(x, -1, 1) for x in floats]
    plain = OnnxNode(op_type, node.get("opset", 13), _FLOAT_DEFAULTS | node.attributes, 1)
    convert: Callable[..., Value] = CONVERTERS["", op_type]
    y = convert(plain, *first, *floats)
    y = ops.move_axis(y, 1, -1) if node.get("channels_last") else y
    return saturate(y / _by_column(scale), zero and _by_column(zero), operands[0].dtype)


@converter("QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", domain=MICROSOFT)
@converter("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_function(node: OnnxNode, *inputs: Value) -> Value:
    end = 6 if node.op_type in ("QLinearAdd", "QLinearMul") else 3
    if len(inputs) <= end:
        raise ModelError("the scale of the result is missing")
    return _in_floats(node, inputs[:end], inputs[end], inputs[end + 1] if len(inputs) > end + 1 else None)


@converter("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(node: OnnxNode, scale: Value, zero: Value, *operands: Value) -> Value:
    return _in_floats(node, operands, scale, zero)


@converter("QLinearWhere", domain=MICROSOFT)
def qlinear_where(node: OnnxNode, condition: Value, *inputs: Value) -> Value:
    return _in_floats(node, inputs[:-2], inputs[-2], inputs[-1], condition)


def _unpack(packed: Value, bits: int) -> Value:
    """The fields of each byte along the last axis, lowest first."""
    if packed.constant is not None:  # the result is larger than its operand, so it would not fold by itself
        fields = packed.constant[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8((1 << bits) - 1)
        return ops.constant(fields.reshape(*fields.shape[:-2], -1))
    shifted = ops.elementwise("shr", ops.unsqueeze(packed, -1), ops.constant(range(0, 8, bits), U8))
    return ops.reshape(shifted & ((1 << bits) - 1), (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


@converter("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    node: OnnxNode,
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
) -> Value:
    depth, width, bits, block = node["K"], node["N"], node.get("bits", 4), node["block_size"]
    if bits not in (2, 4, 8) or block < 1:
        raise UnsupportedError(f"weights of {bits} bits in blocks of {block} are not supported")
    blocks = ceil_div(depth, block)
    levels = ops.cast(ops.reshape(_unpack(ops.reshape(packed, (width, -1)), bits), (width, blocks, block)), F32)
    if zeros and zeros.dtype is U8:
        zeros = ops.narrow(_unpack(ops.reshape(zeros, (width, -1)), bits), 1, 0, blocks)

    def per_level(parameter: Value) -> Value:
        parameter = ops.cast(ops.reshape(parameter, (width, blocks)), F32)
        if not groups:
            return ops.unsqueeze(parameter, 2)
        members = ops.pad(ops.reshape(groups, (groups.size,)), [0], [blocks * block - groups.size])
        return ops.reshape(ops.gather(parameter, [members], 1), levels.shape)

    weights = (levels - (per_level(zeros) if zeros else 1 << bits - 1)) * per_level(scales)
    weights = ops.narrow(ops.reshape(weights, (width, blocks * block)), 1, 0, depth)
    y = ops.matmul(ops.widen(a), ops.transpose(weights))
    return ops.cast(y + ops.widen(bias) if bias else y, a.dtype)
