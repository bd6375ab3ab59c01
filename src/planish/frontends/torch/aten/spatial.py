"""Convolution, pooling and resampling."""

import math
from typing import Any

import torch

from planish import operators as ops
from planish.base.dtypes import F32, I64
from planish.frontends.torch.arithmetic import typed
from planish.frontends.torch.registry import Call, converter
from planish.frontends.torch.storage import traced
from planish.ir.graph import Value
from planish.operators.library.pooling import Pool, adaptive_average, adaptive_maximum
from planish.operators.library.resampling import Sampler, Stretch, resize
from planish.operators.library.sampling import grid_sample
from planish.operators.library.transposed import conv_transpose
from planish.symbolic import Size, is_equal, is_less, maximum, product


def _each(amounts: Any, rank: int) -> list[Any]:
    """One amount may stand for all axes."""
    listed = list(amounts) if isinstance(amounts, list | tuple) else [amounts]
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
    strides = [ops.static_size(n, "a stride") for n in strides]
    dilations = [ops.static_size(n, "a dilation") for n in dilations]
    groups = ops.static_size(groups, "the number of groups")
    margins = [(pad, pad - extra if transposed else pad) for pad, extra in zip(pads, extras)]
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


@converter("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_average_pool(call: Call, x: Value, counts: list[Size]) -> Value:
    return adaptive_average(x, counts)


@converter("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Value, counts: list[Size]) -> list[Value]:
    return list(adaptive_maximum(x, counts, _places(x, len(counts))))


def _scaled_length(extent: Size, factor: Any) -> Size:
    """PyTorch multiplies in f64."""
    if isinstance(factor, float) and factor.is_integer():
        return extent * int(factor)
    return ops.read_size(ops.constant(1.0) * extent * factor, at_least_zero=True)


def _is_whole_multiple(length: Size, extent: Size, factor: Any) -> bool:
    return isinstance(factor, float) and factor.is_integer() and length == extent * int(factor)


def _lengths(x: Value, lengths: Any, factors: Any) -> tuple[list[Size], Any]:
    """The `vec` overloads take either lengths or factors."""
    if lengths is not None:
        return lengths, [None] * len(lengths) if factors == [None] else factors
    (factors,) = factors
    return [_scaled_length(extent, factor) for extent, factor in zip(x.shape[2:], factors)], factors


def _ignores_factors(call: Call, lengths: list[Size]) -> Size:
    """1 where eager's nearest neighbour copies an axis that keeps its length, and repeats one that doubles.

    One of its two kernels does so, whatever the factor. That one takes small images, and channels that lie last.
    """
    example = call.examples[0]
    if "exact" in call.name or len(lengths) == 1 or example.is_cuda:
        return 0
    layout = torch.channels_last if len(lengths) == 2 else torch.channels_last_3d
    strides = [traced(n) for n in example.stride()]
    shape = [traced(n) for n in example.shape]
    if shape[1] > 3 and torch.empty_strided(shape, strides, device="meta").is_contiguous(memory_format=layout):
        return 1
    return is_less(lengths[0] + lengths[1], 129) if len(lengths) == 2 else 0


@converter(" ".join(f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)))
def nearest(call: Call, x: Value, lengths: Any, *scales: Any) -> Value:
    lengths, factors = _lengths(x, lengths, list(scales))
    shift = 0.5 if "exact" in call.name else 0
    for axis, (length, factor) in enumerate(zip(lengths, factors), 2):
        extent = x.shape[axis]
        is_doubled = any(length == extent * times and factor in (None, times) for times in (1, 2, 4, 8))
        if is_doubled or _is_whole_multiple(length, extent, factor):
            x = resize(x, [Stretch(axis, length)], Sampler("nearest", "asymmetric", "floor"))
            continue
        # PyTorch multiplies by the rounded inverse of the scale, which picks other elements than dividing would.
        step = typed(extent, F32) / length
        if factor:
            is_plain = maximum(is_equal(length, extent), is_equal(length, 2 * extent)) * _ignores_factors(call, lengths)
            step = _chosen(is_plain, step, typed(1 / factor, F32))
        at = ops.cast((ops.cast(ops.iota(length), F32) + shift) * step, I64)
        x = ops.gather(x, [ops.minimum(at, extent - 1)], axis)
    return x


def _chosen(condition: Size, if_true: Value, if_false: Value) -> Value:
    if isinstance(condition, int):
        return if_true if condition else if_false
    return ops.where(ops.sizes(condition) > 0, if_true, if_false)


@converter("upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d")
@converter("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def interpolate(call: Call, x: Value, lengths: Any, align_corners: bool, *scales: Any) -> Value:
    lengths, factors = _lengths(x, lengths, list(scales))
    smooth = call.name.endswith("aa")
    mode = "cubic" if "cubic" in call.name else "linear"
    stretches = []
    for axis, (length, factor) in enumerate(zip(lengths, factors), 2):
        extent = x.shape[axis]
        scale = typed(factor, F32) if factor else None
        if align_corners:
            scale = _chosen(is_less(1, length), typed(length - 1, F32) / (extent - 1), typed(math.inf, F32))
        elif _is_whole_multiple(length, extent, factor):
            scale = None
        if scale and (smooth or mode == "linear"):
            # Eager copies an axis that keeps its length, except in plain cubic interpolation.
            scale = _chosen(is_equal(length, extent), typed(1, F32), scale)
        stretches.append(Stretch(axis, length, scale))
    # Against aliasing, eager takes only the scale from the corners, and still samples at the centres.
    coordinates = "align_corners" if align_corners and not smooth else "half_pixel"
    sampler = Sampler(
        mode, coordinates, cubic_coefficient=-0.5 if smooth else -0.75, exclude_outside=smooth, antialias=smooth
    )
    return resize(x, stretches, sampler)


@converter("grid_sampler_2d grid_sampler_3d")
def sample(call: Call, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    modes = ("linear", "nearest", "cubic")
    paddings = ("zeros", "border", "reflection")
    return grid_sample(x, grid, mode=modes[mode], padding=paddings[padding], align_corners=align_corners)


@converter("col2im")
def fold(call: Call, x: Value, shape: list[Size], taps: Any, dilations: Any, pads: Any, strides: Any) -> Value:
    return _pool(call, taps, strides, pads, dilations, False).fold(ops.widen(x), shape)
