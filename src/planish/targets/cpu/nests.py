"""Loop nests for pointwise stages and reductions: chooses the vector axis, and handles tails and transposition."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce

from planish.base.dtypes import F32, F64, DType
from planish.ir import loops, scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, axis, typical, volume
from planish.kernels.axes import simplify, stage_sizes, substituted
from planish.kernels.builder import Builder, Variable
from planish.kernels.evaluate import Evaluator, lane_axis, lanes_below
from planish.kernels.functions import apply_function
from planish.kernels.sequential import emit_ranking, emit_scan, emit_scatter, open_loops
from planish.lower.layout import typical_stride
from planish.operators.pointwise import FUNCTIONS
from planish.operators.reductions import identity_of
from planish.symbolic import Size, Symbol, ceil_div, clamp, interval, linear_in, minimum, substitute, symbols_of
from planish.targets.cpu.kernel import KernelBuilder

_SUMMED_IN_F32 = 256  # additions to one accumulator, before it is added to a total in f64
_GATHER_COST, _TRANSPOSE_COST = 2.0, 0.4  # for one element, where a whole vector instruction costs 1
_MAX_PIECES = 16

Mapping = dict[Symbol, Size]
Step = Callable[[Mapping, Evaluator], None]


def cost_of(*expressions: Scalar) -> int:
    """Vector instructions for one evaluation, roughly."""
    return sum(
        FUNCTIONS[p.tag].cost if p.tag in FUNCTIONS else not isinstance(p, scalars.Literal)
        for p in scalars.walk(*expressions)
    )


def emit_stage(k: KernelBuilder, stage: Stage) -> None:
    """Emits a whole stage, whose indices are flat offsets."""
    core = stage.core
    if core is None or isinstance(core, loops.Scatter):
        for piece in _split_at_guards(k.b, replace(stage, core=None), _MAX_PIECES):
            with k.b.unless_empty(*(a.extent for a in piece.axes)):
                _emit_pointwise(k, simplify(piece))
        if core:
            emit_scatter(k, stage, core)
        return
    with k.b.unless_empty(*(a.extent for a in stage.axes)):
        if isinstance(core, loops.Scan):
            emit_scan(k, stage, core)
        elif isinstance(core, loops.Ranking):
            emit_ranking(k, stage, core)
        else:
            _emit_reduction(k, simplify(stage))


def _split_at_guards(b: Builder, stage: Stage, pieces: int) -> list[Stage]:
    """Cuts the loops where a padding or a concatenation changes its source, so that no piece has to test."""
    body = stage.body
    for condition in body.sizes if isinstance(body, scalars.Guard) and not body.lookups and pieces > 1 else ():
        moving = [a for a in stage.axes if a in symbols_of(condition)]
        linear = linear_in(condition, moving[0]) if len(moving) == 1 else None
        if linear and isinstance(linear[0], int):
            a, slope, rest = moving[0], linear[0], linear[1]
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


def _vector_lanes(k: KernelBuilder, stage: Stage) -> int:
    dtype = stage.core.dtype if stage.core else stage.target.type.dtype
    return k.cpu.lanes(dtype)


def _stride(offset: Size, along: Axis, lanes: int) -> Size | None:
    """The distance between the lanes of an aligned vector along an axis, if it is the same for all."""
    if along not in symbols_of(offset):
        return 0
    lane = lane_axis(lanes)
    linear = linear_in(offset, along) or linear_in(substitute(offset, {along: Symbol("vector") * lanes + lane}), lane)
    return linear and linear[0]


def _scattered(offsets: list[Size], along: Axis, lanes: int) -> list[Size]:
    return [offset for offset in offsets if _stride(offset, along, lanes) not in (0, 1)]


def _cost_along(along: Axis, lanes: int, instructions: int, accesses: float) -> float:
    extent = typical(along.extent) if isinstance(along.extent, int) else max(typical(along.extent), lanes)
    return (instructions * -(-extent // lanes) + 1) / extent + accesses


def _unrolled(stage: Stage, along: Axis, lanes: int, most: int) -> int:
    """The widest vector whose accesses are as regular as those of a single one."""
    sizes = stage_sizes(stage)
    irregular = len(_scattered(sizes, along, lanes))
    wide = lanes * (1 if irregular else most)
    while wide > lanes and (wide > interval(along.extent)[1] or len(_scattered(sizes, along, wide)) > irregular):
        wide //= 2
    return wide


def vector_loop(k: KernelBuilder, along: Axis, lanes: int, wide: int, at: Mapping, step: Step) -> None:
    """Covers a non-empty axis with wide vectors, then single ones, of which the last may be masked."""
    b, extent = k.b, along.extent

    def cover(first: Size, count: Size, width: int, *, masked: bool) -> None:
        if interval(count)[1] > 0:
            with b.loop(count, hoist_loads=True) as i:
                mask = lanes_below(b, b.size(extent - first - i * width), width) if masked else None
                step(
                    at | {along: first + i * width + (lane_axis(width) if width > 1 else 0)}, Evaluator(k, width, mask)
                )

    whole = b.define(extent // wide)
    cover(0, whole, wide, masked=False)
    rest = extent % wide
    if isinstance(rest, int) or rest % lanes == 0:
        cover(whole * wide, b.define(rest // lanes), lanes, masked=False)
        cover(whole * wide + rest // lanes * lanes, ceil_div(rest % lanes, lanes), lanes, masked=True)
    else:
        cover(whole * wide, b.define(ceil_div(rest, lanes)), lanes, masked=True)


def _outer_axes(stage: Stage, *inner: Axis) -> tuple[Axis, ...]:
    return tuple(sorted((a for a in stage.axes if a not in inner), key=lambda a: -typical_stride(stage.index[0], a)))


def _store(stage: Stage, at: Mapping, evaluate: Evaluator) -> None:
    evaluate.store(stage.target, substitute(stage.index[0], at), evaluate(stage.body.substitute(at)))


def _emit_pointwise(k: KernelBuilder, stage: Stage) -> None:
    lanes, instructions = _vector_lanes(k, stage), cost_of(stage.body) + 1
    offsets = [*stage.index, *(load.sizes[0] for load in scalars.loads_in(stage.body))]
    movable = [*stage.index, *(load.sizes[0] for load in _unconditional_loads(stage.body))]
    options: dict[tuple[Axis, ...], float] = {(): instructions}
    for a in stage.axes:
        awkward = _scattered(offsets, a, lanes)
        options[a,] = _cost_along(a, lanes, instructions, _GATHER_COST * len(awkward))
        for other in stage.axes if awkward else ():
            turned = [o for o in awkward if o in movable and other is not a and _stride(o, other, lanes) == 1]
            if turned:
                accesses = _GATHER_COST * (len(awkward) - len(turned)) + _cost_along(other, lanes, 0, 0)
                accesses += _TRANSPOSE_COST * len(turned) * max(1, lanes / min(map(typical, (a.extent, other.extent))))
                options[a, other] = _cost_along(a, lanes, instructions, accesses)
    inner = min(options, key=options.__getitem__)
    with ExitStack() as stack:
        at = open_loops(stack, k.b, _outer_axes(stage, *inner), hoist_loads=True)
        if len(inner) == 2:
            _emit_transposing(k, stage, *inner, lanes, at)
        elif inner:
            wide = _unrolled(stage, inner[0], lanes, 4 if instructions < 64 else 2 if instructions < 128 else 1)
            vector_loop(k, inner[0], lanes, wide, at, lambda at, evaluate: _store(stage, at, evaluate))
        else:
            _store(stage, at, Evaluator(k))


def _unconditional_loads(expression: Scalar) -> list[Scalar]:
    found: dict[Scalar, None] = {}
    pending = [expression]
    while pending:
        part = pending.pop()
        if part not in found and not isinstance(part, scalars.Guard):
            found[part] = None
            pending += part.args
    return [part for part in found if isinstance(part, scalars.Load) and not part.lookups]


def transposed(b: Builder, rows: list[Reg]) -> list[Reg]:
    """Exchanges ever smaller squares across the diagonal, in the shuffles that processors do fastest."""
    lanes = len(rows)

    def interleave(run: int, half: int) -> list[int]:
        group = min(max(4, 2 * run), lanes)
        starts = [g + half * group // 2 + i for g in range(0, lanes, group) for i in range(0, group // 2, run)]
        return [source + start + i for start in starts for source in (0, lanes) for i in range(run)]

    order = list(range(lanes))
    places = [[(r, c) for c in order] for r in order]
    run = 1
    while run < lanes:
        pairs = [(r, r + run) for r in order if not r & run]
        for low, high in pairs:
            both, x, y = places[low] + places[high], rows[low], rows[high]
            for target, half in ((low, 0), (high, 1)):
                rows[target] = b.shuffle(x, y, interleave(run, half))
                places[target] = [both[i] for i in interleave(run, half)]
        run *= 2
    return [row for _, row in sorted(zip(places, rows), key=lambda pair: pair[0][0][1])]


def _emit_transposing(k: KernelBuilder, stage: Stage, along: Axis, across: Axis, lanes: int, at: Mapping) -> None:
    """Computes along one axis, while what is contiguous across it passes through square blocks that are turned."""
    b, lane = k.b, lane_axis(lanes)

    def needs_turning(offset: Size) -> bool:
        return _stride(offset, along, lanes) not in (0, 1) and _stride(offset, across, lanes) == 1

    def new_block(dtype: DType) -> loops.Tensor:
        return k.view(b.array(dtype, lanes * lanes), dtype)

    def turn(block: loops.Tensor) -> None:
        pointer, dtype = k.pointer(block), block.type.dtype
        rows = [b.load(pointer, r * lanes, dtype, lanes, changing=True) for r in range(lanes)]
        for r, row in enumerate(transposed(b, rows)):
            b.store(pointer, r * lanes, row)

    blocks = {load: new_block(load.dtype) for load in _unconditional_loads(stage.body) if needs_turning(load.sizes[0])}
    result = new_block(stage.target.type.dtype) if needs_turning(stage.index[0]) else None
    row = Symbol("row")
    body = scalars.replace_parts(
        stage.body, {load: scalars.load(block, [row * lanes + lane]) for load, block in blocks.items()}
    )
    order = sorted((along, across), key=lambda a: -typical_stride(stage.index[0], a))
    with b.loop(ceil_div(order[0].extent, lanes)) as first, b.loop(ceil_div(order[1].extent, lanes)) as second:
        starts = {order[0]: first * lanes, order[1]: second * lanes}
        counts = {
            a: lanes if a.extent % lanes == 0 else b.define(minimum(lanes, a.extent - starts[a]), 1) for a in order
        }

        def each_row(vector: Axis, other: Axis, step: Callable[[Size, Mapping, Evaluator], None]) -> None:
            def rows(mask: Reg | None) -> None:
                with b.loop(counts[other]) as r:
                    step(
                        r,
                        at | {vector: starts[vector] + lane, other: starts[other] + r, row: r},
                        Evaluator(k, lanes, mask),
                    )

            if isinstance(counts[vector], int):
                return rows(None if counts[vector] == lanes else lanes_below(b, b.size(counts[vector]), lanes))
            with b.when(b.size(counts[vector]).equals(lanes)) as is_whole:
                rows(None)
            with b.otherwise(is_whole):
                rows(lanes_below(b, b.size(vector.extent % lanes), lanes))

        def compute(r: Size, at: Mapping, evaluate: Evaluator) -> None:
            if result is None:
                return _store(replace(stage, body=body), at, evaluate)
            b.store(k.pointer(result), r * lanes, evaluate.vector(body.substitute(at)))

        def fetch(load: Scalar, block: loops.Tensor, r: Size, at: Mapping, evaluate: Evaluator) -> None:
            b.store(k.pointer(block), r * lanes, evaluate(load.substitute(at)))

        for load, block in blocks.items():
            each_row(across, along, partial(fetch, load, block))
            turn(block)
        each_row(along, across, compute)
        if result is not None:
            turn(result)
            turned = replace(stage, body=scalars.load(result, [row * lanes + lane]))
            each_row(across, along, lambda r, at, evaluate: _store(turned, at, evaluate))


def _emit_reduction(k: KernelBuilder, stage: Stage) -> None:
    core = stage.core
    assert isinstance(core, loops.Reduction)
    lanes, instructions = _vector_lanes(k, stage), cost_of(core.term) + 1
    offsets = [load.sizes[0] for load in scalars.loads_in(core.term)]
    terms = max(typical(volume(core.axes)), 1)
    options: dict[Axis | None, float] = {None: instructions + 2}
    for a in core.axes + stage.axes:
        options[a] = _cost_along(a, lanes, instructions, _GATHER_COST * len(_scattered(offsets, a, lanes)))
        options[a] += (8 if a in core.axes else _GATHER_COST * len(_scattered(list(stage.index), a, lanes))) / terms
    along = min(options, key=options.__getitem__)
    inner = sorted(core.axes, key=lambda a: (a is along, -max((typical_stride(o, a) for o in offsets), default=0)))
    summation = _Summation(k, replace(core, axes=tuple(inner)))
    most = 4 if instructions < 16 else 2

    def finish(at: Mapping, evaluate: Evaluator, total: Reg) -> None:
        evaluate.known[scalars.result(core.dtype)] = total
        _store(stage, at, evaluate)

    with ExitStack() as stack:
        if along is not None and along in stage.axes:
            at = open_loops(stack, k.b, _outer_axes(stage, along), hoist_loads=True)
            wide = _unrolled(stage, along, lanes, most)
            vector_loop(k, along, lanes, wide, at, lambda at, e: finish(at, e, summation.in_each_lane(at, e)))
        else:
            at = open_loops(stack, k.b, _outer_axes(stage), hoist_loads=True)
            if along is None:
                finish(at, Evaluator(k), summation.in_each_lane(at, Evaluator(k)))
            else:
                finish(at, Evaluator(k), summation.across_lanes(at, lanes, _unrolled(stage, along, lanes, most)))


class _Summation:
    """The loops of one reduction. Long sums of f32 go block by block into a total in f64."""

    def __init__(self, k: KernelBuilder, core: loops.Reduction) -> None:
        self.k, self.b, self.core = k, k.b, core
        self.identity = identity_of(core.combine, core.dtype)

    def _combine(self, x: Reg, y: Reg) -> Reg:
        return apply_function(self.b, self.core.combine, x, y)

    def _add_term(self, running: Variable, term: Scalar, evaluate: Evaluator, *, drop_masked: bool) -> None:
        old = scalars.result(self.core.dtype, "partial")
        evaluate.known[old] = running.get()
        new = evaluate(scalars.apply(self.core.combine, term, old))
        running.set(
            self.b.select(evaluate.mask, new, evaluate(old)) if drop_masked and evaluate.mask is not None else new
        )

    def _run(
        self, at: Mapping, lanes: int, per_step: int, block: Callable[[Mapping, tuple[Axis, ...], Scalar], Reg]
    ) -> Reg:
        """`block(at, axes, term)` reduces a term over some of the last axes."""
        b, core = self.b, self.core
        limit = _SUMMED_IN_F32 * per_step
        is_long = core.combine == "add" and core.dtype is F32 and interval(volume(core.axes))[1] > limit
        total = b.variable(self.identity, F64 if is_long else core.dtype, lanes)
        with b.unless_empty(*(a.extent for a in core.axes)), ExitStack() as stack:
            if not is_long:
                total.set(block(at, core.axes, core.term))
            else:
                *outer, last = core.axes
                at = at | open_loops(stack, b, tuple(outer), hoist_loads=True)
                start = stack.enter_context(b.loop(ceil_div(last.extent, limit), hoist_loads=True)) * limit
                unit = per_step if last.extent % per_step == 0 else 1
                part = axis("block", b.define(minimum(limit // unit, (last.extent - start) // unit), 1) * unit)
                total.set(total.get() + b.cast(block(at, (part,), core.term.substitute({last: start + part})), F64))
        return b.cast(total.get(), core.dtype)

    def in_each_lane(self, at: Mapping, outer: Evaluator) -> Reg:
        def block(at: Mapping, axes: tuple[Axis, ...], term: Scalar) -> Reg:
            running = self.b.variable(self.identity, self.core.dtype, outer.lanes)
            with ExitStack() as stack:
                at = at | open_loops(stack, self.b, axes, hoist_loads=True)
                self._add_term(
                    running, term.substitute(at), Evaluator(self.k, outer.lanes, outer.mask), drop_masked=False
                )
            return running.get()

        return self._run(at, outer.lanes, 1, block)

    def across_lanes(self, at: Mapping, lanes: int, wide: int) -> Reg:
        b = self.b

        def block(at: Mapping, axes: tuple[Axis, ...], term: Scalar) -> Reg:
            partials = {width: b.variable(self.identity, self.core.dtype, width) for width in (wide, lanes)}
            with ExitStack() as stack:
                at = at | open_loops(stack, b, axes[:-1], hoist_loads=True)
                vector_loop(
                    self.k,
                    axes[-1],
                    lanes,
                    wide,
                    at,
                    lambda at, e: self._add_term(partials[e.lanes], term.substitute(at), e, drop_masked=True),
                )
            return self._folded(reduce(self._combine, (self._folded(p.get(), lanes) for p in partials.values())), 1)

        return self._run(at, 1, wide, block)

    def _folded(self, vector: Reg, lanes: int) -> Reg:
        while vector.lanes > lanes:
            half = vector.lanes // 2
            vector = self._combine(self.b.part(vector, 0, half), self.b.part(vector, half, half))
        return vector
