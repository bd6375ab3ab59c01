"""Routes values through links and registers by negotiation: nets that share a resource pay more for it each round.

In each cycle a tile's crossbar joins what arrives on links, and what is read from registers, to the unit, to links and
to registers. A register keeps a value for at most II cycles, since the next iteration then overwrites it.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from planish.targets.cgra.hardware.architecture import FILE_SIZE, Architecture, Place
from planish.targets.cgra.mapping.problem import Placement, Problem

Point = tuple[Place, int]  # a value on a tile's crossbar in one cycle
Resource = tuple[str, Place, Any, int]  # a kind, a tile, the link's target or the register file, and a slot
_COSTS = {"links": 1.0, "register write ports": 0.3, "register read ports": 0.3, "registers": 0.02}
_MOST_FILES = 6
_ROUNDS = 30


@dataclass(eq=False)
class Stay:
    """A value in one register, from the cycle in which it is written to the last in which it is read."""

    place: Place
    file: int
    written: int
    last_read: int
    source: Point | None = None  # None is the result of the net's own node
    register: int = -1


@dataclass
class Net:
    """For each point, what feeds it: a register, or over a link another point or the node's result."""

    points: dict[Point, Stay | Point | None] = field(default_factory=dict)
    stays: list[Stay] = field(default_factory=list)
    resources: list[Resource] = field(default_factory=list)


@dataclass
class Routes:
    nets: dict[int, Net]
    held: list[Stay]
    shortage: str = ""
    """If the routes do not fit: what there is too little of."""
    culprits: set[int] = field(default_factory=set)
    """The nodes at the worst place."""
    crowding: list[int] = field(default_factory=list)
    """The nodes whose values compete for links."""


def route(
    problem: Problem, architecture: Architecture, ii: int, placement: Placement, held: Sequence[int] = ()
) -> Routes:
    """`held` names a node for each register that it reads and that no value may use."""
    return _Router(problem, architecture, ii, placement).run(held)


