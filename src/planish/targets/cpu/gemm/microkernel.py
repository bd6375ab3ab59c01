"""The innermost loops of a contraction: a tile of sums held in registers. All kernels share them."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from planish.base.dtypes import F32, I32, I64
from planish.codegen.builder import Builder, Variable
from planish.codegen.functions import convert
from planish.ir.formats import WeightFormat
from planish.ir.kernel import POINTER, Function, Reg
from planish.symbolic import Size, ceil_div
from planish.targets.cpu.machine.instructions import DotProduct
from planish.targets.cpu.machine.processor import Processor
from planish.targets.cpu.prefetching import Prefetcher, PrefetchListReader

_MOST_ROWS = 8


@dataclass(frozen=True)
class Microkernel:
    """Multiplies rows of the left operand by one panel of the right: `vectors` registers of columns, step by step."""

    dot: DotProduct
    weights: WeightFormat
    """How the panels hold their elements."""
    lanes: int
    vectors: int
    rows: int
    stride: int = 1
    """The distance between the elements of a row."""
    panels: int = 1
    has_taps: bool = False
    """Without their loop, sums of 64 terms ran 3% faster on Zen 3."""
    has_prefetch_list: bool = False

    @classmethod
    def choose(
        cls, cpu: Processor, dot: DotProduct, columns: int, weights: WeightFormat | None = None
    ) -> "Microkernel":
        """The widest tile that wastes few columns, as tall as the registers allow."""
        lanes = cpu.lanes(dot.total)
        spare = 1 + (not dot.total.is_float) + bool(dot.pair_intrinsic)
        # What each vector of columns costs, by the width of the tile.
        costs = {4: 1, 3: 1.02, 2: 1.08, 1: 1.3} if cpu.registers > 16 else {2: 1, 3: 0.92 + spare / 10, 1: 1.3}
        vectors = min(costs, key=lambda v: math.ceil(columns / (v * lanes)) * v * costs[v])
        rows = min((cpu.registers - vectors - spare) // vectors, _MOST_ROWS)
        return cls(dot, weights or WeightFormat(dot.right), lanes, vectors, rows)

    @property
    def streaming(self) -> "Microkernel":
        """For a row or two, where memory sets the pace. On Zen 3, two streams with no prefetch ran 30% faster."""
        return replace(self, rows=2, panels=2)

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def step_elements(self) -> int:
        """Of one panel, for one dot product."""
        return self.columns * self.dot.terms

    @property
    def name(self) -> str:
        parts = [self.dot.left, self.weights.stored, self.dot.total, f"{self.rows}x{self.columns}x{self.panels}"]
        parts += ["by", self.stride]
        traits = {"taps": self.has_taps, "listed": self.has_prefetch_list, "paired": self.dot.pair_intrinsic}
        parts += [trait for trait, is_set in traits.items() if is_set]
        return "_".join(["planish_tile", *map(str, parts)])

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
        """out[r] (+)= the sum, over taps t and steps s, of left[rows[r] + taps[t] + s] * right[t][s].

        `rows` and `taps` are tables of offsets with their lengths; neither they nor `steps` may be empty.
        As much of the right operand as this call reads is prefetched from `upcoming`; or, with two panels, that is
        where the second one is. So are the lines in `prefetch_list`.
        """
        tile = replace(self, has_prefetch_list=prefetch_list is not None)
        routine = b.routine(tile.name, partial(_build, tile))
        ahead = [right if upcoming is None else upcoming]
        if prefetch_list is not None:
            ahead.append(prefetch_list)
        b.call(routine, left, *rows, *(taps or (left, 1)), steps, right, out, out_stride, accumulate, *ahead)


def _steps_at_once(tile: Microkernel, height: int) -> int:
    if height < 3 and tile.panels == 1:
        return 1  # latency sets their pace, so keep them small
    if not tile.dot.accumulates:
        return 2  # LLVM regroups a run of integer additions, and then has too few registers
    is_full = height >= max(tile.rows - 1, 3)
    return 8 if tile.dot.total is F32 and tile.lanes == 8 and is_full else 4


def _build(tile: Microkernel) -> Function:
    parameters = [POINTER, POINTER, I64, POINTER, I64, I64, POINTER, POINTER, I64, I64, POINTER]
    if tile.has_prefetch_list:
        parameters.append(POINTER)
    b = Builder(tile.name, parameters)
    b.function.steps_its_pointers = True
    left, row_table, row_count, tap_table, tap_count, step_count = b.parameters[:6]
    right, out, out_stride, accumulate, upcoming = b.parameters[6:11]
    dot = tile.dot
    stored = tile.weights.stored
    steps = b.name(step_count, 1)
    taps = b.name(tap_count, 1) if tile.has_taps else 1

    # Rows are dealt out evenly, since a short tile cannot hide the latency of its multiply-adds.
    tiles = b.define(ceil_div(b.name(row_count, 1), tile.rows), 1)
    fewest = row_count / tiles
    taller = b.op("rem", row_count, tiles)
    first = b.variable(0, I64)
    prefetcher = Prefetcher(b, upcoming, tiles, tile.step_elements * stored.bytes)
    listed = PrefetchListReader(b, b.parameters[-1]) if tile.has_prefetch_list else None

    def multiply(height: int) -> None:
        unroll = _steps_at_once(tile, height)
        start = b.name(first.get())
        width = tile.vectors * tile.panels
        sums = [[b.variable(0, dot.total, tile.lanes) for _ in range(width)] for _ in range(height)]
        origins = [b.address(left, b.load(row_table, start + r, I64), dot.left) for r in range(height)]
        with b.loop(taps) as tap:
            shift = b.load(tap_table, tap, I64) if tile.has_taps else 0
            rows = [b.address(origin, shift, dot.left) for origin in origins]
            panels = [b.address(p, tap * steps * tile.step_elements, stored) for p in (right, upcoming)[: tile.panels]]
            cursor = _Cursor(b, tile, rows, panels)
            with b.loop(steps // unroll):
                if tile.panels == 1:
                    prefetcher.advance(unroll)
                if listed:
                    listed.advance()
                cursor.add_steps(sums, unroll)
            if unroll > 1:
                with b.loop(steps % unroll):
                    cursor.add_steps(sums, 1)

        row_stride = b.name(out_stride)
        starts = [b.address(out, (start + r) * row_stride, dot.total) for r in range(height)]
        places = [(total, at, v * tile.lanes) for at, totals in zip(starts, sums) for v, total in enumerate(totals)]
        with b.when(accumulate.differs(0)):
            for total, at, offset in places:
                total.set(total.get() + b.load(at, offset, dot.total, tile.lanes, changing=True))
        for total, at, offset in places:
            b.store(at, offset, total.get())

    with b.loop(tiles) as number:
        height = fewest + b.cast(b.size(number) < taller, I64)
        for candidate in range(tile.rows, 0, -1):
            with b.when(height.equals(candidate)):
                multiply(candidate)
        first.set(first.get() + height)
    if listed:
        listed.save_place()
    return b.finished()


class _Cursor:
    """A place along the sums of a tile: one index for all its rows, and a pointer into each panel."""

    def __init__(self, b: Builder, tile: Microkernel, rows: list[Reg], panels: list[Reg]) -> None:
        self.b = b
        self.tile = tile
        self.rows = rows
        self.index = b.variable(0, I64)
        self.panels = [b.variable(panel) for panel in panels]

    def add_steps(self, sums: list[list[Variable]], count: int) -> None:
        """Adds so many dot products to every sum, and moves on."""
        b = self.b
        tile = self.tile
        dot = tile.dot
        stored = tile.weights.stored
        width = tile.lanes * dot.terms
        row_step = tile.stride * dot.terms
        index = self.index.get()
        rows = [b.address(row, index, dot.left) for row in self.rows]
        panels = [panel.get() for panel in self.panels]
        values = [[total.get() for total in totals] for totals in sums]
        for step in range(count):
            places = [step * tile.step_elements + v * width for v in range(tile.vectors)]
            loaded = [b.load(panel, place, stored, width) for panel in panels for place in places]
            columns = [convert(b, column, dot.right) for column in loaded]
            for number, row in enumerate(rows):
                terms = broadcast_terms(b, dot, b.address(row, step * row_step, dot.left), tile.lanes)
                values[number] = [dot.emit(b, value, terms, column) for value, column in zip(values[number], columns)]
        for total, value in zip(chain(*sums), chain(*values)):
            total.set(value)
        self.index.set(index + count * row_step)
        for variable, panel in zip(self.panels, panels):
            variable.set(b.address(panel, count * tile.step_elements, stored))


def broadcast_terms(b: Builder, dot: DotProduct, pointer: Reg, lanes: int) -> Reg:
    """The left operand of one dot product, in every lane. Several terms fill 32 bits, and are loaded as one."""
    return b.bitcast(b.splat(b.load(pointer, 0, I32 if dot.terms > 1 else dot.left), lanes), dot.left)
