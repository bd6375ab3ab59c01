"""Runs LLVM. The kernel builder has already shared and hoisted, so few passes are needed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import llvmlite.binding as llvm

from planish.base.llvm import Passes, emit_beside_others, run_passes, running, target_of
from planish.codegen.llvm import Module, render
from planish.ir.kernel import Function
from planish.ir.verify import verified
from planish.targets.cpu.machine.processor import Processor
from planish.targets.cpu.machine.triples import c_library

_idle_machines: dict[Processor, list[llvm.TargetMachine]] = {}


@contextmanager
def _machine(cpu: Processor) -> Iterator[llvm.TargetMachine]:
    """One that no other thread is using."""
    idle = _idle_machines.setdefault(cpu, [])
    try:
        machine = idle.pop()
    except IndexError:
        target = target_of(cpu.triple)
        machine = target.create_target_machine(cpu.llvm_name, cpu.llvm_features, opt=2, reloc="pic", codemodel="small")
    yield machine
    idle.append(machine)


@cache
def _header(cpu: Processor) -> str:
    with _machine(cpu) as machine:
        return f'target triple = "{cpu.triple}"\ntarget datalayout = "{machine.target_data}"\n\n'


def llvm_text(functions: Sequence[Function], cpu: Processor) -> str:
    return _completed(render([*map(verified, functions)], 8 * cpu.vector_bytes), cpu)


def module_text(module: Module, cpu: Processor) -> str:
    return _completed(module.text(8 * cpu.vector_bytes), cpu)


def _completed(body: str, cpu: Processor) -> str:
    text = _header(cpu) + body
    if cpu.llvm_name != cpu.name:
        text = text.replace("attributes #0 = {", f'attributes #0 = {{ "tune-cpu"="{cpu.name}"')
    for name, definition in c_library(cpu.triple).adapters:
        text = re.sub(rf"^declare \w+ @{name}\(.*", definition, text, flags=re.MULTILINE)
    return text


def _optimised(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text, llvm.create_context())
    module.verify()  # an invalid module would end the process later on
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_simplify_pass()  # gives each loop a block to hoist into, even without strength reduction
    run_passes(passes, module, machine)
    return module


def passes_for(cpu: Processor, *, is_kernel: bool = False, steps_its_pointers: bool = False) -> Passes:
    """Where the processor reorders instructions well, some code does better without two of LLVM's passes.

    The scheduler undoes a kernel's interleaving of wide vectors, on Zen 3 a quarter of a sine's time. Register tiles do
    need it, or they spill. Strength reduction is nearly half of LLVM's time, and gains nothing in a kernel, whose
    builder adds each term of an address in its own loop.
    """
    if not cpu.family.reorders_well:
        return Passes()
    return Passes(scheduler=not is_kernel, strength_reduction=not (is_kernel or steps_its_pointers))


def object_code(functions: Sequence[Function], cpu: Processor) -> bytes:
    return object_from_text(llvm_text(functions, cpu), cpu)


def object_from_text(text: str, cpu: Processor) -> bytes:
    with running(Passes()):
        return emit(text, cpu)


def emit(text: str, cpu: Processor) -> bytes:
    """Object code. Several threads may call this at once, while one of them is `running` the passes."""
    with _machine(cpu) as machine:
        return emit_beside_others(machine, _optimised(text, machine))


def assembly(functions: Sequence[Function], cpu: Processor, passes: Passes) -> str:
    with running(passes), _machine(cpu) as machine:
        return machine.emit_assembly(_optimised(llvm_text(functions, cpu), machine))
