"""Attention's scores by Winograd's inner product. Keys are its rows, and panels of queries its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from operator import and_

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
        self.key_scales, self.query_scales = (k.pointer(k.scratch(F32, self.depth)) for _ in range(2))
        self.odd_keys, self.odd_counts = (
            k.pointer(k.scratch(I64, n)) for n in (rows, ceil_div(self.keys, keys_at_once))
        )
        self.segments = k.b.table(np.arange(0, self.depth, SEGMENT, dtype=np.int64)), self.depth // SEGMENT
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
        with b.when(self.is_worthwhile):
            self._find_term_scales(keys)
            with b.loop(ceil_div(self.keys, self.keys_at_once)) as block:
                first = block * self.keys_at_once
                count = minimum(self.keys_at_once, self.keys - first)
                source = b.address(keys, first * self.depth, F32), row_table, count, *self.segments, self.key_scales
                results = *self._keys_from(first), b.address(self.odd_keys, first, I64)
                b.store(self.odd_counts, block, b.call(routine, *source, *results, returns=I64))

    def _find_term_scales(self, keys: Reg) -> None:
        """A feature that is large in all keys is made smaller there, and as much larger in the queries."""
        b, squares = self.b, self.b.variable(0, F32, self.depth)
        with b.loop(self.keys) as key:
            x = b.load(keys, key * self.depth, F32, self.depth, changing=True)
            squares.set(b.fma(x, x, squares.get()))
        down, up = routines.scales_for(b, squares.get())
        b.store(self.key_scales, 0, b.select(up > 0, down, 1))
        b.store(self.query_scales, 0, b.select(up > 0, up, 1))

    def balance_queries(self, panel: Size, queries: Reg) -> None:
        b, width, (header, balanced) = self.b, TILE.columns, self._panel(panel)

        def read(pointer: Reg, term: Size) -> Reg:
            return b.load(pointer, term * width, F32, width, changing=True)

        def scaled(term: Size) -> Reg:
            return read(queries, term) * b.load(self.query_scales, term, F32, changing=True)

        with b.when(self.is_worthwhile):
            squares, largest, products = (b.variable(0, F32, width) for _ in range(3))
            limits = pairs.most_small(self.depth)
            small = {share: b.variable(0, F32, width) for share in limits}
            with b.loop(self.depth) as term:
                x = scaled(term)
                squares.set(b.fma(x, x, squares.get()))
                largest.set(b.op("max", abs(x), largest.get()))
            down, up = routines.scales_for(b, squares.get() / self.depth)
            with b.loop(self.depth) as term:
                x = scaled(term) * down
                b.store(balanced, term * width, x)
                for share, count in small.items():
                    count.set(count.get() + b.cast(abs(x) < share, F32))
            with b.loop(self.depth // SEGMENT) as segment:
                for first, sign in PAIRS.items():
                    x, y = (read(balanced, segment * SEGMENT + first + n) for n in range(2))
                    products.set(b.fma(x * sign, y, products.get()))
            is_dense = reduce(and_, (small[share].get() <= most for share, most in limits.items()), up > 0)
            is_zero = (largest.get() + squares.get()).equals(0)  # the largest misses a NaN, and squares may vanish
            b.store(header, COLUMN_SUMS * width, products.get())
            b.store(header, COLUMN_SCALES * width, up)
            b.store(header, IS_DENSE * width, b.cast(~b.any(~(is_dense | is_zero)), F32))

    @contextmanager
    def or_else(self, panel: Size, first: Size, count: Size, rows: tuple[Reg, Reg], scores: Reg) -> Iterator[None]:
        """Makes one block of scores, given its keys and their table. What is built inside serves where it cannot."""
        b, (header, queries), (keys, key_numbers) = self.b, self._panel(panel), self._keys_from(first)
        odd = b.load(self.odd_counts, first // self.keys_at_once, I64, changing=True)
        is_dense = b.load(header, IS_DENSE * TILE.columns, F32, changing=True).differs(0)
        with b.when(self.is_worthwhile & (odd * pairs.ROWS_FOR_EACH_ODD <= b.size(count)) & is_dense) as paired:
            left = *[keys] * TILE.vectors, key_numbers, count, self.depth // SEGMENT
            routine = b.routine(routines.MULTIPLY, routines.build_multiply)
            b.call(routine, *left, scores, TILE.columns, 0, *[header, queries] * 2)
            source = *rows, *self.segments, self.key_scales, b.address(self.odd_keys, first, I64), odd
            b.call(b.routine(routines.MEND, routines.build_mend), *source, header, queries, scores, TILE.columns)
        with b.otherwise(paired):
            yield
