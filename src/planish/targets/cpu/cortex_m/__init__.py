"""Arm's microcontrollers: the Cortex-M55, with Helium vectors, and the Cortex-M4, with its DSP instructions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from planish.targets.cpu.device import DeviceTarget

if TYPE_CHECKING:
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
