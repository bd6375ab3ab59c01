"""The state of one call of a CPU program: its sizes, its addresses and its arena. See `abi`."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES, Array
from planish.base.errors import InputError
from planish.ir.checks import refusal
from planish.runtime.cpu.abi import Cell, Status
from planish.runtime.cpu.artifact import HostTable
from planish.runtime.cpu.outputs import LARGE, Recycler
from planish.runtime.cpu.resources import total_memory
from planish.runtime.executable import seed_value
from planish.system.memory import free

DATA_POINTER = object.__basicsize__  # NumPy's ABI: an array's data pointer comes right after the object header

Maker = tuple[Callable[..., Array], tuple[int, ...], np.dtype[Any]]
"""A function that makes an output's array, and the shape and the type to call it with."""


class Frame:
    """One thread uses a frame at a time. Later calls use it again, and so find their memory in place."""

    def __init__(
        self, cells: Array, host: HostTable, output_names: Sequence[str], driver: Callable[[int, int, int], int]
    ) -> None:
        self.array = cells
        self.cells = cells.data  # quicker than the array, for one cell
        self.address = cells.ctypes.data
        self.slots = range(host.first_slot, host.first_slot + 2 * host.slots, 2)
        self.shapes: list[tuple[int, ...]] | None = None
        """Of the inputs that the setup was last run for."""
        self.provided: list[tuple[str, int, Maker]] = []
        """For each output whose size the setup found: its name, its handle, and how to make its array."""
        self._host = host
        self._output_names = output_names
        self._driver = driver
        self._table = host.table.ctypes.data
        self._recyclers = [Recycler() for _ in host.outputs]
        self._arena_outputs = [position for position, output in enumerate(host.outputs) if not output.provided]

    def __del__(self, free: Callable[[int], None] = free, allocator: int = Cell.ALLOCATOR) -> None:
        if not self.cells[allocator]:
            for slot in self.slots:
                free(self.cells[slot])

    def set_up(self, sizes: dict[str, int]) -> None:
        """Computes all that follows from the sizes of the inputs."""
        self.shapes = None
        self.provided = []
        for name, value in sizes.items():
            self.cells[self._host.symbols[name]] = value
        if status := self._driver(self.address, self._table, 0):
            self._resume(status)

    def provide(self, position: int) -> None:
        """Notes that each call must make an array for this output."""
        self.provided.append((self._output_names[position], self._host.outputs[position].cell, self._maker(position)))

    def follow(self, table: Array) -> None:
        """From now on it steps through this table, which the caller keeps alive."""
        self._table = table.ctypes.data

    def run(self, results: dict[str, Array], seed: int | None) -> dict[str, Array]:
        """Runs the program, once the frame points to its inputs. The outputs go into `results`, which is returned."""
        cells = self.cells
        for name, handle, (make, shape, dtype) in self.provided:
            results[name] = result = make(shape, dtype)
            cells[handle] = id(result) + DATA_POINTER
        if self._host.uses_seed:
            cells[Cell.SEED] = seed_value(seed)
        if status := self._driver(self.address, self._table, self._host.start):
            self._resume(status)
        for position in self._arena_outputs:
            make, shape, dtype = self._maker(position)
            results[self._output_names[position]] = result = make(shape, dtype)
            ctypes.memmove(result.ctypes.data, cells[self._host.outputs[position].cell], result.nbytes)
        return results

    def _maker(self, position: int) -> Maker:
        output = self._host.outputs[position]
        shape = tuple([self.cells[cell] for cell in output.shape])
        dtype = DTYPES[output.dtype].numpy
        size = math.prod(shape) * dtype.itemsize
        if size > total_memory() or (not size and math.prod(filter(None, shape)) >> 59):
            name = self._output_names[position]
            raise InputError(f"the output '{name}' would be {output.dtype}{list(shape)}, which does not fit in memory")
        is_plain = size < LARGE or self.cells[Cell.ALLOCATOR]
        return np.empty if is_plain else self._recyclers[position].take, shape, dtype

    def _resume(self, status: int) -> None:
        """Goes on after a pause, or raises the error that the driver stopped at."""
        cells = self.cells
        while status == Status.PAUSED:
            status = self._driver(self.address, self._table, cells[Cell.STOPPED_AT])
        if status == Status.DONE:
            return
        fault = self._host.faults[cells[Cell.STOPPED_AT]]
        place = fault.places[cells[Cell.FAILED_CHECK]]
        if status == Status.OVERFLOW:
            raise InputError(f"{place}: a size overflows 64 bits")
        if status == Status.NO_MEMORY:
            raise InputError(f"{place}: needs {cells[Cell.FAILED_EXTENT] / 2**30:,.1f} GiB, which do not fit in memory")
        raise refusal(place, fault.message, [cells[cell] for cell in fault.shown], fault.broadcasting)
