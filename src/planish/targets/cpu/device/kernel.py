"""Kernels for one thread. Each takes its tensors as parameters, and runs all its tasks in one call."""

from planish.base.dtypes import I64
from planish.codegen.builder import Builder
from planish.ir.kernel import POINTER, Block, Instruction, Loop, Reg
from planish.ir.loops import Group
from planish.ir.tensors import Tensor
from planish.symbolic import Size
from planish.targets.cpu.device.device import Device
from planish.targets.cpu.kernel import Kernel, KernelBuilder
from planish.targets.cpu.schedule import Scheduler, choose_schedule


class DeviceKernelBuilder(KernelBuilder):
    """Builds function(cells, scratch, *arguments)."""

    def _open_function(self) -> None:
        self.b = b = Builder(self.name, [POINTER, POINTER, I64])
        self._counter = b.parameters.pop()
        self.frame, self._scratch = b.parameters
        self.task = b.name(self._counter)
        self.previous_task = self.task - 1

    def _argument(self, wanted: Tensor | Size) -> Reg:
        if wanted not in self._arguments:
            self._arguments[wanted] = self.b.add_parameter(POINTER if isinstance(wanted, Tensor) else I64)
        return self._arguments[wanted]

    def finish(self, kind: str, work: Size) -> Kernel:
        count = self.b.constant(self.tasks) if isinstance(self.tasks, int) else self._argument(self.tasks)
        body = self.b.function.body
        stack = [s for s in body.statements if isinstance(s, Instruction) and s.op in ("variable", "array")]
        task = Block(0, body.statements[len(stack) :])  # the builder puts those first
        body.statements = [*stack, Loop(self._counter, count, task)]
        return super().finish(kind, work)


class DeviceScheduler(Scheduler):
    def __init__(self, device: Device, precision: str) -> None:
        super().__init__(device.cpu, precision, lambda function: None)
        self.device = device

    def new_kernel(self, name: str, group: Group) -> Kernel:
        device = self.device
        k = DeviceKernelBuilder(name, self.cpu, self.precision, threads=1, alignment=device.alignment)
        k.b.own_functions = device.functions
        return device.schedule(k, group) or choose_schedule(k, group)
