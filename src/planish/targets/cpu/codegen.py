"""Runs LLVM. The kernel builder has already shared and hoisted, so few passes are needed."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import llvmlite.binding as llvm

from planish.ir.kernel import Function
from planish.targets.cpu.processor import Processor
from planish.targets.cpu.render import render

_routine_objects: dict[tuple[Processor, str], tuple[bytes, Function]] = {}


@cache
def _machine(cpu: Processor) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(cpu.triple)
    return target.create_target_machine(cpu.name, cpu.llvm_features, opt=2, reloc="pic", codemodel="small")


def llvm_text(functions: Sequence[Function], cpu: Processor) -> str:
    header = f'target triple = "{cpu.triple}"\ntarget datalayout = "{_machine(cpu).target_data}"\n\n'
    return header + render(functions, 8 * cpu.vector_bytes)


def _optimised(functions: Sequence[Function], cpu: Processor) -> llvm.ModuleRef:
    module = llvm.parse_assembly(llvm_text(functions, cpu), llvm.create_context())
    module.verify()  # an invalid module would end the process later on
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(_machine(cpu), llvm.create_pipeline_tuning_options()))
    return module


def object_code(functions: Sequence[Function], cpu: Processor) -> bytes:
    return _machine(cpu).emit_object(_optimised(functions, cpu))


def assembly(functions: Sequence[Function], cpu: Processor) -> str:
    return _machine(cpu).emit_assembly(_optimised(functions, cpu))


def routines(
    callees: Iterable[tuple[str, Callable[[], Function]]], cpu: Processor
) -> dict[str, tuple[bytes, Function]]:
    """The shared routines that these need, and theirs in turn. Each is compiled once in a process."""
    found: dict[str, tuple[bytes, Function]] = {}
    pending = list(callees)
    while pending:
        name, build = pending.pop()
        if name not in found:
            if (cpu, name) not in _routine_objects:
                function = build()
                _routine_objects[cpu, name] = object_code([function], cpu), function
            found[name] = _routine_objects[cpu, name]
            pending += found[name][1].callees.items()
    return found
