"""Keeps Winograd's convolution local: no input may affect an output whose window does not hold it.

A transform mixes all the inputs of a tile. So each output gets the rounding error of the tile's largest input, and any
NaN. An output is *exposed* if that would show: its own window is much quieter than its tile, or the tile is not finite.
The guard finds these outputs, which are rare, and sums them again directly.
"""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from planish.base.dtypes import F32, I32, I64
from planish.codegen.builder import Builder
from planish.codegen.winograd import Filtering
from planish.ir.kernel import POINTER, Function, Reg
from planish.ir.types import flatten
from planish.operators.primitives.sources import numbers
from planish.symbolic import Size, ceil_div, clamp, product, sum_of
from planish.targets.cpu.gemm.microkernel import Microkernel
from planish.targets.cpu.gemm.tiling import Dimension, Tiling
from planish.targets.cpu.gemm.winograd import Grid
from planish.targets.cpu.kernel import Span

# Magnitudes are the bits of |x| as integers. They order as the floats do, with infinity and NaN on top.
_FRACTION_BITS = 23
_LOUDER = 5 << _FRACTION_BITS  # a tile may be 2^5 times as loud as a window
_OVERFLOWING = (127 + 100) << _FRACTION_BITS  # from 2^100 on, a transform might overflow


class Guard:
    """For one task. `staged` holds the box's inputs, and `results` its outputs once they are transformed back."""

    def __init__(self, tiling: Tiling, staged: Grid, results: Grid) -> None:
        self.tiling = tiling
        self.b = tiling.k.b
        self.staged = staged
        self.results = results
        k = tiling.k
        outputs = product(results.shape)
        self.magnitudes = k.pointer(k.scratch(I32, product(staged.shape)))
        # How many outputs are exposed; where the window of each begins in `staged`; and its place in `results`.
        self.count = k.pointer(k.scratch(I64, 1))
        self.windows = k.pointer(k.scratch(I64, outputs))
        self.places = k.pointer(k.scratch(I64, outputs))

    def find_exposed(self) -> None:
        """Lists the exposed outputs. In most boxes the extremes already show that there are none."""
        b = self.b
        tiling = self.tiling
        b.store(self.count, 0, b.constant(0))
        quietest, loudest = self._measure_box()
        with b.when(_is_exposed(quietest, loudest), rare=True):
            extents = map(_Extents.of, tiling.dimensions, tiling.spans, self.staged.shape, self.results.shape)
            rank = len(tiling.dimensions)
            search = b.routine(_Search.name(rank), lambda: _Search(rank).build())
            lists = self.magnitudes, self.count, self.windows, self.places
            b.call(search, *lists, self.staged.pitch, self.results.pitch, *itertools.chain(*extents))

    def _measure_box(self) -> tuple[Reg, Reg]:
        """Stores each position's largest magnitude over the channels, and gives the least and the greatest of those."""
        tiling = self.tiling
        b = self.b
        lanes = self.tiling.tile.lanes
        extremes = b.array(I32, 2)
        b.store(extremes, 0, b.constant(I32.highest, I32))
        b.store(extremes, 1, b.constant(0, I32))
        *outer, length = tiling.counts(Dimension.staged)
        measure = b.routine(f"planish_magnitudes_{lanes}", partial(_build_measure, lanes))
        with ExitStack() as stack:
            row = [*(stack.enter_context(b.loop(count)) for count in outer), 0]
            inputs = b.address(tiling.k.pointer(self.staged.tensor), self.staged.offset(row), F32)
            magnitudes = b.address(self.magnitudes, flatten(row, self.staged.shape), I32)
            b.call(measure, inputs, length, self.staged.pitch, ceil_div(tiling.depth, lanes), magnitudes, extremes)
        return b.load(extremes, 0, I32, changing=True), b.load(extremes, 1, I32, changing=True)

    def sum_exposed(
        self, tile: Microkernel, panels: Reg, panel_elements: Size, spare: Reg, prefetch_list: Reg | None
    ) -> None:
        """Replaces them in `results`. `panels` are this task's weights, and `spare` has room for a panel of results."""
        tiling = self.tiling
        k = tiling.k
        b = self.b
        rank = len(tiling.dimensions)
        tile = replace(tile, has_prefetch_list=prefetch_list is not None)
        weights = k.pointer(k.scratch(F32, tiling.depth * tile.columns))
        slices, factors = _recovery(tuple((d.filtering, *numbers([d.window.taps])) for d in tiling.dimensions))
        count = b.load(self.count, 0, I64, changing=True)
        with b.when(count > 0, rare=True):
            taps: list[Size] = []
            for number, d in enumerate(tiling.dimensions):
                one_tap = [d.window.dilation * (number == other) for other in range(rank)]
                taps += d.window.taps, self.staged.offset(one_tap)
            routine = b.routine(_summing_name(tile, rank), partial(_build_summing, tile, rank))
            grids = k.pointer(self.staged.tensor), self.windows, k.pointer(self.results.tensor), self.places
            tables = b.table(slices), b.table(factors)
            listed = spare if prefetch_list is None else prefetch_list  # a tile without a list reads none
            sizes = count, ceil_div(tiling.chunk.count, tile.columns), panel_elements, tiling.depth, slices.shape[1]
            b.call(routine, *grids, panels, weights, spare, *tables, listed, *sizes, *taps)


