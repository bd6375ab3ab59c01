"""PTX for NVIDIA GPUs from sm_80 on, run through the driver alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from planish.base.errors import PlanishError
from planish.targets.base import PIPELINE_STAGES, Built, Observer, Options, Target

if TYPE_CHECKING:
    from planish.base.origins import Provenance
    from planish.ir.host import HostProgram
    from planish.runtime.signature import Signature

_CAVEAT = "this target has not yet run on hardware"


class Cuda(Target):
    stages = (*PIPELINE_STAGES, "kernels", "commands", "llvm", "ptx")
    takes_cuda_arrays = True
    runs_routines = False

    def status(self) -> str:
        from planish.targets.cuda.driver import current_gpu

        try:
            gpu = current_gpu()
        except PlanishError as error:
            return f"can only explain: {error} ({_CAVEAT})"
        return f"ready: {gpu.name}, sm_{gpu.capability} ({_CAVEAT})"

    def build(
        self, program: HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
    ) -> Built:
        from planish.targets.cuda.compiler import compile_program

        return compile_program(program, signature, provenance, options, observe)
