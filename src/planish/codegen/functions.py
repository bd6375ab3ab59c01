"""The scalar functions and casts of the loop IR, in kernel instructions."""

import math
from collections.abc import Callable

from planish.base.dtypes import BF16, BOOL, F32, I32, I64, U16, U32, DType, integer_type
from planish.codegen.builder import Builder
from planish.codegen.maths import transcendental
from planish.ir.kernel import Reg

_DIRECT = {"add", "sub", "mul", "and", "or", "xor", "eq", "ne", "lt", "le", "neg", "abs"}
_DIRECT |= {"sqrt", "floor", "ceil", "trunc", "round"}


def apply_function(b: Builder, name: str, *operands: Reg) -> Reg:
    """One of the pointwise operators' `FUNCTIONS`, on registers."""
    x = operands[0]
    dtype = operands[-1].dtype
    if name == "select":
        return b.select(*operands)
    if name == "abs" and not (dtype.is_float or dtype.is_signed):
        return x
    if name in _DIRECT or (name == "div" and dtype.is_float):
        return b.op(name, *operands)
    if name in ("min", "max"):
        return extreme(b, name, *operands)
    if name == "not":
        return ~x
    if name == "isnan":
        return x.differs(x)
    if name == "sign":
        return b.select(x > 0, 1, b.select(x < 0, -1, b.select(x.equals(0), 0, x)))
    if dtype.is_float:
        return transcendental(b, name, dtype)(*operands)
    return _OF_INTEGERS[name](b, *operands)


def extreme(b: Builder, name: str, x: Reg, y: Reg) -> Reg:
    """A minimum or maximum that keeps a NaN from either side."""
    if y.constant is not None:
        x, y = y, x
    found = b.op(name, x, y)
    is_number = not x.dtype.is_float or (x.constant is not None and not math.isnan(x.constant))
    return found if is_number else b.select(x.differs(x), x, found)


def _safe_divisor(b: Builder, y: Reg) -> Reg:
    """The processor traps on 0, and on the lowest integer over -1."""
    if y.constant not in (None, 0, -1):
        return y
    traps = y.equals(0) | y.equals(-1) if y.dtype.is_signed else y.equals(0)
    return b.select(traps, 1, y)


def _divide(b: Builder, x: Reg, y: Reg) -> Reg:
    quotient = x / _safe_divisor(b, y)
    by_zero = y.equals(0)
    if y.dtype.is_signed:
        quotient = b.select(y.equals(-1), -x, quotient)
    return b.select(by_zero, 0, quotient)


def _remainder(b: Builder, x: Reg, y: Reg) -> Reg:
    return b.op("rem", x, _safe_divisor(b, y))


def _in_width(b: Builder, amount: Reg) -> Reg:
    return b.bitcast(amount, integer_type(amount.dtype.bits, signed=False)) < amount.dtype.bits


def _shift_left(b: Builder, x: Reg, amount: Reg) -> Reg:
    return b.select(_in_width(b, amount), x << (amount & (x.dtype.bits - 1)), 0)


def _shift_right(b: Builder, x: Reg, amount: Reg) -> Reg:
    emptied = x >> (x.dtype.bits - 1) if x.dtype.is_signed else 0
    return b.select(_in_width(b, amount), x >> (amount & (x.dtype.bits - 1)), emptied)


def _power(b: Builder, x: Reg, y: Reg) -> Reg:
    lanes = max(x.lanes, y.lanes)
    found = b.variable(1, x.dtype, lanes)
    base = b.variable(x, lanes=lanes)
    remaining = b.variable(b.select(y < 0, y & 1, y), lanes=lanes)
    with b.forever():
        bits = remaining.get()
        factor = base.get()
        b.leave_if(~b.any(bits.differs(0)))
        found.set(b.select((bits & 1).differs(0), found.get() * factor, found.get()))
        base.set(factor * factor)
        remaining.set(bits >> 1)
    return b.select((y < 0) & x.differs(1) & x.differs(-1), 0, found.get())


def _multiply_q31(b: Builder, x: Reg, y: Reg) -> Reg:
    return b.cast((b.cast(x, I64) * b.cast(y, I64) + (1 << 30)) >> 31, I32)


def _multiply_add_high(b: Builder, x: Reg, y: Reg, low: Reg, high: Reg) -> Reg:
    """x86 multiplies the even lanes of two vectors to 64 bits. The odd lanes take a second multiplication."""
    lanes = max(each.lanes for each in (x, y, low, high))
    if lanes % 4:
        return b.cast((b.cast(x, I64) * b.cast(y, I64) + b.cast(b.bitcast(low, U32), I64)) >> 32, I32) + high

    def alternate(z: Reg, first: int) -> Reg:
        if z.lanes == 1:
            return b.cast(z, I64)
        moved = b.shuffle(z, z, [lane | 1 for lane in range(lanes)]) if first else z
        return b.bitcast(moved, I64) << 32 >> 32

    def paired(a: Reg, c: Reg, first: int) -> Reg:
        """Every other lane of each, from `first` on, side by side."""
        order = [lane // 2 * 2 + first + lane % 2 * lanes for lane in range(lanes)]
        return b.shuffle(b.splat(a, lanes), b.splat(c, lanes), order)

    totals = (alternate(x, n) * alternate(y, n) + b.bitcast(paired(low, high, n), I64) for n in (0, 1))
    even, odd = (b.bitcast(total, I32) for total in totals)
    return paired(even, odd, 1)


def _shift_right_rounding(b: Builder, x: Reg, amount: Reg) -> Reg:
    """Compares what is shifted out with a half, since adding the half first could overflow."""
    mask = b.op("shl", 1, amount) - 1
    threshold = (mask >> 1) - (x >> 31)
    return (x >> amount) - ((threshold - (x & mask)) >> 31)


_OF_INTEGERS: dict[str, Callable[..., Reg]] = {"div": _divide, "rem": _remainder, "pow": _power}
_OF_INTEGERS |= {"shl": _shift_left, "shr": _shift_right}
_OF_INTEGERS |= {"mul_q31": _multiply_q31, "shr_round": _shift_right_rounding}
_OF_INTEGERS |= {"mul_add_high": _multiply_add_high, "shr_within": lambda b, x, amount: x >> amount}


def convert(b: Builder, x: Reg, dtype: DType) -> Reg:
    """A cast, with the meaning of `operators.primitives.pointwise.convert`."""
    if x.dtype is dtype:
        return x
    if x.dtype.compute is not x.dtype:
        wide = b.bitcast(b.cast(b.bitcast(x, U16), U32) << 16, F32) if x.dtype is BF16 else b.cast(x, F32)
        return convert(b, wide, dtype)
    if dtype is BOOL:
        return x.differs(0)
    if dtype is BF16:
        wide = b.cast(x, F32)
        bits = b.bitcast(wide, U32)
        rounded = b.select(wide.differs(wide), bits >> 16 | 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        return b.bitcast(b.cast(rounded, U16), BF16)
    if x.dtype.is_float and dtype.is_integer:
        x = b.select(x.differs(x), 0, b.op("max", float(dtype.lowest), x))
        if dtype.bits <= 16:
            return b.cast(b.cast(b.op("min", float(dtype.highest), x), integer_type(32)), dtype)
        too_high = x >= float(dtype.highest + 1)
        return b.select(too_high, dtype.highest, b.cast(b.select(too_high, 0, x), dtype))
    return b.cast(b.cast(x, dtype.compute), dtype)
