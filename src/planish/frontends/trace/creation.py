"""NumPy's ways to make an array. Floats are f32 unless a type is given."""

from typing import Any

import numpy as np

from planish import operators as ops
from planish import symbolic
from planish.base.dtypes import BOOL, F32, F64, I64
from planish.base.errors import ModelError
from planish.frontends.trace import promotion
from planish.frontends.trace.calls import traced, traced_creation, traced_with_memory
from planish.frontends.trace.promotion import converted, element_type, lift, promote, size, sizes
from planish.frontends.trace.tracer import Tracer
from planish.frontends.trace.views import view_of
from planish.ir.graph import Value


def _typed(x: Any, dtype: Any) -> Value:
    return promotion.array(x) if dtype is None else converted(lift(x), element_type(dtype))


@traced_creation
def array(x: Any, dtype: Any = None) -> Value:
    """A new array, which can be changed."""
    return _typed(x, dtype)


@traced_creation
def copy(x: Any) -> Value:
    return promotion.array(x)


@traced_with_memory
def asarray(x: Any, dtype: Any = None) -> Tracer:
    """x itself if it is an array of this type, and else a new one."""
    is_array = isinstance(x, np.ndarray) or (isinstance(x, Tracer) and not x.is_scalar)
    if is_array and (dtype is None or element_type(dtype).numpy == x.dtype):
        return view_of(x, lambda source: _typed(source, dtype))
    return array(x, dtype)


@traced_creation
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    return ops.broadcast_to(_typed(fill_value, dtype), sizes(shape))


@traced_creation
def zeros(shape: Any, dtype: Any = None) -> Value:
    return ops.full(sizes(shape), 0, element_type(dtype))


@traced_creation
def ones(shape: Any, dtype: Any = None) -> Value:
    return ops.full(sizes(shape), 1, element_type(dtype))


@traced_creation
def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Value:
    like = promotion.array(x)
    return ops.broadcast_to(converted(lift(fill_value), element_type(dtype, like.dtype)), like.shape)


@traced_creation
def zeros_like(x: Any, dtype: Any = None) -> Tracer:
    return full_like(x, 0, dtype)


@traced_creation
def ones_like(x: Any, dtype: Any = None) -> Tracer:
    return full_like(x, 1, dtype)


@traced_creation
def empty(shape: Any, dtype: Any = None) -> Tracer:
    """Zeros."""
    return zeros(shape, dtype)


@traced_creation
def empty_like(x: Any, dtype: Any = None) -> Tracer:
    """Zeros."""
    return zeros_like(x, dtype)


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
