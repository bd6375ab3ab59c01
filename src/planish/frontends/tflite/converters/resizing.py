"""Resizing of images. TFLite's own arithmetic decides which pixels are read, so it is followed here."""

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I8, I16, I32, I64
from planish.frontends.tflite.converters.layers import check_rank
from planish.frontends.tflite.quantisation import round_away
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value
from planish.operators.library import fixed_point
from planish.symbolic import Size, maximum, minimum

_UNIT = 1 << 10  # of a coordinate in fixed point
_LONGEST_LISTED = 1 << 14  # up to here the places are found while compiling


def _lengths(x: Value, size: Value) -> list[Size]:
    check_rank(4, x)
    lengths = ops.read_shape(ops.match_shape(size, (2,), "the new size"))
    for length in (*lengths, *x.shape[1:3]):
        ops.require(length - 1, "an image cannot be resized from or to the size {}", length)
    return lengths


def _ratio(op: Operation, extent: Size, length: Size) -> tuple[Size, Size]:
    """So many pixels of the input for so many of the result."""
    corners = minimum(maximum(length - 1, 0), 1) if op.get("align_corners") else 0
    return extent - corners, length - corners


def _places(op: Operation, extent: Size, length: Size) -> Value:
    """Where each pixel of the result lies in the input, whose first pixel spans 0 to 1."""
    above, below = (ops.as_value(size, F32) for size in _ratio(op, extent, length))
    if isinstance(length, int) and length <= _LONGEST_LISTED:
        pixels = ops.constant(np.arange(length), F32)
    else:
        pixels = ops.cast(ops.iota(length), F32)
    return (pixels + 0.5 if op.get("half_pixel_centers") else pixels) * (above / below)


def _take(x: Value, places: Value, axis: int) -> Value:
    return ops.gather(x, [ops.maximum(ops.minimum(ops.cast(places, I32), x.shape[axis] - 1), 0)], axis)


@converter("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(op: Operation, x: Value, size: Value) -> Value:
    for axis, length in enumerate(_lengths(x, size), 1):
        places = _places(op, x.shape[axis], length)
        x = _take(x, round_away(places) if op.get("align_corners") else places, axis)
    return x


@converter("RESIZE_BILINEAR")
def resize_bilinear(op: Operation, x: Value, size: Value) -> Value:
    lengths = _lengths(x, size)
    if x.dtype in (I8, I16):
        return _bilinear_in_integers(op, x, lengths)
    y = ops.cast(x, F32)
    for axis, length in enumerate(lengths, 1):
        places = _places(op, x.shape[axis], length) - (0.5 if op.get("half_pixel_centers") else 0)
        low = ops.elementwise("floor", places)
        share = ops.unsqueeze(places - low, range(1, 4 - axis))
        y = _take(y, low, axis) * (1 - share) + _take(y, ops.elementwise("ceil", places), axis) * share
    return y if x.dtype.is_float else ops.cast(y + 0.5, x.dtype)


def _bilinear_in_integers(op: Operation, x: Value, lengths: list[Size]) -> Value:
    y = ops.cast(x, I32 if x.dtype is I8 else I64)
    for axis, length in enumerate(lengths, 1):
        above, below = _ratio(op, x.shape[axis], length)
        step = (_UNIT * above + below // 2) // below
        places = ops.cast(ops.counting(length), y.dtype) * step
        if op.get("half_pixel_centers"):
            places += step // 2 - _UNIT // 2
        low = ops.maximum(places / _UNIT, 0)
        share = ops.unsqueeze(places - low * _UNIT, range(1, 4 - axis))
        y = _take(y, low, axis) * (_UNIT - share) + _take(y, (places + (_UNIT - 1)) / _UNIT, axis) * share
    return ops.cast(fixed_point.divide(y, _UNIT * _UNIT), x.dtype)
