"""Pointwise stages and reductions. A few lanes of one workgroup take each row through every stage of its group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from planish.codegen.axes import flatten_stage, simplify
from planish.fusion.layout import typical_stride
from planish.ir import loops, scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Group, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, Index, axis, flatten, typical, unflatten, volume
from planish.operators.primitives.reductions import identity_of
from planish.symbolic import Size, Symbol, ceil_div, is_less, maximum, product, symbols_of
from planish.targets.gpu.device import Device
from planish.targets.gpu.kernel import KernelBuilder, Plan, Point, power_of_two

_LANE_ELEMENTS = 8  # what a lane should have to do before another is worth its share of the barriers
_MOST_LANE_STEPS = 256  # keeps serial sums accurate, and a few long rows from occupying a few workgroups
_STAGED_LANE_STEPS = 64
_UNKNOWN_ROW = 512
_MANY_ROWS = 1 << 13  # enough to fill a GPU with one thread each
_FAN_IN = 8  # partial results that one lane combines between two barriers


@dataclass(frozen=True)
class Shape:
    """A workgroup of `rows` times `lanes` threads. `across` says that neighbours in memory belong to different rows."""

    rows: int
    lanes: int
    across: bool


def schedule_pointwise(plan: Plan, stage: Stage, kind: str = "pointwise") -> None:
    """For a flat stage."""
    stage = simplify(stage)
    with plan.each(kind, volume(stage.axes)) as (k, position):
        k.finish_element(stage, k.locate(position, by_stride(stage.axes, stage.index[0])))


def schedule_reduction(plan: Plan, stage: Stage, kind: str = "reduction", *, long: bool = False) -> None:
    """For a flat stage. With `long`, a row of unknown length is expected to be too long for one workgroup."""
    stage = simplify(stage)
    shape = _shape(plan.device, [stage], [stage.axes])
    fits = _fits([stage], [stage.axes], shape)
    if long and not isinstance(fits, int):
        fits = 0
    for _ in plan.when(fits):
        _row_kernel(plan, kind, [stage], [stage.axes], shape, {})
    for _ in plan.when(1 - fits):
        _staged_reduction(plan, stage, shape)


def schedule_rows(plan: Plan, group: Group) -> Size:
    """One kernel for several stages. Gives 1 at the sizes which that serves, else 0."""
    flat = [flatten_stage(stage) for stage in group.stages]
    shape = _shape(plan.device, flat, group.shared)
    fits = _fits(flat, group.shared, shape)
    for _ in plan.when(fits):
        room = plan.device.shared_bytes - 8 * shape.rows * shape.lanes * sum(bool(s.core) for s in flat)
        windows: dict[Tensor, list[int]] = {}
        for stage, own in zip(group.stages, group.shared):
            if stage.target in group.local:
                kept = [d for d in stage.target.dimensions if stage.index[d] not in own]
                needed = _elements(stage.target, kept) * shape.rows * max(stage.target.type.dtype.bytes, 4)
                if isinstance(needed, int) and needed <= room:
                    windows[stage.target] = kept
                    room = room - needed
                else:
                    plan.keep(stage.target)
        kind = "reduction" if any(stage.core for stage in flat) else "pointwise"
        _row_kernel(plan, kind, flat, group.shared, shape, windows, group.stages)
    return fits


def by_stride(axes: Sequence[Axis], offset: Size) -> list[Axis]:
    """Outermost first, so that neighbouring threads touch neighbouring memory."""
    return sorted(axes, key=lambda a: -(typical_stride(offset, a) or float("inf")))


def other_axes(stage: Stage, along: Size) -> list[Axis]:
    """A flat stage's axes but one, outermost first."""
    return by_stride([a for a in stage.axes if a is not along], stage.index[0])


def _elements(tensor: Tensor, dimensions: list[int]) -> Size:
    return product(tensor.type.shape[d] for d in dimensions)


def _inner(stage: Stage) -> tuple[Axis, ...]:
    return stage.core.inner_axes if stage.core else ()


def _rest(stage: Stage, own: Sequence[Axis]) -> list[Axis]:
    return [a for a in stage.axes if a not in own]


def _main_offset(stage: Stage) -> Size:
    """Of the access that moves the most memory."""
    if not stage.core:
        return stage.index[0]
    everything = {*stage.axes, *_inner(stage)}
    loads = [load for load in stage.loads() if not load.lookups]

    def traffic(load: scalars.Load) -> tuple[int, int]:
        return typical(volume(everything & symbols_of(*load.sizes))), typical(load.tensor.type.size)

    return sorted(loads, key=traffic)[-1].sizes[0] if loads else stage.index[0]


