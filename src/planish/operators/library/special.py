"""Special functions, and functions of a number's bits. The first kind is computed in f64, and rounded once."""

import math
from collections.abc import Sequence

from planish.base.dtypes import F64, I32, I64, DType, integer_type
from planish.ir.graph import Value
from planish.operators.library.arithmetic import copy_sign, is_infinite
from planish.operators.primitives.control import loop
from planish.operators.primitives.pointwise import bitcast, cast, elementwise, equal, maximum, minimum, where
from planish.operators.primitives.reductions import reduce
from planish.operators.primitives.views import broadcast_shape, broadcast_to
from planish.symbolic import Size

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
_STIRLING_FROM = 10  # from here on, those terms give all the digits of an f64
_BESSEL_SERIES_UP_TO = 20


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _log(x: Value) -> Value:
    return elementwise("log", x)


def _erfc(x: Value, result: DType) -> Value:
    """Of an f64, with the digits that `result` holds. The tail is a continued fraction."""
    square = x * x
    terms = 24 if result is F64 else 7
    fraction = square + (2 * terms + 0.5)
    for k in range(terms, 0, -1):
        fraction = square + (2 * k - 1.5) - k * (k - 0.5) / fraction
    tail = x * elementwise("exp", -square) / (fraction * math.sqrt(math.pi))
    return where(x > 30, 0, where(x > 2, tail, 1 - elementwise("erf", x)))


def erfc(x: Value) -> Value:
    """1 - erf(x), with all its digits where that is tiny."""
    return cast(_erfc(cast(x, F64), x.dtype), x.dtype)


def _erf_root(inside: Value, outside: Value, result: DType) -> Value:
    """The y >= 0 with erf(y) = inside and erfc(y) = outside: Winitzki's estimate, and then Halley's method."""
    is_central = inside < 0.5
    logarithm = where(is_central, elementwise("log1p", -inside * inside), _log(outside * (2 - outside)))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    y = elementwise("sqrt", maximum(elementwise("sqrt", middle * middle - logarithm / 0.147) - middle, 0))
    for _ in range(3 if result is F64 else 2):
        excess = where(is_central, elementwise("erf", y) - inside, outside - _erfc(y, result))
        y = y - excess / (elementwise("exp", -y * y) * (2 / math.sqrt(math.pi)) + y * excess)
    return where(equal(outside, 0), math.inf, y)


def erfinv(x: Value) -> Value:
    wide = cast(x, F64)
    size = elementwise("abs", wide)
    return cast(copy_sign(_erf_root(size, 1 - size, x.dtype), wide), x.dtype)


def normal_quantile(p: Value) -> Value:
    """The inverse of the standard normal distribution's CDF."""
    wide = cast(p, F64)
    root = _erf_root(elementwise("abs", 2 * wide - 1), 2 * minimum(wide, 1 - wide), p.dtype) * math.sqrt(2)
    return cast(where(wide < 0.5, -root, root), p.dtype)


def _half_turns(x: Value) -> Value:
    """pi x, less a whole multiple of pi. It is exactly 0 at whole numbers."""
    return (x - elementwise("round", x)) * math.pi


def log_gamma(x: Value) -> Value:
    """log |gamma(x)|, by Stirling's series. Small arguments are moved up first, and negative ones reflected."""
    wide = cast(x, F64)
    size = elementwise("abs", wide)
    is_small = size < _STIRLING_FROM
    z = where(is_small, size + _STIRLING_FROM, size)
    rising = size
    for step in range(1, _STIRLING_FROM):
        rising = rising * (size + step)
    series = _polynomial(1 / (z * z), [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)]) / z
    found = (z - 0.5) * _log(z) - z + math.log(2 * math.pi) / 2 + series - _log(where(is_small, rising, 1))
    found = where(equal(size, 1) | equal(size, 2), 0, found)
    sine = elementwise("abs", elementwise("sin", _half_turns(wide)))
    found = where(wide < 0, math.log(math.pi) - _log(size) - _log(sine) - found, found)
    return cast(where(is_infinite(wide), math.inf, found), x.dtype)


