"""Convolution, pooling and resampling."""

import math
from typing import Any

from planish import operators as ops
from planish.base.dtypes import F32
from planish.frontends.torch.registry import Call, converter, typed
from planish.ir.graph import Value
from planish.operators.pooling import Pool
from planish.operators.resampling import Sampler, Stretch, resize
from planish.operators.sampling import grid_sample
from planish.operators.transposed import conv_transpose
from planish.symbolic import Size, ceil_div, product


def _each(amounts: Any, rank: int) -> list[Any]:
    """One amount may stand for all axes."""
    listed = [amounts] if isinstance(amounts, int) else list(amounts)
    return listed * rank if len(listed) == 1 else listed


@converter("convolution _convolution")
def convolution(
    call: Call,
    x: Value,
    w: Value,
    bias: Value | None,
    strides: Any,
    pads: Any,
    dilations: Any,
    transposed: bool,
    extras: Any,
    groups: int,
    *tuning: bool,
) -> Value:
    strides, pads, dilations, extras = (_each(amounts, w.rank - 2) for amounts in (strides, pads, dilations, extras))
    margins = [(pad, pad - extra * transposed) for pad, extra in zip(pads, extras)]
    convolve = conv_transpose if transposed else ops.conv
    return convolve(x, w, bias, strides=strides, dilations=dilations, pads=margins, groups=groups)


def _rank(call: Call) -> int:
    return next(int(digit) for digit in call.name if digit.isdigit())


def _pool(call: Call, taps: Any, strides: Any, pads: Any, dilations: Any, ceil: bool) -> Pool:
    taps, strides, pads, dilations = (_each(each, _rank(call)) for each in (taps, strides or taps, pads, dilations))
    return Pool(taps, strides, dilations, [(pad, pad) for pad in pads], ceil)


def _places(x: Value, rank: int) -> Value:
    return ops.broadcast_to(ops.reshape(ops.iota(product(x.shape[-rank:])), x.shape[-rank:]), x.shape)


