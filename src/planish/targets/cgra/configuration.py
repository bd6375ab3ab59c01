"""What is loaded into the array: each tile's instructions, for one kernel."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from math import prod
from typing import Any

from planish.targets.cgra.architecture import FILE_SIZE, Architecture, MappingError, Place, port
from planish.targets.cgra.dataflow import Held, Operand, PlacedKernel, Use, is_counter
from planish.targets.cgra.mapping.routing import Net, Point, Stay, route
from planish.targets.cgra.opcodes import Action, ConfigurationError, field, numbers


def register_number(operand: str) -> int | None:
    return int(operand[1:]) if re.fullmatch(r"\$[0-9]{1,6}", operand) else None


def is_port(operand: str) -> bool:
    return not (operand.startswith("#") or is_counter(operand) or register_number(operand) is not None)


@dataclass(frozen=True)
class Instruction:
    """It runs for iteration i in cycle `time` + i * II. An operand is a register ($0), a port, #5 or a counter (i0)."""

    place: Place
    time: int
    action: Action
    sources: tuple[str, ...]
    destinations: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.action.opcode} on tile {self.place} at t={self.time}"

    @property
    def is_move(self) -> bool:
        return self.action.opcode == "DATA_MOV"

    def claims(self) -> list[tuple[str, str | None]]:
        """What it takes of its tile for a cycle. Several instructions may share a read port, to read one register."""
        found: list[tuple[str, str | None]] = [] if self.is_move else [("the unit", None)]
        for operand in self.sources:
            if (number := register_number(operand)) is not None:
                found.append((f"the read port of register file {number // FILE_SIZE}", operand))
        for operand in self.destinations:
            number = register_number(operand)
            name = f"the link {operand}" if number is None else f"the write port of register file {number // FILE_SIZE}"
            found.append((name, None))
        return found


@dataclass(frozen=True)
class Preload:
    place: Place
    register: str
    held: Held


