"""Processors with no operating system: the CPU's schedules, in one object that works in one static arena."""

from __future__ import annotations

from typing import TYPE_CHECKING

from planish.base.errors import InputError, NeedsValuesError
from planish.targets.base import PIPELINE_STAGES, Built, ExportFlags, Observer, Options, OutputFormat, Target

if TYPE_CHECKING:
    from pathlib import Path

    from planish.base.origins import Provenance
    from planish.ir.graph import Graph
    from planish.ir.host import HostProgram
    from planish.ir.loops import Block
    from planish.runtime.compiled import Compiled
    from planish.runtime.signature import Signature
    from planish.targets.cpu.device.device import Device


class DeviceTarget(Target):
    """Derive from this, and write `status` and `device`."""

    stages = (*PIPELINE_STAGES, "kernels", "llvm", "assembly")
    options = ("cpu",)
    formats = (OutputFormat("c", flags=("name", "static")),)
    tiled_attention = False

    def device(self, options: Options) -> Device:
        """The processor that the options name."""
        raise NotImplementedError

    def is_emulated(self) -> bool:
        return True

    def compile_graph(self, graph: Graph, signature: Signature) -> Built | None:
        """Makes a model with open sizes wait for its first call."""
        names = [value.name for value in graph.inputs if not all(isinstance(size, int) for size in value.shape)]
        if names:
            raise NeedsValuesError(f"a static arena needs the sizes of '{names[0]}'", frozenset(), frozenset(names))
        return None

    def rewrite(self, graph: Graph, options: Options) -> None:
        from planish.targets.cpu.compiler import apply_rules

        apply_rules(graph, options, self.device(options).cpu)

    def regroup(self, block: Block, provenance: Provenance, options: Options) -> None:
        from planish.targets.cpu.device.peeling import peel_loops
        from planish.targets.cpu.device.storage import store_narrow
        from planish.targets.cpu.gemm.scaled import interleave_weights

        interleave_weights(block, self.device(options).cpu)
        if options.fusion == "full":
            store_narrow(block, provenance)
            peel_loops(block)

    def build(
        self, program: HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
    ) -> Built:
        from planish.targets.cpu.device.compiler import build

        return build(self.device(options), program, signature, provenance, options, observe)

    def export(self, compiled: Compiled, format: OutputFormat, path: Path, flags: ExportFlags) -> None:
        from planish.targets.cpu.device.c_output import write_c
        from planish.targets.cpu.device.executable import Emulated

        executable = compiled.executable
        if not isinstance(executable, Emulated):  # a saved program may be for any target
            raise InputError("this saved program is for another target: build from the model itself")
        write_c(executable.image, executable.signature, compiled.metadata, path, flags.name)
