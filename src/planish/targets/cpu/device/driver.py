"""The host program as code: a function for each launch, and one that calls them in turn.

Each is function(arena, local memory), and gives 0 unless a check fails. Whatever is not known at compile time lies in
*cells*, an array of i64 that follows the tensors in the arena. Most programs have none.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import assert_never

from planish.base.dtypes import I32, I64, U8
from planish.base.origins import Provenance
from planish.codegen.builder import Builder
from planish.ir import host
from planish.ir.kernel import POINTER, Function, Reg
from planish.ir.tensors import Tensor
from planish.operators.primitives.indexing import OUT_OF_RANGE
from planish.runtime.cpu.abi import Cell
from planish.runtime.cpu.artifact import Fault
from planish.symbolic import Atom, Size, Symbol
from planish.targets.cpu.device.arena import Arena
from planish.targets.cpu.host.weights import Weights
from planish.targets.cpu.kernel import Derived, Packed
from planish.targets.cpu.schedule import Scheduled

WEIGHTS = "planish_weights"

Caller = Callable[["Code", int], Reg]
"""Emits the call of a launch, given its id."""


def launch_name(id: int) -> str:
    return f"planish_launch_{id}"


class Memory:
    """Where everything lies."""

    def __init__(self, arena: Arena, weights: Weights, local_bytes: int | None, scratch_offset: int = 0) -> None:
        self.arena = arena
        self.weights = weights
        self.local_bytes = local_bytes
        """None if scratch memory lies among the tensors."""
        self.scratch_offset = scratch_offset
        """In local memory."""
        self.cells: dict[Hashable, int] = {}

    def cell(self, key: Hashable) -> int:
        """The number of the cell for a symbol, the address of a tensor, or anything else."""
        if not self.cells:
            self.cells = {cell: int(cell) for cell in Cell if cell <= Cell.FAILED_EXTENT}  # kernels know these
        return self.cells.setdefault(key, len(self.cells))


class Code:
    """One of the functions, while it is built."""

    def __init__(self, name: str, memory: Memory) -> None:
        self.b = Builder(name, [POINTER, POINTER], I32)
        self.memory = memory
        self.arena, self.local = self.b.parameters
        self.cells = self.b.address(self.arena, memory.arena.size, U8)

    def read(self, key: Hashable) -> Reg:
        return self.b.load(self.cells, self.memory.cell(key), I64, changing=True)

    def write(self, key: Hashable, value: Reg) -> None:
        self.b.store(self.cells, self.memory.cell(key), self.b.cast(value, I64))

    def size(self, size: Size) -> Reg:
        return self.b.size(size, self._symbol)

    def _symbol(self, atom: Atom) -> Reg | None:
        if isinstance(atom, Derived):
            return self.size(atom.definition)
        return self.read(atom) if isinstance(atom, Symbol) else None

    def weight(self, offset: int) -> Reg:
        return self.b.address(self.b.pure("function", POINTER, 1, callee=WEIGHTS), offset, U8)

    def address(self, tensor: Tensor) -> Reg:
        if tensor.constant is not None:
            return self.weight(self.memory.weights.place(tensor))
        if buffer := self.memory.arena.fixed.get(tensor):
            return self.b.address(self.arena, buffer.offset, U8)
        return self.b.cast(self.read(tensor), POINTER)


def launch_function(id: int, scheduled: Scheduled, memory: Memory) -> Function:
    """It gives one more than the number of the kernel's check that failed."""
    code = Code(launch_name(id), memory)
    b = code.b
    kernel = scheduled.kernel

    def argument(wanted: Tensor | Size) -> Reg:
        if isinstance(wanted, Packed):
            return code.weight(memory.weights.place_packed(wanted, scheduled.tensors))
        return code.address(scheduled.tensors[wanted]) if isinstance(wanted, Tensor) else code.size(wanted)

    scratch = b.address(code.local, memory.scratch_offset, U8)
    if memory.local_bytes is None:
        scratch = b.address(code.arena, memory.arena.scratch[id].offset, U8)
    if kernel.checks:
        code.write(Cell.FAILED_CHECK, b.constant(0))
    b.call(kernel.function.name, code.cells, scratch, *map(argument, kernel.arguments))
    b.finish(b.cast(code.read(Cell.FAILED_CHECK), I32) if kernel.checks else 0)
    return b.function