class _Extents(NamedTuple):
    """One axis of a box, as the search is told of it."""

    length: Size  # in outputs
    phases: Size
    outputs: Size  # of one tile
    reach: Size  # of one tile, in taps
    taps: Size
    stride: Size
    dilation: Size
    staged: Size
    results: Size

    @classmethod
    def of(cls, d: Dimension, span: Span, staged: Size, results: Size) -> "_Extents":
        window = d.window
        outputs = d.filtering.outputs
        reach = d.chunks * d.filtering.taps + outputs - 1
        phases = d.unit // outputs
        return cls(span.count, phases, outputs, reach, window.taps, window.stride, window.dilation, staged, results)


class _Search:
    """Builds the routine that lists a box's exposed outputs. It seldom runs, so all kernels of one rank share it."""

    def __init__(self, rank: int) -> None:
        self.b = b = Builder(self.name(rank), [POINTER] * 4 + [I64] * 2)
        self.magnitudes, self.count, self.windows, self.places = b.parameters[:4]
        self.staged_pitch, self.results_pitch = map(b.name, b.parameters[4:])
        self.axes = [_Extents(*(b.name(b.add_parameter(I64), 1) for _ in _Extents._fields)) for _ in range(rank)]

    @staticmethod
    def name(rank: int) -> str:
        return f"planish_find_exposed_{rank}d"

    def build(self) -> Function:
        b = self.b
        with ExitStack() as stack:
            first = []
            for a in self.axes:
                unit = a.outputs * a.phases
                group = stack.enter_context(b.loop(b.define(ceil_div(a.length, unit), 1)))
                first.append(b.define(group * unit + stack.enter_context(b.loop(a.phases))))
            peak = self._peak(first, [a.reach for a in self.axes])
            output = []
            for a, start in zip(self.axes, first):
                inside = clamp(ceil_div(a.length - start, a.phases), 0, a.outputs)  # a tile may reach past the box
                output.append(b.define(start + stack.enter_context(b.loop(b.define(inside))) * a.phases))
            with b.when(_is_exposed(self._peak(output, [a.taps for a in self.axes]), peak)):
                self._note(output)
        return b.finished()

    def _peak(self, output: Sequence[Size], taps: Sequence[Size]) -> Reg:
        """The largest magnitude in a window of so many taps that starts where this output's does."""
        b = self.b
        peak = b.variable(0, I32)
        with ExitStack() as stack:
            position = self._position(output, [stack.enter_context(b.loop(count)) for count in taps])
            peak.set(b.op("max", peak.get(), b.load(self.magnitudes, position, I32, changing=True)))
        return peak.get()

    def _position(self, output: Sequence[Size], tap: Sequence[Size]) -> Size:
        index = [row * a.stride + i * a.dilation for a, row, i in zip(self.axes, output, tap)]
        return flatten(index, [a.staged for a in self.axes])

    def _note(self, output: Sequence[Size]) -> None:
        b = self.b
        count = b.load(self.count, 0, I64, changing=True)
        b.store(self.windows, count, b.size(self._position(output, [0] * len(output)) * self.staged_pitch))
        b.store(self.places, count, b.size(flatten(output, [a.results for a in self.axes]) * self.results_pitch))
        b.store(self.count, 0, count + 1)


