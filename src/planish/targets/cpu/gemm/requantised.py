"""Kernels for int8 layers whose sums are requantised in fixed point: convolutions, depthwise ones and dense layers.

Such layers are small, and their epilogue costs as much as their products. So each gets loops of its own, in which all
strides are constants, and no vector is left half empty for want of channels: it then holds neighbouring pixels.

A task makes one box of pixels for one panel of channels. It stages the box's input with its padding, sums register
tiles into a buffer that stays in L1, and runs the epilogue on that.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product as combinations

import numpy as np

from planish.base.dtypes import I32, Array, DType
from planish.codegen.axes import substituted
from planish.codegen.builder import Variable
from planish.codegen.functions import convert
from planish.codegen.winograd import Filtering
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Contraction, Stage, Window
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, TensorType, axis, flatten, typical, volume
from planish.operators.primitives.sources import numbers
from planish.symbolic import Size, Symbol, ceil_div, linear_in, round_up, substitute
from planish.targets.cpu.gemm.microkernel import broadcast_terms
from planish.targets.cpu.gemm.operands import spread_over
from planish.targets.cpu.gemm.strategy import Algorithm, choose_dot, has_constant_right
from planish.targets.cpu.gemm.task import contraction_of, flatten_rows
from planish.targets.cpu.kernel import Kernel, KernelBuilder, Packed
from planish.targets.cpu.loops.nests import emit_stage

# Measured on Zen 5.
_SUMS_IN_FLIGHT = 10  # fewer cannot hide the latency of a dot product
_FEWEST_LINES = 6  # of a box, since it also stages the lines around it
_MOST_UNROLLED = 128  # dot products in the body of a loop
_EPILOGUE_VECTORS = 4
_MOST_DEPTHWISE_TAPS = 11  # along a line


def is_requantised(stages: Sequence[Stage]) -> bool:
    """Whether `schedule_requantised` takes this group."""
    core = stages[0].core
    if len(stages) > 1 or not isinstance(core, Contraction) or core.accumulator is not I32:
        return False
    if not core.left.dtype.bits == core.right.dtype.bits == 8 or not has_constant_right(core):
        return False
    if not any(scalars.applies(part, "mul_add_high") for part in scalars.walk(stages[0].body)):
        return False
    if core.batch:
        is_depthwise = len(core.batch) == 1 and not core.depth + core.columns and bool(core.windows)
        return is_depthwise and typical(core.windows[-1].taps) <= _MOST_DEPTHWISE_TAPS
    return bool(core.columns) and not (core.windows and core.windows[-1].dilation > 1)


def schedule_requantised(k: KernelBuilder, stage: Stage) -> Kernel:
    return _Layer(k, stage).schedule()


@dataclass(frozen=True)
class _Tile:
    """Sums in registers: so many lines, by groups of pixels along a line, by vectors of channels."""

    lines: int
    groups: int
    vectors: int

    @property
    def size(self) -> int:
        return self.lines * self.groups * self.vectors


class _Layer:
    def __init__(self, k: KernelBuilder, stage: Stage) -> None:
        self.k = k
        core = contraction_of(stage)
        direct = Algorithm((Filtering(),) * len(core.windows), "")
        self.dot = choose_dot([core], k.cpu, k.precision, direct)[0]
        self.stored = scalars.as_load(core.right)
        (self.stage,), dimensions = flatten_rows([stage], direct.filterings)
        self.core = contraction_of(self.stage)
        windows = [dimension.window for dimension in dimensions]
        self.windows = [Window(0, 0, axis("none", 1), 1, 1)] * (2 - len(windows)) + windows
        """The last two are an image's lines, and the pixels along a line."""
        self.extents = [window.row.extent if isinstance(window.row, Axis) else 1 for window in self.windows]
        self.taps = numbers(window.taps for window in self.windows)
        self.is_depthwise = bool(core.batch)
        self.channel_axes = core.batch + core.columns
        self.channels, self.depth = numbers([volume(self.channel_axes), volume(core.depth)])
        self.lanes = k.cpu.lanes(I32)
        is_spread = self.is_depthwise and self.windows[-1].stride > 1
        shares = self.lanes % self.channels == 0 and not is_spread and self.extents[-1] != 1
        self.pixels = self.lanes // self.channels if shares else 1
        """Those of a group, which share a vector."""
        self.tile = self._choose_tile()
        self.panel = min(self.tile.vectors * self.lanes, self.channels)
        if self.is_depthwise:
            self.panel = min(_EPILOGUE_VECTORS * self.lanes, self.channels)
        self._cut_into_tasks()

    def _choose_tile(self) -> _Tile:
        """The one that takes the fewest cycles, if a dot product and a load can each start in half a cycle."""
        lines = typical(self.extents[-2])
        groups = -(-typical(self.extents[-1]) // self.pixels)
        vectors = 1 if self.is_depthwise else -(-self.channels // self.lanes)
        spare = 2 + (not self.dot.accumulates) + bool(self.dot.pair_intrinsic)

        def fits(tile: _Tile) -> bool:
            weights = self.taps[-1] if self.is_depthwise else tile.vectors
            return tile.size == 1 or tile.size + weights + spare <= self.k.cpu.registers

        def cost(tile: _Tile) -> float:
            count = -(-lines // tile.lines) * -(-groups // tile.groups) * -(-vectors // tile.vectors)
            loads = tile.lines * tile.groups + tile.vectors
            return count * (max(tile.size, loads, _SUMS_IN_FLIGHT) + loads / 4 + tile.lines / 16)

        choices = combinations(
            range(1, min(lines, 8) + 1), range(1, min(groups, 16) + 1), range(1, min(vectors, 8) + 1)
        )
        return min(filter(fits, (_Tile(*choice) for choice in choices)), key=cost, default=_Tile(1, 1, 1))

    def _cut_into_tasks(self) -> None:
        """Boxes of about equal size, whose sums take half of L1."""
        k = self.k
        budget = k.cpu.l1_bytes // 2 // (I32.bytes * self.panel)
        width = self.extents[-1]
        wanted = _EPILOGUE_VECTORS * self.lanes
        is_whole = self.panel == self.channels and isinstance(width, int)
        self.run = math.gcd(typical(width), wanted // math.gcd(wanted, self.panel)) if is_whole else 1
        """The pixels that the epilogue takes as one long vector."""
        if self.run * self.panel > 3 * wanted:
            self.run = 1
        lines = min(typical(self.extents[-2]), _FEWEST_LINES if self.taps[-2] > 1 else 1)
        units = [1] * (len(self.extents) - 2) + [self.tile.lines, math.lcm(self.tile.groups * self.pixels, self.run)]
        self.box: list[int] = []
        for extent, unit in reversed(list(zip(self.extents, units))):
            most = max(budget // unit // (1 if self.box else max(lines, 1)), 1)
            count = max(-(-typical(extent) // unit), 1)
            self.box.insert(0, unit * (-(-count // -(-count // most)) if isinstance(extent, int) else min(most, 32)))
            budget //= self.box[0]
        tiles = [*self.box[:-1], self.box[-1] // self.run, 1]
        *self.spans, self.chunk = k.spans(
            [*self.extents, self.channels], tiles, [*[1] * len(units[1:]), self.run, self.panel]
        )

    def schedule(self) -> Kernel:
        k = self.k
        tile = self.tile
        shape = f"{tile.lines} x {tile.groups * self.pixels} pixels by {min(tile.vectors * self.lanes, self.channels)}"
        k.notes.append((f"register tile of {shape} channels", "of those that fit the registers, it wastes the least"))
        # A last vector may overhang its pixel. The next pixel is stored after it, and each line has room to spare.
        self.sums_steps = _steps([*self.box[:-1], round_up(self.box[-1] * self.panel, self.lanes) + self._overhang()])
        self.sums_steps[-1] = self.panel
        self.sums = k.scratch(I32, self.box[0] * self.sums_steps[0])
        self._stage_input()
        self._sum_tiles()
        self._emit_epilogue()
        products = volume(self.stage.axes) * (volume(self.core.inner_axes) // (1 if self.is_depthwise else 4) + 16)
        return k.finish("convolution" if self.core.windows else "matmul", products // self.lanes)

    def _overhang(self) -> int:
        return 0 if self.pixels > 1 or self.panel % self.lanes == 0 else self.lanes

    def _stage_input(self) -> None:
        """Channels last. A depthwise layer's elements get a word each, since no two of them belong to one sum."""
        k = self.k
        dtype = I32 if self.is_depthwise else self.dot.left
        cell = self.panel if self.is_depthwise else self.depth
        room = numbers(window.footprint(count) for window, count in zip(self.windows, self.box))
        self.staged_steps = [step * cell for step in _steps(room)]
        # Tiles read past what was staged. Those integers meet zero weights, or make sums that nothing reads.
        self.staged = k.scratch(dtype, math.prod(room) * cell + self.lanes)
        places = [
            axis(f"p{n}", k.b.define(w.footprint(s.count), 1)) for n, (w, s) in enumerate(zip(self.windows, self.spans))
        ]
        element = axis("k", self.chunk.count if self.is_depthwise else self.depth)
        at: dict[Symbol, Size] = {
            w.position: s.start * w.stride + p for w, s, p in zip(self.windows, self.spans, places)
        }
        at |= (
            {self.core.batch[0]: self.chunk.start + element}
            if self.is_depthwise
            else spread_over(self.core.depth, element)
        )
        value = _guard_first(scalars.cast(self.core.left, dtype).substitute(at))
        stage = Stage(self.staged, (*places, element), (_offset(places, self.staged_steps) + element,), value)
        first = self._row_in_place(value, places, element)
        if first is not None:
            self.staged = k.view(k.b.address(k.pointer(scalars.as_load(value).tensor), first, dtype), dtype)
            return
        with k.b.when(k.is_new_tile(1 if self.is_depthwise else ceil_div(self.channels, self.panel))):
            emit_stage(k, stage)

    def _row_in_place(self, value: Scalar, places: Sequence[Axis], element: Axis) -> Size | None:
        """Where the input begins, if it is one row that needs no copy."""
        is_one_row = all(place.extent == 1 for place in places) and math.prod(self.box) == 1
        if not is_one_row or not isinstance(value, scalars.Load) or value.lookups or self.depth % self.dot.terms:
            return None
        linear = linear_in(substitute(value.sizes[0], dict.fromkeys(places, 0)), element)
        return linear[1] if linear and linear[0] == 1 else None

    def _sum_tiles(self) -> None:
        b = self.k.b
        tile = self.tile
        units = [1] * (len(self.box) - 2) + [tile.lines, tile.groups * self.pixels]
        strides = [window.stride * step for window, step in zip(self.windows, self.staged_steps)]
        weights = self._depthwise_weights() if self.is_depthwise else self._dense_weights()
        per_panel = math.prod(numbers(weights.type.shape[1:]))
        panel = b.address(self.k.pointer(weights), self.chunk.start // self.panel * per_panel, weights.type.dtype)
        corners = list(combinations(range(tile.lines), range(0, units[-1], self.pixels)))
        with ExitStack() as loops:
            first: Size = 0
            if self.is_depthwise:  # the last vector comes first, so that the others replace what it overhangs
                count = b.define(ceil_div(self.chunk.count, self.lanes), 1)
                first = b.define(count - 1 - loops.enter_context(b.loop(count))) * self.lanes
            at = [loops.enter_context(b.loop(b.define(ceil_div(s.count, u), 1))) * u for s, u in zip(self.spans, units)]
            origin = b.address(self.k.pointer(self.staged), _offset(at, strides) + first, self.staged.type.dtype)
            totals = {
                _offset(corner, strides[-2:]): [b.variable(0, I32, self.lanes) for _ in range(tile.vectors)]
                for corner in corners
            }
            self._sum_tile(origin, panel, first, totals)
            out = b.address(self.k.pointer(self.sums), _offset(at, self.sums_steps) + first, I32)
            for corner, row in zip(corners, totals.values()):
                for number, total in enumerate(row):
                    b.store(out, _offset(corner, self.sums_steps[-2:]) + number * self.lanes, total.get())

    def _sum_tile(self, origin: Reg, panel: Reg, first: Size, totals: dict[Size, list[Variable]]) -> None:
        """`totals` has the sums of each group of pixels, by its offset from `origin` in the staged input."""
        b = self.k.b
        dot = self.dot
        with ExitStack() as loops:
            taps = [loops.enter_context(b.loop(count)) for count in self.taps[:-1]]
            reach = _offset([tap * window.dilation for tap, window in zip(taps, self.windows)], self.staged_steps)
            line = flatten(taps, self.taps[:-1])
            if self.is_depthwise:
                width = round_up(self.panel, self.lanes)
                for tap in range(self.taps[-1]):
                    w = b.bitcast(
                        b.load(panel, (line * self.taps[-1] + tap) * width + first, I32, self.lanes), dot.right
                    )
                    for offset, (total,) in totals.items():
                        x = b.load(
                            origin, reach + offset + tap * self.windows[-1].dilation * self.panel, I32, self.lanes
                        )
                        total.set(dot.emit(b, total.get(), b.bitcast(x, dot.left), w))
                return
            steps = self._steps_along_line()
            most = max(_MOST_UNROLLED // self.tile.size, 1) if dot.accumulates else 1
            if self.tile.groups > 1:  # LLVM would keep what a neighbour reads later, and run out of registers
                most = min(most, math.lcm(self.pixels * self.windows[-1].stride * self.depth, dot.terms) // dot.terms)
            unrolled = max(count for count in range(1, min(most, 8) + 1) if steps % count == 0)
            start = loops.enter_context(b.loop(steps // unrolled)) * unrolled
            width = self.lanes * dot.terms
            for step in (start + number for number in range(unrolled)):
                places = [((line * steps + step) * self.tile.vectors + n) * width for n in range(self.tile.vectors)]
                columns = [convert(b, b.load(panel, place, self.stored.dtype, width), dot.right) for place in places]
                for offset, row in totals.items():
                    x = broadcast_terms(
                        b, dot, b.address(origin, reach + offset + step * dot.terms, dot.left), self.lanes
                    )
                    for w, total in zip(columns, row):
                        total.set(dot.emit(b, total.get(), x, w))

    def _steps_along_line(self) -> int:
        """What a group of pixels reads of one line is contiguous, so its taps and channels are one sum."""
        (positions,) = numbers([self.windows[-1].footprint(self.pixels)])
        return -(-positions * self.depth // self.dot.terms)

    def _packed(self, shape: Sequence[int], dtype: DType, arrange: Callable[[Array], Array]) -> Packed:
        """`arrange` takes the weights as [channel, line of taps, tap, depth], with zeros to fill the last panel."""
        load = self.stored
        used = [index for index in load.sizes if index != 0]
        order = tuple(used.index(a) for a in (*self.channel_axes, *self.core.taps, *self.core.depth))
        plain = (self.channels, math.prod(self.taps[:-1]), self.taps[-1], self.depth)
        missing = -self.channels % self.panel

        def fill(packed: Array, arrays: Mapping[Tensor, Array]) -> None:
            weights = arrays[load.tensor].squeeze().transpose(order).reshape(plain)
            packed[...] = arrange(np.pad(weights, [(0, missing), (0, 0), (0, 0), (0, 0)])).reshape(shape)

        arrangement = (
            "requantised",
            order,
            plain,
            tuple(shape),
            self.windows[-1].stride,
            self.pixels,
            self.panel,
            self.dot,
        )
        return Packed(
            "packed", TensorType(dtype, tuple(shape)), sources=[load.tensor], arrangement=arrangement, fill=fill
        )

    def _dense_weights(self) -> Packed:
        """[panel][line of taps][step][column][term]. Each pixel of a group has its own columns, moved along."""
        terms = self.dot.terms
        steps = self._steps_along_line()
        shape = (
            -(-self.channels // self.panel),
            math.prod(self.taps[:-1]),
            steps,
            self.tile.vectors * self.lanes,
            terms,
        )
        panel = self.panel
        pixels = self.pixels
        moved = self.windows[-1].stride * self.depth

        def arrange(weights: Array) -> Array:
            runs = weights.reshape(shape[0], panel, shape[1], -1)
            spread = np.zeros((shape[0], shape[3], shape[1], steps * terms), weights.dtype)
            for pixel in range(pixels):
                spread[:, pixel * panel : (pixel + 1) * panel, :, pixel * moved : pixel * moved + runs.shape[3]] = runs
            return spread.reshape(*spread.shape[:3], steps, terms).transpose(0, 2, 3, 1, 4)

        return self._packed(shape, self.stored.dtype, arrange)

    def _depthwise_weights(self) -> Packed:
        """[panel][tap][channel], in words whose first term is the weight, and whose others are 0."""
        shape = numbers([ceil_div(self.channels, self.panel), math.prod(self.taps), round_up(self.panel, self.lanes)])
        panel = self.panel
        mask = -1 if self.dot.terms == 1 else (1 << self.dot.right.bits) - 1

        def arrange(weights: Array) -> Array:
            words = (weights.astype(np.int32) & mask).reshape(shape[0], panel, shape[1]).transpose(0, 2, 1)
            return words.take(np.arange(shape[2]) % panel, 2)

        return self._packed(shape, I32, arrange)

    def _emit_epilogue(self) -> None:
        """Tables that have an entry for each channel are repeated, so that one vector can cover a run of pixels."""
        *outer, last = self.spans
        rows = [axis(f"r{n}", span.count) for n, span in enumerate(outer)]
        runs = axis("run", last.count // self.run)
        pixel = axis("pixel", self.run)
        channel = axis("c", self.chunk.count)
        places = [*rows, runs * self.run + pixel]
        at = spread_over(self.channel_axes, self.chunk.start + channel)
        at |= {w.row: s.start + p for w, s, p in zip(self.windows, self.spans, places) if isinstance(w.row, Axis)}
        stage = substituted(replace(self.stage, core=None), (*rows, runs, pixel, channel), at)
        total = scalars.load(self.sums, [_offset(places, self.sums_steps) + channel])
        changes: dict[Scalar, Scalar] = {scalars.result(I32): total}
        for load in scalars.loads_in(stage.body):
            is_table = load.tensor.constant is not None and load.tensor.type.size == self.channels
            if self.run > 1 and is_table and load.sizes == (channel,):
                changes[load] = scalars.load(_repeated(load.tensor, self.run), [pixel * self.channels + channel])
        emit_stage(self.k, replace(stage, body=scalars.replace_parts(stage.body, changes)))


def _steps(shape: Sequence[Size]) -> list[int]:
    """The distance between neighbours along each axis of a dense array."""
    return [math.prod(numbers(shape[d + 1 :])) for d in range(len(shape))]


def _offset(index: Sequence[Size], steps: Sequence[int]) -> Size:
    return sum(place * step for place, step in zip(index, steps))


def _repeated(table: Tensor, count: int) -> Packed:
    def fill(packed: Array, arrays: Mapping[Tensor, Array]) -> None:
        packed[...] = np.tile(arrays[table].ravel(), count)

    type = TensorType(table.type.dtype, (table.type.size * count,))
    return Packed("packed", type, sources=[table], arrangement=("repeated", count), fill=fill)


def _guard_first(value: Scalar) -> Scalar:
    """Moves the test for padding outermost, where loops can be cut at it."""
    inner = value
    while isinstance(inner, scalars.Apply) and len(varying := [x for x in inner.args if x.symbols]) == 1:
        inner = varying[0]
    if not isinstance(inner, scalars.Guard) or inner.lookups:
        return value
    return scalars.guard(inner.sizes, *(scalars.replace_parts(value, {inner: side}) for side in inner.args))
