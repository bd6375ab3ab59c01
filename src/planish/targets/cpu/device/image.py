"""A program compiled for a device: its code, its weights, and where things lie in its arena."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from planish.base.dtypes import DType
from planish.base.errors import UnsupportedError
from planish.ir.kernel import Function
from planish.runtime.cpu.abi import ENTRY
from planish.runtime.cpu.artifact import Fault
from planish.system import elf
from planish.targets.cpu.device.device import Device
from planish.targets.cpu.device.driver import WEIGHTS
from planish.targets.cpu.device.harness import MAIN


@dataclass(frozen=True)
class Port:
    """An input or an output in the arena. If the data decide its size, `offset` and `shape` name cells."""

    dtype: DType
    offset: int
    shape: tuple[int, ...]
    is_fixed: bool = True


@dataclass
class Image:
    device: Device
    functions: list[Function]
    """The kernels, their routines, the launches and the driver."""
    users: Mapping[str, str]
    """For each kernel and routine, an operation that needs it."""
    harness: list[Function]
    weights: bytes
    inputs: list[Port]
    outputs: list[Port]
    faults: list[Fault]
    launches: int
    arena_bytes: int
    """The tensors, then the cells, then the local memory."""
    cells_offset: int
    local_offset: int
    symbols: dict[str, int]
    """The cell of each, by name."""

    def rebuilt(self, device: Device) -> Image:
        """The same kernel IR, for another device to turn into code."""
        return replace(self, device=device)

    @cached_property
    def objects(self) -> list[bytes]:
        """The code, and those functions of the runtime library that it calls."""
        device = self.device
        objects = [device.object_code(self.functions)]
        defined = {WEIGHTS}
        for code in objects:  # the list grows as it is walked
            if missing := [name for name in elf.undefined_symbols(code) if name not in defined]:
                defined.update(missing)
                objects.append(device.object_code([self._helper(name) for name in missing]))
        return objects

    def _helper(self, name: str) -> Function:
        if name in self.device.helpers:
            return replace(self.device.helpers[name](), name=name)
        for function in self.functions:
            if function.name in self.users and name in elf.undefined_symbols(self.device.object_code([function])):
                place = self.users[function.name]
                raise UnsupportedError(f"{place}: {self.device.cpu.name} has no instruction for it (it needs {name})")
        raise AssertionError(f"there is no helper {name}")

    @property
    def code_bytes(self) -> int:
        return sum(map(elf.loaded_bytes, self.objects))

    def _joined(self, more: Sequence[bytes], exported: Mapping[str, str]) -> bytes:
        weights = elf.data_object(self.objects[0], WEIGHTS, self.weights, self.device.alignment)
        return elf.join([weights, *more, *self.objects], exported)

    def object_file(self, entry: str) -> bytes:
        """One object that needs nothing, and shows only the driver, under this name."""
        return self._joined([], {ENTRY: entry})

    @cached_property
    def _harness_object(self) -> bytes:
        return self.device.object_code(self.harness)

    def with_harness(self) -> bytes:
        """One object that defines `planish_main`, and needs only `planish_counter`."""
        return self._joined([self._harness_object], {MAIN: MAIN})
