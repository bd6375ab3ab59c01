"""What the mappers are given, and the lower bounds on its initiation interval."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from planish.base.dtypes import Array
from planish.targets.cgra.hardware.architecture import Architecture, MappingError, Place
from planish.targets.cgra.lowering.dataflow import Dataflow, Edge, Order, Use

Placement = list[tuple[Place, int]]  # each node's tile, and its cycle in the first iteration


@dataclass
class Problem:
    """A dataflow graph as the mappers see it. Node i needs a tile that has `units[i]`."""

    units: list[frozenset[str]]
    edges: list[Edge]
    orders: list[Order]

    @classmethod
    def of(cls, graph: Dataflow) -> Problem:
        edges = [
            Edge(operand.node, n, operand.distance)
            for n, node in enumerate(graph.nodes)
            for operand in node.operands
            if isinstance(operand, Use)
        ]
        return cls([node.action.units for node in graph.nodes], list(dict.fromkeys(edges)), list(graph.orders))

    @cached_property
    def constraints(self) -> list[Order]:
        return [*(Order(*edge, 1) for edge in self.edges), *self.orders]

    def gaps(self, ii: int) -> Array:
        """The fewest cycles by which node j must follow node i, or -inf. Too low an `ii` shows on the diagonal."""
        gaps = np.full((len(self.units),) * 2, -np.inf)
        for source, target, distance, latency in self.constraints:
            gaps[source, target] = max(gaps[source, target], latency - distance * ii)
        for k in range(len(gaps)):
            np.maximum(gaps, gaps[:, k, None] + gaps[k], out=gaps)
            if gaps[k, k] > 0:
                break
        return gaps

    def _is_too_low(self, ii: int) -> bool:
        return bool((self.gaps(ii).diagonal() > 0).any())

    @cached_property
    def rec_mii(self) -> int:
        """The bound from recurrences: the least II in which each cycle of the graph has time to go round."""
        candidates = range(1, max(len(self.units), 1) + 1)
        if self._is_too_low(candidates[-1]):
            raise MappingError("the graph has a cycle within one iteration")
        return candidates[bisect_left(candidates, True, key=lambda ii: not self._is_too_low(ii))]

    def res_mii(self, architecture: Architecture) -> tuple[int, str]:
        """The bound from the busiest set of tiles, and what those are short of."""
        demand = Counter(self.units)
        able = {units: frozenset(architecture.able(units)) for units in demand}
        for units, places in able.items():
            if not places:
                raise MappingError(f"no tile of {architecture.name} has the unit {' with '.join(sorted(units))}")
        pools = [a | b for a, b in combinations_with_replacement(dict.fromkeys(able.values()), 2)]
        if pools:
            pools.append(frozenset().union(*pools))
        bound = 1
        shortage = "tiles"
        for pool in dict.fromkeys(pools):
            inside = [units for units in demand if able[units] <= pool]
            count = sum(demand[units] for units in inside)
            needed = -(-count // len(pool))
            if needed > bound:
                kind = "tiles" if len(inside) == len(demand) else f"{'/'.join(sorted(set().union(*inside)))} tiles"
                bound = needed
                shortage = f"{count} ops share {len(pool)} {kind}"
        return bound, shortage
