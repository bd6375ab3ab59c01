"""Identities of arithmetic. Each holds for NaN, the infinities and both zeros."""

import math

import numpy as np

from planish import operators as ops
from planish.base.dtypes import BOOL, DType
from planish.ir.graph import Value
from planish.rewrite.engine import rule
from planish.rewrite.matching import number


@rule("mul", commutative=True)
def drop_factor_of_one(y: Value, x: Value, factor: Value) -> Value | None:
    """x * 1  ->  x"""
    return x if number(factor) == 1 else None


@rule("add", commutative=True)
def drop_added_zero(y: Value, x: Value, term: Value) -> Value | None:
    """x + 0  ->  x for integers. For floats only -0 will do, since -0 + 0 is 0."""
    zero = number(term)
    return x if zero == 0 and (not x.dtype.is_float or math.copysign(1, zero) < 0) else None


@rule("sub")
def drop_subtracted_zero(y: Value, x: Value, term: Value) -> Value | None:
    """x - 0  ->  x"""
    zero = number(term)
    return x if zero == 0 and math.copysign(1, zero) > 0 else None


@rule("div")
def multiply_by_exact_reciprocal(y: Value, x: Value, divisor: Value) -> Value | None:
    """x / 2^n  ->  x * 2^-n"""
    value = number(divisor)
    if value == 1:
        return x
    if not value or not x.dtype.is_float:
        return None
    is_power_of_two = abs(math.frexp(value)[0]) == 0.5
    return x * (1 / value) if is_power_of_two and 2**-14 <= abs(value) <= 2**14 else None


@rule("neg")
def cancel_negations(y: Value, x: Value) -> Value | None:
    """-(-x)  ->  x"""
    return x.source if x.operands("neg") else None


@rule("pow")
def multiply_out_power(y: Value, x: Value, exponent: Value) -> Value | None:
    """x^n  ->  products, a reciprocal or a square root, for small constant n"""
    n = number(exponent)
    if n == 1:
        return x
    if n == 2:
        return x * x
    if n == 3:
        return x * x * x
    if n == 4:
        square = x * x
        return square * square
    if n == -1 and x.dtype.is_float:
        return 1 / x
    if n in (0.5, -0.5):
        # Unlike a root, a power is 0 at -0, and infinite at -inf.
        base = ops.where(ops.equal(x, -math.inf), math.inf, x + 0.0)
        return ops.elementwise("sqrt" if n == 0.5 else "rsqrt", base)
    return None


@rule("select")
def choose_known_side(y: Value, condition: Value, if_true: Value, if_false: Value) -> Value | None:
    """where(true, a, b)  ->  a, and where(c, a, a)  ->  a"""
    known = True if if_true is if_false else number(condition)
    if known is None:
        return None
    return ops.broadcast_to(if_true if known else if_false, y.shape)


def _holds_all_of(wide: DType, narrow: DType) -> bool:
    if narrow.is_float:
        return wide.is_float and wide.bits > narrow.bits
    if wide.is_float:
        return narrow.highest <= {"bf16": 2**8, "f16": 2**11, "f32": 2**24, "f64": 2**53}[wide.name]
    return wide is not BOOL and bool(np.can_cast(narrow.numpy, wide.numpy))


@rule("cast")
def skip_lossless_cast(y: Value, x: Value) -> Value | None:
    """cast(cast(x, wider), t)  ->  cast(x, t)"""
    if not x.operands("cast") or not _holds_all_of(x.dtype, x.source.dtype):
        return None
    # From a float an integer saturates, and from an integer it wraps.
    changes_overflow = x.dtype.is_float and y.dtype.is_integer and not _holds_all_of(y.dtype, x.source.dtype)
    return None if changes_overflow and not x.source.dtype.is_float else ops.rounding_cast(x.source, y.dtype)
