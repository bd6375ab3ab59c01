"""Routes values through links and registers by negotiation: nets that share a resource pay more for it each round.

In each cycle a tile's crossbar joins what arrives on links, and what is read from registers, to the unit, to links and
to registers. A register keeps a value for at most II cycles, since the next iteration then overwrites it.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import Any, NamedTuple

from planish.targets.cgra.hardware.architecture import FILE_SIZE, Architecture, Place
from planish.targets.cgra.mapping.problem import Placement, Problem

Point = tuple[Place, int]  # a value on a tile's crossbar in one cycle
Resource = tuple[str, Place, Any, int]  # a kind, a tile, the link's target or the register file, and a slot
_State = tuple[Place, int, int]  # where a value is in a cycle: in a register file, or at one of these two
_CROSSBAR = -1
_UNIT = -2
_COSTS = {"links": 1.0, "register write ports": 0.3, "register read ports": 0.3, "registers": 0.02}
_MOST_FILES = 6
_ROUNDS = 30


class _Sink(NamedTuple):
    """Where and when a node needs a value."""

    time: int
    place: Place
    node: int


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
    """The net of each node whose value is used, and the register of each held element."""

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
        self.sinks: dict[int, list[_Sink]] = defaultdict(list)
        for source, target, distance in problem.edges:
            place, time = placement[target]
            self.sinks[source].append(_Sink(time + distance * ii, place, target))
        self.usage: Counter[Resource] = Counter()
        self.history: dict[Resource, float] = defaultdict(float)
        self.pressure = 1.0

    def capacity(self, resource: Resource) -> int:
        kind, place, file, _ = resource
        return self.files[place][file] if kind == "registers" else 1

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
                if n in routes.nets:
                    self.usage.subtract(routes.nets[n].resources)
                net = Net()
                routes.nets[n] = net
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
            stale += 1
            if len(crowded) < fewest:
                fewest = len(crowded)
                stale = 0
            if stale > (8 if fewest < 4 else 3):
                break
        self._blame(routes, crowded, waiting)
        return routes

    def _blame(self, routes: Routes, crowded: list[Resource], involved: list[int]) -> None:
        """Notes in `routes` what is short, and which nodes could make room by moving."""
        worst = max(crowded, key=self.history.__getitem__)
        kind, place, _, _ = worst
        routes.shortage = f"{kind} at tile {place}"
        links = {resource for resource in crowded if resource[0] == "links"}
        routes.crowding = [n for n in involved if not links.isdisjoint(routes.nets[n].resources)]
        users = [n for n, net in routes.nets.items() if worst in net.resources]
        routes.culprits = {*users, *(sink.node for n in users for sink in self.sinks[n])}

    def _connect(self, net: Net, start: Point, goal: Point) -> bool:
        """Extends the net to a goal, by A* from everywhere that the value already is. False if there is no way."""
        ii = self.ii
        usage = self.usage
        history = self.history
        home, deadline = goal
        travel_from = self.architecture.travel_from
        serial = count()
        pending: list[Any] = []
        settled: dict[_State, _State | Stay | None] = {}  # how each was reached

        def reach(
            cost: float, state: _State, written: int, parent: Any, spent: tuple[Resource, ...], *taken: Resource
        ) -> None:
            """Queues a state. The path to its parent has `spent` some resources, and this step has `taken` more."""
            place, time, file = state
            hops = travel_from(place)[home]
            left = deadline - time
            if hops > left or state in settled:
                return
            for resource in taken:
                excess = usage.get(resource, 0) + spent.count(resource) + 1 - self.capacity(resource)
                cost += _COSTS[resource[0]] + history.get(resource, 0) + self.pressure * max(excess, 0)
            # The cycles not spent on links are spent in registers, at a write and a read for every II of them.
            waiting = left - hops
            ports = 0.0
            if file >= 0:
                waiting -= written + ii - time
                ports = 0.3
            ports += 0.6 * ((waiting + ii - 1) // ii)
            estimate = cost + hops + 0.021 * left + max(ports, 0)
            heapq.heappush(pending, (estimate, left, next(serial), cost, state, written, parent, spent + taken))

        reach(0, (*start, _UNIT), 0, None, ())
        for point in net.points:
            reach(0, (*point, _CROSSBAR), 0, None, ())
        for stay in net.stays:
            for time in range(stay.written + 1, stay.last_read + 1):
                reach(0, (stay.place, time, stay.file), stay.written, stay, ())
        while pending:
            *_, cost, state, written, parent, spent = heapq.heappop(pending)
            if state in settled:
                continue
            settled[state] = parent
            place, time, file = state
            if state == (*goal, _CROSSBAR):
                self._commit(net, state, settled)
                net.resources += spent
                usage.update(spent)
                return True
            slot = time % ii
            if file >= 0:
                if (place, time) not in net.points:
                    reach(cost, (place, time, _CROSSBAR), 0, state, spent, ("register read ports", place, file, slot))
                if time - written < ii:
                    reach(cost, (place, time + 1, file), written, state, spent, ("registers", place, file, slot))
                continue
            for other, latency in self.architecture.outgoing[place]:
                if (other, time + latency) not in net.points:
                    reach(cost, (other, time + latency, _CROSSBAR), 0, state, spent, ("links", place, other, slot))
            for f in range(len(self.files[place])):
                taken = ("register write ports", place, f, slot), ("registers", place, f, slot)
                reach(cost, (place, time + 1, f), time, state, spent, *taken)
        return False

    def _commit(self, net: Net, end: _State, parents: dict[_State, Any]) -> None:
        """Adds the path that leads to `end` to the net."""
        path = [end]
        while isinstance(parents[path[-1]], tuple):
            path.append(parents[path[-1]])
        path.reverse()
        stay = parents[path[0]]  # if the path starts in a register that the net already has
        for (place_before, time_before, file_before), (place, time, file) in pairwise(path):
            source = None if file_before == _UNIT else (place_before, time_before)
            if file >= 0 and file_before < 0:
                stay = Stay(place, file, time_before, time, source)
                net.stays.append(stay)
            elif file >= 0:
                stay.last_read = max(stay.last_read, time)
            else:
                net.points[place, time] = stay if file_before >= 0 else source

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