@dataclass(frozen=True)
class Configuration:
    ii: int
    loops: tuple[int, ...]
    launches: int
    instructions: tuple[Instruction, ...]
    preloads: tuple[Preload, ...] = ()

    @property
    def length(self) -> int:
        """The cycles of one iteration."""
        return 1 + max((i.time for i in self.instructions if not i.is_move), default=-1)

    @property
    def returns(self) -> bool:
        return any(i.action.opcode == "RETURN_VOID" for i in self.instructions)

    def preload_cycles(self, architecture: Architecture) -> int:
        """Each memory tile fetches one held element a cycle."""
        return -(-len(self.preloads) // max(len(architecture.memory_tiles), 1))

    def cycles(self, architecture: Architecture, iterations: int = 1) -> int:
        """`iterations` is for a kernel that ends by returning."""
        iterations = iterations if self.returns else prod(self.loops[self.launches :])
        each = self.preload_cycles(architecture) + (iterations - 1) * self.ii + self.length
        return prod(self.loops[: self.launches]) * each

    def by_tile(self) -> dict[Place, dict[int, list[tuple[int, Instruction]]]]:
        found: dict[Place, dict[int, list[tuple[int, Instruction]]]] = {}
        for id, each in sorted(enumerate(self.instructions), key=lambda p: (p[1].place[::-1], p[1].time % self.ii)):
            found.setdefault(each.place, {}).setdefault(each.time % self.ii, []).append((id, each))
        return found

    def to_dict(self, architecture: Architecture) -> dict[str, Any]:
        def operation(id: int, each: Instruction) -> dict[str, Any]:
            found = each.action.to_dict() | {
                "id": id,
                "time_step": each.time,
                "invalid_iterations": each.time // self.ii,
            }
            for key, operands in (("src_operands", each.sources), ("dst_operands", each.destinations)):
                found |= {key: [{"operand": x, "color": "RED"} for x in operands]} if operands else {}
            return found

        cores = []
        for (x, y), slots in self.by_tile().items():
            instructions = [
                {"index_per_ii": n, "operations": [operation(*p) for p in pairs]} for n, pairs in slots.items()
            ]
            entries = [{"entry_id": "entry0", "instructions": instructions}]
            cores.append({"column": x, "row": y, "core_id": str(y * architecture.columns + x), "entries": entries})
        preloads = [
            {"column": p.place[0], "row": p.place[1], "register": p.register} | p.held.to_dict() for p in self.preloads
        ]
        size = {"columns": architecture.columns, "rows": architecture.rows}
        return {
            "array_config": size | {"compiled_ii": self.ii, "cores": cores},
            "controller": {"loops": list(self.loops), "launches": self.launches, "preloads": preloads},
        }

    @classmethod
    def from_dict(cls, data: Any) -> Configuration:
        def place(entry: Any) -> Place:
            return field(entry, "column", int), field(entry, "row", int)

        array = field(data, "array_config", dict)
        controller = field(data, "controller", dict)
        ii = field(array, "compiled_ii", int)
        instructions = []
        for core in field(array, "cores", list):
            for slot in (s for entry in field(core, "entries", list) for s in field(entry, "instructions", list)):
                for op in field(slot, "operations", list):
                    sources, destinations = (
                        tuple(field(x, "operand", str) for x in field(op, key, list, []))
                        for key in ("src_operands", "dst_operands")
                    )
                    each = Instruction(
                        place(core), field(op, "time_step", int), Action.from_dict(op), sources, destinations
                    )
                    stated = field(op, "invalid_iterations", int), field(slot, "index_per_ii", int)
                    if ii < 1 or each.time < 0 or divmod(each.time, ii) != stated:
                        raise ConfigurationError(f"{each}: its index and invalid iterations do not fit an II of {ii}")
                    instructions.append(each)
        preloads = [
            Preload(place(p), field(p, "register", str), Held.from_dict(p)) for p in field(controller, "preloads", list)
        ]
        return cls(
            ii, numbers(controller, "loops"), field(controller, "launches", int), tuple(instructions), tuple(preloads)
        )


def _check_placement(kernel: PlacedKernel, architecture: Architecture) -> None:
    """Says in the kernel's own terms what would otherwise surface as a failed route."""
    if not 1 <= kernel.ii <= architecture.max_ii:
        raise ConfigurationError(f"II must be from 1 to {architecture.max_ii}, not {kernel.ii}")
    names = [f"{node.action.opcode} on tile {p} at t={t}" for node, (p, t) in zip(kernel.graph.nodes, kernel.placement)]
    slots: dict[tuple[Place, int], int] = {}
    for n, (place, time) in enumerate(kernel.placement):
        if place not in architecture.tiles:
            raise ConfigurationError(f"{names[n]}: {architecture.name} has no such tile")
        if slots.setdefault((place, time % kernel.ii), n) != n:
            raise ConfigurationError(
                f"{names[n]} needs the unit in the same cycle as {names[slots[place, time % kernel.ii]]}"
            )
    for source, target, distance in kernel.graph.problem().edges:
        (here, start) = kernel.placement[source]
        (there, end) = kernel.placement[target]
        if end + distance * kernel.ii < start + architecture.delay(here, there):
            raise ConfigurationError(f"the result of {names[source]} cannot reach {names[target]} in time")


def configure(kernel: PlacedKernel, architecture: Architecture) -> Configuration:
    """Routes a placed kernel, and writes the moves that carry its values."""
    _check_placement(kernel, architecture)
    graph = kernel.graph
    ii = kernel.ii
    held = [(n, x) for n, node in enumerate(graph.nodes) for x in dict.fromkeys(node.operands) if isinstance(x, Held)]
    routes = route(graph.problem(), architecture, ii, kernel.placement, [n for n, _ in held])
    if routes.shortage:
        raise MappingError(f"the kernel cannot be routed on {architecture.name}: too few {routes.shortage}")
    registers = {key: f"${stay.register}" for key, stay in zip(held, routes.held)}

    def arrival(n: int, point: Point) -> str:
        feed = routes.nets[n].points[point]
        return f"${feed.register}" if isinstance(feed, Stay) else port(point[0], (feed or kernel.placement[n])[0])

    def source(n: int, x: Operand) -> str:
        place, time = kernel.placement[n]
        if isinstance(x, Use):
            return arrival(x.node, (place, time + x.distance * ii))
        return registers[n, x] if isinstance(x, Held) else x

    instructions = []
    for n, (node, (place, time)) in enumerate(zip(graph.nodes, kernel.placement)):
        net = routes.nets.get(n, Net())
        sent: dict[Point | None, list[str]] = defaultdict(list)
        for stay in net.stays:
            sent[stay.source].append(f"${stay.register}")
        for (there, _), feed in net.points.items():
            if not isinstance(feed, Stay):
                sent[feed].append(port(feed[0] if feed else place, there))
        sources = tuple(source(n, x) for x in node.operands)
        instructions.append(Instruction(place, time, node.action, sources, tuple(sent[None])))
        move = Action("DATA_MOV", node.action.result_type or node.action.type)
        instructions += [Instruction(*at, move, (arrival(n, at),), tuple(to)) for at, to in sent.items() if at]
    preloads = tuple(Preload(kernel.placement[n][0], register, x) for (n, x), register in registers.items())
    return Configuration(ii, graph.loops, graph.launches, tuple(instructions), preloads)
