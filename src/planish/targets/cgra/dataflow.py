"""Dataflow graphs: what one iteration of a kernel does. With a tile and a cycle for each node, a placed kernel."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from planish.targets.cgra.architecture import Place
from planish.targets.cgra.mapping.problem import Edge, Order, Placement, Problem
from planish.targets.cgra.opcodes import Action, ConfigurationError, field, numbers

_LATEST_CYCLE = 4096


@dataclass(frozen=True)
class Use:
    """The result of a node, from `distance` iterations before."""

    node: int
    distance: int = 0


@dataclass(frozen=True)
class Held:
    """An element that the controller puts in a register before each launch. There is a stride for each launch loop."""

    buffer: str
    offset: int
    strides: tuple[int, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"hold": self.buffer, "offset": self.offset, "strides": list(self.strides)}

    @classmethod
    def from_dict(cls, data: Any) -> Held:
        return cls(field(data, "hold", str), field(data, "offset", int, 0), numbers(data, "strides", []))


Operand = Use | Held | str  # a constant such as #5, or one of the controller's counters, such as i0


def is_counter(text: str) -> bool:
    return re.fullmatch(r"i[0-9]{1,3}", text) is not None


@dataclass
class Node:
    action: Action
    operands: list[Operand]


@dataclass
class Dataflow:
    """The controller counts through `loops`. Each step of the first `launches` of them waits for the array to drain.

    A graph with a RETURN_VOID has no loops, and repeats until that op gets a true operand.
    """

    nodes: list[Node]
    loops: tuple[int, ...] = ()
    launches: int = 0
    orders: tuple[Order, ...] = ()

    def problem(self) -> Problem:
        uses = [(x, n) for n, node in enumerate(self.nodes) for x in node.operands if isinstance(x, Use)]
        edges = dict.fromkeys(Edge(use.node, n, use.distance) for use, n in uses)
        return Problem([node.action.units for node in self.nodes], list(edges), list(self.orders))


@dataclass
class PlacedKernel:
    graph: Dataflow
    ii: int
    placement: Placement

    def renamed(self, rename: Callable[[str], str]) -> PlacedKernel:
        """The same kernel on other buffers."""
        nodes = [
            Node(
                replace(node.action, buffer=node.action.buffer and rename(node.action.buffer)),
                [replace(x, buffer=rename(x.buffer)) if isinstance(x, Held) else x for x in node.operands],
            )
            for node in self.graph.nodes
        ]
        return replace(self, graph=replace(self.graph, nodes=nodes))

    def to_dict(self) -> dict[str, Any]:
        def operand(x: Operand) -> Any:
            if isinstance(x, Use):
                return f"n{x.node}" + f"@{x.distance}" * bool(x.distance)
            return x.to_dict() if isinstance(x, Held) else x

        operations = [
            {"name": f"n{n}", **node.action.to_dict(), "operands": list(map(operand, node.operands))}
            | {"tile": list(place), "time": time}
            for n, (node, (place, time)) in enumerate(zip(self.graph.nodes, self.placement))
        ]
        return {
            "ii": self.ii,
            "loops": list(self.graph.loops),
            "launches": self.graph.launches,
            "operations": operations,
        }

    @classmethod
    def from_dict(cls, data: Any) -> PlacedKernel:
        entries = field(data, "operations", list)
        names = [field(entry, "name", str, f"n{n}") for n, entry in enumerate(entries)]
        if len(set(names)) < len(names) or any(map(is_counter, names)):
            raise ConfigurationError("the names of operations must differ from each other, and from i0, i1, ...")
        nodes: list[Node] = []
        placement: list[tuple[Place, int]] = []
        for name, entry in zip(names, entries):
            try:
                operands = [_operand(x, names) for x in field(entry, "operands", list, [])]
                nodes.append(Node(Action.from_dict(entry), operands))
                tile = numbers(entry, "tile")
                time = field(entry, "time", int)
                if len(tile) != 2 or not 0 <= time <= _LATEST_CYCLE:
                    raise ConfigurationError(f"'tile' must be [x, y], and 'time' from 0 to {_LATEST_CYCLE}")
                placement.append(((tile[0], tile[1]), time))
            except ConfigurationError as error:
                raise ConfigurationError(f"operation '{name}': {error}") from None
        graph = Dataflow(nodes, numbers(data, "loops", []), field(data, "launches", int, 0))
        return cls(graph, field(data, "ii", int), placement)


def _operand(data: Any, names: list[str]) -> Operand:
    if type(data) in (int, float):
        return f"#{data}"
    if not isinstance(data, str):
        return Held.from_dict(data)
    if data.startswith("#") or is_counter(data):
        return data
    name, _, distance = data.partition("@")
    if name not in names or not re.fullmatch("[0-9]?", distance):
        raise ConfigurationError(f"the operand '{data}' is no constant (#5), counter (i0) or operation (name, name@1)")
    return Use(names.index(name), int(distance or 0))
