"""Runs LLVM's NVPTX target."""

from functools import cache

import llvmlite.binding as llvm

from planish.base.llvm import Passes, run_passes, running, target_of

_TRIPLE = "nvptx64-nvidia-cuda"
_PROCESSOR = "sm_80"
_PTX_VERSION = "+ptx70"  # the driver compiles this for any later GPU


@cache
def _machine() -> llvm.TargetMachine:
    return target_of(_TRIPLE).create_target_machine(_PROCESSOR, _PTX_VERSION, opt=2, codemodel="small")


def with_header(text: str) -> str:
    return f'target triple = "{_TRIPLE}"\ntarget datalayout = "{_machine().target_data}"\n\n{text}'


def optimised(text: str) -> llvm.ModuleRef:
    module = llvm.parse_assembly(with_header(text), llvm.create_context())
    module.verify()  # an invalid module would end the process later on
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    run_passes(passes, module, _machine())
    return module


def ptx(module: llvm.ModuleRef) -> str:
    with running(Passes(scheduler=False)):  # the driver schedules
        return _machine().emit_assembly(module)
