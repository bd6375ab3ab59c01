"""What a traced function sees in place of arrays, and of symbolic sizes."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, wraps
from inspect import signature
from typing import Any, NoReturn, ParamSpec

import numpy as np

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.trace.memory import View
from planish.frontends.trace.recording import TraceError, active, operation
from planish.ir.graph import Value
from planish.symbolic import Size, is_equal, is_less

Arguments = ParamSpec("Arguments")
LIBRARY: dict[str, Callable[..., Any]] = {}
"""Every traced function by name, through which operators, methods and NumPy's own functions reach them."""
_METHODS = "all any argmax argmin argsort astype clip cumprod cumsum diagonal dot fill max mean min nonzero prod "
_METHODS += "ravel repeat round squeeze std sum swapaxes take trace var"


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
        with operation(kind) as label:
            try:
                result = finish(function(*args, **kwargs), is_ordered([*args, *kwargs.values()]))
            except TypeError:
                _check_arguments(function, args, kwargs)
                raise
            if out is not None:
                result = _stored(result, out)
        if label and type(result) is Tracer and result.value.graph.parent is None:
            active().named[label] = result.value
        return result

    call.__name__ = call.__qualname__ = kind
    LIBRARY[kind] = call
    return call


def _stored(result: Any, out: Any) -> Any:
    """NumPy's ufuncs pass `out` as a tuple, with an array for each result."""
    targets = out if isinstance(out, tuple) else (out,)
    results = result if isinstance(result, tuple) else (result,)
    if len(targets) != len(results) or not all(isinstance(x, Tracer) for x in results):
        raise ModelError("`out` must have one array for each result")
    found = tuple(map(LIBRARY["store"], targets, results))
    return found if isinstance(result, tuple) else found[0]


def is_ordered(operand: Any) -> bool:
    """Whether the axes of every array in it are in row-major order. NumPy's results then are too."""
    if isinstance(operand, list | tuple):
        return all(map(is_ordered, operand))
    if isinstance(operand, np.ndarray):
        return operand.ndim < 2 or operand.flags.c_contiguous
    return type(operand) is not Tracer or operand.ndim < 2 or operand.view.is_ordered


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


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        return LIBRARY[name](*(operands[::-1] if reflected else operands))

    return apply


def _in_place(name: str) -> Callable[..., Any]:
    def apply(self: "Tracer", other: Any) -> Any:
        # Nothing changes a scalar: Python then falls back on `x = x + y`.
        return NotImplemented if self.is_scalar else LIBRARY[name](self, other, out=self)

    return apply


