"""The instructions that the schedules use on these processors, as tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from planish.base.dtypes import F32, I8, I16, I32, I64, U8, U32, Array, DType
from planish.codegen.builder import Builder
from planish.ir.kernel import Reg

POSITIVE_SHIFT = "shr_round_positive"
"""`shr_round` for a result that is clamped at 0 afterwards: a negative x may give anything up to 0."""

_LANES = 4


@dataclass(frozen=True)
class InnerProduct:
    """One step of a sum: it gains `terms` products of neighbouring elements. The first row that fits is used."""

    name: str
    needs: str
    """A feature of the processor."""
    left: DType
    right: DType
    total: DType
    terms: int
    tiles: tuple[tuple[int, int], ...]
    """The rows and columns of sums that fit in the registers."""
    held: int = 0
    """How many operands on the right can stay in registers from one tile to the next."""
    most_unrolled: int = 8
    """Steps."""
    lanes: int = 1
    """So many columns share a register of sums. Then each step has one term."""
    is_frugal: bool = False
    """Whether it serves only where a later row's wider operands would take much memory, or be read just once."""

    @property
    def partial(self) -> DType:
        """What the instruction sums in. An i32 holds 511 products of 16 by 8 bits, more than are ever unrolled."""
        return I32 if self.total is I64 else self.total

    def takes(self, left: DType, right: DType, total: DType) -> bool:
        """Unsigned bytes are widened, or else shifted by 128, while they are staged."""
        return (left is self.left or (left in (I8, U8) and total is I32)) and (right, total) == (self.right, self.total)

    def pack(self, panels: Array) -> Array:
        """Weights as [..., step, column, term], in the order in which `load_right` wants them."""
        return panels

    def load_left(self, b: Builder, pointer: Reg, offset: int, *, is_aligned: bool) -> Reg:
        return b.load(pointer, offset, self.left, changing=True)

    def load_right(self, b: Builder, pointer: Reg, offset: int, columns: int) -> list[Reg]:
        starts = range(offset, offset + columns, self.lanes)
        return [b.load(pointer, start, self.right, self.lanes, changing=True) for start in starts]

    def emit(self, b: Builder, total: Reg, left: Reg, right: Reg) -> Reg:
        return b.fma(left, right, total)


