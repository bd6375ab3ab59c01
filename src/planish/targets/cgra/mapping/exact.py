"""Schedule, placement and links together as a SAT problem. Registers are left to the router.

Budgets count conflicts, so that a busy machine gives the same result.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import combinations, count, product

import numpy as np
from pysat.solvers import Cadical195

from planish.base.dtypes import Array
from planish.targets.cgra.hardware.architecture import UNREACHABLE, Architecture, Place
from planish.targets.cgra.lowering.dataflow import Edge
from planish.targets.cgra.mapping.problem import Placement, Problem

Windows = dict[int, range]
_Ring = tuple[int, dict[Place, list[Place]], dict[Place, list[Place]]]
_FARTHEST = 6  # cycles beyond the least, for a value to travel; it keeps formulas for large arrays small
_TRUE = 1
# On nearly full arrays these need a tenth of the conflicts that the defaults do.
_FIND_SOLUTIONS = {"phase": 0, "stabilizeonly": 1, "inprocessing": 0}


def windows_within(gaps: Array, slack: int) -> Windows:
    """Each node's cycles, in a schedule that is at most `slack` longer than the shortest."""
    earliest = gaps.max(axis=0, initial=0)
    tails = gaps.max(axis=1, initial=0)
    length = earliest.max() + slack
    return {n: range(int(first), int(length - tail) + 1) for n, (first, tail) in enumerate(zip(earliest, tails))}


def recurrences(gaps: Array) -> Iterator[Windows]:
    """For each set of nodes on common cycles, every schedule that it could have, up to a shift."""
    joined = np.isfinite(gaps) & np.isfinite(gaps.T)
    for first, row in enumerate(joined):
        members = np.flatnonzero(row).tolist()
        if len(members) > 1 and members[0] == first:
            yield {n: range(int(gaps[first, n]), 1 - int(gaps[n, first])) for n in members} | {first: range(1)}


