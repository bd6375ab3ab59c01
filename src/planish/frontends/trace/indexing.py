"""NumPy's indexing, for reading and for making changed copies. Positions are checked when the program runs."""

from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import BOOL, I32, I64
from planish.base.errors import ModelError
from planish.frontends.trace import masks
from planish.frontends.trace.calls import traced, traced_with_memory
from planish.frontends.trace.memory import View
from planish.frontends.trace.promotion import array, common_type, converted, lift, promote, size, truth
from planish.frontends.trace.recording import active
from planish.frontends.trace.shapes import along
from planish.frontends.trace.tracer import Tracer, is_ordered
from planish.frontends.trace.views import view_of
from planish.ir.graph import Value
from planish.symbolic import maximum

_BASIC = (int, np.integer, slice, EllipsisType, NoneType)


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _part(key: Any) -> Any:
    if key is None or key is ... or isinstance(key, slice):
        return key
    value = lift(np.zeros(0, np.int64) if isinstance(key, list) and not key else key).value
    if value.dtype.is_float or (value.dtype is BOOL and not value.rank):
        raise ModelError(f"an index is an integer, a slice, or an array of integers or booleans, not {value.type}")
    return value


def _axes_taken(part: Any) -> int:
    if isinstance(part, Value):
        return part.rank if part.dtype is BOOL else 1
    return 1 if isinstance(part, slice) else 0


def _select(x: Value, key: Any) -> Value:
    """x[key]. Slices and new axes are applied at once, and the index arrays together at the end."""
    parts = [_part(part) for part in _parts(key)]
    spare = x.rank - sum(map(_axes_taken, parts))
    if spare < 0 or sum(part is ... for part in parts) > 1:
        raise ModelError(f"too many indices for {x.type}")
    axis = 0
    chosen: dict[int, Value] = {}
    for part in parts:
        if part is None:
            x = ops.unsqueeze(x, axis)
        elif isinstance(part, slice):
            start, stop, step = (None if n is None else size(n) for n in (part.start, part.stop, part.step))
            x = ops.slice_axis(x, axis, start, stop, 1 if step is None else step)
        elif isinstance(part, Value) and part.dtype is BOOL:
            found = ops.nonzero(ops.match_shape(part, x.shape[axis : axis + part.rank], "the mask"))
            chosen |= {axis + d: ops.gather(found, [ops.constant(d)]) for d in range(part.rank)}
        elif isinstance(part, Value):
            chosen[axis] = part
        axis += spare if part is ... else max(_axes_taken(part), 1)
    if all(index.rank == 0 for index in chosen.values()):
        for axis, index in reversed(chosen.items()):
            x = ops.gather(x, [index], axis)
        return x
    places = [number for number, part in enumerate(parts) if isinstance(part, Value)]
    if places[-1] - places[0] < len(places):
        return ops.gather(x, list(chosen.values()), min(chosen))
    # Where a slice stands between index arrays, NumPy puts their axes first.
    others = [d for d in range(x.rank) if d not in chosen]
    return ops.gather(ops.transpose(x, [*chosen, *others]), list(chosen.values()))


def gives_view(key: Any) -> bool:
    """Whether this is NumPy's basic indexing: no array or list, not even one without axes."""
    return all(part.is_scalar if isinstance(part, Tracer) else isinstance(part, _BASIC) for part in _parts(key))


def view_at(x: Any, key: Any) -> Tracer:
    return view_of(x, lambda source: _select(array(source), key))


def _whole_mask(x: Value, key: Any) -> Value | None:
    """The key, if it is a mask with an element for each of x."""
    mask = None if isinstance(key, tuple) else _part(key)
    if not isinstance(mask, Value) or mask.dtype is not BOOL or mask.rank != x.rank:
        return None
    return ops.match_shape(mask, x.shape, "the mask")


@traced_with_memory
def index(x: Any, key: Any) -> Tracer:
    if gives_view(key):
        found = view_at(x, key)
        if found.ndim > 1 and isinstance(x, Tracer) and x.value.constant is not None and found.value.constant is None:
            active().weights_sliced += 1
    else:
        value = _select(array(x), key)
        if mask := _whole_mask(array(x), key):
            active().selections[value] = array(x), mask
        # Where an index array is not the first part of the key, NumPy lays the result out transposed.
        is_first = not isinstance(key, tuple) and is_ordered([x, key])
        found = Tracer(View(value, is_ordered=is_first or value.rank < 2), is_scalar=False)
    has_ellipsis = any(part is ... for part in _parts(key))
    return found if found.ndim or has_ellipsis else Tracer(found.value)


