"""Using LLVM, whose state belongs to the whole process, from a process that lasts."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite.binding import ffi, newpassmanagers

from planish.system.forks import make_forks_wait_for

LLVM_LOCK: AbstractContextManager[None] = ffi.lib._lock
"""llvmlite takes this for each call. Hold it to keep several calls together."""

OPTIONS_LOCK: AbstractContextManager[Any] = threading.RLock()
"""Hold it to change LLVM's options, and to generate code, which reads them. Take it before `LLVM_LOCK`."""

make_forks_wait_for(LLVM_LOCK)
make_forks_wait_for(OPTIONS_LOCK)


@cache
def target_of(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


class Passes(NamedTuple):
    """Parts of LLVM's code generator that options turn on and off, for the whole process."""

    scheduler: bool = True
    late_scheduler: bool = False
    """The same scheduler again, once registers are assigned."""
    late_list_scheduler: bool = False
    strength_reduction: bool = True


@contextmanager
def running(passes: Passes) -> Iterator[None]:
    """Every target generates code within this. An option cannot be unset, so none may count on a default."""
    with OPTIONS_LOCK:
        _choose(passes)
        try:
            yield
        finally:
            _choose(Passes())  # for other users of llvmlite, such as Numba


def _choose(passes: Passes) -> None:
    options = {
        "enable-misched": passes.scheduler,
        "enable-post-misched": passes.late_scheduler,
        "post-RA-scheduler": passes.late_list_scheduler,
        "disable-lsr": not passes.strength_reduction,
    }
    for name, is_set in options.items():
        llvm.set_option("planish", f"-{name}={int(is_set)}")


def run_passes(passes: llvm.ModulePassManager, module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Frees `passes` afterwards, which llvmlite never does."""
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()


def emit_beside_others(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """As `machine.emit_object`, but without llvmlite's lock, which would let only one thread generate code.

    LLVM allows this where threads share neither a context nor a machine, and the options do not change.
    """
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, True, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
