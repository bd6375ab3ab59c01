"""The arith and math dialects, as scalar expressions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from planish.base.dtypes import BOOL, F64, I8, Array, DType, integer_type
from planish.base.errors import ModelError, UnsupportedError
from planish.ir.scalars import Scalar, literal
from planish.operators.library.arithmetic import cube_root
from planish.operators.primitives.expressions import (
    FALSE,
    TRUE,
    bitcast,
    cast,
    ceil_divide,
    compute,
    floor_divide,
)

Function = Callable[..., Scalar]


def signed(x: Scalar) -> Scalar:
    """A true i1 is -1 to a signed op."""
    return compute("neg", cast(x, I8)) if x.dtype is BOOL else cast(x, integer_type(x.dtype.bits))


def unsigned(x: Scalar) -> Scalar:
    return cast(x, integer_type(x.dtype.bits, signed=False))


def truncate(x: Scalar, dtype: DType) -> Scalar:
    """A cast, but an integer becomes an i1 by its lowest bit."""
    if dtype is BOOL and x.dtype.is_integer:
        x = compute("and", x, 1)
    return cast(x, dtype)


def convert(x: Scalar, dtype: DType) -> Scalar:
    """The signed conversion that named linalg ops apply to their operands."""
    if x.dtype is dtype:
        return x
    return truncate(signed(x) if x.dtype is BOOL else x, dtype)


def _reading(read: Function, function: str | Function) -> Function:
    """An integer op that reads the bits of its operands as `read` does: signed or unsigned."""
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
    """A NaN loses."""
    unless_a_is_nan = compute("select", compute("isnan", b), a, compute(name, a, b))
    return compute("select", compute("isnan", a), b, unless_a_is_nan)


def _copy_sign(a: Scalar, b: Scalar) -> Scalar:
    size = compute("abs", a)
    return compute("select", compute("lt", _bits(b), 0), compute("neg", size), size)


def _round_away(x: Scalar) -> Scalar:
    whole = compute("trunc", x)
    is_far = compute("le", 0.5, compute("abs", compute("sub", x, whole)))
    return compute("select", is_far, compute("add", whole, _copy_sign(literal(1, x.dtype), x)), whole)


def _in_f64(function: Function) -> Function:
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
    **{f"arith.{name}i": _reading(signed, name) for name in ("add", "sub", "mul", "shl")},
    **{f"arith.{name}i": partial(compute, name) for name in ("and", "or", "xor")},
    **{f"arith.{name}si": _reading(signed, name) for name in ("div", "rem", "min", "max", "shr")},
    **{f"arith.{name}ui": _reading(unsigned, name) for name in ("div", "rem", "min", "max", "shr")},
    "arith.floordivsi": _reading(signed, floor_divide),
    "arith.ceildivsi": _reading(signed, ceil_divide),
    "arith.ceildivui": _reading(unsigned, ceil_divide),
    **{f"arith.{name}f": partial(compute, name) for name in ("add", "sub", "mul", "div", "rem", "neg")},
    **{f"arith.{name}imumf": partial(_extreme, name) for name in ("max", "min")},
    **{f"arith.{name}numf": partial(_extreme_number, name) for name in ("max", "min")},
    **{f"arith.{name}f": partial(_extreme, name) for name in ("max", "min")},  # their names up to LLVM 17
    "arith.select": partial(compute, "select"),
    **{f"math.{name}": partial(compute, name) for name in _SAME_NAME.split()},
    "math.absf": partial(compute, "abs"),
    "math.absi": _reading(signed, "abs"),
    "math.powf": partial(compute, "pow"),
    "math.ipowi": _reading(signed, "pow"),
    "math.fpowi": _in_f64(partial(compute, "pow")),
    "math.fma": _fused_multiply_add,
    "math.roundeven": partial(compute, "round"),
    "math.round": _round_away,
    "math.copysign": _copy_sign,
    "math.cbrt": lambda x: cast(cube_root(cast(x, x.dtype.compute), compute), x.dtype),
}


def _change_signedness(x: Scalar, dtype: DType) -> Scalar:
    if not (x.dtype.is_integer and dtype.is_integer and x.dtype.bits == dtype.bits):
        raise UnsupportedError(f"it may change the signedness of an integer, but not {x.dtype} to {dtype}")
    return cast(x, dtype)


CASTS: dict[str, Callable[[Scalar, DType], Scalar]] = {
    **dict.fromkeys(("arith.extsi", "arith.index_cast", "arith.sitofp"), lambda x, to: truncate(signed(x), to)),
    **dict.fromkeys(("arith.extui", "arith.index_castui", "arith.uitofp"), lambda x, to: truncate(unsigned(x), to)),
    **dict.fromkeys(("arith.extf", "arith.truncf", "arith.fptosi", "arith.trunci"), truncate),
    "arith.fptoui": lambda x, to: truncate(cast(x, integer_type(to.bits, signed=False)), to),
    "arith.bitcast": bitcast,
    "builtin.unrealized_conversion_cast": _change_signedness,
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
    if dtype is BOOL and name != "select":
        return _reading(signed, name)(*operands)
    return compute(name, *operands)


# The predicates of arith.cmpi and arith.cmpf, in the order of their numbers.
_INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)


def _ordered(relation: str, a: Scalar, b: Scalar) -> Scalar:
    if relation in ("gt", "ge"):
        return compute(relation.replace("g", "l"), b, a)
    return compute(relation, a, b)


def compare_integers(predicate: int, a: Scalar, b: Scalar) -> Scalar:
    name = _INTEGER_PREDICATES[predicate]
    read = unsigned if name.startswith("u") else signed
    return _ordered(name[-2:], read(a), read(b))


def compare_floats(predicate: int, a: Scalar, b: Scalar) -> Scalar:
    """With a NaN, an ordered predicate is false and an unordered one true. Our own `ne` is the only unordered one."""
    name = _FLOAT_PREDICATES[predicate]
    match name:
        case "false":
            return FALSE
        case "true":
            return TRUE
        case "uno":
            return _either_nan(a, b)
        case "ord":
            return compute("not", _either_nan(a, b))
        case "une":
            return compute("ne", a, b)
        case "one":
            return compute("and", compute("ne", a, b), compute("not", _either_nan(a, b)))
    holds = _ordered(name[1:], a, b)
    return compute("or", holds, _either_nan(a, b)) if name.startswith("u") else holds


def constant_array(value: Any, dtype: DType) -> Array:
    """A scalar or dense attribute. Integers are taken by their bits, so that 255 : i8 is -1."""
    if hasattr(value, "get_values"):
        numbers = value.get_values()
        shape = value.get_shape()
    elif hasattr(getattr(value, "value", None), "data"):
        numbers = [value.value.data]
        shape = ()
    else:
        raise UnsupportedError(f"constants written as {value.name} are not supported")
    wide = np.array(numbers, np.float64) if dtype.is_float else np.array([n % (1 << 64) for n in numbers], np.uint64)
    return wide.astype(dtype.numpy).reshape(shape)
