"""Correctly rounded f32 arithmetic in HVX's integer instructions, and which results need it.

qfloat is a last place off even where a result could be exact. That matters if the result is then rounded to an integer
or compared, as in quantisation. These forms cost about ten times as much, and hold for normal numbers and 0.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from planish.base.dtypes import F32, I32
from planish.ir.kernel import Instruction, Reg
from planish.targets.cpu.hexagon import hvx
from planish.targets.cpu.hexagon.conversions import (
    FRACTION,
    MAGNITUDE,
    ONE,
    SIGN,
    clamped,
    integer_of_float,
    shifted_to_even,
)
from planish.targets.cpu.hexagon.qfloat import QFloatBuilder, bits_of


def _is_step(i: Instruction) -> bool:
    """Whether the least error in a float operand could change its result by much."""
    if i.result is None or not i.operands or i.operands[0].dtype is not F32:
        return False
    if i.op in ("cast", "bitcast"):
        return not i.result.dtype.is_float
    if i.op in ("lt", "le"):
        return not any(x.constant == 0 for x in i.operands)
    return i.op in ("floor", "ceil", "trunc", "round") or (i.op in ("eq", "ne") and i.operands[0] is not i.operands[1])


def feeding_steps(instructions: Sequence[Instruction]) -> set[Reg]:
    """The floats that reach such an instruction, other than through memory or an approximated function."""
    sources: dict[Reg, list[Reg]] = defaultdict(list)
    for i in instructions:
        if i.op == "set":
            sources[i.operands[0]].append(i.operands[1])
        elif i.result is not None and i.op != "call":
            sources[i.result] += i.operands
    pending = [x for i in instructions if _is_step(i) for x in i.operands]
    found: set[Reg] = set()
    while pending:
        x = pending.pop()
        if x not in found and x.dtype.is_float:
            found.add(x)
            pending += sources[x]
    return found


def _parts(b: QFloatBuilder, bits: Reg) -> tuple[Reg, Reg]:
    """The significand, with its leading 1, and the biased exponent."""
    magnitude = bits & MAGNITUDE
    b.refuse((magnitude > 0) & (magnitude <= FRACTION))
    return b.select(magnitude.equals(0), 0, (bits & FRACTION) + 2**23), magnitude >> 23


def _nearest(b: QFloatBuilder, sign: Reg, significand: Reg, exponent: Reg) -> Reg:
    """To significand * 2^(exponent - 157). Its last bit must be set if any below it would be."""
    up = hvx.leading_zeros(b, significand | 1) - 1
    exponent -= up
    is_zero = significand.equals(0)
    b.refuse(~is_zero & ((exponent < 1) | (exponent > 253)))
    return b.select(is_zero, 0, ((exponent - 1) << 23) + shifted_to_even(b, significand << up, 7)) | (sign & SIGN)


def _multiply(b: QFloatBuilder, x: Reg, y: Reg) -> Reg:
    (left, left_exponent), (right, right_exponent) = _parts(b, x), _parts(b, y)
    low, high = hvx.multiply_wide(b, left << 7, right << 7)
    return _nearest(b, x ^ y, b.select(low.equals(0), high, high | 1), left_exponent + right_exponent - 125)


def _add(b: QFloatBuilder, x: Reg, y: Reg) -> Reg:
    if isinstance(y.constant, int) and y.constant == bits_of(1.5 * 2**23):  # the usual way to round to an integer
        magnitude = x & MAGNITUDE
        b.refuse(magnitude >= bits_of(2.0**22))
        whole = shifted_to_even(b, (x & FRACTION) + 2**23, clamped(b, 150 - (magnitude >> 23), 1, 31))
        return b.select(x < 0, y - whole, y + whole)
    is_first = (x & MAGNITUDE) > (y & MAGNITUDE)
    greater = b.select(is_first, x, y)
    large, exponent = _parts(b, greater)
    small, small_exponent = _parts(b, b.select(is_first, y, x))
    gap = b.op("min", exponent - small_exponent, 31)
    aligned = small << 6 >> gap
    aligned = b.select((aligned << gap).equals(small << 6), aligned, aligned | 1)
    total = (large << 6) + b.select((x ^ y) < 0, -aligned, aligned)
    return _nearest(b, b.select(total.equals(0), x & y, greater), total, exponent + 1)


def _divide(b: QFloatBuilder, x: Reg, y: Reg) -> Reg:
    """An estimate from qfloat's reciprocal, which its exact remainder then corrects."""
    (dividend, dividend_exponent), (divisor, divisor_exponent) = _parts(b, x), _parts(b, y)
    b.refuse(divisor.equals(0))
    reciprocal = integer_of_float(b, b.bitcast(b.reciprocal(b.bitcast((y & FRACTION) | ONE, F32)), I32), 30)
    quotient = hvx.multiply_q31(b, dividend << 7, reciprocal) >> 4
    remainder = (dividend << 25) - quotient * divisor
    more = (hvx.multiply_q31(b, remainder, reciprocal) + 2**21) >> 22
    remainder -= more * divisor
    quotient += more + (remainder >> 31)
    significand = (quotient << 1) | b.select(remainder.equals(0), b.constant(0, I32), 1)
    return _nearest(b, x ^ y, significand, dividend_exponent - divisor_exponent + 131)


_OPS: dict[str, Callable[..., Reg]] = {
    "add": _add,
    "sub": lambda b, x, y: _add(b, x, y ^ SIGN),
    "mul": _multiply,
    "div": _divide,
    "fma": lambda b, x, y, z: _add(b, _multiply(b, x, y), z),  # as the model wrote it, with two roundings
}
EXACT_OPS = frozenset(_OPS)


def exactly(b: QFloatBuilder, op: str, *operands: Reg) -> Reg:
    """One of `EXACT_OPS`, on finite registers."""
    found = b.bitcast(_OPS[op](b, *(b.bitcast(x, I32) for x in operands)), F32)
    b.finite.add(found)
    return found
