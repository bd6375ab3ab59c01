"""The innermost loops of a product with block-scaled weights, which are unpacked in registers.

The lanes of a vector are columns, so nothing is summed across lanes. A lane's word holds several codes, and one shift
and one mask bring out as many of them as a dot product takes. The inputs are put in the order that this needs.

The sums of each *run* of terms are scaled, and added to totals in memory. With an integer dot product, each run of
the inputs is first rounded to 8 bits, and has a scale of its own.
"""

import math
import zlib
from dataclasses import dataclass
from functools import partial

from planish.base.dtypes import F32, I16, I32, I64, U8, DType
from planish.codegen.builder import Builder
from planish.codegen.evaluate import Evaluator, lanes_below
from planish.codegen.functions import convert
from planish.ir import scalars
from planish.ir.formats import BlockScaled
from planish.ir.kernel import POINTER, Function, Reg
from planish.ir.tensors import Tensor
from planish.symbolic import Size, ceil_div
from planish.targets.cpu.gemm.microkernel import broadcast_terms
from planish.targets.cpu.machine.instructions import FLOAT_MULTIPLY_ADD, DotProduct
from planish.targets.cpu.machine.processor import Processor
from planish.targets.cpu.prefetching import CACHE_LINE

VECTORS = 2  # in a panel
_LONGEST_RUN = 32
_LARGEST_INPUT = 127
_HEADER_BYTES = 8  # after a rounded run: its scale, and what the zero point adds to its sums
_ROUNDER = 1.5 * 2**23  # adding it leaves a whole number in the low bits
_LEAST_PEAK = 2.0**-120  # so that a scale's reciprocal is finite
_PREFETCH_BYTES = 8192  # on Zen 5, half of it made a token 3% slower, and twice it no faster