@converter("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(call: Call, x: Value, *settings: Any) -> list[Value]:
    pool = _pool(call, *settings)
    return [pool.maximum(x), pool.label_of_maximum(x, _places(x, _rank(call)))]


@converter("avg_pool2d avg_pool3d")
def average_pool(
    call: Call, x: Value, taps: Any, strides: Any, pads: Any, ceil: bool, count_padding: bool, divisor: int | None
) -> Value:
    pool = _pool(call, taps, strides, pads, 1, ceil)
    if divisor:
        return ops.reduce("add", pool.windows(ops.widen(x), 0), pool.tap_axes) / divisor
    return pool.average(x, count_padding=count_padding)


def _adaptive_windows(x: Value, axis: int, count: Size, fill: Any) -> tuple[Value, Value]:
    """The axis as [count, taps], and how many taps each window has."""
    extent = x.shape[axis]
    if extent % count == 0:
        return ops.reshape(x, (*x.shape[:axis], count, extent // count, *x.shape[axis + 1 :])), ops.sizes(
            extent // count
        )
    number = ops.unsqueeze(ops.iota(count), 1)
    start, end = number * extent / count, ((number + 1) * extent + (count - 1)) / count
    at, trailing = start + ops.iota(ceil_div(extent, count) + 1), (1,) * (x.rank - 1 - axis)
    taken = ops.gather(x, [ops.minimum(at, end - 1)], axis)
    inside = ops.reshape(at < end, (*at.shape, *trailing))
    return ops.where(inside, taken, fill), ops.reshape(end - start, (count, *trailing))


@converter("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average_pool(call: Call, x: Value, counts: list[Size]) -> Value:
    x = ops.widen(x)
    for axis, count in enumerate(counts, x.rank - len(counts)):
        windows, taps = _adaptive_windows(x, axis, count, 0)
        x = ops.reduce("add", windows, axis + 1) / ops.cast(taps, x.dtype)
    return x


@converter("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Value, counts: list[Size]) -> list[Value]:
    places = _places(x, len(counts))
    for axis, count in reversed(list(enumerate(counts, x.rank - len(counts)))):
        windows, labels = (
            _adaptive_windows(x, axis, count, x.dtype.lowest)[0],
            _adaptive_windows(places, axis, count, 0)[0],
        )
        best = ops.arg_extreme("max", windows, axis + 1, keepdims=True)
        x, places = ops.reduce("max", windows, axis + 1), ops.squeeze(ops.take_along(labels, best, axis + 1), axis + 1)
    return [x, places]


def _resize(x: Value, lengths: list[Size], factors: Any, sampler: Sampler) -> Value:
    scales = [typed(factor, F32) if factor else None for factor in factors]
    return resize(x, [Stretch(2 + d, length, scales[d]) for d, length in enumerate(lengths)], sampler)


def _lengths(x: Value, lengths: Any, factors: Any) -> tuple[list[Size], Any]:
    """The `vec` overloads take either lengths or factors. PyTorch multiplies in f64."""
    if lengths is not None:
        return lengths, [None] * len(lengths) if factors == [None] else factors
    (factors,) = factors
    return [
        n * int(f)
        if isinstance(f, float) and f.is_integer()
        else ops.read_size(ops.constant(1.0) * n * f, at_least_zero=True)
        for n, f in zip(x.shape[2:], factors)
    ], factors


@converter(" ".join(f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)))
def nearest(call: Call, x: Value, lengths: Any, *scales: Any) -> Value:
    lengths, factors = _lengths(x, lengths, list(scales))
    shift = 0.5 if "exact" in call.name else 0
    for axis, (length, factor) in enumerate(zip(lengths, factors), 2):
        extent = x.shape[axis]
        whole = next((k for k in (1, 2, 4, 8) if length == extent * k and factor in (None, k)), None)
        if whole or (isinstance(factor, float) and factor.is_integer() and length == extent * int(factor)):
            x = resize(x, [Stretch(axis, length)], Sampler("nearest", "asymmetric", "floor"))
            continue
        # PyTorch multiplies by the rounded inverse of the scale, which picks other elements than dividing would.
        step = typed(1 / factor, F32) if factor else typed(extent, F32) / length
        at = ops.cast((ops.cast(ops.iota(length), F32) + shift) * step, ops.iota(length).dtype)
        x = ops.gather(x, [ops.minimum(at, extent - 1)], axis)
    return x


@converter("upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d")
@converter("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def interpolate(call: Call, x: Value, lengths: Any, align_corners: bool, *scales: Any) -> Value:
    lengths, factors = _lengths(x, lengths, list(scales))
    smooth = call.name.endswith("aa")
    mode, coordinates = (
        "cubic" if "cubic" in call.name else "linear",
        "align_corners" if align_corners else "half_pixel",
    )
    if align_corners:  # only the width of the filter against aliasing then depends on the scale
        factors = [
            ops.where(ops.sizes(m) > 1, typed(m - 1, F32) / (n - 1), math.inf) for m, n in zip(lengths, x.shape[2:])
        ]
    sampler = Sampler(
        mode, coordinates, cubic_coefficient=-0.5 if smooth else -0.75, exclude_outside=smooth, antialias=smooth
    )
    return _resize(x, lengths, factors, sampler)


@converter("grid_sampler_2d grid_sampler_3d")
def sample(call: Call, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return grid_sample(x, grid, mode=modes[mode], padding=paddings[padding], align_corners=align_corners)


@converter("col2im")
def fold(call: Call, x: Value, shape: list[Size], taps: Any, dilations: Any, pads: Any, strides: Any) -> Value:
    pool, lead = _pool(call, taps, strides, pads, dilations, False), x.shape[:-2]
    area, channels = product(shape), x.shape[-2] // math.prod(pool.taps)
    places = pool.windows(ops.reshape(ops.iota(area), shape), ops.sizes(area))  # the padding goes to one spare place
    places = ops.transpose(ops.reshape(places, (x.shape[-1], math.prod(pool.taps))))
    patches = ops.reshape(ops.widen(x), (*lead, channels, *places.shape))
    summed = ops.scatter(ops.full((*lead, channels, area + 1), 0, patches.dtype), [places], patches, -1, "add")
    return ops.reshape(ops.narrow(summed, -1, 0, area), (*lead, channels, *shape))
