"""Functions of single elements, with NumPy's broadcasting."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from planish import symbolic
from planish.base.dtypes import BOOL, F32, F64, I32, I64, Array, DType, dtype_of
from planish.base.errors import ModelError, UnsupportedError, suggestion
from planish.ir import scalars
from planish.ir.graph import Kind, Node, Op, Value
from planish.ir.scalars import PREDICATES, Scalar
from planish.ir.types import Index, Shape, TensorType, broadcast_index
from planish.operators.primitives.build import constant, emit, is_known_nonnegative, sizes
from planish.operators.primitives.views import align
from planish.symbolic import Expr, Size, is_equal, is_less


@dataclass(frozen=True)
class Function:
    """A row of `FUNCTIONS`. `meaning` computes it in NumPy, and `on_sizes` in the size algebra, where that can.

    `codegen.functions.apply_function` generates its code.
    """

    meaning: Callable[..., Array]
    domain: str  # the kinds of operand: f for floats, i for integers, w for i32 alone, b for booleans
    cost: int = 1  # in vector instructions, roughly
    arity: int = 1
    on_sizes: Callable[..., Size | None] | None = None
    is_approximated: bool = False
    """Whether generated code comes only within a few ulps of it. The tests measure each such function."""


def _divide(a: Array, b: Array) -> Array:
    """Integers round toward zero; x / 0 is 0, and the lowest integer over -1 wraps."""
    return a / b if a.dtype.kind == "f" else np.floor_divide(a - np.fmod(a, b), b)


def _divide_sizes(a: Size, b: Size) -> Size | None:
    if not is_known_nonnegative(b) or b == 0:
        return None
    return a // b if is_known_nonnegative(a) else symbolic.maximum(a, 0) // b - symbolic.maximum(-a, 0) // b


def _remainder_of_sizes(a: Size, b: Size) -> Size | None:
    return a % b if is_known_nonnegative(a) and is_known_nonnegative(b) and b != 0 else None


def _power(a: Array, b: Array) -> Array:
    """An integer to a negative power is rounded toward zero."""
    if a.dtype.kind == "f":
        return np.float_power(a, b)  # `power` takes a root for 0.5, which differs at -0 and -inf
    return np.where(b < 0, np.where(np.abs(a) == 1, np.power(a, b & 1), 0), np.power(a, np.maximum(b, 0)))


def _multiply_q31(a: Array, b: Array) -> Array:
    """The rounding doubling high multiply: halves go up. The two must not both be the lowest i32."""
    return (a.astype(np.int64) * b + (1 << 30)) >> 31


def _multiply_add_high(a: Array, b: Array, low: Array, high: Array) -> Array:
    """The high word of a * b + c, where the i64 c is given as its two words."""
    return ((a.astype(np.int64) * b + low.astype(np.uint32)) >> 32) + high


def _shift_right_rounding(x: Array, amount: Array) -> Array:
    """x / 2 ** amount, for an amount from 0 to 31. Halves go away from zero."""
    half = np.int64(1) << amount >> 1
    return np.sign(x) * ((np.abs(x.astype(np.int64)) + half) >> amount)


def _widely(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Evaluates in f64, so that the oracle is rounded only once."""
    return lambda x: function(x.astype(np.float64))


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return np.vectorize(function, otypes=[np.float64])


_TRANSCENDENTAL: dict[str, Callable[[Array], Array]] = {
    **{
        name: getattr(np, name)
        for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("exp2", "log2", "log10")},
    "erf": _each(math.erf),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "normal_cdf": _each(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
}

FUNCTIONS: dict[str, Function] = {
    **{name: Function(_widely(meaning), "f", 16, is_approximated=True) for name, meaning in _TRANSCENDENTAL.items()},
    "neg": Function(np.negative, "fi", on_sizes=lambda a: -a),
    "abs": Function(np.abs, "fi", on_sizes=lambda a: symbolic.maximum(a, -a)),
    "sign": Function(np.sign, "fi", 3),
    "floor": Function(np.floor, "f"),
    "ceil": Function(np.ceil, "f"),
    "trunc": Function(np.trunc, "f"),
    "round": Function(np.rint, "f"),
    "sqrt": Function(np.sqrt, "f", 6),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x), "f", 10),
    "isnan": Function(np.isnan, "f"),
    "not": Function(np.invert, "ib"),
    "add": Function(np.add, "fi", 1, 2, lambda a, b: a + b),
    "sub": Function(np.subtract, "fi", 1, 2, lambda a, b: a - b),
    "mul": Function(np.multiply, "fi", 1, 2, lambda a, b: a * b),
    "div": Function(_divide, "fi", 4, 2, _divide_sizes),
    "rem": Function(np.fmod, "fi", 30, 2, _remainder_of_sizes),  # has the sign of the dividend; x rem 0 is 0 or NaN
    "pow": Function(_power, "fi", 60, 2),
    "min": Function(np.minimum, "fib", 1, 2, symbolic.minimum),
    "max": Function(np.maximum, "fib", 1, 2, symbolic.maximum),
    "and": Function(np.bitwise_and, "ib", 1, 2),
    "or": Function(np.bitwise_or, "ib", 1, 2),
    "xor": Function(np.bitwise_xor, "ib", 1, 2),
    "shl": Function(np.left_shift, "i", 1, 2),  # a shift by the width or more moves every bit out
    "shr": Function(np.right_shift, "i", 1, 2),
    "mul_q31": Function(_multiply_q31, "w", 6, 2),
    "shr_round": Function(_shift_right_rounding, "w", 5, 2),
    "mul_add_high": Function(_multiply_add_high, "w", 6, 4),
    "shr_within": Function(np.right_shift, "w", 1, 2),  # by an amount from 0 to 31
    "eq": Function(np.equal, "fib", 1, 2, is_equal),
    "ne": Function(np.not_equal, "fib", 1, 2, lambda a, b: 1 - is_equal(a, b)),
    "lt": Function(np.less, "fib", 1, 2, is_less),
    "le": Function(np.less_equal, "fib", 1, 2, lambda a, b: 1 - is_less(b, a)),
    "select": Function(np.where, "fib", 1, 3, symbolic.select),
}

