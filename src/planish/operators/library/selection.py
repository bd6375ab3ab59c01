"""Ranges, running totals, and ops that pick elements by value. Their lengths may come from data."""

from typing import Any

import numpy as np

from planish.base.dtypes import BOOL, F32, F64, I64, DType
from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.operators.primitives.build import (
    SYMBOLIC_ELEMENTS,
    constant,
    iota,
    is_known_nonnegative,
    require,
    size_array,
)
from planish.operators.primitives.control import read_size
from planish.operators.primitives.indexing import gather, scatter, take_along
from planish.operators.primitives.pointwise import as_value, cast, elementwise, where
from planish.operators.primitives.reductions import argsort, cumulate, identity_of, positions, reduce
from planish.operators.primitives.view_ops import replaced
from planish.operators.primitives.views import flip, full, narrow, normalise_axis, pad, reshape, stack, unsqueeze
from planish.symbolic import Size, ceil_div, maximum, product

_EXACT_INTEGERS = {F32: 1 << 24, F64: 1 << 53}


def counting(count: Size) -> Value:
    """0, 1, 2, ...; a short one is a constant, so that it can serve as axes or a shape."""
    return constant(np.arange(count), I64) if isinstance(count, int) and count <= SYMBOLIC_ELEMENTS else iota(count)


def arange(start: Value, stop: Value, step: Value) -> Value:
    """start, start + step, ... up to but not including stop. The three are single numbers of one type."""
    dtype = start.dtype
    if not dtype is stop.dtype is step.dtype or dtype is BOOL:
        raise ModelError(f"cannot count from {start.type} to {stop.type} by {step.type}")
    start, stop, step = (cast(reshape(x, ()), dtype.compute) for x in (start, stop, step))
    found = cast(counting(_range_length(start, stop, step)), dtype.compute)
    found = found if _whole_size(step) == 1 else found * step
    return cast(found if _whole_size(start) == 0 else found + start, dtype)


def _range_length(start: Value, stop: Value, step: Value) -> Size:
    first, last, stride = map(_whole_size, (start, stop, step))
    if stride is None:
        require(read_size(elementwise("ne", step, 0), at_least_zero=True) - 1, "the step of a range cannot be 0")
    elif not is_known_nonnegative(stride - 1) and not is_known_nonnegative(-1 - stride):
        require(maximum(stride, -stride) - 1, "the step of a range cannot be 0")
    elif first is not None and last is not None:
        span = last - first
        if not is_known_nonnegative(stride):
            span = -span
            stride = -stride
        return ceil_div(span if is_known_nonnegative(span) else maximum(span, 0), stride)
    if start.dtype.is_float:
        return read_size(
            elementwise("ceil", (cast(stop, F64) - cast(start, F64)) / cast(step, F64)), at_least_zero=True
        )
    start, stop, step = (cast(x, I64) for x in (start, stop, step))
    distance = stop if first == 0 else stop - start
    count = distance if stride == 1 else (distance + step - elementwise("sign", step)) / step
    return read_size(count, at_least_zero=True)


def _whole_size(x: Value) -> Size | None:
    """A scalar as a size, if it is known to be one. Exporters often pass sizes to a range as floats."""
    if x.constant is not None and x.dtype.is_float:
        return int(x.constant) if float(x.constant).is_integer() else None
    converted = x.operands("cast") if x.dtype in _EXACT_INTEGERS else []
    known = size_array(converted[0] if converted else x)
    if known is not None and converted:
        require(_EXACT_INTEGERS[x.dtype] - known.item(), f"a range of {x.dtype} cannot count to {{}}", known.item())
    return None if known is None else known.item()


def is_nonzero(x: Value) -> Value:
    return x if x.dtype is BOOL else elementwise("ne", x, 0)


def flat_nonzero(x: Value) -> Value:
    """The row-major positions of the elements that are not 0."""
    if x.constant is not None:
        return constant(np.flatnonzero(x.constant != 0), I64)
    spread = x.operands("broadcast")
    if spread and spread[0].constant is not None and spread[0].constant.all():
        return counting(x.size)  # how old exporters write a range
    kept = reshape(is_nonzero(x), (x.size,))
    count = read_size(reduce("add", cast(kept, I64)), at_least_zero=True)
    # Zeros all go to one spare place at the end.
    places = where(kept, cumulate("add", cast(kept, I64), 0) - 1, count)
    return narrow(scatter(full((count + 1,), 0, I64), [places], iota(x.size)), 0, 0, count)


def nonzero(x: Value) -> Value:
    """[rank, count]: the indices of the elements that are not 0, in row-major order."""
    flat = flat_nonzero(x)
    if x.rank == 0:
        return full((0, flat.shape[0]), 0, I64)
    rows = []
    for axis, extent in enumerate(x.shape):
        stride = product(x.shape[axis + 1 :])
        along = flat if stride == 1 else flat / stride
        if extent == 1:
            rows.append(full(flat.shape, 0, I64))
        elif product(x.shape[:axis]) == 1:
            rows.append(along)
        else:
            rows.append(elementwise("rem", along, extent))
    return stack(rows, 0)


def compress(x: Value, keep: Value, axis: int) -> Value:
    """The slices along an axis for which `keep`, which may be shorter than the axis, is true."""
    return gather(x, [flat_nonzero(keep)], axis)


def top_k(x: Value, count: Size, axis: int = -1, *, largest: bool = True) -> tuple[Value, Value]:
    """Values and their positions, best first. Of equal values the earlier comes first."""
    order = argsort(x, axis, count, descending=largest)
    return take_along(x, order, axis), order


def running(combine: str, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    """Running sums or products; with `exclusive`, each leaves its own element out."""
    axis = normalise_axis(axis, x.rank)
    x = flip(x, axis) if reverse else x
    if exclusive:
        nothing = (0,) * x.rank
        x = pad(x, replaced(nothing, axis, 1), replaced(nothing, axis, -1), identity_of(combine, x.dtype))
    x = cumulate(combine, x, axis)
    return flip(x, axis) if reverse else x


def triangle(x: Value, diagonal: Any = 0, *, upper: bool) -> Value:
    """Zeroes what lies below, or above, a diagonal of the last two axes."""
    if x.rank < 2:
        raise ModelError(f"{x.type} has no diagonal")
    offset = positions(x, -1) - positions(x, -2)
    diagonal = as_value(diagonal, I64)
    return where(offset >= diagonal if upper else offset <= diagonal, x, 0)


def one_hot(indices: Value, depth: Size, axis: int = -1, dtype: DType = BOOL) -> Value:
    """Adds an axis along which the position that an index names is 1. An index out of range names none."""
    indices = unsqueeze(cast(indices, I64), axis)
    shape = replaced((1,) * indices.rank, normalise_axis(axis, indices.rank), depth)
    return cast(elementwise("eq", indices, reshape(iota(depth), shape)), dtype)
