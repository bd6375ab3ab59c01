"""Convolutions and matrix products: in floats, in integers, and with only their weights in integers."""

from collections.abc import Callable, Sequence

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I8, I16, I32, I64, U8, Array, DType
from planish.base.errors import ModelError
from planish.frontends.tflite.quantisation import activate, centred, fused_bounds, quantised_by_range, real, requantised
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value
from planish.operators.library.fixed_point import compact
from planish.operators.library.pooling import same_padding
from planish.operators.library.quantised import integer_matmul
from planish.operators.library.transposed import conv_transpose, spread_extent
from planish.symbolic import Size

Product = Callable[[Value, Value, int, DType | None], Value]
"""Takes the input, the weights with their features first, what to pad with, and the type of the sums.

The features come last in its result.
"""


def window_options(op: Operation, name: str, rank: int) -> list[int]:
    """An option that is given for each axis of space. `name` has a {} for the axis's letter."""
    found = [op[name.format(letter)] for letter in "dhw"[-rank:]]
    check_positive(found, f"the {name.partition('_')[0]}")
    return found


def check_positive(numbers: Sequence[int], what: str) -> None:
    if min(numbers, default=1) < 1:
        raise ModelError(f"{what} is {list(numbers)}, but must be at least 1")


def padding(
    op: Operation, space: Sequence[Size], taps: Sequence[Size], strides: Sequence[int], dilations: Sequence[int]
) -> list[tuple[Size, Size]]:
    if op["padding"] not in (0, 1):
        raise ModelError(f"the padding number {op['padding']} is neither SAME nor VALID")
    return list(map(same_padding, space, taps, strides, dilations)) if op["padding"] == 0 else [(0, 0)] * len(space)


def check_rank(rank: int, *values: Value) -> None:
    for x in values:
        if x.rank != rank:
            raise ModelError(f"it takes tensors of rank {rank}, not {x.type}")


