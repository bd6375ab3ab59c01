"""The transcendental functions, as polynomials on vectors of f32 or f64. docs/numerics.md states their errors."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from planish.base.dtypes import F32, F64, DType, integer_type
from planish.base.errors import UnsupportedError
from planish.codegen.builder import Builder
from planish.codegen.coefficients import POLYNOMIALS
from planish.codegen.large_angles import reduce_large_angles
from planish.ir.kernel import Reg

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068001")
_LOG10_2_HIGH = 1233 / 4096  # so few bits that its product with an exponent is exact
_LOG10_2_LOW = float(Fraction("0.301029995663981195213738894724493026768") - Fraction(_LOG10_2_HIGH))


def _pieces(value: Fraction, dtype: DType, count: int) -> list[float]:
    """Numbers of this type that add up to `value`, far more exactly than one could."""
    found: list[float] = []
    for _ in range(count):
        found.append(float(dtype.numpy.type(float(value))))
        value -= Fraction(found[-1])
    return found


class Maths:
    """Each public method emits the scalar function of its name."""

    def __init__(self, b: Builder, dtype: DType) -> None:
        self.b = b
        self.dtype = dtype
        self.integer = integer_type(dtype.bits)
        self.is_single = dtype is F32
        self.fraction_bits = 23 if self.is_single else 52
        self.bias = 127 if self.is_single else 1023
        self.shifter = 1.5 * 2.0**self.fraction_bits  # adding it rounds to an integer, left in the low bits

    def _polynomial(self, name: str, x: Reg) -> Reg:
        *rest, highest = POLYNOMIALS[name, self.dtype.bits]
        total = self.b.constant(highest, self.dtype)
        for coefficient in reversed(rest):
            total = self.b.fma(total, x, coefficient)
        return total

    def _odd(self, name: str, x: Reg) -> Reg:
        square = x * x
        return x * self.b.fma(square, self._polynomial(name, square), 1)

    def _bits(self, x: Reg) -> Reg:
        return self.b.bitcast(x, self.integer)

    def _bits_of(self, number: float) -> int:
        return int(np.array(number, self.dtype.numpy).view(self.integer.numpy))

    def _flip_sign(self, x: Reg, bits: Reg) -> Reg:
        return self.b.bitcast(self._bits(x) ^ bits, self.dtype)

    def _with_sign(self, magnitude: Reg, source: Reg) -> Reg:
        return self._flip_sign(magnitude, self._bits(source) & int(self.integer.lowest))

    def _clamp(self, x: Reg, low: float | None, high: float | None) -> Reg:
        """Keeps a NaN."""
        x = x if low is None else self.b.op("max", low, x)
        return x if high is None else self.b.op("min", high, x)

    def _power_of_two(self, biased: Reg) -> Reg:
        return self.b.bitcast(biased << self.fraction_bits, self.dtype)

    def _split_exponential(self, x: Reg) -> tuple[Reg, Reg]:
        """(n, r) such that x = n ln 2 + r, where n comes with the exponent's bias in its low bits."""
        shifted = self.b.fma(x, 1 / math.log(2), self.shifter + self.bias)
        n = shifted - (self.shifter + self.bias)
        for piece in _pieces(_LN2, self.dtype, 2):
            x = self.b.fma(n, -piece, x)
        return self._bits(shifted), x

    def _exp_near_zero(self, r: Reg) -> Reg:
        return self.b.fma(self.b.fma(self._polynomial("exp", r), r, 1), r, 1)

    def _scaled(self, x: Reg, exponent: Reg) -> Reg:
        """Two factors, since one power of two may be out of range where the result is not."""
        half = exponent >> 1
        return x * self._power_of_two(half + self.bias) * self._power_of_two(exponent - half + self.bias)

    def exp2(self, x: Reg) -> Reg:
        """Exact at whole numbers."""
        b = self.b
        x = self._clamp(x, -(self.bias + self.fraction_bits + 2), self.bias + 2)
        n = b.op("round", x)
        exponent = b.cast(b.cast(b.select(n.equals(n), n, 0), integer_type(32)), self.integer)
        return self._scaled(self._exp_near_zero((x - n) * math.log(2)), exponent)

    def exp(self, x: Reg) -> Reg:
        low, high = (-105, 90) if self.is_single else (-747, 711)  # past these, the result is 0 or infinite
        biased, r = self._split_exponential(self._clamp(x, low, high))
        # Two factors, since 2^n alone may be out of range where the result is not.
        doubled = biased + (self.bias - self._bits_of(self.shifter))
        half = doubled >> 1
        return self._exp_near_zero(r) * self._power_of_two(half) * self._power_of_two(doubled - half)

    def exp_of_nonpositive(self, x: Reg) -> Reg:
        """Cheaper, and gives 0 in place of most subnormal results: for weights that are summed with a 1."""
        biased, r = self._split_exponential(self._clamp(x, -self.bias * math.log(2), None))
        return self._exp_near_zero(r) * self._power_of_two(biased)

    def weight(self, x: Reg) -> Reg:
        """exp(x) for x <= 0, within 2e-7 of it: the cheapest, for a softmax, whose largest weight is 1."""
        b = self.b
        x = self._clamp(x, -self.bias * math.log(2), None)
        shifted = b.fma(x, 1 / math.log(2), self.shifter + self.bias)
        f = b.fma(x, 1 / math.log(2), (self.shifter + self.bias) - shifted)
        return b.fma(self._polynomial("exp2", f), f, 1) * self._power_of_two(self._bits(shifted))

    def _expm1_of_moderate(self, x: Reg) -> Reg:
        biased, r = self._split_exponential(x)
        scale = self._power_of_two(biased)
        return self.b.fma(scale, self.b.fma(r * r, self._polynomial("exp", r), r), scale - 1)

    def expm1(self, x: Reg) -> Reg:
        moderate = self.b.select(x.equals(0), x, self._expm1_of_moderate(self._clamp(x, -40, 40)))
        return self.b.select(x > 40, self.exp(x), moderate)

    def _split_logarithm(self, x: Reg) -> tuple[Reg, Reg, Reg]:
        """(n, f, correction) such that log x = n ln 2 + f + correction. The last two are 0 for a power of two."""
        b = self.b
        spare = self.fraction_bits + 1
        subnormal = x < 2.0 ** (1 - self.bias)
        bits = self._bits(b.select(subnormal, x * 2.0**spare, x))
        exponent = (bits - self._bits_of(math.sqrt(0.5))) >> self.fraction_bits
        f = b.bitcast(bits - (exponent << self.fraction_bits), self.dtype) - 1
        n = b.cast(b.cast(exponent, integer_type(32)), self.dtype)
        n = b.select(subnormal, n - spare, n)
        # log(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2s = f - sf.
        s = f / (f + 2)
        return n, f, s * b.fma(2 * s * s, self._polynomial("atanh", s * s), -f)

    def _with_limits_of_logarithm(self, x: Reg, found: Reg) -> Reg:
        b = self.b
        found = b.select(x < math.inf, found, x)
        return b.select(x <= 0, b.select(x.equals(0), b.constant(-math.inf, self.dtype), math.nan), found)

    def log(self, x: Reg) -> Reg:
        n, f, correction = self._split_logarithm(x)
        high, low = _pieces(_LN2, self.dtype, 2)
        return self._with_limits_of_logarithm(x, self.b.fma(n, high, f + self.b.fma(n, low, correction)))

    def log2(self, x: Reg) -> Reg:
        """Exact at powers of two."""
        n, f, correction = self._split_logarithm(x)
        return self._with_limits_of_logarithm(x, self.b.fma(f + correction, 1 / math.log(2), n))

    def log10(self, x: Reg) -> Reg:
        """Whole at the floats nearest to powers of ten, since only the last addition rounds by much."""
        n, f, correction = self._split_logarithm(x)
        small = self.b.fma(n, _LOG10_2_LOW, (f + correction) * math.log10(math.e))
        return self._with_limits_of_logarithm(x, self.b.fma(n, _LOG10_2_HIGH, small))

    def log1p(self, x: Reg) -> Reg:
        u = x + 1
        corrected = self.log(u) + (x - (u - 1)) / u
        return self.b.select(u.equals(1), x, self.b.select((u > 0) & (u < math.inf), corrected, self.log(u)))

    def _sine(self, x: Reg, quarter_turns: int) -> Reg:
        b = self.b
        shifted = b.fma(x, 1 / math.pi, 0.5) + self.shifter if quarter_turns else b.fma(x, 1 / math.pi, self.shifter)
        n = shifted - self.shifter - 0.5 if quarter_turns else shifted - self.shifter
        r = x
        for piece in _pieces(_PI, self.dtype, 3):
            r = b.fma(n, -piece, r)
        r = self._flip_sign(r, self._bits(shifted) << (self.dtype.bits - 1))
        large = abs(x) > (2.0**17 if self.is_single else 2.0**40)
        return self._odd("sin", reduce_large_angles(b, x, r, large, quarter_turns))

    def sin(self, x: Reg) -> Reg:
        return self.b.select(x.equals(0), x, self._sine(x, 0))

    def sin_squared(self, x: Reg) -> Reg:
        sine = self._sine(x, 0)
        return sine * sine

    def cos(self, x: Reg) -> Reg:
        return self._clamp(self._sine(x, 1), -1, 1)

    def tan(self, x: Reg) -> Reg:
        return self.sin(x) / self.cos(x)

    def atan(self, x: Reg) -> Reg:
        b = self.b
        a = abs(x)
        middle = a > math.tan(math.pi / 8)
        far = a > math.tan(3 * math.pi / 8)
        numerator = b.select(far, -1, b.select(middle, a - 1, a))
        denominator = b.select(far, a, b.select(middle, a + 1, 1))
        small = self._odd("atan", numerator / denominator)
        eighths = b.select(far, 2, b.select(middle, b.constant(1, self.dtype), 0))
        high, low = _pieces(_PI / 4, self.dtype, 2)
        return self._with_sign(b.fma(eighths, high, b.fma(eighths, low, small)), x)

    def asin(self, x: Reg) -> Reg:
        return self.atan(x / self.b.op("sqrt", self.b.fma(-x, x, 1)))

    def acos(self, x: Reg) -> Reg:
        return 2 * self.atan(self.b.op("sqrt", (1 - x) / (1 + x)))

    def _half_exp(self, a: Reg) -> Reg:
        root = self.exp(a * 0.5)
        return root * 0.5 * root

    def sinh(self, x: Reg) -> Reg:
        t = self._expm1_of_moderate(self._clamp(abs(x), None, 40))
        return self._with_sign(self.b.select(abs(x) > 40, self._half_exp(abs(x)), (t + t / (t + 1)) * 0.5), x)

    def cosh(self, x: Reg) -> Reg:
        half = self.b.select(abs(x) > 40, self._half_exp(abs(x)), self.exp(abs(x)) * 0.5)
        return half + 0.25 / half

    def tanh(self, x: Reg) -> Reg:
        t = self._expm1_of_moderate(self._clamp(abs(x) * 2, None, 40))
        return self._with_sign(t / (t + 2), x)

    def sigmoid(self, x: Reg) -> Reg:
        e = self.exp_of_nonpositive(-abs(x))
        return self.b.select(x < 0, e, 1) / (e + 1)

    def _log_of_twice_if_huge(self, a: Reg, less_one: Reg) -> Reg:
        huge = a > 2.0**30
        found = self.log1p(self.b.select(huge, a, less_one))
        return self.b.select(huge, self.log(a) + math.log(2), found)

    def asinh(self, x: Reg) -> Reg:
        a = abs(x)
        less_one = a + a * a / (self.b.op("sqrt", self.b.fma(a, a, 1)) + 1)
        return self._with_sign(self._log_of_twice_if_huge(a, less_one), x)

    def acosh(self, x: Reg) -> Reg:
        t = x - 1
        is_undefined = x < 1
        less_one = t + self.b.op("sqrt", self.b.fma(t, t, 2 * t))
        return self.b.select(is_undefined, math.nan, self._log_of_twice_if_huge(x, less_one))

    def atanh(self, x: Reg) -> Reg:
        a = abs(x)
        return self._with_sign(self.log1p(2 * a / (1 - a)) * 0.5, x)

    def erf(self, x: Reg) -> Reg:
        past_one = self._clamp(abs(x) - 1, None, 3 if self.is_single else 5)
        far = self._with_sign(1 - self.exp_of_nonpositive(self._polynomial("log_erfc", past_one)), x)
        return self.b.select(abs(x) < 1, self.b.fma(x, self._polynomial("erf", x * x), x), far)

    def normal_cdf(self, x: Reg) -> Reg:
        if not self.is_single:
            return self.b.fma(self.erf(x * math.sqrt(0.5)), 0.5, 0.5)
        b = self.b
        t = self._clamp(abs(x), None, 14)
        exponent = self._clamp(b.fma(t, self._polynomial("log2_tail", t), -1), -self.bias, None)
        shifted = exponent + (self.shifter + self.bias)
        f = exponent - (shifted - (self.shifter + self.bias))
        tail = b.fma(self._polynomial("exp2", f), f, 1) * self._power_of_two(self._bits(shifted))
        return b.select(x < 0, tail, 1 - tail)

    def rsqrt(self, x: Reg) -> Reg:
        return 1 / self.b.op("sqrt", x)

    def pow(self, x: Reg, y: Reg) -> Reg:
        b = self.b
        wide = Maths(self.b, F64)
        magnitude = b.cast(wide.exp2(b.cast(y, F64) * wide.log2(b.cast(abs(x), F64))), self.dtype)
        whole = b.op("trunc", y).equals(y)
        if not self.is_single:
            # With no wider type to round from, results that people expect exactly are multiplied out.
            product = self._small_power(abs(x), abs(y))
            is_exact = whole & (abs(y) < 64) & ((y >= 0) | ((product > 1e-300) & (product < 1e300)))
            magnitude = b.select(is_exact, b.select(y < 0, 1 / product, product), magnitude)
            magnitude = b.select(y.equals(0.5), b.op("sqrt", abs(x)), magnitude)
        magnitude = b.select(y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf)), 1, magnitude)
        found = b.select(whole & b.op("trunc", y * 0.5).differs(y * 0.5), self._with_sign(magnitude, x), magnitude)
        return b.select((x < 0) & (x > -math.inf) & ~whole, math.nan, found)

    def _small_power(self, x: Reg, y: Reg) -> Reg:
        bits = self._bits(y + self.shifter)
        found = self.b.constant(1, self.dtype)
        for bit in range(6):
            found = self.b.select((bits & 1 << bit).differs(0), found * x, found)
            x = x * x
        return found

    def rem(self, x: Reg, y: Reg) -> Reg:
        """Exact: each round takes off a multiple whose quotient has few enough bits."""
        b = self.b
        lanes = max(x.lanes, y.lanes)
        step = 2.0 ** (self.fraction_bits - 3)
        valid = (abs(x) < math.inf) & (abs(y) > 0)
        left = b.variable(b.select(valid, abs(x), math.nan))
        with b.forever():
            r = left.get()
            b.leave_if(~b.any(r >= abs(y)))
            divisor = b.variable(abs(y), lanes=lanes)
            with b.forever():
                scaled = divisor.get() * step
                b.leave_if(~b.any(scaled < r))
                divisor.set(b.select(scaled < r, scaled, divisor.get()))
            less = b.fma(-b.op("trunc", r / divisor.get()), divisor.get(), r)
            left.set(b.select(r >= abs(y), b.select(less < 0, less + divisor.get(), less), r))
        return self._with_sign(abs(left.get()), x)


def transcendental(b: Builder, name: str, dtype: DType) -> Callable[..., Reg]:
    """What emits a function of floats: the method of `Maths` that has its name."""
    if not hasattr(Maths, name):
        raise UnsupportedError(f"there is no code for '{name}' of {dtype}: give `Maths` a method of that name")
    return getattr(Maths(b, dtype), name)
