"""Lowers a graph and its regions: inlining, then layouts, then grouping."""

from planish.base.origins import Origins
from planish.fusion.caches import find_caches
from planish.fusion.group import Grouper
from planish.fusion.inline import Inliner
from planish.fusion.layout import choose_layout
from planish.fusion.partition import partition
from planish.ir import loops, scalars
from planish.ir.graph import Graph, Kind, Node
from planish.ir.loops import Block, HostStep, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import axes_in, loop_index
from planish.operators.primitives.control import If, Loop, ReadSize


def lower(graph: Graph, fusion: str, *, grows_caches: bool = False) -> Block:
    """With `grows_caches`, the target can let an output take over the memory of an input: see `Cache`."""
    nodes = graph.prune()
    parts = partition(graph, nodes, fusion)
    inliner = Inliner(graph, nodes, parts)
    grouper = Grouper(graph.provenance, parts)
    stages = inliner.stages()
    caches = find_caches(graph, stages, inliner.tensors) if grows_caches and fusion == "full" else []
    for node in nodes:
        if node.op.kind is Kind.HOST:
            grouper.add_host_step(_host_step(node, inliner, fusion))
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
    return Block(inputs, list(outputs), grouper.groups(list(outputs)), list(graph.requirements), caches)


def _copy(source: Tensor, name: str, origins: Origins) -> Stage:
    index = loop_index("i", source.type.shape)
    return Stage(Tensor(name, source.type), axes_in(index), index, scalars.load(source, index), None, origins)


def _host_step(node: Node, inliner: Inliner, fusion: str) -> HostStep:
    op = node.op
    operands = [inliner.tensor(x) for x in node.inputs]
    results = [inliner.tensor(y) for y in node.outputs]
    if isinstance(op, ReadSize):
        inliner.graph.provenance.folded.update(node.origins)
        return loops.ReadSize(op.symbol, operands[0], node.origins)
    if isinstance(op, If):
        bodies = lower(op.branches[0], fusion), lower(op.branches[1], fusion)
        return loops.Branch(op.condition, operands, bodies, results, op.binds, node.origins)
    assert isinstance(op, Loop)
    body = lower(op.body, fusion)
    return loops.Repeat(
        op.limit, op.iteration, op.trips, op.carried, op.conditional, operands, body, results, op.binds, node.origins
    )
