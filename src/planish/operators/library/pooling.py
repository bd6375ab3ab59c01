"""Pooling, as a reduction over a view of sliding windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planish.ir.graph import Value
from planish.ir.types import Shape
from planish.operators.primitives.build import iota, require
from planish.operators.primitives.indexing import take_along
from planish.operators.primitives.pointwise import cast, elementwise, equal, widen
from planish.operators.primitives.reductions import arg_extreme, reduce
from planish.operators.primitives.views import reindex, reshape, squeeze, unsqueeze
from planish.symbolic import Size, ceil_div, maximum, minimum, product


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

    def maximum(self, x: Value) -> Value:
        return reduce("max", self.windows(x, x.dtype.lowest), self.tap_axes)

    def label_of_maximum(self, x: Value, labels: Value) -> Value:
        """Of `labels`, which are not negative and have the shape of x, the one at each window's first maximum."""
        shape = (*x.shape[: -len(self.taps)], *self.counts(x), product(self.taps))
        values = reshape(self.windows(x, x.dtype.lowest), shape)
        found = reshape(self.windows(labels, -1), shape)
        hit = equal(values, reduce("max", values, -1, keepdims=True))
        hit = hit | elementwise("isnan", values) if x.dtype.is_float else hit
        return squeeze(take_along(found, arg_extreme("max", hit & (found >= 0), -1, keepdims=True), -1), -1)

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
            low, high = (0, before + x.shape[axis] + after) if count_padding else (before, before + x.shape[axis])
            places = unsqueeze(iota(count), 1) * stride + iota(taps) * dilation
            inside = reduce("add", cast((places >= low) & (places < high), total.dtype), 1)
            divisor = divisor * reshape(inside, (count, *(1,) * (-1 - axis)))
        return cast(total / divisor, x.dtype)
