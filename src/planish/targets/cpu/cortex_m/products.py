"""Kernels for matrix products and convolutions, on processors whose dot product gives one scalar.

A band's input is staged with the taps of all windows but the last side by side, as [row][position][tap][depth]. All
that one output reads is then one run of memory, and a convolution is a plain product whose rows overlap (Cho and
Brand's memory-efficient convolution). The microkernel leaves its sums in scratch memory, and the epilogue runs down
their columns, with each channel's constants in registers.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from math import lcm, prod

import numpy as np

from planish.base.dtypes import I8, I32, I64, U8, Array
from planish.codegen.evaluate import Evaluator
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import TensorType, axis, flatten
from planish.symbolic import Size, Symbol, linear_in, recombine, substitute
from planish.targets.cpu.cortex_m.bands import STAGED_BYTES, Layer, block_size, extent_of
from planish.targets.cpu.cortex_m.instructions import InnerProduct
from planish.targets.cpu.cortex_m.microkernel import Microkernel, Tile, in_blocks
from planish.targets.cpu.cortex_m.staging import band_memory, is_word_aligned, stage_line
from planish.targets.cpu.gemm.operands import spread_over
from planish.targets.cpu.kernel import KernelBuilder, Packed
from planish.targets.cpu.loops.vectors import cost_of, vector_loop

_MOST_SUMS = 512  # in scratch memory at once
_FEWEST_COLUMNS = 8  # among them
_CALL_COST = 24  # instructions for a panel in a band, besides its rows: the loops' starts, and the epilogue's constants
_UNROLLED_COST = 64  # of the epilogue's expressions in one pass of its loop


class Product:
    def __init__(self, k: KernelBuilder, layer: Layer, dot: InnerProduct) -> None:
        self.k = k
        self.layer = layer
        self.dot = dot
        self.core = core = layer.core
        *self.outer, self.last = layer.slides
        self.columns = extent_of(core.columns)
        self.depth = extent_of(core.depth)
        self.line = prod(slide.taps for slide in self.outer) * self.depth
        """The elements that are staged for one position."""
        self.length = self.last.taps * self.line
        self.is_shifted = core.left.dtype is U8 and dot.left is I8
        window = self.last.window
        self.is_dense = window.dilation == 1 and window.stride <= self.last.taps
        """Whether neighbouring outputs can share staged positions. If not, each has its own."""
        self.in_place = self._find_in_place()
        self.tile = Tile.choose(dot, self.last.rows, self.columns, self.length)
        self.height, self.width = self._choose_band()
        self.chunk = self._choose_chunk()

    def _find_in_place(self) -> tuple[Size, int] | None:
        """Where a row starts and how far the next is, if the microkernel can read the input as it lies."""
        left = self.core.left
        has_taps = any(slide.taps > 1 for slide in self.layer.slides)
        if has_taps or not isinstance(left, scalars.Load) or left.lookups or left.dtype is not self.dot.left:
            return None
        depth = axis("k", self.depth)
        along_depth = linear_in(recombine(substitute(left.sizes[0], spread_over(self.core.depth, depth))), depth)
        if along_depth is None or (along_depth[0] != 1 and self.depth > 1):
            return None
        along_rows = linear_in(along_depth[1], self.last.window.position)
        if along_rows is None or not isinstance(along_rows[0], int):
            return None
        return along_depth[1], along_rows[0] * self.last.window.stride

    def _positions(self, width: int) -> int:
        return self.last.footprint(width) if self.is_dense else width * self.last.taps

    def _choose_band(self) -> tuple[int, int]:
        most_rows = _MOST_SUMS // _FEWEST_COLUMNS
        room = STAGED_BYTES // self.dot.left.bytes // self.line
        widest = min(most_rows, self.last.rows)
        while not self.in_place and widest > self.tile.rows and self._positions(widest) > room:
            widest -= 1
        width = block_size(self.last.rows, widest, lambda rows: self.tile.cost(rows) + _CALL_COST)
        highest = most_rows // width if self.in_place else min(most_rows // width, room // self._positions(width))
        return block_size(self.outer[-1].rows, highest, lambda rows: rows * self.tile.cost(width) + _CALL_COST), width

    def _choose_chunk(self) -> int:
        """How many columns are summed before the epilogue runs. A divisor of them all needs no second copy of it."""
        unit = lcm(self.tile.columns, self.k.cpu.lanes(self.dot.total))
        most = max(min(_MOST_SUMS // (self.height * self.width), _MOST_SUMS // 4) // unit, 1) * unit
        divisors = (size for size in range(most, most // 4, -unit) if self.columns % size == 0)
        return self.columns if self.columns <= most else next(divisors, most)

    def emit(self) -> None:
        k = self.k
        b = k.b
        tile = self.tile
        k.notes.append(
            (f"register tile of {tile.rows} x {tile.columns}", f"it takes the fewest {self.dot.name} and loads")
        )
        self.weights = self._pack()
        self.sums = k.scratch(self.dot.total, self.height * self.width * (self.chunk + tile.columns))
        with ExitStack() as stack:
            self.group = stack.enter_context(b.loop(extent_of(self.core.batch)))
            self.batch = spread_over(self.core.batch, self.group)
            self.starts = self.layer.open_bands(stack, b, self.height, self.width)
            if not self.in_place:
                self._stage()
            in_blocks(b, self.columns, self.chunk, self._multiply)

    # The operands

    def _pack(self) -> Packed:
        """As [group][panel][step][column][term]. Zeros fill the last step, whatever it meets on the left."""
        core = self.core
        tile = self.tile
        dot = self.dot
        source = self.layer.weights
        taps = [slide.window.tap for slide in (self.last, *self.outer)]
        inner = [*(tap for each in taps for tap in core.taps if tap is each), *core.depth]
        order = self.layer.weight_order([*core.batch, *core.columns, *inner])
        matrix = extent_of(core.batch), self.columns, self.length
        shape = matrix[0], -(-self.columns // tile.columns), tile.steps, tile.columns, dot.terms

        def fill(packed: Array, arrays: Mapping[Tensor, Array]) -> None:
            weights = arrays[source].squeeze().transpose(order).reshape(matrix)
            weights = np.pad(weights, [(0, 0), (0, -matrix[1] % tile.columns), (0, -matrix[2] % dot.terms)])
            panels = weights.reshape(*shape[:2], tile.columns, tile.steps, dot.terms)
            packed[...] = dot.pack(panels.swapaxes(2, 3))

        return Packed(
            "packed", TensorType(dot.right, shape), sources=[source], arrangement=(dot, order, shape), fill=fill
        )

    def _correction(self, column: Size) -> Scalar:
        """What shifting unsigned bytes by 128 took from a column's sum."""
        core = self.core
        source = self.layer.weights
        order = self.layer.weight_order([*core.batch, *core.columns, *core.inner_axes])
        count = extent_of(core.batch) * self.columns

        def fill(packed: Array, arrays: Mapping[Tensor, Array]) -> None:
            packed[...] = 128 * arrays[source].squeeze().transpose(order).reshape(count, -1).sum(1, np.int32)

        packed = Packed(
            "sums", TensorType(I32, (count,)), sources=[source], arrangement=("sums", order, count), fill=fill
        )
        return scalars.load(packed, [self.group * self.columns + column])

    def _rows(self, y: Size, x: Size) -> list[Size]:
        return [*self.starts[:-2], self.starts[-2] + y, self.starts[-1] + x]

    def _stage(self) -> None:
        k = self.k
        window = self.last.window
        positions = self._positions(self.width)
        self.staged_row = -(-positions * self.line // 4) * 4
        self.staged = band_memory(k, self.dot.left, self.height * self.staged_row)
        value = self._as_left(self.core.left)
        x = axis("x", positions if self.is_dense else self.width)
        channel = axis("k", self.depth)
        with ExitStack() as stack:
            y = stack.enter_context(k.b.loop(self.height))
            taps = [stack.enter_context(k.b.loop(slide.taps)) for slide in self.outer]
            at = self.batch | spread_over(self.core.depth, channel)
            for slide, row, tap in zip(self.outer, self._rows(y, 0), taps):
                at[slide.window.position] = row * slide.window.stride + tap * slide.window.dilation
            slot: Size = x
            at[window.position] = self.starts[-1] * window.stride + x
            if not self.is_dense:
                tap = stack.enter_context(k.b.loop(self.last.taps))
                slot = x * self.last.taps + tap
                at[window.position] = (self.starts[-1] + x) * window.stride + tap * window.dilation
            place = y * self.staged_row + slot * self.line + flatten(taps, [s.taps for s in self.outer]) * self.depth
            stage_line(k, self.staged, x, channel, place + channel, value.substitute(at))

    def _as_left(self, value: Scalar) -> Scalar:
        if isinstance(value, scalars.Guard):  # it stays outermost, where loops can be cut at it
            return scalars.guard(value.sizes, *map(self._as_left, value.args))
        if isinstance(value, scalars.Literal):
            return scalars.literal(value.value.item() - 128 if self.is_shifted else value.value, self.dot.left)
        if self.is_shifted:
            return scalars.bitcast(scalars.apply("xor", value, scalars.literal(128, U8)), I8)
        return scalars.cast(value, self.dot.left)

    def _first_row(self, y: Size) -> tuple[Reg, int, bool]:
        """The address of a line of the band, the distance between its rows, and whether they start at words."""
        if self.in_place:
            start, pitch = self.in_place
            tensor = scalars.as_load(self.core.left).tensor
            rows = zip(self.layer.slides, self._rows(y, 0))
            offset = substitute(start, self.batch | {s.window.position: row * s.window.stride for s, row in rows})
        else:
            tensor = self.staged
            offset = y * self.staged_row
            pitch = self.line * (self.last.window.stride if self.is_dense else self.last.taps)
        is_aligned = is_word_aligned(tensor, offset) and is_word_aligned(tensor, pitch)
        return self.k.b.address(self.k.pointer(tensor), offset, self.dot.left), pitch, is_aligned

    # One chunk of columns

    def _multiply(self, first: Size, count: int) -> None:
        k = self.k
        b = k.b
        tile = self.tile
        panels = -(-count // tile.columns)
        column = self.group * self.weights.type.shape[1] * tile.columns + first
        right = b.address(k.pointer(self.weights), column * tile.steps * self.dot.terms, self.dot.right)
        with b.loop(self.height) as y:
            left, pitch, is_aligned = self._first_row(y)
            sums = b.address(k.pointer(self.sums), y * self.width * panels * tile.columns, self.dot.total)
            Microkernel(tile, self.width, pitch, is_aligned, panels).call(b, left, right, sums)
        self._finish(first, count, panels * tile.columns)

    def _finish(self, first: Size, count: int, pitch: int) -> None:
        k = self.k
        b = k.b
        stage = self.layer.stage
        column = axis("c", count)
        y = axis("y", self.height)
        x = axis("x", self.width)
        total: Scalar = scalars.load(self.sums, [(y * self.width + x) * pitch + column])
        if self.is_shifted:
            total = scalars.apply("add", total, self._correction(first + column))
        whole = self.batch | spread_over(self.core.columns, first + column) | self.layer.rows_at(self._rows(y, x))
        body = scalars.replace_parts(stage.body.substitute(whole), {scalars.result(total.dtype): total})
        place = substitute(stage.index[0], whole)
        most = max(_UNROLLED_COST // max(cost_of(body), 1), 1)
        unrolled = next((n for n in range(most, most // 2, -1) if self.width % n == 0), most)

        def columns(at: dict[Symbol, Size], outer: Evaluator) -> None:
            def rows(start: Size, rows: int) -> None:
                for row in range(rows):
                    here = at | {y: line, x: start + row}
                    evaluate = Evaluator(k, outer.lanes, outer.mask)
                    evaluate.store(stage.target, substitute(place, here), evaluate(body.substitute(here)))

            with b.loop(self.height, hoist_loads=True) as line:
                in_blocks(b, self.width, unrolled, rows, hoist_loads=True)

        lanes = 1 if self.dot.total is I64 else k.cpu.lanes(self.dot.total)  # Helium has no 64-bit arithmetic
        vector_loop(k, column, lanes, lanes, {}, columns)
