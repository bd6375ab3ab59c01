"""Loop nests for a whole stage. For a pointwise one, chooses the axis that vectors run along."""

from contextlib import ExitStack
from dataclasses import replace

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
_MAX_PIECES = 16


def emit_stage(k: KernelBuilder, stage: Stage) -> None:
    """Emits a whole stage, whose indices are flat offsets."""
    core = stage.core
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
        vector_loop(k, along, lanes, lanes, at, lambda at, evaluate: store_element(updates, at, evaluate))


def _split_at_guards(b: Builder, stage: Stage, pieces: int) -> list[Stage]:
    """Cuts the loops where a padding or a concatenation changes its source, so that no piece has to test."""
    body = stage.body
    for condition in body.sizes if isinstance(body, scalars.Guard) and not body.lookups and pieces > 1 else ():
        moving = [a for a in stage.axes if a in symbols_of(condition)]
        linear = linear_in(condition, moving[0]) if len(moving) == 1 else None
        if linear and isinstance(linear[0], int):
            a = moving[0]
            slope = linear[0]
            rest = linear[1]
            cut = b.define(clamp(ceil_div(-rest, slope) if slope > 0 else rest // -slope + 1, 0, a.extent))
            parts = [(0, cut), (cut, b.define(a.extent - cut))]
            holds = scalars.guard([c for c in body.sizes if c is not condition], *body.args)
            found = []
            for (start, count), side in zip(parts, (body.args[1], holds) if slope > 0 else (holds, body.args[1])):
                if count != 0:
                    part = axis(a.name, count)
                    axes = tuple(part if other is a else other for other in stage.axes)
                    piece = substituted(replace(stage, body=side), axes, {a: start + part})
                    found += _split_at_guards(
                        b, piece, pieces - 1 if side is holds and len(body.sizes) > 1 else pieces // 2
                    )
            return found
    return [stage]


def _emit_pointwise(k: KernelBuilder, stage: Stage) -> None:
    lanes = vector_lanes(k, stage)
    instructions = cost_of(stage.body) + 1
    offsets = [*stage.index, *(load.sizes[0] for load in scalars.loads_in(stage.body))]
    movable = [*stage.index, *(load.sizes[0] for load in unconditional_loads(stage.body))]
    options: dict[tuple[Axis, ...], float] = {(): instructions}
    for a in stage.axes:
        awkward = scattered(offsets, a, lanes)
        options[a,] = cost_along(a, lanes, instructions, GATHER_COST * len(awkward))
        for other in stage.axes if awkward else ():
            turned = [o for o in awkward if o in movable and other is not a and lane_stride(o, other, lanes) == 1]
            if turned:
                accesses = GATHER_COST * (len(awkward) - len(turned)) + cost_along(other, lanes, 0, 0)
                accesses += _TRANSPOSE_COST * len(turned) * max(1, lanes / min(map(typical, (a.extent, other.extent))))
                options[a, other] = cost_along(a, lanes, instructions, accesses)
    inner = min(options, key=options.__getitem__)
    with ExitStack() as stack:
        at = open_loops(stack, k.b, outer_axes(stage, *inner), hoist_loads=True)
        if len(inner) == 2:
            emit_transposing(k, stage, *inner, lanes, at)
        elif inner:
            wide = unrolled(stage, inner[0], lanes, 4 if instructions < 64 else 2 if instructions < 128 else 1)
            vector_loop(k, inner[0], lanes, wide, at, lambda at, evaluate: store_element(stage, at, evaluate))
        else:
            store_element(stage, at, Evaluator(k))
