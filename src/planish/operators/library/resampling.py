"""Resizing by nearest, linear or cubic interpolation, one axis at a time.

Coordinates are computed in f32 and in onnxruntime's order, since their rounding decides which element is nearest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I64
from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.symbolic import Size, hint

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "coordinates": (*_CENTRED, "asymmetric", "align_corners", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
    "rounding": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "legacy"),
}


@dataclass(frozen=True)
class Stretch:
    """What becomes of one axis."""

    axis: int
    length: Size
    scale: Value | None = None  # an f32 scalar; by default the ratio of the lengths
    region: tuple[Value, Value] | None = None  # for tf_crop_and_resize: where it starts and ends, from 0 to 1


@dataclass(frozen=True)
class Sampler:
    """The names are ONNX's. `legacy` rounding goes down when enlarging, and up when shrinking."""

    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    outside: float = 0.0

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ModelError(f"'{getattr(self, name)}' is none of {', '.join(choices)}")


def scaled_length(extent: Size, scale: Value) -> Size:
    """floor(extent * scale) with the product in f32. It stays symbolic where a plain fraction gives the same."""
    if scale.constant is None:
        ops.require(ops.read_size(scale > 0, at_least_zero=True) - 1, "a scale must be greater than 0")
    else:
        factor = float(scale.constant)
        if not 0 < factor < np.inf:
            raise ModelError(f"a scale must be greater than 0, but one is {factor}")
        plain = Fraction(factor).limit_denominator(4096)
        # A scale just below the fraction still rounds up to each whole product.
        is_as_good = -(2**-25) * factor <= Fraction(factor) - plain <= 2**-24 * factor
        if is_as_good and not isinstance(extent, int):
            return extent * plain.numerator // plain.denominator
    return ops.read_size(_real(extent) * scale, at_least_zero=True)


def resize(x: Value, stretches: Sequence[Stretch], sampler: Sampler) -> Value:
    """Gives each axis of `stretches` its new length, and leaves the others. The result has the type of x."""
    blends = sampler.mode != "nearest"
    y = x
    if blends:
        y = ops.widen(x) if x.dtype.is_float else ops.cast(x, F32)
    masks = []
    for stretch in reversed(stretches):
        axis = stretch.axis
        extent = x.shape[stretch.axis]
        length = stretch.length
        factor = _whole_factor(extent, stretch)
        if factor == 1 and _is_whole_axis(stretch.region):
            continue
        if factor and not blends and _repeats_elements(sampler):
            y = _repeat(y, axis, factor)
            continue
        scale = _real(length) / _real(extent) if stretch.scale is None else stretch.scale
        scale = _real(factor) if factor else scale
        at = _coordinates(extent, stretch, scale, sampler.coordinates)
        if stretch.region:
            masks.append(_along((at < 0) | (at > _real(extent - 1)), axis, x.rank))
        if not blends:
            y = _take(y, _nearest(at, scale, sampler.rounding), axis)
        elif sampler.mode == "linear" and not sampler.antialias:
            y = _linear(y, at, axis)
        else:
            y = _filtered(y, at, scale, axis, sampler)
    for mask in masks:
        y = ops.where(mask, sampler.outside, y)
    if blends and x.dtype.is_integer and (sampler.mode == "cubic" or sampler.antialias):
        y = ops.elementwise("round", y)
    return ops.cast(y, x.dtype)


def _real(size: Size) -> Value:
    return ops.as_value(size, F32)


