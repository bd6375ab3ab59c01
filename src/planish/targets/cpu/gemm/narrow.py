"""Contractions with too few columns or terms for a register tile, such as depthwise convolutions."""

import math
from contextlib import ExitStack
from dataclasses import replace

from planish.base.dtypes import F32, I32
from planish.codegen.axes import flatten_stage, substituted
from planish.codegen.evaluate import Evaluator, lane_axis
from planish.codegen.sequential import open_loops
from planish.ir import scalars
from planish.ir.loops import Contraction, Group, Stage
from planish.ir.scalars import Load, Scalar, as_load
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, axis, flatten, typical, volume
from planish.operators.primitives.sources import numbers
from planish.symbolic import Size, Symbol, ceil_div, maximum, product, round_up, substitute
from planish.targets.cpu.gemm.packing import reorder
from planish.targets.cpu.gemm.strategy import has_constant_right
from planish.targets.cpu.gemm.streamed import is_streamed, schedule_streamed
from planish.targets.cpu.kernel import Kernel, KernelBuilder, Packed, derived, within
from planish.targets.cpu.loops.groups import box, schedule_group
from planish.targets.cpu.loops.nests import emit_stage
from planish.targets.cpu.machine.instructions import multiply_add

_CHANNELS_AT_ONCE = 64
_ROWS_AT_ONCE = 8  # sums in flight: enough to hide the latency of a multiply-add, and neighbours share their loads
_MOST_UNROLLED_TAPS = 32


def schedule_narrow(k: KernelBuilder, stage: Stage) -> Kernel:
    """Plain vector loops for a contraction that `reason_not_to_tile` turns away."""
    core = stage.core
    assert isinstance(core, Contraction)
    taps = core.taps
    axes = taps + core.batch + core.columns + core.depth
    if has_constant_right(core) and axes:
        # The longest axis is the one that vectors will run along.
        last = max(axes, key=lambda a: (a not in taps, typical(a.extent)))
        padded = round_up(last.extent, k.cpu.lanes(F32)) if last in core.batch else last.extent
        (length,) = numbers([padded])
        order = (*(a for a in axes if a is not last), last)
        core = replace(core, right=reorder(as_load(core.right), order, length))
        stage = replace(stage, core=core)
    if core.windows:
        return _NarrowConvolution(k, stage).schedule()
    if is_streamed(k, stage):
        return schedule_streamed(k, stage)
    reduction = replace(stage, core=core.as_reduction())
    return replace(schedule_group(k, Group([reduction], [stage.axes])), kind="matmul")


