"""Arm's microcontrollers: the Cortex-M55, with Helium vectors, and the Cortex-M4, with its DSP instructions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from planish.targets.cpu.device import DeviceTarget

if TYPE_CHECKING:
    from planish.base.origins import Provenance
    from planish.ir.loops import Block
    from planish.targets.base import Options
    from planish.targets.cpu.device.device import Device


class CortexM(DeviceTarget):
    def status(self) -> str:
        from planish.targets.cpu.cortex_m.emulator import find_qemu

        find_qemu()
        return "ready: cortex-m55 and cortex-m4, emulated by QEMU"

    def device(self, options: Options) -> Device:
        from planish.targets.cpu.cortex_m.cores import core_named

        return core_named(options.cpu)

    def regroup(self, block: Block, provenance: Provenance, options: Options) -> None:
        from planish.targets.cpu.cortex_m.layers import emitter_of
        from planish.targets.cpu.cortex_m.stripes import chain_layers

        super().regroup(block, provenance, options)
        cpu = self.device(options).cpu
        if options.fusion == "full":
            chain_layers(block, provenance, lambda stage: emitter_of(stage, cpu) is not None)
