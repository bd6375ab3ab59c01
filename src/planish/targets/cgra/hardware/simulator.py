"""Runs a configuration cycle by cycle. It knows nothing of the program that the configuration came from.

A value whose predicate is false is None. It passes through most ops, and a load or store that gets it does nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from math import inf, prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from planish.base.errors import InputError
from planish.operators.primitives.indexing import OUT_OF_RANGE
from planish.targets.cgra.hardware.architecture import Architecture, Place, port
from planish.targets.cgra.hardware.configuration import Configuration, Instruction
from planish.targets.cgra.hardware.fields import ConfigurationError
from planish.targets.cgra.hardware.limits import extents_in
from planish.targets.cgra.hardware.operands import immediate_value, is_counter, is_port, register_number
from planish.targets.cgra.hardware.units import arithmetic, unit_function

Memory = Mapping[str, list[Any]]
Reader = Callable[[int], Any]  # an operand's value, given the iteration


class _Decoded(NamedTuple):
    """An instruction, ready to run."""

    id: int
    stage: int  # of the pipeline: how many times the schedule repeats before it first runs
    execute: Reader
    registers: list[tuple[Place, str]]
    links: list[tuple[tuple[Place, str], int]]  # the port where its result arrives, and the latency


class OutOfRangeError(InputError):
    """A load or a store left its buffer."""


def simulate(configuration: Configuration, architecture: Architecture, memory: Memory, limit: float = inf) -> int:
    """Changes `memory`, and gives the cycles taken. Raises TimeoutError once they pass `limit`."""
    return simulate_in_turn([configuration], architecture, memory, limit)


def simulate_in_turn(
    configurations: Sequence[Configuration], architecture: Architecture, memory: Memory, limit: float = inf
) -> int:
    """As `simulate`, for kernels that run one after another, and that may share launch loops."""
    cycles = 0
    with np.errstate(all="ignore"):
        for machine, launch in _launches([_Machine(each, architecture, memory) for each in configurations], ()):
            cycles += machine.run(launch, limit - cycles)
    return cycles


def _launches(machines: list[_Machine], outer: tuple[int, ...]) -> Iterator[tuple[_Machine, tuple[int, ...]]]:
    """Each launch with its counters, in the controller's order. These kernels all share the loops of `outer`."""
    depth = len(outer)
    starts = [n for n, machine in enumerate(machines) if n == 0 or machine.config.shared <= depth]
    for start, stop in pairwise([*starts, len(machines)]):
        first = machines[start]
        if stop - start > 1:
            for step in range(first.config.loops[depth]):
                yield from _launches(machines[start:stop], (*outer, step))
        else:
            for own in product(*map(range, first.config.loops[depth : first.config.launches])):
                yield first, outer + own