class _NarrowConvolution:
    """The input is staged for each box, so that its prologue and its padding are not repeated for every tap."""

    def __init__(self, k: KernelBuilder, stage: Stage) -> None:
        self.k = k
        self.stage = flatten_stage(stage)
        self.lanes = k.cpu.lanes(F32)
        assert isinstance(self.stage.core, Contraction)
        self.core = self.stage.core
        core = self.core
        last = core.windows[-1]
        self.is_depthwise = (
            bool(core.batch)
            and not core.depth + core.columns
            and isinstance(core.right, Load)
            and isinstance(core.right.tensor, Packed)
            and (core.left.dtype is core.right.dtype is F32 or (core.dtype is I32 and k.cpu.family.issues_packets))
            and last.row in core.rows[-1:]
            and typical(last.taps) <= _MOST_UNROLLED_TAPS
        )
        self.rows_at_once = _ROWS_AT_ONCE
        units = [1] * len(core.rows)
        if self.is_depthwise:
            if k.cpu.family.issues_packets:  # equal blocks waste the least
                width = typical(core.rows[-1].extent)
                self.rows_at_once = math.ceil(width / math.ceil(width / _ROWS_AT_ONCE)) if width else 1
            units[-1] = self.rows_at_once
            self.core = core = replace(core, left=scalars.cast(core.left, core.dtype))
        channels = min(typical(volume(core.batch)), _CHANNELS_AT_ONCE)
        inputs = volume(core.depth) * product(w.stride for w in core.windows)
        elements_per_row = maximum(inputs, volume(core.columns), 1) * channels
        tiles = box([row.extent for row in core.rows], units, k.cpu.l2_bytes // 32 // elements_per_row)
        outer = core.rows + core.batch
        ones = [1] * len(core.batch)
        spans = k.spans([a.extent for a in outer], tiles + ones, units + [_CHANNELS_AT_ONCE] * len(ones))
        self.spans = dict(zip(outer, spans))
        self.inner, self.mapping = within(outer, spans)

    def _room(self, a: Axis) -> Size:
        """The length of a buffer along an axis. The depthwise loops run on to whole blocks and vectors."""
        if a not in self.spans:
            return a.extent
        tile = self.spans[a].tile
        if self.is_depthwise and a in self.core.batch:
            return round_up(tile, self.lanes)
        if self.is_depthwise and a is self.core.rows[-1]:
            return round_up(tile, self.rows_at_once)
        return tile

    def _start(self, a: Size) -> Size:
        return self.spans[a].start if isinstance(a, Axis) and a in self.spans else 0

    def schedule(self) -> Kernel:
        k = self.k
        core = self.core
        outer = (*core.rows, *core.batch, *core.columns)
        shape = [derived(self._room(a)) for a in outer]
        sums = k.scratch(core.dtype, product(shape))
        place = flatten([a - self._start(a) for a in outer], shape)
        reduction = replace(core, left=self._stage_left()).as_reduction()
        if self.is_depthwise:
            k.notes.append(("depthwise rows", f"{self.rows_at_once} outputs at a time share their loads"))
            self._sum_depthwise(sums, place, reduction.term)
        else:
            summing = Stage(sums, outer, (place,), scalars.result(core.dtype), reduction)
            emit_stage(k, substituted(summing, self.inner + core.columns, self.mapping))
        body = scalars.replace_parts(self.stage.body, {scalars.result(core.dtype): scalars.load(sums, [place])})
        emit_stage(k, substituted(replace(self.stage, body=body, core=None), self.inner + core.columns, self.mapping))
        return k.finish("convolution", volume(outer) * (volume(core.inner_axes) + 12) // self.lanes)

    def _stage_left(self) -> Scalar:
        """Copies what the box reads of the input to scratch memory, channels last, and gives a load from there."""
        core = self.core
        windows = {w.position: w for w in self.core.windows}
        axes = [a for a in core.left_axes if a not in core.batch + core.depth] + [*core.batch, *core.depth]
        starts: list[Size] = []
        places: list[Axis] = []
        shape: list[Size] = []
        for a in axes:
            window = windows.get(a)
            row = window.row if window else a
            count: Size = 1
            room: Size = 1
            if isinstance(row, Axis):
                count = self.spans[row].count if row in self.spans else row.extent
                room = self._room(row)
            starts.append(self._start(row) * (window.stride if window else 1))
            places.append(axis(f"s{len(places)}", window.footprint(count) if window else count))
            shape.append(derived(window.footprint(room) if window else room))
        staged = self.k.scratch(core.left.dtype, product(shape))
        at: dict[Symbol, Size] = {a: start + place for a, start, place in zip(axes, starts, places)}
        emit_stage(self.k, Stage(staged, tuple(places), (flatten(places, shape),), core.left.substitute(at)))
        return scalars.load(staged, [flatten([a - start for a, start in zip(axes, starts)], shape)])

    def _sum_depthwise(self, sums: Tensor, place: Size, term: Scalar) -> None:
        b = self.k.b
        core = self.core
        lanes = self.lanes
        row = core.rows[-1]
        channel = core.batch[0]
        window = core.windows[-1]
        with ExitStack() as stack:
            at: dict[Symbol, Size] = {}
            for a in core.rows[:-1]:
                at[a] = self._start(a) + stack.enter_context(b.loop(self.spans[a].count))
            for a, unit in ((row, self.rows_at_once), (channel, lanes)):
                at[a] = self._start(a) + stack.enter_context(b.loop(ceil_div(self.spans[a].count, unit))) * unit
            at[channel] += lane_axis(lanes)
            blocks = [at | {row: at[row] + n} for n in range(self.rows_at_once)]
            totals = [b.variable(0, core.dtype, lanes) for _ in blocks]
            with ExitStack() as taps:
                others = open_loops(taps, b, core.taps[:-1])
                evaluate = Evaluator(self.k, lanes)
                for tap in range(*numbers([window.taps])):
                    for block, total in zip(blocks, totals):
                        position = block | others | {core.taps[-1]: tap}
                        x, w = (evaluate(factor.substitute(position)) for factor in term.args)
                        total.set(multiply_add(core.dtype).emit(b, total.get(), x, w))
            for block, total in zip(blocks, totals):
                Evaluator(self.k, lanes).store(sums, substitute(place, block), total.get())
