"""Runs a command graph: computes its sizes, gives its tensors buffers, and hands batches of launches to a queue."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from planish.base.dtypes import DTYPES, Array
from planish.base.errors import InputError
from planish.ir.checks import refusal
from planish.targets.gpu import commands
from planish.targets.gpu.commands import INDEX_LIMIT, MOST_LAUNCHES, Command, CommandGraph, Control, GateTest

Place = tuple[Any, int]  # a buffer of the queue's, and an offset in bytes

_ALIGNMENT = 256
_FIRST_CHUNK = 16
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda a, b: a // max(b, 1),
    "%": lambda a, b: a % max(b, 1),
    "min": min,
    "max": max,
}


@dataclass(slots=True)
class Dispatch:
    id: int
    kernel: int
    operands: list[Place]
    arguments: list[int]
    first_group: int
    groups: int
    indirect: Place | None = None
    """Where a gate has written (groups, 1, 1), or zeros."""


class Queue(Protocol):
    """A device. Everything happens in the order of the calls, and a buffer has a `size`."""

    max_groups: int
    max_bytes: int
    max_steps: int | None
    """The loop iterations after which this device's threads silently stop."""

    def allocate(self, size: int) -> Any: ...

    def write(self, buffer: Any, data: Array) -> None: ...

    def copy(self, target: Any, source: Any) -> None:
        """The whole source, to the start of the target."""

    def submit(self, batch: list[Dispatch]) -> None: ...

    def read(self, ranges: Sequence[tuple[Place, int]]) -> list[Array]:
        """Waits once, and gives so many bytes from each place, in arrays that share memory with nothing."""


@dataclass
class Frame:
    """The memory of one call at a time, which the next one reuses."""

    slots: dict[Any, Any] = field(default_factory=dict)


class _SkippedError(Exception):
    """A read has shown that the region at this depth does not run, so that there is no need to encode the rest."""

    def __init__(self, depth: int) -> None:
        self.depth = depth