_EXACT = {"select", "min", "max", "neg", "abs", "sign", "floor", "ceil", "trunc", "round", *PREDICATES}


def evaluate_function(name: str, *operands: Array) -> Array:
    dtype = dtype_of(operands[-1].dtype)
    if name == "select":
        return np.where(*operands)
    found = np.asarray(FUNCTIONS[name].meaning(*(x.astype(dtype.compute.numpy, copy=False) for x in operands)))
    return found if name in PREDICATES else convert(found.astype(dtype.compute.numpy, copy=False), dtype)


def convert(x: Array, dtype: DType) -> Array:
    """Floats go to integers toward zero, stopping at the ends of the range; NaN becomes 0. Integers wrap."""
    source = dtype_of(x.dtype)
    if source.is_float and dtype.is_integer:
        wide = np.nan_to_num(x.astype(np.float64))
        too_high = wide >= float(dtype.highest + 1)
        inside = np.where(too_high, 0, np.maximum(wide, float(dtype.lowest))).astype(dtype.numpy)
        return np.where(too_high, dtype.numpy.type(dtype.highest), inside)
    if source is dtype:
        return x
    return x.astype(source.compute.numpy, copy=False).astype(dtype.compute.numpy).astype(dtype.numpy, copy=False)


def _is_in_domain(dtype: DType, domain: str) -> bool:
    if domain == "w":
        return dtype is I32
    if dtype.is_float:
        return "f" in domain
    return ("i" if dtype.is_integer else "b") in domain


