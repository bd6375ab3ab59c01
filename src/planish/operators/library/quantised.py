"""Exact products of 8-bit integers, and the rounding of their inputs at run time.

Zero points are multiplied out, so that the products run on the bytes as they are, and the terms that need only the
weights fold.
"""

from collections.abc import Sequence

from planish import operators as ops
from planish.base.dtypes import I8, I32, U8, DType
from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.operators.primitives.quantisation import is_zero, saturate, spread_over
from planish.symbolic import Size, product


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
    if not is_zero(a_zero):
        total -= a_zero * (_sum(b, [-2]) - b_zero * b.shape[-2])
    return total if is_zero(b_zero) else total - _sum(a, [-1]) * b_zero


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
    if not is_zero(x_zero):
        sums = ops.reshape(_sum(w, range(1, w.rank)), (w.shape[0], *(1,) * len(pads)))
        total -= x_zero * (sums - w_zero * product(w.shape[1:]))
    if is_zero(w_zero):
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
