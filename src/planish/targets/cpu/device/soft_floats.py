"""IEEE arithmetic on f64 in integers, for a processor that has only f32. It rounds to nearest, as hardware does.

Planish's own sines, powers and long sums use a little f64. This is small and exact, not fast: one fused multiply-add
serves for sums and products too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from planish.base.dtypes import BOOL, F32, F64, I32, I64, U32, U64, DType, integer_type
from planish.codegen.builder import Builder
from planish.ir.kernel import Function, Reg
from planish.targets.cpu.device.helpers import leading_zeros, rounding

_FRACTION_BITS = {F32: 23, F64: 52}
_FAR_BELOW = -(1 << 16)  # the exponent that is given to 0


@dataclass(frozen=True)
class _Number:
    """±mantissa * 2 ** exponent. The top bit of the mantissa, a u64, is set unless it is 0."""

    is_negative: Reg
    mantissa: Reg
    exponent: Reg
    is_infinite: Reg
    is_nan: Reg

    @property
    def is_zero(self) -> Reg:
        return self.mantissa.equals(0)


def _limits(dtype: DType) -> tuple[int, int]:
    """The bits of the fraction, and the exponent field of an infinity."""
    fraction = _FRACTION_BITS[dtype]
    return fraction, (1 << (dtype.bits - 1 - fraction)) - 1


def _normalised(b: Builder, mantissa: Reg, exponent: Reg) -> tuple[Reg, Reg]:
    zeros = leading_zeros(b, mantissa)
    return mantissa << (zeros & 63), b.select(mantissa.equals(0), _FAR_BELOW, exponent - b.cast(zeros, I32))


def _unpack(b: Builder, x: Reg) -> _Number:
    fraction, top = _limits(x.dtype)
    bits = b.cast(b.bitcast(x, integer_type(x.dtype.bits, signed=False)), U64)
    field = b.cast(bits >> fraction, I32) & top
    stored = bits & (1 << fraction) - 1
    mantissa = b.select(field.equals(0), stored, stored | 1 << fraction)
    mantissa, exponent = _normalised(b, mantissa, b.op("max", field, 1) - (top // 2 + fraction))
    is_negative = (bits >> (x.dtype.bits - 1)).differs(0)
    is_special = field.equals(top)
    return _Number(is_negative, mantissa, exponent, is_special & stored.equals(0), is_special & stored.differs(0))


def _shift_right(b: Builder, x: Reg, amount: Reg) -> Reg:
    """By any amount from 0. The lowest bit of the result is set if any that were dropped was."""
    places = b.cast(b.op("min", amount, 63), U64)
    return x >> places | b.cast((x >> places << places).differs(x), U64)


def _pack(b: Builder, number: _Number, dtype: DType) -> Reg:
    """Rounds. The mantissa need not be normalised if it is exact."""
    fraction, top = _limits(dtype)
    mantissa, exponent = _normalised(b, number.mantissa, number.exponent)
    field = exponent + (63 + top // 2)
    kept = _shift_right(b, mantissa, 61 - fraction + b.op("max", 1 - field, 0))  # with two bits to round by
    rounded = (kept + 1 + (kept >> 2 & 1)) >> 2
    bits = (b.cast(b.op("min", b.op("max", field, 1), top) - 1, U64) << fraction) + rounded
    infinity = top << fraction
    bits = b.select(number.is_infinite, infinity, b.op("min", bits, infinity))
    bits = b.select(number.is_nan, infinity | 1 << (fraction - 1), bits)
    bits |= b.cast(number.is_negative, U64) << (dtype.bits - 1)
    return b.bitcast(b.cast(bits, integer_type(dtype.bits, signed=False)), dtype)


def _wide_shift_right(b: Builder, high: Reg, low: Reg, amount: Reg) -> tuple[Reg, Reg]:
    """As `_shift_right`, of 128 bits."""
    is_long = amount >= 64
    low = b.select(is_long, high | b.cast(low.differs(0), U64), low)
    high = b.select(is_long, 0, high)
    rest = b.select(is_long, amount - 64, amount)
    places = b.cast(rest & 63, U64)
    return high >> places, _shift_right(b, low, rest) | high << 1 << (63 - places)


def _fused_multiply_add() -> Function:
    b = Builder("helper", [F64] * 3, F64)
    x, y, z = (_unpack(b, parameter) for parameter in b.parameters)
    # Both terms get 128 bits, of which the top two are free for a carry and a sign.
    terms = [
        (b.op("mulhi", x.mantissa >> 1, y.mantissa >> 1), (x.mantissa >> 1) * (y.mantissa >> 1)),
        (z.mantissa >> 2, b.constant(0, U64)),
    ]
    exponents = [x.exponent + y.exponent + 2, z.exponent - 62]
    exponent = b.op("max", *exponents)
    (high, low), (other_high, other_low) = (_wide_shift_right(b, *t, exponent - e) for t, e in zip(terms, exponents))
    is_negative = x.is_negative ^ y.is_negative
    subtracts = is_negative ^ z.is_negative
    other_high, other_low = _negated_if(b, subtracts, other_high, other_low)
    low += other_low
    high += other_high + b.cast(low < other_low, U64)
    flips = (high >> 63).differs(0)
    high, low = _negated_if(b, flips, high, low)
    excess = 64 - b.cast(leading_zeros(b, high), I32)
    mantissa = _wide_shift_right(b, high, low, excess)[1]

    is_infinite = x.is_infinite | y.is_infinite
    is_nan = x.is_nan | y.is_nan | z.is_nan | is_infinite & (x.is_zero | y.is_zero | z.is_infinite & subtracts)
    sign = b.select(mantissa.equals(0), is_negative & z.is_negative, is_negative ^ flips)
    sign = b.select(is_infinite, is_negative, b.select(z.is_infinite, z.is_negative, sign))
    b.finish(_pack(b, _Number(sign, mantissa, exponent + excess, is_infinite | z.is_infinite, is_nan), F64))
    return b.function


def _negated_if(b: Builder, condition: Reg, high: Reg, low: Reg) -> tuple[Reg, Reg]:
    return b.select(condition, ~high + b.cast(low.equals(0), U64), high), b.select(condition, -low, low)


def _binary(emit: Callable[[Builder, Reg, Reg], Reg], returns: DType = F64) -> Function:
    b = Builder("helper", [F64, F64], returns)
    b.finish(emit(b, *b.parameters))
    return b.function


def _fused(b: Builder, *operands: Reg | float) -> Reg:
    """A call, since LLVM would turn its own fma by 1 back into a sum."""
    return b.call("planish_fma", *(b.coerce(operand, F64) for operand in operands), returns=F64)


def _divide(b: Builder, dividend: Reg, divisor: Reg) -> Reg:
    x = _unpack(b, dividend)
    y = _unpack(b, divisor)
    remainder = b.variable(x.mantissa >> 1)
    quotient = b.variable(0, U64)
    with b.loop(60):
        fits = remainder.get() >= y.mantissa >> 1
        remainder.set(b.select(fits, remainder.get() - (y.mantissa >> 1), remainder.get()) << 1)
        quotient.set(quotient.get() << 1 | b.cast(fits, U64))
    mantissa = b.select(y.is_infinite, 0, quotient.get() | b.cast(remainder.get().differs(0), U64))
    is_nan = x.is_nan | y.is_nan | x.is_infinite & y.is_infinite | x.is_zero & y.is_zero
    is_negative = x.is_negative ^ y.is_negative
    number = _Number(is_negative, mantissa, x.exponent - y.exponent - 59, x.is_infinite | y.is_zero, is_nan)
    return _pack(b, number, F64)


def _square_root() -> Function:
    b = Builder("helper", [F64], F64)
    x = _unpack(b, *b.parameters)
    odd = x.exponent & 1
    digits = b.variable(x.mantissa >> b.cast(odd, U64))
    remainder = b.variable(0, U64)
    root = b.variable(0, U64)
    with b.loop(58):
        left = remainder.get() << 2 | digits.get() >> 62
        trial = root.get() << 2 | 1
        remainder.set(b.select(left >= trial, left - trial, left))
        root.set(root.get() << 1 | b.cast(left >= trial, U64))
        digits.set(digits.get() << 2)
    mantissa = root.get() | b.cast(remainder.get().differs(0), U64)
    is_nan = x.is_nan | x.is_negative & ~x.is_zero
    b.finish(_pack(b, _Number(x.is_negative, mantissa, ((x.exponent + odd) >> 1) - 26, x.is_infinite, is_nan), F64))
    return b.function


def _is_unordered(b: Builder, x: Reg, y: Reg) -> Reg:
    first, second = (b.bitcast(value, I64) & (1 << 63) - 1 for value in (x, y))
    return b.op("max", first, second) > 0x7FF << 52


def _compare(unordered: int, b: Builder, x: Reg, y: Reg) -> Reg:
    """-1, 0 or 1; and `unordered` if either is a NaN."""
    bits = [b.bitcast(value, I64) for value in (x, y)]
    first, second = (b.select(each < 0, -(each & (1 << 63) - 1), each) for each in bits)
    return b.select(_is_unordered(b, x, y), unordered, b.cast(first > second, I32) - b.cast(first < second, I32))


def _convert(source: DType, target: DType) -> Function:
    """A float must fit the integer that it becomes."""
    b = Builder("helper", [source], target)
    (x,) = b.parameters
    if source.is_float:
        number = _unpack(b, x)
    else:
        no = b.constant(False, BOOL)
        magnitude = b.cast(abs(b.cast(x, I64)) if source.is_signed else x, U64)
        number = _Number(x < 0, magnitude, b.constant(0, I32), no, no)
    if target.is_float:
        b.finish(_pack(b, number, target))
    else:
        whole = b.select(number.exponent < -63, 0, number.mantissa >> b.cast(-number.exponent & 63, U64))
        b.finish(b.cast(b.select(number.is_negative, -whole, whole), target))
    return b.function


def _as_fma() -> Function:
    b = Builder("helper", [F64] * 3, F64)
    b.finish(_fused(b, *b.parameters))
    return b.function


SOFT_F64: dict[str, Callable[[], Function]] = {
    "planish_fma": _fused_multiply_add,
    "fma": _as_fma,
    "sqrt": _square_root,
    "__adddf3": partial(_binary, lambda b, x, y: _fused(b, x, 1.0, y)),
    "__subdf3": partial(_binary, lambda b, x, y: _fused(b, y, -1.0, x)),
    "__muldf3": partial(_binary, lambda b, x, y: _fused(b, x, y, -0.0)),
    "__divdf3": partial(_binary, _divide),
    "__unorddf2": partial(_binary, lambda b, x, y: b.cast(_is_unordered(b, x, y), I32), I32),
    **{f"__{name}df2": partial(_binary, partial(_compare, 1), I32) for name in ("eq", "ne", "lt", "le")},
    **{f"__{name}df2": partial(_binary, partial(_compare, -1), I32) for name in ("gt", "ge")},
    "__extendsfdf2": partial(_convert, F32, F64),
    "__truncdfsf2": partial(_convert, F64, F32),
    "__floatsidf": partial(_convert, I32, F64),
    "__floatunsidf": partial(_convert, U32, F64),
    "__floatdidf": partial(_convert, I64, F64),
    "__floatundidf": partial(_convert, U64, F64),
    "__fixdfsi": partial(_convert, F64, I32),
    "__fixunsdfsi": partial(_convert, F64, U32),
    "__fixdfdi": partial(_convert, F64, I64),
    "__fixunsdfdi": partial(_convert, F64, U64),
    **{name: partial(rounding, name, F64) for name in ("floor", "ceil", "trunc")},
    "roundeven": partial(rounding, "round", F64),
}
"""By the names that GCC's runtime library and the C library have for them."""
