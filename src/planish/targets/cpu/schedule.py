"""Gives each fused group its kernel."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from planish.base.origins import Origins
from planish.fusion.canonical import Canonicaliser
from planish.ir import loops
from planish.ir.imperative.routines import Routine
from planish.ir.kernel import Function
from planish.ir.loops import Group
from planish.ir.tensors import Tensor
from planish.targets.cpu.gemm.attention import schedule_attention
from planish.targets.cpu.gemm.contraction import schedule_contraction
from planish.targets.cpu.gemm.narrow import schedule_narrow
from planish.targets.cpu.gemm.requantised import is_requantised, schedule_requantised
from planish.targets.cpu.gemm.scaled import has_packed_weights, schedule_scaled
from planish.targets.cpu.gemm.strategy import has_constant_right, reason_not_to_tile
from planish.targets.cpu.gemm.streamed import is_streamed, schedule_streamed
from planish.targets.cpu.kernel import Kernel, KernelBuilder
from planish.targets.cpu.loops.forests import schedule_forest
from planish.targets.cpu.loops.groups import schedule_group
from planish.targets.cpu.loops.routines import schedule_routine
from planish.targets.cpu.machine.processor import Processor


@dataclass
class Scheduled:
    kernel: Kernel
    tensors: dict[Tensor, Tensor]
    """The real tensor for each that the kernel names."""
    checks: list[Origins]


class Scheduler:
    def __init__(self, cpu: Processor, precision: str, generate: Callable[[Function], None]) -> None:
        self.cpu = cpu
        self.precision = precision
        self.generate = generate
        self.kernels: dict[Hashable, Kernel] = {}
        self._canonicalise = Canonicaliser()

    def __call__(self, group: Group) -> Scheduled:
        canonical = self._canonicalise(group)
        if canonical.key not in self.kernels:
            self.kernels[canonical.key] = self.new_kernel(f"planish_kernel_{len(self.kernels)}", canonical.group)
            self.generate(self.kernels[canonical.key].function)
        kernel = self.kernels[canonical.key]
        return Scheduled(kernel, canonical.tensors, [canonical.checks[check] for check in kernel.checks])

    def new_kernel(self, name: str, group: Group) -> Kernel:
        return choose_schedule(KernelBuilder(name, self.cpu, self.precision), group)


def choose_schedule(k: KernelBuilder, group: Group) -> Kernel:
    stage = group.stages[0]
    if isinstance(stage.core, Routine):
        return schedule_routine(k, stage)
    if isinstance(stage.core, loops.Forest):
        return schedule_forest(k, stage)
    if isinstance(stage.core, loops.Attention):
        return schedule_attention(k, stage)
    if not isinstance(stage.core, loops.Contraction):
        return schedule_group(k, group)
    if has_packed_weights(stage.core):
        return schedule_scaled(k, group.stages)
    if is_requantised(group.stages):
        return schedule_requantised(k, stage)
    if reason := reason_not_to_tile(stage.core):
        k.notes.append(("vector loops, not register tiles", reason))
        return schedule_narrow(k, stage)
    if not has_constant_right(stage.core) and is_streamed(k, stage):
        return schedule_streamed(k, stage)
    return schedule_contraction(k, group.stages)