def _both_ways(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(name), _operator(name, reflected=True)


class Tracer:
    """An array whose elements are not known yet. A weak one came from Python numbers, and widens no other."""

    __slots__ = ("__weakref__", "_view", "is_scalar", "weak")

    def __init__(self, shown: Value | View, weak: bool = False, *, is_scalar: bool | None = None) -> None:
        """Given a value, it has a memory of its own. Without axes it is a scalar, unless `is_scalar` says otherwise."""
        self._view = shown if isinstance(shown, View) else View(shown)
        self.weak = weak
        self.is_scalar = not shown.type.shape and is_scalar is not False

    @property
    def view(self) -> View:
        return self._view

    @property
    def value(self) -> Value:
        """Its elements, as they are now."""
        return self.view.read()

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(length, self.view.type.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.type.dtype.numpy

    @property
    def ndim(self) -> int:
        return len(self.view.type.shape)

    @property
    def size(self) -> Any:
        return length(self.view.type.size)

    @property
    def T(self) -> "Tracer":
        return LIBRARY["transpose"](self)

    @property
    def mT(self) -> "Tracer":
        return LIBRARY["swapaxes"](self, -1, -2)

    @property
    def at(self) -> "_Places":
        """`x.at[index].set(y)`, `.add`, `.multiply`, `.min` and `.max` give a changed copy."""
        return _Places(self)

    def reshape(self, *shape: Any) -> "Tracer":
        return LIBRARY["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> "Tracer":
        return LIBRARY["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> "Tracer":
        return self.copy().ravel()

    def copy(self) -> "Tracer":
        return Tracer(View(self.value, is_ordered=True), self.weak, is_scalar=self.is_scalar)

    def __copy__(self, memo: Any = None) -> "Tracer":
        """Unlike `copy`, it keeps the order of the axes in memory."""
        return Tracer(View(self.value, is_ordered=is_ordered(self)), self.weak, is_scalar=self.is_scalar)

    __deepcopy__ = __copy__

    def sort(self, axis: int = -1) -> None:
        LIBRARY["sort_in_place"](self, axis)

    def __getattr__(self, name: str) -> Any:
        if name in ("item", "tolist"):
            self._unknown(f".{name}()")
        if name not in _METHODS.split():
            raise AttributeError(f"a traced array has no attribute '{name}'")
        return partial(LIBRARY[name], self)

    def __repr__(self) -> str:
        return f"Traced<{self.view.type}>"

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __divmod__, __rdivmod__ = _both_ways("divmod")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("add", "subtract", "multiply", "divide"))
    __ifloordiv__, __imod__, __ipow__, __imatmul__ = map(_in_place, ("floor_divide", "remainder", "power", "matmul"))
    __iand__, __ior__, __ixor__ = map(_in_place, ("bitwise_and", "bitwise_or", "bitwise_xor"))
    __ilshift__, __irshift__ = map(_in_place, ("left_shift", "right_shift"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))
    __eq__ = _operator("equal")
    __ne__ = _operator("not_equal")
    __neg__, __pos__, __abs__, __invert__ = map(_operator, ("negative", "positive", "absolute", "invert"))
    __getitem__, __setitem__, __round__ = map(_operator, ("index", "assign", "round"))
    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._from_numpy(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}", args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.shape, np.ndim, np.size) and len(args) == 1 and not kwargs:
            return getattr(self, function.__name__)
        return self._from_numpy(function.__name__, args, kwargs)

    def _from_numpy(self, name: str, args: Any, kwargs: Any) -> Any:
        if name not in LIBRARY:
            raise TraceError(f"NumPy's {name} cannot be traced: planish.ops has the functions that can")
        return LIBRARY[name](*args, **kwargs)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a traced scalar has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Tracer"]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        raise TraceError(
            f"Python cannot branch on {self!r}, which is not known until the program runs: "
            "use planish.cond or planish.while_loop, or planish.ops.where to choose by element"
        )

    def __index__(self) -> int:
        self._unknown("a Python number")

    def __float__(self) -> float:
        self._unknown("a Python number")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._unknown("a NumPy array", "; write ops.asarray(table)[i] for table[i], and sparse.spmv(A, x) for A @ x")

    def _unknown(self, wanted: str, hint: str = "") -> NoReturn:
        raise TraceError(
            f"{self!r} is not known until the program runs, so it cannot give {wanted}: "
            f"use planish.ops, or name the argument in static_argnames{hint}"
        )


def _on_sizes(name: str, function: Callable[[Size, Size], Size], *, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: "Length", other: Any) -> Any:
        if not isinstance(other, Length | int | np.integer):
            if name in ("equal", "not_equal") and not isinstance(other, Tracer | float | np.ndarray | np.generic):
                return NotImplemented
            return _operator(name, reflected=reflected)(self, other)
        size = other.expression if isinstance(other, Length) else int(other)
        a, b = (size, self.expression) if reflected else (self.expression, size)
        if function in (operator.floordiv, operator.mod) and (b == 0 or not ops.is_known_nonnegative(b)):
            return _operator(name, reflected=reflected)(self, other)
        found = function(a, b)
        if name in ("add", "subtract", "multiply", "floor_divide", "remainder"):
            return length(found)
        return bool(found) if isinstance(found, int) else _operator(name, reflected=reflected)(self, other)

    return apply


class Length(Tracer):
    """A symbolic size. Whole-number arithmetic keeps it one; in any other it is a traced Python integer."""

    def __init__(self, expression: Size) -> None:
        self.expression = expression
        self.weak = True
        self.is_scalar = True

    @property
    def view(self) -> View:
        return View(ops.sizes(self.expression))

    def __copy__(self, memo: Any = None) -> Tracer:
        return self

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return str(self.expression)

    __add__ = __radd__ = _on_sizes("add", operator.add)
    __mul__ = __rmul__ = _on_sizes("multiply", operator.mul)
    __sub__, __rsub__ = (_on_sizes("subtract", operator.sub, reflected=side) for side in (False, True))
    __floordiv__, __rfloordiv__ = (_on_sizes("floor_divide", operator.floordiv, reflected=s) for s in (False, True))
    __mod__, __rmod__ = (_on_sizes("remainder", operator.mod, reflected=side) for side in (False, True))
    __lt__, __gt__ = (_on_sizes("less", is_less, reflected=side) for side in (False, True))
    __le__, __ge__ = (_on_sizes("less_equal", lambda a, b: 1 - is_less(b, a), reflected=s) for s in (False, True))
    __eq__ = _on_sizes("equal", is_equal)
    __ne__ = _on_sizes("not_equal", lambda a, b: 1 - is_equal(a, b))

    def __hash__(self) -> int:
        return hash(self.expression)

    def __neg__(self) -> Any:
        return length(-self.expression)

    def _unknown(self, wanted: str, hint: str = "") -> NoReturn:
        raise TraceError(
            f"the size {self} is symbolic, so it cannot give {wanted}: "
            "use x.shape with planish.ops, loop with planish.while_loop, or fix that size in inputs"
        )


def length(size: Size) -> Any:
    return size if isinstance(size, int) else Length(size)


@dataclass(frozen=True, eq=False)
class _Places:
    array: Tracer
    key: Any = ...

    def __getitem__(self, key: Any) -> "_Places":
        return _Places(self.array, key)

    def set(self, values: Any) -> Tracer:
        return LIBRARY["update"](self.array, self.key, values, None)

    def add(self, values: Any) -> Tracer:
        return LIBRARY["update"](self.array, self.key, values, "add")

    def multiply(self, values: Any) -> Tracer:
        return LIBRARY["update"](self.array, self.key, values, "mul")

    def min(self, values: Any) -> Tracer:
        return LIBRARY["update"](self.array, self.key, values, "min")

    def max(self, values: Any) -> Tracer:
        return LIBRARY["update"](self.array, self.key, values, "max")


@dataclass(frozen=True, eq=False)
class SparseTracer:
    """A SciPy matrix that was passed as an argument, as compressed rows."""

    data: Tracer
    indices: Tracer
    indptr: Tracer
    shape: tuple[int, int]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def __matmul__(self, x: Any) -> Tracer:
        return LIBRARY["spmv"](self, x)
