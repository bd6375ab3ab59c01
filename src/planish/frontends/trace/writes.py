"""NumPy's ways to change an array in place."""

from functools import partial
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import DType
from planish.base.errors import ModelError
from planish.frontends.trace import indexing
from planish.frontends.trace.calls import traced
from planish.frontends.trace.promotion import array, converted, lift, truth
from planish.frontends.trace.recording import operation
from planish.frontends.trace.tracer import LIBRARY, Tracer

_COMBINED_AT = {"add": "add", "multiply": "mul", "minimum": "min", "maximum": "max"}


def _target(x: Any) -> Tracer:
    if isinstance(x, np.ndarray):
        raise ModelError("a NumPy array cannot hold a traced value: make it with ops.zeros or ops.array")
    if not isinstance(x, Tracer) or x.is_scalar:
        raise ModelError(f"only an array can be changed, and {x!r} is not one")
    return x


def _kind(dtype: DType) -> int:
    """Booleans, unsigned integers, signed integers and floats, in that order."""
    if dtype.is_float:
        return 3
    if dtype.is_signed:
        return 2
    return 1 if dtype.is_integer else 0


def _check_same_kind(given: Tracer, dtype: DType) -> None:
    """NumPy's "same_kind": no fraction or sign is dropped in silence."""

    have = given.value.dtype
    if given.weak and have.is_integer and dtype.is_integer:
        return  # a Python integer is checked by its value
    if _kind(have) > _kind(dtype):
        raise ModelError(f"an array of {dtype} cannot hold a result of {have}: write x = x + y, not x += y, or convert")


def _assign(target: Tracer, values: Tracer) -> None:
    """Broadcasts and converts, as `target[...] = values` does."""
    new = converted(values, target.shown.type.dtype)
    wanted = target.shown.type.shape
    while new.rank > len(wanted) and new.shape[0] == 1:
        new = ops.squeeze(new, 0)
    target.shown.write(ops.broadcast_to(new, wanted))


def store(out: Any, result: Tracer, mask: Any = True) -> Tracer:
    """The last step of `x += y`, and of a call with `out`."""
    target = _target(out)
    _check_same_kind(result, target.shown.type.dtype)
    if result.ndim > target.ndim:
        raise ModelError(
            f"{target.shown.type} cannot hold a result of {result.value.type}: write x = x + y, not x += y"
        )
    if mask is not True:
        result = Tracer(ops.where(truth(mask), converted(result, target.value.dtype), target.value))
    _assign(target, result)
    return target


@traced
def assign(x: Any, key: Any, values: Any) -> None:
    """x[key] = values"""
    target = _target(x)
    given = lift(values)
    if not indexing.gives_view(key):
        new = converted(given, array(target).dtype)
        _assign(target, indexing.update(target, key, new, None))
        return
    part = indexing.view_at(target, key)
    # Python ends `x[key] += y` by assigning the view to itself.
    if part.shown.read_only or not part.shown.shows_the_same_as(given.shown):
        _assign(part, given)


@traced
def fill(x: Any, value: Any) -> None:
    _assign(_target(x), lift(value))


@traced
def copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    target = _target(dst)
    given = lift(src)
    old = target.value
    _check_same_kind(given, old.dtype)
    _assign(target, given if where is True else Tracer(ops.where(truth(where), converted(given, old.dtype), old)))


@traced
def fill_diagonal(a: Any, val: Any) -> None:
    target = _target(a)
    given = lift(val)
    old = target.value
    if old.rank != 2 or given.ndim:
        raise ModelError("it takes a matrix and one value")
    on_diagonal = ops.equal(ops.positions(old, 0), ops.positions(old, 1))
    _assign(target, Tracer(ops.where(on_diagonal, converted(given, old.dtype), old)))


def apply_at(name: str, x: Any, key: Any, values: Any) -> None:
    """np.add.at and its like, which apply every value of a position that is repeated."""
    with operation(f"{name}.at"):
        target = _target(x)
        _assign(target, indexing.update(target, key, values, _COMBINED_AT[name]))


def sort_in_place(x: Tracer, axis: int = -1) -> None:
    with operation("sort"):
        _assign(_target(x), LIBRARY["sort"](x, axis))


LIBRARY.update(
    {f"{name}.at": partial(apply_at, name) for name in _COMBINED_AT}, store=store, sort_in_place=sort_in_place
)
