"""The transcendental functions under qfloat's rounding. docs/hexagon.md states their errors.

The polynomials are the CPU's. Their arguments are reduced in integers, since qfloat has no exact product or sum.
"""

import math
from fractions import Fraction

from planish.base.dtypes import F32, I32
from planish.codegen.maths import Maths
from planish.ir.kernel import Reg
from planish.targets.cpu.hexagon import hvx
from planish.targets.cpu.hexagon.conversions import (
    FRACTION,
    MAGNITUDE,
    ONE,
    SIGN,
    clamped,
    float_of_integer,
    integer_of_float,
    shifted_down,
)
from planish.targets.cpu.hexagon.qfloat import QFloatBuilder, bits_of

VECTOR_FUNCTIONS = frozenset(
    ("exp", "expm1", "log", "log2", "log10", "sin", "sin_squared", "cos", "tanh", "sigmoid", "erf", "normal_cdf")
) | {"rsqrt", "atan"}
"""Those that hold here. The others run on the scalar unit."""

_TURNS = round(2**63 / (2 * Fraction("3.14159265358979323846264338327950288")))  # in a radian, with 63 more bits
_LARGEST_ANGLE = 2.0**30


class QFloatMaths(Maths):
    """For finite arguments. Where a result would not be finite, the builder is told."""

    b: QFloatBuilder

    def __init__(self, b: QFloatBuilder) -> None:
        super().__init__(b, F32)

    def _times_q31(self, x: Reg, factor: int) -> Reg:
        return hvx.multiply_q31(self.b, x, self.b.constant(factor, I32, x.lanes))

    def _split_exponential(self, x: Reg) -> tuple[Reg, Reg]:
        """For |x| < 128, which has 24 bits after the point in a word. The subtraction wraps, to keep 31."""
        b = self.b
        fixed = integer_of_float(b, self._bits(x), 24)
        n = (self._times_q31(fixed, round(2**30 / math.log(2))) + 2**22) >> 23
        ln2 = round(math.log(2) * 2**39)
        rest = (fixed << 7) - n * (ln2 >> 8) - ((n * (ln2 & 0xFF)) >> 8)
        r = b.bitcast(float_of_integer(b, rest, -31, rounds=False), F32)
        return n + self.bias, b.select(n.equals(0), x, r)

    def exp(self, x: Reg) -> Reg:
        """Results below the normal numbers are 0."""
        b = self.b
        b.refuse(x > 88.72)
        biased, r = self._split_exponential(self._clamp(x, -100, 100))
        bits = self._bits(self._exp_near_zero(r)) + ((biased - self.bias) << 23)
        return b.bitcast(b.select((biased < 1) | (bits < 2**23), 0, bits), F32)

    def exp_of_nonpositive(self, x: Reg) -> Reg:
        biased, r = self._split_exponential(self._clamp(x, -100, None))
        bits = self._bits(self._exp_near_zero(r)) + ((biased - self.bias) << 23)
        return self.b.bitcast(self.b.select(bits < 2**23, 0, bits), F32)

    def expm1(self, x: Reg) -> Reg:
        self.b.refuse(x > 88)
        return self.b.select(x.equals(0), x, self._expm1_of_moderate(self._clamp(x, -40, 88)))

    def _split_logarithm(self, x: Reg) -> tuple[Reg, Reg, Reg]:
        b = self.b
        bits = self._bits(x)
        b.refuse(bits < 2**23)
        exponent = (bits - bits_of(math.sqrt(0.5))) >> 23
        above_one = bits - (exponent << 23) - ONE
        f = b.bitcast(float_of_integer(b, b.select(above_one < 0, above_one, above_one << 1), -24, rounds=False), F32)
        n = b.bitcast(float_of_integer(b, exponent, rounds=False), F32)
        s = f / (f + 2)
        return n, f, s * b.fma(2 * s * s, self._polynomial("atanh", s * s), -f)

    def _with_limits_of_logarithm(self, x: Reg, found: Reg) -> Reg:
        return found

    def _sine(self, x: Reg, quarter_turns: int) -> Reg:
        """The angle becomes a fraction of a turn in 32 bits, so whole turns fall off the top."""
        b = self.b
        magnitude = b.magnitude(x)
        b.refuse(magnitude >= bits_of(_LARGEST_ANGLE))
        exponent = magnitude >> 23
        significand = ((magnitude & FRACTION) + 2**23) << 7
        whole = shifted_down(b, significand, clamped(b, 157 - exponent, 0, 31))
        # HVX shifts to the right by a negative amount, and gives 0 for 31 places or more.
        up = exponent - 126
        fraction = hvx.instruction(b, "vaslwv", significand, clamped(b, up, -31, 31)) & MAGNITUDE
        turn = whole * (_TURNS >> 31) + self._times_q31(whole, _TURNS & MAGNITUDE)
        turn += self._times_q31(fraction, (_TURNS + 2**30) >> 31)
        turn += quarter_turns << 30
        sign = (turn + 2**30) & SIGN
        if not quarter_turns:
            sign ^= self._bits(x) & SIGN
        # The product with pi / 4 makes radians, with 30 bits after the point.
        radians = self._times_q31(turn << 1, round(math.pi * 2**29))
        r = b.bitcast(float_of_integer(b, radians, -30, rounds=False) ^ sign, F32)
        return self._odd("sin", r if quarter_turns else b.select(magnitude < bits_of(1.5), x, r))

    def tanh(self, x: Reg) -> Reg:
        return self._clamp(super().tanh(self._clamp(x, -20, 20)), -1, 1)

    def sigmoid(self, x: Reg) -> Reg:
        return self._clamp(super().sigmoid(x), None, 1)

    def normal_cdf(self, x: Reg) -> Reg:
        b = self.b
        t = self._clamp(abs(x), None, 14)
        tail = self.exp_of_nonpositive(b.fma(t, self._polynomial("log2_tail", t), -1) * math.log(2))
        return b.select(x < 0, tail, self._clamp(1 - tail, None, 1))

    def atan(self, x: Reg) -> Reg:
        return super().atan(self._clamp(x, -1e30, 1e30))

    def rsqrt(self, x: Reg) -> Reg:
        return self.b.reciprocal_root(x)
