"""The scalar instructions of the kernel IR that Hexagon lacks, and what is known of a scalar's low bits."""

import math

from planish.base.dtypes import F16, F32, F64, I32, I64, U16, DType
from planish.codegen.builder import Builder
from planish.ir.kernel import Function, Instruction, Reg
from planish.targets.cpu.hexagon.conversions import half_of_single, single_of_half
from planish.targets.cpu.hexagon.hvx import BYTES


def emit_scalar(b: Builder, i: Instruction, dtype: DType, *operands: Reg) -> Reg:
    """One that has no effect, with these operands in place of its own."""
    source = operands[0].dtype if operands else dtype
    if i.op == "cast" and source is F16:
        return b.bitcast(single_of_half(b, b.cast(b.bitcast(operands[0], U16), I32)), F32)
    if i.op == "cast" and dtype is F16:
        return b.bitcast(b.cast(half_of_single(b, b.bitcast(operands[0], I32)), U16), F16)
    return b.pure(i.op, dtype, 1, *operands, **i.attributes())  # type: ignore[arg-type]


def square_root() -> Function:
    """Newton's method in f64, which leaves enough bits to round correctly."""
    b = Builder("helper", [F32], F32)
    (x,) = b.parameters
    wide = b.cast(x, F64)
    guess = b.bitcast(0x5FE6EB50C7B537A9 - (b.bitcast(wide, I64) >> 1), F64)
    for _ in range(4):
        guess *= 1.5 - wide * 0.5 * guess * guess
    is_ordinary = (x > 0) & (x < math.inf)
    b.finish(b.select(is_ordinary, b.cast(wide * guess, F32), b.select(x < 0, math.nan, x)))
    return b.function


class Alignments:
    """The greatest power of two, up to a register's bytes, that is known to divide each integer and pointer."""

    def __init__(self) -> None:
        self.known: dict[Reg, int] = {}

    def of(self, x: Reg) -> int:
        if isinstance(x.constant, int):
            return min(x.constant & -x.constant or BYTES, BYTES)
        return self.known.get(x, 1)

    def learn(self, i: Instruction) -> None:
        assert i.result is not None
        given = [self.of(x) for x in i.operands]
        found = 1
        if i.op in ("add", "sub", "min", "max", "neg", "cast", "bitcast"):
            found = min(given)
        elif i.op == "select":
            found = min(given[1:])
        elif i.op == "mul":
            found = given[0] * given[1]
        elif i.op == "address" and i.element:
            found = min(given[0], given[1] * i.element.bytes)
        elif i.op == "array" and i.length > 8:
            found = BYTES
        if not i.result.dtype.is_float:
            self.known[i.result] = min(found, BYTES)
