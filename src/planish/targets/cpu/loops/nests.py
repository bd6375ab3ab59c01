"""Loop nests for a whole stage. For a pointwise one, chooses the axis that vectors run along."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from planish.codegen.axes import simplify, substituted
from planish.codegen.builder import Builder
from planish.codegen.evaluate import Evaluator
from planish.codegen.sequential import emit_ranking, emit_scan, emit_scatter, open_loops
from planish.ir import loops, scalars
from planish.ir.loops import Stage
from planish.ir.types import Axis, axis, typical
from planish.symbolic import ceil_div, clamp, linear_in, symbols_of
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
        for piece in _split_at_guards(k.b, replace(stage, core=None), _MAX_PIECES):
            with k.b.unless_empty(*(a.extent for a in piece.axes)):
                _emit_pointwise(k, simplify(piece))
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


def _split_at_guards(b: Builder, stage: Stage, pieces: int) -> list[Stage]:
    """Cuts the loops where a padding or a concatenation changes its source, so that no piece has to test."""
    body = stage.body
    if not isinstance(body, scalars.Guard) or body.lookups or pieces <= 1:
        return [stage]
    for condition in body.sizes:
        moving = [a for a in stage.axes if a in symbols_of(condition)]
        linear = linear_in(condition, moving[0]) if len(moving) == 1 else None
        if linear is None or not isinstance(linear[0], int):
            continue
        whole = moving[0]
        slope = linear[0]
        rest = linear[1]
        # The condition is slope * i + rest >= 0.
        crossing = ceil_div(-rest, slope) if slope > 0 else rest // -slope + 1
        cut = b.define(clamp(crossing, 0, whole.extent))
        parts = [(0, cut), (cut, b.define(whole.extent - cut))]
        holds = scalars.guard([c for c in body.sizes if c is not condition], *body.args)
        fails = body.args[1]
        sides = (fails, holds) if slope > 0 else (holds, fails)
        found = []
        for (start, count), side in zip(parts, sides):
            if count != 0:
                part = axis(whole.name, count)
                axes = tuple(part if other is whole else other for other in stage.axes)
                piece = substituted(replace(stage, body=side), axes, {whole: start + part})
                has_more_conditions = side is holds and len(body.sizes) > 1
                found += _split_at_guards(b, piece, pieces - 1 if has_more_conditions else pieces // 2)
        return found
    return [stage]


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
