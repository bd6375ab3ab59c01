"""The register tile of HVX, for the shared schedule of contractions.

`vrmpy` is quickest with four bytes of the left operand in a scalar register, and then takes only unsigned weights. So
signed ones get 128 added as they are loaded, and the scalar unit sums each row, of which 128 times is taken off.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

from planish.base.dtypes import F32, I32, I64, U32, DType
from planish.codegen.builder import Builder, Variable
from planish.ir.formats import WeightFormat
from planish.ir.kernel import POINTER, Function, Reg
from planish.ir.types import typical
from planish.symbolic import Size, ceil_div, minimum
from planish.targets.cpu.gemm.microkernel import Microkernel
from planish.targets.cpu.hexagon.functions import as_finite, watch
from planish.targets.cpu.hexagon.hvx import BYTES, LANES, instruction
from planish.targets.cpu.machine.instructions import DotProduct
from planish.targets.cpu.machine.processor import Processor

_BIAS = 0x80808080
_MOST_ROWS = {1: 6, 2: 6, 3: 6, 4: 4}  # by vectors of columns. Beyond these, LLVM runs out of registers
_MOST_FLOAT_ROWS = 4  # taller tiles took a tenth more packets
_PACKETS_OF_A_TILE = 24  # besides its steps
_MOST_UNROLLED_STEPS = 4


@dataclass(frozen=True)
class HvxMicrokernel(Microkernel):
    """Each routine is built for its own sizes. Those that vary from call to call are 0 here."""

    steps: int = 0
    taps: int = 0
    accumulates: bool = False
    watches_panel: bool = False
    """Whether it looks for special floats in the panel once, and not again for each tile of rows."""

    @classmethod
    def choose(cls, cpu: Processor, dot: DotProduct, columns: int, weights: WeightFormat | None = None) -> Microkernel:
        """Each row costs one more multiplication, for its sum or to spread its element, which is half a packet."""
        vectors = min(_MOST_ROWS, key=lambda v: math.ceil(columns / (v * LANES)) * (v + 0.5))
        rows = _MOST_FLOAT_ROWS if dot.total is F32 and vectors > 1 else _MOST_ROWS[vectors]
        return cls(dot, WeightFormat(dot.right), LANES, vectors, rows)

    @property
    def streaming(self) -> Microkernel:
        """No count of rows is so low that another tile serves better."""
        return replace(self, rows=-1)

    @property
    def is_biased(self) -> bool:
        return self.dot.takes_scalar and self.dot.right.is_signed

    @property
    def spreads_vectors(self) -> bool:
        """Whether floats of the left operand are spread from a vector, since a scalar's spread takes a multiplier."""
        return self.dot.total is F32 and self.steps >= LANES and self.vectors > 1

    @property
    def name(self) -> str:
        return f"{super().name}_{self.taps}x{self.steps}" + "_add" * self.accumulates + "_watch" * self.watches_panel

    def _packets(self, height: int, steps: int) -> float:
        multiplications = height * self.vectors + (height + 1) // 2
        return max(multiplications / 2, self.vectors + height / 2) * steps + _PACKETS_OF_A_TILE

    def call(
        self,
        b: Builder,
        *,
        left: Reg,
        rows: tuple[Reg, Size],
        taps: tuple[Reg, Size] | None = None,
        steps: Size,
        right: Reg,
        out: Reg,
        out_stride: Size,
        accumulate: Size = 0,
        upcoming: Reg | None = None,
        prefetch_list: Reg | None = None,
    ) -> None:
        """`right` and each row of `out` must start on a whole register. Nothing is fetched ahead."""
        tap_table, tap_count = taps or (left, 1)
        terms = typical(steps * tap_count)
        count = typical(rows[1])
        height = min(range(self.rows, 0, -1), key=lambda n: math.ceil(count / n) * self._packets(n, terms))
        known = [size if isinstance(size, int) else 0 for size in (steps, tap_count)]
        tile = replace(self, rows=height, steps=known[0], taps=known[1], accumulates=accumulate != 0)
        tile = replace(tile, watches_panel=self.dot.total is F32 and count > 2 * height)
        sizes = [b.cast(b.size(size), I32) for size in (rows[1], tap_count, steps, out_stride, accumulate)]
        b.call(b.routine(tile.name, partial(_build, tile)), left, rows[0], tap_table, right, out, *sizes)


