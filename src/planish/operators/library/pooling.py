"""Pooling, as a reduction over a view of sliding windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planish.ir.graph import Value
from planish.ir.types import Shape
from planish.operators.primitives.build import iota, require, sizes
from planish.operators.primitives.indexing import gather, scatter, take_along
from planish.operators.primitives.pointwise import cast, elementwise, equal, where, widen
from planish.operators.primitives.reductions import arg_extreme, reduce
from planish.operators.primitives.views import (
    full,
    match_shape,
    narrow,
    reindex,
    reshape,
    squeeze,
    transpose,
    unsqueeze,
)
from planish.symbolic import Size, ceil_div, maximum, minimum, product


def same_padding(extent: Size, taps: Size, stride: int, dilation: int) -> tuple[Size, Size]:
    """The padding before and after an axis that gives ceil(extent / stride) windows. An odd element goes after."""
    total = maximum((ceil_div(extent, stride) - 1) * stride + (taps - 1) * dilation + 1 - extent, 0)
    return total // 2, total - total // 2


@dataclass(frozen=True)
class Pool:
    """Windows over the last axes of a tensor. With `ceil`, a last window may overhang if it starts inside."""

    taps: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[Size, Size]]
    ceil: bool = False

    @property
    def tap_axes(self) -> range:
        return range(-len(self.taps), 0)

    def counts(self, x: Value) -> Shape:
        """How many windows lie along each of the last axes."""
        found = []
        for extent, taps, stride, dilation, (before, after) in zip(x.shape[-len(self.taps) :], *self._per_axis()):
            padded = before + extent + after
            reach = (taps - 1) * dilation + 1
            count = (padded - reach) // stride + 1
            if self.ceil:
                count = minimum(ceil_div(padded - reach, stride) + 1, ceil_div(before + extent, stride))
            require(count, "the padded input has {} elements, but the window spans {}", padded, reach)
            found.append(maximum(count, 0))
        return tuple(found)

    def _per_axis(self) -> tuple[Any, ...]:
        return self.taps, self.strides, self.dilations, self.pads

    def windows(self, x: Value, fill: Any) -> Value:
        """[..., *space] as [..., *windows, *taps], with `fill` outside."""
        rank = len(self.taps)

        def source(*index: Size) -> list[Size]:
            parts = zip(index[-2 * rank : -rank], index[-rank:], self.strides, self.dilations, self.pads)
            return [
                *index[: -2 * rank],
                *(i * stride + tap * dilation - pad[0] for i, tap, stride, dilation, pad in parts),
            ]

        return reindex(x, (*x.shape[:-rank], *self.counts(x), *self.taps), source, fill)

    def fold(self, columns: Value, space: Sequence[Size]) -> Value:
        """Adds [..., channels * taps, windows] into images of [..., channels, *space], each tap where it lies."""
        pixels = product(space)
        taps = product(self.taps)
        # What falls in the padding is added to one spare pixel at the end.
        places = self.windows(reshape(iota(pixels), space), sizes(pixels))
        count = product(places.shape[: len(space)])
        places = transpose(reshape(places, (count, taps)))
        outer = columns.shape[:-2]
        channels = columns.shape[-2] // taps
        columns = match_shape(columns, (*outer, channels * taps, count), "the input")
        updates = reshape(columns, (*outer, channels, taps, count))
        image = scatter(full((*outer, channels, pixels + 1), 0, columns.dtype), [places], updates, -1, "add")
        return reshape(narrow(image, -1, 0, pixels), (*outer, channels, *space))

    def maximum(self, x: Value) -> Value:
        return reduce("max", self.windows(x, x.dtype.lowest), self.tap_axes)

    def label_of_maximum(self, x: Value, labels: Value) -> Value:
        """Of `labels`, which are not negative and have the shape of x, the one at each window's first maximum."""
        shape = (*x.shape[: -len(self.taps)], *self.counts(x), product(self.taps))
        values = reshape(self.windows(x, x.dtype.lowest), shape)
        found = reshape(self.windows(labels, -1), shape)
        hit = equal(values, reduce("max", values, -1, keepdims=True))
        if x.dtype.is_float:
            hit |= elementwise("isnan", values)
        first_hit = arg_extreme("max", hit & (found >= 0), -1, keepdims=True)
        return squeeze(take_along(found, first_hit, -1), -1)

    def average(self, x: Value, *, count_padding: bool) -> Value:
        """What overhangs the padding never counts."""
        total = reduce("add", self.windows(widen(x), 0), self.tap_axes)
        divisor: Any = 1
        for axis, count, taps, stride, dilation, (before, after) in zip(
            self.tap_axes, self.counts(x), *self._per_axis()
        ):
            if not self.ceil and (count_padding or (before, after) == (0, 0)):
                divisor = divisor * taps
                continue
            low = 0 if count_padding else before
            high = before + x.shape[axis] + (after if count_padding else 0)
            places = unsqueeze(iota(count), 1) * stride + iota(taps) * dilation
            inside = reduce("add", cast((places >= low) & (places < high), total.dtype), 1)
            divisor = divisor * reshape(inside, (count, *(1,) * (-1 - axis)))
        return cast(total / divisor, x.dtype)


def _adaptive_windows(x: Value, axis: int, count: Size, fill: Any) -> tuple[Value, Value]:
    """The axis as [count, taps], and how many taps each window has."""
    extent = x.shape[axis]
    if extent % count == 0:
        taps = extent // count
        return reshape(x, (*x.shape[:axis], count, taps, *x.shape[axis + 1 :])), sizes(taps)
    number = unsqueeze(iota(count), 1)
    start = number * extent / count
    end = ((number + 1) * extent + (count - 1)) / count
    at = start + iota(ceil_div(extent, count) + 1)
    trailing = (1,) * (x.rank - 1 - axis)
    taken = gather(x, [elementwise("min", at, end - 1)], axis)
    inside = reshape(at < end, (*at.shape, *trailing))
    return where(inside, taken, fill), reshape(end - start, (count, *trailing))


def adaptive_average(x: Value, counts: Sequence[Size]) -> Value:
    """The means of so many windows along each of the last axes, spread evenly. The result has the compute type."""
    x = widen(x)
    for axis, count in enumerate(counts, x.rank - len(counts)):
        windows, taps = _adaptive_windows(x, axis, count, 0)
        x = reduce("add", windows, axis + 1) / cast(taps, x.dtype)
    return x


def adaptive_maximum(x: Value, counts: Sequence[Size], labels: Value) -> tuple[Value, Value]:
    """The maxima of the same windows, and of `labels`, which have the shape of x, the one at each first maximum."""
    for axis, count in reversed(list(enumerate(counts, x.rank - len(counts)))):
        windows, _ = _adaptive_windows(x, axis, count, x.dtype.lowest)
        candidates, _ = _adaptive_windows(labels, axis, count, 0)
        best = arg_extreme("max", windows, axis + 1, keepdims=True)
        x = reduce("max", windows, axis + 1)
        labels = squeeze(take_along(candidates, best, axis + 1), axis + 1)
    return x, labels
