"""NumPy's conveniences for joining, choosing and comparing arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.trace import arithmetic, indexing, reductions, shapes
from planish.frontends.trace.calls import traced, traced_with_memory
from planish.frontends.trace.promotion import array, lift, promote, sizes
from planish.frontends.trace.tracer import LIBRARY, Tracer
from planish.frontends.trace.views import as_array, read_only, view_of
from planish.ir.graph import Value
from planish.operators.library import searching
from planish.symbolic import Size


def _at_least(rank: int) -> Callable[..., Any]:
    """np.atleast_1d and its like. The third axis is added last, and the others first."""

    def widened(x: Any) -> Tracer:
        found = as_array(x)
        while found.ndim < rank:
            found = found[..., None] if found.ndim == 2 else found[None]
        return found

    def function(*arrays: Any) -> Any:
        return widened(arrays[0]) if len(arrays) == 1 else tuple(map(widened, arrays))

    function.__name__ = f"atleast_{rank}d"
    return traced_with_memory(function)


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (1, 2, 3))


@traced
def append(arr: Any, values: Any, axis: int | None = None) -> Tracer:
    return shapes.concatenate([arr, values], axis)


@traced
def column_stack(arrays: Sequence[Any]) -> Tracer:
    return shapes.concatenate([x if x.rank > 1 else ops.reshape(x, [x.size, 1]) for x in promote(*arrays)], 1)


@traced
def dstack(arrays: Sequence[Any]) -> Tracer:
    return shapes.concatenate([atleast_3d(x) for x in arrays], 2)


@traced
def kron(a: Any, b: Any) -> Value:
    rank = max(lift(a).ndim, lift(b).ndim)
    x, y = (ops.with_rank(operand, rank) for operand in promote(a, b))
    pairs = arithmetic.multiply(ops.unsqueeze(x, range(1, 2 * rank, 2)), ops.unsqueeze(y, range(0, 2 * rank, 2)))
    return ops.reshape(pairs.value, [m * n for m, n in zip(x.shape, y.shape)])


@traced
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ModelError("it takes one choice for each condition")
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        default = arithmetic.where(condition, choice, default)
    return default


@traced
def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Tracer:
    return reductions.all(arithmetic.isclose(a, b, rtol, atol))


@traced
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Tracer:
    found = reductions.any(arithmetic.equal(as_array(element)[..., None], shapes.ravel(test_elements)), -1)
    return ~found if invert else found


@traced
def argwhere(a: Any) -> Tracer:
    return shapes.stack(indexing.nonzero(a), 1)


@traced
def unique(ar: Any) -> Value:
    """The distinct elements, in ascending order."""
    return searching.unique(shapes.along(ar, None)[0], 0).values


@traced_with_memory
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tracer:
    widths = sizes(window_shape)
    rank = lift(x).ndim
    slid = [ops.normalise_axis(d, rank) for d in (range(rank) if axis is None else np.atleast_1d(axis))]
    if len(slid) != len(widths):
        raise ModelError("it takes one size of the window for each axis")

    def windows(source: Tracer) -> Value:
        value = array(source)
        shape = list(value.shape)
        for d, width in zip(slid, widths):
            ops.require(width, "a window cannot have {} elements", width)
            ops.require(shape[d] - width, "a window of {} does not fit in {} elements", width, shape[d])
            shape[d] -= width - 1

        def place(*at: Size) -> list[Size]:
            return [at[d] + sum(i for i, along in zip(at[rank:], slid) if along == d) for d in range(rank)]

        return ops.reindex(value, [*shape, *widths], place)

    return read_only(view_of(x, windows), "a sliding window")


LIBRARY.update(
    {
        "lib.stride_tricks.sliding_window_view": sliding_window_view,
        "fliplr": lambda m: shapes.flip(m, 1),
        "flipud": lambda m: shapes.flip(m, 0),
    }
)