def _build(tile: HvxMicrokernel) -> Function:
    b = Builder(tile.name, [POINTER] * 5 + [I32] * 5)
    left, row_table, tap_table, right, out, row_count, tap_count, step_count, out_stride, accumulate = b.parameters
    dot = tile.dot

    def counted(count: Reg) -> Size:
        return b.name(b.cast(count, I64) & 0x3FFFFFFF, 1)  # the mask shows that a counter of 32 bits will do

    def entry(table: Reg, number: Reg) -> Reg:
        return b.load(b.address(table, number, I64), 0, I32)

    steps = tile.steps or counted(step_count)
    if tile.watches_panel:
        with b.loop((tile.taps or counted(tap_count)) * steps) as step:
            for v in range(tile.vectors):
                watch(b, _register(b, right, step * tile.vectors + v, F32))
    with b.loop(counted(b.bitcast(b.bitcast(row_count + (tile.rows - 1), U32) / tile.rows, I32))) as number:
        # The last tile repeats the last row, so that one height serves them all.
        rows = [b.op("min", b.cast(b.size(number * tile.rows + r), I32), row_count - 1) for r in range(tile.rows)]
        origins = [b.address(left, entry(row_table, row), dot.left) for row in rows]
        sums = _Sums(b, tile)
        with b.loop(tile.taps or counted(tap_count)) as tap:
            shift = entry(tap_table, b.size(tap)) if tile.has_taps else 0
            starts = [b.address(origin, shift, dot.left) for origin in origins]
            panel = b.address(right, tap * steps * tile.step_elements, dot.right)
            if tile.spreads_vectors:
                with b.loop(ceil_div(tile.steps, LANES)) as part:
                    for start in starts:
                        watch(b, b.load(start, minimum(part * LANES, tile.steps - LANES), F32, LANES))
            if 0 < tile.steps <= _MOST_UNROLLED_STEPS:
                for offset in range(tile.steps):
                    sums.step(starts, panel, offset)
            else:
                with b.loop(steps) as step:
                    sums.step(starts, panel, step)
        places = [b.address(out, row * out_stride + v * LANES, dot.total) for row in rows for v in range(tile.vectors)]
        totals = sums.totals()
        if tile.accumulates:
            before = [b.effect("load", place, result=(dot.total, LANES), number=BYTES) for place in places]
            totals = [b.select(accumulate.differs(0), old, 0) + total for old, total in zip(before, totals)]
        for place, total in zip(places, totals):
            b.effect("store", place, total, number=BYTES)
    return b.function


def _register(b: Builder, panel: Reg, number: Size, dtype: DType) -> Reg:
    return b.effect("load", b.address(panel, number * LANES, dtype), result=(dtype, LANES), number=BYTES)


class _Sums:
    """The registers of one tile."""

    def __init__(self, b: Builder, tile: HvxMicrokernel) -> None:
        self.b = b
        self.tile = tile
        self.sums = [[b.variable(0, tile.dot.total, LANES) for _ in range(tile.vectors)] for _ in range(tile.rows)]
        self.row_sums: list[Variable] = [b.variable(0, I64) for _ in range(0, tile.rows, 2) if tile.is_biased]
        """Of two rows each."""

    def step(self, rows: list[Reg], panel: Reg, step: Size) -> None:
        """Adds one dot product to every sum."""
        b = self.b
        tile = self.tile
        dot = tile.dot
        word = F32 if dot.total is F32 else I32
        columns = [_register(b, panel, step * tile.vectors + v, word) for v in range(tile.vectors)]
        if tile.watches_panel:
            columns = [as_finite(b, column) for column in columns]
        if tile.is_biased:
            columns = [column ^ _BIAS for column in columns]
        if tile.spreads_vectors:
            first_word = b.constant(tuple(0x04040404 * lane for lane in range(LANES)), I32, LANES)
            vectors = [b.load(row, step, F32, LANES) for row in rows]
            elements = [as_finite(b, instruction(b, "vdelta", x, first_word, dtype=F32)) for x in vectors]
        else:
            elements = [b.load(row, step, word) for row in rows]
        for element, totals in zip(elements, self.sums):
            for column, total in zip(columns, totals):
                total.set(dot.emit(b, total.get(), element, column))
        adding = "llvm.hexagon.M5.vrmacbsu" if dot.left.is_signed else "llvm.hexagon.M5.vrmacbuu"
        for number, total in enumerate(self.row_sums):
            two = elements[2 * number : 2 * number + 2]
            pair = b.call("llvm.hexagon.A2.combinew", two[-1], two[0], returns=I64)
            total.set(b.call(adding, total.get(), pair, b.constant(_BIAS << 32 | _BIAS), returns=I64))

    def totals(self) -> list[Reg]:
        """Row by row."""
        b = self.b
        found = []
        for number, totals in enumerate(self.sums):
            row = [total.get() for total in totals]
            if self.row_sums:
                excess = b.cast(self.row_sums[number // 2].get() >> 32 * (number % 2), I32)
                row = [total - excess for total in row]
            found += row
        return found
