"""Qualcomm's Hexagon DSP, with 128-byte HVX vectors."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from planish.targets.cpu.device import DeviceTarget

if TYPE_CHECKING:
    from planish.base.origins import Provenance
    from planish.ir.graph import Graph
    from planish.ir.host import HostProgram
    from planish.ir.loops import Block
    from planish.runtime.signature import Signature
    from planish.targets.base import Built, Observer, Options
    from planish.targets.cpu.hexagon.crouton import Crouton
    from planish.targets.cpu.hexagon.device import HexagonDevice


class Hexagon(DeviceTarget):
    options = ("cpu", "croutons", "local_memory")  # type: ignore[assignment]

    _signature: Signature
    _croutons: dict[str, Crouton]

    def status(self) -> str:
        from planish.targets.cpu.hexagon.emulator import check_programs

        check_programs()
        return "ready: hexagonv68, hexagonv73 and hexagonv79, emulated by QEMU"

    def device(self, options: Options) -> HexagonDevice:
        from planish.targets.cpu.hexagon.device import HexagonDevice

        return HexagonDevice(options)

    def compile_graph(self, graph: Graph, signature: Signature) -> Built | None:
        self._signature = signature  # a block no longer has the names
        return super().compile_graph(graph, signature)

    def regroup(self, block: Block, provenance: Provenance, options: Options) -> None:
        from planish.targets.cpu.hexagon.counts import keep_counts_exact
        from planish.targets.cpu.hexagon.crouton import lay_out
        from planish.targets.cpu.hexagon.folding import fold_outputs

        super().regroup(block, provenance, options)
        fold_outputs(block, provenance)
        keep_counts_exact(block)
        names = list(self._signature.inputs), list(self._signature.outputs)
        self._croutons = lay_out(block, *names, dict(options.croutons), provenance) if options.croutons else {}

    def build(
        self, program: HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
    ) -> Built:
        from planish.targets.cpu.device.compiler import build
        from planish.targets.cpu.device.executable import Emulated
        from planish.targets.cpu.hexagon.executable import HexagonExecutable

        device = self.device(options)
        device.find_alignment(program)
        built = build(device, program, signature, provenance, options, observe)
        assert isinstance(built.executable, Emulated)
        image = built.executable.image
        has_qfloats = bool(device.lower(image.functions).quick)
        return replace(built, executable=HexagonExecutable(image, signature, self._croutons, has_qfloats=has_qfloats))
