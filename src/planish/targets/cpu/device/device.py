"""What differs from one bare processor to another, and the image of a program that is compiled for one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import llvmlite.binding as llvm

from planish.base.dtypes import DType
from planish.base.errors import UnsupportedError
from planish.base.llvm import Passes, run_passes, running, target_of
from planish.codegen.llvm import Module, render
from planish.ir.kernel import Function, Reg
from planish.ir.loops import Group
from planish.ir.verify import verified
from planish.runtime.cpu.abi import ENTRY
from planish.runtime.cpu.artifact import Fault
from planish.system import elf
from planish.targets.cpu.device.driver import WEIGHTS
from planish.targets.cpu.device.harness import MAIN
from planish.targets.cpu.device.narrowing import narrowed
from planish.targets.cpu.kernel import Kernel, KernelBuilder
from planish.targets.cpu.machine.processor import Processor


class Device:
    """A processor with 32-bit pointers and one thread, and its emulator."""

    cpu: Processor
    unit: str
    """What its emulator counts."""
    units_per_tick = Fraction(1)
    """Of the emulator's counter. The denominator is a power of two."""
    alignment: int
    """Of the arena, and of each tensor, weight and piece of scratch memory."""
    passes = Passes(late_scheduler=True)
    """Those that LLVM would choose for it."""
    slack = 0
    """How many bytes past the end of a tensor a kernel may read."""
    slack_before = 0
    """The same before its start. It is a multiple of `alignment`."""
    has_local_memory = False
    """Whether all scratch memory is one block, which the caller may put in faster memory."""
    most_local_bytes: int | None = None
    """The size of that memory, if the user gave it."""
    functions: Mapping[str, Callable[..., Reg | None]] = {}
    """See `Builder.own_functions`."""
    helpers: Mapping[str, Callable[[], Function]] = {}
    """Builds each function of the runtime library that LLVM may call."""
    compile_command = "cc -O2 -c main.c"
    """For the sample."""
    c_condition = "1"
    """What a C preprocessor finds true, if its compiler is set for a processor that can run the code."""

    def schedule(self, k: KernelBuilder, group: Group) -> Kernel | None:
        """Its own kernel for a group. With None, for which it must leave `k` as it is, a shared schedule serves."""
        return None

    def emulate(self, image: Image, memory: bytes, *, counting: bool) -> bytes:
        """Calls `planish_main` of `image.with_harness()` on a copy of `memory`, and gives what is there afterwards.

        Its start-up code defines `i32 planish_counter()`. With `counting`, the counts matter and the values do not.
        """
        raise NotImplementedError

    def renderer(self) -> Module:
        return Module()

    def add_passes(self, passes: llvm.ModulePassManager) -> None:
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
        passes.add_aggressive_dce_pass()  # narrowing leaves 64-bit values that nothing reads

    @cached_property
    def machine(self) -> llvm.TargetMachine:
        cpu = self.cpu
        target = target_of(cpu.triple)
        return target.create_target_machine(cpu.name, cpu.llvm_features, opt=2, reloc="static", codemodel="small")

    def lowered(self, function: Function) -> Function:
        """The kernel IR as it is rendered."""
        return narrowed(function)

    def llvm_text(self, functions: Sequence[Function]) -> str:
        lowered = [verified(self.lowered(verified(function))) for function in functions]
        return render(lowered, 8 * self.cpu.vector_bytes, self.renderer())

    def _optimised(self, text: str) -> llvm.ModuleRef:
        header = f'target triple = "{self.cpu.triple}"\ntarget datalayout = "{self.machine.target_data}"\n'
        module = llvm.parse_assembly(header + text, llvm.create_context())
        module.verify()  # an invalid module would end the process later on
        passes = llvm.create_new_module_pass_manager()
        self.add_passes(passes)
        run_passes(passes, module, self.machine)
        return module

    def object_from_text(self, text: str) -> bytes:
        with running(self.passes):
            return self.machine.emit_object(self._optimised(text))

    def object_code(self, functions: Sequence[Function]) -> bytes:
        return self.object_from_text(self.llvm_text(functions))

    def assembly(self, functions: Sequence[Function]) -> str:
        with running(self.passes):
            return self.machine.emit_assembly(self._optimised(self.llvm_text(functions)))


@dataclass(frozen=True)
class Port:
    """An input or an output in the arena. If the data decide its size, `offset` and `shape` name cells."""

    dtype: DType
    offset: int
    shape: tuple[int, ...]
    is_fixed: bool = True


@dataclass
class Image:
    device: Device
    functions: list[Function]
    """The kernels, their routines, the launches and the driver."""
    users: Mapping[str, str]
    """For each kernel and routine, an operation that needs it."""
    harness: list[Function]
    weights: bytes
    inputs: list[Port]
    outputs: list[Port]
    faults: list[Fault]
    launches: int
    arena_bytes: int
    """The tensors, then the cells, then the local memory."""
    cells_offset: int
    local_offset: int
    symbols: dict[str, int]
    """The cell of each, by name."""

    @cached_property
    def objects(self) -> list[bytes]:
        """The code, and those functions of the runtime library that it calls."""
        device = self.device
        objects = [device.object_code(self.functions)]
        defined = {WEIGHTS}
        for code in objects:  # the list grows as it is walked
            if missing := [name for name in elf.undefined_symbols(code) if name not in defined]:
                defined.update(missing)
                objects.append(device.object_code([self._helper(name) for name in missing]))
        return objects

    def _helper(self, name: str) -> Function:
        if name in self.device.helpers:
            return replace(self.device.helpers[name](), name=name)
        for function in self.functions:
            if function.name in self.users and name in elf.undefined_symbols(self.device.object_code([function])):
                place = self.users[function.name]
                raise UnsupportedError(f"{place}: {self.device.cpu.name} has no instruction for it (it needs {name})")
        raise AssertionError(f"there is no helper {name}")

    @property
    def code_bytes(self) -> int:
        return sum(map(elf.loaded_bytes, self.objects))

    def _joined(self, more: Sequence[bytes], exported: Mapping[str, str]) -> bytes:
        weights = elf.data_object(self.objects[0], WEIGHTS, self.weights, self.device.alignment)
        return elf.join([weights, *more, *self.objects], exported)

    def object_file(self, entry: str) -> bytes:
        """One object that needs nothing, and shows only the driver, under this name."""
        return self._joined([], {ENTRY: entry})

    @cached_property
    def _harness_object(self) -> bytes:
        return self.device.object_code(self.harness)

    def with_harness(self) -> bytes:
        """One object that defines `planish_main`, and needs only `planish_counter`."""
        return self._joined([self._harness_object], {MAIN: MAIN})