def _length(stage: Stage, own: Sequence[Axis]) -> int:
    length = volume([*_rest(stage, own), *_inner(stage)])
    return length if isinstance(length, int) else max(typical(length), _UNKNOWN_ROW)


def _shape(device: Device, stages: list[Stage], shared: Sequence[Sequence[Axis]]) -> Shape:
    stage, own = max(zip(stages, shared), key=lambda pair: _length(*pair))
    length = _length(stage, own)
    count = volume(own)
    innermost = by_stride([*stage.axes, *_inner(stage)], _main_offset(stage))[-1:]
    across = any(a in own and typical(a.extent) >= _FAN_IN for a in innermost)
    rows = min(power_of_two(count), device.max_threads) if isinstance(count, int) else device.max_threads
    if across:
        most = 1 if typical(count) >= _MANY_ROWS and length <= 128 else device.max_threads // min(rows, device.wave)
    else:
        most = device.max_threads if typical(count) < device.wave else 2 * device.wave
    lanes = min(power_of_two(math.ceil(length / _LANE_ELEMENTS)), most)
    threads = device.max_threads if across else max(lanes, 2 * device.wave)
    cells = device.shared_bytes // (8 * len(stages))  # each stage may need one for every thread
    threads = min(threads, max(lanes, 1 << (cells.bit_length() - 1)))
    return Shape(min(rows, threads // lanes), lanes, across)


def _cooperates(stage: Stage, own: Sequence[Axis], lanes: int) -> bool:
    """Whether the lanes share each sum, or each has sums of its own."""
    return bool(stage.core) and lanes > 1 and typical(volume(_rest(stage, own))) <= typical(volume(_inner(stage)))


def _fits(stages: list[Stage], shared: Sequence[Sequence[Axis]], shape: Shape) -> Size:
    """1 at the sizes for which no lane has too many steps to make, else 0."""
    steps: list[Size] = []
    for stage, own in zip(stages, shared):
        rest = volume(_rest(stage, own))
        inner = volume(_inner(stage))
        together = _cooperates(stage, own, shape.lanes)
        steps.append(rest * ceil_div(inner, shape.lanes) if together else ceil_div(rest, shape.lanes) * inner)
    return is_less(maximum(*steps, 0), _MOST_LANE_STEPS + 1)


def _row_kernel(
    plan: Plan,
    kind: str,
    stages: list[Stage],
    shared: Sequence[Sequence[Axis]],
    shape: Shape,
    windows: dict[Tensor, list[int]],
    unflattened: Sequence[Stage] = (),
) -> None:
    """`windows` are the tensors in workgroup memory, with the dimensions that a row has of each."""
    largest, names = max(zip(stages, shared), key=lambda pair: _length(*pair))
    order = [names.index(a) for a in by_stride(names, _main_offset(largest))]
    count = volume(names)
    with plan.kernel(kind, shape.rows * shape.lanes, ceil_div(count, shape.rows)) as k:
        rows = _Rows(k, shape)
        position = k.group * shape.rows + rows.row
        rows.exists = k.b.holds(count - 1 - position)
        point = k.locate(position, [names[slot] for slot in order])
        for tensor, kept in windows.items():
            k.shared(tensor.type.dtype, typical(_elements(tensor, kept)) * shape.rows, tensor)

        def offset(tensor: Tensor, index: Index) -> Size:
            if tensor not in windows:
                return tensor.offset(index)
            kept = windows[tensor]
            return flatten([rows.row, *(index[d] for d in kept)], [shape.rows, *(tensor.type.shape[d] for d in kept)])

        unseen: set[Tensor] = set()
        for stage, own in zip([flatten_stage(s, offset) for s in unflattened] or stages, shared):
            if shape.lanes > 1 and not unseen.isdisjoint(stage.reads()):
                k.b.barrier(operands=not all(map(k.is_shared, unseen)))
                unseen.clear()
            rows.emit(stage, own, {a: point[name] for a, name in zip(own, names)})
            unseen.add(stage.target)


class _Rows:
    """Barriers stay outside every test of the row or the lane."""

    exists: Reg

    def __init__(self, k: KernelBuilder, shape: Shape) -> None:
        self.k = k
        self.b = k.b
        self.shape = shape
        if shape.across:
            self.row = k.b.below(k.thread % shape.rows, shape.rows)
            self.lane = k.b.below(k.thread // shape.rows, shape.lanes)
        else:
            self.lane = k.b.below(k.thread % shape.lanes, shape.lanes)
            self.row = k.b.below(k.thread // shape.lanes, shape.rows)
        self.lane_stride = shape.rows if shape.across else 1

    def emit(self, stage: Stage, own: Sequence[Axis], point: Point) -> None:
        k = self.k
        b = self.b
        lanes = self.shape.lanes
        core = stage.core
        rest = by_stride(_rest(stage, own), stage.index[0])
        if _cooperates(stage, own, lanes):
            with b.loop(volume(rest)) as position:
                at = point | k.locate(position, rest)
                total = self._join_lanes(stage, self._partial(stage, at, self.lane, lanes))
                with b.when(self.exists & b.holds(-self.lane)):
                    k.finish_element(stage, at, total)
                if rest:
                    b.barrier()
            return
        with b.when(self.exists), b.loop(ceil_div(volume(rest), lanes)) as step:
            position = step * lanes + self.lane
            with b.when(b.holds(volume(rest) - 1 - position)):
                at = point | k.locate(position, rest)
                k.finish_element(stage, at, self._partial(stage, at, 0, 1) if core else None)

    def _partial(self, stage: Stage, at: Point, lane: Size, lanes: int) -> Reg:
        k = self.k
        b = self.b
        core = stage.core
        assert isinstance(core, loops.Reduction)
        inner = by_stride(core.axes, _main_offset(stage))
        length = volume(core.axes)
        total = b.variable(identity_of(core.combine, core.dtype), core.dtype)
        with b.when(self.exists), b.loop(ceil_div(length, lanes)) as step:
            position = step * lanes + lane
            with b.when(b.holds(length - 1 - position)):
                term = k.evaluate(core.term, at | k.locate(position, inner))
                total.set(k.device.apply(b, core.combine, total.get(), term))
        return total.get()

    def _join_lanes(self, stage: Stage, value: Reg) -> Reg:
        """The result is in lane 0."""
        k = self.k
        b = self.b
        active = self.shape.lanes
        assert isinstance(stage.core, loops.Reduction)
        cells = k.shared(value.dtype, k.threads)
        total = b.variable(value)
        k.store(cells, k.thread, value)
        while active > 1:
            fan = min(_FAN_IN, active)
            active //= fan
            b.barrier()
            with b.when(b.holds(active - 1 - self.lane)):
                for other in range(1, fan):
                    more = k.load(cells, k.thread + other * active * self.lane_stride)
                    total.set(k.device.apply(b, stage.core.combine, total.get(), more))
                if active > 1:
                    k.store(cells, k.thread, total.get())
        return total.get()


def in_pieces(combine: str, axes: Sequence[Axis], term: scalars.Scalar, piece: Axis, length: int) -> loops.Reduction:
    """The reduction over one piece of `length` terms."""
    inside = axis("inside", length)
    position = piece * length + inside
    mapping: dict[Symbol, Size] = dict(zip(axes, unflatten(position, [a.extent for a in axes])))
    nothing = scalars.literal(identity_of(combine, term.dtype), term.dtype)
    guarded = scalars.guard([volume(axes) - 1 - position], term.substitute(mapping), nothing)
    return loops.Reduction(combine, (inside,), guarded)


def _staged_reduction(plan: Plan, stage: Stage, shape: Shape) -> None:
    """One kernel reduces pieces of each row, and a second their results."""
    core = stage.core
    assert isinstance(core, loops.Reduction)
    length = shape.lanes * _STAGED_LANE_STEPS
    main = _main_offset(stage)
    piece = axis("piece", ceil_div(volume(core.axes), length))
    outer = by_stride(stage.axes, main)
    axes = (piece, *outer) if shape.across else (*outer, piece)
    partials = plan.temporary(core.dtype, volume(axes))
    place = flatten(axes, [a.extent for a in axes])
    part = in_pieces(core.combine, by_stride(core.axes, main), core.term, piece, length)
    first = Stage(partials, axes, (place,), scalars.result(core.dtype), part)
    _row_kernel(plan, "partial reduction", [first], [axes], shape, {})
    second = replace(stage, core=loops.Reduction(core.combine, (piece,), scalars.load(partials, [place])))
    lanes = min(power_of_two(_length(second, stage.axes) // _LANE_ELEMENTS), 2 * plan.device.wave)
    final = Shape(min(shape.rows, plan.device.max_threads // lanes), lanes, shape.across)
    _row_kernel(plan, "final reduction", [second], [stage.axes], final, {})
    sizes = "" if plan.needed == 1 else " at large sizes"
    plan.notes.append((f"reduced in two stages{sizes}", f"{volume(core.axes)} terms are too many for one workgroup"))
