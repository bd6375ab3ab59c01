"""NumPy's convolutions, differences, interpolation and polynomials."""

from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.trace import arithmetic, indexing, shapes
from planish.frontends.trace.arithmetic import where
from planish.frontends.trace.calls import traced
from planish.frontends.trace.promotion import array, lift, promote
from planish.frontends.trace.statistics import floats
from planish.frontends.trace.tracer import Tracer
from planish.ir.graph import Value
from planish.symbolic import is_less, maximum, minimum


def _slide(x: Value, taps: Value, mode: str, *, centres_late: bool = False) -> Value:
    """The correlation of two vectors. With `centres_late`, "same" starts one later if the taps are the longer."""
    if x.rank != 1 or taps.rank != 1:
        raise ModelError(f"it takes two vectors, not {x.type} and {taps.type}")
    short = minimum(x.size, taps.size)
    long = maximum(x.size, taps.size)
    ops.require(short - 1, "it takes no empty vector")
    late = is_less(x.size, taps.size) if centres_late else 0
    parts = {
        "full": (0, long + short - 1),
        "same": ((short - 1 + late) // 2, long),
        "valid": (short - 1, long - short + 1),
    }
    if mode not in parts:
        raise ModelError(f"the mode is 'full', 'same' or 'valid', not {mode!r}")
    start, count = parts[mode]
    # A sum leaves out the terms beyond the ends. Zeros there would make a NaN of an infinite tap.
    shape = (count, taps.size)

    def place(i: Any, t: Any) -> list[Any]:
        return [i + start + t - (taps.size - 1)]

    is_inside = ops.reindex(ops.full(x.shape, True, ops.equal(x, x).dtype), shape, place, False)
    return ops.reduce("add", ops.where(is_inside, ops.reindex(x, shape, place, 0) * taps, 0), 1)


@traced
def convolve(a: Any, v: Any, mode: str = "full") -> Value:
    x, taps = (ops.with_rank(each, max(each.rank, 1)) for each in promote(a, v))
    return _slide(x, ops.flip(taps, 0), mode)


@traced
def correlate(a: Any, v: Any, mode: str = "valid") -> Value:
    x, taps = promote(a, v)
    return _slide(x, taps, mode, centres_late=True)


@traced
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """Central differences, and one-sided ones at the ends."""
    values = floats(f)
    listed = range(values.ndim) if axis is None else np.atleast_1d(axis)
    if len(spacings) < 2:
        spacings = (spacings or (1,)) * len(listed)
    if edge_order != 1 or len(spacings) != len(listed):
        raise ModelError("it takes one spacing, or one for each axis, and an edge_order of 1")
    found = []
    for d, spacing in zip(listed, spacings):
        y = shapes.moveaxis(values, d, -1)
        ops.require(y.shown.type.shape[-1] - 2, "a gradient needs at least 2 elements along its axis")
        found.append(shapes.moveaxis(_slopes(y, spacing), -1, d))
    return found[0] if len(found) == 1 else tuple(found)


def _slopes(y: Tracer, spacing: Any) -> Tracer:
    if lift(spacing).ndim:
        gaps = shapes.diff(ops.match_shape(array(spacing), y.shown.type.shape[-1:], "the positions")).astype(y.dtype)
        slopes = shapes.diff(y) / gaps
        inner = (slopes[..., :-1] * gaps[1:] + slopes[..., 1:] * gaps[:-1]) / (gaps[:-1] + gaps[1:])
    else:
        slopes = shapes.diff(y) / spacing
        inner = (y[..., 2:] - y[..., :-2]) / (2 * spacing)
    joined = shapes.concatenate([slopes[..., :1], inner, slopes[..., -1:]], -1)
    return Tracer(ops.match_shape(joined.value, y.shown.type.shape, "the gradient"))


@traced
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tracer:
    heights = shapes.moveaxis(floats(y), axis, -1)
    if x is not None:
        dx = shapes.diff(shapes.moveaxis(x, axis, -1) if lift(x).ndim > 1 else x)
    return (dx * (heights[..., 1:] + heights[..., :-1]) / 2).sum(-1)


@traced
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tracer:
    wanted, knots, heights = map(Tracer, promote(x, xp, fp, inexact=True))
    if knots.ndim != 1:
        raise ModelError("the points and their values must be vectors")
    heights = Tracer(ops.match_shape(heights.value, knots.value.shape, "the values"))
    ops.require(knots.value.size - 1, "it takes at least one point")
    last = knots.shape[0] - 1
    below = arithmetic.clip(indexing.searchsorted(knots, wanted, "right") - 1, 0, last)
    above = arithmetic.minimum(below + 1, last)
    slope = (heights[above] - heights[below]) / (knots[above] - knots[below])
    found = slope * (wanted - knots[below]) + heights[below]
    # As NumPy does, tries from the other end where an infinite value has made a NaN.
    found = where(arithmetic.isnan(found), slope * (wanted - knots[above]) + heights[above], found)
    is_level = arithmetic.isnan(found) & (heights[above] == heights[below]) & (wanted == wanted)
    found = where(is_level | (wanted == knots[below]), heights[below], found)
    found = where(wanted < knots[0], heights[0] if left is None else left, found)
    return where(wanted > knots[-1], heights[-1] if right is None else right, found)


@traced
def polyval(p: Any, x: Any) -> Tracer:
    coefficients, at = map(Tracer, promote(p, x))
    found = Tracer(ops.full(at.value.shape, 0, at.value.dtype))
    for coefficient in coefficients:
        found = found * at + coefficient
    return found