def _summing_name(tile: Microkernel, rank: int) -> str:
    return f"{tile.name}_exposed_{rank}d"


def _build_summing(tile: Microkernel, rank: int) -> Function:
    """See `Guard.sum_exposed`. The last parameters give each axis's taps, and the elements between two of them."""
    b = Builder(_summing_name(tile, rank), [POINTER] * 10 + [I64] * (5 + 2 * rank))
    staged, windows, results, places, panels, weights, spare, slices, factors, prefetch_list = b.parameters[:10]
    rows, panel_count, panel_elements, depth, terms, *axes = (b.name(size, 1) for size in b.parameters[10:])
    taps = axes[::2]
    width = tile.columns

    def recover_weights(panel: Size, tap: Size) -> None:
        """One tap's weights from the transformed ones, so that a program need not hold both."""
        with b.loop(depth) as step:
            total = b.variable(0, F32, width)
            with b.loop(terms) as term:
                number = b.name(b.load(slices, tap * terms + term, I64))
                transformed = b.load(panels, panel * panel_elements + (number * depth + step) * width, F32, width)
                total.set(b.fma(transformed, b.load(factors, tap * terms + term, F32), total.get()))
            b.store(weights, step * width, total.get())

    with b.loop(panel_count) as panel:
        with ExitStack() as stack:
            at = [stack.enter_context(b.loop(count)) for count in taps]
            tap = b.define(flatten(at, taps))
            recover_weights(panel, tap)
            tile.call(
                b,
                left=b.address(staged, sum_of(i * distance for i, distance in zip(at, axes[1::2])), F32),
                rows=(windows, rows),
                taps=(b.table(np.zeros(1, np.int64)), 1),
                steps=depth,
                right=weights,
                out=spare,
                out_stride=width,
                accumulate=tap,
                prefetch_list=prefetch_list if tile.has_prefetch_list else None,
            )
        with b.loop(rows) as row:
            place = b.name(b.load(places, row, I64, changing=True)) + panel * width
            b.store(results, place, b.load(spare, row * width, F32, width, changing=True))
    return b.finished()


def _is_exposed(window: Reg, tile: Reg) -> Reg:
    return (tile - window > _LOUDER) | (tile >= _OVERFLOWING)


@lru_cache(maxsize=64)
def _recovery(axes: tuple[tuple[Filtering, int], ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each tap, the slices of a packed panel that its weights are a sum of, and the factor of each.

    `axes` gives the filtering and the number of taps along each.
    """
    filterings = [filtering for filtering, _ in axes]
    shape = [*(f.points for f in filterings), *(ceil_div(taps, f.taps) for f, taps in axes)]
    slices = []
    factors = []
    for tap in itertools.product(*(range(taps) for _, taps in axes)):
        chunk = [i // f.taps for i, f in zip(tap, filterings)]
        points = itertools.product(*(f.telling_points for f in filterings))
        slices.append([flatten([*point, *chunk], shape) for point in points])
        factors.append(reduce(np.kron, (f.unweigh[i % f.taps] for i, f in zip(tap, filterings))))
    return np.array(slices, np.int64), np.array(factors, np.float32)


def _build_measure(lanes: int) -> Function:
    """See `Guard._measure_box`. This does one row of positions, and updates the two extremes."""
    b = Builder(f"planish_magnitudes_{lanes}", [POINTER, I64, I64, I64, POINTER, POINTER])
    inputs, length, pitch, vectors, magnitudes, extremes = b.parameters
    quietest = b.variable(b.load(extremes, 0, I32, changing=True))
    loudest = b.variable(b.load(extremes, 1, I32, changing=True))
    with b.loop(b.name(length, 1)) as position:
        largest = b.variable(0, I32, lanes)
        with b.loop(b.name(vectors, 1)) as vector:
            bits = b.load(inputs, position * b.name(pitch) + vector * lanes, I32, lanes)
            largest.set(b.op("max", largest.get(), bits & I32.highest))
        peak = b.across_lanes("max", largest.get())
        b.store(magnitudes, position, peak)
        quietest.set(b.op("min", quietest.get(), peak))
        loudest.set(b.op("max", loudest.get(), peak))
    b.store(extremes, 0, quietest.get())
    b.store(extremes, 1, loudest.get())
    return b.finished()
