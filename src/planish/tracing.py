"""`planish.jit`, and the scopes and control flow of traced functions."""

import inspect
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

import numpy as np

from planish import api
from planish.base.errors import InputError, suggestion
from planish.frontends.convention import Tree, describe
from planish.frontends.trace.control import cond, while_loop
from planish.frontends.trace.function import Fixed, TracedFunction, leaves_of, named_arguments, signature_of, with_types
from planish.frontends.trace.promotion import is_python_number
from planish.frontends.trace.recording import is_tracing, scope
from planish.ir.declared import Declared
from planish.program import Program

__all__ = ["Jitted", "cond", "jit", "scope", "while_loop"]

_MOST_PROGRAMS = 256


def jit(function: Callable[..., Any] | None = None, /, **keywords: Any) -> Any:
    """Compiles a function on first use, and again for new shapes. Takes `compile`'s keywords and `static_argnames`."""
    return partial(jit, **keywords) if function is None else Jitted(function, **keywords)


class Jitted:
    def __init__(
        self,
        function: Callable[..., Any],
        *,
        static_argnames: str | Iterable[str] = (),
        inputs: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> None:
        if not callable(function):
            raise InputError(f"planish.jit takes a function, not a {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._function, self._signature, self._keywords = function, signature_of(function), keywords
        self._static = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
        self._inputs = with_types(inputs or {})
        self._types = {path: leaf for path, leaf in leaves_of(self._inputs).items() if isinstance(leaf, Declared)}
        self._programs: dict[Hashable, tuple[Program, Tree]] = {}
        self._lock = threading.Lock()
        known = inspect.signature(api.compile).parameters
        for name in keywords.keys() - known:
            raise InputError(f"planish.jit has no keyword '{name}'{suggestion(name, [*known, 'static_argnames'])}")
        parameters = self._signature.parameters
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            for name in {name.partition(".")[0] for name in (*self._static, *self._inputs)} - parameters.keys():
                raise InputError(f"the function has no argument '{name}'{suggestion(name, parameters)}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            with scope(getattr(self._function, "__name__", "jit")):
                return self._function(*args, **kwargs)
        program, result, feeds = self._program_for(args, kwargs)
        return result.put_together(program.run(feeds))

    def compile(self, *args: Any, **kwargs: Any) -> Program:
        """The program for arguments like these. Those that `inputs` types may be left out."""
        return self._program_for(args, kwargs)[0]

    @property
    def declared_inputs(self) -> dict[str, Any]:
        """Private: the whole arguments that `inputs` types."""
        return {name: type for name, type in self._inputs.items() if "." not in name}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method. The object's arrays are weights, so each object keeps programs of its own."""
        if instance is None:
            return self
        method = MethodType(self._function, instance)
        bound = Jitted(method, static_argnames=self._static - {"self"}, inputs=self._inputs, **self._keywords)
        return vars(instance).setdefault(self._attribute, bound)

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = name

    def _program_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, Tree, dict[str, Any]]:
        named = named_arguments(self._signature, args, kwargs)
        feeds: dict[str, Any] = {}
        key: list[Any] = []
        for name, value in named.items():
            if name in self._static:
                key.append((name, _static_key(name, value)))
                continue
            if isinstance(self._inputs.get(name), Declared) or type(value) is np.ndarray:
                tree, leaves = None, {name: value}
            else:
                tree, leaves = describe(value, name)
            feeds |= {path: float(x) if type(x) is np.float64 else x for path, x in leaves.items()}
            is_sparse = tree is not None and tree.kind == "sparse"
            key.append((name, tree, *(self._types.get(path) or _kind(x, is_sparse) for path, x in leaves.items())))
        found = self._programs.get(tuple(key)) or self._compile(tuple(key), named)
        return *found, feeds

    def _compile(self, key: Hashable, named: dict[str, Any]) -> tuple[Program, Tree]:
        examples = self.declared_inputs
        for name, value in named.items():
            if name in self._static:
                examples[name] = Fixed(value)
            elif not isinstance(examples.get(name), Declared):
                examples[name] = value
        with self._lock:
            if key not in self._programs:
                frontend = TracedFunction(self._function, examples, self._types)
                program = api.compile(frontend, **self._keywords)
                assert frontend.convention is not None
                if len(self._programs) == _MOST_PROGRAMS:
                    del self._programs[next(iter(self._programs))]
                self._programs[key] = program, frontend.convention.result
            return self._programs[key]


def _kind(leaf: Any, is_sparse: bool) -> Any:
    if is_python_number(leaf) or not hasattr(leaf, "__array__"):
        return type(leaf)
    array = np.asarray(leaf)
    return array.dtype, None if is_sparse else array.shape


def _static_key(name: str, value: Any) -> Any:
    """1, 1.0 and True are equal, and so are the two zeros, but each may trace differently."""
    if isinstance(value, tuple):
        return type(value), *(_static_key(name, item) for item in value)
    try:
        hash(value)
    except TypeError:
        raise InputError(
            f"the static argument '{name}' must be hashable, and a {type(value).__name__} is not"
        ) from None
    return type(value), repr(value) if isinstance(value, float) else value
