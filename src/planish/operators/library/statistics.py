"""Counts, order statistics, and running totals that no primitive makes."""

import math

from planish.base.dtypes import BOOL, I64
from planish.ir.graph import Value
from planish.operators.library.arithmetic import is_infinite
from planish.operators.library.searching import Distinct
from planish.operators.library.selection import flat_nonzero
from planish.operators.primitives.build import constant, iota, require, sizes
from planish.operators.primitives.control import loop, read_size
from planish.operators.primitives.indexing import gather, scatter, take_along
from planish.operators.primitives.pointwise import cast, elementwise, equal, maximum, minimum, where, widen
from planish.operators.primitives.reductions import arg_extreme, argsort, cumulate, positions, reduce
from planish.operators.primitives.view_ops import replaced
from planish.operators.primitives.views import full, narrow, normalise_axis, pad, reshape
from planish.symbolic import Size
from planish.symbolic import maximum as larger


def _is_nan(x: Value) -> Value:
    return elementwise("isnan", x) if x.dtype.is_float else full(x.shape, False, BOOL)


def _previous(x: Value, axis: int) -> Value:
    """x moved one place along the axis, with a 0 in front."""
    axis = normalise_axis(axis, x.rank)
    nothing = (0,) * x.rank
    return pad(x, replaced(nothing, axis, 1), replaced(nothing, axis, -1))


def bincount(x: Value, weights: Value | None = None, least: Size = 0) -> Value:
    """How often each of 0, 1, ..., max(x) occurs in a vector, or the sum of its weights. `least` pads it."""
    x = cast(x, I64)
    lowest = read_size(minimum(reduce("min", x), 0))
    require(lowest, "cannot count the negative number {}", lowest)
    bins = larger(read_size(maximum(reduce("max", x), -1) + 1, at_least_zero=True), least)
    weights = constant(1) if weights is None else weights
    return scatter(full((bins,), 0, weights.dtype), [x], weights, combine="add")


def histogram(x: Value, bins: Size, low: Value, high: Value) -> Value:
    """Counts in equal bins from `low` to `high`. The last bin includes `high`, and what lies outside is not counted."""
    x = widen(reshape(x, (x.size,)))
    places = minimum(cast((x - low) * bins / (high - low), I64), bins - 1)
    places = where((x >= low) & (x <= high), places, sizes(bins))
    return narrow(scatter(full((bins + 1,), 0, I64), [places], constant(1), combine="add"), 0, 0, bins)


def position_of_median(x: Value, axis: int, *, skips_nan: bool = False) -> Value:
    """Of two middle elements it takes the lower, and otherwise the first NaN. The axis stays, with size 1."""
    extent = x.shape[axis]
    require(extent - 1, "an empty axis has no median")
    numbers = reduce("add", cast(~_is_nan(x), I64), axis, keepdims=True)
    middle = maximum(numbers - 1, 0) / 2
    rank = middle if skips_nan else where(numbers < extent, numbers, middle)  # NaNs are sorted last
    return take_along(argsort(x, axis), rank, axis)


def position_of_mode(x: Value, axis: int) -> Value:
    """The last place of the smallest of the most frequent values. The axis stays, with size 1."""
    order = argsort(x, axis)
    ranked = take_along(x, order, axis)
    at = positions(x, axis)
    run_starts = cumulate("max", where(equal(ranked, _previous(ranked, axis)), 0, at), axis)
    return take_along(order, arg_extreme("max", at - run_starts, axis, keepdims=True), axis)


def running_extreme(combine: str, x: Value, axis: int) -> tuple[Value, Value]:
    """The running max or min, and the last place where it stood."""
    extremes = cumulate(combine, x, axis)
    return extremes, cumulate("max", where(equal(x, extremes) | _is_nan(x), positions(x, axis), 0), axis)


def running_log_sum_exp(x: Value, axis: int) -> Value:
    """log(cumsum(exp(x))), which neither overflows nor underflows. Each trip doubles the span that is summed."""
    extent = x.shape[axis]

    def double(step: Size, state: list[Value]) -> tuple[list[Value], list[Value]]:
        _, span, totals = state
        earlier = gather(totals, [maximum(iota(extent) - span, 0)], axis)
        earlier = where(positions(x, axis) >= span, earlier, -math.inf)
        top = maximum(totals, earlier)
        summed = top + elementwise("log1p", elementwise("exp", minimum(totals, earlier) - top))
        return [span * 2 < extent, span * 2, where(is_infinite(top), top, summed)], []

    if x.size == 0:
        return x
    (_, _, found), _ = loop(None, [sizes(extent) > 1, constant(1), widen(x)], double, conditional=True)
    return cast(found, x.dtype)


def runs(x: Value, axis: int) -> Distinct:
    """The runs of equal neighbouring slices along an axis. No NaN equals another."""
    axis = normalise_axis(axis, x.rank)
    length = x.shape[axis]
    differs = reduce("max", ~equal(x, _previous(x, axis)), [d for d in range(x.rank) if d != axis])
    is_first = differs | equal(iota(length), 0)
    starts = flat_nonzero(is_first)
    counts = pad(starts, (-1,), (1,), sizes(length)) - starts
    return Distinct(gather(x, [starts], axis), starts, cumulate("add", cast(is_first, I64), 0) - 1, counts)
