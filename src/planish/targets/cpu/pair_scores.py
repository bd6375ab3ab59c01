"""Attention's scores by Winograd's inner product. Keys are its rows, and a panel of queries is balanced as weights are."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from planish.base.dtypes import F32, I64
from planish.ir.kernel import Reg
from planish.ir.loops import Attention
from planish.symbolic import Size, ceil_div, interval, minimum, round_up
from planish.targets.cpu import pair_routines as routines
from planish.targets.cpu import pairs
from planish.targets.cpu.kernel import KernelBuilder
from planish.targets.cpu.pairs import COLUMN_SCALES, COLUMN_SUMS, HEADER_ROWS, IS_DENSE, PAIRS, SEGMENT, TILE

_FEWEST_QUERIES = 128  # that make up for balancing the keys
_DEPTHS = range(64, 256 + 1, SEGMENT)


def scores_gain_by_pairs(k: KernelBuilder, core: Attention) -> bool:
    depth, most_queries = core.depth.extent, interval(core.queries.extent)[1]
    is_large = isinstance(depth, int) and depth in _DEPTHS and most_queries >= _FEWEST_QUERIES
    return is_large and pairs.are_allowed(k.cpu, k.precision)


class PairedScores:
    def __init__(self, k: KernelBuilder, core: Attention, keys_at_once: int, panels: int) -> None:
        assert isinstance(core.depth.extent, int) and keys_at_once % TILE.rows == 0
        self.b, self.depth, self.keys, self.keys_at_once = k.b, core.depth.extent, core.keys.extent, keys_at_once
        self.is_worthwhile = k.b.size(core.queries.extent) >= _FEWEST_QUERIES
        rows = round_up(self.keys, TILE.rows)
        self.balanced_keys, self.key_numbers = (k.pointer(k.scratch(F32, rows * n)) for n in (self.depth, 2))
        self.succeeded = k.pointer(k.scratch(I64, ceil_div(self.keys, keys_at_once)))
        self.panels = k.pointer(k.scratch(F32, panels * (HEADER_ROWS + self.depth) * TILE.columns))

    def _keys_from(self, first: Size) -> tuple[Reg, Reg]:
        return self.b.address(self.balanced_keys, first * self.depth, F32), self.b.address(
            self.key_numbers, 2 * first, F32
        )

    def _panel(self, panel: Size) -> tuple[Reg, Reg]:
        header = self.b.address(self.panels, panel * (HEADER_ROWS + self.depth) * TILE.columns, F32)
        return header, self.b.address(header, HEADER_ROWS * TILE.columns, F32)

    def balance_keys(self, keys: Reg, row_table: Reg) -> None:
        b, routine = self.b, self.b.routine(routines.BALANCE, routines.build_balance)
        segments = b.table(np.arange(0, self.depth, SEGMENT, np.int64)), self.depth // SEGMENT
        with b.when(self.is_worthwhile), b.loop(ceil_div(self.keys, self.keys_at_once)) as block:
            first = block * self.keys_at_once
            rows = b.address(keys, first * self.depth, F32), row_table, minimum(self.keys_at_once, self.keys - first)
            ones = b.table(np.ones(self.depth, np.float32))
            b.store(
                self.succeeded, block, b.call(routine, *rows, *segments, ones, *self._keys_from(first), returns=I64)
            )

    def balance_queries(self, panel: Size, queries: Reg) -> None:
        b, width, (header, balanced) = self.b, TILE.columns, self._panel(panel)

        def read(pointer: Reg, term: Size) -> Reg:
            return b.load(pointer, term * width, F32, width, changing=True)

        with b.when(self.is_worthwhile):
            squares, small, zeros, products = (b.variable(0, F32, width) for _ in range(4))
            with b.loop(self.depth) as term:
                x = read(queries, term)
                squares.set(b.fma(x, x, squares.get()))
            down, up = routines.scales_for(b, squares.get() / self.depth)
            with b.loop(self.depth) as term:
                x = read(queries, term)
                b.store(balanced, term * width, x * down)
                small.set(small.get() + b.cast(abs(x * down) < pairs.SMALL, F32))
                zeros.set(zeros.get() + b.cast(x.equals(0), F32))
            with b.loop(self.depth // SEGMENT) as segment:
                for first, sign in PAIRS.items():
                    x, y = (read(balanced, segment * SEGMENT + first + n) for n in range(2))
                    products.set(b.fma(x * sign, y, products.get()))
            is_dense = (up > 0) & (small.get() <= self.depth * pairs.MOST_SMALL) & zeros.get().equals(0)
            b.store(header, COLUMN_SUMS * width, products.get())
            b.store(header, COLUMN_SCALES * width, up)
            b.store(header, IS_DENSE * width, b.cast(~b.any(~is_dense & (zeros.get() < self.depth)), F32))

    @contextmanager
    def or_else(self, panel: Size, first: Size, count: Size, scores: Reg) -> Iterator[None]:
        """Makes one block of scores. What is built inside makes them where the operands could not be balanced."""
        b, (header, queries), (keys, key_numbers) = self.b, self._panel(panel), self._keys_from(first)
        succeeded = b.load(self.succeeded, first // self.keys_at_once, I64, changing=True).differs(0)
        is_dense = b.load(header, IS_DENSE * TILE.columns, F32, changing=True).differs(0)
        with b.when(self.is_worthwhile & succeeded & is_dense) as paired:
            left = *[keys] * TILE.vectors, key_numbers, count, self.depth // SEGMENT
            routine = b.routine(routines.MULTIPLY, routines.build_multiply)
            b.call(routine, *left, scores, TILE.columns, 0, *[header, queries] * 2)
        with b.otherwise(paired):
            yield