class _HeliumIntegers(InnerProduct):
    def load_left(self, b: Builder, pointer: Reg, offset: int, *, is_aligned: bool) -> Reg:
        """A load of words reaches four times as far from its base register as one of bytes."""
        address = b.address(pointer, offset, self.left)
        dtype = I32 if is_aligned else self.left
        return b.bitcast(b.load(address, 0, dtype, 4 * _LANES // dtype.bytes, changing=True), self.left)

    def load_right(self, b: Builder, pointer: Reg, offset: int, columns: int) -> list[Reg]:
        starts = range(offset, offset + columns * self.terms, self.terms)
        if self.left is self.right:
            return [self.load_left(b, pointer, start, is_aligned=True) for start in starts]
        return [b.cast(b.load(pointer, start, self.right, self.terms, changing=True), self.left) for start in starts]

    def emit(self, b: Builder, total: Reg, left: Reg, right: Reg) -> Reg:
        no = b.constant(0, I32)  # not unsigned, subtracting or exchanging
        return b.call(f"llvm.arm.mve.vmldava.v{self.terms}{self.left}", no, no, no, total, left, right, returns=I32)


def _even_and_odd_bytes(b: Builder, word: Reg) -> list[Reg]:
    """Each as two halves of a word."""
    return [b.call("llvm.arm.sxtb16", bits, returns=I32) for bits in (word, word >> 8 | word << 24)]


class _DualBytes(InnerProduct):
    """Both operands are bytes, which are widened in registers."""

    def load_left(self, b: Builder, pointer: Reg, offset: int, *, is_aligned: bool) -> Reg:
        dtype = U32 if is_aligned else I8
        return b.bitcast(b.load(b.address(pointer, offset, I8), 0, dtype, 4 // dtype.bytes, changing=True), U32)

    def load_right(self, b: Builder, pointer: Reg, offset: int, columns: int) -> list[Reg]:
        return [self.load_left(b, pointer, offset + n * self.terms, is_aligned=True) for n in range(columns)]

    def emit(self, b: Builder, total: Reg, left: Reg, right: Reg) -> Reg:
        for pair in zip(_even_and_odd_bytes(b, left), _even_and_odd_bytes(b, right)):
            total = b.call("llvm.arm.smlad", *pair, total, returns=I32)
        return total


class _DualHalves(InnerProduct):
    """Weights stay bytes in flash. One word holds a pair for each of two columns, which `sxtb16` takes apart."""

    def pack(self, panels: Array) -> Array:
        return np.swapaxes(panels.reshape(*panels.shape[:-2], -1, 2, self.terms), -1, -2).reshape(panels.shape)

    def load_left(self, b: Builder, pointer: Reg, offset: int, *, is_aligned: bool) -> Reg:
        """The processor takes a single word from any address."""
        address = b.address(pointer, offset, I16)
        if is_aligned:
            return b.load(address, 0, I32, changing=True)
        return b.bitcast(b.load(address, 0, I16, self.terms, changing=True), I32)

    def load_right(self, b: Builder, pointer: Reg, offset: int, columns: int) -> list[Reg]:
        found = []
        for pair in range(columns // 2):
            word = b.load(b.address(pointer, offset + 4 * pair, I8), 0, U32, changing=True)
            found += _even_and_odd_bytes(b, word)
        return found

    def emit(self, b: Builder, total: Reg, left: Reg, right: Reg) -> Reg:
        return b.call("llvm.arm.smlad", left, right, total, returns=I32)


_SIX_SUMS = (3, 2), (2, 2), (1, 4)  # Helium can keep sums only in the even registers, and DSP has few to spare

INNER_PRODUCTS = (
    _HeliumIntegers("vmladava", "mve", I8, I8, I32, 16, _SIX_SUMS, held=6, most_unrolled=9),
    _HeliumIntegers("vmladava", "mve", I16, I8, I32, 8, _SIX_SUMS, held=6),
    _HeliumIntegers("vmladava", "mve", I16, I8, I64, 8, _SIX_SUMS, held=6, most_unrolled=16),
    _DualBytes("smlad", "dsp", I8, I8, I32, 4, ((2, 2), (1, 4)), is_frugal=True),
    _DualHalves("smlad", "dsp", I16, I8, I32, 2, _SIX_SUMS, most_unrolled=16),
    _DualHalves("smlad", "dsp", I16, I8, I64, 2, ((2, 2), (1, 4)), most_unrolled=32),
    InnerProduct("vfma", "mve", F32, F32, F32, 1, ((3, 8), (4, 4), (1, 16)), lanes=_LANES),
    InnerProduct("vfma", "fpu", F32, F32, F32, 1, ((4, 4), (2, 4), (1, 8))),
)


def _on_vectors(emit: Callable[[Builder, Reg, Reg], Reg], b: Builder, x: Reg, y: Reg) -> Reg | None:
    """Applies an instruction to each whole register of a wide vector."""
    lanes = max(x.lanes, y.lanes)
    if lanes % _LANES or lanes.bit_count() != 1:
        return None

    def part(value: Reg, start: int) -> Reg:
        return value if value.lanes == 1 else b.part(value, start, _LANES)

    parts = [emit(b, b.splat(part(x, start), _LANES), part(y, start)) for start in range(0, lanes, _LANES)]
    while len(parts) > 1:
        parts = [b.shuffle(low, high, range(2 * low.lanes)) for low, high in zip(parts[::2], parts[1::2])]
    return parts[0]


def _helium(b: Builder, name: str, x: Reg, y: Reg, *flags: int) -> Reg:
    return b.call(name, x, b.splat(y, _LANES), *(b.constant(flag, I32) for flag in flags), returns=I32, lanes=_LANES)


def _helium_multiply(b: Builder, x: Reg, y: Reg) -> Reg:
    return _helium(b, "llvm.arm.mve.vqrdmulh.v4i32", x, y)


def _helium_positive_shift(b: Builder, x: Reg, amount: Reg) -> Reg:
    """vrshl rounds halves up."""
    if isinstance(amount.constant, int) and amount.constant > 0:
        return b.call("llvm.arm.mve.vrshr.imm.v4i32", x, amount, b.constant(0, I32), returns=I32, lanes=_LANES)
    return _helium(b, "llvm.arm.mve.vshl.vector.v4i32.v4i32", x, -amount, 0, 1, 0)


def _helium_shift(b: Builder, x: Reg, amount: Reg) -> Reg:
    """Takes 1 from a negative number that is to be shifted at all, so that its halves go down."""
    sign = x if isinstance(amount.constant, int) and amount.constant > 0 else x & -amount
    return _helium_positive_shift(b, _helium(b, "llvm.sadd.sat.v4i32", x, sign >> 31), amount)


def _scalar_multiply(b: Builder, x: Reg, y: Reg) -> Reg | None:
    """smmlar gives the rounded high word of x * 2y. Where 2y wraps around, x makes up for it."""
    if max(x.lanes, y.lanes) > 1:
        return None
    wraps = ((y >> 30) + 1) >> 1
    addend = b.cast(x * wraps, I64) << 32 | 1 << 31
    return b.cast((b.cast(x, I64) * b.cast(y << 1, I64) + addend) >> 32, I32)


def _scalar_positive_shift(b: Builder, x: Reg, amount: Reg) -> Reg:
    places = b.bitcast(amount, U32)
    half = b.op("shl", 1, places) >> 1
    return b.bitcast((b.bitcast(b.op("max", x, 0), U32) + half) >> places, I32)


def _first_of(*emitters: Callable[..., Reg | None]) -> Callable[..., Reg | None]:
    def emit(b: Builder, *operands: Reg) -> Reg | None:
        return next((found for each in emitters if (found := each(b, *operands)) is not None), None)

    return emit


DSP_FUNCTIONS: dict[str, Callable[..., Reg | None]] = {
    "mul_q31": _scalar_multiply,
    POSITIVE_SHIFT: _scalar_positive_shift,
}
HELIUM_FUNCTIONS: dict[str, Callable[..., Reg | None]] = {
    "mul_q31": _first_of(partial(_on_vectors, _helium_multiply), _scalar_multiply),
    "shr_round": partial(_on_vectors, _helium_shift),
    POSITIVE_SHIFT: _first_of(partial(_on_vectors, _helium_positive_shift), _scalar_positive_shift),
}