class Walk:
    """One call: `upload` its inputs, `run` the graph's commands, and `download` its outputs."""

    def __init__(
        self, graph: CommandGraph, queue: Queue, frame: Frame, constants: dict[int, Place], symbols: dict[str, int]
    ) -> None:
        self.graph = graph
        self.queue = queue
        self.slots = frame.slots
        self.symbols = symbols
        self.places = dict(constants)
        self._values: dict[int, int] = {}
        self._batch: list[Dispatch] = []
        self._counts: list[int] = []
        self._regions: list[int] = []  # the id of each open gate
        self._gate: Dispatch | None = None  # the one that serves the next launch
        self._control = np.zeros(Control.GATES + 2 * graph.depth, np.int32)
        self.places[commands.CONTROL_TENSOR] = self._slot("control", self._control.nbytes), 0
        if graph.has_checks:
            queue.write(self.slots["control"], self._control)

    def upload(self, number: int, array: Array) -> None:
        port = self.graph.inputs[number]
        self.places[port.tensor] = self._slot(port.name + " input", array.nbytes, f"the input '{port.name}'"), 0
        self.queue.write(self.places[port.tensor][0], array)

    def shape(self, port: commands.Port) -> tuple[int, ...]:
        return tuple(map(self.size, port.shape))

    def download(self) -> list[Array]:
        outputs = [(port, self.shape(port), DTYPES[port.dtype].numpy) for port in self.graph.outputs]
        found = self.read([(self.places[port.tensor], math.prod(shape) * t.itemsize) for port, shape, t in outputs])
        return [data.view(dtype).reshape(shape) for data, (_, shape, dtype) in zip(found, outputs)]

    def take_outputs(self) -> list[Any]:
        """Their buffers, which no later call reuses."""
        if self.graph.has_checks:
            self.read([])
        else:
            self.flush()
        taken = [self.places[port.tensor][0] for port in self.graph.outputs]
        for slot in [slot for slot, buffer in self.slots.items() if any(buffer is output for output in taken)]:
            del self.slots[slot]
        return taken

    def size(self, number: int) -> int:
        value = self._values.get(number)
        if value is None:
            kind, *parts = self.graph.sizes[number]
            if kind in _OPERATORS:
                value = _OPERATORS[kind](self.size(parts[0]), self.size(parts[1]))
            else:
                value = parts[0] if kind == "number" else self.symbols[parts[0]]
            self._values[number] = value
        return value

    def _set(self, values: dict[str, int]) -> None:
        self.symbols.update(values)
        self._values.clear()

    # The queue

    def _slot(self, slot: Any, size: int, place: str = "", *, keep: bool = False) -> Any:
        old = self.slots.get(slot)
        if old is None or old.size < size:
            most = min(self.queue.max_bytes, INDEX_LIMIT)
            if size > most:
                needed = f"needs {size / 2**20:,.0f} MiB in one buffer"
                raise InputError(f"{place}: {needed}, and this device binds at most {most >> 20:,} MiB")
            wanted = 2 * size if keep else size  # what is kept grows again, and is copied each time
            self.slots[slot] = self.queue.allocate(min(math.ceil(max(wanted, 1) / _ALIGNMENT) * _ALIGNMENT, most))
            if keep and old is not None:
                self.flush()
                self.queue.copy(self.slots[slot], old)
        return self.slots[slot]

    def flush(self) -> None:
        if self._counts:
            self.queue.write(self.slots["counts"], np.array(self._counts, np.int32))
        if self._batch:
            self.queue.submit(self._batch)
        self._batch = []
        self._counts = []
        self._gate = None

    def read(self, ranges: list[tuple[Place, int]]) -> list[Array]:
        """Also learns whether an index was bad, and whether the open regions run."""
        self.flush()
        if not self.graph.has_checks and not self.graph.depth:
            return self.queue.read(ranges)
        *found, control = self.queue.read([*ranges, (self.places[commands.CONTROL_TENSOR], self._control.nbytes)])
        self._control = words = control.view(np.int32)
        if self.graph.has_checks and words[Control.FAILED]:
            computes = (c for c in commands.all_commands(self.graph.commands) if isinstance(c, commands.Compute))
            place = next(c for c in computes if c.id == words[Control.COMMAND]).places[words[Control.CHECK] + 1]
            index = words[Control.INDEX : Control.INDEX + 2].view(np.int64)[0]
            raise _BadIndexError(
                f"{place}: index {index} is out of range for an axis of {words[Control.EXTENT]} elements"
            )
        for depth in range(len(self._regions)):
            if not words[Control.GATES + 2 * depth]:
                raise _SkippedError(depth)
        return found

    # Commands

    def run(self, body: list[Command]) -> None:
        for command in body:
            _HANDLERS[type(command)](self, command)

    def _check(self, c: commands.Check) -> None:
        if self.size(c.condition) < 0:
            raise refusal(c.place, c.message, [*map(self.size, c.shown)], c.broadcasting)

    def _allocate(self, c: commands.Allocate) -> None:
        self.places[c.tensor] = self._slot(c.slot, self.size(c.bytes), c.place, keep=c.keep), 0

    def _view(self, c: commands.View) -> None:
        buffer, offset = self.places[c.base]
        self.places[c.tensor] = buffer, offset + self.size(c.offset)

    def _swap(self, c: commands.Swap) -> None:
        first, second = c.slots
        self.slots[first], self.slots[second] = self.slots.get(second), self.slots.get(first)

    def _bind(self, c: commands.Bind) -> None:
        self._set({name: self.size(value) for name, value in c.values.items()})

    def _read(self, c: commands.Read) -> None:
        self._set({c.symbol: int(self.read([(self.places[c.tensor], 8)])[0].view(np.int64)[0])})

    def _choose(self, c: commands.Choose) -> None:
        self.run(c.bodies[0] if self.size(c.condition) else c.bodies[1])

    def _compute(self, c: commands.Compute) -> None:
        groups = self.size(c.groups)
        kernel = self.graph.kernels[c.kernel]
        if groups <= 0:
            return
        arguments = [*map(self.size, c.arguments)]
        for value in (groups * kernel.threads, *arguments):
            if not -INDEX_LIMIT <= value < INDEX_LIMIT:
                raise InputError(f"{c.places[0]}: the size {value} does not fit in the 32 bits of a GPU's indices")
        if self.queue.max_steps and self.size(c.steps) > self.queue.max_steps:
            steps = self.size(c.steps)
            most = f"this software adapter stops after {self.queue.max_steps:,}"
            raise InputError(f"{c.places[0]}: a thread would make {steps:,} loop iterations, and {most}")
        operands = [self.places[t] for t in c.operands]
        most_groups = 1 if kernel.in_order else self.queue.max_groups
        for first in range(0, groups, most_groups):
            if len(self._batch) >= MOST_LAUNCHES:
                self.flush()
            dispatch = Dispatch(c.id, c.kernel, operands, arguments, first, min(most_groups, groups - first))
            if self._regions:
                gate = self._gate or self._add_gate(GateTest.AGAIN)
                gate.arguments[-1] += 1
                dispatch.indirect = self.slots["indirect"], 12 * len(self._counts)
                self._counts.append(dispatch.groups)
            self._batch.append(dispatch)

    # Control flow

    def _add_gate(self, test: GateTest, iteration: int = 0, flag: Place | None = None, flag_bytes: int = 0) -> Dispatch:
        """It serves the launches that follow it directly. Its last argument counts them."""
        assert self.graph.gate is not None
        counts = (self._slot("counts", 4 * MOST_LAUNCHES), 0)
        indirect = (self._slot("indirect", 12 * MOST_LAUNCHES), 0)
        operands = [self.places[commands.CONTROL_TENSOR], flag or counts, counts, indirect]
        arguments = [test, len(self._regions) - 1, iteration % INDEX_LIMIT, flag_bytes, len(self._counts), 0]
        self._gate = Dispatch(self._regions[-1], self.graph.gate, operands, arguments, 0, 1)
        self._batch.append(self._gate)
        return self._gate

    @contextmanager
    def _region(self, id: int) -> Iterator[None]:
        """An error counts only once the device has said that the region runs."""
        depth = len(self._regions)
        self._regions.append(id)
        try:
            try:
                yield
            except InputError as error:
                if not isinstance(error, _BadIndexError):
                    self.read([])
                raise
        except _SkippedError as skipped:
            if skipped.depth < depth:
                raise
        finally:
            del self._regions[depth:]
            self._gate = None

    def _branch(self, c: commands.Branch) -> None:
        with self._region(c.id):
            self._add_gate(GateTest.FLAG, 0, self.places[c.flag], 8)
            self.run(c.bodies[0])
        with self._region(c.id):
            self._add_gate(GateTest.ODD, 1)
            self.run(c.bodies[1])

    def _repeat(self, c: commands.Repeat) -> None:
        limit = self.size(c.limit)
        iteration = 0
        self._set({c.iteration: 0})
        if c.gated:
            return self._gated_loop(c, limit)
        while iteration < limit and (c.flag is None or self.read([(self.places[c.flag], 1)])[0][0]):
            self.run(c.body)
            iteration += 1
            self._set({c.iteration: iteration})

    def _gated_loop(self, c: commands.Repeat, limit: int) -> None:
        """A loop that fits in one submission is never read. A longer one is, after chunks that double in length."""
        assert c.flag is not None
        if limit <= 0:
            return
        longest = max(MOST_LAUNCHES // c.launches, 1)
        chunk = limit if limit <= longest else min(_FIRST_CHUNK, longest)
        iteration = 0
        next_read = chunk
        count_word = Control.GATES + 2 * len(self._regions) + 1
        with self._region(c.id):
            while iteration < limit:
                self._add_gate(GateTest.FLAG, iteration, self.places[c.flag], 1)
                if iteration == next_read:
                    self.read([])
                    chunk = min(2 * chunk, longest)
                    next_read += chunk
                self.run(c.body)
                iteration += 1
                self._set({c.iteration: iteration})
        with self._region(c.id):
            self._add_gate(GateTest.ODD, iteration)
            self.run(c.settle)
        if c.counts:
            if iteration == limit:  # else a read has just ended the loop
                self.read([])
            self._set({c.iteration: int(self._control[count_word])})


class _BadIndexError(InputError):
    """Found by a kernel, and so in a region that runs."""


_HANDLERS: dict[type, Callable[[Walk, Any], None]] = {
    kind: getattr(Walk, f"_{kind.__name__.lower()}") for kind in Command.__args__
}
