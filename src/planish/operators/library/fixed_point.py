"""Integer-only arithmetic, rounded as TFLite rounds it.

An i32 in the format Qn has n integer bits and 31 - n fractional ones. Everything here is built on two scalar functions,
`mul_q31` and `shr_round`, which small processors have as instructions.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import I32, I64, U8, U32, Array, DType
from planish.base.errors import ModelError
from planish.ir.graph import Value

ONE = (1 << 31) - 1  # in Q0, as near as it gets


def multiply(a: Any, b: Any) -> Value:
    """The product of Qm and Qn, in Q(m + n)."""
    return ops.elementwise("mul_q31", a, b)


def shift_right(x: Value, amount: Any) -> Value:
    """x / 2 ** amount, with halves away from zero."""
    return x if isinstance(amount, int) and amount == 0 else ops.elementwise("shr_round", x, amount)


def shift_left(x: Value, amount: int) -> Value:
    """x * 2 ** amount, which stops at the ends of the range."""
    limit = ONE >> amount
    return ops.where(x > limit, ONE, ops.where(x < -limit, -ONE - 1, x * (1 << amount)))


def clamp(x: Value, low: int, high: int, dtype: DType) -> Value:
    return ops.cast(ops.minimum(ops.maximum(x, low), high), dtype)


def compact(array: Any, dtype: DType = I32) -> Value:
    """A constant, which is a scalar if all its elements are equal."""
    array = np.asarray(array)
    return ops.constant(array.flat[0] if array.size and (array == array.flat[0]).all() else array, dtype)


@dataclass(frozen=True)
class Multiplier:
    """Real factors, each as mantissa * 2 ** (exponent - 31). The arrays broadcast with what is multiplied."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, factor: Any) -> "Multiplier":
        factor = np.asarray(factor, np.float64)
        if not (np.abs(factor) < 2.0**30).all():
            raise ModelError(f"its scales give the factor {np.abs(factor).max():g}, which fixed point cannot hold")
        fraction, exponent = np.frexp(factor)
        mantissa = (np.sign(fraction) * np.floor(np.abs(fraction) * 2.0**31 + 0.5)).astype(np.int64)
        carries = mantissa == 1 << 31
        mantissa = np.where(carries, 1 << 30, mantissa)
        exponent = exponent + carries
        vanishes = exponent < -31
        return cls(np.where(vanishes, 0, mantissa), np.where(vanishes, 0, exponent).astype(np.int64))

    def times(self, x: Value) -> Value:
        """The product as an i32. An i32 is rounded twice. An i64 is rounded once, but meets a shorter mantissa."""
        if x.dtype is I64:
            if (self.exponent > 14).any():
                raise ModelError("its scales give a factor of more than 2 ** 14, which fixed point cannot hold")
            short = np.minimum((self.mantissa + (1 << 15)) >> 16, 0x7FFF)
            shift = 15 - self.exponent
            rounded = x * compact(short, I64) + compact(1 << (shift - 1), I64)
            return ops.cast(ops.elementwise("shr", rounded, compact(shift, I64)), I32)
        if (self.exponent > 0).any():
            x = x * compact(1 << np.maximum(self.exponent, 0))
        x = multiply(x, compact(self.mantissa))
        return shift_right(x, compact(np.maximum(-self.exponent, 0))) if (self.exponent < 0).any() else x


def divide(total: Value, count: Any) -> Value:
    """The quotient by a positive count, with halves away from zero."""
    count = ops.as_value(count, total.dtype)
    half = count / 2
    return (total + ops.where(total > 0, half, -half)) / count


def look_up(table: Value, x: Value) -> Value:
    """The entry of a table of 256 for each byte of x, read as unsigned."""
    return ops.gather(table, [ops.bitcast(x, U8)])


def every_byte(dtype: DType) -> Value:
    """In the order of a table for `look_up`. A function of this constant folds to its table."""
    return ops.constant(np.arange(256, dtype=np.uint8).view(dtype.numpy))


def _fixed(number: float, integer_bits: int = 0) -> int:
    return round(number * 2 ** (31 - integer_bits))


def exp_of_negative(x: Value, integer_bits: int) -> Value:
    """exp(x) in Q0, for x <= 0: a Taylor series within a quarter, times a factor for each higher bit."""
    quarter = _fixed(0.25, integer_bits)
    within = (x & (quarter - 1)) - quarter
    quarters = within - x
    t = shift_left(within, integer_bits) + _fixed(1 / 8)
    square = multiply(t, t)
    tail = shift_right(multiply(square, square), 2) + multiply(square, t)
    tail = shift_right(multiply(tail, _fixed(1 / 3)) + square, 1)
    centre = _fixed(math.exp(-1 / 8))
    found = multiply(t + tail, centre) + centre
    for power in range(-2, min(integer_bits, 5)):
        has_bit = ops.elementwise("ne", quarters & _fixed(2.0**power, integer_bits), 0)
        found = ops.where(has_bit, multiply(found, _fixed(math.exp(-(2.0**power)))), found)
    if integer_bits > 5:
        found = ops.where(x < _fixed(-32, integer_bits), 0, found)
    return ops.where(ops.equal(x, 0), ONE, found)


