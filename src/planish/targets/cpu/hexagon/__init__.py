"""Qualcomm's Hexagon DSP, with 128-byte HVX vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from planish.targets.cpu.device import DeviceTarget

if TYPE_CHECKING:
    from planish.base.origins import Provenance
    from planish.ir.host import HostProgram
    from planish.ir.loops import Block
    from planish.runtime.signature import Signature
    from planish.targets.base import Built, Observer, Options
    from planish.targets.cpu.hexagon.device import HexagonDevice


class Hexagon(DeviceTarget):
    def status(self) -> str:
        from planish.targets.cpu.hexagon.emulator import check_programs

        check_programs()
        return "ready: hexagonv68, hexagonv73 and hexagonv79, emulated by QEMU"

    def device(self, options: Options) -> HexagonDevice:
        from planish.targets.cpu.hexagon.device import HexagonDevice, processor_named

        return HexagonDevice(processor_named(options.cpu), options.precision)

    def regroup(self, block: Block, provenance: Provenance, options: Options) -> None:
        from planish.targets.cpu.hexagon.folding import fold_outputs

        super().regroup(block, provenance, options)
        fold_outputs(block, provenance)

    def build(
        self, program: HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
    ) -> Built:
        from planish.targets.cpu.device.compiler import build

        device = self.device(options)
        device.find_alignment(program)
        return build(device, program, signature, provenance, options, observe)
