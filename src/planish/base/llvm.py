"""Using LLVM, whose state belongs to the whole process, from a process that lasts."""

from contextlib import AbstractContextManager

import llvmlite.binding as llvm
from llvmlite.binding import ffi, newpassmanagers

from planish.system.forks import make_forks_wait_for

LLVM_LOCK: AbstractContextManager[None] = ffi.lib._lock
"""llvmlite takes this for each call. Hold it to keep several calls together."""

make_forks_wait_for(LLVM_LOCK)


def run_passes(passes: llvm.ModulePassManager, module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Frees `passes` afterwards, which llvmlite never does."""
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
