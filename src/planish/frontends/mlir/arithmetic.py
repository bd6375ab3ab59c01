"""The arith and math dialects, and affine expressions, as scalar expressions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr

from planish.base.dtypes import BOOL, F64, I8, Array, DType, integer_type
from planish.base.errors import ModelError, UnsupportedError
from planish.ir.scalars import Scalar, index_value, literal
from planish.operators.primitives.expressions import (
    FALSE,
    TRUE,
    bitcast,
    cast,
    ceil_divide,
    compute,
    floor_divide,
    modulo,
)

Function = Callable[..., Scalar]


def signed(x: Scalar) -> Scalar:
    """A true i1 is -1 to a signed op."""
    return compute("neg", cast(x, I8)) if x.dtype is BOOL else cast(x, integer_type(x.dtype.bits))


def unsigned(x: Scalar) -> Scalar:
    return cast(x, integer_type(x.dtype.bits, signed=False))


def truncate(x: Scalar, dtype: DType) -> Scalar:
    return cast(compute("and", x, 1) if dtype is BOOL and x.dtype.is_integer else x, dtype)


def convert(x: Scalar, dtype: DType) -> Scalar:
    """The signed conversion that named linalg ops apply to their operands."""
    return x if x.dtype is dtype else truncate(signed(x) if x.dtype is BOOL else x, dtype)


def _on(read: Function, function: str | Function) -> Function:
    apply = partial(compute, function) if isinstance(function, str) else function
    return lambda *operands: truncate(apply(*map(read, operands)), operands[0].dtype)


def _either_nan(a: Scalar, b: Scalar) -> Scalar:
    return compute("or", compute("isnan", a), compute("isnan", b))


def _bits(x: Scalar) -> Scalar:
    return bitcast(x, integer_type(x.dtype.bits))


def _extreme(name: str, a: Scalar, b: Scalar) -> Scalar:
    """A NaN wins, and -0.0 is below 0.0."""
    tie = bitcast(compute("and" if name == "max" else "or", _bits(a), _bits(b)), a.dtype)
    return compute("select", compute("eq", a, b), tie, compute(name, a, b))


def _extreme_number(name: str, a: Scalar, b: Scalar) -> Scalar:
    return compute("select", compute("isnan", a), b, compute("select", compute("isnan", b), a, compute(name, a, b)))


def _copy_sign(a: Scalar, b: Scalar) -> Scalar:
    size = compute("abs", a)
    return compute("select", compute("lt", _bits(b), 0), compute("neg", size), size)


def _round_away(x: Scalar) -> Scalar:
    whole = compute("trunc", x)
    is_far = compute("le", 0.5, compute("abs", compute("sub", x, whole)))
    return compute("select", is_far, compute("add", whole, _copy_sign(literal(1, x.dtype), x)), whole)


def _widely(function: Function) -> Function:
    return lambda *operands: cast(function(*(cast(x, F64) for x in operands)), operands[0].dtype)


def _halves(x: Scalar) -> tuple[Scalar, Scalar]:
    """Two parts of an f64, each of 26 bits, so that their products are exact."""
    high = bitcast(compute("and", compute("add", _bits(x), 1 << 26), -(1 << 27)), F64)
    return high, compute("sub", x, high)


def _fused_multiply_add(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """A narrower product is exact in f64. For f64 itself, what the product and the sum lose is added back."""
    add, sub, mul = (partial(compute, name) for name in ("add", "sub", "mul"))
    if a.dtype is not F64:
        return cast(add(mul(cast(a, F64), cast(b, F64)), cast(c, F64)), a.dtype)
    # Dekker's product. Each multiplication is exact, so it does not matter which of them a target fuses.
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    large = mul(a_high, b_high)
    middle = add(mul(a_high, b_low), mul(a_low, b_high))
    product = add(large, middle)
    product_error = add(add(sub(large, product), middle), mul(a_low, b_low))
    total = add(product, c)
    from_c = sub(total, product)
    sum_error = add(sub(product, sub(total, from_c)), sub(c, from_c))
    error = add(product_error, sum_error)
    is_ordinary = compute("and", compute("ne", product, 0.0), compute("lt", compute("abs", error), np.inf))
    return compute("select", is_ordinary, add(total, error), add(mul(a, b), c))


_SAME_NAME = "ceil floor trunc sqrt rsqrt exp expm1 log log1p sin cos tan sinh cosh tanh erf"
_SAME_NAME += " asin acos atan asinh acosh atanh exp2 log2 log10"

FUNCTIONS: dict[str, Function] = {
    **{f"arith.{name}i": _on(signed, name) for name in ("add", "sub", "mul", "shl")},
    **{f"arith.{name}i": partial(compute, name) for name in ("and", "or", "xor")},
    **{f"arith.{name}si": _on(signed, name) for name in ("div", "rem", "min", "max", "shr")},
    **{f"arith.{name}ui": _on(unsigned, name) for name in ("div", "rem", "min", "max", "shr")},
    "arith.floordivsi": _on(signed, floor_divide),
    "arith.ceildivsi": _on(signed, ceil_divide),
    "arith.ceildivui": _on(unsigned, ceil_divide),
    **{f"arith.{name}f": partial(compute, name) for name in ("add", "sub", "mul", "div", "rem", "neg")},
    **{f"arith.{name}imumf": partial(_extreme, name) for name in ("max", "min")},
    **{f"arith.{name}numf": partial(_extreme_number, name) for name in ("max", "min")},
    "arith.select": partial(compute, "select"),
    **{f"math.{name}": partial(compute, name) for name in _SAME_NAME.split()},
    "math.absf": partial(compute, "abs"),
    "math.absi": _on(signed, "abs"),
    "math.powf": partial(compute, "pow"),
    "math.ipowi": _on(signed, "pow"),
    "math.fpowi": _widely(partial(compute, "pow")),
    "math.fma": _fused_multiply_add,
    "math.roundeven": partial(compute, "round"),
    "math.round": _round_away,
    "math.copysign": _copy_sign,
}

CASTS: dict[str, Callable[[Scalar, DType], Scalar]] = {
    **dict.fromkeys(("arith.extsi", "arith.index_cast", "arith.sitofp"), lambda x, to: truncate(signed(x), to)),
    **dict.fromkeys(("arith.extui", "arith.index_castui", "arith.uitofp"), lambda x, to: truncate(unsigned(x), to)),
    **dict.fromkeys(("arith.extf", "arith.truncf", "arith.fptosi", "arith.trunci"), truncate),
    "arith.fptoui": lambda x, to: truncate(cast(x, integer_type(to.bits, signed=False)), to),
    "arith.bitcast": bitcast,
}


def combine(name: str, *operands: Scalar) -> Scalar:
    """A function as linalg names it, for integers and floats alike."""
    dtype = operands[-1].dtype
    if dtype is BOOL and name in ("add", "mul"):
        return compute("or" if name == "add" else "and", *operands)
    if dtype.is_float and name in ("max", "min"):
        return _extreme(name, *operands)
    if not dtype.is_float and name not in ("add", "sub", "mul", "div", "max", "min", "select"):
        raise ModelError(f"{name} cannot take {dtype}")
    return _on(signed, name)(*operands) if dtype is BOOL and name != "select" else compute(name, *operands)


def _ordered(relation: str, a: Scalar, b: Scalar) -> Scalar:
    if relation in ("gt", "ge"):
        return compute(relation.replace("g", "l"), b, a)
    return compute(relation, a, b)


def compare_integers(predicate: int, a: Scalar, b: Scalar) -> Scalar:
    relation = ("eq", "ne", "lt", "le", "gt", "ge", "lt", "le", "gt", "ge")[predicate]
    read = unsigned if predicate > 5 else signed
    return _ordered(relation, read(a), read(b))


def compare_floats(predicate: int, a: Scalar, b: Scalar) -> Scalar:
    """Predicate 15 - n is the negation of predicate n, but for the order of the relations."""
    if predicate in (0, 15):
        return TRUE if predicate else FALSE
    if predicate in (7, 14):
        return _either_nan(a, b) if predicate == 14 else compute("not", _either_nan(a, b))
    relation = ("eq", "gt", "ge", "lt", "le", "ne")[(predicate - 1) % 7]
    holds = _ordered(relation, a, b)
    if relation == "ne":
        return holds if predicate > 7 else compute("and", holds, compare_floats(7, a, b))
    return compute("or", holds, _either_nan(a, b)) if predicate > 7 else holds


def constant_array(value: Any, dtype: DType) -> Array:
    """A scalar or dense attribute. Integers are taken by their bits, so that 255 : i8 is -1."""
    if not hasattr(value, "get_values") and not hasattr(getattr(value, "value", None), "data"):
        raise UnsupportedError(f"constants written as {value.name} are not supported")
    numbers, shape = (
        (value.get_values(), value.get_shape()) if hasattr(value, "get_values") else ([value.value.data], ())
    )
    wide = np.array(numbers, np.float64) if dtype.is_float else np.array([n % (1 << 64) for n in numbers], np.uint64)
    return wide.astype(dtype.numpy).reshape(shape)


def affine(expression: Any, operands: Sequence[Scalar], dimensions: int) -> Scalar:
    if isinstance(expression, AffineConstantExpr):
        return index_value(expression.value)
    if not isinstance(expression, AffineBinaryOpExpr):
        return operands[expression.position + (0 if isinstance(expression, AffineDimExpr) else dimensions)]
    a, b = (affine(side, operands, dimensions) for side in (expression.lhs, expression.rhs))
    kind = expression.kind.name.lower()
    divisions: dict[str, Function] = {"floordiv": floor_divide, "ceildiv": ceil_divide, "mod": modulo}
    return divisions[kind](a, b) if kind in divisions else compute(kind, a, b)


def affine_map(map: Any, operands: Sequence[Scalar]) -> list[Scalar]:
    if len(operands) != map.num_dims + map.num_symbols:
        raise ModelError(f"the map takes {map.num_dims + map.num_symbols} operands, not {len(operands)}")
    return [affine(result, operands, map.num_dims) for result in map.results]
