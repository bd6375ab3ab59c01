"""Exact conversions of floats in integer instructions, for scalars and for registers. Floats are given as bits."""

from planish.base.dtypes import I32, U32
from planish.codegen.builder import Builder
from planish.ir.kernel import Reg
from planish.targets.cpu.hexagon.hvx import leading_zeros

SIGN = -(2**31)
MAGNITUDE = 2**31 - 1
INFINITY = 0x7F800000
FRACTION = 2**23 - 1
ONE = 0x3F800000


def shifted_down(b: Builder, x: Reg, amount: Reg | int) -> Reg:
    """A logical shift of signed words."""
    by = b.bitcast(amount, U32) if isinstance(amount, Reg) else amount
    return b.bitcast(b.bitcast(x, U32) >> by, I32)


def clamped(b: Builder, x: Reg, low: int, high: int) -> Reg:
    return b.op("min", b.op("max", x, low), high)


def shifted_to_even(b: Builder, x: Reg, amount: Reg | int) -> Reg:
    """x / 2^amount to the nearest, ties to even. It needs 0 <= x < 2^31 and 1 <= amount <= 31."""
    half = b.constant(1, I32) << (amount - 1) if isinstance(amount, Reg) else 1 << (amount - 1)
    return shifted_down(b, x + (half - 1) + ((x >> amount) & 1), amount)


def float_of_magnitude(b: Builder, x: Reg, exponent: int = 0, *, rounds: bool = True) -> Reg:
    """An unsigned word times 2^exponent. Unless it `rounds`, it drops all but 24 bits."""
    zeros = leading_zeros(b, x | 1)
    normal = x << zeros
    significand = shifted_down(b, normal, 8)
    if rounds:
        significand += ((normal & 0xFF) + (significand & 1) + 0x7F) >> 8
    return b.select(x.equals(0), 0, (((157 + exponent) - zeros) << 23) + significand)


def float_of_integer(b: Builder, x: Reg, exponent: int = 0, *, rounds: bool = True) -> Reg:
    """The same for a signed word."""
    return float_of_magnitude(b, abs(x), exponent, rounds=rounds) | (x & SIGN)


def integer_of_float(b: Builder, bits: Reg, exponent: int = 0) -> Reg:
    """A float times 2^exponent, rounded towards zero. It must fit a signed or an unsigned word."""
    amount = (158 - exponent) - ((bits & MAGNITUDE) >> 23)
    magnitude = b.select(amount > 31, 0, shifted_down(b, bits << 8 | SIGN, amount & 31))
    return b.select(bits < 0, -magnitude, magnitude)


def whole_float(b: Builder, name: str, bits: Reg) -> Reg:
    """A float that is rounded by floor, ceil, trunc or round."""
    magnitude = bits & MAGNITUDE
    places = clamped(b, 150 - (magnitude >> 23), 0, 23)
    fraction = (b.constant(1, I32) << places) - 1
    if name == "round":
        added = (fraction >> 1) + ((magnitude >> places) & fraction & 1)
        is_one = magnitude > ONE - 2**23
    else:
        is_away = {"floor": bits < 0, "ceil": bits > 0, "trunc": magnitude < 0}[name]
        added = b.select(is_away, fraction, 0)
        is_one = is_away & (magnitude > 0)
    small = b.select(is_one, b.constant(ONE, I32), 0)
    return b.select(magnitude < ONE, small, (magnitude + added) & ~fraction) | (bits & SIGN)


def single_of_half(b: Builder, half: Reg) -> Reg:
    magnitude = half & 0x7FFF
    normal = (magnitude << 13) + ((127 - 15) << 23)
    found = b.select(magnitude < 0x400, float_of_magnitude(b, magnitude, -24, rounds=False), normal)
    return b.select(magnitude < 0x7C00, found, found | INFINITY) | ((half << 16) & SIGN)


def half_of_single(b: Builder, bits: Reg) -> Reg:
    magnitude = bits & MAGNITUDE
    exponent = magnitude >> 23
    is_normal = exponent > 127 - 15
    significand = b.select(is_normal, magnitude - ((127 - 15) << 23), (magnitude & FRACTION) + 2**23)
    found = b.op("min", shifted_to_even(b, significand, clamped(b, 126 - exponent, 13, 31)), 0x7C00)
    return b.select(magnitude > INFINITY, 0x7E00, found) | (shifted_down(b, bits, 16) & 0x8000)
