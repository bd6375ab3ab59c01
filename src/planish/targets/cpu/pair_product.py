"""A task's part of a contraction, by Winograd's inner product."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from planish.base.dtypes import F32, I64
from planish.ir.kernel import Reg
from planish.operators.sources import numbers
from planish.symbolic import Size, ceil_div, minimum, product, round_up
from planish.targets.cpu import pair_routines as routines
from planish.targets.cpu.kernel import Packed, derived
from planish.targets.cpu.operands import LeftOperand, sibling_weights
from planish.targets.cpu.pair_weights import Layout, balanced
from planish.targets.cpu.pairs import HEADER_ROWS, IS_DENSE, ROWS_FOR_EACH_ODD, SEGMENT, TILE, Blocks
from planish.targets.cpu.tiling import Dimension, Tiling
from planish.targets.cpu.transforms import Grid

_DIRECT_TILE = replace(TILE, rows=5, has_taps=True)  # as fast as a taller one, and quicker to compile


@dataclass(frozen=True)
class _Block:
    """Some segments of every sum at one of Winograd's points."""

    point: Size
    index: Size  # among those of its point
    number: Size  # among all
    first: Size  # segment, among all
    segments: Size


class PairedProduct:
    """Where a panel is not dense, or many rows are odd, the ordinary microkernel takes over."""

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
        self.odd_rows = k.pointer(k.scratch(I64, self.most_rows * t.points * self.blocks.count))
        self.odd_counts = k.pointer(k.scratch(I64, t.points * self.blocks.count))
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
            done = self._stream(block, panels, sums) if t.may_stream else 0
            with b.loop(b.define(panels - done)) as number:
                self._multiply_panel(block, done + number, panels, sums)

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
        count = b.call(routine, *source, *self._balanced_rows(block), self._odd_rows(block), returns=I64)
        b.store(self.odd_counts, block.number, count)

    def _odd_rows(self, block: _Block) -> Reg:
        return self.b.address(self.odd_rows, block.number * self.most_rows, I64)

    def _odd_count(self, block: _Block) -> Reg:
        return self.b.load(self.odd_counts, block.number, I64, changing=True)

    def _panel(self, panel: Size, number: Size, segment: Size) -> tuple[Reg, Reg]:
        """The header and the weights of a block, in one of this task's panels."""
        t, b, layout, width = self.t, self.b, self.layout, TILE.columns
        points = (b.define(t.batch_number * layout.panels + t.chunk.start // width) + panel) * t.points
        header = layout.ends[0] + (points * self.blocks.count + number) * HEADER_ROWS * width
        weights = (points * self.blocks.segments + segment) * SEGMENT * width
        return b.address(self.weights, header, F32), b.address(self.weights, weights, F32)

    def _can_pair(self, block: _Block, header: Reg) -> Reg:
        are_few_odd = self._odd_count(block) * ROWS_FOR_EACH_ODD <= self.b.size(self.rows)
        return are_few_odd & self.b.load(header, IS_DENSE * TILE.columns, F32).differs(0)

    def _results(self, block: _Block, panel: Size, sums: Grid) -> Reg:
        return self.b.address(self.t.k.pointer(sums.tensor), block.point * sums.plane + panel * TILE.columns, F32)

    def _call(self, routine: str, block: _Block, panel: Size, sums: Grid, *panels: Reg) -> None:
        rows, row_numbers = self._balanced_rows(block)
        left = *[rows] * TILE.vectors, row_numbers, self.rows, block.segments
        self.b.call(routine, *left, self._results(block, panel, sums), sums.pitch, block.index, *panels)

    def _stream(self, block: _Block, panels: Size, sums: Grid) -> Size:
        """For a row or two, takes the panels two at a time. Gives how many are done."""
        b, done = self.b, self.b.variable(0, I64)
        with b.when(b.size(self.rows) <= TILE.streaming.rows), b.loop(panels // 2) as twin:
            first, second = (self._panel(2 * twin + n, block.number, block.first) for n in range(2))
            b.leave_if(~(self._can_pair(block, first[0]) & self._can_pair(block, second[0])))
            routine = b.routine(routines.STREAM, partial(routines.build_multiply, 2))
            self._call(routine, block, 2 * twin, sums, *first, *second)
            done.set(b.size(2 * twin + 2))
        return b.name(done.get())

    def _multiply_panel(self, block: _Block, panel: Size, panels: Size, sums: Grid) -> None:
        b, after = self.b, block.first + block.segments
        is_last = b.size(after) >= self.t.points * self.blocks.segments
        has_more = b.size(panel + 1) < panels
        header, right = self._panel(panel, block.number, block.first)
        places = (panel + 1, block.number, block.first), (0, block.number + 1, after), (panels, 0, 0)
        upcoming = [
            b.select(has_more, next_panel, b.select(is_last, next_chunk, next_block))
            for next_panel, next_block, next_chunk in zip(*(self._panel(*place) for place in places))
        ]
        with b.when(self._can_pair(block, header)) as paired:
            routine = b.routine(routines.MULTIPLY, routines.build_multiply)
            self._call(routine, block, panel, sums, header, right, *upcoming)
            source = self._plain_rows(block), self.left.rows, *self._segments(block), self._term_scales(block)
            odd, out = (self._odd_rows(block), self._odd_count(block)), self._results(block, panel, sums)
            b.call(b.routine(routines.MEND, routines.build_mend), *source, *odd, header, right, out, sums.pitch)
        with b.otherwise(paired):
            routine = b.routine(routines.RESTORE, routines.build_restore)
            b.call(routine, right, header, self._term_scales(block), block.segments * SEGMENT, self.restored)
            _DIRECT_TILE.call(
                b,
                left=self._plain_rows(block),
                rows=(self.left.rows, self.rows),
                taps=self._segments(block),
                steps=SEGMENT,
                right=self.restored,
                out=self._results(block, panel, sums),
                out_stride=sums.pitch,
                accumulate=block.index,
                upcoming=upcoming[1],
            )
