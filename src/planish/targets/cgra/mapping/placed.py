"""Placed kernels: a dataflow graph with a tile and a cycle for each node, and its form as JSON data."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from planish.targets.cgra.hardware.architecture import Place
from planish.targets.cgra.hardware.fields import ConfigurationError, field, numbers
from planish.targets.cgra.hardware.limits import Limit
from planish.targets.cgra.hardware.opcodes import Action
from planish.targets.cgra.hardware.operands import Held, is_counter
from planish.targets.cgra.lowering.dataflow import Dataflow, Node, Operand, Use
from planish.targets.cgra.mapping.problem import Placement

_LATEST_CYCLE = 4096


@dataclass
class PlacedKernel:
    """`to_dict` gives the form that proposers answer in, and that accepted kernels are stored in."""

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
                return f"n{x.node}@{x.distance}" if x.distance else f"n{x.node}"
            return x.to_dict() if isinstance(x, Held) else x

        operations = [
            {"name": f"n{n}", **node.action.to_dict(), "operands": list(map(operand, node.operands))}
            | {"tile": list(place), "time": time}
            for n, (node, (place, time)) in enumerate(zip(self.graph.nodes, self.placement))
        ]
        found = {"ii": self.ii, "loops": list(self.graph.loops), "launches": self.graph.launches}
        if self.graph.shared:
            found["shared"] = self.graph.shared
        if self.graph.limits:
            found["limits"] = [limit.to_dict() for limit in self.graph.limits]
        return found | {"operations": operations}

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
        graph.shared = field(data, "shared", int, 0)
        graph.limits = Limit.listed_in(data)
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
