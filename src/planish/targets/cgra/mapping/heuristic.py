"""Modulo scheduling by a greedy list: each node goes as near to its placed neighbours as its window allows."""

import random
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from planish.base.dtypes import Array
from planish.targets.cgra.hardware.architecture import UNREACHABLE, Architecture, Place
from planish.targets.cgra.mapping.problem import Placement, Problem


class _Neighbour(NamedTuple):
    node: int
    shift: int  # the edge's distance, in cycles
    is_source: bool


def place_greedily(problem: Problem, architecture: Architecture, ii: int, gaps: Array, seed: int) -> Placement | None:
    """None if some node finds no free slot. `gaps` is `problem.gaps(ii)`; each seed gives another placement."""
    return _Placer(problem, architecture, ii, gaps, seed).run()


class _Placer:
    def __init__(self, problem: Problem, architecture: Architecture, ii: int, gaps: Array, seed: int) -> None:
        self.architecture = architecture
        self.ii = ii
        self.gaps = gaps
        self.seed = seed
        self.noise = random.Random(seed)
        self.nodes = range(len(problem.units))
        self.able = [architecture.able(units) for units in problem.units]
        self.scarcity: dict[Place, float] = defaultdict(float)
        """How much of each tile the nodes would take, if each spread evenly over the tiles that can run it."""
        for places in self.able:
            for place in places:
                self.scarcity[place] += 1 / (len(places) * ii)
        self.neighbours: list[list[_Neighbour]] = [[] for _ in self.nodes]
        for source, target, distance in problem.edges:
            if source != target:
                self.neighbours[target].append(_Neighbour(source, distance * ii, is_source=True))
                self.neighbours[source].append(_Neighbour(target, distance * ii, is_source=False))
        self.earliest = np.full(len(self.nodes), -np.inf)
        self.latest = np.full(len(self.nodes), np.inf)
        self.ties = [self.noise.random() for _ in self.nodes]
        self.placed: dict[int, tuple[Place, int]] = {}
        self.placed_neighbours = [0] * len(self.nodes)
        self.busy: set[tuple[Place, int]] = set()

    def run(self) -> Placement | None:
        for _ in self.nodes:
            node = min((n for n in self.nodes if n not in self.placed), key=self._priority)
            known = [each for each in self.neighbours[node] if each.node in self.placed]
            options = [option for place in self.able[node] if (option := self._option(node, place, known))]
            if not options:
                return None
            _, place, time = min(options)
            self.placed[node] = place, time
            self.busy.add((place, time % self.ii))
            self.earliest = np.maximum(self.earliest, time + self.gaps[node])
            self.latest = np.minimum(self.latest, time - self.gaps[:, node])
            for each in self.neighbours[node]:
                self.placed_neighbours[each.node] += 1
        return [self.placed[node] for node in self.nodes]

    def _priority(self, node: int) -> tuple[float, ...]:
        """The least goes first: a node next to placed ones, with a narrow window, on a tight recurrence."""
        touching = self.placed_neighbours[node]
        window = min(self.latest[node] - self.earliest[node], 2 * self.ii)
        slack = -self.gaps[node, node]
        return touching == 0, window, slack, -touching, len(self.able[node]), self.ties[node]

    def _option(self, node: int, place: Place, known: list[_Neighbour]) -> tuple[float, Place, int] | None:
        """The cost, the tile and the best free cycle for a node on this tile, given its placed neighbours."""
        ii = self.ii
        low = self.earliest[node]
        high = self.latest[node]
        hops = 0.0
        for other, shift, is_source in known:
            there, time = self.placed[other]
            if is_source:
                delay = self.architecture.delay(there, place)
                low = max(low, time + delay - shift)
            else:
                delay = self.architecture.delay(place, there)
                high = min(high, time + shift - delay)
            hops += delay - 0.5 if there == place else delay
        if hops >= UNREACHABLE:
            return None

        # A node with more placed users than sources goes as late as it can, so that its value does not wait.
        sources = sum(each.is_source for each in known)
        is_late = high < np.inf and (sources < len(known) - sources or low == -np.inf)
        if is_late:
            times = range(int(high), int(high) - ii, -1)
        else:
            start = 0 if low == -np.inf else int(low)
            times = range(start, start + ii)
        found = next((t for t in times if low <= t <= high and (place, t % ii) not in self.busy), None)
        if found is None:
            return None
        crowd = sum((place, slot) in self.busy for slot in range(ii)) / ii
        cost = (-found if is_late else found) + hops + self.scarcity[place] + crowd
        if self.seed > 0:
            cost += self.noise.random()
        return cost, place, found
