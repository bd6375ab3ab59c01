"""PTX for NVIDIA GPUs from sm_80 on, run through the driver alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from planish.base.errors import PlanishError

if TYPE_CHECKING:
    from planish.base.origins import Provenance
    from planish.ir.host import HostProgram
    from planish.report.records import LaunchRecord
    from planish.runtime.signature import Signature
    from planish.targets.base import Observer, Options
    from planish.targets.cuda.executable import CudaExecutable

STAGES = ("kernels", "commands", "llvm", "ptx")
_CAVEAT = "this target has not yet run on hardware"


def status() -> str:
    from planish.targets.cuda.driver import current_gpu

    try:
        gpu = current_gpu()
    except PlanishError as error:
        return f"can only explain: {error} ({_CAVEAT})"
    return f"ready: {gpu.name}, sm_{gpu.capability} ({_CAVEAT})"


def build(
    program: HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
) -> tuple[CudaExecutable, list[LaunchRecord]]:
    from planish.targets.cuda.compiler import compile_program

    return compile_program(program, signature, provenance, options, observe)