def digamma(x: Value) -> Value:
    """The derivative of `log_gamma`."""
    wide = cast(x, F64)
    start = where(wide < 0, 1 - wide, wide)
    z = start + _STIRLING_FROM
    series = _polynomial(1 / (z * z), [0, *(b / (2 * k + 2) for k, b in enumerate(_BERNOULLI))])
    found = _log(z) - 0.5 / z - series - 1 / start
    for step in range(1, _STIRLING_FROM):
        found = found - 1 / (start + step)
    angle = _half_turns(wide)
    reflected = where(equal(angle, 0), math.nan, found - math.pi / elementwise("tan", angle))
    return cast(where(wide < 0, reflected, found), x.dtype)


def bessel_i(x: Value, order: int, *, scaled: bool = False) -> Value:
    """The modified Bessel function of the first kind, of order 0 or 1. With `scaled`, it is times exp(-|x|)."""
    wide = cast(x, F64)
    size = elementwise("abs", wide)
    near = _polynomial(size * size / 4, [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(38)])
    near = near * size / 2 if order else near
    terms = [1.0]
    for k in range(1, 22):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    far = _polynomial(1 / size, terms) * elementwise("rsqrt", size * (2 * math.pi))
    if scaled:
        near = near * elementwise("exp", -size)
    else:
        far = far * elementwise("exp", size)
    found = where(size <= _BESSEL_SERIES_UP_TO, near, far)
    return cast(copy_sign(found, wide) if order else found, x.dtype)


def _power_of_two(exponent: Value) -> Value:
    return bitcast(elementwise("shl", exponent + 1023, 52), F64)


def frexp(x: Value) -> tuple[Value, Value]:
    """The fraction, from 0.5 up to 1, and the power of two whose product is x."""
    wide = cast(x, F64)
    size = elementwise("abs", wide)
    is_tiny = size < 2.0**-1000
    bits = bitcast(where(is_tiny, wide * 2.0**100, wide), I64)
    exponent = (elementwise("shr", bits, 52) & 0x7FF) - 1022 - cast(is_tiny, I64) * 100
    fraction = bitcast((bits & ~(0x7FF << 52)) | (1022 << 52), F64)
    is_ordinary = (size > 0) & (size < math.inf)
    return cast(where(is_ordinary, fraction, wide), x.dtype), cast(where(is_ordinary, exponent, 0), I32)


def ldexp(x: Value, exponent: Value) -> Value:
    """x times 2 to a whole power, even if that power alone would overflow."""
    exponent = maximum(minimum(cast(exponent, I64), 2200), -2200)
    third = exponent / 3
    return cast(
        cast(x, F64) * _power_of_two(third) * _power_of_two(third) * _power_of_two(exponent - 2 * third), x.dtype
    )


def next_after(x: Value, toward: Value) -> Value:
    """The neighbouring float on that side."""
    integer = integer_type(x.dtype.bits)
    bits = bitcast(x, integer)
    moved = where(equal(x < toward, x > 0), bits + 1, bits - 1)
    moved = where(equal(x, 0), (bitcast(toward, integer) & integer.lowest) | 1, moved)
    found = where(equal(x, toward), toward, bitcast(moved, x.dtype))
    return where(elementwise("isnan", x) | elementwise("isnan", toward), math.nan, found)


def gcd(a: Value, b: Value) -> Value:
    """The greatest common divisor, by Euclid's algorithm."""

    def goes_on(rest: Value) -> Value:
        return reduce("max", ~equal(rest, 0))

    def divide(step: Size, state: list[Value]) -> tuple[list[Value], list[Value]]:
        _, larger, smaller = state
        rest = elementwise("rem", larger, smaller)  # which is 0 for a divisor of 0
        return [goes_on(rest), where(equal(smaller, 0), larger, smaller), rest], []

    shape = broadcast_shape(a.shape, b.shape)
    a, b = (broadcast_to(elementwise("abs", x), shape) for x in (a, b))
    (_, found, _), _ = loop(None, [goes_on(b), a, b], divide, conditional=True)
    return found