def _two_over_one_plus(x: Value) -> Value:
    """2 / (1 + x) in Q2, for x in Q0 and not negative, by three steps of Newton's method."""
    half = ops.elementwise("shr", x, 1) + (1 << 30)
    estimate = multiply(half, _fixed(-32 / 17, 2)) + _fixed(48 / 17, 2)
    for _ in range(3):
        estimate += multiply(estimate, _fixed(1, 2) - multiply(half, estimate)) * 4
    return estimate


def one_over_one_plus(x: Value) -> Value:
    """In Q0, for x in Q0 and not negative."""
    return shift_left(_two_over_one_plus(x), 1)


def sigmoid(x: Value, integer_bits: int) -> Value:
    """In Q0."""
    upper = one_over_one_plus(exp_of_negative(-ops.elementwise("abs", x), integer_bits))
    return ops.where(ops.equal(x, 0), 1 << 30, ops.where(x > 0, upper, ONE - upper))


def tanh(x: Value, integer_bits: int) -> Value:
    """In Q0."""
    power = exp_of_negative(-ops.elementwise("abs", x), integer_bits + 1)
    magnitude = shift_left(_two_over_one_plus(power) - _fixed(1, 2), 2)
    return ops.where(ops.equal(x, 0), 0, ops.where(x < 0, -magnitude, magnitude))


def normalise(x: Value) -> tuple[Value, Value]:
    """A word that is not 0, shifted left until its top bit is set, and by how much."""
    bits = ops.bitcast(x, U32)
    count = ops.constant(0, I32)
    for step in (16, 8, 4, 2, 1):
        has_room = bits < (1 << (32 - step))
        bits = ops.where(has_room, bits * (1 << step), bits)
        count = ops.where(has_room, count + step, count)
    return ops.bitcast(bits, I32), count


def reciprocal(x: Value, integer_bits: int) -> tuple[Value, Value]:
    """1 / x, for a positive x, as a mantissa in Q0 and the amount to shift that right by."""
    shifted, headroom = normalise(x)
    return one_over_one_plus(shifted & ONE), integer_bits - headroom


def softmax(x: Value, scale: float, dtype: DType) -> Value:
    """Along the last axis of bytes that are `scale` apart. The result spreads [0, 1) over the range of `dtype`."""
    integer_bits = 5
    total_bits = 12
    mantissa, exponent = math.frexp(min(scale * 2 ** (31 - integer_bits), ONE))
    if exponent < 0 or mantissa <= 0:
        raise ModelError(f"a softmax cannot take steps of {scale:g}")
    factor = Multiplier.of(mantissa)
    exponent += int(factor.exponent)
    radius = min((2**integer_bits - 1 << 31 - integer_bits) >> exponent, 255)
    scaled = multiply(ops.constant(-np.arange(radius + 1) << exponent, I32), int(factor.mantissa))
    powers = ops.concat([exp_of_negative(scaled, integer_bits), ops.constant(np.zeros(255 - radius), I32)], 0)

    distance = ops.cast(ops.reduce("max", x, -1, keepdims=True), I32) - ops.cast(x, I32)
    power = look_up(powers, ops.cast(distance, U8))
    total = ops.reduce("add", shift_right(power, total_bits), -1, keepdims=True)
    inverse, shift = reciprocal(total, total_bits)
    shift += 31 - dtype.bits
    # With hundreds of equal terms the shift passes 31, and each share rounds to nothing.
    share = shift_right(multiply(ops.where(shift > 31, 0, inverse), power), ops.minimum(shift, 31))
    return clamp(share + int(dtype.lowest), int(dtype.lowest), int(dtype.highest), dtype)


def inverse_root(x: Value) -> tuple[Value, Value]:
    """1 / sqrt(x), for an integer x, as a mantissa in Q0 and the amount to shift that right by."""
    is_large = x >= 1 << 29
    reduced = ops.maximum(ops.where(is_large, x / 4, x), 2)
    pairs = (normalise(reduced)[1] - 1) / 2 - 1
    shift = ops.cast(is_large, I32) + 11 - pairs
    half = shift_right(ops.elementwise("shr", ops.elementwise("shl", reduced, pairs * 2), 1), 1)
    estimate = ops.constant(_fixed(1, 3), I32)
    for _ in range(5):  # Newton's method, in Q3
        cube = shift_left(multiply(multiply(estimate, estimate), estimate), 6)
        estimate = shift_left(multiply(estimate, _fixed(1.5, 3)) - multiply(half, cube), 3)
    mantissa = ops.elementwise("shl", multiply(estimate, _fixed(math.sqrt(0.5))), ops.maximum(-shift, 0))
    return ops.where(x <= 1, ONE, mantissa), ops.where(x <= 1, 0, ops.maximum(shift, 0))


def scaled(x: Value, mantissa: Value, exponent: Value) -> Value:
    """As `Multiplier.times`, for a factor that is computed at run time."""
    product = multiply(ops.elementwise("shl", x, ops.maximum(exponent, 0)), mantissa)
    return ops.where(exponent < -31, 0, shift_right(product, ops.minimum(ops.maximum(-exponent, 0), 31)))
