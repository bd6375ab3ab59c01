"""Functions of single elements that are no primitives, with the special values that C and NumPy give them."""

import math
from collections.abc import Callable
from typing import Any

from planish.base.dtypes import BOOL, integer_type
from planish.ir.graph import Value
from planish.operators.primitives.pointwise import bitcast, cast, elementwise, equal, where, widen
from planish.operators.primitives.views import full


def sign_bit(x: Value) -> Value:
    """Whether x is negative, which -0 is too."""
    if x.dtype.is_float:
        x = bitcast(x, integer_type(x.dtype.bits))
    return x < 0


def copy_sign(magnitude: Value, sign: Value) -> Value:
    return where(sign_bit(magnitude) ^ sign_bit(sign), -magnitude, magnitude)


def is_infinite(x: Value) -> Value:
    return equal(elementwise("abs", x), math.inf) if x.dtype.is_float else full(x.shape, False, BOOL)


def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y), from -pi to pi."""
    rise = elementwise("abs", y)
    run = elementwise("abs", x)
    # Two zeros or two infinities have no quotient.
    acute = where(equal(rise, run), cast(rise > 0, rise.dtype) * (math.pi / 4), elementwise("atan", rise / run))
    return copy_sign(where(sign_bit(x), math.pi - acute, acute), y)


def cube_root(x: Any, apply: Callable[..., Any] = elementwise) -> Any:
    """One step of Newton's method after an estimate. The cube of a whole number gives that number.

    x is a tensor, or a scalar expression if `apply` is `expressions.compute`.
    """
    size = apply("abs", x)
    estimate = apply("exp2", apply("div", apply("log2", size), 3))
    excess = apply("sub", estimate, apply("div", size, apply("mul", estimate, estimate)))
    root = apply("sub", estimate, apply("div", excess, 3))
    whole = apply("round", root)
    cube = apply("mul", apply("mul", whole, whole), whole)
    root = apply("select", apply("eq", cube, size), whole, root)
    signed = apply("select", apply("lt", x, 0), apply("neg", root), root)
    is_ordinary = apply("and", apply("lt", 0, size), apply("lt", size, math.inf))
    return apply("select", is_ordinary, signed, x)


def floor_divide(a: Value, b: Value) -> Value:
    """The quotient, rounded down."""
    remainder = elementwise("rem", a, b)
    is_rounded_up = elementwise("ne", remainder, 0) & elementwise("ne", remainder < 0, b < 0)
    if not a.dtype.is_float:
        return a / b - cast(is_rounded_up, a.dtype)
    # floor(a / b) is wrong where the quotient rounds up to a whole number, as 1 / 0.1 does.
    quotient = elementwise("round", (a - remainder) / b - cast(is_rounded_up, a.dtype))
    return where(equal(b, 0), a / b, quotient)


def round_to(x: Value, decimals: int) -> Value:
    """Rounds floats to so many decimal places, halves to even. With -1 they are rounded to tens."""
    if decimals == 0:
        return elementwise("round", x)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return cast(elementwise("round", widen(x) * scale) / scale, x.dtype)
    return cast(elementwise("round", widen(x) / scale) * scale, x.dtype)