@traced
def update(x: Any, key: Any, values: Any, combine: str | None) -> Value:
    """A copy of x with `values` at `key`, or with the function `combine` of them and what was there."""
    target = array(x)
    given = lift(values)
    if common_type([lift(target), given])[0].is_float != target.dtype.is_float:
        raise ModelError(f"{target.type} cannot hold {given.value.type}: convert it with astype")
    new = converted(given, target.dtype)
    if gives_view(key):
        changed_copy = Tracer(View(target, is_ordered=True), is_scalar=False)
        part = view_at(changed_copy, key).shown
        new = ops.broadcast_to(_without_extra_axes(new, part.type.rank), part.type.shape)
        part.write(ops.elementwise(combine, part.read(), new) if combine else new)
        return changed_copy.value
    mask = _whole_mask(target, key)
    whole, chosen_by = (masks.unselected(new) or (new, None)) if new.rank else (new, mask)
    if mask and chosen_by is mask:
        return ops.where(mask, ops.elementwise(combine, target, whole) if combine else whole, target)
    parts = [_part(part) for part in _parts(key)]
    if 0 < len(parts) <= target.rank and all(isinstance(x, Value) and x.dtype.is_integer for x in parts):
        rank = max(x.rank for x in parts) + target.rank - len(parts)
        return ops.scatter(target, parts, _without_extra_axes(new, rank), 0, combine)
    places = _select(ops.reshape(ops.iota(target.size), target.shape), key)
    flat = ops.reshape(target, [target.size])
    return ops.reshape(ops.scatter(flat, [places], _without_extra_axes(new, places.rank), 0, combine), target.shape)


def _without_extra_axes(x: Value, rank: int) -> Value:
    while x.rank > rank and x.shape[0] == 1:
        x = ops.squeeze(x, 0)
    return x


@traced
def take(x: Any, indices: Any, axis: int | None = None) -> Value:
    value, axis = along(x, axis)
    return ops.gather(value, [array(indices)], axis)


@traced
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Value:
    value, axis = along(x, axis)
    chosen = array(indices)
    if chosen.rank != value.rank:
        raise ModelError(f"indices {chosen.type} must have the rank of {value.type}")
    return ops.gather(value, [chosen if d == axis else ops.positions(value, d) for d in range(value.rank)])


@traced
def nonzero(x: Any) -> tuple[Value, ...]:
    found = ops.nonzero(truth(x))
    return tuple(ops.gather(found, [ops.constant(d)]) for d in range(lift(x).ndim))


@traced
def flatnonzero(x: Any) -> Value:
    return ops.flat_nonzero(truth(x))


@traced
def searchsorted(a: Any, v: Any, side: str = "left") -> Value:
    table, wanted = promote(a, v)
    if table.rank != 1 or side not in ("left", "right"):
        raise ModelError("it takes a sorted vector, and 'left' or 'right' as the side")
    extent = table.shape[0]
    padded = ops.pad(table, [0], [1])
    steps = extent.bit_length() if isinstance(extent, int) else 31
    if not isinstance(extent, int):
        ops.require(int(I32.highest) - maximum(extent, 0), "cannot search {} elements", extent)

    def halve(_: Any, state: list[Value]) -> tuple[list[Value], list[Value]]:
        low, high = state
        middle = low + (high - low) / 2
        probe = ops.gather(padded, [middle])
        if side == "left":  # NaN is sorted last
            is_before = (probe < wanted) | (ops.equal(probe, probe) & ~ops.equal(wanted, wanted))
        else:
            is_before = (probe <= wanted) | ~ops.equal(wanted, wanted)
        is_before &= low < high
        return [ops.where(is_before, middle + 1, low), ops.where(is_before, high, middle)], []

    start = [ops.broadcast_to(ops.as_value(bound, I64), wanted.shape) for bound in (0, extent)]
    return ops.loop(steps, start, halve)[0][0] if steps else start[0]
