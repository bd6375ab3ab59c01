"""Loop nests for a whole stage. For a pointwise one, chooses the axis that vectors run along."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from planish.codegen.axes import simplify, substituted
from planish.codegen.evaluate import Evaluator
from planish.codegen.sequential import emit_ranking, emit_scan, emit_scatter, open_loops
from planish.ir import loops, scalars
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, axis, typical
from planish.symbolic import Size, ceil_div, clamp, linear_in, maximum, minimum, select, symbols_of
from planish.targets.cpu.kernel import KernelBuilder
from planish.targets.cpu.loops.reductions import emit_reduction
from planish.targets.cpu.loops.transposing import emit_transposing, unconditional_loads
from planish.targets.cpu.loops.vectors import (
    GATHER_COST,
    cost_along,
    cost_of,
    lane_stride,
    outer_axes,
    scattered,
    store_element,
    unrolled,
    vector_lanes,
    vector_loop,
)

_TRANSPOSE_COST = 0.4  # for one element, where a whole vector instruction costs 1
_CLOSE_COST = 0.25  # for an element of those that HVX picks out of one or two vectors
_MAX_PIECES = 16


def emit_stage(k: KernelBuilder, stage: Stage) -> None:
    """Emits a whole stage, whose indices are flat offsets."""
    core = stage.core
    if isinstance(core, loops.Scatter) and stage.is_in_place:
        _emit_updates(k, stage, core)
        return
    if core is None or isinstance(core, loops.Scatter):
        _emit_pieces(k, replace(stage, core=None), _MAX_PIECES)
        if core:
            _emit_updates(k, stage, core)
        return
    with k.b.unless_empty(*(a.extent for a in stage.axes)):
        if isinstance(core, loops.Scan):
            emit_scan(k, stage, core)
        elif isinstance(core, loops.Ranking):
            emit_ranking(k, stage, core)
        else:
            emit_reduction(k, simplify(stage))


def _emit_updates(k: KernelBuilder, stage: Stage, core: loops.Scatter) -> None:
    """Whole rows go by vectors: the elements of one cannot land on each other."""
    lanes = vector_lanes(k, stage)
    if core.combine or not core.axes or lane_stride(core.place.sizes[0], core.axes[-1], lanes) != 1:
        emit_scatter(k, stage, core)
        return
    *outer, along = core.axes
    updates = Stage(stage.target, core.axes, core.place.sizes, core.update)
    with k.b.unless_empty(*(a.extent for a in core.axes)), ExitStack() as stack:
        at = open_loops(stack, k.b, tuple(outer))
        vector_loop(k, along, lanes, lanes, at, partial(store_element, updates))


def _emit_pieces(k: KernelBuilder, stage: Stage, pieces: int) -> None:
    """Cuts the loops where a padding or a concatenation changes its source, so that no piece has to test."""
    b = k.b
    body = stage.body
    limits = _limits(stage.axes, body.sizes) if isinstance(body, scalars.Guard) and not body.lookups else None
    if limits is None or pieces <= 1:
        with b.unless_empty(*(a.extent for a in stage.axes)):
            _emit_pointwise(k, simplify(stage))
        return
    whole, lows, highs, others = limits

    def emit(side: Scalar, start: Size, count: Size, pieces: int) -> None:
        if count != 0:
            part = axis(whole.name, count)
            axes = tuple(part if other is whole else other for other in stage.axes)
            _emit_pieces(k, substituted(replace(stage, body=side), axes, {whole: start + part}), pieces)

    start = b.define(minimum(maximum(*lows, 0), whole.extent))
    end = b.define(clamp(minimum(*highs), start, whole.extent)) if highs else whole.extent
    after = b.define(whole.extent - end)
    fails = body.args[1]
    shares_code = not isinstance(start, int) and not isinstance(after, int) and isinstance(fails, scalars.Literal)
    if not shares_code:
        emit(fails, 0, start, pieces // 2)
    emit(scalars.guard(others, *body.args), start, b.define(end - start), pieces - 1 if others else pieces // 2)
    if shares_code:
        with b.loop(2) as is_after:
            emit(fails, b.define(is_after * end), b.define(select(is_after, after, start)), 1)
    else:
        emit(fails, end, after, pieces // 2)


def _limits(
    axes: tuple[Axis, ...], conditions: Sequence[Size]
) -> tuple[Axis, list[Size], list[Size], list[Size]] | None:
    """An axis that some conditions depend on alone, the starts and the ends that they give it, and the others."""
    along: Axis | None = None
    lows, highs, others = [], [], []
    for condition in conditions:
        moving = [a for a in axes if a in symbols_of(condition)]
        linear = linear_in(condition, moving[0]) if len(moving) == 1 and along in (None, moving[0]) else None
        if linear is None or not isinstance(linear[0], int):
            others.append(condition)
            continue
        along = moving[0]
        slope = linear[0]
        rest = linear[1]
        # The condition is slope * i + rest >= 0.
        if slope > 0:
            lows.append(ceil_div(-rest, slope))
        else:
            highs.append(rest // -slope + 1)
    return None if along is None else (along, lows, highs, others)


def _cheapest_inner_axes(k: KernelBuilder, stage: Stage, lanes: int, instructions: int) -> tuple[Axis, ...]:
    """No axis for scalar code; one for vectors along it; or two, to transpose what is contiguous along the second."""
    offsets = [*stage.index, *(load.sizes[0] for load in scalars.loads_in(stage.body))]
    movable = [*stage.index, *(load.sizes[0] for load in unconditional_loads(stage.body))]
    costs: dict[tuple[Axis, ...], float] = {(): instructions}
    for along in stage.axes:
        gathered = scattered(offsets, along, lanes)
        close = [o for o in gathered if k.cpu.family.issues_packets and lane_stride(o, along, lanes) in (2, 3, 4)]
        accesses = GATHER_COST * (len(gathered) - len(close)) + _CLOSE_COST * len(close)
        costs[along,] = cost_along(along, lanes, instructions, accesses)
        for across in stage.axes:
            if across is along:
                continue
            transposed = [o for o in gathered if o in movable and lane_stride(o, across, lanes) == 1]
            if transposed:
                padding = max(1, lanes / min(typical(along.extent), typical(across.extent)))
                accesses = GATHER_COST * (len(gathered) - len(transposed)) + cost_along(across, lanes, 0, 0)
                accesses += _TRANSPOSE_COST * len(transposed) * padding
                costs[along, across] = cost_along(along, lanes, instructions, accesses)
    return min(costs, key=costs.__getitem__)


def _unroll_factor(instructions: int) -> int:
    if instructions < 64:
        return 4
    return 2 if instructions < 128 else 1


def _emit_pointwise(k: KernelBuilder, stage: Stage) -> None:
    lanes = vector_lanes(k, stage)
    instructions = cost_of(stage.body) + 1
    inner = _cheapest_inner_axes(k, stage, lanes, instructions)
    with ExitStack() as stack:
        at = open_loops(stack, k.b, outer_axes(stage, *inner), hoist_loads=True)
        if len(inner) == 2:
            emit_transposing(k, stage, *inner, lanes, at)
        elif inner:
            wide = unrolled(stage, inner[0], lanes, _unroll_factor(instructions))
            vector_loop(k, inner[0], lanes, wide, at, partial(store_element, stage))
        else:
            store_element(stage, at, Evaluator(k))
