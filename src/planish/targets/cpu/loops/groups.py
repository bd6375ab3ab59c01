"""Kernels for groups of pointwise stages and reductions. A task runs every stage on one box of the shared loops."""

from planish.codegen.axes import flatten_stage, simplify, substituted
from planish.fusion.layout import typical_stride
from planish.ir import loops
from planish.ir.loops import Group, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, Index, axis, flatten, volume
from planish.symbolic import Size, ceil_div, maximum, product
from planish.targets.cpu.kernel import Kernel, KernelBuilder, Span, derived, within
from planish.targets.cpu.loops.nests import emit_stage
from planish.targets.cpu.loops.vectors import cost_of
from planish.targets.cpu.prefetching import Stream, may_be_far

_TASK_ELEMENTS = 4096  # of one stage: a box stays in L1, and a task still dwarfs its overhead


def _all_axes(stage: Stage) -> tuple[Axis, ...]:
    """The stage's own axes, and then those that it reduces over."""
    return stage.axes + stage.core.inner_axes if stage.core else stage.axes


def _without_kept(stage: Stage) -> Stage:
    """The stage over only the places that do not hold their values yet."""
    if stage.is_in_place and isinstance(stage.core, loops.Patch):
        return Stage(stage.target, stage.core.axes, stage.core.place.sizes, stage.core.update)
    if stage.kept is None:
        return stage
    dimension, count = stage.kept
    whole = stage.index[dimension]
    assert isinstance(whole, Axis)
    rest = axis(whole.name, derived(maximum(whole.extent - count, 0)))
    return substituted(stage, tuple(rest if a is whole else a for a in stage.axes), {whole: count + rest})


def schedule_group(k: KernelBuilder, group: Group) -> Kernel:
    """One kernel for the whole group. Tensors that only the group reads stay in a task's scratch memory."""
    stages = [_without_kept(stage) for stage in group.stages]
    shared = group.shared
    is_flat = len(stages) == 1 and isinstance(stages[0].core, loops.Reduction | None)
    if is_flat:
        stages = [simplify(flatten_stage(stages[0]))]
        shared = [stages[0].axes]
    flat = stages if is_flat else [flatten_stage(stage) for stage in stages]
    order, units = _order_and_units(k, flat, shared)
    shared = [tuple(own[slot] for slot in order) for own in shared]
    rows = [volume(a for a in _all_axes(stage) if a not in own) for stage, own in zip(stages, shared)]
    extents = [a.extent for a in shared[0]]
    spans = k.spans(extents, box(extents, units, _TASK_ELEMENTS // maximum(*rows, 1)), units)
    windows = {s.target: _local_window(k, s, own, spans) for s, own in zip(stages, shared) if s.target in group.local}

    def offset(tensor: Tensor, index: Index) -> Size:
        if tensor not in windows:
            return tensor.offset(index)
        starts, shape = windows[tensor]
        return flatten([index[d] - starts[d] for d in tensor.dimensions], [shape[d] for d in tensor.dimensions])

    passes = [number for number, length in enumerate(rows) if length != 1]
    made = {stage.target for stage in stages}
    for number, (stage, own) in enumerate(zip(stages, shared)):
        inner, mapping = within(own, spans)
        k.streams = []
        # Only the first pass over a box waits for memory, so the last pass prefetches the next box.
        if k.cpu.has_slow_caches and len(passes) > 1 and number == passes[-1]:
            k.streams = _next_rows(k, flat[number], own, spans, made)
        if not is_flat:
            stage = flatten_stage(stage, offset)
        unshared = tuple(a for a in stage.axes if a not in own)
        emit_stage(k, substituted(stage, inner + unshared, mapping))
    lanes = k.cpu.vector_bytes // 4
    work = sum(volume(_all_axes(s)) * (cost_of(*s.expressions()) + 2) for s in stages) // lanes
    cores = [type(stage.core).__name__.lower() for stage in stages if stage.core]
    return k.finish(cores[0] if cores else "pointwise", work)


def _next_rows(
    k: KernelBuilder, stage: Stage, own: tuple[Axis, ...], spans: list[Span], made: set[Tensor]
) -> list[Stream]:
    """The next task's part of each large tensor that the stage reads from end to end."""
    b = k.b
    row = [a for a in _all_axes(stage) if a not in own]
    in_order = flatten([*own, *row], [a.extent for a in (*own, *row)])
    first = flatten([span.start for span in spans], [a.extent for a in own])
    following = (first + product(span.count for span in spans)) * volume(row)
    read = dict.fromkeys(load.tensor for load in stage.loads() if load.sizes[0] == in_order and load.tensor not in made)
    return [
        Stream(b, b.address(k.pointer(x), following, x.type.dtype), x.type.dtype) for x in read if may_be_far(x.type)
    ]


def box(extents: list[Size], units: list[int], budget: Size) -> list[Size]:
    """Tiles, counted in `units`, that hold about `budget` elements. The innermost axes are filled first."""
    tiles: list[Size] = []
    smallest = [max(min(unit, n), 1) if isinstance(n, int) else unit for unit, n in zip(units, extents)]
    left = budget // product(smallest)
    for extent, unit in zip(reversed(extents), reversed(units)):
        tiles.insert(0, derived(maximum(derived(left), 1)))
        left = derived(left) // derived(maximum(ceil_div(extent, unit), 1))
    return tiles


def _order_and_units(
    k: KernelBuilder, stages: list[Stage], shared: list[tuple[Axis, ...]]
) -> tuple[list[int], list[int]]:
    """The shared loops, outermost first. One along which some tensor is contiguous is cut at whole vectors."""
    lanes = k.cpu.vector_bytes // 4
    slots = range(len(shared[0]))
    if len(stages) > 1:  # a stage of one value for each row says nothing about how rows lie
        largest = max(range(len(stages)), key=lambda n: len(_all_axes(stages[n])))
        if len(_all_axes(stages[largest])) > len(slots):
            return _order_and_units(k, [stages[largest]], [shared[largest]])
    strides: list[list[float]] = [[] for _ in slots]
    for stage, own in zip(stages, shared):
        for offset in (*stage.index, *(load.sizes[0] for load in stage.loads())):
            steps = {a: typical_stride(offset, a) for a in _all_axes(stage)}
            is_only_store = offset is stage.index[0] and not stage.core and len(stages) == 1
            if all(steps.values()) or is_only_store:  # a broadcast says nothing either
                for slot in slots:
                    strides[slot].append(steps[own[slot]])
    order = sorted(slots, key=lambda slot: -strides[slot][0] if strides[slot] else 0)
    return order, [4 * lanes if 1 in strides[slot] else 1 for slot in order]


def _local_window(
    k: KernelBuilder, stage: Stage, own: tuple[Axis, ...], spans: list[Span]
) -> tuple[list[Size], list[Size]]:
    """Gives a tile-local tensor scratch memory. Along a dimension that is a shared loop, it holds only the box."""
    cut = dict(zip(own, spans))
    starts: list[Size] = []
    shape: list[Size] = []
    for i, extent in zip(stage.index, stage.target.type.shape):
        span = cut.get(i) if isinstance(i, Axis) else None
        starts.append(span.start if span else 0)
        shape.append(span.tile if span else extent)
    k.scratch(stage.target.type.dtype, product(shape), stage.target)
    return starts, [derived(extent) for extent in shape]
