"""NumPy's own ways to make an array, such as `np.zeros`, as traced arrays of the types that NumPy would give."""

from collections.abc import Callable
from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES
from planish.frontends.convention import describe
from planish.frontends.trace import creation
from planish.frontends.trace.promotion import lift
from planish.frontends.trace.tracer import Tracer


def _with_numpys_type(make: Callable[..., Tracer]) -> Callable[..., Tracer | None]:
    def call(shape: Any, dtype: Any = None, order: str = "C") -> Tracer | None:
        return make(shape, np.dtype(dtype), order) if _is_traceable(np.dtype(dtype)) else None

    return call


def _is_traceable(dtype: np.dtype[Any]) -> bool:
    return any(dtype == known.numpy for known in DTYPES.values())


def _traced_or_numpys(make: Callable[..., Any], traced_make: Callable[..., Tracer]) -> Callable[..., Any]:
    """Where nothing is traced, NumPy decides the type and the contents."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if _has_tracer(args, kwargs):
            return traced_make(*args, **kwargs)
        made = make(*args, **kwargs)
        if make is np.empty_like:
            made = np.zeros_like(made)
        if (
            type(made) is not np.ndarray
            or not _is_traceable(made.dtype)
            or any(np.may_share_memory(made, x) for x in args)
        ):
            return made
        return creation.array(made, order="F" if made.flags.fnc else "K")

    return call


def _only_if_traced(make: Callable[..., Tracer]) -> Callable[..., Tracer | None]:
    return lambda *args, **kwargs: make(*args, **kwargs) if _has_tracer(args, kwargs) else None


def _has_tracer(*nested: Any) -> bool:
    return any(isinstance(x, Tracer) for x in describe(nested, "")[1].values())


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Tracer:
    is_float = lift(fill_value).weak and lift(fill_value).value.dtype.is_float
    return creation.full(shape, fill_value, np.float64 if dtype is None and is_float else dtype, order)


def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tracer:
    return creation.eye(N, M, k, dtype)


AS_NUMPY_MAKES: dict[Callable[..., Any], Callable[..., Any]] = {
    np.zeros: _with_numpys_type(creation.zeros),
    np.ones: _with_numpys_type(creation.ones),
    np.empty: _with_numpys_type(creation.empty),
    np.ndarray: _with_numpys_type(creation.empty),
    np.full: _traced_or_numpys(np.full, _full),
    np.eye: _traced_or_numpys(np.eye, _eye),
    np.identity: _traced_or_numpys(np.identity, lambda n, dtype=float: creation.eye(n, dtype=dtype)),
    np.array: _traced_or_numpys(np.array, creation.array),
    np.copy: _traced_or_numpys(np.copy, creation.copy),
    np.zeros_like: _traced_or_numpys(np.zeros_like, creation.zeros_like),
    np.ones_like: _traced_or_numpys(np.ones_like, creation.ones_like),
    np.empty_like: _traced_or_numpys(np.empty_like, creation.empty_like),
    np.full_like: _traced_or_numpys(np.full_like, creation.full_like),
    # What these give is mostly read, and its arithmetic is better left to NumPy.
    np.arange: _only_if_traced(creation.arange),
    np.linspace: _only_if_traced(creation.linspace),
    np.asarray: _only_if_traced(creation.asarray),
    np.ascontiguousarray: _only_if_traced(creation.ascontiguousarray),
    np.asfortranarray: _only_if_traced(creation.asfortranarray),
}
"""For NumPy's functions that no traced argument leads to us: their traced forms, which may give None to decline."""
