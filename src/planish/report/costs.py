"""Counts the arithmetic and the memory traffic of fused groups, and the work of source operations."""

from collections import Counter, defaultdict

from planish.ir import loops, scalars
from planish.ir.graph import Graph, Kind, Node
from planish.ir.loops import Group, Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, loop_index, typical, volume
from planish.operators.primitives.composites import Attention
from planish.symbolic import Size, minimum, symbols_of

_COMPOSITE_COST = 10  # for each element; also the most for a function such as pow, which is often rewritten


def flops(group: Group) -> Size:
    """Of the direct algorithm. A multiply-add counts 2, and any other scalar function 1."""
    return sum(map(stage_flops, group.stages))


def stage_flops(stage: Stage) -> Size:
    core = stage.core
    each = _applications(stage.body)
    if isinstance(core, loops.Attention):
        scores = volume((*core.batch, core.queries, core.keys))
        return scores * 2 * (core.depth.extent + core.features.extent) + volume(stage.axes) * each
    if core is None:
        return volume(stage.axes) * each
    term = 2 if isinstance(core, loops.Contraction) else 1 + _applications(*core.operands().values())
    return volume(stage.axes) * each + _terms(stage) * term


def _terms(stage: Stage) -> Size:
    inner = volume(stage.core.inner_axes) if stage.core else 1
    return inner if isinstance(stage.core, loops.Scatter) else volume(stage.axes) * inner


def _applications(*expressions: Scalar) -> int:
    return sum(isinstance(part, scalars.Apply) for part in scalars.walk(*expressions))


def bytes_read(group: Group) -> dict[Tensor, Size]:
    """Each element counts once. A lookup or a slice counts only as many elements as it loads.

    Quantised weights count as they are stored. A cache counts as in a run that does not donate it.
    """
    own = {stage.target for stage in group.stages}
    loaded: dict[Tensor, Size] = defaultdict(int)
    whole: set[Tensor] = set()
    for stage in map(_work_done, group.stages):
        for load in stage.loads():
            if load.tensor in own:
                continue
            loaded[load.tensor] += 0 if stage.core else _elements_reached(load, stage.axes)
            if stage.core:
                whole.add(load.tensor)

    def elements(tensor: Tensor) -> Size:
        size = tensor.type.size
        loads = loaded[tensor]
        return size if tensor in whole or typical(loads) >= typical(size) else minimum(size, loads)

    return {tensor: elements(tensor) * tensor.type.dtype.bytes for tensor in loaded}


def bytes_written(group: Group) -> dict[Tensor, Size]:
    """An update in place counts only as many elements as it changes."""
    changed = {stage.target: _terms(stage) for stage in group.stages if stage.is_in_place}
    return {t: changed[t] * t.type.dtype.bytes if t in changed else t.type.bytes for t in group.writes()}


def _work_done(stage: Stage) -> Stage:
    core = stage.core
    if stage.is_in_place and isinstance(core, loops.Scatter):
        return Stage(stage.target, core.axes, core.place.sizes, core.update)
    return stage


def _elements_reached(load: scalars.Load, axes: tuple[Axis, ...]) -> Size:
    """At most. Many iterations may load one element, as the weights of a quantised row share words and scales."""
    count: Size = 1
    for index, extent in zip(load.sizes, load.tensor.type.shape):
        iterations = volume([axis for axis in axes if axis in symbols_of(index)])
        count *= min(iterations, extent, key=typical)
    return min(volume(axes), count, key=typical)


def operation_work(graph: Graph) -> dict[int, int]:
    """Roughly the arithmetic of each source operation on its own, by which a fused launch's time is divided."""
    work: Counter[int] = Counter()
    for region in graph.with_regions():
        for node in region.nodes():
            if node.op.kind not in (Kind.HOST, Kind.SOURCE, Kind.VIEW):
                work.update(dict.fromkeys(node.origins, _work(node)))
    return work


def _work(node: Node) -> int:
    elements = typical(node.output.size)
    if node.inputs and node.op.kind is not Kind.POINTWISE:
        elements = max(elements, typical(node.inputs[0].size))
    if node.op.kind is Kind.CONTRACTION or isinstance(node.op, Attention):
        core = node.op.core(node, loop_index("i", node.output.shape))
        terms = core.keys.extent * 2 if isinstance(core, loops.Attention) else volume(core.inner_axes if core else ())
        return 2 * typical(node.output.size * terms)
    return elements * min(max(node.op.cost, _COMPOSITE_COST if node.op.kind is Kind.COMPOSITE else 1), _COMPOSITE_COST)
