"""A program for Hexagon as Python calls it. Arrays have the model's own shapes, whatever their layout on the device."""

from collections.abc import Mapping, Sequence
from typing import Any

from planish.base.dtypes import Array
from planish.ir.declared import Declared
from planish.report.records import section
from planish.runtime.executable import Measurement
from planish.runtime.signature import Signature
from planish.targets.cpu.device.device import Image
from planish.targets.cpu.device.executable import Emulated
from planish.targets.cpu.hexagon.crouton import Crouton

_MODELLED = (
    "QEMU cannot run HVX's float instructions, so floats were modelled: their values come from a model of qf32, and\n"
    "their packets from the real code with an integer instruction in place of each. Nothing ran on hardware."
)


class HexagonExecutable(Emulated):
    def __init__(
        self, image: Image, signature: Signature, croutons: Mapping[str, Crouton], *, has_qfloats: bool
    ) -> None:
        super().__init__(image, signature)
        self.croutons = croutons
        self.has_qfloats = has_qfloats
        packed = {name: Declared.of(croutons[name].physical) for name in signature.inputs if name in croutons}
        self._on_device = Emulated(image, Signature({**signature.inputs, **packed}, signature.outputs))

    def _packed(self, arrays: Sequence[Array]) -> list[Array]:
        self.signature.bind([array.shape for array in arrays])
        named = zip(self.signature.inputs, arrays)
        return [self.croutons[name].pack(array) if name in self.croutons else array for name, array in named]

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        named = zip(self.signature.outputs, self._on_device.run(self._packed(arrays), seed))
        return [self.croutons[name].unpack(array) if name in self.croutons else array for name, array in named]

    def measure(self, arrays: Sequence[Array], seed: int | None = None) -> Measurement:
        return self._on_device.measure(self._packed(arrays), seed)

    def report_sections(self) -> dict[str, Any]:
        lines = [f"{self.image.arena_bytes - self.image.local_offset:,} bytes of the arena may be local memory (VTCM)."]
        lines += [
            f"{name} is in croutons: {each.logical} lies as {each.physical}." for name, each in self.croutons.items()
        ]
        lines += [_MODELLED] * self.has_qfloats
        return super().report_sections() | {"sections": [section("Hexagon", "\n".join(lines))]}
