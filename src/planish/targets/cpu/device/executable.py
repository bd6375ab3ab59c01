"""Runs the image of a device on its emulator."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from planish.base.dtypes import Array
from planish.ir.checks import refusal
from planish.ir.graph import SEED
from planish.runtime.executable import Executable, Hardware, Measurement, seed_value
from planish.runtime.signature import Signature
from planish.targets.cpu.device.device import Image, Port
from planish.targets.cpu.device.harness import Tally

_UNSET = 0xA5  # firmware leaves anything in an arena, so no kernel may count on zeros


class Emulated(Executable):
    def __init__(self, image: Image, signature: Signature) -> None:
        self.image = image
        self.signature = signature
        self._code_bytes = image.code_bytes  # generates the code, so that what it cannot do is refused now

    def _cells(self, memory: Array) -> Array:
        return memory[self.image.cells_offset : self.image.local_offset].view(np.int64)

    def _tally(self, memory: Array) -> Array:
        return memory[self.image.arena_bytes :].view(np.int64)

    def _emulate(self, arrays: Sequence[Array], seed: int | None, *, counting: bool, by_launch: bool = False) -> Array:
        """The memory after one call."""
        image = self.image
        self.signature.bind([array.shape for array in arrays])
        memory = np.zeros(image.arena_bytes + 8 * (Tally.LAUNCHES + 2 * image.launches), np.uint8)
        memory[: image.arena_bytes] = _UNSET
        for port, array in zip(image.inputs, arrays):
            memory[port.offset : port.offset + array.nbytes] = np.frombuffer(array.tobytes(), np.uint8)
        for name, cell in image.symbols.items():
            if name == SEED.name:
                self._cells(memory)[cell] = seed_value(seed)
            elif by_launch:  # the profile reads every size, even one that only a branch not taken sets
                self._cells(memory)[cell] = 0
        self._tally(memory)[Tally.BY_LAUNCH] = by_launch
        memory = np.frombuffer(image.device.emulate(image, memory.tobytes(), counting=counting), np.uint8)
        if status := self._tally(memory)[Tally.STATUS]:
            fault = image.faults[status - 1]
            shown = self._cells(memory)[fault.shown].tolist()
            raise refusal(fault.places[0], fault.message, shown, fault.broadcasting)
        return memory

    def _output(self, memory: Array, port: Port) -> Array:
        offset = port.offset
        shape = port.shape
        if not port.is_fixed:
            offset, *shape = self._cells(memory)[[offset, *shape]].tolist()
        data = memory[offset : offset + prod(shape) * port.dtype.bytes]
        return data.view(port.dtype.numpy).reshape(shape).copy()

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        memory = self._emulate(arrays, seed, counting=False)
        return [self._output(memory, port) for port in self.image.outputs]

    def hardware(self) -> Hardware:
        return Hardware(f"{self.image.device.cpu.name}, emulated", 1)

    def measure(self, arrays: Sequence[Array], seed: int | None = None) -> Measurement:
        """The total is that of the code that users get. A second run counts each launch."""
        device = self.image.device
        total = int(self._tally(self._emulate(arrays, seed, counting=True))[Tally.TOTAL])
        memory = self._emulate(arrays, seed, counting=True, by_launch=True)
        tally = self._tally(memory)
        counts, calls = tally[Tally.LAUNCHES :].reshape(-1, 2).T
        counts = counts - calls * tally[Tally.OVERHEAD]
        while total < counts.sum():  # the counter has 32 bits
            total += int(device.units_per_tick * 2**32)
        sizes = {name: int(self._cells(memory)[cell]) for name, cell in self.image.symbols.items()}
        return Measurement(counts.tolist(), calls.tolist(), sizes, (device.unit, total))

    def report_sections(self) -> dict[str, Any]:
        image = self.image
        sizes = {"weight_bytes": len(image.weights), "code_bytes": self._code_bytes, "arena_bytes": image.arena_bytes}
        return {"footprint": sizes}
