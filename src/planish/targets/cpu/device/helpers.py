"""What LLVM takes for granted from a runtime library, in kernel IR. A device lists those it needs, by its own names."""

from planish.base.dtypes import BOOL, F32, I32, U8, U32, U64, DType, integer_type
from planish.codegen.builder import Builder
from planish.ir.kernel import POINTER, Function, Reg


def _builder(parameters: list[DType], returns: DType) -> Builder:
    return Builder("helper", parameters, returns)


def memcpy() -> Function:
    b = _builder([POINTER, POINTER, I32], POINTER)
    target, source, size = b.parameters
    with b.forever() as at:
        b.leave_if(b.cast(at, I32).equals(size))
        b.store(target, at, b.load(source, at, U8, changing=True))
    b.finish(target)
    return b.function


def memset() -> Function:
    b = _builder([POINTER, I32, I32], POINTER)
    target, value, size = b.parameters
    with b.forever() as at:
        b.leave_if(b.cast(at, I32).equals(size))
        b.store(target, at, b.cast(value, U8))
    b.finish(target)
    return b.function


def long_division(b: Builder, x: Reg, y: Reg) -> tuple[Reg, Reg]:
    """The quotient and the remainder, rounded toward zero, one bit at a time."""
    dtype = x.dtype
    if dtype.is_signed:
        unsigned = integer_type(dtype.bits, signed=False)
        parts = long_division(b, b.bitcast(abs(x), unsigned), b.bitcast(abs(y), unsigned))
        whole, left = (b.bitcast(part, dtype) for part in parts)
        return b.select((x ^ y) < 0, -whole, whole), b.select(x < 0, -left, left)
    quotient = b.variable(x)
    remainder = b.variable(0, dtype)
    with b.loop(dtype.bits):
        overflows = (remainder.get() >> (dtype.bits - 1)).differs(0)
        shifted = remainder.get() << 1 | quotient.get() >> (dtype.bits - 1)
        fits = overflows | (shifted >= y)
        remainder.set(b.select(fits, shifted - y, shifted))
        quotient.set(quotient.get() << 1 | b.cast(fits, dtype))
    return quotient.get(), remainder.get()


def divide(dtype: DType, *, remainder: bool = False) -> Function:
    b = _builder([dtype, dtype], dtype)
    b.finish(long_division(b, *b.parameters)[remainder])
    return b.function


def leading_zeros(b: Builder, x: Reg) -> Reg:

    return b.call(f"llvm.ctlz.i{x.dtype.bits}", x, b.constant(False, BOOL), returns=x.dtype)


def f32_of_long(b: Builder, x: Reg) -> Reg:
    """Of an i64 or a u64. The bits that do not fit in 32 only say whether there is a tie."""
    magnitude = b.bitcast(abs(x), U64) if x.dtype.is_signed else x
    shift = 32 - leading_zeros(b, b.cast(magnitude >> 32, U32))
    kept = magnitude >> b.cast(shift, U64)
    is_inexact = (kept << b.cast(shift, U64)).differs(magnitude)
    value = b.cast(b.cast(kept, U32) | b.cast(is_inexact, U32), F32) * b.bitcast((shift + 127) << 23, F32)
    return b.select(x < 0, -value, value) if x.dtype.is_signed else value


def long_of_f32(b: Builder, x: Reg, dtype: DType) -> Reg:
    """As an i64 or a u64, which it must fit."""
    high = b.cast(abs(x) * 2.0**-32, U32)
    low = b.cast(abs(x) - b.cast(high, F32) * 2.0**32, U32)
    magnitude = b.bitcast(b.cast(high, U64) << 32 | b.cast(low, U64), dtype)
    return b.select(x < 0, -magnitude, magnitude)


def long_to_f32(dtype: DType) -> Function:
    b = _builder([dtype], F32)
    b.finish(f32_of_long(b, *b.parameters))
    return b.function


def f32_to_long(dtype: DType) -> Function:
    b = _builder([F32], dtype)
    b.finish(long_of_f32(b, b.parameters[0], dtype))
    return b.function


def rounding(name: str, dtype: DType) -> Function:
    """`name` is floor, ceil, trunc or round. Adding a large power of two rounds to the nearest integer."""
    b = _builder([dtype], dtype)
    (x,) = b.parameters
    bits = integer_type(dtype.bits, signed=False)
    large = 2.0**23 if dtype is F32 else 2.0**52
    magnitude = abs(x)
    whole = magnitude + large - large
    if name != "round":
        down = b.select(whole > magnitude, whole - 1, whole)
        up = b.select(whole < magnitude, whole + 1, whole)
        whole = down if name == "trunc" else b.select(x < 0 if name == "floor" else x > 0, up, down)
    signed = b.bitcast(b.bitcast(whole, bits) | b.bitcast(x, bits) & 1 << (dtype.bits - 1), dtype)
    b.finish(b.select(magnitude < large, signed, x))
    return b.function
