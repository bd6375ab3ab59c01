"""Runs a CPU artifact. Each concurrent call has a frame, and so an arena, of its own."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES, Array
from planish.base.errors import InputError
from planish.ir.checks import refusal
from planish.runtime.abi import MAX_THREADS, SCRATCH_SLOT, Cell, Status
from planish.runtime.artifact import Artifact
from planish.runtime.executable import Executable, Measurement, seed_value
from planish.runtime.linker import link
from planish.runtime.signature import Signature
from planish.runtime.system import POOL_ADDRESS, available_cores, total_memory

_DATA_POINTER = object.__basicsize__  # NumPy's ABI: an array's data pointer comes right after the object header
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


class Frame:
    def __init__(self, cells: Array, slots: int) -> None:
        self.cells, self.address = cells.data, cells.ctypes.data
        self.slots = range(SCRATCH_SLOT, SCRATCH_SLOT + 2 * slots, 2)
        self.shapes: list[tuple[int, ...]] | None = None
        """Of the inputs that the setup was last run for."""
        self.provided: list[tuple[int, tuple[int, ...], np.dtype[Any]]] = []

    def __del__(self, free: Callable[[int], None] = _free, allocator: int = Cell.ALLOCATOR) -> None:
        for slot in () if self.cells[allocator] else self.slots:
            free(self.cells[slot])


class NativeExecutable(Executable):
    def __init__(self, artifact: Artifact, signature: Signature, threads: int | None) -> None:
        self.artifact, self.signature, self.host = artifact, signature, artifact.host
        self.threads = min(threads or available_cores(), MAX_THREADS)
        self._idle: list[Frame] = []
        self._table = artifact.host.table.ctypes.data
        self._provides_all = all(output.provided for output in self.host.outputs)

    @cached_property
    def _code(self) -> tuple[Any, Any]:
        """Linked on first use, so that a program for another processor can still be explained and saved."""
        return link(self.artifact)

    def new_frame(self) -> Frame:
        cells = self.host.frame.copy()
        cells[[Cell.THREADS, Cell.POOL, Cell.MEMORY_LEFT]] = self.threads, POOL_ADDRESS, total_memory()
        cells[Cell.WEIGHTS] = self.artifact.weights.ctypes.data
        for name, cell in self.host.kernels.items():
            cells[cell] = self._code[1][name]
        return Frame(cells, self.host.slots)

    def _take_frame(self) -> Frame:
        try:
            return self._idle.pop()
        except IndexError:
            return self.new_frame()

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        frame = self._take_frame()
        results = self.run_on(frame, arrays, seed)  # after an error the frame is dropped, and its memory with it
        self._idle.append(frame)
        return results

    def measure(self, arrays: Sequence[Array], seed: int | None = None) -> Measurement:
        frame = self._take_frame()
        times = np.zeros((self.host.launches, 2), np.int64)
        frame.cells[Cell.TIMES] = times.ctypes.data
        self.run_on(frame, arrays, seed)
        frame.cells[Cell.TIMES] = 0
        sizes = {name: frame.cells[cell] for name, cell in self.host.symbols.items()}
        self._idle.append(frame)
        return Measurement(times[:, 0].tolist(), times[:, 1].tolist(), sizes)

    def run_on(self, frame: Frame, arrays: Sequence[Array], seed: int | None) -> list[Array]:
        host, cells = self.host, frame.cells
        shapes = [array.shape for array in arrays]
        if shapes != frame.shapes:
            self._set_up(frame, shapes)
        for handle, array in zip(host.inputs, arrays):
            cells[handle] = id(array) + _DATA_POINTER
        results = []
        for handle, shape, dtype in frame.provided:
            results.append(result := np.empty(shape, dtype))
            cells[handle] = id(result) + _DATA_POINTER
        if host.uses_seed:
            cells[Cell.SEED] = seed_value(seed)
        if status := self._code[0](frame.address, self._table, host.start):
            self._resume(frame, status)
        return results if self._provides_all else self._with_arena_outputs(frame, results)

    def _set_up(self, frame: Frame, shapes: list[tuple[int, ...]]) -> None:
        cells, frame.shapes, frame.provided = frame.cells, None, []
        for name, value in self.signature.bind(shapes).items():
            cells[self.host.symbols[name]] = value
        self._resume(frame, self._code[0](frame.address, self._table, 0))
        for name, output in zip(self.signature.outputs, self.host.outputs):
            if output.provided:
                frame.provided.append(
                    (output.cell, self._shape(frame, name, output.shape, output.dtype), DTYPES[output.dtype].numpy)
                )
        frame.shapes = shapes

    def _shape(self, frame: Frame, name: str, cells: list[int], dtype: str) -> tuple[int, ...]:
        shape = tuple([frame.cells[cell] for cell in cells])
        if math.prod(shape) * DTYPES[dtype].bytes > total_memory() or math.prod(filter(None, shape)) >> 59:
            raise InputError(f"the output '{name}' would be {dtype}{list(shape)}, which does not fit in memory")
        return shape

    def _with_arena_outputs(self, frame: Frame, provided: list[Array]) -> list[Array]:
        results, remaining = [], iter(provided)
        for name, output in zip(self.signature.outputs, self.host.outputs):
            if output.provided:
                results.append(next(remaining))
            else:
                results.append(
                    np.empty(self._shape(frame, name, output.shape, output.dtype), DTYPES[output.dtype].numpy)
                )
                ctypes.memmove(results[-1].ctypes.data, frame.cells[output.cell], results[-1].nbytes)
        return results

    def _resume(self, frame: Frame, status: int) -> None:
        cells = frame.cells
        while status == Status.PAUSED:
            status = self._code[0](frame.address, self._table, cells[Cell.STOPPED_AT])
        if status == Status.DONE:
            return
        fault = self.host.faults[cells[Cell.STOPPED_AT]]
        place = fault.places[cells[Cell.FAILED_CHECK]]
        if status == Status.OVERFLOW:
            raise InputError(f"{place}: a size overflows 64 bits")
        if status == Status.NO_MEMORY:
            raise InputError(f"{place}: needs {cells[Cell.FAILED_EXTENT] / 2**30:,.1f} GiB, which do not fit in memory")
        raise refusal(place, fault.message, [cells[cell] for cell in fault.shown], fault.broadcasting)
