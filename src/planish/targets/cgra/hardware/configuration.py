"""What is loaded into the array: each tile's instructions, for one kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from planish.targets.cgra.hardware.architecture import FILE_SIZE, Architecture, Place
from planish.targets.cgra.hardware.fields import ConfigurationError, field, numbers
from planish.targets.cgra.hardware.limits import Limit, work_of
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
        """The resources of its tile that it takes for a cycle, each with the register that it reads there, if any.

        Several instructions may share a read port, to read one register.
        """
        found: list[tuple[str, str | None]] = [] if self.is_move else [("the unit", None)]
        for operand in self.sources:
            number = register_number(operand)
            if number is not None:
                found.append((f"the read port of register file {number // FILE_SIZE}", operand))
        for operand in self.destinations:
            number = register_number(operand)
            name = f"the link {operand}" if number is None else f"the write port of register file {number // FILE_SIZE}"
            found.append((name, None))
        return found


@dataclass(frozen=True)
class Preload:
    """Before each launch, the controller puts an element into this register."""

    place: Place
    register: str
    held: Held


@dataclass(frozen=True)
class Configuration:
    """The controller counts through `loops`. Each step of the first `launches` of them drains and reloads the array."""

    ii: int
    loops: tuple[int, ...]
    launches: int
    instructions: tuple[Instruction, ...]
    preloads: tuple[Preload, ...] = ()
    shared: int = 0
    """How many of the launch loops are those of the kernel before it. The two take turns in each step of these."""
    limits: tuple[Limit, ...] = ()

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
        launches, iterations = (1, iterations) if self.returns else work_of(self.loops, self.launches, self.limits)
        return (iterations - launches) * self.ii + launches * (self.preload_cycles(architecture) + self.length)

    def by_tile(self) -> dict[Place, dict[int, list[tuple[int, Instruction]]]]:
        """For each tile, row by row, and each slot of the schedule: the instructions there, with their numbers."""

        def position(numbered: tuple[int, Instruction]) -> tuple[int, int, int]:
            _, each = numbered
            x, y = each.place
            return y, x, each.time % self.ii

        found: dict[Place, dict[int, list[tuple[int, Instruction]]]] = {}
        for id, each in sorted(enumerate(self.instructions), key=position):
            slots = found.setdefault(each.place, {})
            slots.setdefault(each.time % self.ii, []).append((id, each))
        return found

    def to_dict(self, architecture: Architecture) -> dict[str, Any]:
        """In the layout of Zeonica's instruction files."""

        def operation(id: int, each: Instruction) -> dict[str, Any]:
            found = each.action.to_dict() | {
                "id": id,
                "time_step": each.time,
                "invalid_iterations": each.time // self.ii,
            }
            for key, operands in (("src_operands", each.sources), ("dst_operands", each.destinations)):
                if operands:
                    found[key] = [{"operand": x, "color": "RED"} for x in operands]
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
        controller = {"loops": list(self.loops), "launches": self.launches, "preloads": preloads}
        if self.shared:
            controller["shared"] = self.shared
        if self.limits:
            controller["limits"] = [limit.to_dict() for limit in self.limits]
        return {"array_config": size | {"compiled_ii": self.ii, "cores": cores}, "controller": controller}

    @classmethod
    def from_dict(cls, data: Any) -> Configuration:
        array = field(data, "array_config", dict)
        controller = field(data, "controller", dict)
        ii = field(array, "compiled_ii", int)
        instructions = []
        for core in field(array, "cores", list):
            for entry in field(core, "entries", list):
                for slot in field(entry, "instructions", list):
                    instructions += [_read_instruction(op, core, slot, ii) for op in field(slot, "operations", list)]
        preloads = tuple(
            Preload(_read_place(entry), field(entry, "register", str), Held.from_dict(entry))
            for entry in field(controller, "preloads", list)
        )
        loops = numbers(controller, "loops")
        launches = field(controller, "launches", int)
        shared = field(controller, "shared", int, 0)
        return cls(ii, loops, launches, tuple(instructions), preloads, shared, Limit.listed_in(controller))


def _read_place(entry: Any) -> Place:
    return field(entry, "column", int), field(entry, "row", int)


def _read_operands(op: Any, key: str) -> tuple[str, ...]:
    return tuple(field(entry, "operand", str) for entry in field(op, key, list, []))


def _read_instruction(op: Any, core: Any, slot: Any, ii: int) -> Instruction:
    sources = _read_operands(op, "src_operands")
    destinations = _read_operands(op, "dst_operands")
    found = Instruction(_read_place(core), field(op, "time_step", int), Action.from_dict(op), sources, destinations)
    stated = field(op, "invalid_iterations", int), field(slot, "index_per_ii", int)
    if ii < 1 or found.time < 0 or divmod(found.time, ii) != stated:
        raise ConfigurationError(f"{found}: its index and invalid iterations do not fit an II of {ii}")
    return found