class _Router:
    def __init__(self, problem: Problem, architecture: Architecture, ii: int, placement: Placement) -> None:
        self.architecture = architecture
        self.ii = ii
        self.placement = placement
        self.files = {place: tile.files[:_MOST_FILES] for place, tile in architecture.tiles.items()}
        self.sinks: dict[int, list[tuple[int, Place, int]]] = defaultdict(list)
        for source, target, distance in problem.edges:
            self.sinks[source].append((placement[target][1] + distance * ii, placement[target][0], target))
        self.usage: Counter[Resource] = Counter()
        self.history: dict[Resource, float] = defaultdict(float)
        self.pressure = 1.0

    def capacity(self, resource: Resource) -> int:
        return self.files[resource[1]][resource[2]] if resource[0] == "registers" else 1

    def run(self, held: Sequence[int]) -> Routes:
        routes = Routes({}, [])
        for k, n in enumerate(held):
            place, time = self.placement[n]
            if not self.files[place]:
                return Routes({}, [], f"registers on tile {place}", {n})
            file = sum(self.placement[other][0] == place for other in held[:k]) % len(self.files[place])
            routes.held.append(Stay(place, file, 0, self.ii))
            self.usage.update([("registers", place, file, slot) for slot in range(self.ii)])
            self.usage["register read ports", place, file, time % self.ii] += 1
        waiting = sorted(self.sinks)
        fewest = 1 << 30
        stale = 0
        for _ in range(_ROUNDS):
            for n in waiting:
                self.usage.subtract(routes.nets[n].resources if n in routes.nets else ())
                routes.nets[n] = net = Net()
                for time, place, target in sorted(self.sinks[n]):
                    if not self._connect(net, self.placement[n], (place, time)):
                        start = self.placement[n][0]
                        return Routes({}, [], f"links from tile {start} that reach {place} in time", {n, target})
            crowded = [resource for resource, used in self.usage.items() if used > self.capacity(resource)]
            crowded = crowded or self._number_registers(routes)
            if not crowded:
                return routes
            for resource in crowded:
                self.history[resource] += 0.5
            self.pressure *= 1.5
            waiting = [n for n, net in routes.nets.items() if not set(crowded).isdisjoint(net.resources)]
            fewest, stale = (len(crowded), 0) if len(crowded) < fewest else (fewest, stale + 1)
            if stale > (8 if fewest < 4 else 3):
                break
        worst = max(crowded, key=self.history.__getitem__)
        routes.shortage = f"{worst[0]} at tile {worst[1]}"
        routes.crowding = [
            n for n in waiting if any(r[0] == "links" and r in crowded for r in routes.nets[n].resources)
        ]
        users = [n for n, net in routes.nets.items() if worst in net.resources]
        routes.culprits = {*users, *(target for n in users for *_, target in self.sinks[n])}
        return routes

    def _connect(self, net: Net, start: Point, goal: Point) -> bool:
        """A* from everywhere that the value already is. A state's file is -1 on the crossbar, and -2 in the unit."""
        ii = self.ii
        usage = self.usage
        history = self.history
        (home, deadline) = goal
        travel = self.architecture.travel
        serial = count()
        pending: list[Any] = []

        def reach(
            cost: float, state: Any, written: int, parent: Any, spent: tuple[Resource, ...], *taken: Resource
        ) -> None:
            hops = travel[state[0]][home]
            left = deadline - state[1]
            if hops <= left and state not in settled:
                for resource in taken:
                    excess = usage.get(resource, 0) + spent.count(resource) + 1 - self.capacity(resource)
                    cost += (
                        _COSTS[resource[0]] + history.get(resource, 0) + (self.pressure * excess if excess > 0 else 0)
                    )
                ports = 0.3 * (state[2] >= 0) + 0.6 * (
                    (left - hops - (state[2] >= 0) * (written + ii - state[1]) + ii - 1) // ii
                )
                estimate = cost + hops + 0.021 * left + max(ports, 0)
                heapq.heappush(pending, (estimate, left, next(serial), cost, state, written, parent, spent + taken))

        settled: dict[Any, Any] = {}
        reach(0, (*start, -2), 0, None, ())
        for point in net.points:
            reach(0, (*point, -1), 0, None, ())
        for stay in net.stays:
            for time in range(stay.written + 1, stay.last_read + 1):
                reach(0, (stay.place, time, stay.file), stay.written, stay, ())
        while pending:
            *_, cost, state, written, parent, spent = heapq.heappop(pending)
            if state in settled:
                continue
            settled[state] = parent
            place, time, file = state
            if state == (*goal, -1):
                self._commit(net, state, settled)
                net.resources += spent
                usage.update(spent)
                return True
            slot = time % ii
            if file >= 0:
                if (place, time) not in net.points:
                    reach(cost, (place, time, -1), 0, state, spent, ("register read ports", place, file, slot))
                if time - written < ii:
                    reach(cost, (place, time + 1, file), written, state, spent, ("registers", place, file, slot))
                continue
            for other, latency in self.architecture.outgoing[place]:
                if (other, time + latency) not in net.points:
                    reach(cost, (other, time + latency, -1), 0, state, spent, ("links", place, other, slot))
            for f in range(len(self.files[place])):
                taken = ("register write ports", place, f, slot), ("registers", place, f, slot)
                reach(cost, (place, time + 1, f), time, state, spent, *taken)
        return False

    def _commit(self, net: Net, end: Any, parents: dict[Any, Any]) -> None:
        path = [end]
        while isinstance(parents[path[-1]], tuple):
            path.append(parents[path[-1]])
        stay = parents[path[-1]]
        for before, (place, time, file) in zip(path[:0:-1], path[-2::-1]):
            source = None if before[2] == -2 else before[:2]
            if file >= 0 and before[2] < 0:
                net.stays.append(stay := Stay(place, file, before[1], time, source))
            elif file >= 0:
                stay.last_read = max(stay.last_read, time)
            else:
                net.points[place, time] = stay if before[2] >= 0 else source

    def _number_registers(self, routes: Routes) -> list[Resource]:
        """Gives each stay a register, longest first. Returns the slots of one that found none."""
        taken: set[tuple[Place, int, int]] = set()
        stays = [*routes.held, *(stay for net in routes.nets.values() for stay in net.stays)]
        for stay in sorted(stays, key=lambda stay: stay.written - stay.last_read):
            slots = [time % self.ii for time in range(stay.written, stay.last_read)]
            registers = [stay.file * FILE_SIZE + k for k in range(self.files[stay.place][stay.file])]
            free = [r for r in registers if taken.isdisjoint((stay.place, r, slot) for slot in slots)]
            if not free:
                return [("registers", stay.place, stay.file, slot) for slot in slots]
            stay.register = free[0]
            taken.update((stay.place, free[0], slot) for slot in slots)
        return []
