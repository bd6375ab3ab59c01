"""Runs a CPU artifact. Each concurrent call has a frame, and so an arena, of its own."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES, Array
from planish.base.errors import InputError
from planish.ir.checks import refusal
from planish.runtime.cpu.abi import MAX_THREADS, Cell, Status
from planish.runtime.cpu.artifact import Artifact, HostTable, Output
from planish.runtime.cpu.caches import DonatedCache, Store
from planish.runtime.cpu.linker import Driver, Library, link
from planish.runtime.cpu.outputs import LARGE, Recycler
from planish.runtime.cpu.resources import available_cores, total_memory
from planish.runtime.executable import Executable, Measurement, seed_value
from planish.runtime.signature import Signature
from planish.system.forks import Lock
from planish.system.memory import free

_DATA_POINTER = object.__basicsize__  # NumPy's ABI: an array's data pointer comes right after the object header


_UNFILLED = np.empty(0)


class Frame:
    def __init__(self, cells: Array, host: HostTable) -> None:
        self.cells = cells.data
        self.address = cells.ctypes.data
        self.array = cells
        self.slots = range(host.first_slot, host.first_slot + 2 * host.slots, 2)
        self.recyclers = [Recycler() for _ in host.outputs]
        self.shapes: list[tuple[int, ...]] | None = None
        """Of the inputs that the setup was last run for."""
        self.provided: list[tuple[str, int, Callable[..., Array], tuple[int, ...], np.dtype[Any]]] = []
        """For each output whose size the setup found: its name, its handle, and a call that makes its array."""

    def __del__(self, free: Callable[[int], None] = free, allocator: int = Cell.ALLOCATOR) -> None:
        for slot in () if self.cells[allocator] else self.slots:
            free(self.cells[slot])


class NativeExecutable(Executable):
    def __init__(self, artifact: Artifact, signature: Signature, threads: int | None) -> None:
        self.artifact = artifact
        self.signature = signature
        self.host = artifact.host
        self.threads = min(threads or available_cores(), MAX_THREADS)
        self._idle: list[Frame] = []
        self._table = artifact.host.table.ctypes.data
        self._provides_all = all(output.provided for output in self.host.outputs)
        self._driver: Callable[[int, int, int], int]
        self._code: tuple[Driver, Library] | None = None
        self._linking = Lock()
        self._output_names = list(signature.outputs)
        self._caches = [DonatedCache(cells, self.host, signature) for cells in self.host.caches]
        self._remainders: dict[tuple[DonatedCache, ...], tuple[Signature, list[int], Signature]] = {}

    def new_frame(self) -> Frame:
        with self._linking:  # on first use, so that a program for another processor can still be explained and saved
            self._code = self._code or link(self.artifact)
        driver, kernels = self._code
        cells = self.host.frame.copy()
        self._driver = driver.run
        cells[[Cell.THREADS, Cell.POOL, Cell.MEMORY_LEFT]] = self.threads, driver.pool, total_memory()
        cells[Cell.WEIGHTS] = self.artifact.weights.ctypes.data
        for name, cell in self.host.kernels.items():
            cells[cell] = kernels[name]
        return Frame(cells, self.host)

    def _take_frame(self) -> Frame:
        try:
            return self._idle.pop()
        except IndexError:
            return self.new_frame()

    def call(self, feeds: Mapping[str, Any], seed: int | None) -> dict[str, Array]:
        arrays = self.signature.arrays(feeds)
        frame = self._take_frame()
        results = self.run_on(frame, arrays, seed)  # after an error the frame is dropped, and its memory with it
        self._idle.append(frame)
        return results

    def call_donating(self, feeds: Mapping[str, Any], seed: int | None, donated: frozenset[str]) -> dict[str, Array]:
        """A decoder has dozens of caches, so nothing here is done for each of them in Python."""
        caches = [cache for cache in self._caches if cache.names <= donated]
        if not caches or not isinstance(feeds, Mapping) or feeds.keys() != self.signature.inputs.keys():
            return self.call(feeds, seed)
        returned = {cache: store for cache in caches if (store := cache.take_back(feeds))}
        others, handles, sized = self._remainder(tuple(returned))
        arrays = others.arrays({name: feeds[name] for name in others.inputs})
        frame = self._take_frame()
        cells = frame.cells
        for handle, array in zip(handles, arrays):
            cells[handle] = id(array) + _DATA_POINTER
        shapes = [array.shape for array in arrays] + [store.shape for store in returned.values()]
        stores = self._set_up_caches(frame, sized.bind(shapes), caches, returned)

        results = dict.fromkeys(self._output_names, _UNFILLED)  # in the model's order
        for cache, store in stores.items():
            results.update(zip(cache.outputs, cache.lend(store)))
        taken = {position for cache in caches for position in cache.cells.outputs}
        for position in set(range(len(results))) - taken:
            output = self.host.outputs[position]
            if output.provided:
                name = self._output_names[position]
                make, shape, dtype = self._result(frame, name, output, frame.recyclers[position])
                results[name] = result = make(shape, dtype)
                cells[output.cell] = id(result) + _DATA_POINTER
        results = self._finish(frame, results, seed)
        for cache in caches:
            cells[cache.cells.past_capacity] = cells[cache.cells.capacity] = cells[cache.cells.is_in_place] = 0
        self._idle.append(frame)
        return results

    def _remainder(self, returned: tuple[DonatedCache, ...]) -> tuple[Signature, list[int], Signature]:
        """The inputs that are not in these caches, their handles, and those inputs with one of each cache's."""
        if returned not in self._remainders:
            types = self.signature.inputs
            others = {name: types[name] for name in types if not any(name in cache.names for cache in returned)}
            handles = [handle for name, handle in zip(types, self.host.inputs) if name in others]
            sized = others | {cache.inputs[0]: types[cache.inputs[0]] for cache in returned}
            self._remainders[returned] = Signature(others, {}), handles, Signature(sized, {})
        return self._remainders[returned]

    def _set_up_caches(
        self, frame: Frame, sizes: dict[str, int], caches: list[DonatedCache], returned: dict[DonatedCache, Store]
    ) -> dict[DonatedCache, Store]:
        """Runs the setup, and gives the store of each cache's outputs: the inputs' own, if that has room."""
        cells = frame.cells
        for cache, store in returned.items():
            frame.array[cache.input_handles] = store.handles
            cells[cache.cells.past_capacity] = cells[cache.cells.capacity] = store.capacity
            cells[cache.cells.is_in_place] = 1
        self._run_setup(frame, sizes)
        stores = {}
        for cache in caches:
            axis = cache.cells.axis
            shape = tuple([cells[cell] for cell in cache.shape_cells])
            own = returned.get(cache)
            if own is None or shape[axis] > own.capacity:
                own = Store(len(cache.outputs), shape, axis, cache.dtype, grows=cache.grows)
                cells[cache.cells.capacity] = own.capacity
                cells[cache.cells.is_in_place] = 0
            own.shape = shape
            frame.array[cache.output_handles] = own.handles
            stores[cache] = own
        if stores != returned:
            self._run_setup(frame, sizes)
        return stores

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        return list(self.call(dict(zip(self.signature.inputs, arrays)), seed).values())

    def measure(self, arrays: Sequence[Array], seed: int | None = None) -> Measurement:
        frame = self._take_frame()
        times = np.zeros((self.host.launches, 2), np.int64)
        frame.cells[Cell.TIMES] = times.ctypes.data
        self.run_on(frame, arrays, seed)
        frame.cells[Cell.TIMES] = 0
        sizes = {name: frame.cells[cell] for name, cell in self.host.symbols.items()}
        self._idle.append(frame)
        return Measurement(times[:, 0].tolist(), times[:, 1].tolist(), sizes)

    def run_on(self, frame: Frame, arrays: Sequence[Array], seed: int | None) -> dict[str, Array]:
        """On the path of every call, where a comprehension or a zip costs more than a small kernel."""
        host = self.host
        cells = frame.cells
        shapes = []
        handles = host.inputs
        number = 0
        for array in arrays:
            shapes.append(array.shape)
            cells[handles[number]] = id(array) + _DATA_POINTER
            number += 1  # noqa: SIM113
        if shapes != frame.shapes:
            self._set_up(frame, shapes)
        results = {}
        for name, handle, make, shape, dtype in frame.provided:
            results[name] = result = make(shape, dtype)
            cells[handle] = id(result) + _DATA_POINTER
        return self._finish(frame, results, seed)

    def _finish(self, frame: Frame, results: dict[str, Array], seed: int | None) -> dict[str, Array]:
        """Runs the program, once the frame points to its inputs and to the outputs that the caller provides."""
        host = self.host
        if host.uses_seed:
            frame.cells[Cell.SEED] = seed_value(seed)
        if status := self._driver(frame.address, self._table, host.start):
            self._resume(frame, status)
        return results if self._provides_all else self._with_arena_outputs(frame, results)

    def _run_setup(self, frame: Frame, sizes: dict[str, int]) -> None:
        frame.shapes = None
        frame.provided = []
        for name, value in sizes.items():
            frame.cells[self.host.symbols[name]] = value
        if status := self._driver(frame.address, self._table, 0):
            self._resume(frame, status)

    def _set_up(self, frame: Frame, shapes: list[tuple[int, ...]]) -> None:
        self._run_setup(frame, self.signature.bind(shapes))
        for name, output, recycler in zip(self.signature.outputs, self.host.outputs, frame.recyclers):
            if output.provided:
                frame.provided.append((name, output.cell, *self._result(frame, name, output, recycler)))
        frame.shapes = shapes

    def _result(
        self, frame: Frame, name: str, output: Output, recycler: Recycler
    ) -> tuple[Callable[..., Array], tuple[int, ...], np.dtype[Any]]:
        """What makes this output's array, and the arguments for it."""
        shape = tuple([frame.cells[cell] for cell in output.shape])
        dtype = DTYPES[output.dtype].numpy
        size = math.prod(shape) * dtype.itemsize
        if size > total_memory() or (not size and math.prod(filter(None, shape)) >> 59):
            raise InputError(f"the output '{name}' would be {output.dtype}{list(shape)}, which does not fit in memory")
        return np.empty if size < LARGE or frame.cells[Cell.ALLOCATOR] else recycler.take, shape, dtype

    def _with_arena_outputs(self, frame: Frame, provided: dict[str, Array]) -> dict[str, Array]:
        results = {}
        for name, output, recycler in zip(self.signature.outputs, self.host.outputs, frame.recyclers):
            if output.provided:
                results[name] = provided[name]
            else:
                make, shape, dtype = self._result(frame, name, output, recycler)
                results[name] = result = make(shape, dtype)
                ctypes.memmove(result.ctypes.data, frame.cells[output.cell], result.nbytes)
        return results

    def _resume(self, frame: Frame, status: int) -> None:
        cells = frame.cells
        while status == Status.PAUSED:
            status = self._driver(frame.address, self._table, cells[Cell.STOPPED_AT])
        if status == Status.DONE:
            return
        fault = self.host.faults[cells[Cell.STOPPED_AT]]
        place = fault.places[cells[Cell.FAILED_CHECK]]
        if status == Status.OVERFLOW:
            raise InputError(f"{place}: a size overflows 64 bits")
        if status == Status.NO_MEMORY:
            raise InputError(f"{place}: needs {cells[Cell.FAILED_EXTENT] / 2**30:,.1f} GiB, which do not fit in memory")
        raise refusal(place, fault.message, [cells[cell] for cell in fault.shown], fault.broadcasting)
