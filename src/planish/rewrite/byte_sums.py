"""A quantised sum of two tensors rounds five times. One rounding often gives the same result for every pair of bytes.

There are only 65,536 pairs, so a candidate is checked on them all.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from planish import operators as ops
from planish.base.dtypes import I32, Array
from planish.ir.graph import Value
from planish.operators.primitives.pointwise import evaluate_function
from planish.rewrite.matching import is_shared, number

_DEEPEST = 12  # ops, from the clamp back to a byte
_NEARBY = (0, 1, -1, 2, -2)  # how far a factor is tried from the nearest


@dataclass(frozen=True)
class _Linear:
    """A value for each pair of bytes, and how much it grows with each of the two if nothing is rounded."""

    values: Array
    slopes: Array


def _bytes_along(x: Value, axis: int) -> Array:
    return np.expand_dims(np.arange(int(x.dtype.lowest), int(x.dtype.highest) + 1), 1 - axis)


def _traced(x: Value, sources: list[Value], depth: int = _DEEPEST) -> _Linear | None:
    """Adds to `sources` the tensors of bytes that x is made of."""
    if x.node is None or x.dtype is not I32 or not depth:
        return None
    name = x.node.op.name
    if name == "cast" and x.source.dtype.is_integer and x.source.dtype.bits == 8:
        if x.source not in sources:
            sources.append(x.source)
        axis = sources.index(x.source)
        return _Linear(_bytes_along(x.source, axis).astype(np.int32), np.eye(2)[axis]) if axis < 2 else None
    if name not in ("add", "sub", "mul", "mul_q31", "shr_round") or not (left := _traced(x.source, sources, depth - 1)):
        return None
    other = x.node.inputs[1]
    if other.rank == 0 and (constant := number(other)) is not None:
        gain = 2.0**-constant if name == "shr_round" else {"mul": constant, "mul_q31": constant / 2**31}.get(name, 1)
        return _Linear(evaluate_function(name, left.values, np.array(constant, np.int32)), left.slopes * gain)
    if name not in ("add", "sub") or not (right := _traced(other, sources, depth - 1)):
        return None
    return _Linear(
        evaluate_function(name, left.values, right.values), evaluate_function(name, left.slopes, right.slopes)
    )


def fit_one_rounding(y: Value, x: Value) -> Value | None:
    """clamp(rescaled a + rescaled b)  ->  clamp((a * f + b * g + h) >> n), where that is equal for all bytes a and b"""
    upper = x.operands("min") if y.dtype.is_integer and y.dtype.bits == 8 else []
    lower = upper[0].operands("max") if upper else []
    if not lower or is_shared(x, upper[0], lower[0]):
        return None
    low = number(lower[1])
    high = number(upper[1])
    sources: list[Value] = []
    linear = _traced(lower[0], sources)
    if low is None or high is None or linear is None or len(sources) != 2:
        return None
    wanted = np.clip(linear.values, int(low), int(high)).astype(np.int64)
    shift = 31 - (int(np.abs(linear.values.astype(np.int64)).max()) + 2).bit_length()
    if shift < 1:
        return None
    # The sums that give each result. Those at the ends of the range are open on one side.
    least = np.where(wanted > low, wanted << shift, -(1 << 40))
    most = np.where(wanted < high, (wanted + 1 << shift) - 1, 1 << 40)
    a, b = (_bytes_along(source, axis) for axis, source in enumerate(sources))
    nearest = np.round(linear.slopes * 2**shift).astype(np.int64)
    for f, g in product(nearest[0] + _NEARBY, nearest[1] + _NEARBY):
        sums = a * f + b * g
        offset = (least - sums).max()
        if offset <= (most - sums).min() and np.abs(sums + offset).max() <= I32.highest:
            first, second, third = (ops.constant(np.int64(each), I32) for each in (f, g, offset))
            total = ops.cast(sources[0], I32) * first + ops.cast(sources[1], I32) * second + third
            return ops.cast(ops.minimum(ops.maximum(ops.elementwise("shr_within", total, shift), low), high), y.dtype)
    return None
