"""The functions of floats without a fused multiply-add, f64 or exact division, for compilers that may regroup sums."""

import math
from fractions import Fraction
from functools import cache, partial, reduce
from itertools import pairwise

from planish.base.dtypes import F32, I32, I64, U32, U64
from planish.codegen.coefficients import TURN_BITS
from planish.codegen.functions import apply_function
from planish.codegen.maths import Maths
from planish.ir.kernel import Function, Reg
from planish.targets.gpu.builder import GpuBuilder

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068001")
_SHORT_BITS = 11
_LARGE_ANGLE = 8192.0  # up to here, a count of quarter turns times a short piece of pi is exact


def apply(b: GpuBuilder, name: str, *operands: Reg) -> Reg:
    """Each of these functions is one routine of a shader, however often it is used."""
    dtype = operands[-1].dtype
    if name == "rem" and dtype is F32:
        b.count_steps(256 // 8)  # eight bits of the exponents' difference at a time
    elif name == "pow" and dtype.is_integer:
        b.count_steps(dtype.bits)
    if dtype is not F32 or not hasattr(PortableMaths, name):
        return apply_function(b, name, *operands)
    routine = b.routine(f"{name}_f32", partial(_routine, name, len(operands)))
    return b.pure("call", F32, 1, *operands, callee=routine)


@cache
def _routine(name: str, arity: int) -> Function:
    b = GpuBuilder(f"{name}_f32", [F32] * arity, F32)
    b.finish(getattr(PortableMaths(b, F32), name)(*b.parameters))
    return b.function


def _short_pieces(value: Fraction, count: int) -> list[float]:
    """Numbers that add up to `value`. All but the last have so few bits that their small multiples are exact."""
    found = []
    for _ in range(count - 1):
        fraction, exponent = math.frexp(value)
        found.append(math.ldexp(round(fraction * 2**_SHORT_BITS), exponent - _SHORT_BITS))
        value -= Fraction(found[-1])
    return [*found, float(value)]


def _is_normal(biased_exponent: Reg) -> Reg:
    return (biased_exponent > 0) & (biased_exponent < 255)


class PortableMaths(Maths):
    def _opaque(self, x: Reg) -> Reg:
        return self.b.pure("opaque", F32, 1, x)

    def _less_multiple(self, x: Reg, n: Reg, unit: Fraction, pieces: int) -> Reg:
        for piece in _short_pieces(unit, pieces):
            x = self._opaque(x - n * piece)
        return x

    def _integer(self, whole: Reg) -> Reg:
        return self.b.cast(self.b.select(whole.equals(whole), whole, 0), I32)

    def _unpacked(self, x: Reg) -> tuple[Reg, Reg]:
        """The 24-bit mantissa of a normal number, and its biased exponent."""
        return self._bits(x) & 0x7FFFFF | 0x800000, self._bits(x) >> 23 & 0xFF

    def _packed(self, mantissa: Reg, exponent: Reg) -> Reg:
        """A mantissa that was rounded up to 2^24 carries into the exponent."""
        return self.b.bitcast(((exponent - 1) << 23) + mantissa, F32)

    def div(self, x: Reg, y: Reg) -> Reg:
        """Correctly rounded, since a quotient may be floored into a size or an index.

        The device's own division may be off by 2.5 ulps, so it only gives an estimate. The remainder of that is small,
        and so exact in integers that wrap, and it corrects the estimate.
        """
        b = self.b
        dividend, high = self._unpacked(x)
        divisor, low = self._unpacked(y)
        is_less = b.cast(dividend < divisor, I32)
        dividend = dividend << is_less
        exponent = high - low - is_less + self.bias

        def remainder(quotient: Reg) -> Reg:
            return (dividend << 23) - quotient * divisor

        inverse = 1 / b.cast(divisor, F32)
        quotient = b.cast(b.cast(dividend, F32) * inverse * 2.0**23, I32)
        quotient += b.cast(b.op("round", b.cast(remainder(quotient), F32) * inverse), I32)
        twice = remainder(quotient) * 2  # never a tie
        quotient += b.cast(twice > divisor, I32) - b.cast(twice < -divisor, I32)
        exact = self._flip_sign(self._packed(quotient, exponent), (self._bits(x) ^ self._bits(y)) & -(2**31))
        return b.select(_is_normal(high) & _is_normal(low) & _is_normal(exponent), exact, x / self._opaque(y))

    def sqrt(self, x: Reg) -> Reg:
        """Correctly rounded in the same way: WGSL defines its own as a quotient."""
        b = self.b
        mantissa, exponent = self._unpacked(x)
        mantissa = mantissa << (~exponent & 1)

        def remainder(root: Reg) -> Reg:
            return (mantissa << 23) - root * root

        estimate = b.op("sqrt", b.cast(mantissa, F32) * 2.0**23)
        root = b.cast(estimate, I32)
        root += b.cast(b.op("round", b.cast(remainder(root), F32) / (2 * estimate)), I32)
        root += b.cast(remainder(root) > root, I32) - b.cast(remainder(root) <= -root, I32)
        exact = self._packed(root, (exponent + self.bias) >> 1)
        return b.select(_is_normal(exponent) & (x > 0), exact, b.op("sqrt", self._opaque(x)))

    def _split_exponential(self, x: Reg) -> tuple[Reg, Reg]:
        n = self.b.op("round", x * (1 / math.log(2)))
        return self._integer(n) + (self._bits_of(self.shifter) + self.bias), self._less_multiple(x, n, _LN2, 2)

    def _scaled(self, x: Reg, exponent: Reg) -> Reg:
        """Two factors, since one power of two may be out of range where the result is not."""
        half = exponent >> 1
        return self._opaque(x * self._power_of_two(half + self.bias)) * self._power_of_two(exponent - half + self.bias)

    def exp(self, x: Reg) -> Reg:
        biased, r = self._split_exponential(self._clamp(x, -105, 90))
        return self._scaled(self._exp_near_zero(r), biased - (self._bits_of(self.shifter) + self.bias))

    def log1p(self, x: Reg) -> Reg:
        u = self._opaque(x + 1)
        corrected = self.log(u) + (x - self._opaque(u - 1)) / u
        return self.b.select(u.equals(1), x, self.b.select((u > 0) & (u < math.inf), corrected, self.log(u)))

    def asin(self, x: Reg) -> Reg:
        return self.atan(x / self.b.op("sqrt", self._opaque(1 - x) * self._opaque(1 + x)))

    def normal_cdf(self, x: Reg) -> Reg:
        b = self.b
        t = self._clamp(abs(x), None, 14)
        exponent = self._clamp(b.fma(t, self._polynomial("log2_tail", t), -1), -self.bias, None)
        n = b.op("round", exponent)
        f = exponent - n
        tail = b.fma(self._polynomial("exp2", f), f, 1) * self._power_of_two(self._integer(n) + self.bias)
        return b.select(x < 0, tail, 1 - tail)

    def _sine(self, x: Reg, quarter_turns: int) -> Reg:
        b = self.b
        whole = b.op("round", x * (1 / math.pi) + 0.5 if quarter_turns else x * (1 / math.pi))
        r = self._less_multiple(x, self._opaque(whole - 0.5) if quarter_turns else whole, _PI, 4)
        angle = b.variable(self._flip_sign(r, self._integer(whole) << 31))
        with b.when(abs(x) > _LARGE_ANGLE, rare=True):
            angle.set(self._large_angle(x, quarter_turns))
        return self._odd("sin", angle.get())

    def _large_angle(self, x: Reg, quarter_turns: int) -> Reg:
        """As `codegen.large_angles`, in words of 32 bits."""
        b = self.b
        bits = self.b.bitcast(abs(x), U32)
        table = [word >> shift & 0xFFFFFFFF for word in TURN_BITS[:5] for shift in (32, 0)][1:]
        start = (bits >> 23) - (150 - 32)

        def word(n: int) -> Reg:
            options = [b.constant(value, U32) for value in table[n : n + 5]]
            return reduce(lambda found, at: b.select((start >> 5).equals(at), options[at], found), range(5), options[0])

        mantissa = b.cast(bits & 0x7FFFFF | 0x800000, U64)
        shift = start & 31
        words = (high << shift | low >> 1 >> (31 - shift) for high, low in pairwise(map(word, range(4))))
        first, second, third = (mantissa * b.cast(part, U64) for part in words)
        turns = (first << 32) + second + (third >> 32) + (quarter_turns << 62)
        angle = b.cast(b.bitcast(turns << 1, I64), F32) * (math.pi * 2.0**-64)
        negated = (b.bitcast(turns + 2**62, I64) < 0) ^ (False if quarter_turns else x < 0)
        return b.select(abs(x) < math.inf, b.select(negated, -angle, angle), math.nan)

    def pow(self, x: Reg, y: Reg) -> Reg:
        b = self.b
        a = abs(x)
        whole = b.op("trunc", y).equals(y)
        is_moderate = (a >= 2.0**-126) & (a < math.inf) & (abs(y) < 1024)
        magnitude = b.select(is_moderate, self._moderate_power(a, y), self.exp(y * self.log(a)))
        # With no wider type to round from, results that people expect exactly are multiplied out.
        bits = self._integer(self._clamp(abs(y), None, 32))
        product = b.constant(1, F32)
        factor = a
        for bit in range(5):
            product = b.select((bits & 1 << bit).differs(0), product * factor, product)
            factor = factor * factor
        is_exact = whole & (abs(y) < 32) & ((y > 0) | ((product > 1e-37) & (product < 1e37)))
        magnitude = b.select(is_exact, b.select(y < 0, self.div(b.constant(1, F32), product), product), magnitude)
        magnitude = b.select(y.equals(0.5), self.sqrt(a), magnitude)
        magnitude = b.select(y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf)), 1, magnitude)
        found = b.select(whole & b.op("trunc", y * 0.5).differs(y * 0.5), self._with_sign(magnitude, x), magnitude)
        return b.select((x < 0) & (x > -math.inf) & ~whole, math.nan, found)

    def _moderate_power(self, a: Reg, y: Reg) -> Reg:
        """a = 2^e m. The product y e is formed exactly, so only y log m, which is far smaller, is rounded."""
        b = self.b
        exponent = (self._bits(a) - self._bits_of(math.sqrt(0.5))) >> 23
        m = b.bitcast(self._bits(a) - (exponent << 23), F32)
        e = b.cast(exponent, F32)
        high = b.bitcast(self._bits(y) & -4096, F32)
        n = b.op("round", high * e)
        rest = self._opaque(high * e - n) + self._opaque(y - high) * e
        biased, r = self._split_exponential(rest * math.log(2) + y * self.log(m))
        total = biased - (self._bits_of(self.shifter) + self.bias) + self._integer(n)
        return self._scaled(self._exp_near_zero(r), b.op("min", b.op("max", total, -160), 130))

    def rem(self, x: Reg, y: Reg) -> Reg:
        """Exact: long division of the mantissas, eight bits at a time."""
        b = self.b

        def parts(value: Reg) -> tuple[Reg, Reg]:
            exponent = self._bits(abs(value)) >> 23
            mantissa = self._bits(value) & 0x7FFFFF | b.cast(exponent > 0, I32) << 23
            return b.bitcast(mantissa, U32), b.op("max", exponent, 1)

        (dividend, high) = parts(x)
        (divisor, low) = parts(y)
        divisor = b.op("max", divisor, 1)
        left = b.variable(b.op("rem", dividend, divisor))
        gap = b.variable(high - low)
        with b.forever():
            b.leave_if(gap.get() <= 0)
            left.set(b.op("rem", left.get() << b.bitcast(b.op("min", gap.get(), 8), U32), divisor))
            gap.set(gap.get() - 8)
        found = self._with_sign(self._scaled(b.cast(left.get(), F32), low - 150), x)
        return b.select((abs(x) < math.inf) & (abs(y) > 0), b.select(abs(x) < abs(y), x, found), math.nan)
