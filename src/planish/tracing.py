"""`planish.jit`, and the scopes and control flow of traced functions."""

import copy
import inspect
import struct
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial, update_wrapper
from types import MethodType, NoneType
from typing import Any

import numpy as np

from planish import api
from planish.base.errors import InputError, suggestion
from planish.frontends.convention import Call, Convention, describe
from planish.frontends.trace.control import cond, fori_loop, scan, while_loop
from planish.frontends.trace.function import Fixed, TracedFunction, leaves_of, named_arguments, signature_of, with_types
from planish.frontends.trace.promotion import is_python_number
from planish.frontends.trace.python import callee
from planish.frontends.trace.recording import is_tracing, scope
from planish.ir.declared import Declared
from planish.program import Program
from planish.system.forks import Lock

__all__ = ["Jitted", "cond", "fori_loop", "jit", "scan", "scope", "while_loop"]

_MOST_PROGRAMS = 256


def jit(function: Callable[..., Any] | None = None, /, **keywords: Any) -> Any:
    """Compiles a function on first use, and again for new shapes. Takes `compile`'s keywords and `static_argnames`."""
    return partial(jit, **keywords) if function is None else Jitted(function, **keywords)


class Jitted:
    """What `jit` gives: the function, with a program for each kind of arguments that it has been called with."""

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
        self._function = function
        self._signature = signature_of(function)
        self._keywords = keywords
        self._static = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
        self._inputs = with_types(inputs or {})
        self._types = {path: leaf for path, leaf in leaves_of(self._inputs).items() if isinstance(leaf, Declared)}
        self._programs: dict[Hashable, tuple[Program, Convention]] = {}
        self._lock = Lock()
        self._owner: type | None = None
        known = inspect.signature(api.compile).parameters
        if unknown := keywords.keys() - known:
            name = min(unknown)
            raise InputError(f"planish.jit has no keyword '{name}'{suggestion(name, [*known, 'static_argnames'])}")
        parameters = self._signature.parameters
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            arguments = {path.partition(".")[0] for path in (*self._static, *self._inputs)}
            if unknown := arguments - parameters.keys():
                name = min(unknown)
                raise InputError(f"the function has no argument '{name}'{suggestion(name, parameters)}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            with scope(getattr(self._function, "__name__", "jit")):
                return callee(self._function)(*args, **kwargs)
        if self._owner and args and isinstance(args[0], self._owner) and hasattr(args[0], "__dict__"):
            return self.__get__(args[0])(*args[1:], **kwargs)  # as in Parent.method(self, x)
        program, convention, feeds = self._program_for(args, kwargs)
        return convention.finish(Call(feeds, feeds), program.run(feeds))

    def compile(self, *args: Any, **kwargs: Any) -> Program:
        """The program for arguments like these. Those that `inputs` types may be left out."""
        return self._program_for(args, kwargs)[0]

    @property
    def declared_inputs(self) -> dict[str, Any]:
        """Private: the whole arguments that `inputs` types."""
        return {name: type for name, type in self._inputs.items() if "." not in name}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method. The object's arrays are weights, so each object keeps programs of its own."""
        if instance is None or isinstance(self._function, MethodType):
            return self
        methods = _Methods.of(instance)
        if self not in methods.bound:
            methods.bound.setdefault(self, self._with_function(MethodType(self._function, instance)))
        return methods.bound[self]

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner = owner if not isinstance(self._function, MethodType) else None

    def __deepcopy__(self, memo: dict[int, Any]) -> "Jitted":
        """A copied object's own jitted methods read the copy."""
        return self._with_function(copy.deepcopy(self._function, memo))

    def _with_function(self, function: Callable[..., Any]) -> "Jitted":
        static = self._static - (self._signature.parameters.keys() - signature_of(function).parameters.keys())
        return Jitted(function, static_argnames=static, inputs=self._inputs, **self._keywords)

    def _program_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, Convention, dict[str, Any]]:
        named = named_arguments(self._signature, args, kwargs)
        feeds: dict[str, Any] = {}
        key: list[Any] = []
        for name, value in named.items():
            if name in self._static:
                key.append((name, _static_key(name, value)))
                continue
            if isinstance(self._inputs.get(name), Declared) or type(value) is np.ndarray:
                tree = None
                leaves = {name: value}
            else:
                tree, leaves = describe(value, name)
            feeds |= {path: float(x) if type(x) is np.float64 else x for path, x in leaves.items()}
            is_sparse = tree is not None and tree.kind == "sparse"
            key.append((name, tree, *(self._types.get(path) or _kind(x, is_sparse) for path, x in leaves.items())))
            key += [path for path, x in leaves.items() if type(x) is np.ndarray and not x.ndim]  # unlike a scalar
        found = self._programs.get(tuple(key)) or self._compile(tuple(key), named)
        return *found, feeds

    def _compile(self, key: Hashable, named: dict[str, Any]) -> tuple[Program, Convention]:
        examples = self.declared_inputs
        for name, value in named.items():
            if name in self._static:
                examples[name] = Fixed(value)
            elif not isinstance(examples.get(name), Declared) or type(value) is np.ndarray:
                examples[name] = value
        with self._lock:
            if key not in self._programs:
                frontend = TracedFunction(self._function, examples, self._types)
                program = api.compile(frontend, **self._keywords)
                assert frontend.convention is not None
                if len(self._programs) == _MOST_PROGRAMS:
                    del self._programs[next(iter(self._programs))]
                self._programs[key] = program, frontend.convention
            return self._programs[key]


class _Methods:
    """The jitted methods of one object. They are kept in the object, so that they live just as long as it does.

    They are not kept under their own names, where they would hide the overrides of a subclass.
    """

    _ATTRIBUTE = "_planish_methods"

    def __init__(self, instance: Any) -> None:
        self.instance = instance
        self.bound: dict[Jitted, Jitted] = {}

    @classmethod
    def of(cls, instance: Any) -> "_Methods":
        if not hasattr(instance, "__dict__"):
            raise InputError(f"{type(instance).__name__} has no __dict__ for programs: use planish.jit(object.method)")
        methods = vars(instance).get(cls._ATTRIBUTE)
        if methods is None or methods.instance is not instance:  # a shallow copy starts with those of its original
            methods = cls(instance)
            if isinstance(instance, type):  # under @classmethod
                setattr(instance, cls._ATTRIBUTE, methods)
            else:
                vars(instance)[cls._ATTRIBUTE] = methods
        return methods

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy or a pickle of the object holds None here, and compiles for itself."""
        return NoneType, ()


def _kind(leaf: Any, is_sparse: bool) -> Any:
    if is_python_number(leaf) or not hasattr(leaf, "__array__"):
        return type(leaf)
    array = np.asarray(leaf)
    return array.dtype, None if is_sparse else array.shape


def _static_key(name: str, value: Any) -> Any:
    """1, 1.0 and True are equal, and so are the two zeros, but each may trace differently. So may two NaNs."""
    if isinstance(value, tuple):
        return type(value), *(_static_key(name, item) for item in value)
    try:
        hash(value)
    except TypeError:
        raise InputError(
            f"the static argument '{name}' must be hashable, and a {type(value).__name__} is not"
        ) from None
    return type(value), struct.pack("d", value) if isinstance(value, float | np.floating) else value