def call_directly(code: Code, id: int) -> Reg:
    return code.b.call(launch_name(id), code.arena, code.local, returns=I32)


class Driver:
    """Builds `function`, which gives one more than the position in `faults` of the check that failed."""

    def __init__(
        self,
        code: Code,
        program: host.HostProgram,
        scheduled: Mapping[int, Scheduled],
        provenance: Provenance,
        call: Caller = call_directly,
    ) -> None:
        self.code = code
        self.b = code.b
        self.scheduled = scheduled
        self.provenance = provenance
        self.call = call
        self.faults: list[Fault] = []
        arena = code.memory.arena
        for slot, buffer in arena.swapped.items():
            code.write(("slot", slot), self.b.address(code.arena, buffer.offset, U8))
        self.steps(program.steps)
        for tensor in program.outputs:
            if tensor not in program.provided:
                code.write(("offset", tensor), self.b.cast(code.address(tensor), I64) - self.b.cast(code.arena, I64))
                for dimension, extent in enumerate(tensor.type.shape):
                    code.write(("extent", tensor, dimension), code.size(extent))
        self.b.finish(0)
        self.function = self.b.function

    def steps(self, steps: list[host.Step]) -> None:
        for step in steps:
            self.step(step)

    def step(self, step: host.Step) -> None:
        b = self.b
        code = self.code
        arena = code.memory.arena
        match step:
            case host.Check():
                self._check(step)
            case host.Allocate():
                if step.slot in arena.swapped:
                    code.write(step.tensor, code.read(("slot", step.slot)))
            case host.View():
                if step.tensor not in arena.fixed:  # an output that a branch writes is in its place already
                    code.write(step.tensor, b.address(code.address(step.base), code.size(step.offset), U8))
            case host.Swap():
                first, second = (("slot", slot) for slot in step.slots)
                self._assign({first: code.read(second), second: code.read(first)})
            case host.Bind():
                self._assign({symbol: code.size(value) for symbol, value in step.values.items()})
            case host.Copy():
                self._copy(step)
            case host.ReadScalar():
                code.write(step.symbol, b.load(code.address(step.source), 0, I64, changing=True))
            case host.If():
                with b.when(code.size(step.condition) > 0) as statement:
                    self.steps(step.bodies[0])
                with b.otherwise(statement):
                    self.steps(step.bodies[1])
            case host.While():
                self._while(step)
            case host.Launch():
                self._launch(step)
            case _:
                assert_never(step)

    def _assign(self, values: Mapping[Hashable, Reg]) -> None:
        for key, value in values.items():
            self.code.write(key, value)

    def _check(self, step: host.Check) -> None:
        check = step.requirement
        code = self.code
        shown = [("shown", number) for number in range(len(check.shown))]
        broadcasting = sorted(check.origins) if check.is_broadcast else []
        place = self.provenance.describe(check.origins)
        self.faults.append(Fault([place], check.message, [*map(code.memory.cell, shown)], broadcasting))
        with self.b.when(code.size(check.condition) < 0, rare=True):
            self._assign(dict(zip(shown, map(code.size, check.shown))))
            self.b.finish(len(self.faults))

    def _copy(self, step: host.Copy) -> None:
        b = self.b
        target = self.code.address(step.target)
        source = self.code.address(step.source)
        size = b.cast(self.code.size(step.target.type.bytes), I32)
        b.call("memcpy", target, source, size, returns=POINTER)

    def _while(self, step: host.While) -> None:
        b = self.b
        code = self.code
        limit = code.size(step.limit)
        with b.forever() as iteration:
            code.write(step.iteration, iteration)
            b.leave_if(iteration >= limit)
            if step.flag:
                b.leave_if(b.load(code.address(step.flag), 0, U8, changing=True).equals(0))
            self.steps(step.body)

    def _launch(self, step: host.Launch) -> None:
        failed = self.call(self.code, step.id)
        if checks := self.scheduled[step.id].checks:
            with self.b.when(failed.differs(0), rare=True):
                self.b.finish(failed + len(self.faults))
            shown: list[int] = [Cell.FAILED_INDEX, Cell.FAILED_EXTENT]
            self.faults += [Fault([self.provenance.describe(origins)], OUT_OF_RANGE, shown) for origins in checks]
