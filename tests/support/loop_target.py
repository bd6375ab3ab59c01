"""A whole target, from outside the package: it interprets the fused loops, and can write them out as text."""

from planish.interpret.loops import interpret_block
from planish.ir.loops import Block
from planish.ir.text import format_block
from planish.report.records import LaunchRecord
from planish.runtime.executable import Executable
from planish.symbolic import symbols_of
from planish.targets.base import PIPELINE_STAGES, Built, OutputFormat, Target


class Loops(Target):
    stages = (*PIPELINE_STAGES, "listing")
    formats = (OutputFormat("listing"),)
    keeps_constants = True

    def status(self):
        return "ready: for models without control flow"

    def build(self, program, signature, provenance, options, observe):
        groups = [launch.group for launch in program.launches]
        block = Block(program.inputs, program.outputs, groups, requirements=[])
        observe("listing", lambda: format_block(block))
        records = [LaunchRecord(launch, "interpreted loops", f"group{launch.id}", {}) for launch in program.launches]
        return Built(Interpreted(block, signature, provenance), records, provenance)


class Interpreted(Executable):
    def __init__(self, block, signature, provenance):
        self.block = block
        self.signature = signature
        self.provenance = provenance

    def run(self, arrays, seed=None):
        sizes = self.signature.bind([array.shape for array in arrays])
        symbols = {symbol: sizes[symbol.name] for x in self.block.inputs for symbol in symbols_of(*x.type.shape)}
        return interpret_block(self.block, arrays, symbols, self.provenance)

    def export(self, format, path):
        (path / "loops.txt").write_text(format_block(self.block))
