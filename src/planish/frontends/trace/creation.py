"""NumPy's ways to make an array. Floats are f32 unless a type is given."""

from typing import Any

import numpy as np

from planish import operators as ops
from planish import symbolic
from planish.base.dtypes import BOOL, F32, F64, I64
from planish.base.errors import ModelError
from planish.frontends.trace import promotion, strides
from planish.frontends.trace.calls import traced, traced_with_memory
from planish.frontends.trace.memory import View
from planish.frontends.trace.promotion import converted, element_type, lift, promote, size, sizes
from planish.frontends.trace.shapes import is_fortran, transpose
from planish.frontends.trace.tracer import Tracer, is_ordered
from planish.frontends.trace.views import view_of
from planish.ir.graph import Value


def _typed(x: Any, dtype: Any) -> Value:
    return promotion.array(x) if dtype is None else converted(lift(x), element_type(dtype))


def _in_order(value: Value, order: str | None) -> Tracer:
    """A new array. Its order in memory decides only whether a later reshape of it is a view."""
    if is_fortran(order) and value.rank > 1:
        return transpose(Tracer(View(ops.transpose(value), is_ordered=True)))
    return Tracer(View(value, is_ordered=True), is_scalar=False)


def _like(x: Any, value: Value, order: str) -> Tracer:
    """As `_in_order`, where the orders "K" and "A" are those of x."""
    if order in ("K", "A"):
        return Tracer(View(value, is_ordered=is_ordered(x) or value.rank < 2), is_scalar=False)
    return _in_order(value, order)


@traced_with_memory
def array(x: Any, dtype: Any = None, *, order: str = "K") -> Tracer:
    """A new array, which can be changed."""
    return _like(x, _typed(x, dtype), order)


@traced_with_memory
def copy(x: Any, order: str = "K") -> Tracer:
    return array(x, order=order)


@traced_with_memory
def asarray(x: Any, dtype: Any = None) -> Tracer:
    """x itself if it is an array of this type, and else a new one."""
    is_array = isinstance(x, np.ndarray) or (isinstance(x, Tracer) and not x.is_scalar)
    if is_array and (dtype is None or element_type(dtype).numpy == x.dtype):
        return view_of(x, lambda source: _typed(source, dtype))
    return array(x, dtype)


@traced_with_memory
def ascontiguousarray(x: Any, dtype: Any = None) -> Tracer:
    given = asarray(x, dtype)
    given = given if given.ndim else given[None]
    if strides.is_contiguous(given.shown.type.shape, given.shown.strides):
        return given
    return Tracer(given.shown.view_or_copy(given.value))


@traced_with_memory
def asfortranarray(x: Any, dtype: Any = None) -> Tracer:
    return transpose(ascontiguousarray(transpose(x), dtype))


@traced_with_memory
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Tracer:
    return _in_order(ops.broadcast_to(_typed(fill_value, dtype), sizes(shape)), order)


@traced_with_memory
def zeros(shape: Any, dtype: Any = None, order: str = "C") -> Tracer:
    return _in_order(ops.full(sizes(shape), 0, element_type(dtype)), order)


@traced_with_memory
def ones(shape: Any, dtype: Any = None, order: str = "C") -> Tracer:
    return _in_order(ops.full(sizes(shape), 1, element_type(dtype)), order)


@traced_with_memory
def full_like(x: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Tracer:
    like = promotion.array(x)
    fill = converted(lift(fill_value), element_type(dtype, like.dtype))
    return _like(x, ops.broadcast_to(fill, like.shape if shape is None else sizes(shape)), order)


@traced_with_memory
def zeros_like(x: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Tracer:
    return full_like(x, 0, dtype, order, shape=shape)


@traced_with_memory
def ones_like(x: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Tracer:
    return full_like(x, 1, dtype, order, shape=shape)


@traced_with_memory
def empty(shape: Any, dtype: Any = None, order: str = "C") -> Tracer:
    """Zeros."""
    return zeros(shape, dtype, order)


@traced_with_memory
def empty_like(x: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Tracer:
    """Zeros."""
    return zeros_like(x, dtype, order, shape=shape)


@traced
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Value:
    limits = (0, start, step) if stop is None else (start, stop, step)
    if not isinstance(step, Tracer) and step == 0:
        raise ModelError("the step cannot be 0")
    if any(lift(x).value.dtype.is_float for x in limits):
        if any(isinstance(x, Tracer) for x in limits):
            found = ops.arange(*promote(*limits))
            return ops.rounding_cast(found, element_type(dtype, found.dtype))
        return ops.constant(np.arange(*limits), element_type(dtype, promote(*limits)[0].dtype))
    first, last, stride = map(size, limits)
    if not isinstance(stride, int):
        return ops.rounding_cast(ops.arange(*(ops.sizes(n) for n in (first, last, stride))), element_type(dtype, I64))
    count = symbolic.maximum(symbolic.ceil_div(last - first if stride > 0 else first - last, abs(stride)), 0)
    return ops.rounding_cast(ops.iota(count) * stride + first, element_type(dtype, I64))


@traced
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None) -> Value:
    first, last = promote(start, stop, inexact=True)
    wanted = element_type(dtype, first.dtype)
    count = size(num)
    ops.require(count, "the number of points cannot be {}", count)
    if not any(isinstance(x, Tracer) for x in (start, stop, num)):
        return ops.constant(np.linspace(start, stop, num, endpoint, dtype=wanted.numpy))
    wide = F64 if wanted is F64 else F32
    intervals = count - 1 if endpoint else count
    share = ops.cast(ops.iota(count), wide) / symbolic.maximum(intervals, 1)
    share = ops.reshape(share, (count, *(1,) * max(first.rank, last.rank)))
    points = ops.cast(first, wide) * (1 - share) + ops.cast(last, wide) * share
    return ops.rounding_cast(points if wanted.is_float else ops.elementwise("floor", points), wanted)


def _diagonals(rows: Any, columns: Any) -> Value:
    """For each element of a matrix, its column less its row."""
    return ops.iota(size(rows if columns is None else columns)) - ops.unsqueeze(ops.iota(size(rows)), 1)


@traced
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Value:
    return ops.cast(ops.equal(_diagonals(N, M), size(k)), element_type(dtype))


@traced
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Value:
    return ops.cast(_diagonals(N, M) <= size(k), element_type(dtype))


def _triangle(x: Any, k: Any, *, upper: bool) -> Value:
    """As in NumPy, a vector is every row of a square."""
    value = promotion.array(x)
    rows = ops.broadcast_to(value, value.shape * 2) if value.rank == 1 else value
    return ops.triangle(rows, size(k), upper=upper)


@traced
def tril(x: Any, k: Any = 0) -> Value:
    return _triangle(x, k, upper=False)


@traced
def triu(x: Any, k: Any = 0) -> Value:
    return _triangle(x, k, upper=True)


@traced
def meshgrid(*vectors: Any, indexing: str = "xy") -> tuple[Value, ...]:
    values = [ops.reshape(promotion.array(x), [-1]) for x in vectors]
    places = list(range(len(values)))
    if indexing == "xy":
        places[:2] = reversed(places[:2])
    shape = [values[place].size for place in places]
    spread = (ops.reshape(x, ops.replaced([1] * len(values), place, x.size)) for x, place in zip(values, places))
    return tuple(ops.broadcast_to(x, shape) for x in spread)


@traced
def one_hot(indices: Any, num_classes: Any, *, dtype: Any = None, axis: int = -1) -> Value:
    return ops.cast(ops.one_hot(promotion.array(indices), size(num_classes), axis, BOOL), element_type(dtype))
