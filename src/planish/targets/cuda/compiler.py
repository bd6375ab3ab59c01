"""From a host program to PTX and a command graph."""

from functools import cache, partial

from planish.base.dtypes import DType
from planish.base.errors import UnsupportedError
from planish.base.origins import Provenance
from planish.base.progress import announce
from planish.codegen.builder import Builder
from planish.codegen.functions import apply_function
from planish.codegen.maths import Maths
from planish.ir.host import HostProgram
from planish.ir.kernel import Function, Reg
from planish.ir.text import format_function
from planish.runtime.signature import Signature
from planish.targets.base import Built, Observer, Options
from planish.targets.cuda import codegen
from planish.targets.cuda.attention import schedule_attention
from planish.targets.cuda.contraction import schedule_contraction
from planish.targets.cuda.executable import CudaExecutable
from planish.targets.cuda.render import parameter_bytes, render
from planish.targets.gpu.assemble import Assembler
from planish.targets.gpu.commands import GpuArtifact
from planish.targets.gpu.describe import format_commands, launch_records, report_sections
from planish.targets.gpu.device import Device
from planish.targets.gpu.schedule import Scheduler

_MOST_PARAMETER_BYTES = 4096  # of one kernel, before PTX 8.1


def _apply(b: Builder, name: str, *operands: Reg) -> Reg:
    """The CPU's polynomials, each built once as a routine, which LLVM may inline."""
    dtype = operands[-1].dtype
    if not dtype.is_float or not hasattr(Maths, name):
        return apply_function(b, name, *operands)
    routine = b.routine(f"planish_{name}_{dtype}", partial(_routine, name, dtype, len(operands)))
    return b.pure("call", dtype, 1, *operands, callee=routine)


@cache
def _routine(name: str, dtype: DType, arity: int) -> Function:
    b = Builder(f"planish_{name}_{dtype}", [dtype] * arity, dtype)
    b.finish(apply_function(b, name, *b.parameters))
    return b.function


CUDA = Device(
    "CUDA",
    shared_bytes=48 << 10,  # the most that a kernel may declare statically
    max_bindings=None,
    binding_bytes=1 << 30,
    has_f64=True,
    apply=_apply,
)


def compile_program(
    program: HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
) -> Built:
    announce("Scheduling kernels")
    scheduler = Scheduler(CUDA, options.precision, special=(schedule_contraction, schedule_attention))
    assembler = Assembler(program, signature, provenance, scheduler)
    graph = assembler.assemble()
    for node in assembler.nodes:
        if (size := parameter_bytes(graph.kernels[node.kernel])) > _MOST_PARAMETER_BYTES:
            raise UnsupportedError(
                f"{provenance.describe(node.launch.origins)}: its kernel has {size:,} bytes of parameters, and CUDA "
                f"allows {_MOST_PARAMETER_BYTES:,}: split it into operations with fewer inputs"
            )
    kernels = [(kernel.function, shader) for kernel, shader in zip(assembler.kernels, graph.kernels)]
    observe("kernels", lambda: "\n".join(format_function(function) for function, _ in kernels))
    observe("commands", lambda: format_commands(graph, assembler.nodes))
    observe("llvm", lambda: codegen.with_header(render(kernels)))
    observe("ptx", lambda: codegen.ptx(codegen.optimised(render(kernels))))
    # A module for each, since the driver compiles a module when it is loaded, and many kernels serve only rare sizes.
    for number, (function, shader) in enumerate(kernels):
        announce(f"Generating PTX: kernel {number + 1} of {len(kernels)}")
        shader.code = codegen.ptx(codegen.optimised(render([(function, shader)])))
    announce("Packing weights")
    artifact = GpuArtifact(graph, assembler.weights.write())
    executable = CudaExecutable(artifact, signature, report_sections(graph, assembler.nodes))
    return Built(executable, launch_records(graph, assembler.nodes, "PTX"), provenance, steps=assembler.reported)
