"""Which source operations may share a kernel, in each fusion mode."""

from collections import Counter
from dataclasses import dataclass

from planish.base.origins import NO_ORIGINS, Origins
from planish.ir.graph import Graph, Kind, Node

FUSION_MODES = ("none", "runs", "full")
_LIGHT = (Kind.POINTWISE, Kind.VIEW, Kind.SOURCE)


@dataclass(frozen=True)
class Partition:
    parts: dict[int, int] | None
    """For each source operation, the first of its part. None leaves the choice to the cost model."""

    def part(self, origins: Origins) -> int | None:
        return None if self.parts is None else self.parts.get(min(origins, default=-1), -1)


def partition(graph: Graph, nodes: list[Node], mode: str) -> Partition:
    """`none` keeps operations apart. `runs` joins a pointwise one to the one before, if that has a single consumer."""
    if mode == "full":
        return Partition(None)
    working = [node for node in nodes if node.origins and node.op.kind is not Kind.SOURCE]
    heavy = {min(node.origins) for node in working if node.op.kind not in _LIGHT}
    reads = [(x, node.origins) for node in working for x in node.inputs] + [(x, NO_ORIGINS) for x in graph.outputs]
    consumers: Counter[int] = Counter()
    for x, reader in reads:
        if x.node and x.node.origins and x.node.origins != reader:
            consumers[min(x.node.origins)] += 1
    parts: dict[int, int] = {}
    before = None
    for operation in sorted({min(node.origins) for node in working}):
        parts[operation] = operation
        if mode == "runs" and before is not None:
            blocker = next((o for o in (before, operation) if o in heavy), None)
            name = graph.provenance.describe(frozenset([before if blocker is None else blocker]))
            if blocker is None and consumers[before] == 1:
                parts[operation] = parts[before]
            else:
                reason = f"{name} has {consumers[before]} consumers" if blocker is None else f"{name} is not pointwise"
                graph.provenance.decide(frozenset([before]), "end of run", reason)
        before = operation
    return Partition(parts)