class _Machine:
    def __init__(self, config: Configuration, architecture: Architecture, memory: Memory) -> None:
        self.config = config
        self.array = architecture
        self.memory = memory
        self.registers: dict[Any, Any] = {}
        self.arrived: dict[Any, Any] = {}
        self.stores: dict[tuple[str, int], Any] = {}
        self.launch: tuple[int, ...] = ()
        self.counters: list[tuple[int, int]] = []
        """For each loop inside this launch: the iterations in one of its steps, and its extent."""
        self.iterations: float = 0
        self.slots: dict[int, list[_Decoded]] = defaultdict(list)
        self.checked: set[tuple[int, ...]] = set()
        if not 1 <= config.ii <= architecture.max_ii:
            raise ConfigurationError(f"the array cannot hold {config.ii} instructions for each tile")
        for id, each in enumerate(config.instructions):
            self.slots[each.time % config.ii].append(self.decode(id, each))

    def run(self, launch: tuple[int, ...], limit: float) -> int:
        """One launch: loads the held registers, and then runs until the array has drained."""
        extents, iterations = extents_in(launch, self.config.loops, self.config.limits)
        if not iterations:
            return 0
        self.launch = launch
        self.counters = [(int(prod(extents[d + 1 :])), int(extent)) for d, extent in enumerate(extents)]
        self.iterations = inf if self.config.returns else int(iterations)
        self.registers.clear()
        for each in self.config.preloads:
            offset = each.held.offset + sum(map(mul, each.held.strides, launch))
            self.registers[each.place, each.register] = self.element(each.held.buffer, offset)
        cycles = self.config.preload_cycles(self.array)
        return cycles + self.run_launch(limit - cycles)

    def run_launch(self, limit: float) -> int:
        config = self.config
        ii = self.config.ii
        length = self.config.length
        travelling: dict[int, dict[Any, Any]] = defaultdict(dict)
        cycle = 0
        while cycle < (self.iterations - 1) * ii + length:
            if cycle >= limit:
                raise TimeoutError
            self.arrived = travelling.pop(cycle, {})
            lap, slot = divmod(cycle, ii)
            active = [entry for entry in self.slots[slot] if 0 <= lap - entry.stage < self.iterations]
            self.enforce_sharing(tuple([entry.id for entry in active]), cycle)
            written = []
            for id, stage, execute, registers, links in active:
                try:
                    value = execute(lap - stage)
                except KeyError as error:
                    each = config.instructions[id]
                    raise ConfigurationError(
                        f"cycle {cycle}: {each} reads {error.args[0][1]}, which holds nothing"
                    ) from None
                except TypeError:
                    raise ConfigurationError(
                        f"cycle {cycle}: {config.instructions[id]} got the wrong operands"
                    ) from None
                for register in registers:
                    written.append((register, value))
                for arrival, latency in links:
                    travelling[cycle + latency][arrival] = value
            self.registers.update(written)
            for (buffer, offset), value in self.stores.items():
                self.memory[buffer][offset] = value
            self.stores.clear()
            cycle += 1
        return cycle

    def enforce_sharing(self, active: tuple[int, ...], cycle: int) -> None:
        if active in self.checked:
            return
        self.checked.add(active)
        taken: dict[tuple[Place, str], str | None] = {}
        for id in active:
            each = self.config.instructions[id]
            for resource, register in each.claims():
                key = each.place, resource
                if key in taken and (register is None or taken[key] != register):
                    raise ConfigurationError(f"cycle {cycle}: {resource} of tile {each.place} is used twice")
                taken[key] = register

    def element(self, buffer: str, offset: int) -> Any:
        if buffer not in self.memory:
            raise ConfigurationError(f"there is no buffer '{buffer}'")
        if not 0 <= offset < len(self.memory[buffer]):
            raise OutOfRangeError(f"{OUT_OF_RANGE.format(offset, len(self.memory[buffer]))}, in {buffer}")
        return self.memory[buffer][offset]

    def decode(self, id: int, each: Instruction) -> _Decoded:
        tile = self.array.tiles.get(each.place)
        types = each.action.operand_types
        if tile is None or not each.action.units <= tile.units:
            raise ConfigurationError(f"{each}: there is no such unit")
        if len(types) != len(each.sources):
            raise ConfigurationError(f"{each}: it takes {len(types)} operands")
        registers = []
        links = []
        for operand in each.destinations:
            number = register_number(operand)
            other = self.array.ports.get((each.place, operand))
            if number is not None and number < tile.registers:
                registers.append((each.place, operand))
            elif other and (each.place, other) in self.array.links:
                entrance = other, port(other, each.place)
                links.append((entrance, self.array.links[each.place, other]))
            else:
                raise ConfigurationError(f"{each}: there is no register or link {operand}")
        readers = [self.reader(each, operand, dtype) for operand, dtype in zip(each.sources, types)]
        return _Decoded(id, each.time // self.config.ii, self.behaviour(each, readers), registers, links)

    def reader(self, each: Instruction, operand: str, dtype: Any) -> Reader:
        key = (each.place, operand)
        loops = self.config.loops
        if operand.startswith("#"):
            value = immediate_value(operand, dtype)
            return lambda i: value
        if is_counter(operand) and int(operand[1:]) < len(loops):
            depth = int(operand[1:])
            if depth < self.config.launches:
                return lambda i: self.launch[depth]
            inner = depth - self.config.launches
            return lambda i: i // self.counters[inner][0] % self.counters[inner][1]
        if is_port(operand):
            return lambda i: self.arrived[key]
        return lambda i: self.registers[key]

    def behaviour(self, each: Instruction, readers: list[Reader]) -> Reader:
        """What an instruction does in an iteration, and the value that it gives."""
        action = each.action
        period = action.period or 1 << 62

        def phi(i: int) -> Any:
            initial, carried = readers
            return carried(i) if i % period else initial(i)

        def select(i: int) -> Any:
            condition, chosen, other = (read(i) for read in readers)
            if condition is None:
                return None
            return chosen if condition else other

        def finish(i: int) -> None:
            if readers[0](i):
                self.iterations = min(self.iterations, i + 1)

        special = {"COUNTER": lambda i: i % period, "PHI_START": phi, "SEL": select, "RETURN_VOID": finish}
        if action.opcode in special:
            return special[action.opcode]
        if each.is_move:
            return readers[0]
        function = self.memory_access(each) if action.is_load or action.is_store else unit_function(action)

        def compute(i: int) -> Any:
            operands = [read(i) for read in readers]
            return None if None in operands else function(*operands)

        return compute

    def memory_access(self, each: Instruction) -> Callable[..., Any]:
        """A load or a store, as a function of its operands. A store takes effect when the cycle ends."""
        action = each.action
        add = arithmetic("add", action.type) if action.opcode in ("STORE_ADD", "STORE_FADD") else None

        def load(*index: int) -> Any:
            return self.element(action.buffer, action.offset + sum(map(mul, action.strides, index)))

        def store(value: Any, *index: int) -> None:
            offset = action.offset + sum(map(mul, action.strides, index))
            old = self.element(action.buffer, offset)
            if (action.buffer, offset) in self.stores:
                raise ConfigurationError(f"{each}: {action.buffer}[{offset}] is stored twice in one cycle")
            self.stores[action.buffer, offset] = add(old, value) if add else value

        return load if action.is_load else store
