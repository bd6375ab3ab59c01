"""Runs LLVM. The kernel builder has already shared and hoisted, so few passes are needed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from planish.base.llvm import OPTIONS_LOCK, emit_beside_others, run_passes
from planish.codegen.llvm import Module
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
        target = _target(cpu.triple)
        machine = target.create_target_machine(cpu.llvm_name, cpu.llvm_features, opt=2, reloc="pic", codemodel="small")
    yield machine
    idle.append(machine)


@cache
def _target(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


@cache
def _header(cpu: Processor) -> str:
    with _machine(cpu) as machine:
        return f'target triple = "{cpu.triple}"\ntarget datalayout = "{machine.target_data}"\n\n'


def llvm_text(functions: Sequence[Function], cpu: Processor) -> str:
    module = Module()
    for function in functions:
        module.define(verified(function))
    return module_text(module, cpu)


def module_text(module: Module, cpu: Processor) -> str:
    text = _header(cpu) + module.text(8 * cpu.vector_bytes)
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


class Passes(NamedTuple):
    """Two passes of LLVM that some code does better without, where the processor reorders instructions well."""

    scheduler: bool = True
    """It undoes the interleaving of wide vectors: on Zen 3 a quarter of a sine's time. Without it, tiles spill."""
    strength_reduction: bool = True
    """It is up to half of LLVM's time."""


EVERY_PASS = Passes()


@contextmanager
def running(passes: Passes, cpu: Processor) -> Iterator[None]:
    """Sets LLVM's options, which hold for the whole process."""
    with OPTIONS_LOCK:
        for option in ("-enable-post-misched=false", "-post-RA-scheduler=false"):
            llvm.set_option("planish", option)
        _choose(passes if cpu.family.reorders_well else EVERY_PASS)
        try:
            yield
        finally:
            _choose(EVERY_PASS)


def _choose(passes: Passes) -> None:
    llvm.set_option("planish", f"-enable-misched={int(passes.scheduler)}")
    llvm.set_option("planish", f"-disable-lsr={int(not passes.strength_reduction)}")


def object_code(functions: Sequence[Function], cpu: Processor) -> bytes:
    return object_from_text(llvm_text(functions, cpu), cpu)


def object_from_text(text: str, cpu: Processor) -> bytes:
    with running(EVERY_PASS, cpu):
        return emit(text, cpu)


def emit(text: str, cpu: Processor) -> bytes:
    """Object code. Several threads may call this at once, while one of them is `running` the passes."""
    with _machine(cpu) as machine:
        return emit_beside_others(machine, _optimised(text, machine))


def assembly(functions: Sequence[Function], cpu: Processor, passes: Passes = EVERY_PASS) -> str:
    with running(passes, cpu), _machine(cpu) as machine:
        return machine.emit_assembly(_optimised(llvm_text(functions, cpu), machine))