def _whole_factor(extent: Size, stretch: Stretch) -> int | None:
    if stretch.scale is None:
        factor = max(1, hint(stretch.length) // max(1, hint(extent)))
    elif stretch.scale.constant is not None and float(stretch.scale.constant).is_integer():
        factor = int(stretch.scale.constant)
    else:
        return None
    return factor if stretch.length == extent * factor else None


def _is_whole_axis(region: tuple[Value, Value] | None) -> bool:
    return region is None or [end.constant for end in region] == [0, 1]


def _repeats_elements(sampler: Sampler) -> bool:
    if sampler.rounding.startswith("round"):
        return sampler.coordinates in _CENTRED
    return sampler.rounding != "ceil" and sampler.coordinates in ("asymmetric", "tf_half_pixel_for_nn")


def _repeat(x: Value, axis: int, factor: int) -> Value:
    shape = ops.replaced(x.shape, axis, x.shape[axis] * factor)
    return ops.reindex(x, shape, lambda *at: ops.replaced(at, axis, at[axis] // factor))


def _coordinates(extent: Size, stretch: Stretch, scale: Value, mode: str) -> Value:
    """Where each element of the result lies in the operand."""
    length = stretch.length
    place = ops.cast(ops.iota(length), F32)
    single = ops.equal(ops.sizes(length), 1)
    if mode == "align_corners":
        return ops.where(single, 0, place * _real(extent - 1) / _real(length - 1))
    if mode == "tf_crop_and_resize":
        start, end = stretch.region or (_real(0), _real(1))
        last = _real(extent - 1)
        spread = start * last + place * (end - start) * last / _real(length - 1)
        return ops.where(single, (start + end) * 0.5 * last, spread)
    if mode == "asymmetric":
        return place / scale
    at = (place + 0.5) / scale
    if mode == "half_pixel_symmetric":
        at = _real(extent) / 2 * (1 - _real(length) / (scale * _real(extent))) + at
    if mode == "pytorch_half_pixel":
        return ops.where(single, 0, at - 0.5)
    return at if mode == "tf_half_pixel_for_nn" else at - 0.5


def _nearest(at: Value, scale: Value, rounding: str) -> Value:
    below = ops.elementwise("floor", at)
    if rounding == "floor":
        return below
    past = at - below
    if rounding == "round_prefer_floor":
        goes_up = past > 0.5
    elif rounding == "round_prefer_ceil":
        goes_up = past >= 0.5
    elif rounding == "legacy":
        goes_up = (past > 0) & (scale < 1)
    else:
        goes_up = past > 0
    return ops.where(goes_up, below + 1, below)


def _take(x: Value, places: Value, axis: int) -> Value:
    """The edge elements stand for those beyond them."""
    return ops.gather(x, [ops.maximum(ops.minimum(ops.cast(places, I64), x.shape[axis] - 1), 0)], axis)


def _along(values: Value, axis: int, rank: int) -> Value:
    return ops.reshape(values, (*values.shape, *(1,) * (rank - 1 - axis)))


def _linear(x: Value, at: Value, axis: int) -> Value:
    at = ops.maximum(ops.minimum(at, _real(x.shape[axis] - 1)), 0)
    below = ops.elementwise("floor", at)
    past = _along(ops.cast(at - below, x.dtype), axis, x.rank)
    first = _take(x, below, axis)
    # A weight of 0 must not let in a neighbour's NaN: the neighbour may be another sample of the batch.
    return ops.where(past > 0, first * (1 - past) + _take(x, below + 1, axis) * past, first)


def _filtered(x: Value, at: Value, scale: Value, axis: int, sampler: Sampler) -> Value:
    """A weighted sum of neighbours. Against aliasing the filter widens as the axis shrinks."""
    support = 1 if sampler.mode == "linear" else 2
    narrowing = ops.minimum(scale, 1) if sampler.antialias else _real(1)
    reach = ops.where(narrowing > 0, ops.elementwise("ceil", support / narrowing), 1)
    radius = ops.read_size(reach, at_least_zero=True)
    offsets = ops.cast(ops.iota(2 * radius) + (1 - radius), F32)
    below = ops.unsqueeze(ops.elementwise("floor", at), 1)
    distance = ops.elementwise("abs", (offsets - (ops.unsqueeze(at, 1) - below)) * narrowing)
    weights = ops.maximum(1 - distance, 0) if sampler.mode == "linear" else _cubic(distance, sampler.cubic_coefficient)
    places = below + offsets
    if sampler.exclude_outside:
        weights = ops.where((places >= 0) & (places < _real(x.shape[axis])), weights, 0)
    if sampler.exclude_outside or sampler.antialias:
        weights /= ops.reduce("add", weights, 1, keepdims=True)
    weights = _along(ops.cast(weights, x.dtype), axis, x.rank)
    return ops.reduce("add", ops.where(ops.equal(weights, 0), 0, _take(x, places, axis) * weights), axis + 1)


def _cubic(d: Value, a: float) -> Value:
    """Keys' kernel, factored so that it is exactly 0 at distances 1 and 2."""
    near = (d - 1) * (((a + 2) * d - 1) * d - 1)
    far = a * (d - 1) * (d - 2) * (d - 2)
    return ops.where(d <= 1, near, ops.where(d < 2, far, 0))
