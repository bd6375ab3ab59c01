"""A loop that is kept runs its body once for all its trips. So the body may change nothing but traced arrays."""

import dis
import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from planish.frontends.trace.python.source import inner_code
from planish.frontends.trace.recording import NotKeptError, scope
from planish.frontends.trace.tracer import LIBRARY, SparseTracer, Tracer

_UNCHANGING = (int, float, complex, str, bytes, NoneType, type(...), slice, range, np.generic, np.dtype)
_CHECKED_WHEN_CALLED = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, np.ufunc, type(np.sum))
_PURE_BUILTINS = (abs, bool, divmod, enumerate, float, int, list, pow, range, reversed, round, slice, sum, tuple, zip)
_EFFECTS = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME", "MATCH_CLASS", "DELETE_DEREF"}


def tracers_in(values: Iterable[Any]) -> list[Tracer]:
    """The traced arrays in nested values. Refuses an object that could change by being read, as an iterator does."""
    found = []
    seen: set[int] = set()
    pending = list(values)
    while pending:
        x = pending.pop()
        if id(x) in seen or isinstance(x, _UNCHANGING + _CHECKED_WHEN_CALLED) or _is_jitted(x):
            continue
        seen.add(id(x))
        if isinstance(x, Tracer):
            found.append(x)
        elif type(x) is list or isinstance(x, tuple):
            pending += x
        elif type(x) is dict:
            pending += x.values()
        elif isinstance(x, SimpleNamespace | SparseTracer) or _is_plain_object(x):
            pending += (item for name, item in vars(x).items() if not name.startswith("_planish"))
        elif type(x) is not np.ndarray or x.dtype.hasobject:
            raise NotKeptError(f"it uses a {type(x).__name__}, which may change from one trip to the next")
    return found


def _is_jitted(x: Any) -> bool:
    """It hands its own function to `callee`."""
    return type(x).__module__ == "planish.tracing"


def _is_plain_object(x: Any) -> bool:
    """Whether its class runs code only where a method is called."""
    harmless = {"__init__", "__post_init__", "__repr__", "__call__"}
    for cls in type(x).__mro__[:-1]:
        for name, member in vars(cls).items():
            if name in ("__dict__", "__weakref__") or name in harmless:
                continue
            is_method = isinstance(member, FunctionType | staticmethod | classmethod) or _is_jitted(member)
            if name.startswith("__") if is_method else hasattr(type(member), "__get__"):
                return False
    return hasattr(x, "__dict__")


def check_helper(function: FunctionType) -> None:
    """For a function of the user's, with hooks that will check its own calls and writes."""
    if _has_effects(function.__code__):
        raise NotKeptError(f"it calls {function.__name__}, which assigns to an attribute or an outer variable")
    named = (function.__globals__.get(name) for code in _all_code(function.__code__) for name in code.co_names)
    closed_over = (cell.cell_contents for cell in function.__closure__ or ())
    tracers_in([*named, *closed_over, function.__defaults__, function.__kwdefaults__])


def _all_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in inner_code(code):
        yield from _all_code(inner)


@lru_cache(maxsize=256)
def _has_effects(code: CodeType) -> bool:
    instructions = (each for part in _all_code(code) for each in dis.get_instructions(part))
    return any(
        each.opname in _EFFECTS or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
        for each in instructions
    )


def without_effects(function: Any) -> Callable[..., Any]:
    """A library's function, kept from writing to NumPy's arrays. Refuses one that is not known to be harmless."""
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ndarray | np.generic) and name in LIBRARY:
        function = getattr(_read_only(owner), name)
    elif not _is_harmless(function, name, owner):
        raise NotKeptError(f"it calls {name}, which may have an effect")

    def call(*args: Any, **kwargs: Any) -> Any:
        if name == "at" and isinstance(args[0], np.ndarray):  # a ufunc's `at` writes even to a read-only array
            raise NotKeptError("it changes a ndarray, which is not traced")
        return function(*map(_read_only, args), **{key: _read_only(x) for key, x in kwargs.items()})

    return call


def _is_harmless(function: Any, name: str, owner: Any) -> bool:
    if any(function is known for known in (*_PURE_BUILTINS, scope)) or _is_jitted(function):
        return True
    if isinstance(owner, np.ufunc):
        return name != "at" or f"{owner.__name__}.at" in LIBRARY
    if isinstance(function, type):
        return issubclass(function, np.generic)
    if isinstance(function, partial):  # a method of a traced array
        function = function.func
    if owner is math or isinstance(function, np.ufunc):
        return True
    if str(getattr(function, "__module__", "")).startswith("planish.frontends.trace"):
        return not function.__module__.endswith(".control")  # those would call functions that were not checked
    modules = {"": np, "linalg.": np.linalg, "fft.": np.fft}
    return any(
        getattr(module, name, None) is function and {name, prefix + name} & LIBRARY.keys()
        for prefix, module in modules.items()
    )


def _read_only(x: Any) -> Any:
    if isinstance(x, FunctionType | MethodType):
        raise NotKeptError(f"it hands {x.__name__} to a library")
    if type(x) is tuple:
        return tuple(map(_read_only, x))
    if isinstance(x, np.ndarray):
        x = x.view()
        x.flags.writeable = False
    return x
