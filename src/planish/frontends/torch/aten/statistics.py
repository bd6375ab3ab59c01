"""Order statistics, distinct elements and counts."""

from typing import Any

from planish import operators as ops
from planish.base.dtypes import F32, F64
from planish.frontends.torch.arithmetic import typed
from planish.frontends.torch.registry import Call, converter
from planish.ir.graph import Value
from planish.operators.library import statistics
from planish.operators.library.searching import unique
from planish.symbolic import Size


def _flat(x: Value) -> Value:
    return ops.reshape(x, (x.size,))


def _picked(x: Value, position: Value, axis: int, keep: bool) -> list[Value]:
    found = [ops.take_along(x, position, axis), position]
    return found if keep else [ops.squeeze(each, axis) for each in found]


@converter("kthvalue.default")
def kth_smallest(call: Call, x: Value, k: Size, axis: int, keep: bool) -> list[Value]:
    if x.rank == 0:
        return [x, ops.constant(0)]
    return _picked(x, ops.narrow(ops.argsort(x, axis, k), axis, k - 1, 1), axis, keep)


@converter("median.dim nanmedian.dim")
def median_along(call: Call, x: Value, axis: int, keep: bool) -> list[Value]:
    if x.rank == 0:
        return [x, ops.constant(0)]
    return _picked(x, statistics.position_of_median(x, axis, skips_nan=call.name == "nanmedian"), axis, keep)


@converter("median.default nanmedian.default")
def median(call: Call, x: Value) -> Value:
    if x.size == 0:
        return typed(float("nan"), x.dtype)
    return median_along(call, _flat(x), 0, False)[0]


@converter("mode.default")
def mode(call: Call, x: Value, axis: int, keep: bool) -> list[Value]:
    return _picked(x, statistics.position_of_mode(x, axis), axis, keep) if x.rank else [x, ops.constant(0)]


@converter("cummax.default cummin.default")
def running_extreme(call: Call, x: Value, axis: int) -> list[Value]:
    if x.rank == 0:
        return [x, ops.constant(0)]
    return list(statistics.running_extreme(call.name.removeprefix("cum"), x, axis))


@converter("logcumsumexp.default _logcumsumexp")
def running_log_sum_exp(call: Call, x: Value, axis: int) -> Value:
    return statistics.running_log_sum_exp(call.wide(x), axis) if x.rank else x


@converter("bincount")
def bincount(call: Call, x: Value, weights: Value | None, least: Size) -> Value:
    if weights is not None:
        weights = ops.match_shape(typed(weights, F32 if weights.dtype is F32 else F64), x.shape, "the weights")
    return statistics.bincount(x, weights, least)


@converter("histc")
def histogram(call: Call, x: Value, bins: Size, low: Any, high: Any) -> Value:
    """Equal limits stand for those of the data, and if those are equal too, for a range of 2 around them."""
    x, low, high = map(call.wide, (x, low, high))
    if x.size != 0:
        is_open = ops.equal(low, high)
        low = ops.where(is_open, ops.reduce("min", x), low)
        high = ops.where(is_open, ops.reduce("max", x), high)
        is_finite = ops.elementwise("abs", high - low) <= x.dtype.highest
        ops.require(ops.read_size(is_finite, at_least_zero=True) - 1, "the range of the histogram is not finite")
    margin = call.wide(ops.equal(low, high))
    return statistics.histogram(x, bins, low - margin, high + margin)


def _distinct(x: Value, axis: int | None, is_consecutive: bool) -> list[Value]:
    """The values, the inverse and the counts."""
    slices = _flat(x) if axis is None else ops.with_rank(x, max(x.rank, 1))
    if is_consecutive:
        found = statistics.runs(slices, axis or 0)
    elif axis is None:  # here PyTorch takes no NaN to equal another
        order = ops.argsort(slices, 0)
        found = statistics.runs(ops.gather(slices, [order]), 0)
        found = found._replace(inverse=ops.scatter(order, [order], found.inverse))
    else:
        found = unique(slices, axis)
    inverse = ops.reshape(found.inverse, x.shape) if axis is None else found.inverse
    return [found.values, inverse, found.counts]


def _as_traced(call: Call, found: list[Value]) -> list[Value]:
    """PyTorch leaves empty what was not asked for."""
    is_empty = [isinstance(example.numel(), int) and example.numel() == 0 for example in call.result]
    return [ops.full(e.shape, 0, x.dtype) if empty else x for x, e, empty in zip(found, call.result, is_empty)]


@converter("_unique _unique2")
def distinct_elements(call: Call, x: Value, *flags: bool) -> list[Value]:
    return _as_traced(call, _distinct(x, None, False))


@converter("unique_dim unique_dim_consecutive")
def distinct_slices(call: Call, x: Value, axis: int, *flags: bool) -> list[Value]:
    return _as_traced(call, _distinct(x, axis, call.name.endswith("consecutive")))


@converter("unique_consecutive")
def runs(call: Call, x: Value, gives_inverse: bool, gives_counts: bool, axis: int | None) -> list[Value]:
    return _as_traced(call, _distinct(x, axis, True))
