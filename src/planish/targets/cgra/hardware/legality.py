"""Checks a configuration against the array without running it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod

from planish.base.dtypes import I64, DType
from planish.ir.imperative.routines import Buffer
from planish.ir.imperative.tasks import Strided
from planish.targets.cgra.hardware.architecture import Architecture, Place, port
from planish.targets.cgra.hardware.configuration import Configuration, Instruction
from planish.targets.cgra.hardware.fields import ConfigurationError
from planish.targets.cgra.hardware.limits import MOST_LIMITED_LAUNCHES
from planish.targets.cgra.hardware.operands import immediate_value, is_counter, is_port, register_number

_ROUTED_OPERANDS = 3


def check_legal(configuration: Configuration, architecture: Architecture, buffers: Mapping[str, Buffer]) -> None:
    """Raises a ConfigurationError for the first broken rule."""
    for fault in _Checker(configuration, architecture, buffers).faults():
        raise ConfigurationError(fault)


def check_sharing(configurations: Sequence[Configuration]) -> None:
    """Raises a ConfigurationError if a kernel claims to share launch loops that the one before it does not have."""
    before: tuple[int, ...] = ()
    for each in configurations:
        own = each.loops[: each.launches]
        if not 0 <= each.shared <= len(own) or own[: each.shared] != before[: each.shared]:
            raise ConfigurationError("'shared' must count launch loops that the kernel before has too")
        before = own


class _Checker:
    def __init__(self, configuration: Configuration, architecture: Architecture, buffers: Mapping[str, Buffer]) -> None:
        self.config = configuration
        self.array = architecture
        self.buffers = buffers
        self.writers: dict[tuple[Place, str], list[Instruction]] = defaultdict(list)
        for each in configuration.instructions:
            for destination in each.destinations:
                self.writers[each.place, destination].append(each)
        self.held = {(p.place, p.register): p.held for p in configuration.preloads}

    def faults(self) -> Iterator[str]:
        yield from self._controller()
        config = self.config
        claimed: dict[tuple[Place, int, str], tuple[Instruction, str | None]] = {}
        for each in config.instructions:
            yield from (f"{each}: {fault}" for fault in self._instruction(each))
            for resource, shared in each.claims():
                key = each.place, each.time % config.ii, resource
                if key in claimed and (shared is None or claimed[key][1] != shared):
                    yield f"{each} and {claimed[key][0]} both use {resource} in one cycle"
                claimed[key] = each, shared
        for each in config.instructions:
            for n, (operand, wanted) in enumerate(zip(each.sources, each.action.operand_types)):
                # A phi reads its second operand only from the second iteration on.
                is_carried = each.action.opcode == "PHI_START" and n == 1
                time = each.time + config.ii if is_carried else each.time
                found = self._type_at(each.place, operand, time, wanted)
                if found is not wanted:
                    yield f"{each}: {operand} holds {found or 'nothing yet'}, where {wanted} is needed"

    def _controller(self) -> Iterator[str]:
        config = self.config
        if not 1 <= config.ii <= self.array.max_ii:
            yield f"II must be from 1 to {self.array.max_ii}, not {config.ii}"
        if min(config.loops, default=1) < 1 or not 0 <= config.launches <= len(config.loops):
            yield "every loop needs a positive extent, and 'launches' must count some of the loops"
        if config.returns and config.loops:
            yield "a kernel ends either by its loops or by RETURN_VOID"
        for limit in config.limits:
            if not 0 <= limit.loop < len(config.loops) or len(limit.strides) != config.launches:
                yield f"a limit needs the number of a loop, and {config.launches} strides"
            if prod(config.loops[: config.launches]) > MOST_LIMITED_LAUNCHES:
                yield f"a kernel with limits may have {MOST_LIMITED_LAUNCHES} launches at most"
            if max(map(abs, (limit.offset, *limit.strides))) >= 1 << 40:
                yield "the offset and the strides of a limit must be below 2^40"
        if len(self.held) < len(config.preloads):
            yield "a register is preloaded twice"
        for (place, register), held in self.held.items():
            if place not in self.array.tiles or not self._has_register(place, register):
                yield f"tile {place} has no register {register} to preload"
            if (place, register) in self.writers:
                yield f"{self.writers[place, register][0]} overwrites the held register {register}"
            if held.buffer not in self.buffers or len(held.strides) != config.launches:
                yield f"a held element needs a buffer of the task, not '{held.buffer}', and {config.launches} strides"
            fetched = Strided(self.buffers[held.buffer], held.offset, config.loops[: config.launches], held.strides)
            if not fetched.is_inside:
                yield f"the element held in {register} of tile {place} lies outside {self.buffers[held.buffer]}"

    def _has_register(self, place: Place, operand: str) -> bool:
        number = register_number(operand)
        return number is not None and operand == f"${number}" and number < self.array.tiles[place].registers

    def _instruction(self, each: Instruction) -> Iterator[str]:
        action = each.action
        tile = self.array.tiles.get(each.place)
        if tile is None:
            yield "there is no such tile"
            return
        if missing := action.units - tile.units:
            yield f"the tile has no unit {' or '.join(sorted(missing))}"
        if len(each.sources) != len(action.operand_types):
            yield f"it takes {len(action.operand_types)} operands, not {len(each.sources)}"
        if sum(not x.startswith("#") and not is_counter(x) for x in each.sources) > _ROUTED_OPERANDS:
            yield f"a unit takes at most {_ROUTED_OPERANDS} operands from links and registers"
        if each.destinations and action.result_type is None:
            yield "it has no result"
        if action.is_load or action.is_store:
            if action.buffer not in self.buffers:
                yield f"there is no buffer '{action.buffer}'; there are {', '.join(self.buffers)}"
            elif self.buffers[action.buffer].dtype is not action.type:
                yield f"its type is {action.type}, but the buffer is {self.buffers[action.buffer]}"
        for operand in each.sources:
            if is_port(operand):
                if (self.array.ports.get((each.place, operand)), each.place) not in self.array.links:
                    yield f"there is no link from {operand}"
            elif operand.startswith("$") and not self._has_register(each.place, operand):
                yield f"there is no register {operand}"
            elif is_counter(operand) and int(operand[1:]) >= len(self.config.loops):
                yield f"there is no counter {operand}"
        for operand in each.destinations:
            if is_port(operand):
                if (each.place, self.array.ports.get((each.place, operand))) not in self.array.links:
                    yield f"there is no link to {operand}"
            elif not self._has_register(each.place, operand):
                yield f"there is no register {operand}"

    def _type_at(self, place: Place, operand: str, time: int, wanted: DType) -> DType | None:
        """What an operand holds in this cycle; the same instruction then feeds it in every later iteration."""
        ii = self.config.ii
        if operand.startswith("#"):
            immediate_value(operand, wanted)
            return wanted
        if is_counter(operand):
            return I64
        if (place, operand) in self.held:
            return self.buffers[self.held[place, operand].buffer].dtype
        if is_port(operand):
            other = self.array.ports[place, operand]
            time -= self.array.links[other, place]
            writers = [w for w in self.writers[other, port(other, place)] if (time - w.time) % ii == 0]
        else:
            time -= 1
            writers = sorted(self.writers[place, operand], key=lambda w: (time - w.time) % ii)
        return writers[0].action.result_type if writers and writers[0].time <= time else None
