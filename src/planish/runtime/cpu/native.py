"""Runs a CPU artifact. Each concurrent call has a frame, and so an arena, of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from planish.base.dtypes import Array
from planish.runtime.cpu.abi import MAX_THREADS, Cell
from planish.runtime.cpu.artifact import Artifact
from planish.runtime.cpu.caches import DonatedCache
from planish.runtime.cpu.donation import Donation
from planish.runtime.cpu.frame import DATA_POINTER, Frame
from planish.runtime.cpu.linker import Driver, Library, link
from planish.runtime.cpu.repeats import has_shortcut, shortcut
from planish.runtime.cpu.resources import available_cores, total_memory
from planish.runtime.executable import Executable, Hardware, Measurement
from planish.runtime.signature import Signature
from planish.system.forks import Lock

_MOST_TABLES = 64


class NativeExecutable(Executable):
    def __init__(self, artifact: Artifact, signature: Signature, threads: int | None) -> None:
        self.artifact = artifact
        self.signature = signature
        self.host = artifact.host
        self.threads = min(threads or available_cores(), MAX_THREADS)
        self._idle: list[Frame] = []
        self._has_shortcut = has_shortcut(self.host)
        self._code: tuple[Driver, Library] | None = None
        self._linking = Lock()
        self._no_results: dict[str, Any] = dict.fromkeys(signature.outputs)  # copied, to keep the model's order
        self._caches = [DonatedCache(cells, self.host, signature) for cells in self.host.caches]
        self._last_donation: Donation | None = None
        self._pruned: dict[tuple[str, ...], Array | None] = {}  # tables, by the outputs that they compute

    def new_frame(self) -> Frame:
        with self._linking:  # on first use, so that a program for another processor can still be explained and saved
            self._code = self._code or link(self.artifact)
        driver, kernels = self._code
        cells = self.host.frame.copy()
        cells[Cell.THREADS] = self.threads
        cells[Cell.POOL] = driver.pool
        cells[Cell.MEMORY_LEFT] = total_memory()
        cells[Cell.WEIGHTS] = self.artifact.weights.ctypes.data
        for name, cell in self.host.kernels.items():
            cells[cell] = kernels[name]
        return Frame(cells, self.host, list(self.signature.outputs), driver.run)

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

    def call_for(self, feeds: Mapping[str, Any], seed: int | None, wanted: tuple[str, ...]) -> dict[str, Array]:
        try:
            table = self._pruned[wanted]
        except KeyError:
            if len(self._pruned) >= _MOST_TABLES:
                self._pruned.clear()
            table = self._pruned[wanted] = self._table_for(wanted)
        if table is None:
            results = self.call(feeds, seed)
        else:
            arrays = self.signature.arrays(feeds)
            frame = self._take_frame()
            frame.follow(table)
            results = self.run_on(frame, arrays, seed)
            frame.follow(self.host.table)
            self._idle.append(frame)
        return {name: results[name] for name in wanted}

    def _table_for(self, wanted: tuple[str, ...]) -> Array | None:
        """The table without the launches that these outputs do not need. None if they need all."""
        asked = sum(1 << position for position, name in enumerate(self.signature.outputs) if name in wanted)
        skipped = [at for at, mask in self.host.optional.items() if not mask & asked]
        if not skipped:
            return None
        table = self.host.table.copy()
        words = len(self.host.idle)
        for at in skipped:
            table[at * words : (at + 1) * words] = self.host.idle
        return table

    def call_donating(self, feeds: Mapping[str, Any], seed: int | None, donated: frozenset[str]) -> dict[str, Array]:
        donation = self._last_donation
        if donation is None or (donation.names is not donated and donation.names != donated):
            donation = self._last_donation = Donation(donated, self._caches, self.host, self.signature)
        if not donation.caches:
            return self.call(feeds, seed)
        frame = self._take_frame()
        results = donation.run(frame, feeds, self._no_results.copy(), seed)
        self._idle.append(frame)
        return results

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        return list(self.call(dict(zip(self.signature.inputs, arrays)), seed).values())

    def hardware(self) -> Hardware:
        return Hardware(self.artifact.processor, self.threads)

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
        cells = frame.cells
        shapes = []
        handles = self.host.inputs
        number = 0
        for array in arrays:
            shapes.append(array.shape)
            cells[handles[number]] = id(array) + DATA_POINTER
            number += 1  # noqa: SIM113
        if shapes != frame.shapes:
            frame.set_up(self.signature.bind(shapes))
            for position, output in enumerate(self.host.outputs):
                if output.provided:
                    frame.provide(position)
            frame.shapes = shapes
            self.shortcut = None
        elif self.shortcut is None and self._has_shortcut and self._code:
            self.shortcut = shortcut(frame, self._idle, self.signature, self.host, self._code[0].run)
        return frame.run(self._no_results.copy(), seed)
