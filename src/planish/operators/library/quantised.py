"""Linear quantisation, in which an integer q stands for (q - zero) * scale, and exact products of 8-bit integers.

Zero points are multiplied out, so that the products run on the bytes as they are, and the terms that need only the
weights fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, F64, I8, I32, U8, DType
from planish.base.errors import ModelError
from planish.ir.graph import Kind, Op, Value
from planish.ir.types import TensorType
from planish.operators.primitives.pointwise import common_shape
from planish.symbolic import Size, ceil_div, product


def named(x: Value, role: str) -> str:
    """What an error about its shape calls a tensor. Braces are doubled, since sizes are put into the message."""
    name = x.name.replace("{", "{{").replace("}", "}}")
    return f"{role} '{name}'" if name else role


def spread_over(parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or zero point for the whole of x, for each place along an axis, or for each block of them."""
    if block < 0:
        raise ModelError(f"{named(parameter, 'the scale').format()}: the block_size is {block}, but cannot be negative")
    if parameter.size == 1 and (not block or parameter.rank < 2):
        return ops.reshape(parameter, ())
    axis = ops.normalise_axis(axis, x.rank)
    if not block:
        parameter = ops.match_shape(parameter, (x.shape[axis],), named(parameter, "the scale or zero point"))
        return ops.reshape(parameter, (x.shape[axis], *(1,) * (x.rank - 1 - axis)))
    blocks = ops.replaced(x.shape, axis, ceil_div(x.shape[axis], block))
    parameter = ops.match_shape(parameter, blocks, named(parameter, "the scale or zero point"))
    return ops.reindex(parameter, x.shape, lambda *at: ops.replaced(at, axis, at[axis] // block))


@dataclass(frozen=True)
class Quantise(Op):
    """saturate(x / scale, zero). It stays whole while the graph is rewritten. Its parameters are constants."""

    dtype: DType
    kind = Kind.COMPOSITE

    def infer(self, x: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        return TensorType(self.dtype, common_shape(x.shape, scale.shape, zero.shape))

    def expand(self, x: Value, scale: Value, zero: Value) -> Value:
        return saturate(x / scale, zero, self.dtype)


@dataclass(frozen=True)
class Dequantise(Op):
    """(q - zero) * scale in f32. It stays whole while the graph is rewritten. Its parameters are constants.

    They broadcast; or, with a `block`, they have one element for so many along `axis`.
    """

    block: int = 0
    axis: int = 0
    kind = Kind.COMPOSITE

    def infer(self, q: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        return TensorType(F32, q.shape)

    def expand(self, q: Value, scale: Value, zero: Value) -> Value:
        if self.block:
            scale, zero = (_by_element(parameter, q, self.axis, self.block) for parameter in (scale, zero))
        return _centred_and_scaled(q, scale, zero, F32)


def _by_element(parameter: Value, x: Value, axis: int, block: int) -> Value:
    if parameter.constant is None or x.constant is None or not parameter.rank:
        return spread_over(parameter, x, axis, block)
    return ops.constant(parameter.constant.take(np.arange(x.constant.shape[axis]) // block, axis))  # so that it folds


def saturate(x: Value, zero: Value | None, dtype: DType) -> Value:
    """Rounds halves to even and adds the zero point. The cast stops at the ends of the range."""
    rounded = ops.widen(ops.elementwise("round", x))
    return ops.cast(rounded if zero is None or _is_zero(zero) else rounded + ops.cast(zero, rounded.dtype), dtype)


def _centred_and_scaled(q: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    centred = q if zero is None or _is_zero(zero) else ops.cast(q, I32) - ops.cast(zero, I32)
    return ops.cast(centred, dtype) * ops.cast(scale, dtype)


def _constant_parameters(scale: Value, zero: Value | None) -> tuple[Value, Value] | None:
    """The scale in f32 and the zero point in i32, if they are constants."""
    zero = ops.constant(0, I32) if zero is None or _is_zero(zero) else zero
    if scale.constant is None or zero.constant is None or scale.dtype is F64 or zero.dtype.bits > 32:
        return None
    return ops.cast(scale, F32), ops.cast(zero, I32)


def _broadcasts_over(x: Value, *parameters: Value) -> bool:
    pairs = (pair for parameter in parameters for pair in zip(reversed(parameter.shape), reversed(x.shape)))
    return all(parameter.rank <= x.rank for parameter in parameters) and all(n in (1, m) for n, m in pairs)


def quantise(x: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    """The integers of this type that stand for x. The scale and the zero point broadcast."""
    parameters = _constant_parameters(scale, zero)
    if parameters and _broadcasts_over(x, *parameters) and x.constant is None and x.dtype.compute is F32:
        return ops.emit(Quantise(dtype), ops.widen(x), *parameters)
    return saturate(ops.cast(x, scale.dtype) / scale, zero, dtype)


def dequantise(q: Value, scale: Value, zero: Value | None = None, dtype: DType | None = None) -> Value:
    """What q stands for, in `dtype` or else the scale's type. The scale and the zero point broadcast."""
    dtype = dtype or scale.dtype
    parameters = _constant_parameters(scale, zero)
    is_bias = q.constant is not None and q.rank < 2  # it folds at once
    if parameters and _broadcasts_over(q, *parameters) and dtype is not F64 and q.dtype.is_integer and not is_bias:
        return ops.cast(ops.emit(Dequantise(), q, *parameters), dtype)
    return ops.cast(_centred_and_scaled(q, scale, zero, F64 if F64 in (dtype, scale.dtype) else F32), dtype)


def dequantise_blocks(
    q: Value, scale: Value, zero: Value | None, axis: int, block: int, dtype: DType | None = None
) -> Value:
    """As `dequantise`, with parameters as `spread_over` takes them."""
    spread = spread_over(scale, q, axis, block), zero and spread_over(zero, q, axis, block)
    parameters = _constant_parameters(scale, zero)
    if block <= 0 or scale.size == 1 or q.constant is None or q.rank < 2 or not parameters or dtype is F64:
        return dequantise(q, *spread, dtype)
    op = Dequantise(block, ops.normalise_axis(axis, q.rank))
    return ops.cast(ops.emit(op, q, *parameters), dtype or scale.dtype)


def quantise_dynamically(x: Value) -> list[Value]:
    """The bytes, scale and zero point that cover the range of x and 0."""
    low = ops.minimum(ops.reduce("min", x), 0)
    high = ops.maximum(ops.reduce("max", x), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero = saturate(-low / scale, None, U8)
    return [saturate(x / scale, zero, U8), scale, zero]


def integer_matmul(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    """(a - a_zero) @ (b - b_zero) in i32. The zero points broadcast over rows and over columns."""
    if a.rank == 1:
        return ops.squeeze(integer_matmul(ops.unsqueeze(a, 0), b, a_zero, b_zero), -2 if b.rank > 1 else -1)
    if b.rank == 1:
        return ops.squeeze(integer_matmul(a, ops.unsqueeze(b, 1), a_zero, b_zero), -1)
    left_is_weight = a.constant is not None and b.constant is None
    a, a_zero = _recode(a, a_zero, I8 if left_is_weight else U8)
    b, b_zero = _recode(b, b_zero, U8 if left_is_weight else I8)
    total = ops.matmul(a, b, I32)
    if not _is_zero(a_zero):
        total -= a_zero * (_sum(b, [-2]) - b_zero * b.shape[-2])
    return total if _is_zero(b_zero) else total - _sum(a, [-1]) * b_zero


def integer_conv(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[tuple[Size, Size]],
    groups: int,
) -> Value:
    """conv(x - x_zero, w - w_zero) in i32. The weights may have a zero point for each output channel."""
    x, x_zero = _recode(x, x_zero, U8)
    w, w_zero = _recode(w, w_zero, I8)
    x_zero = ops.reshape(x_zero, ())
    x = ops.pad(x, (0, 0, *(before for before, _ in pads)), (0, 0, *(after for _, after in pads)), ops.cast(x_zero, U8))
    total = ops.conv(x, w, strides=strides, dilations=dilations, groups=groups, dtype=I32)
    w_zero = spread_over(w_zero, total, 1)
    if not _is_zero(x_zero):
        sums = ops.reshape(_sum(w, range(1, w.rank)), (w.shape[0], *(1,) * len(pads)))
        total -= x_zero * (sums - w_zero * product(w.shape[1:]))
    if _is_zero(w_zero):
        return total
    batch, _, *space = x.shape
    channels = ops.squeeze(_sum(ops.reshape(x, (batch, groups, w.shape[1], *space)), [2]), 2)

    def tap(sample: Size, group: Size, *rest: Size) -> list[Size]:
        parts = zip(rest, rest[len(space) :], strides, dilations)
        return [sample, group, *(place * stride + tap * dilation for place, tap, stride, dilation in parts)]

    windows = ops.reindex(channels, (batch, groups, *total.shape[2:], *w.shape[2:]), tap)
    seen = ops.reduce("add", windows, range(-len(space), 0))
    features = w.shape[0] // groups
    if groups > 1:
        seen = ops.reindex(seen, total.shape, lambda sample, feature, *at: (sample, feature // features, *at))
    return total - seen * w_zero


def _is_zero(zero: Value) -> bool:
    return zero.constant is not None and not zero.constant.any()


def _sum(x: Value, axes: Sequence[int]) -> Value:
    if x.constant is not None:  # folding the cast would hold every weight in 32 bits until the model is read
        return ops.constant(x.constant.sum(tuple(axes), I32.numpy, keepdims=True))
    return ops.reduce("add", ops.cast(x, I32), axes, keepdims=True)


def _recode(q: Value, zero: Value | None, dtype: DType) -> tuple[Value, Value]:
    """The same numbers in the other kind of byte, with an i32 zero point: processors multiply u8 by i8."""
    if q.dtype not in (U8, I8) or (zero is not None and zero.dtype is not q.dtype):
        raise ModelError(f"a quantised product takes u8 or i8 with zero points of the same type, not {q.type}")
    wide = ops.constant(0, I32) if zero is None else ops.cast(zero, I32)
    if q.dtype is dtype:
        return q, wide
    return ops.bitcast(ops.bitcast(q, U8) ^ 128, dtype), wide + (128 if dtype is U8 else -128)