def _convolution(op: Operation, rank: int) -> Product:
    strides = window_options(op, "stride_{}", rank)
    dilations = window_options(op, "dilation_{}_factor", rank)

    def convolve(x: Value, w: Value, fill: int, dtype: DType | None) -> Value:
        pads = padding(op, x.shape[1:-1], w.shape[1:-1], strides, dilations)
        channels, taken = (ops.static_size(each.shape[-1], "the number of channels") for each in (x, w))
        if not taken or channels % taken:
            raise ModelError(f"the input has {channels} channels, but the weights take {taken}")
        before, after = zip(*pads)
        x = ops.pad(ops.move_axis(x, -1, 1), (0, 0, *before), (0, 0, *after), fill)
        w = ops.move_axis(w, -1, 1)
        y = ops.conv(x, w, strides=strides, dilations=dilations, groups=channels // taken, dtype=dtype)
        return ops.move_axis(y, 1, -1)

    return convolve


def integer_sums(product: Product, x: Value, zero: int, w: Value, w_zeros: Array, bias: Value | None) -> Value:
    """product(x - zero, w - w_zeros) + bias. The input stays as it is, and its zero point moves into the bias."""
    if w_zeros.any():
        w = ops.cast(w, I16) - compact(w_zeros.reshape(-1, *[1] * (w.rank - 1)), I16)
    dtype = I64 if bias is not None and bias.dtype is I64 else I32
    is_narrow = dtype is I32
    if not is_narrow and w.constant is not None:
        magnitudes = np.abs(w.constant, dtype=np.int16).sum(tuple(range(1, w.rank)), np.int64)
        is_narrow = magnitudes.max(initial=0) << x.dtype.bits - 1 <= I32.highest
    total = ops.cast(product(x, w, zero, I32 if is_narrow else I64), dtype)
    offset = _sums(w, dtype) * -zero if zero else None
    if bias is not None:
        offset = bias if offset is None else bias + offset
    return total if offset is None else total + offset


def _hybrid(op: Operation, product: Product, x: Value, w: Value, axis: int) -> Value:
    """Only the weights are stored as integers. TFLite rounds each row or image of the input to bytes as it runs."""
    weights = op.input(1)
    scales, zeros = weights.by_channel(axis)
    if w.dtype is not I8 or zeros.any():
        raise op.unsupported_types()
    if product is dense:
        return hybrid_dense(x, w, scales, is_asymmetric=op.get("asymmetric_quantize_inputs"))
    is_asymmetric = op.kind != "CONV_2D" or (scales != scales[0]).any()
    q, scale, zero = quantised_by_range(x, range(1, x.rank), is_asymmetric=is_asymmetric)
    rounded = (ops.cast(q, F32) - ops.cast(zero, F32)) * scale
    return product(rounded, ops.move_axis(real(w, weights), axis, 0), 0, None)


def hybrid_dense(x: Value, w: Value, scales: Array, *, is_asymmetric: bool) -> Value:
    """Floats times rows of i8, each of which has a scale."""
    q, scale, zero = quantised_by_range(x, [-1], is_asymmetric=is_asymmetric)
    total = dense(q, w, 0, I32)
    if is_asymmetric:
        total -= zero * _sums(w, I32)
    return ops.cast(total, F32) * (scale * compact(scales, F32))


def _sums(w: Value, dtype: DType) -> Value:
    """Of the weights of each feature."""
    axes = tuple(range(1, w.rank))
    if w.constant is None:
        return ops.reduce("add", ops.cast(w, dtype), axes)
    return ops.constant(w.constant.sum(axes, dtype.numpy))


def layer(op: Operation, product: Product, x: Value, w: Value, bias: Value | None, axis: int = 0) -> Value:
    """The weights' features lie along `axis`."""
    is_transposed = op.kind == "TRANSPOSE_CONV"
    source = op.input(2 if is_transposed else 0)
    weights = op.input(1)
    if bias is not None:
        bias = ops.match_shape(ops.reshape(bias, (-1,)), (w.shape[axis],), "the bias")
    if x.dtype is F32:
        if w.dtype.is_float:
            y = product(x, ops.move_axis(real(w, weights), axis, 0), 0, None)
        else:
            y = _hybrid(op, product, x, w, axis)
        return activate(op, y if bias is None else y + bias)
    is_bias_fit = bias is None or bias.dtype is I32 or (bias.dtype is I64 and x.dtype is I16)
    if x.dtype not in (I8, U8, I16) or w.dtype not in (I8, U8) or not op.output.is_quantised or not is_bias_fit:
        raise op.unsupported_types()
    if bias is None and x.dtype is I16:
        bias = ops.constant(0, I64)
    scales, zeros = weights.by_channel(axis)
    rounds_product = scales.size == 1 and (product is dense or x.dtype is U8)
    zero = source.zero
    if is_transposed and zero:  # its results meet different weights, so no bias can stand for the zero point
        x = ops.cast(centred(x, source), I16)
        zero = 0
    total = integer_sums(product, x, zero, ops.move_axis(w, axis, 0), zeros, bias)
    joined = scales * source.scale if rounds_product else scales.astype(np.float64) * float(source.scale)
    return requantised(total, joined.astype(np.float64) / float(op.output.scale), op.output, fused_bounds(op))


@converter("CONV_2D")
def conv_2d(op: Operation, x: Value, w: Value, bias: Value | None = None) -> Value:
    check_rank(4, x, w)
    return layer(op, _convolution(op, 2), x, w, bias)


@converter("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(op: Operation, x: Value, w: Value, bias: Value | None = None) -> Value:
    check_rank(4, x, w)
    convolve = _convolution(op, 2)

    def by_channel(x: Value, w: Value, fill: int, dtype: DType | None) -> Value:
        return convolve(x, ops.unsqueeze(ops.squeeze(w, 1), -1), fill, dtype)

    return layer(op, by_channel, x, w, bias, 3)


def dense(x: Value, w: Value, fill: int = 0, dtype: DType | None = None) -> Value:
    return ops.matmul(x, ops.transpose(w), dtype)


@converter("FULLY_CONNECTED")
def fully_connected(op: Operation, x: Value, w: Value, bias: Value | None = None) -> Value:
    op.refuse("weights_format")
    check_rank(2, w)
    rows = x if op.get("keep_num_dims") else ops.reshape(x, (-1, w.shape[1]))
    return layer(op, dense, rows, w, bias)


@converter("CONV_3D")
def conv_3d(op: Operation, x: Value, w: Value, bias: Value | None = None) -> Value:
    check_rank(5, x, w)
    return layer(op, _convolution(op, 3), x, w, bias, 4)


@converter("TRANSPOSE_CONV")
def transpose_conv(op: Operation, shape: Value, w: Value, x: Value, bias: Value | None = None) -> Value:
    check_rank(4, x, w)
    strides = window_options(op, "stride_{}", 2)
    space = ops.read_shape(ops.match_shape(shape, (4,), "the shape of the result"))[1:3]
    starts = [before for before, _ in padding(op, space, w.shape[1:3], strides, (1, 1))]
    reached = map(spread_extent, x.shape[1:3], w.shape[1:3], strides, (1, 1))
    cuts = [(before, extent - before - wanted) for before, extent, wanted in zip(starts, reached, space)]

    def spread(x: Value, w: Value, fill: int, dtype: DType | None) -> Value:
        x, w = (ops.cast(each, dtype or F32) for each in (x, w))
        y = conv_transpose(ops.move_axis(x, -1, 1), ops.move_axis(w, -1, 0), strides=strides, pads=cuts)
        return ops.move_axis(y, 1, -1)

    return layer(op, spread, x, w, bias)


@converter("BATCH_MATMUL")
def batch_matmul(op: Operation, a: Value, b: Value) -> Value:
    a = ops.move_axis(a, -1, -2) if op.get("adj_x") else a
    b = ops.move_axis(b, -1, -2) if op.get("adj_y") else b
    if a.dtype.is_float:
        if b.dtype.is_float:
            return ops.matmul(a, b)
        q, scale, zero = quantised_by_range(a, [-1], is_asymmetric=op.get("asymmetric_quantize_inputs"))
        total = integer_matmul(q, b, ops.cast(zero, I8))
        return ops.cast(total, F32) * (scale * float(op.input(1).scale))
    left = op.input(0)
    right = op.input(1)
    if a.dtype is I16 and not (left.zero or right.zero):
        total = ops.matmul(a, b, I64)
    else:
        total = integer_matmul(a, b, ops.constant(left.zero, a.dtype), ops.constant(right.zero, b.dtype))
    if not (op.output.is_quantised or op.output.dtype is total.dtype):
        raise op.unsupported_types()
    if not op.output.is_quantised:
        return total
    return requantised(total, float(left.scale * right.scale) / float(op.output.scale), op.output)
