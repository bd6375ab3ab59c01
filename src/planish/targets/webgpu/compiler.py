"""From a host program to WGSL and a command graph."""

from planish.base.origins import Provenance
from planish.base.progress import announce
from planish.ir.host import HostProgram
from planish.ir.text import format_function
from planish.runtime.signature import Signature
from planish.targets.base import Built, Observer, Options
from planish.targets.gpu.assemble import Assembler
from planish.targets.gpu.commands import GpuArtifact
from planish.targets.gpu.describe import format_commands, launch_records, report_sections
from planish.targets.gpu.device import Device
from planish.targets.gpu.schedule import Scheduler
from planish.targets.webgpu import maths
from planish.targets.webgpu.executable import WebGpuExecutable
from planish.targets.webgpu.render import render

WEBGPU = Device("WebGPU", apply=maths.apply)


def compile_program(
    program: HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
) -> Built:
    announce("Scheduling kernels")
    assembler = Assembler(program, signature, provenance, Scheduler(WEBGPU, options.precision))
    graph = assembler.assemble()
    observe("kernels", lambda: "\n".join(format_function(kernel.function) for kernel in assembler.kernels))
    observe("commands", lambda: format_commands(graph, assembler.nodes))
    announce("Generating WGSL")
    for kernel, shader in zip(assembler.kernels, graph.kernels):
        shader.code = render(kernel.function, shader)
    observe("wgsl", lambda: "\n".join(shader.code for shader in graph.kernels))
    announce("Packing weights")
    artifact = GpuArtifact(graph, assembler.weights.write())
    executable = WebGpuExecutable(artifact, signature, report_sections(graph, assembler.nodes))
    return Built(executable, launch_records(graph, assembler.nodes, "WGSL"), provenance, steps=assembler.reported)
