"""Says what a launch's conditions are in the model's own terms."""

from collections.abc import Sequence
from math import prod
from pathlib import PurePath

from planish.base.origins import Operation, Origins, Provenance
from planish.ir.graph import Graph, Kind, Node, Value
from planish.ir.host import Condition
from planish.operators.primitives.control import ENDLESS, Loop, ReadSize
from planish.operators.primitives.pointwise import Cast
from planish.symbolic import Size

Deciders = dict[Size, int | str]
"""For a branch's symbol or a loop's counter: the id of the operation that decides, or the name of an input."""


def find_deciders(graph: Graph) -> Deciders:
    """Takes the graph as it was imported, in which each operation still has nodes of its own."""
    found: Deciders = {}
    sources: dict[Value, list[Value]] = {}  # for each input of a region: where its values come from
    regions = [graph]
    for region in regions:  # the list grows as it is walked
        for node in region.nodes():
            op = node.op
            regions += op.regions
            for inner in op.regions:
                sources |= {x: [operand] for x, operand in zip(inner.inputs, node.inputs)}
            if isinstance(op, Loop):
                for state, after in zip(op.body.inputs[: op.carried], op.body.outputs):
                    sources[state].append(after)
            if isinstance(op, ReadSize):
                symbol, predicate = op.symbol, node.inputs[0]
            elif isinstance(op, Loop) and op.conditional:
                symbol, predicate = op.iteration, op.body.inputs[0]
            else:
                continue
            decider = _decider(predicate, node.origins, sources)
            if decider is not None:
                found[symbol] = decider
    return found


def _decider(predicate: Value, control: Origins, sources: dict[Value, list[Value]]) -> int | str | None:
    """Follows a predicate back to what computes it. A loop's own test is preferred to the one before the loop."""
    pending = [predicate]
    seen = set()
    while pending:
        value = pending.pop()
        if value in seen or value.constant is not None:
            continue
        seen.add(value)
        node = value.node
        if node is None and value.graph.parent is None:
            return value.name
        if node is None:
            pending += sources.get(value, ())
        elif _only_hands_on(node, control):
            pending += reversed(node.inputs)
        else:
            return min(node.origins - control)
    return None


def _only_hands_on(node: Node, control: Origins) -> bool:
    return node.origins <= control or node.op.kind is Kind.VIEW or isinstance(node.op, Cast)


def condition_text(condition: Condition | str, deciders: Deciders, provenance: Provenance) -> str:
    if isinstance(condition, str):
        return condition
    decider = deciders.get(condition.test)
    truth = "true" if condition.holds else "false"
    if isinstance(decider, int):
        return f"{_named(provenance.operations[decider])} is {truth}"
    if decider is not None:
        return f"the input '{decider}' is {truth}"
    control = _named(provenance.operations[max(condition.origins)]) if condition.origins else "the model"
    if condition.limit is not None:
        return f"{control} has trips left"
    return f"the condition of {control} is {truth}"


def _named(operation: Operation) -> str:
    """Without the folder of its file, so that the text is the same on any machine."""
    place = f" ({PurePath(operation.file).name}:{operation.line})" if operation.file and operation.line else ""
    return f"{operation.kind} '{operation.name}'{place}"


def decided_by(conditions: Sequence[Condition | str], deciders: Deciders) -> list[int]:
    """The operations that the conditions name."""
    found = (deciders.get(each.test) for each in conditions if isinstance(each, Condition))
    return list(dict.fromkeys(decider for decider in found if isinstance(decider, int)))


def most_trips(conditions: Sequence[Condition | str]) -> int | str | None:
    """How often a launch can run in one call: a number, a formula, or None in a loop with no limit."""
    limits = [each.limit for each in conditions if isinstance(each, Condition) and each.limit is not None]
    if any(limit == ENDLESS for limit in limits):
        return None
    trips = prod(limits)
    return trips if isinstance(trips, int) else str(trips)
