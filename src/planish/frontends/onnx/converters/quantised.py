"""Quantisation and products of quantised tensors: the standard ops, and onnxruntime's."""

from collections.abc import Callable

from planish import operators as ops
from planish.base.dtypes import F32, U8
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.converters.linear import window_attributes
from planish.frontends.onnx.converters.pooling import pool_of
from planish.frontends.onnx.microsoft import MICROSOFT
from planish.frontends.onnx.narrow_types import NARROW_INTEGERS
from planish.frontends.onnx.reading import carried_type, element_type
from planish.frontends.onnx.registry import CONVERTERS, OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library.quantised import integer_conv, integer_matmul, quantise_dynamically
from planish.operators.primitives.quantisation import dequantise, dequantise_blocks, quantise, saturate, spread_over


def _parameters(node: OnnxNode, x: Value, scale: Value, zero: Value | None) -> tuple[Value, Value | None]:
    axis = node.get("axis", 1)
    block = node.get("block_size", 0)
    return spread_over(scale, x, axis, block), zero and spread_over(zero, x, axis, block)


@converter("QuantizeLinear")
@converter("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(node: OnnxNode, x: Value, scale: Value, zero: Value | None = None) -> Value:
    q = _quantised(node, x, scale, zero)
    narrow = node.narrow_result
    return ops.minimum(ops.maximum(q, narrow.lowest), narrow.highest) if narrow else q


def _quantised(node: OnnxNode, x: Value, scale: Value, zero: Value | None) -> Value:
    """In whole bytes or more."""
    stated = node.get("output_dtype")
    dtype = carried_type(stated) if stated else U8
    if zero and stated and (zero.dtype is not dtype or node.narrow_inputs[2] != NARROW_INTEGERS.get(stated)):
        given = node.narrow_inputs[2] or zero.dtype
        raise ModelError(f"the attribute 'output_dtype' does not fit a zero point of {given}")
    dtype = zero.dtype if zero else dtype
    if not dtype.is_integer:
        raise UnsupportedError(f"cannot quantise to {dtype}")
    precision = element_type(node["precision"]) if node.get("precision") else scale.dtype
    precision = precision if precision.is_float else F32
    scale, zero = _parameters(node, x, scale, zero)
    if node.get("precision"):  # the model asks for this rounding, as it does with a Cast
        x, scale = (ops.rounding_cast(ops.widen(each), precision) for each in (x, scale))
        return saturate(ops.rounding_cast(ops.widen(x) / ops.widen(scale), precision), zero, dtype)
    return quantise(x, ops.cast(scale, precision), zero, dtype)


@converter("DequantizeLinear")
@converter("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(node: OnnxNode, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = element_type(node["output_dtype"]) if node.get("output_dtype") else None
    return dequantise_blocks(x, scale, zero, node.get("axis", 1), node.get("block_size", 0), dtype)


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: OnnxNode, x: Value) -> list[Value]:
    return quantise_dynamically(x)


def _by_row(parameter: Value) -> Value:
    return _by_column(parameter) if parameter.size == 1 or parameter.rank > 1 else ops.unsqueeze(parameter, 1)


def _by_column(parameter: Value) -> Value:
    return ops.reshape(parameter, ()) if parameter.size == 1 else parameter


def _single(parameter: Value, name: str) -> Value:
    """A scale or zero point that must hold for the whole tensor."""
    ops.require_equal(parameter.size, 1, f"{name} has {{}} elements, but must have {{}}")
    return ops.reshape(parameter, ())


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
    """Each scale broadcasts over the result, as in the Mul that was fused. So a vector is by column, on either side."""
    varying = [scale for scale in (a_scale, b_scale) if scale.size != 1]
    if bias and (len(varying) == 2 or any(scale.rank > 1 and scale.shape[-2] != 1 for scale in varying)):
        # onnxruntime scales the bias too in these cases, against its own definition, so no answer is safe.
        raise UnsupportedError("a bias is supported only where at most one scale varies, and by column")
    total = matmul_integer(node, a, b, a_zero and _single(a_zero, "a_zero_point"), b_zero)
    y = dequantise(total, ops.widen(_by_column(a_scale)) * ops.widen(_by_column(b_scale)))
    return ops.cast(y + ops.widen(bias) if bias else y, a_scale.dtype)


@converter("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    node: OnnxNode, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    a, a_scale, a_zero = quantise_dynamically(a)
    return matmul_integer_to_float(node, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _requantise(total: Value, left: Value, right: Value, scale: Value, zero: Value) -> Value:
    multiplier = ops.widen(left) * ops.widen(right) / ops.widen(_by_column(scale))
    return quantise(dequantise(total, multiplier), ops.constant(1, F32), _by_column(zero), zero.dtype)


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
    if a.rank != 2 or b.rank != 2:
        raise ModelError(f"cannot multiply {a.type} by {b.type}: both must be matrices")
    a = ops.transpose(a) if node["transA"] else a
    b = ops.transpose(b) if node["transB"] else b
    total = matmul_integer(node, a, b, _single(a_zero, "a_zero_point"), b_zero)
    total = total + ops.broadcast_to(bias, total.shape) if bias else total
    left = _single(a_scale, "a_scale") * node["alpha"]
    if zero and not scale:
        raise ModelError("it has a y_zero_point, but no y_scale")
    if scale and zero:
        return _requantise(total, left, _by_column(b_scale), _single(scale, "y_scale"), zero)
    multiplier = left * _by_column(b_scale)
    # With no zero point to give it a type, the result stays in floats, but it is still divided by its scale.
    return dequantise(total, multiplier / _single(scale, "y_scale") if scale else multiplier)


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


def _average_pool(node: OnnxNode, x: Value) -> Value:
    """Unlike AveragePool, it counts what overhangs the padding as padding too."""
    pool = pool_of(node, x)
    if node["count_include_pad"]:
        return ops.mean(pool.windows(x, 0), pool.tap_axes)
    return pool.average(x, count_padding=False)


def _in_floats(node: OnnxNode, operands: tuple[Value, ...], scale: Value, zero: Value | None, *first: Value) -> Value:
    """Restores operands that come as (value, scale, zero point), runs the op without 'QLinear', and rounds."""
    op_type = node.op_type.removeprefix("QLinear")
    if not operands or len(operands) % 3:
        raise ModelError("each operand must come with its scale and its zero point")
    triples = zip(operands[::3], operands[1::3], operands[2::3])
    floats = [
        dequantise(q, _single(step, "a scale"), offset and _single(offset, "a zero point"))
        for q, step, offset in triples
    ]
    if node.get("channels_last"):
        floats = [ops.move_axis(x, -1, 1) for x in floats]
    plain = OnnxNode(op_type, node.get("opset", 13), node.attributes, 1)
    convert: Callable[..., Value] = _average_pool if op_type == "AveragePool" else CONVERTERS["", op_type]
    y = convert(plain, *first, *floats)
    y = ops.move_axis(y, 1, -1) if node.get("channels_last") else y
    dtype = zero.dtype if zero else operands[0].dtype
    return quantise(y, _single(scale, "a scale"), zero and _single(zero, "a zero point"), dtype)


@converter("QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", domain=MICROSOFT)
@converter("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_function(node: OnnxNode, *inputs: Value) -> Value:
    end = 6 if node.op_type in ("QLinearAdd", "QLinearMul") else 3
    return _in_floats(node, inputs[:end], inputs[end], inputs[end + 1] if len(inputs) > end + 1 else None)


@converter("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(node: OnnxNode, scale: Value, zero: Value, *operands: Value) -> Value:
    return _in_floats(node, operands, scale, zero)


@converter("QLinearWhere", domain=MICROSOFT)
def qlinear_where(node: OnnxNode, condition: Value, *inputs: Value) -> Value:
    return _in_floats(node, inputs[:-2], inputs[-2], inputs[-1], condition)
