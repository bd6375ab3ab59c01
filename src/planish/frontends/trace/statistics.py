"""NumPy's averages, quantiles, covariances and histograms, written with the functions that traced code calls."""

from itertools import pairwise
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import I64
from planish.base.errors import ModelError
from planish.frontends.trace import arithmetic, creation, indexing, reductions, shapes
from planish.frontends.trace.arithmetic import isnan, where
from planish.frontends.trace.calls import traced
from planish.frontends.trace.promotion import array, axes, promote, size
from planish.frontends.trace.tracer import Tracer, length
from planish.operators.library import statistics

_STRIPS = 4
_SHORTEST_STRIP = 64  # rows


def floats(x: Any) -> Tracer:
    return Tracer(array(x, inexact=True))


def check(holds: Tracer, message: str) -> None:
    """Refuses a call for which some element is false, where NumPy would raise an error."""
    ops.require(ops.read_size(reductions.all(holds).value) - 1, message)


@traced
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return reductions.max(a, axis, keepdims=keepdims) - reductions.min(a, axis, keepdims=keepdims)


@traced
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Tracer:
    if weights is None:
        return reductions.mean(a, axis, keepdims=keepdims)
    x, w = promote(a, weights, inexact=True)
    if w.rank != x.rank:
        if w.rank != 1 or not isinstance(axis, int):
            raise ModelError("the weights must have the shape of the array, or be a vector along one axis")
        along = ops.normalise_axis(axis, x.rank)
        w = ops.match_shape(w, [x.shape[along]], "the weights")
        w = ops.broadcast_to(ops.reshape(w, ops.replaced((1,) * x.rank, along, w.size)), x.shape)
    w = ops.match_shape(w, x.shape, "the weights")
    total = reductions.sum(w, axis, keepdims=keepdims)
    check(total != 0, "the weights sum to zero")
    return reductions.sum(x * w, axis, keepdims=keepdims) / total


@traced
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
    return reductions.sum(where(isnan(a), 0, a), axis, dtype, keepdims=keepdims)


@traced
def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return nansum(floats(a), axis, keepdims=keepdims) / reductions.sum(~isnan(a), axis, keepdims=keepdims)


