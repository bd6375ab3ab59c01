"""Lowers a graph and its regions: inlining, then layouts, then grouping."""

from collections.abc import Callable, Sequence
from functools import partial

from planish.base.origins import Origins
from planish.fusion.caches import find_caches
from planish.fusion.group import Grouper
from planish.fusion.in_place import choose_overwriters, readers_first, take_over_memory, without_hazards
from planish.fusion.inline import Inliner
from planish.fusion.layout import choose_layout
from planish.fusion.partition import partition
from planish.ir import loops, scalars
from planish.ir.graph import Graph, Kind, Node, Value
from planish.ir.loops import Block, HostStep, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import axes_in, loop_index
from planish.operators.primitives.control import If, Loop, ReadSize


def lower(
    graph: Graph, fusion: str, *, grows_caches: bool = False, in_place: bool = False, state: Sequence[Value] = ()
) -> Block:
    """With `grows_caches`, the target can let an output take over the memory of an input: see `Cache`.

    With `in_place` it can overwrite what a block has made, and the `state` of the loop whose body this is.
    """
    overwriters = choose_overwriters(graph, state) if in_place else {}
    nodes = readers_first(graph.prune(), overwriters) if overwriters else graph.prune()
    parts = partition(graph, nodes, fusion)
    inliner = Inliner(graph, nodes, parts, overwriters)
    grouper = Grouper(graph.provenance, parts)
    stages = inliner.stages()
    caches = find_caches(graph, stages, inliner.tensors) if grows_caches and fusion == "full" else []
    for node in nodes:
        if node.op.kind is Kind.HOST:
            grouper.add_host_step(_host_step(node, inliner, partial(lower, fusion=fusion, in_place=in_place)))
        elif node in overwriters:
            for stage in without_hazards(stages[node], f"t{next(graph.serials)}"):
                grouper.add_stage(stage)
        elif node in stages:
            if node.output not in inliner.stored:
                choose_layout(stages[node], graph.provenance)
            grouper.add_stage(stages[node])
    outputs: dict[Tensor, None] = {}
    for name, value, origins in zip(graph.output_names, graph.outputs, graph.output_origins):
        tensor = inliner.tensor(value)
        if value.node is None or value.constant is not None or tensor in outputs:
            graph.provenance.decide(origins, "copied", f"the output '{name}' must not share memory with another value")
            copy = _copy(tensor, name, origins)
            grouper.add_stage(copy)
            tensor = copy.target
        outputs[tensor] = None
    inputs = [inliner.tensor(value) for value in graph.inputs]
    block = Block(inputs, list(outputs), grouper.groups(list(outputs)), list(graph.requirements), caches)
    if overwriters:
        take_over_memory(block, {inliner.tensor(value) for value in state}, graph.provenance)
    return block


def _copy(source: Tensor, name: str, origins: Origins) -> Stage:
    index = loop_index("i", source.type.shape)
    return Stage(Tensor(name, source.type), axes_in(index), index, scalars.load(source, index), None, origins)


def _host_step(node: Node, inliner: Inliner, lower_region: Callable[..., Block]) -> HostStep:
    op = node.op
    operands = [inliner.tensor(x) for x in node.inputs]
    results = [inliner.tensor(y) for y in node.outputs]
    if isinstance(op, ReadSize):
        inliner.graph.provenance.folded.update(node.origins)
        return loops.ReadSize(op.symbol, operands[0], node.origins)
    if isinstance(op, If):
        bodies = lower_region(op.branches[0]), lower_region(op.branches[1])
        return loops.Branch(op.condition, operands, bodies, results, op.binds, node.origins)
    assert isinstance(op, Loop)
    keeps_its_shape = [x for x, first in zip(op.body.inputs[: op.carried], node.inputs) if x.type == first.type]
    body = lower_region(op.body, state=keeps_its_shape)
    return loops.Repeat(
        op.limit, op.iteration, op.trips, op.carried, op.conditional, operands, body, results, op.binds, node.origins
    )
