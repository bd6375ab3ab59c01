"""How a vector of the kernel IR is held in HVX registers, and how it moves between those forms and memory."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from planish.base.dtypes import BOOL, F32, I32, U8, U32, DType, integer_type
from planish.ir.kernel import POINTER, Reg
from planish.targets.cpu.hexagon import hvx
from planish.targets.cpu.hexagon.hvx import BYTES, LANES
from planish.targets.cpu.hexagon.qfloat import FloatBuilder, greatest_lane


@dataclass(frozen=True)
class Vector:
    """It has one or more of the forms `words`, `packed`, `first` and `array`. Lanes past `lanes` hold anything."""

    dtype: DType
    lanes: int
    words: Sequence[Reg] = ()
    """Registers with a word for each element, or predicates."""
    is_extended: bool = True
    """Whether the upper bits of each word follow from a narrow element's sign."""
    packed: Sequence[Reg] = ()
    """Registers with narrow elements side by side, as in memory."""
    first: Reg | None = None
    step: int = 0
    """Lane n is `first` + n * `step`."""
    array: Reg | None = None
    """On the stack, for elements of 64 bits, which HVX lacks."""
    constant: tuple[float, ...] = ()
    fits_halfword: bool = False
    wanted: Sequence[Reg] = ()
    """The mask of a load that it follows from. Other lanes are not used."""

    @property
    def registers(self) -> int:
        return -(-self.lanes // LANES)


def is_wide(dtype: DType) -> bool:
    return dtype.bytes > 4 or dtype is POINTER


def is_narrow(dtype: DType) -> bool:
    return dtype.bytes < 4 and dtype is not BOOL


def word_type(dtype: DType) -> DType:
    return dtype if dtype in (BOOL, F32, U32) else I32


def _bits_type(dtype: DType) -> DType:
    return integer_type(16, signed=False) if dtype.is_half else dtype


@cache
def _exchanges() -> dict[tuple[int, ...], tuple[str, int, int]]:
    """For each order of the words of two registers that one instruction gives: its name, control and half."""
    found = {}
    for name, distances in (("vdealvdd", (16, 8, 4, 2, 1)), ("vshuffvdd", (1, 2, 4, 8, 16))):
        for control in range(1, LANES):
            low = list(range(LANES))
            high = list(range(LANES, 2 * LANES))
            for distance in distances:
                for lane in range(LANES):
                    if control & distance and not lane & distance:
                        high[lane], low[lane + distance] = low[lane + distance], high[lane]
            found[tuple(low)] = name, 4 * control, 0
            found[tuple(high)] = name, 4 * control, 1
    return found


class Vectors:
    """Emits the moves. The builder shares equal instructions, so asking for a form twice costs nothing."""

    def __init__(self, b: FloatBuilder) -> None:
        self.b = b

    # Forms

    def constant(self, value: Reg) -> Vector:
        b = self.b
        dtype = value.dtype
        lanes = value.constant if isinstance(value.constant, tuple) else (value.constant,) * value.lanes
        found = Vector(dtype, value.lanes, constant=lanes)
        if not isinstance(value.constant, tuple):
            found = replace(found, first=b.constant(value.constant, dtype))
        elif dtype.is_integer and len(set(np.diff(lanes))) == 1:
            found = replace(found, first=b.constant(lanes[0], dtype), step=lanes[1] - lanes[0])
        if is_wide(dtype):
            return replace(found, array=None if found.first is not None else b.table(np.array(lanes, dtype.numpy)))
        elements = np.array(lanes, dtype.numpy if dtype.is_float else np.int64).astype(dtype.numpy)
        elements = elements.view(_bits_type(dtype).numpy)
        if dtype is BOOL:
            return replace(found, words=[x.differs(0) for x in self._constants(elements.astype(np.int32), I32)])
        words = self._constants(elements.astype(word_type(dtype).numpy), word_type(dtype))
        packed = self._constants(np.resize(elements, found.registers * LANES).view(np.int32), I32)
        is_short = dtype.is_integer and all(-(2**15) <= lane < 2**15 for lane in elements.tolist())
        return replace(found, words=words, packed=packed if is_narrow(dtype) else (), fits_halfword=is_short)

    def _constants(self, words: np.ndarray, dtype: DType) -> list[Reg]:
        rows = np.resize(words, len(words) + -len(words) % LANES).reshape(-1, LANES)
        is_uniform = [(row.view(np.int32) == row.view(np.int32)[0]).all() for row in rows]
        values = [row[0].item() if same else tuple(row.tolist()) for row, same in zip(rows, is_uniform)]
        return [self.b.constant(value, dtype, LANES) for value in values]

    def splat(self, scalar: Reg, lanes: int) -> Vector:
        b = self.b
        found = Vector(scalar.dtype, lanes, first=scalar)
        if is_wide(scalar.dtype):
            return found
        word = b.splat(self._as_word(scalar), LANES)
        return replace(found, words=[word.differs(0) if scalar.dtype is BOOL else word] * found.registers)

    def _as_word(self, scalar: Reg) -> Reg:
        if scalar.dtype.bytes >= 4:
            return scalar
        return self.b.cast(self.b.bitcast(scalar, _bits_type(scalar.dtype)), I32)

    def words(self, x: Vector) -> list[Reg]:
        if not x.words:
            return hvx.widened(self.b, x.packed, x.dtype)[: x.registers]
        spare = 32 - x.dtype.bits
        if x.is_extended or not is_narrow(x.dtype):
            return list(x.words)
        return [word << spare >> spare if x.dtype.is_signed else word & (2**x.dtype.bits - 1) for word in x.words]

    def integers(self, x: Vector) -> list[Reg]:
        """Its words, with 0 and 1 in place of a predicate."""
        if x.dtype is not BOOL:
            return self.words(x)
        return [self.b.select(predicate, self.b.constant(1, I32), 0) for predicate in x.words]

    def packed(self, x: Vector) -> list[Reg]:
        return list(x.packed) or hvx.narrowed(self.b, [self.b.bitcast(word, I32) for word in x.words], x.dtype.bytes)

    def from_packed(self, registers: Sequence[Reg], dtype: DType, lanes: int) -> Vector:
        if is_narrow(dtype):
            return Vector(dtype, lanes, packed=registers)
        return Vector(dtype, lanes, [self.b.bitcast(x, word_type(dtype)) for x in registers])

    # One lane at a time

    def reader(self, x: Vector) -> Callable[[Reg], Reg]:
        """What gives a lane as a scalar, from its number."""
        b = self.b
        first = x.first
        if first is not None:
            return lambda lane: first + b.cast(lane, x.dtype) * x.step if x.step else first
        array = x.array
        if array is None:
            array = b.array(I32, x.registers * LANES)
            for number, word in enumerate(self.integers(x)):
                hvx.store(b, array, number * BYTES, word)

        def read(lane: Reg) -> Reg:
            if x.dtype.bytes >= 4:
                return b.load(array, lane, x.dtype, changing=True)
            word = b.load(array, lane, I32, changing=True)
            return word.differs(0) if x.dtype is BOOL else b.bitcast(b.cast(word, _bits_type(x.dtype)), x.dtype)

        return read

    def by_lanes(
        self, dtype: DType, lanes: int, lane_value: Callable[[Reg], Reg], mask: Vector | None = None
    ) -> Vector:
        """A vector from a scalar for each lane's number. Outside the mask, it is 0."""
        b = self.b
        found = Vector(dtype, lanes)
        array = b.array(dtype if is_wide(dtype) else I32, found.registers * LANES)
        if mask is not None or lanes % LANES:
            with b.repeat(found.registers * LANES // (1 if is_wide(dtype) else 2)) as place:
                b.store(array, place, b.constant(0))  # not by vectors: see `_Legaliser.scalar_store`
        self.each_lane(lanes, lambda lane: b.store(array, lane, self._as_word(lane_value(lane))), mask)
        if is_wide(dtype):
            return replace(found, array=array)
        stored = I32 if dtype is BOOL else word_type(dtype)
        words = [hvx.load(b, array, number * BYTES, stored) for number in range(found.registers)]
        return replace(found, words=[word.differs(0) for word in words] if dtype is BOOL else words)

    def each_lane(self, lanes: int, step: Callable[[Reg], None], mask: Vector | None = None) -> None:
        b = self.b
        if mask is not None and (count := _prefix(mask)) is not None:
            lanes = count
            mask = None
        is_on = None if mask is None else self.reader(mask)
        with b.repeat(lanes) as lane, b.when(is_on(lane)) if is_on else nullcontext():
            step(lane)

    def any(self, mask: Vector) -> Reg:
        b = self.b
        if mask.constant:
            return b.constant(any(mask.constant), BOOL)
        joined, *others = self._only_own_lanes(mask)
        for predicate in others:
            joined |= predicate
        return greatest_lane(b, b.select(joined, b.constant(1, I32), 0)).differs(0)

    def _only_own_lanes(self, mask: Vector) -> list[Reg]:
        *whole, last = mask.words
        rest = mask.lanes % LANES
        return [*whole, last & (self.b.lane_numbers(LANES, I32) < rest) if rest else last]

    def shuffle(self, x: Vector, y: Vector, order: Sequence[int]) -> Vector:
        b = self.b
        count = len(order)
        if tuple(order) == tuple(range(count)) and count <= x.lanes and x.array is None:
            words = x.words[: -(-count // LANES)]
            return replace(x, lanes=count, words=words, constant=x.constant[:count])
        if not is_wide(x.dtype) and x.dtype is not BOOL:
            sources = self.words(x) + self.words(y)
            places = [n if n < x.lanes else n - x.lanes + x.registers * LANES for n in order]
            rows = [self._shuffled(sources, places[at : at + LANES]) for at in range(0, count, LANES)]
            if all(row is not None for row in rows):
                return Vector(x.dtype, count, [row for row in rows if row is not None])
        table = b.table(np.array(order, np.int32))
        first = self.reader(x)
        second = self.reader(y)

        def pick(lane: Reg) -> Reg:
            at = b.load(table, lane, I32)
            return b.select(at < x.lanes, first(b.op("min", at, x.lanes - 1)), second(b.op("max", at - x.lanes, 0)))

        return self.by_lanes(x.dtype, count, pick)

    def _shuffled(self, sources: Sequence[Reg], places: Sequence[int]) -> Reg | None:
        """One register of a shuffle, if a single instruction makes it."""
        b = self.b
        used = sorted({place // LANES for place in places})
        local = tuple(used.index(place // LANES) * LANES + place % LANES for place in places)
        low = sources[used[0]]
        high = sources[used[-1]]
        if local == tuple(range(local[0], local[0] + len(local))):
            return hvx.instruction(b, "valignb", high, low, 4 * local[0], dtype=low.dtype) if local[0] else low
        if len(used) == 2 and local in _exchanges():
            name, control, half = _exchanges()[local]
            pair = hvx.instruction(b, name, high, low, control, lanes=2 * LANES)
            return b.bitcast(hvx.halves(b, pair)[half], low.dtype)
        return None

    # Memory

    def load(self, pointer: Reg, alignment: int, dtype: DType, lanes: int, mask: Vector | None) -> Vector:
        """It reads whole registers, and so a little beyond the elements."""
        b = self.b
        if is_wide(dtype):
            return self.by_lanes(dtype, lanes, lambda lane: b.load(pointer, lane, dtype, changing=True), mask)
        offsets = range(0, lanes * dtype.bytes, BYTES)
        registers = [hvx.load(b, pointer, offset, is_aligned=alignment >= BYTES) for offset in offsets]
        if mask is None:
            return self.from_packed(registers, dtype, lanes)
        registers = [x & enabled for x, enabled in zip(registers, self._enabled(mask, dtype, lanes))]
        return replace(self.from_packed(registers, dtype, lanes), wanted=mask.words)

    def load_strided(self, pointer: Reg, stride: int, dtype: DType, lanes: int, mask: Vector | None) -> Vector | None:
        """Elements so close together that two registers hold them all, if they are."""
        b = self.b
        span = lanes * stride * dtype.bytes
        if is_wide(dtype) or lanes != LANES or not 0 < span <= 2 * BYTES:
            return None
        sources = [b.bitcast(hvx.load(b, pointer, at, is_aligned=False), U8) for at in range(0, span, BYTES)]
        # Each element lands in the low bytes of its word.
        order = [lane * stride * dtype.bytes + byte % dtype.bytes for lane in range(LANES) for byte in range(4)]
        word = b.bitcast(b.shuffle(sources[0], sources[-1], order), I32)
        if mask is not None:
            word = b.select(mask.words[0], word, 0)
        wanted = mask.words if mask else ()
        return Vector(dtype, lanes, [b.bitcast(word, word_type(dtype))], is_extended=False, wanted=wanted)

    def _enabled(self, mask: Vector | None, dtype: DType, lanes: int) -> list[Reg]:
        """Registers whose bytes are all ones for the elements under the mask, and 0 elsewhere."""
        b = self.b
        if mask is None or mask.constant:
            flags = np.repeat(mask.constant if mask else [True] * lanes, dtype.bytes).astype(np.uint8) * 255
            return self._constants(np.pad(flags, (0, -len(flags) % BYTES)).view(np.int32), I32)
        words = [b.select(predicate, b.constant(-1, I32), 0) for predicate in self._only_own_lanes(mask)]
        words += [b.constant(0, I32, LANES)] * (-len(words) % (4 // dtype.bytes))
        return hvx.narrowed(b, words, dtype.bytes)

    def store(self, pointer: Reg, alignment: int, value: Vector, mask: Vector | None) -> None:
        b = self.b
        if is_wide(value.dtype):
            read = self.reader(value)
            self.each_lane(value.lanes, lambda lane: b.store(pointer, lane, read(lane)), mask)
            return
        size = value.lanes * value.dtype.bytes
        enabled = self._enabled(mask, value.dtype, value.lanes)
        for offset, register, flags in zip(range(0, size, BYTES), self.packed(value), enabled):
            if flags.constant == -1:
                hvx.store(b, pointer, offset, register, is_aligned=alignment >= BYTES)
            elif flags.constant != 0:
                place = hvx.displaced(b, pointer, offset)
                hvx.store_bytes(b, place, register, flags, alignment, min(size - offset, BYTES))

    def store_in_words(self, pointer: Reg, value: Vector, mask: Vector | None) -> None:
        """Narrow elements, each at the start of its own word of memory."""
        own_bytes = 2**value.dtype.bits - 1
        for number, (word, flags) in enumerate(zip(self.words(value), self._enabled(mask, I32, value.lanes))):
            place = hvx.displaced(self.b, pointer, number * BYTES)
            hvx.store_bytes(self.b, place, word, flags & own_bytes, 1, BYTES)


def _prefix(mask: Vector) -> int | None:
    """How many lanes a constant mask has, if they are the first ones."""
    count = int(sum(mask.constant))
    return count if mask.constant and all(mask.constant[:count]) else None