@traced
def nanvar(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Tracer:
    squares = where(isnan(a), 0, (floats(a) - nanmean(a, axis, keepdims=True)) ** 2)
    freedom = reductions.sum(~isnan(a), axis, keepdims=keepdims) - ddof
    return where(freedom > 0, reductions.sum(squares, axis, keepdims=keepdims) / freedom, np.nan)


@traced
def nanstd(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Tracer:
    return arithmetic.sqrt(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def _extreme_of_numbers(extreme: Any, worst: float, a: Any, axis: Any, keepdims: bool) -> Tracer:
    if not array(a).dtype.is_float:
        return extreme(a, axis, keepdims=keepdims)
    found = extreme(where(isnan(a), worst, a), axis, keepdims=keepdims)
    return where(reductions.all(isnan(a), axis, keepdims=keepdims), np.nan, found)


@traced
def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return _extreme_of_numbers(reductions.max, -np.inf, a, axis, keepdims)


@traced
def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return _extreme_of_numbers(reductions.min, np.inf, a, axis, keepdims)


def _sorted_rows(a: Any, axis: Any, keepdims: bool) -> Tracer:
    """The reduced axes as one, which is sorted and comes first."""
    x = array(a, inexact=True)
    reduced = ops.normalise_axes(axes(axis), x.rank)
    others = [d for d in range(x.rank) if d not in reduced]
    count = ops.count_of(x, reduced)
    ops.require(count - 1, "an empty axis has no quantiles")
    rows = ops.reshape(ops.transpose(x, [*others, *reduced]), [*(x.shape[d] for d in others), count])
    shape = [1 if d in reduced else n for d, n in enumerate(x.shape) if keepdims or d not in reduced]
    return Tracer(ops.reshape(ops.move_axis(reductions.sort(rows).value, -1, 0), [count, *shape]))


@traced
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    rows = _sorted_rows(a, axis, keepdims)
    count = rows.shape[0]
    lower = rows[(count - 1) // 2]
    middle = where(count % 2 == 1, lower, (lower + rows[count // 2]) / 2)
    return where(isnan(rows[-1]), np.nan, middle)  # NaN is sorted last


@traced
def quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    """By NumPy's default method, "linear"."""
    rows = _sorted_rows(a, axis, keepdims)
    share = q if isinstance(q, Tracer) else np.asarray(q, np.float64)
    check(creation.asarray((share >= 0) & (share <= 1)), "a quantile must be between 0 and 1")
    last = rows.shape[0] - 1
    place = share * last
    below = np.floor(place).astype(np.int64)
    weight = creation.asarray(place - below, rows.dtype)[(..., *(None,) * (rows.ndim - 1))]
    lower = indexing.take(rows, below, 0)
    upper = indexing.take(rows, np.minimum(below + 1, last), 0)
    found = where(weight < 0.5, lower + (upper - lower) * weight, upper - (upper - lower) * (1 - weight))
    return where(isnan(rows[-1]), np.nan, found)


@traced
def percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return quantile(a, np.divide(q, 100), axis, keepdims=keepdims)


def _times_its_transpose(x: Tracer) -> Tracer:
    """x @ x.T is symmetric. So of a large one, only strips that cover the upper triangle are computed."""
    count = x.shape[0]
    if not isinstance(count, int) or count < _STRIPS * _SHORTEST_STRIP:
        return x @ x.T
    cuts = [count * number // _STRIPS for number in range(_STRIPS + 1)]
    strips = [shapes.pad(x[top:end] @ x[top:].T, ((0, 0), (top, 0))) for top, end in pairwise(cuts)]
    upper = shapes.vstack(strips)
    return where(creation.tri(count, dtype=bool), upper.T, upper)


@traced
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Tracer:
    given = [floats(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ModelError("it takes vectors or matrices")
    variables = shapes.vstack([x if rowvar else x.T for x in given])
    centred = variables - variables.mean(1, keepdims=True)
    freedom = np.maximum(variables.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    found = _times_its_transpose(centred) / freedom
    return found[0, 0] if found.shown.type.shape == (1, 1) else found


@traced
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Tracer:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = arithmetic.sqrt(shapes.diagonal(covariance))
    return arithmetic.clip(covariance / spread[:, None] / spread, -1, 1)


def _totals(bins: Tracer, count: Any, weights: Any) -> Tracer:
    amounts = ops.constant(1, I64) if weights is None else ops.match_shape(weights, bins.value.shape, "the weights")
    return Tracer(ops.scatter(ops.full([size(count)], 0, amounts.dtype), [bins.value], amounts, 0, "add"))


@traced
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Tracer:
    values = array(x)
    if values.rank != 1 or values.dtype.is_float:
        raise ModelError(f"it takes a vector of integers, not {values.type}")
    amounts = None if weights is None else ops.match_shape(array(weights, inexact=True), values.shape, "the weights")
    return Tracer(statistics.bincount(values, amounts, size(minlength)))


@traced
def histogram(a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None) -> Any:
    """`bins` is their number, or their edges."""
    values = floats(a).ravel()
    if isinstance(bins, str):
        raise ModelError("give the number of bins, or their edges")
    if np.ndim(bins):
        edges = Tracer(array(bins))
        check(edges[1:] >= edges[:-1], "the edges of the bins must not decrease")
        count = edges.shape[0] - 1
        found = arithmetic.minimum(indexing.searchsorted(edges, values, "right") - 1, count - 1)
    else:
        count = length(size(bins))
        ops.require(size(count) - 1, "there must be at least one bin")
        edges, found = _equal_bins(values, count, range)
    # One more bin takes what lies outside.
    found = where((values >= edges[0]) & (values <= edges[-1]), found, count)
    totals = _totals(found, count + 1, None if weights is None else shapes.ravel(weights).value)[:count]
    return (totals / shapes.diff(edges) / totals.sum() if density else totals), edges


def _equal_bins(values: Tracer, count: Any, limits: Any) -> tuple[Tracer, Tracer]:
    """The edges, and the bin of each value that lies within them."""
    low, high = (values.min(), values.max()) if limits is None else (creation.array(x, values.dtype) for x in limits)
    check(arithmetic.isfinite(high - low) & (low <= high), "the range of the bins must be finite, and not backward")
    margin = where(low == high, 0.5, 0)
    low, high = low - margin, high + margin
    steps = creation.arange(count + 1)
    # The maximum keeps the product from fusing with the sum, so that each edge rounds as NumPy's does.
    edges = where(steps == count, high, arithmetic.maximum(steps * ((high - low) / count), 0) + low)
    guess = arithmetic.clip(((values - low) / (high - low) * count).astype(np.int64), 0, count - 1)
    # Rounding may have put a value on the wrong side of an edge.
    too_low = (values >= edges[guess + 1]) & (guess != count - 1)
    return edges, guess + too_low - (values < edges[guess])
