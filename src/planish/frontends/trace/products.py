"""NumPy's matrix and tensor products."""

from collections.abc import Callable
from typing import Any

from planish import operators as ops
from planish.base.dtypes import BOOL, I64
from planish.base.errors import ModelError
from planish.frontends.trace.calls import traced, traced_with_memory
from planish.frontends.trace.memory import View
from planish.frontends.trace.promotion import lift, promote
from planish.frontends.trace.shapes import along
from planish.frontends.trace.tracer import Tracer
from planish.frontends.trace.views import as_array
from planish.ir.graph import Value

_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def _product(function: Callable[..., Value], *operands: Any) -> Value:
    values = promote(*operands)
    if values[0].dtype is BOOL:
        return function(*(ops.cast(x, I64) for x in values)) > 0
    return function(*values)


@traced
def matmul(a: Any, b: Any) -> Value:
    return _product(ops.matmul, a, b)


@traced_with_memory
def einsum(subscripts: str, *operands: Any, optimize: Any = True) -> Tracer:
    value = _product(lambda *values: ops.einsum(subscripts, *values), *operands)
    if len(operands) == 1 and value.rank:
        labels = subscripts.partition("->")[0].replace(".", "").replace(" ", "")
        distinct_axes = lift(operands[0]).ndim - (len(labels) - len(set(labels)))
        if value.rank == distinct_axes:  # where nothing is summed, NumPy may give a view
            return Tracer(as_array(operands[0]).shown.view_or_copy(value))
    return Tracer(View(value, is_ordered=value.rank < 2))


@traced
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    x, y = promote(a, b)
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = ([side] if isinstance(side, int) else list(side) for side in (left, right))
    if len(left) != len(right) or x.rank + y.rank > len(_LETTERS):
        raise ModelError("it takes as many axes of one operand as of the other")
    first = _LETTERS[: x.rank]
    second = list(_LETTERS[x.rank : x.rank + y.rank])
    for i, j in zip(left, right):
        i = ops.normalise_axis(i, x.rank)
        j = ops.normalise_axis(j, y.rank)
        ops.require_equal(x.shape[i], y.shape[j], "the summed sizes are {} and {}")
        second[j] = first[i]
    kept = [name for name in (*first, *second) if (name in first) != (name in second)]
    return einsum(f"{first},{''.join(second)}->{''.join(kept)}", x, y)


@traced
def dot(a: Any, b: Any) -> Tracer:
    x, y = promote(a, b)
    if not x.rank or not y.rank:
        return Tracer(x) * Tracer(y)
    return matmul(x, y) if y.rank <= 2 else tensordot(x, y, (-1, -2))


@traced
def inner(a: Any, b: Any) -> Tracer:
    x, y = promote(a, b)
    return tensordot(x, y, (-1, -1) if x.rank and y.rank else 0)


@traced
def vdot(a: Any, b: Any) -> Tracer:
    return matmul(*(along(x, None)[0] for x in promote(a, b)))


@traced
def outer(a: Any, b: Any) -> Tracer:
    x, y = (along(x, None)[0] for x in promote(a, b))
    return Tracer(ops.unsqueeze(x, 1)) * Tracer(y)
