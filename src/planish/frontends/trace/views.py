"""Functions whose results share memory with their first argument, as NumPy's do."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from planish import operators as ops
from planish.frontends.trace.calls import traced_with_memory
from planish.frontends.trace.memory import View
from planish.frontends.trace.promotion import array, lift
from planish.frontends.trace.tracer import Tracer
from planish.ir.graph import Node, Value


def as_array(x: Any) -> Tracer:
    """As NumPy's asarray: an array is itself, and anything else is copied into one."""
    if isinstance(x, Tracer) and not x.is_scalar:
        return x
    if not isinstance(x, np.ndarray):
        return Tracer(View(array(x), is_ordered=isinstance(x, list | tuple | range) and _is_plain(x)), is_scalar=False)
    view = View(lift(x).value, is_ordered=x.flags.c_contiguous)
    view.strides = tuple(stride // x.itemsize for stride in x.strides)
    view.read_only = "this is an array that the function closes over, or a view of one"
    return Tracer(view, is_scalar=False)


def _is_plain(nested: Any) -> bool:
    return all(_is_plain(x) if isinstance(x, list | tuple) else not getattr(x, "ndim", 0) for x in nested)


def view_of(x: Any, function: Callable[[Tracer], Any], *, needs_contiguous: bool = False) -> Any:
    """What `function` makes of x, as a view or a list of views. It may only move elements."""
    source = as_array(x)
    # The ops are recorded on a stand-in, since on a constant they would fold and leave no trace.
    stand_in = Value(ops.current(), source.shown.type)

    def viewed(result: Value) -> Tracer:
        steps = _steps(stand_in, result)
        if steps is None:
            return Tracer(result)
        return Tracer(source.shown.through(steps, needs_contiguous=needs_contiguous), is_scalar=False)

    found = function(Tracer(stand_in, source.weak))
    return [viewed(result) for result in found] if isinstance(found, list) else viewed(found)


def _steps(source: Value, result: Value) -> list[Node] | None:
    """The nodes from `source` to `result`. None for an empty result, which is a constant."""
    steps = []
    while result is not source:
        if result.node is None or not result.node.inputs:
            return None
        steps.append(result.node)
        result = result.source
    return steps[::-1]


def viewing(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `traced`, for a function that gives views of its first argument."""

    @wraps(function)
    def call(x: Any, *args: Any, **kwargs: Any) -> Any:
        return view_of(x, lambda stand_in: function(stand_in, *args, **kwargs))

    return traced_with_memory(call)


def read_only(x: Tracer, what: str) -> Tracer:
    x.shown.read_only = f"as in NumPy, {what} is read-only"
    return x
