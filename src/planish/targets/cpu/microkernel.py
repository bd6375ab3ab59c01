"""The innermost loops of every contraction: a tile of sums held in registers. All kernels share them."""

import math
from dataclasses import dataclass, replace
from functools import partial

from planish.base.dtypes import F32, I8, I16, I32, I64, U8, DType
from planish.ir.kernel import POINTER, Function, Reg
from planish.kernels.builder import Builder, Variable
from planish.symbolic import Size, ceil_div
from planish.targets.cpu.prefetching import Prefetcher, WishReader
from planish.targets.cpu.processor import Processor

_WORD_PAIRS = {256: "llvm.x86.avx2.pmadd.wd", 512: "llvm.x86.avx512.pmaddw.d.512"}
_BYTE_PAIRS = {256: "llvm.x86.avx2.pmadd.ub.sw", 512: "llvm.x86.avx512.pmaddubs.w.512"}


@dataclass(frozen=True)
class Dot:
    """One step of a sum: each lane gains `group` products of neighbouring elements."""

    left: DType
    right: DType
    accumulator: DType
    group: int = 1
    intrinsic: str = ""
    first_intrinsic: str = ""
    """Makes 16-bit sums of pairs, for `intrinsic` to add up."""

    @property
    def adds_separately(self) -> bool:
        return self.intrinsic in _WORD_PAIRS.values()

    @property
    def unroll(self) -> int:
        """LLVM regroups a run of integer additions, and then has too few registers."""
        return 2 if self.adds_separately else 4

    @property
    def widens_right(self) -> bool:
        return self.left is I16 and self.group == 2


def dot_for(cpu: Processor, left: DType, right: DType, accumulator: DType, right_limit: int = 256) -> Dot:
    """Sums of 8-bit products are exact: an instruction that saturates is used only if `right_limit` rules that out."""
    if accumulator is I32 and left.bits == right.bits == 8:
        bits = 8 * cpu.vector_bytes
        if (left, right) == (U8, I8) and ("avx512vnni" in cpu.features or (bits == 256 and "avxvnni" in cpu.features)):
            return Dot(U8, I8, I32, 4, f"llvm.x86.avx512.vpdpbusd.{bits}")
        if cpu.is_x86 and (left, right) == (U8, I8) and 2 * 255 * right_limit <= I16.highest:
            return Dot(U8, I8, I32, 4, _WORD_PAIRS[bits], _BYTE_PAIRS[bits])
        if cpu.is_x86:
            return Dot(I16, right, I32, 2, _WORD_PAIRS[bits])
        if left is right and "dotprod" in cpu.features:
            return Dot(left, right, I32, 4, f"llvm.aarch64.neon.{'s' if left.is_signed else 'u'}dot.v4i32.v16i8")
    return Dot(accumulator, accumulator, accumulator)


