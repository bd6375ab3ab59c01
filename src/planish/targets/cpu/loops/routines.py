"""The kernel of a routine: one task, since its iterations may depend on each other."""

from planish.codegen.axes import flatten_stage
from planish.codegen.routines import emit_routine
from planish.ir.imperative.routines import Routine
from planish.ir.loops import Stage
from planish.targets.cpu.kernel import Kernel, KernelBuilder


def schedule_routine(k: KernelBuilder, stage: Stage) -> Kernel:
    flat = flatten_stage(stage)
    assert isinstance(flat.core, Routine)
    has_plain_vectors = k.cpu.family.suits_vectors is None
    emit_routine(k, flat, flat.core, k.cpu.lanes(flat.core.dtype) if has_plain_vectors else 1)
    return k.finish("routine", stage.target.type.size)
