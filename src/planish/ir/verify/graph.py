"""Every value is defined before its use, has the type that its op gives, and mentions only bound symbols."""

from collections.abc import Set

from planish.ir.graph import Graph
from planish.ir.types import TensorType
from planish.ir.verify.common import bound_by_caller, expect, expect_bound
from planish.symbolic import Symbol


def verify_graph(graph: Graph) -> None:
    _verify(graph, bound_by_caller(x.type for x in graph.inputs))


def _verify(graph: Graph, outer: Set[Symbol]) -> None:
    defined = set(graph.inputs)
    bound = set(outer)
    for node in graph.nodes():
        name = node.op.name
        operands = [x.type for x in node.inputs]
        expect(defined.issuperset(node.inputs), name, "reads a value of another graph")
        expect(all(node in x.users for x in node.inputs), name, "is missing from the users of an operand")
        expect_bound(node.symbols(), bound, name)
        inferred = node.op.infer(*operands)
        stated = [y.type for y in node.outputs]
        inferred = [inferred] if isinstance(inferred, TensorType) else inferred
        expect(inferred == stated, name, f"gives {inferred}, but its results are {stated}")
        expect(all(id < len(graph.provenance.operations) for id in node.origins), name, "has an unknown origin")
        expect(bound.isdisjoint(node.op.binds), name, "binds a symbol a second time")
        bound.update(node.op.binds)
        for region in node.op.regions:
            taken = [(x.dtype, x.rank) for x in region.inputs]
            expect(taken == [(t.dtype, t.rank) for t in operands], name, "passes what its region does not take")
            _verify(region, bound | {region.iteration} if region.iteration is not None else bound)
        defined.update(node.outputs)
    expect(defined.issuperset(graph.outputs), "a graph", "returns a value of another graph")
    expect(all(n in y.returned_at for n, y in enumerate(graph.outputs)), "a graph", "has an output that is not marked")
    for check in graph.requirements:
        expect_bound(check.symbols, bound, f"the requirement '{check.message}'")