class Formula:
    """The clauses for one II. Only the nodes that have windows take part.

    `tiles[n][place]` is the literal for "node n runs there", and `not_before(n, t)` for "it runs in cycle t or later".
    """

    def __init__(
        self, problem: Problem, architecture: Architecture, ii: int, windows: Windows, detour: int = 0
    ) -> None:
        """With a `detour`, a value that passes through other tiles gets these spare cycles, and may not go far."""
        self.problem = problem
        self.architecture = architecture
        self.ii = ii
        self.windows = windows
        self.solver = Cadical195()
        self.fresh = count(_TRUE + 1).__next__
        self.solver.configure(_FIND_SOLUTIONS)
        self.add = self.solver.add_clause
        self.add([_TRUE])
        self.delays: dict[tuple[Place, Place], int] = {}
        for p, q in product(architecture.tiles, repeat=2):
            is_direct = p == q or (p, q) in architecture.links
            self.delays[p, q] = architecture.delay(p, q) + (0 if is_direct else detour)
        self.detour = detour
        self.rings = cache(self._rings)
        self.routed: set[int] = set()
        self.link_in_use: dict[tuple[Place, Place, int], int] = {}
        self.tiles = {n: {p: self.fresh() for p in architecture.able(problem.units[n])} for n in windows}
        self.onward = {n: {t: self.fresh() for t in window[1:]} for n, window in windows.items()}
        self.edges = [e for e in problem.edges if e.source in windows and e.target in windows and e.source != e.target]
        self._one_op_a_cycle()
        for source, target, distance, latency in problem.constraints:
            if source in windows and target in windows:
                self._follows(source, target, latency - distance * ii, _TRUE)
        for edge in self.edges:
            self._travels(edge)

    def not_before(self, n: int, time: int) -> int:
        return _TRUE if time <= self.windows[n].start else self.onward[n].get(time, -_TRUE)

    def at_most_one(self, literals: list[int]) -> None:
        """In the commander encoding, whose clauses grow only as the literals do."""
        while len(literals) > 5:
            commander = self.fresh()
            self.at_most_one([*literals[:3], -commander])
            literals = [*literals[3:], commander]
        for a, b in combinations(literals, 2):
            self.add([-a, -b])

    def _one_op_a_cycle(self) -> None:
        claims: dict[tuple[Place, int], list[int]] = defaultdict(list)
        for n, window in self.windows.items():
            self.add(list(self.tiles[n].values()))
            self.at_most_one(list(self.tiles[n].values()))
            slots = {t % self.ii: self.fresh() for t in window[: self.ii]}
            for t in window:
                self.add([-self.not_before(n, t + 1), self.not_before(n, t)])
                self.add([-self.not_before(n, t), self.not_before(n, t + 1), slots[t % self.ii]])
            options = []
            for place, there in self.tiles[n].items():
                for slot, then in slots.items():
                    claim = self.fresh()
                    claims[place, slot].append(claim)
                    options.append(claim)
                    for clause in ([-there, -then, claim], [-claim, there], [-claim, then]):
                        self.add(clause)
            self.add(options)
            self.at_most_one(list(slots.values()))
        for literals in claims.values():
            self.at_most_one(literals)

    def _follows(self, source: int, target: int, gap: int, condition: int) -> None:
        """If the literal `condition` holds, the target runs at least `gap` cycles after the source."""
        for t in self.windows[source]:
            later = self.not_before(target, t + gap)
            if later != _TRUE:
                self.add([-condition, -self.not_before(source, t), later])
                if later == -_TRUE:
                    break

    def _rings(self, sources: tuple[Place, ...], targets: tuple[Place, ...]) -> list[_Ring]:
        """For each delay that may occur between two such tiles: the tiles that are nearer than that to each."""
        delay = self.delays
        levels = sorted({delay[p, q] for p in sources for q in targets})
        rings: list[_Ring] = []
        for cycles in levels:
            if cycles == 1:
                continue  # the order of the two nodes already asks for that much
            is_ruled_out = bool(self.detour) and cycles > levels[0] + _FARTHEST
            onward = {p: [q for q in targets if delay[p, q] < cycles] for p in sources}
            back = {q: [p for p in sources if delay[p, q] < cycles] for q in targets}
            rings.append((UNREACHABLE if is_ruled_out else cycles, onward, back))
            if is_ruled_out:
                break
        return rings

    def _travels(self, edge: Edge) -> None:
        """The farther apart the ends of an edge are placed, the more cycles must lie between them."""
        sources = self.tiles[edge.source]
        targets = self.tiles[edge.target]
        for cycles, onward, back in self.rings(tuple(sources), tuple(targets)):
            far = self.fresh()
            self._follows(edge.source, edge.target, cycles - edge.distance * self.ii, far)
            for near, own, others in ((onward, sources, targets), (back, targets, sources)):
                for place, there in own.items():
                    if len(near[place]) < len(others):
                        self.add([far, -there, *[others[other] for other in near[place]]])

    def limit_waiting(self, gaps: Array, cycles: int) -> None:
        """Values that wait long need registers and their ports, of which this formula knows nothing."""
        for source, target, _ in self.edges:
            self._follows(target, source, -int(gaps[source, target]) - cycles, _TRUE)

    def add_links(self, n: int) -> None:
        """From now on the value of this node must find free links. That costs too much to ask of every node at once."""
        self.routed.add(n)
        ii = self.ii
        links = self.architecture.links
        sinks = [(target, distance * ii) for source, target, distance in self.edges if source == n]
        times = range(self.windows[n].start, max((self.windows[v].stop + shift for v, shift in sinks), default=0))
        # `has`: the value is on the tile by the end of the cycle. `feeds`: where it may have come from.
        has = {(p, t): self.fresh() for p in self.architecture.tiles for t in times}
        feeds = {(p, t): [has[p, t - 1]] if t > times.start else [] for p, t in has}
        for (p, q), latency in links.items():
            for t in times[:-latency]:
                sent = self.fresh()
                self.add([-sent, has[p, t]])
                feeds[q, t + latency].append(sent)
                before = self.link_in_use.get((p, q, t % ii), -_TRUE)
                after = self.fresh()
                for clause in ([-sent, -before], [-sent, after], [-before, after]):
                    self.add(clause)
                self.link_in_use[p, q, t % ii] = after
        for (p, t), present in has.items():
            self.add([-present, -self.not_before(n, t + 1)])
            self.add([-present, self.tiles[n].get(p, -_TRUE), *feeds[p, t]])
        for v, shift in sinks:
            for p, there in self.tiles[v].items():
                for t in self.windows[v]:
                    self.add([-there, self.not_before(v, t + 1), has.get((p, t + shift), -_TRUE)])

    def forbid(self, placement: Placement, nodes: Iterable[int]) -> None:
        """At least one of these nodes must move to another tile."""
        self.add([-self.tiles[n][placement[n][0]] for n in sorted(nodes)])

    def solve(self, conflicts: int) -> bool | None:
        """None once this formula has used up its conflicts, over all calls."""
        left = conflicts - self.solver.accum_stats()["conflicts"]
        if left < 1:
            return None
        self.solver.conf_budget(left)
        return self.solver.solve_limited()

    def placement(self) -> Placement:
        true = {literal for literal in self.solver.get_model() if literal > 0}
        found = []
        for n, window in self.windows.items():
            place = next(place for place, literal in self.tiles[n].items() if literal in true)
            time = window.start + len(true.intersection(self.onward[n].values()))
            found.append((place, time))
        return found
