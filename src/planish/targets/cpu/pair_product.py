"""A task's part of a contraction, by Winograd's inner product."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from planish.base.dtypes import F32, I64
from planish.ir.kernel import Reg
from planish.operators.sources import numbers
from planish.symbolic import Size, ceil_div, minimum, product, round_up
from planish.targets.cpu import pair_routines as routines
from planish.targets.cpu.kernel import Packed, derived
from planish.targets.cpu.operands import LeftOperand, sibling_weights
from planish.targets.cpu.pair_weights import Layout, balanced
from planish.targets.cpu.pairs import HEADER_ROWS, IS_DENSE, SEGMENT, TILE, Blocks
from planish.targets.cpu.tiling import Dimension, Tiling
from planish.targets.cpu.transforms import Grid


@dataclass(frozen=True)
class _Block:
    """Some segments of every sum at one of Winograd's points."""

    point: Size
    index: Size  # among those of its point
    number: Size  # among all
    first: Size  # segment, among all
    segments: Size


class PairedProduct:
    """Where a row or a panel cannot be balanced, the ordinary microkernel takes over."""

    def __init__(self, t: Tiling, left: LeftOperand, weights: list[Packed]) -> None:
        self.t, self.b, self.left, k = t, t.k.b, left, t.k
        batch, panels, taps, depth = numbers([*weights[0].type.shape[:2], t.taps, t.depth])
        self.blocks = Blocks(taps * depth // SEGMENT)
        self.layout = Layout(batch, panels, t.points, self.blocks)
        self.weights = sibling_weights(t, [balanced(each, self.layout) for each in weights])
        self.rows = self.b.define(product(t.row_counts), 1)
        self.most_rows = derived(round_up(derived(product(t.room(Dimension.products))), TILE.rows))
        self.balanced = k.pointer(k.scratch(F32, self.most_rows * t.points * self.layout.terms))
        self.row_numbers = k.pointer(k.scratch(F32, self.most_rows * t.points * self.blocks.count * 2))
        self.succeeded = k.pointer(k.scratch(I64, t.points * self.blocks.count))
        self.segment_table = k.pointer(k.scratch(I64, self.blocks.segments))
        self.restored = k.pointer(k.scratch(F32, self.blocks.length * SEGMENT * TILE.columns))

    def multiply(self, sums: Grid) -> None:
        t, b = self.t, self.b
        is_new = t.k.is_new_tile(t.tasks_per_sibling)  # whose weights have other scales
        with b.when(is_new):
            self._write_segment_table()
        panels = b.define(ceil_div(t.chunk.count, TILE.columns), 1)
        with self._each_block() as block:
            with b.when(is_new):
                self._balance(block)
            with b.loop(panels) as panel:
                self._multiply_panel(block, panel, panels, sums)

    def _write_segment_table(self) -> None:
        b, taps = self.b, self.t.taps // self.left.folded_taps
        each = self.blocks.segments // taps
        with b.loop(taps) as tap, b.loop(each) as segment:
            start = b.load(self.left.taps, tap, I64, changing=True)
            b.store(self.segment_table, tap * each + segment, start + segment * SEGMENT)

    @contextmanager
    def _each_block(self) -> Iterator[_Block]:
        t, b, blocks = self.t, self.b, self.blocks
        with b.loop(t.points) as point:
            used = b.define(blocks.segments - t.idle_taps(point) * (t.depth // SEGMENT), 1)
            with b.loop(ceil_div(used, blocks.length)) as index:
                start = index * blocks.length
                segments = b.define(minimum(blocks.length, used - start), 1)
                yield _Block(point, index, point * blocks.count + index, point * blocks.segments + start, segments)

    def _plain_rows(self, block: _Block) -> Reg:
        grid = self.left.grid
        return self.b.address(self.t.k.pointer(grid.tensor), block.point * grid.plane, F32)

    def _segments(self, block: _Block) -> tuple[Reg, Size]:
        return self.b.address(self.segment_table, block.index * self.blocks.length, I64), block.segments

    def _term_scales(self, block: _Block) -> Reg:
        batch = self.t.batch_number * self.t.points * self.layout.terms
        return self.b.address(self.weights, self.layout.ends[1] + batch + block.first * SEGMENT, F32)

    def _balanced_rows(self, block: _Block) -> tuple[Reg, Reg]:
        rows = self.b.address(self.balanced, block.first * SEGMENT * self.most_rows, F32)
        return rows, self.b.address(self.row_numbers, block.number * 2 * self.most_rows, F32)

    def _balance(self, block: _Block) -> None:
        b, routine = self.b, self.b.routine(routines.BALANCE, routines.build_balance)
        source = self._plain_rows(block), self.left.rows, self.rows, *self._segments(block), self._term_scales(block)
        b.store(self.succeeded, block.number, b.call(routine, *source, *self._balanced_rows(block), returns=I64))

    def _multiply_panel(self, block: _Block, panel: Size, panels: Size, sums: Grid) -> None:
        t, b, layout, width = self.t, self.b, self.layout, TILE.columns
        first_panel = b.define(t.batch_number * layout.panels + t.chunk.start // width)

        def weights_at(panel: Size, segment: Size) -> Reg:
            place = ((first_panel + panel) * t.points * self.blocks.segments + segment) * SEGMENT * width
            return b.address(self.weights, place, F32)

        after = block.first + block.segments
        is_last = b.size(after) >= t.points * self.blocks.segments
        next_block = b.select(is_last, weights_at(panels, 0), weights_at(0, after))
        upcoming = b.select(b.size(panel + 1) < panels, weights_at(panel + 1, block.first), next_block)
        number = (first_panel + panel) * t.points * self.blocks.count + block.number
        header = b.address(self.weights, layout.ends[0] + number * HEADER_ROWS * width, F32)
        right = weights_at(panel, block.first)
        out = b.address(t.k.pointer(sums.tensor), block.point * sums.plane + panel * width, F32)
        succeeded = b.load(self.succeeded, block.number, I64, changing=True).differs(0)
        with b.when(succeeded & b.load(header, IS_DENSE * width, F32).differs(0)) as paired:
            rows, row_numbers = self._balanced_rows(block)
            operands = *[rows] * TILE.vectors, row_numbers, self.rows, block.segments, header, right
            routine = b.routine(routines.MULTIPLY, routines.build_multiply)
            b.call(routine, *operands, out, sums.pitch, block.index, upcoming)
        with b.otherwise(paired):
            routine = b.routine(routines.RESTORE, routines.build_restore)
            b.call(routine, right, header, self._term_scales(block), block.segments * SEGMENT, self.restored)
            replace(TILE, has_taps=True).call(
                b,
                left=self._plain_rows(block),
                rows=(self.left.rows, self.rows),
                taps=self._segments(block),
                steps=SEGMENT,
                right=self.restored,
                out=out,
                out_stride=sums.pitch,
                accumulate=block.index,
                upcoming=upcoming,
            )
