"""What a traced function sees in place of arrays, and of symbolic sizes."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from planish import operators as ops
from planish.frontends.trace.memory import View
from planish.frontends.trace.recording import NotKeptError, TraceAttributeError, TraceError, active, is_keeping_a_loop
from planish.ir.graph import Value
from planish.symbolic import Size, interval, is_equal, is_less

LIBRARY: dict[str, Callable[..., Any]] = {}
"""Every traced function by name, through which operators, methods and NumPy's own functions reach them."""
_TO_FILL = "; make an array that is to hold it with ops.zeros or ops.array"
_METHODS = "all any argmax argmin argsort astype clip cumprod cumsum diagonal dot fill max mean min nonzero prod "
_METHODS += "ravel repeat round squeeze std sum swapaxes take trace var view"


def is_ordered(operand: Any) -> bool:
    """Whether the axes of every array in it are in row-major order. NumPy's results then are too."""
    if isinstance(operand, list | tuple):
        return all(map(is_ordered, operand))
    if isinstance(operand, np.ndarray):
        return operand.ndim < 2 or operand.flags.c_contiguous
    return type(operand) is not Tracer or operand.ndim < 2 or operand.shown.is_ordered


def _is_complex(x: Any) -> bool:
    return isinstance(x, complex) or (
        not isinstance(x, Tracer) and getattr(getattr(x, "dtype", None), "kind", "") == "c"
    )


