"""Lets an update overwrite its operand, so that a loop which changes one row of its state writes only that row.

Values stay immutable: a result only takes over the memory of an operand that nothing reads afterwards. The first three
steps here make that likely, and `take_over_memory` alone decides where it is so.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from planish.base.origins import Provenance
from planish.ir import loops, scalars
from planish.ir.graph import Graph, Kind, Node, Value
from planish.ir.loops import Block, Group, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import Index, axes_in, loop_index
from planish.operators.primitives.control import Loop
from planish.operators.primitives.indexing import Scatter
from planish.operators.primitives.updates import Patch, Update
from planish.symbolic import Size, Symbol, proves_nonnegative, substitute


def choose_overwriters(graph: Graph, state: Collection[Value]) -> dict[Node, list[Value]]:
    """The nodes that should overwrite operands, with those. `state` are the inputs that a loop carries.

    The first update of a computed value stays a choice for each element, since that fuses with the computation.
    """
    found: dict[Node, list[Value]] = {}
    for node in graph.nodes():
        op = node.op
        if isinstance(op, Loop):
            found[node] = [x for x in node.inputs[: op.carried] if x.constant is None]
        elif isinstance(op, Update | Scatter):
            x = node.inputs[0]
            if x in state or (x.node and (isinstance(x.node.op, Update | Scatter) or x.node.op.kind is Kind.HOST)):
                found[node] = [x]
                node.op = Patch(op.starts, op.steps) if isinstance(op, Update) else op
    return found


def readers_first(nodes: list[Node], overwriters: dict[Node, list[Value]]) -> list[Node]:
    """The same order, but that a node which overwrites a value waits for that value's other readers if it can.

    No node passes one that binds a size, since the checks that follow that may guard it.
    """
    order: list[Node] = []
    start = 0
    for end, node in enumerate(nodes):
        if node.op.binds:
            order += [*_reordered(nodes[start:end], overwriters), node]
            start = end + 1
    return order + _reordered(nodes[start:], overwriters)


def _reordered(nodes: list[Node], overwriters: dict[Node, list[Value]]) -> list[Node]:
    position = {node: number for number, node in enumerate(nodes)}
    producers = {node: {x.node for x in node.inputs if x.node in position} for node in nodes}
    readers = {
        node: {user for x in overwriters.get(node, ()) for user in x.users if user in position and user is not node}
        for node in nodes
    }
    followers: dict[Node | None, list[Node]] = defaultdict(list)
    for node in nodes:
        for earlier in producers[node] | readers[node]:
            followers[earlier].append(node)
    # A node that could run, but would rather wait, sorts after all that need not.
    ready = [(bool(readers[node]), position[node]) for node in nodes if not producers[node]]
    heapq.heapify(ready)
    order: dict[Node, None] = {}
    while ready:
        node = nodes[heapq.heappop(ready)[1]]
        if node in order:
            continue
        order[node] = None
        for follower in followers[node]:
            producers[follower].discard(node)
            readers[follower].discard(node)
            if not producers[follower]:
                heapq.heappush(ready, (bool(readers[follower]), position[follower]))
    return list(order)


def without_hazards(stage: Stage, name: str) -> list[Stage]:
    """Marks a scatter as in place. Updates that read what others write, as in `x[1:] += x[:-1]`, are stored first."""
    core = stage.core
    assert isinstance(core, loops.Scatter)
    source = scalars.as_load(stage.body).tensor
    if any(load.tensor is source for load in scalars.loads_in(core.place)):
        return [stage]
    marked = replace(stage, is_in_place=True)
    reads = [load.sizes for load in scalars.loads_in(core.update) if load.tensor is source]
    is_safe = isinstance(core, loops.Patch) and all(_stays_apart(read, core) for read in reads)
    if is_safe or not reads or not core.axes:
        return [marked]
    shape = tuple(axis.extent for axis in core.axes)
    index = loop_index("i", shape)
    updates = Tensor(name, replace(source.type, shape=shape))
    body = core.update.substitute(dict(zip(core.axes, index)))
    marked.core = replace(core, update=scalars.load(updates, core.axes))
    return [Stage(updates, axes_in(index), index, body, None, stage.origins), marked]


def _stays_apart(read: Index, core: loops.Patch) -> bool:
    """Whether an element of the patch reads only the place that it writes, or a place outside the patch."""
    written = core.place.sizes
    if read == written:
        return True
    # The two indices are taken at unrelated elements of the patch.
    others: dict[Symbol, Size] = dict(zip(core.axes, loop_index("w", [axis.extent for axis in core.axes])))
    gaps = (a - substitute(b, others) for a, b in zip(read, written))
    return any(proves_nonnegative(gap - 1) or proves_nonnegative(-gap - 1) for gap in gaps)


def take_over_memory(block: Block, state: Collection[Tensor], provenance: Provenance) -> None:
    """Keeps in place only the steps whose operand is the block's to overwrite, and is not needed afterwards."""
    last_reader: dict[Tensor, object] = {t: step for step in block.steps for t in loops.tensors_read(step)}
    last_reader |= dict.fromkeys(block.outputs)

    def is_free(tensor: Tensor, step: object) -> bool:
        is_own = tensor in state or (tensor not in block.inputs and tensor.constant is None)
        return is_own and last_reader[tensor] is step

    stages: list[Stage] = []
    repeats: list[loops.Repeat] = []
    for step in block.steps:
        if isinstance(step, Group) and step.stages[0].is_in_place:
            stages.append(step.stages[0])
            stages[-1].is_in_place = is_free(scalars.as_load(stages[-1].body).tensor, step)
        elif isinstance(step, loops.Repeat):
            repeats.append(step)
            operands = step.operands
            step.consumed = {
                n for n in step.updated_in_place() if is_free(operands[n], step) and operands.count(operands[n]) == 1
            }
    # A loop's state may be overwritten only on the way to its own next value.
    heirs = block.last_heirs()
    lost = {old for old, new in zip(block.inputs, block.outputs) if old in state and heirs.get(old) is not new}
    for repeat in repeats:
        repeat.consumed = {n for n in repeat.consumed if repeat.operands[n] not in lost}
    for stage in stages:
        stage.is_in_place &= scalars.as_load(stage.body).tensor not in lost
        if stage.is_in_place:
            provenance.decide(stage.origins, "updated in place", "nothing reads the old values afterwards")
        else:
            provenance.decide(stage.origins, "copied, then updated", "the old values are needed afterwards")