@dataclass(frozen=True)
class Microkernel:
    """Multiplies rows of the left operand by one panel of the right: `vectors` registers of columns, step by step."""

    dot: Dot
    lanes: int
    vectors: int
    rows: int
    stride: int = 1
    """The distance between the elements of a row."""
    panels: int = 1
    has_taps: bool = False
    """Without their loop, sums of 64 terms ran 3% faster on Zen 3."""
    has_wishes: bool = False

    @classmethod
    def choose(cls, cpu: Processor, dot: Dot, columns: int) -> "Microkernel":
        """The widest tile that wastes few columns, as tall as the registers allow."""
        lanes = cpu.lanes(dot.accumulator)
        spare = 1 + (not dot.accumulator.is_float) + bool(dot.first_intrinsic)
        # What each vector of columns costs, by the width of the tile.
        costs = {4: 1, 3: 1.02, 2: 1.08, 1: 1.3} if cpu.registers > 16 else {2: 1, 3: 0.92 + spare / 10, 1: 1.3}
        vectors = min(costs, key=lambda v: math.ceil(columns / (v * lanes)) * v * costs[v])
        return cls(dot, lanes, vectors, min((cpu.registers - vectors - spare) // vectors, 8))

    @property
    def streaming(self) -> "Microkernel":
        """For a row or two, where memory sets the pace. On Zen 3, two streams with no prefetch ran 30% faster."""
        return replace(self, rows=2, panels=2)

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def name(self) -> str:
        dot = self.dot
        shape = f"{self.rows}x{self.columns}x{self.panels}_by_{self.stride}"
        shape += "_taps" * self.has_taps + "_wishes" * self.has_wishes
        return f"planish_tile_{dot.left}_{dot.right}_{dot.accumulator}_{shape}" + "_paired" * bool(dot.first_intrinsic)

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
        wishes: Reg | None = None,
    ) -> None:
        """out[r] (+)= the sum, over taps t and steps s, of left[rows[r] + taps[t] + s] * right[t][s].

        `rows` and `taps` are tables of offsets with their lengths; neither they nor `steps` may be empty.
        As much of the right operand as this call reads is prefetched from `upcoming`; or, with two panels, that is
        where the second one is. So are the lines that `wishes` lists.
        """
        tile = replace(self, has_wishes=wishes is not None)
        routine = b.routine(tile.name, partial(_build, tile))
        ahead = [right if upcoming is None else upcoming, *([] if wishes is None else [wishes])]
        b.call(routine, left, *rows, *(taps or (left, 1)), steps, right, out, out_stride, accumulate, *ahead)


def _build(tile: Microkernel) -> Function:
    parameters = [POINTER, POINTER, I64, POINTER, I64, I64, POINTER, POINTER, I64, I64, POINTER]
    b = Builder(tile.name, parameters + [POINTER] * tile.has_wishes)
    left, row_table, row_count, tap_table, tap_count, step_count = b.parameters[:6]
    right, out, out_stride, accumulate, upcoming = b.parameters[6:11]
    dot, steps, taps = tile.dot, b.name(step_count, 1), b.name(tap_count, 1) if tile.has_taps else 1
    step_elements = tile.columns * dot.group
    step_stride = tile.stride * dot.group
    # Rows are dealt out evenly, since a short tile cannot hide the latency of its multiply-adds.
    tiles = b.define(ceil_div(b.name(row_count, 1), tile.rows), 1)
    fewest, taller = row_count / tiles, b.op("rem", row_count, tiles)
    first, prefetcher = b.variable(0, I64), Prefetcher(b, upcoming, tiles, step_elements * dot.right.bytes)
    wishes = WishReader(b, b.parameters[-1]) if tile.has_wishes else None

    def multiply(height: int) -> None:
        unroll = dot.unroll * (
            2 if dot.accumulator is F32 and tile.lanes == 8 and height >= max(tile.rows - 1, 3) else 1
        )
        unroll = 1 if height < 3 and tile.panels == 1 else unroll  # latency sets their pace, so keep them small
        start = b.name(first.get())
        sums = [
            [b.variable(0, dot.accumulator, tile.lanes) for _ in range(tile.vectors * tile.panels)]
            for _ in range(height)
        ]
        origins = [b.address(left, b.load(row_table, start + r, I64), dot.left) for r in range(height)]
        with b.loop(taps) as tap:
            shift = b.load(tap_table, tap, I64) if tile.has_taps else 0
            rows = [b.address(origin, shift, dot.left) for origin in origins]
            panels = [b.address(p, tap * steps * step_elements, dot.right) for p in (right, upcoming)[: tile.panels]]

            def advance(step: Size) -> None:
                _step(b, tile, sums, rows, step * step_stride, panels, step * step_elements)

            with b.loop(steps // unroll) as i:
                if tile.panels == 1:
                    prefetcher.advance(unroll)
                if wishes:
                    wishes.advance()
                for offset in range(unroll):
                    advance(i * unroll + offset)
            if unroll > 1:
                with b.loop(steps % unroll) as i:
                    advance(steps // unroll * unroll + i)
        row_stride = b.name(out_stride)
        places = [
            (s, (start + r) * row_stride + v * tile.lanes) for r, row in enumerate(sums) for v, s in enumerate(row)
        ]
        with b.when(accumulate.differs(0)):
            for total, place in places:
                total.set(total.get() + b.load(out, place, dot.accumulator, tile.lanes, changing=True))
        for total, place in places:
            b.store(out, place, total.get())

    with b.loop(tiles) as number:
        height = fewest + b.cast(b.size(number) < taller, I64)
        for candidate in range(tile.rows, 0, -1):
            with b.when(height.equals(candidate)):
                multiply(candidate)
        first.set(first.get() + height)
    if wishes:
        wishes.save_place()
    return b.function


def _step(
    b: Builder, tile: Microkernel, sums: list[list[Variable]], rows: list[Reg], at: Size, panels: list[Reg], place: Size
) -> None:
    dot, width = tile.dot, tile.lanes * tile.dot.group
    columns = [b.load(panel, place + v * width, dot.right, width) for panel in panels for v in range(tile.vectors)]
    columns = [b.cast(column, I16) for column in columns] if dot.widens_right else columns
    for row, totals in zip(rows, sums):
        element = b.splat(b.load(b.address(row, at, dot.left), 0, I32 if dot.intrinsic else dot.left), tile.lanes)
        for column, total in zip(columns, totals):
            if not dot.intrinsic:
                total.set(b.fma(element, column, total.get()) if dot.left.is_float else element * column + total.get())
            elif dot.first_intrinsic:
                pairs = b.call(dot.first_intrinsic, b.bitcast(element, U8), column, returns=I16, lanes=2 * tile.lanes)
                ones = b.constant(1, I16, pairs.lanes)
                total.set(total.get() + b.call(dot.intrinsic, pairs, ones, returns=I32, lanes=tile.lanes))
            elif dot.widens_right:
                total.set(
                    total.get() + b.call(dot.intrinsic, b.bitcast(element, I16), column, returns=I32, lanes=tile.lanes)
                )
            else:
                total.set(
                    b.call(
                        dot.intrinsic, total.get(), b.bitcast(element, dot.left), column, returns=I32, lanes=tile.lanes
                    )
                )