def _is_one_truth(x: Any) -> bool:
    return isinstance(x, bool) or (type(x) is Tracer and x.is_scalar and x.dtype == bool)


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if name == "add" and is_keeping_a_loop() and all(map(_is_one_truth, operands)):
            raise NotKeptError("it adds truth values, of which Python makes a number and NumPy does not")
        if name not in ("index", "assign") and any(map(_is_complex, operands)):
            return LIBRARY["complex"](name, *(operands[::-1] if reflected else operands))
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
    def shown(self) -> View:
        return self._view

    @property
    def value(self) -> Value:
        """Its elements, as they are now."""
        return self.shown.read()

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(length, self.shown.type.shape))

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise TraceAttributeError("the shape of a traced array cannot be assigned to: write x = x.reshape(shape)")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.shown.type.dtype.numpy

    @property
    def ndim(self) -> int:
        return len(self.shown.type.shape)

    @property
    def size(self) -> Any:
        return length(self.shown.type.size)

    @property
    def T(self) -> "Tracer":
        return LIBRARY["transpose"](self)

    @property
    def real(self) -> "Tracer":
        return self

    @property
    def imag(self) -> "Tracer":
        return LIBRARY["imag"](self)

    @property
    def mT(self) -> "Tracer":
        return LIBRARY["swapaxes"](self, -1, -2)

    @property
    def at(self) -> "_Places":
        """`x.at[index].set(y)`, `.add`, `.multiply`, `.min` and `.max` give a changed copy."""
        return _Places(self)

    def reshape(self, *shape: Any, order: str = "C") -> "Tracer":
        return LIBRARY["reshape"](self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> "Tracer":
        if not axes:
            return self.T
        return LIBRARY["transpose"](self, axes[0] if len(axes) == 1 else axes)

    def flatten(self, order: str = "C") -> "Tracer":
        return LIBRARY["flatten"](self, order)

    def copy(self, order: str = "C") -> "Tracer":
        if order == "F":
            return self.T.copy().T if self.ndim else self.copy()
        if order != "C":
            return self.__copy__()
        return Tracer(View(self.value, is_ordered=True), self.weak, is_scalar=self.is_scalar)

    def __copy__(self, memo: Any = None) -> "Tracer":
        """Unlike `copy`, it keeps the order of the axes in memory."""
        return Tracer(View(self.value, is_ordered=is_ordered(self)), self.weak, is_scalar=self.is_scalar)

    __deepcopy__ = __copy__

    def sort(self, axis: int = -1) -> None:
        LIBRARY["sort_in_place"](self, axis)

    def __getattr__(self, name: str) -> Any:
        if name in ("item", "tolist"):
            if self.value.constant is None:
                self._unknown(f".{name}()")
            return getattr(self.value.constant, name)
        if name not in _METHODS.split():
            raise TraceAttributeError(f"a traced array has no attribute '{name}': planish.ops has what can be traced")
        return partial(LIBRARY[name], self)

    def __repr__(self) -> str:
        return f"Traced<{self.shown.type}>"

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
    __iadd__ = _in_place("add")
    __isub__ = _in_place("subtract")
    __imul__ = _in_place("multiply")
    __itruediv__ = _in_place("divide")
    __ifloordiv__ = _in_place("floor_divide")
    __imod__ = _in_place("remainder")
    __ipow__ = _in_place("power")
    __imatmul__ = _in_place("matmul")
    __iand__ = _in_place("bitwise_and")
    __ior__ = _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")
    __ilshift__ = _in_place("left_shift")
    __irshift__ = _in_place("right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")
    __ne__ = _operator("not_equal")
    __neg__ = _operator("negative")
    __pos__ = _operator("positive")
    __abs__ = _operator("absolute")
    __invert__ = _operator("invert")
    __getitem__ = _operator("index")
    __setitem__ = _operator("assign")
    __hash__ = object.__hash__

    def __round__(self, *digits: int) -> "Tracer":
        if self.weak and is_keeping_a_loop():
            raise NotKeptError("it rounds a Python number")
        return LIBRARY["round"](self, *digits)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and any(map(_is_complex, args)):
            return LIBRARY["complex"](ufunc.__name__, *args)
        return self._from_numpy(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}", args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.shape, np.ndim, np.size) and len(args) == 1 and not kwargs:
            return getattr(self, function.__name__)
        # np.linalg.outer and np.emath.sqrt are not np.outer and np.sqrt.
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return self._from_numpy(name, args, kwargs)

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
        if self.value.constant is not None:
            return bool(self.value.constant)
        raise TraceError(
            f"Python cannot branch on {self!r}, which is not known until the program runs: "
            "use planish.cond or planish.while_loop, or planish.ops.where to choose by element"
        )

    def __index__(self) -> int:
        return operator.index(self._known())

    def __float__(self) -> float:
        return float(self._known())

    def _known(self) -> Any:
        known = self.value.constant
        if known is None:
            self._unknown("a Python number", _TO_FILL)
        return known

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._unknown(
            "a NumPy array", f"{_TO_FILL}; write ops.asarray(table)[i] for table[i], and sparse.spmv(A, x) for A @ x"
        )

    def _unknown(self, wanted: str, hint: str = "") -> NoReturn:
        raise TraceError(
            f"{self!r} is not known until the program runs, so it cannot give {wanted}: "
            f"use planish.ops, or name the argument in static_argnames{hint}"
        )


def _on_sizes(name: str, function: Callable[[Size, Size], Size], *, reflected: bool = False) -> Callable[..., Any]:
    """An operator of `Length`. It stays symbolic where it can, and else is the traced function `name`."""
    traced_operator = _operator(name, reflected=reflected)

    def apply(self: "Length", other: Any) -> Any:
        if not isinstance(other, Length | int | np.integer):
            if name in ("equal", "not_equal") and not isinstance(other, Tracer | float | np.ndarray | np.generic):
                return NotImplemented
            return traced_operator(self, other)
        if isinstance(other, np.int8 | np.int16 | np.unsignedinteger) and is_keeping_a_loop():
            raise NotKeptError(f"its counter meets a {other.dtype}, which may wrap around")
        size = other.expression if isinstance(other, Length) else int(other)
        a, b = (size, self.expression) if reflected else (self.expression, size)
        if function in (operator.floordiv, operator.mod) and (b == 0 or not ops.is_known_nonnegative(b)):
            return traced_operator(self, other)
        found = function(a, b)
        if is_keeping_a_loop() and any(2**63 <= abs(bound) < math.inf for bound in interval(found)):
            raise NotKeptError("its counter leads to numbers of more than 64 bits")
        if name in ("add", "subtract", "multiply", "floor_divide", "remainder"):
            return length(found)
        return bool(found) if isinstance(found, int) else traced_operator(self, other)

    return apply


def _on_sizes_both_ways(name: str, function: Callable[[Size, Size], Size]) -> tuple[Any, Any]:
    return _on_sizes(name, function), _on_sizes(name, function, reflected=True)


class Length(Tracer):
    """A symbolic size. Whole-number arithmetic keeps it one; in any other it is a traced Python integer."""

    def __init__(self, expression: Size) -> None:
        self.expression = expression
        self.weak = True
        self.is_scalar = True

    @property
    def shown(self) -> View:
        return View(ops.sizes(self.expression))

    def __copy__(self, memo: Any = None) -> Tracer:
        return self

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        _check_is_not_a_counter()
        return str(self.expression)

    __add__ = __radd__ = _on_sizes("add", operator.add)
    __mul__ = __rmul__ = _on_sizes("multiply", operator.mul)
    __sub__, __rsub__ = _on_sizes_both_ways("subtract", operator.sub)
    __floordiv__, __rfloordiv__ = _on_sizes_both_ways("floor_divide", operator.floordiv)
    __mod__, __rmod__ = _on_sizes_both_ways("remainder", operator.mod)
    __lt__, __gt__ = _on_sizes_both_ways("less", is_less)
    __le__, __ge__ = _on_sizes_both_ways("less_equal", lambda a, b: 1 - is_less(b, a))
    __eq__ = _on_sizes("equal", is_equal)
    __ne__ = _on_sizes("not_equal", lambda a, b: 1 - is_equal(a, b))

    def __hash__(self) -> int:
        _check_is_not_a_counter()
        return hash(self.expression)

    def __neg__(self) -> Any:
        return length(-self.expression)

    def _unknown(self, wanted: str, hint: str = "") -> NoReturn:
        raise TraceError(
            f"the size {self.expression} is symbolic, so it cannot give {wanted}: "
            "use x.shape with planish.ops, loop with planish.fori_loop, or fix that size in inputs"
        )


def _check_is_not_a_counter() -> None:
    """As text or as a key, a symbol would quietly differ from each of the numbers that it stands for."""
    if is_keeping_a_loop() and not active().inside_operation:
        raise NotKeptError("it needs its counter as a Python number")


def length(size: Size) -> Any:
    """A size as the traced function sees it: a Python integer if it is known."""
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
