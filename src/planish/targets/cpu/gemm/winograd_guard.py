"""Keeps Winograd's convolution local: no input may affect an output whose window does not hold it.

A transform mixes all the inputs of a tile. So each output gets the rounding error of the tile's largest input, and any
NaN. An output is *exposed* if that would show: its own window is much quieter than its tile, or the tile is not finite.
The guard finds these outputs, which are rare, and sums them again directly.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from math import prod

import numpy as np

from planish.base.dtypes import F32, I32, I64
from planish.codegen.builder import Builder
from planish.ir.kernel import POINTER, Function, Reg
from planish.ir.types import flatten, unflatten
from planish.operators.primitives.sources import numbers
from planish.symbolic import Size, ceil_div, clamp, product
from planish.targets.cpu.gemm.microkernel import Microkernel
from planish.targets.cpu.gemm.tiling import Dimension, Tiling
from planish.targets.cpu.gemm.winograd import Grid, each_tile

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
        dimensions = self.tiling.dimensions
        b.store(self.count, 0, b.constant(0))
        quietest, loudest = self._measure_box()
        with (
            b.when(_is_exposed(quietest, loudest), rare=True),
            each_tile(self.tiling, Dimension.products) as (_, first),
        ):
            reach = [numbers([d.chunks])[0] * d.filtering.taps + d.filtering.outputs - 1 for d in dimensions]
            peak = self._peak(first, reach)
            with self._each_output(first) as output:
                own = self._peak(output, numbers(d.window.taps for d in dimensions))
                with b.when(_is_exposed(own, peak)):
                    self._note(output)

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

    def _peak(self, output: Sequence[Size], taps: Sequence[int]) -> Reg:
        """The largest magnitude in a window of so many taps that starts where this output's does."""
        b = self.b
        peak = b.variable(0, I32)
        with ExitStack() as stack:
            position = self._position(output, [stack.enter_context(b.loop(count)) for count in taps])
            magnitude = b.load(self.magnitudes, flatten(position, self.staged.shape), I32, changing=True)
            peak.set(b.op("max", peak.get(), magnitude))
        return peak.get()

    def _position(self, output: Sequence[Size], tap: Sequence[Size]) -> list[Size]:
        windows = (d.window for d in self.tiling.dimensions)
        return [row * window.stride + i * window.dilation for window, row, i in zip(windows, output, tap)]

    @contextmanager
    def _each_output(self, first: Sequence[Size]) -> Iterator[list[Size]]:
        """The outputs of one tile, but for those that reach past the box."""
        b = self.b
        output = []
        with ExitStack() as stack:
            for d, span, start in zip(self.tiling.dimensions, self.tiling.spans, first):
                dilation = d.window.dilation
                count: Size = 1
                if d.is_transformed:
                    count = clamp(ceil_div(span.count - start, dilation), 0, d.filtering.outputs)
                output.append(start + stack.enter_context(b.loop(b.define(count))) * dilation)
            yield output

    def _note(self, output: Sequence[Size]) -> None:
        b = self.b
        count = b.load(self.count, 0, I64, changing=True)
        first_tap = self._position(output, [0] * len(output))
        b.store(self.windows, count, b.size(self.staged.offset(first_tap)))
        b.store(self.places, count, b.size(self.results.offset(output)))
        b.store(self.count, 0, count + 1)

    def sum_exposed(
        self, tile: Microkernel, panels: Reg, panel_elements: Size, spare: Reg, prefetch_list: Reg | None
    ) -> None:
        """Replaces them in `results`. `panels` are this task's weights, and `spare` has room for a panel of results."""
        tiling = self.tiling
        b = self.b
        width = self.tiling.tile.columns
        taps = numbers(d.window.taps for d in tiling.dimensions)
        weights = tiling.k.pointer(tiling.k.scratch(F32, tiling.depth * width))
        count = b.load(self.count, 0, I64, changing=True)
        with b.when(count > 0, rare=True), b.loop(b.define(ceil_div(tiling.chunk.count, width))) as panel:
            rows = b.name(count, 1)
            with b.loop(prod(taps)) as tap:
                self._recover_weights(b.address(panels, panel * panel_elements, F32), tap, weights)
                shift = self.staged.offset(self._position([0] * len(taps), unflatten(tap, taps)))
                tile.call(
                    b,
                    left=b.address(tiling.k.pointer(self.staged.tensor), shift, F32),
                    rows=(self.windows, rows),
                    taps=(b.table(np.zeros(1, np.int64)), 1),
                    steps=tiling.depth,
                    right=weights,
                    out=spare,
                    out_stride=width,
                    accumulate=tap,
                    prefetch_list=prefetch_list,
                )
            with b.loop(rows) as row:
                place = b.name(b.load(self.places, row, I64, changing=True)) + panel * width
                b.store(
                    tiling.k.pointer(self.results.tensor), place, b.load(spare, row * width, F32, width, changing=True)
                )

    def _recover_weights(self, panel: Reg, tap: Size, out: Reg) -> None:
        """One tap's weights from the transformed ones, so that a program need not hold both."""
        tiling = self.tiling
        b = self.b
        width = self.tiling.tile.columns
        slices, factors = _recovery(tiling.dimensions)
        terms = slices.shape[1]
        with b.loop(tiling.depth) as step:
            total = b.variable(0, F32, width)
            with b.loop(terms) as term:
                number = b.name(b.load(b.table(slices), tap * terms + term, I64))
                factor = b.load(b.table(factors), tap * terms + term, F32)
                total.set(b.fma(b.load(panel, (number * tiling.depth + step) * width, F32, width), factor, total.get()))
            b.store(out, step * width, total.get())


def _is_exposed(window: Reg, tile: Reg) -> Reg:
    return (tile - window > _LOUDER) | (tile >= _OVERFLOWING)


def _recovery(dimensions: Sequence[Dimension]) -> tuple[np.ndarray, np.ndarray]:
    """For each tap, the slices of a packed panel that its weights are a sum of, and the factor of each."""
    filterings = [d.filtering for d in dimensions]
    shape = [*(f.points for f in filterings), *numbers(d.chunks for d in dimensions)]
    slices = []
    factors = []
    for tap in itertools.product(*(range(*numbers([d.window.taps])) for d in dimensions)):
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
    return b.function
