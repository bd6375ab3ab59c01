"""Finds the pointwise work that can be done on a reduction's or a contraction's result before it is stored."""

import heapq
from dataclasses import dataclass

from planish.fusion.partition import Partition
from planish.ir.graph import Kind, Node, Value
from planish.ir.types import Index, loop_index, reshape_index
from planish.operators.primitives.composites import Attention
from planish.operators.primitives.view_ops import Reshape, Transpose

_MAX_MEMBERS = 48


@dataclass
class Epilogue:
    """A core node and the nodes after it, of which only the last is read from outside."""

    members: list[Node]
    places: dict[Value, Index]
    """For one element of the core's result, the element of each member's that follows from it."""

    @property
    def exit(self) -> Value:
        return self.members[-1].output


def has_core(node: Node) -> bool:
    return node.op.kind in (Kind.REDUCTION, Kind.CONTRACTION, Kind.SEQUENTIAL) or isinstance(node.op, Attention)


def find_epilogues(nodes: list[Node], stored: set[Value], parts: Partition) -> dict[Node, Epilogue]:
    """Maps every member to its epilogue. `stored` are the values that must reach memory."""
    position = {node: number for number, node in enumerate(nodes)}
    found: dict[Node, Epilogue] = {}
    # Later cores choose first, so that a residual sum goes to the branch that finishes last.
    for node in reversed(nodes):
        if has_core(node):
            epilogue = _grow(node, nodes, position, stored, found, parts)
            found.update(dict.fromkeys(epilogue.members, epilogue))
    return found


def _grow(
    core: Node,
    nodes: list[Node],
    position: dict[Node, int],
    stored: set[Value],
    taken: dict[Node, Epilogue],
    parts: Partition,
) -> Epilogue:
    members = [core]
    places = {core.output: loop_index("i", core.output.shape)}
    kept = 1
    waiting = [] if core.op.kind is Kind.SEQUENTIAL else sorted(position[user] for user in core.output.users)
    while waiting and members[-1].output not in stored and len(members) < _MAX_MEMBERS:
        node = nodes[heapq.heappop(waiting)]
        apart = node.op.kind is not Kind.VIEW and parts.part(node.origins) != parts.part(core.origins)
        place = None if node in taken or apart else _follow(node, places)
        if place is None:
            break
        members.append(node)
        places[node.output] = place
        if not waiting and (node.op.kind is not Kind.VIEW or node.output in stored):
            kept = len(members)  # a trailing view is left to its readers, for whom it is free
        for user in node.output.users:
            if position[user] not in waiting:
                heapq.heappush(waiting, position[user])
    return Epilogue(members[:kept], {node.output: places[node.output] for node in members[:kept]})


def _follow(node: Node, places: dict[Value, Index]) -> Index | None:
    """The one element of the node's result that the known elements of its operands lead to, if there is one."""
    op = node.op
    inside = [x for x in node.inputs if x in places]
    if isinstance(op, Reshape):
        x = inside[0]
        return reshape_index(places[x], x.shape, op.shape) if x.size == node.output.size else None
    if isinstance(op, Transpose):
        return tuple(places[inside[0]][d] for d in op.order)
    if op.kind is not Kind.POINTWISE or op.looks_up:
        return None
    rank = node.output.rank
    if any((1,) * (rank - x.rank) + x.shape != node.output.shape for x in inside):
        return None
    indices = {(0,) * (rank - x.rank) + places[x] for x in inside}
    return indices.pop() if len(indices) == 1 else None
