"""What is loaded into the array: each tile's instructions, for one kernel."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

from planish.targets.cgra.hardware.architecture import FILE_SIZE, Architecture, Place
from planish.targets.cgra.hardware.fields import ConfigurationError, field, numbers
from planish.targets.cgra.hardware.opcodes import Action
from planish.targets.cgra.hardware.operands import Held, register_number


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