def common_shape(*shapes: Shape) -> Shape:
    """The broadcast of aligned shapes."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((extent for extent in extents if extent != 1), 1) for extents in zip(*padded))


@dataclass(frozen=True)
class Elementwise(Op):
    function: str
    kind = Kind.POINTWISE

    @property
    def name(self) -> str:
        return self.function

    @property
    def cost(self) -> int:
        return FUNCTIONS[self.function].cost

    @property
    def is_exact(self) -> bool:
        return self.function in _EXACT

    def infer(self, *operands: TensorType) -> TensorType:
        dtype = operands[-1].dtype
        function = FUNCTIONS[self.function]
        expected = [BOOL, dtype, dtype] if self.function == "select" else [dtype] * function.arity
        if not _is_in_domain(dtype, function.domain) or [x.dtype for x in operands] != expected:
            raise ModelError(f"{self.function} cannot take {' and '.join(map(str, operands))}")
        return TensorType(BOOL if self.function in PREDICATES else dtype, common_shape(*(x.shape for x in operands)))

    def evaluate(self, *operands: Array) -> Array:
        return evaluate_function(self.function, *operands)

    def evaluate_sizes(self, *operands: Array) -> Array | None:
        on_sizes = FUNCTIONS[self.function].on_sizes
        if on_sizes is None:
            return None
        found = np.array(np.frompyfunc(on_sizes, len(operands), 1)(*operands), dtype=object)
        return None if any(size is None for size in found.flat) else found

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.apply(self.function, *(x.load(broadcast_index(index, x.shape)) for x in node.inputs))


@dataclass(frozen=True)
class Cast(Op):
    dtype: DType
    kind = Kind.POINTWISE

    @property
    def cost(self) -> int:
        return 1

    @property
    def is_exact(self) -> bool:
        return True  # the rounding is what was asked for

    def in_f32(self) -> "Cast":
        return Cast(self.dtype.compute)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return convert(x, self.dtype)

    def evaluate_sizes(self, *operands: Array) -> Array | None:
        x = operands[0]
        return np.array(np.frompyfunc(lambda size: 1 - is_equal(size, 0), 1, 1)(x), object) if self.dtype is BOOL else x

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.cast(node.inputs[0].load(index), self.dtype)


@dataclass(frozen=True)
class Relabel(Cast):
    """Calls a value a 16-bit float, so that types agree, without asking for it to be rounded. Widening removes it."""

    @property
    def is_exact(self) -> bool:
        return False


@dataclass(frozen=True)
class Bitcast(Op):
    dtype: DType
    kind = Kind.POINTWISE

    @property
    def is_exact(self) -> bool:
        return True

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype.bits != self.dtype.bits or BOOL in (x.dtype, self.dtype):
            raise ModelError(f"cannot read the bits of {x} as {self.dtype}")
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return x.view(self.dtype.numpy)

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.bitcast(node.inputs[0].load(index), self.dtype)


def as_value(operand: Any, dtype: DType) -> Value:
    """A number or a size as a scalar of this type; a value as it is."""
    if isinstance(operand, Value):
        return operand
    return cast(sizes(operand), dtype) if isinstance(operand, Expr) else constant(operand, dtype)


def _type_of(operands: Sequence[Any]) -> DType:
    """That of the first tensor. Numbers alone are f32 if one is a float, and otherwise i64."""
    for x in operands:
        if isinstance(x, Value):
            return x.dtype
    return F32 if any(isinstance(x, float) for x in operands) else I64


def elementwise(function: str, *operands: Any) -> Value:
    """Applies one of `FUNCTIONS`. Numbers and sizes take the type of the tensors beside them."""
    if function not in FUNCTIONS:
        raise UnsupportedError(f"`FUNCTIONS` has no scalar function '{function}'{suggestion(function, FUNCTIONS)}")
    dtype = _type_of(operands[1:] if function == "select" else operands)
    if dtype.is_half and function not in _EXACT:  # a number such as an epsilon may be beyond 16 bits
        operands = tuple(cast(as_value(x, F32), dtype) if isinstance(x, int | float) else x for x in operands)
    values = [as_value(x, BOOL if function == "select" and i == 0 else dtype) for i, x in enumerate(operands)]
    if dtype is BOOL and function in ("and", "or", "not"):  # in terms that the size algebra folds
        return elementwise("eq", *values, False) if function == "not" else elementwise(_ORDERED[function], *values)
    return emit(Elementwise(function), *align(*values))


_ORDERED = {"and": "min", "or": "max"}
Value.arithmetic = staticmethod(elementwise)


def cast(x: Value, dtype: DType) -> Value:
    """Changes the element type. A 16-bit float keeps f32's range and digits, as every result of an op does."""
    return x if x.dtype is dtype else emit(Relabel(dtype) if dtype.is_half else Cast(dtype), x)


def rounding_cast(x: Value, dtype: DType) -> Value:
    """A cast that the model itself asks for. Unlike `cast`, it rounds to a 16-bit float."""
    return x if x.dtype is dtype else emit(Cast(dtype), x)


def bitcast(x: Value, dtype: DType) -> Value:
    """The same bits, read as another type of the same width."""
    return x if x.dtype is dtype else emit(Bitcast(dtype), x)


def widen(x: Value) -> Value:
    """16-bit floats as f32, for a computation that should round once."""
    return cast(x, x.dtype.compute)


def where(condition: Any, if_true: Any, if_false: Any) -> Value:
    return elementwise("select", condition, if_true, if_false)


def minimum(a: Any, b: Any) -> Value:
    return elementwise("min", a, b)


def maximum(a: Any, b: Any) -> Value:
    return elementwise("max", a, b)


def equal(a: Any, b: Any) -> Value:
    return elementwise("eq", a, b)


def power(base: Value, exponent: Any) -> Value:
    """The result has the type of `base`, whatever the exponent's is."""
    if not isinstance(exponent, Value):
        exponent = as_value(exponent, F64 if isinstance(exponent, float) and not base.dtype.is_float else base.dtype)
    if exponent.dtype is base.dtype:
        return elementwise("pow", base, exponent)
    if base.dtype.is_float and exponent.constant is not None:
        narrowed = convert(exponent.constant, base.dtype)
        if np.array_equal(convert(narrowed, exponent.dtype), exponent.constant):
            return elementwise("pow", base, constant(narrowed))
    wide = F64 if base.dtype.is_float or exponent.dtype.is_float else I64
    return cast(elementwise("pow", cast(base, wide), cast(exponent, wide)), base.dtype)


def modulo(a: Value, b: Any) -> Value:
    """The remainder that has the sign of the divisor."""
    b = as_value(b, a.dtype)
    remainder = elementwise("rem", a, b)
    return where(elementwise("ne", remainder, 0) & elementwise("ne", remainder < 0, b < 0), remainder + b, remainder)
