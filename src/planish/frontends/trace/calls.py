"""Decorators that turn a function on values into one that traced code can call, as it would NumPy's."""

from collections.abc import Callable
from functools import partial, wraps
from inspect import signature
from typing import Any, ParamSpec

import numpy as np

from planish.base.errors import ModelError
from planish.frontends.trace.memory import View
from planish.frontends.trace.recording import active, operation
from planish.frontends.trace.tracer import LIBRARY, Tracer, is_ordered
from planish.ir.graph import Value

Arguments = ParamSpec("Arguments")


def traced(function: Callable[Arguments, Any], name: str | None = None) -> Callable[Arguments, Any]:
    """Makes each call of a function one source operation. Its results are new arrays, or scalars if without axes."""
    return _recorded(function, name or function.__name__, _new)


def traced_creation(function: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """As `traced`, where NumPy gives an array that can be changed even if it has no axes."""
    return _recorded(function, function.__name__, partial(_new, is_scalar=False))


def traced_with_memory(function: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """As `traced`, for a function that gives tracers and decides itself what memory they show."""
    return _recorded(function, function.__name__, lambda result, _: result)


def _recorded(function: Callable[..., Any], kind: str, finish: Callable[[Any, bool], Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        # NumPy's `where` leaves the other elements of `out` as they are.
        mask = kwargs.pop("where", True) if out is not None and hasattr(getattr(np, kind, None), "nin") else True
        with operation(kind) as label:
            try:
                result = finish(function(*args, **kwargs), is_ordered([*args, *kwargs.values()]))
            except TypeError:
                _check_arguments(function, args, kwargs)
                raise
            if out is not None:
                result = _stored(result, out, mask)
        if label and type(result) is Tracer and result.value.graph.parent is None:
            active().named[label] = result.value
        return result

    call.__name__ = kind
    call.__qualname__ = kind
    LIBRARY[kind] = call
    return call


def _stored(result: Any, out: Any, mask: Any) -> Any:
    """NumPy's ufuncs pass `out` as a tuple, with an array for each result."""
    targets = out if isinstance(out, tuple) else (out,)
    results = result if isinstance(result, tuple) else (result,)
    if len(targets) != len(results) or not all(isinstance(x, Tracer) for x in results):
        raise ModelError("`out` must have one array for each result")
    found = tuple(LIBRARY["store"](target, x, mask) for target, x in zip(targets, results))
    return found if isinstance(result, tuple) else found[0]


def _check_arguments(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    try:
        signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ModelError(f"{error}; it takes {', '.join(signature(function).parameters)}") from None


def _new(result: Any, is_ordered: bool, is_scalar: bool | None = None) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_new(part, is_ordered, is_scalar) for part in result)
    if not isinstance(result, Value | Tracer):
        return result
    given = result if isinstance(result, Tracer) else Tracer(result)
    return Tracer(View(given.value, is_ordered=is_ordered or given.ndim < 2), given.weak, is_scalar=is_scalar)