@dataclass(frozen=True)
class ScaledMicrokernel:
    format: BlockScaled
    scales: DType
    zeros: DType | None
    dot: DotProduct
    bias: int
    """Taken from each code, so that 8 bits fit a signed dot product."""
    lanes: int
    rows: int

    @classmethod
    def choose(
        cls, cpu: Processor, format: BlockScaled, scales: DType, zeros: DType | None, *, may_round: bool
    ) -> "ScaledMicrokernel":
        dot = FLOAT_MULTIPLY_ADD
        bias = 0
        if may_round and not format.levels:
            inputs = range(-_LARGEST_INPUT, _LARGEST_INPUT + 1)
            unsigned = cpu.integer_dot(inputs, range(format.largest_code + 1))
            signed = cpu.integer_dot(inputs, range(-128, 128))
            if format.bits == 8 and signed.terms == 4 and signed.cost < unsigned.cost:
                dot = signed
                bias = 128
            elif unsigned.intrinsic:
                dot = unsigned
        return cls(format, scales, zeros, dot, bias, cpu.lanes(F32), cpu.registers // 4)

    @property
    def rounds_inputs(self) -> bool:
        return self.dot.total is I32

    @property
    def columns(self) -> int:
        return VECTORS * self.lanes

    @property
    def run(self) -> int:
        return math.gcd(self.format.block, _LONGEST_RUN)

    @property
    def steps_per_word(self) -> int:
        return self.format.codes_per_word // self.dot.terms

    @property
    def run_bytes(self) -> int:
        """Of one row of the prepared inputs, which lie as [tile of rows][run][row]."""
        return self.run * self.dot.left.bytes + _HEADER_BYTES

    @property
    def name(self) -> str:
        return f"planish_scaled_{self.format.bits}_{self.dot.left}_{zlib.crc32(repr(self).encode()):08x}"

    def prepared_bytes(self, rows: Size, depth: int) -> Size:
        return ceil_div(rows, self.rows) * self.rows * ceil_div(depth, self.run) * self.run_bytes

    def prepare(self, b: Builder, inputs: Reg, rows: tuple[Reg, Size], depth: int, prepared: Reg) -> None:
        """Lays out, and perhaps rounds, rows of f32. `rows` is a table of their offsets, with its length."""
        b.call(b.routine(f"{self.name}_inputs", partial(_build_preparation, self)), inputs, *rows, depth, prepared)

    def call(
        self, b: Builder, prepared: Reg, rows: Size, depth: int, planes: list[Reg], panels: Size, out: Reg, pitch: Size
    ) -> None:
        """out[row * pitch + column] = the products with some panels. `planes` are their words, scales and zeros."""
        routine = b.routine(self.name, partial(_build, self))
        b.call(routine, prepared, rows, depth, panels, out, pitch, *planes)


def _build_preparation(tile: ScaledMicrokernel) -> Function:
    b = Builder(f"{tile.name}_inputs", [POINTER, POINTER, I64, I64, POINTER])
    inputs, row_table, row_count, depth_count, prepared = b.parameters
    depth = b.name(depth_count, 1)
    runs = b.define(ceil_div(depth, tile.run), 1)
    with b.loop(b.name(row_count, 1)) as row:
        source = b.address(inputs, b.load(row_table, row, I64), F32)
        first = b.address(prepared, (row // tile.rows * runs * tile.rows + row % tile.rows) * tile.run_bytes, U8)

        def prepare_run(run: Size, mask: Reg | None) -> None:
            values = b.load(source, run * tile.run, F32, tile.run, mask)
            place = b.address(first, run * tile.rows * tile.run_bytes, U8)
            if tile.rounds_inputs:
                _store_rounded(b, tile, values, place)
            else:
                b.store(place, 0, values)

        with b.loop(depth // tile.run) as run:
            prepare_run(run, None)
        with b.when(b.size(depth % tile.run) > 0):
            prepare_run(runs - 1, lanes_below(b, b.size(depth % tile.run), tile.run))
    return b.function


def _store_rounded(b: Builder, tile: ScaledMicrokernel, values: Reg, place: Reg) -> None:
    # As integers, magnitudes order with NaN on top, so a NaN reaches the scale and every sum.
    peak = b.bitcast(b.across_lanes("max", b.bitcast(values, I32) & I32.highest), F32)
    factor = _LARGEST_INPUT / b.op("max", peak, _LEAST_PEAK)
    whole = b.bitcast(values * factor + _ROUNDER, I32) - b.bitcast(b.constant(_ROUNDER, F32), I32)
    per_word = tile.format.codes_per_word
    steps = tile.steps_per_word
    order = [
        word + step + term * steps
        for word in range(0, tile.run, per_word)
        for step in range(steps)
        for term in range(tile.dot.terms)
    ]
    narrow = b.cast(whole, tile.dot.left)
    b.store(place, 0, b.shuffle(narrow, narrow, order))
    header = b.address(place, tile.run, tile.dot.left)
    total = b.across_lanes("add", whole)
    b.store(header, 0, peak * (1 / _LARGEST_INPUT))
    b.store(header, 1, total * (tile.bias - tile.format.zero) if tile.zeros is None else b.cast(-total, F32))


def _build(tile: ScaledMicrokernel) -> Function:
    dtypes = [tile.format.stored, tile.scales] + ([] if tile.zeros is None else [tile.zeros])
    b = Builder(tile.name, [POINTER, I64, I64, I64, POINTER, I64] + [POINTER] * len(dtypes))
    prepared, row_count, depth_count, panel_count, out, out_pitch, *planes = b.parameters
    depth = b.name(depth_count, 1)
    rows = b.name(row_count, 1)
    pitch = b.name(out_pitch)
    runs = b.define(ceil_div(depth, tile.run), 1)
    blocks = b.define(ceil_div(depth, tile.format.block), 1)
    lengths = [blocks * (tile.format.block // tile.format.codes_per_word), blocks, blocks]

    with b.loop(b.name(panel_count, 1)) as panel:
        own = [b.address(plane, panel * n * tile.columns, dtype) for plane, n, dtype in zip(planes, lengths, dtypes)]

        def multiply(first: Size, height: int) -> None:
            left = b.address(prepared, (first // tile.rows * runs * tile.rows + first % tile.rows) * tile.run_bytes, U8)
            totals = [b.address(out, (first + r) * pitch + panel * tile.columns, F32) for r in range(height)]
            _Tile(b, tile, left, own, totals).multiply(runs)

        with b.loop(rows // tile.rows) as number:
            multiply(number * tile.rows, tile.rows)
        height = tile.rows
        while height := height // 2:
            with b.when((row_count & height).differs(0)):
                multiply(b.name(row_count & -2 * height), height)
    return b.function


@dataclass
class _Tile:
    """Some rows times one panel. It is also the `Memory` of the format's expressions, which load nothing."""

    b: Builder
    tile: ScaledMicrokernel
    left: Reg
    planes: list[Reg]
    totals: list[Reg]
    """Where each row's results go."""

    def pointer(self, tensor: Tensor) -> Reg:
        raise AssertionError("a format's levels are made from its words alone")

    def fail(self, check: scalars.RangeCheck, index: Reg, extent: Size) -> None:
        raise AssertionError("a format's levels are made from its words alone")

    def multiply(self, runs: Size) -> None:
        b = self.b
        tile = self.tile
        for total in self.totals:
            b.store(total, 0, b.constant(0, F32, tile.columns))
        with b.loop(runs) as run:
            inputs = [b.address(self.left, (run * tile.rows + r) * tile.run_bytes, U8) for r in range(len(self.totals))]
            self._add_scaled(run * tile.run // tile.format.block, inputs, self._sum_run(run, inputs))

    def _by_block(self, plane: int, dtype: DType, block: Size) -> list[Reg]:
        """A block's scales or zero points, in f32, for each vector of columns."""
        b = self.b
        tile = self.tile
        first = b.address(self.planes[plane], block * tile.columns, dtype)
        ahead = _PREFETCH_BYTES * 8 // (tile.format.block * tile.format.bits) * dtype.bytes
        b.prefetch(first, range(ahead, ahead + tile.columns * dtype.bytes, CACHE_LINE))
        return [convert(b, b.load(first, v * tile.lanes, dtype, tile.lanes), F32) for v in range(VECTORS)]

    def _header(self, inputs: Reg, field: int, dtype: DType) -> Reg:
        return self.b.load(self.b.address(inputs, self.tile.run, self.tile.dot.left), field, dtype)

    def _sum_run(self, run: Size, inputs: list[Reg]) -> list[list[Reg]]:
        """The unscaled sums of one run, by row and vector."""
        b = self.b
        tile = self.tile
        dot = tile.dot
        word_count = tile.run // tile.format.codes_per_word
        words = b.address(self.planes[0], run * word_count * tile.columns, I32)
        b.prefetch(words, range(_PREFETCH_BYTES, _PREFETCH_BYTES + word_count * tile.columns * I32.bytes, CACHE_LINE))
        has_offset = tile.rounds_inputs and tile.zeros is None
        offsets = [b.splat(self._header(row, 1, I32), tile.lanes) if has_offset else 0 for row in inputs]
        # A run's sums of pairs fit 16 bits, so they are widened only once.
        in_pairs = bool(dot.pair_intrinsic)
        assert not in_pairs or dot.is_exact(_LARGEST_INPUT * tile.format.largest_code * tile.run // dot.terms)
        sums = [
            [b.variable(0, I16, 2 * tile.lanes) if in_pairs else b.variable(o, dot.total, tile.lanes) for _ in range(2)]
            for o in offsets
        ]
        # With its own additions, LLVM would regroup a longer piece of straight code, and then lack registers.
        at_once = word_count if dot.intrinsic and dot.accumulates else 1
        # In floats, zero points are taken from the levels: taking them from the sums would cancel digits.
        zeros = [] if tile.rounds_inputs else self._zeros(run * tile.run // tile.format.block)
        with b.loop(word_count // at_once) as piece:
            for word in (piece * at_once + offset for offset in range(at_once)):
                packed = [b.load(words, word * tile.columns + v * tile.lanes, I32, tile.lanes) for v in range(VECTORS)]
                for step in range(tile.steps_per_word):
                    columns = [self._operand(each, step) for each in packed]
                    if zeros:
                        columns = [column - zero for column, zero in zip(columns, zeros)]
                    position = (word * tile.steps_per_word + step) * dot.terms
                    for row, running in zip(inputs, sums):
                        terms = broadcast_terms(b, dot, b.address(row, position, dot.left), tile.lanes)
                        for column, total in zip(columns, running):
                            before = total.get()
                            pairs = dot.pairs(b, terms, column) if in_pairs else None
                            total.set(dot.emit(b, before, terms, column) if pairs is None else before + pairs)
        if in_pairs:
            return [[dot.join_pairs(b, total.get()) + offset for total in row] for row, offset in zip(sums, offsets)]
        return [[total.get() for total in row] for row in sums]

    def _zeros(self, block: Size) -> list[Reg]:
        return [] if self.tile.zeros is None else self._by_block(2, self.tile.zeros, block)

    def _operand(self, word: Reg, step: int) -> Reg:
        """The codes of a word that one dot product takes."""
        b = self.b
        tile = self.tile
        format = tile.format
        if not tile.rounds_inputs:
            unknown = scalars.result(I32, "word")
            return Evaluator(self, tile.lanes, known={unknown: word})(format.level(unknown, step))
        each_term = sum(1 << term * tile.dot.right.bits for term in range(tile.dot.terms))
        codes = word >> step * format.bits if step else word
        if format.bits < tile.dot.right.bits:
            codes &= format.largest_code * each_term
        return b.bitcast(codes ^ tile.bias * each_term if tile.bias else codes, tile.dot.right)

    def _add_scaled(self, block: Size, inputs: list[Reg], sums: list[list[Reg]]) -> None:
        b = self.b
        tile = self.tile
        scales = self._by_block(1, tile.scales, block)
        zeros = self._zeros(block) if tile.rounds_inputs else []
        for row, running, totals in zip(inputs, sums, self.totals):
            for v, scale in enumerate(scales):
                term = b.cast(running[v], F32)
                if zeros:
                    term = b.fma(zeros[v] - tile.bias, self._header(row, 1, F32), term)
                factor = scale * self._header(row, 0, F32) if tile.rounds_inputs else scale
                before = b.load(totals, v * tile.lanes, F32, tile.lanes, changing=True)
                b.store(totals, v * tile.lanes, b.fma(term, factor, before))
