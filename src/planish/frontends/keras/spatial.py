"""Keras's convolutions, pooling, padding and upsampling."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from planish import operators as ops
from planish.base.dtypes import Array
from planish.frontends.keras.layers import activation_of, weight
from planish.frontends.keras.registry import Apply, array, insist, optional, reader
from planish.ir.graph import Value
from planish.operators.library.pooling import Pool, same_padding
from planish.operators.library.transposed import conv_transpose, spread_extent
from planish.symbolic import Size, maximum


def _of_ranks(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


def _channels_first(
    layer: Any, function: Callable[[Value], Value], then: Callable[[Value], Value] | None = None
) -> Apply:
    """`function` sees [batch, channels, *space]. `then` sees the result in the layer's own order."""
    axis = -1 if getattr(layer, "data_format", "channels_last") == "channels_last" else 1

    def apply(inputs: Value) -> Value:
        y = ops.move_axis(function(ops.move_axis(inputs, axis, 1)), 1, axis)
        return then(y) if then else y

    return apply


def _pads(
    padding: str, x: Value, taps: Sequence[Size], strides: Sequence[int], dilations: Sequence[int]
) -> list[tuple[Size, Size]]:
    if padding == "same":
        return list(map(same_padding, x.shape[2:], taps, strides, dilations))
    return [((count - 1) * dilation if padding == "causal" else 0, 0) for count, dilation in zip(taps, dilations)]


def _features_first(kernel: Array) -> Array:
    """[*taps, a, b] as [b, a, *taps]."""
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _constant(bias: Array | None) -> Value | None:
    return None if bias is None else ops.constant(bias)


@reader(*_of_ranks("Conv{}D", "DepthwiseConv{}D", "SeparableConv{}D"))
def convolution(layer: Any) -> Apply:
    kind = type(layer).__name__
    is_separable = kind.startswith("Separable")
    kernel = array(layer.depthwise_kernel if is_separable else layer.kernel)
    groups = layer.groups if kind.startswith("Conv") else kernel.shape[-2]
    kernel = _features_first(kernel if kind.startswith("Conv") else kernel.reshape(*kernel.shape[:-2], 1, -1))
    pointwise = _features_first(array(layer.pointwise_kernel)) if is_separable else None
    bias = optional(layer.bias)
    name = layer.name
    padding = layer.padding
    strides = tuple(layer.strides)
    dilations = tuple(layer.dilation_rate)

    def convolve(x: Value) -> Value:
        pads = _pads(padding, x, kernel.shape[2:], strides, dilations)
        offset = None if is_separable else _constant(bias)
        y = ops.conv(x, weight(kernel, name), offset, strides=strides, dilations=dilations, pads=pads, groups=groups)
        return y if pointwise is None else ops.conv(y, weight(pointwise, name, "pointwise_kernel"), _constant(bias))

    return _channels_first(layer, convolve, activation_of(layer))


@reader(*_of_ranks("Conv{}DTranspose"))
def transposed_convolution(layer: Any) -> Apply:
    insist(layer, layer.output_padding is None, "has an output padding")
    kernel = _features_first(array(layer.kernel))
    bias = optional(layer.bias)
    name = layer.name
    is_same = layer.padding == "same"
    strides = tuple(layer.strides)
    dilations = tuple(layer.dilation_rate)

    def cut(extent: Size, taps: int, stride: int, dilation: int) -> tuple[Size, Size]:
        excess = spread_extent(extent, taps, stride, dilation) - extent * stride
        before = maximum(excess, 0) // 2 if is_same else 0
        return before, (excess - before if is_same else -maximum(-excess, 0))

    def spread(x: Value) -> Value:
        pads = list(map(cut, x.shape[2:], kernel.shape[2:], strides, dilations))
        return conv_transpose(x, weight(kernel, name), _constant(bias), strides=strides, dilations=dilations, pads=pads)

    return _channels_first(layer, spread, activation_of(layer))


@reader(*_of_ranks("MaxPooling{}D", "AveragePooling{}D"))
def pooling(layer: Any) -> Apply:
    is_maximum = type(layer).__name__.startswith("Max")
    taps = tuple(layer.pool_size)
    strides = tuple(layer.strides)
    padding = layer.padding
    is_odd_one_out = not is_maximum and padding == "same" and keras.backend.backend() == "torch"
    insist(layer, not is_odd_one_out, "pads an average, which each backend does in its own way")

    def pool(x: Value) -> Value:
        ones = [1] * len(taps)
        windows = Pool(taps, strides, ones, _pads(padding, x, taps, strides, ones))
        return windows.maximum(x) if is_maximum else windows.average(x, count_padding=False)

    return _channels_first(layer, pool)


@reader(*_of_ranks("GlobalMaxPooling{}D", "GlobalAveragePooling{}D"))
def global_pooling(layer: Any) -> Apply:
    is_maximum = "Max" in type(layer).__name__
    keepdims = layer.keepdims

    def pool(x: Value) -> Value:
        axes = range(2, x.rank)
        return ops.reduce("max", x, axes, keepdims=keepdims) if is_maximum else ops.mean(x, axes, keepdims=keepdims)

    return _channels_first(layer, pool)


@reader(*_of_ranks("ZeroPadding{}D", "Cropping{}D"))
def padding_or_cropping(layer: Any) -> Apply:
    amounts = -np.array(layer.cropping) if type(layer).__name__.startswith("Cropping") else np.array(layer.padding)
    before, after = amounts.reshape(-1, 2).T.tolist()
    return _channels_first(layer, lambda x: ops.pad(x, (0, 0, *before), (0, 0, *after)))


@reader(*_of_ranks("UpSampling{}D"))
def upsampling(layer: Any) -> Apply:
    insist(layer, getattr(layer, "interpolation", "nearest") == "nearest", "interpolates")
    factors = (1, 1, *np.atleast_1d(layer.size).tolist())

    def repeat(x: Value) -> Value:
        shape = [extent * factor for extent, factor in zip(x.shape, factors)]
        return ops.reindex(x, shape, lambda *at: [place // factor for place, factor in zip(at, factors)])

    return _channels_first(layer, repeat)
