"""The passes of the cpu target: its own rules and grouping, and from a host program to native code."""

from contextlib import suppress
from functools import partial

from planish.base.dtypes import I32
from planish.base.errors import UnsupportedError
from planish.base.origins import Provenance
from planish.base.progress import announce, unobserved
from planish.ir.graph import Graph, Kind
from planish.ir.host import HostProgram
from planish.ir.loops import Block, Group
from planish.ir.text import format_function
from planish.operators.primitives.sources import numbers
from planish.report.footprint import Footprint
from planish.report.records import LaunchRecord
from planish.rewrite import rewrite
from planish.rewrite.fixed_point import simplify_fixed_point
from planish.rewrite.integers import run_in_integers
from planish.rewrite.narrowing import narrow_to_what_is_read
from planish.rewrite.padding import skip_padding_in_products
from planish.rewrite.relative_attention import shorten_relative_attention
from planish.runtime.cpu.abi import ENTRY
from planish.runtime.cpu.artifact import Artifact
from planish.runtime.cpu.native import NativeExecutable
from planish.runtime.signature import Signature
from planish.symbolic import Size, symbols_of
from planish.system import HOST
from planish.targets.base import Built, Observer, Options
from planish.targets.cpu.gemm.horizontal_fusion import fuse_horizontally
from planish.targets.cpu.gemm.scaled import interleave_weights, narrow_scales
from planish.targets.cpu.gemm.signs import sign_rule
from planish.targets.cpu.host.c_output.arena import plan_arena
from planish.targets.cpu.host.driver import driver
from planish.targets.cpu.host.table import Assembler
from planish.targets.cpu.machine import llvm
from planish.targets.cpu.machine.generator import CodeGenerator
from planish.targets.cpu.machine.processor import Processor, processor_named
from planish.targets.cpu.schedule import Scheduler

_LARGE_WEIGHTS = 16 << 20  # bytes


def apply_rules(graph: Graph, options: Options, cpu: Processor | None = None) -> None:
    """`cpu` takes the place of the processor that the options name."""
    narrow_scales(graph)
    if options.fusion == "full":
        run_in_integers(graph)
        shorten_relative_attention(graph)
        skip_padding_in_products(graph)
        narrow_to_what_is_read(graph)
        nodes = (node for region in graph.with_regions() for node in region.nodes())
        if any(node.op.kind is Kind.CONTRACTION and node.output.dtype is I32 for node in nodes):
            rewrite(graph, [sign_rule(cpu or processor_named(options.cpu, options.triple))])
        if cpu is None:  # devices have instructions for it
            simplify_fixed_point(graph)


def regroup(block: Block, provenance: Provenance, options: Options) -> None:
    interleave_weights(block, processor_named(options.cpu, options.triple))
    if options.fusion == "full":
        fuse_horizontally(block, provenance)


def build(
    program: HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
) -> Built:
    cpu = processor_named(options.cpu, options.triple)
    announce("Scheduling kernels")
    with CodeGenerator(cpu, keeps_kernels=observe is not unobserved) as generator:
        generator.add_routines([(ENTRY, partial(driver, cpu))])
        assembler = Assembler(program, provenance, Scheduler(cpu, options.precision, generator.add_kernel))
        table = assembler.assemble()
        generator.flush()
        observe("kernels", lambda: "\n".join(map(format_function, generator.functions())))
        observe("llvm", lambda: llvm.llvm_text(generator.functions(), cpu))
        observe("assembly", generator.assembly)
        announce("Packing weights")
        weights = assembler.weights.write()
        artifact = Artifact(cpu.triple, cpu.name, cpu.required_features, *generator.finish(), table, weights)
    if len(weights) > _LARGE_WEIGHTS:
        HOST.trim_heap()  # LLVM and packing leave tens of megabytes behind
    records = []
    for launch in program.launches:
        kernel = assembler.scheduled[launch.id].kernel
        name = kernel.function.name
        geometry = _geometry(launch.group, kernel.tasks)
        records.append(LaunchRecord(launch, kernel.kind, name, geometry, generator.listings[name], "LLVM"))
        for choice, reason in kernel.notes:
            provenance.decide(launch.group.origins, choice, reason)
    executable = NativeExecutable(artifact, signature, options.threads)
    return Built(executable, records, provenance, _footprint(artifact, program))


def _footprint(artifact: Artifact, program: HostProgram) -> Footprint:
    """The arena is that of one thread. Each further thread adds its own scratch memory."""
    ports = [tensor.type.bytes for tensor in (*program.inputs, *program.provided)]
    arena = None
    if not symbols_of(*(extent for tensor in program.inputs for extent in tensor.type.shape)):
        with suppress(UnsupportedError):  # the data decide a size
            arena = plan_arena(artifact.host).size + sum(numbers(ports))
    code = sum(map(len, [*artifact.objects, *artifact.routines.values()]))
    return {"weight_bytes": len(artifact.weights), "code_bytes": code, "arena_bytes": arena}


def _geometry(group: Group, tasks: Size) -> dict[str, str]:
    loops = " x ".join(str(axis.extent) for axis in group.shared[0]) or "1"
    return {"parallel loops": loops, "tasks": str(tasks) if isinstance(tasks, int) else "set at run time"}
