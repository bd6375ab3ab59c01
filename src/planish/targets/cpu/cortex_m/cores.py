"""The processors, as data."""

from collections.abc import Sequence
from functools import cache, cached_property

from planish.base.errors import InputError
from planish.codegen.llvm import Module
from planish.ir.kernel import Function
from planish.ir.loops import Group
from planish.targets.cpu.cortex_m import emulator
from planish.targets.cpu.cortex_m.addressing import with_displacements
from planish.targets.cpu.cortex_m.emulator import Board
from planish.targets.cpu.cortex_m.helium import HeliumModule
from planish.targets.cpu.cortex_m.helpers import HELPERS
from planish.targets.cpu.cortex_m.instructions import DSP_FUNCTIONS, HELIUM_FUNCTIONS
from planish.targets.cpu.cortex_m.layers import schedule_layers
from planish.targets.cpu.device.device import Device, Image
from planish.targets.cpu.kernel import Kernel, KernelBuilder
from planish.targets.cpu.machine.instructions import Family
from planish.targets.cpu.machine.processor import Processor

_THUMB = Family("thumb", ("llvm.arm.hint", (1,)), reorders_well=False)


class Core(Device):
    unit = "instructions"
    alignment = 8
    helpers = HELPERS

    def __init__(self, cpu: Processor, board: Board) -> None:
        self.cpu = cpu
        self.board = board
        self.slack = cpu.vector_bytes
        self.functions = HELIUM_FUNCTIONS if "mve" in cpu.features else DSP_FUNCTIONS
        self.units_per_tick = board.instructions_per_tick
        needed = "__ARM_FEATURE_MVE == 3" if "mve" in cpu.features else "defined(__ARM_FEATURE_DSP)"
        self.c_condition = f"!defined(__arm__) || (defined(__ARM_FP) && {needed})"
        flags = f"-O2 -mcpu={cpu.name} -mfloat-abi=hard --specs=nosys.specs"
        self.compile_command = f"arm-none-eabi-gcc {flags} main.c model.o -o main.elf"

    def schedule(self, k: KernelBuilder, group: Group) -> Kernel | None:
        return schedule_layers(k, group)

    def renderer(self) -> Module:
        return HeliumModule() if "mve" in self.cpu.features else Module()

    def lowered(self, function: Function) -> Function:
        return with_displacements(super().lowered(function))

    @cached_property
    def _start_up(self) -> bytes:
        return self.object_from_text(self.board.start_up)

    def emulate(self, image: Image, memory: bytes, *, counting: bool) -> bytes:
        return emulator.run(self.board, [self._start_up, image.with_harness()], memory)


def _processor(triple: str, name: str, features: Sequence[str], vector_bytes: int, registers: int) -> Processor:
    """There may be no cache at all. The sizes given for them keep the scratch memory of a kernel small."""
    return Processor(
        triple,
        name,
        _THUMB,
        frozenset(features),
        llvm_features="",  # the name implies them
        vector_bytes=vector_bytes,
        registers=registers,
        l1_bytes=4 << 10,
        l2_bytes=16 << 10,
        has_slow_caches=False,
        outruns_l2=False,
    )


_CORES = {
    "cortex-m55": (
        _processor("thumbv8.1m.main-none-eabihf", "cortex-m55", ["dsp", "fpu", "mve"], vector_bytes=16, registers=8),
        Board("mps3-an547", counter=0x49302018, megahertz=20, ram=0x60000000, ram_bytes=128 << 20),
    ),
    "cortex-m4": (
        _processor("thumbv7em-none-eabihf", "cortex-m4", ["dsp", "fpu"], vector_bytes=4, registers=32),
        Board("mps2-an386", counter=0x40028018, megahertz=25, ram=0x21000000, ram_bytes=16 << 20),
    ),
}


@cache
def core_named(name: str | None) -> Core:
    name = name or next(iter(_CORES))
    if name not in _CORES:
        raise InputError(f"'{name}' is not a known processor of the target cortex-m; there are {', '.join(_CORES)}")
    return Core(*_CORES[name])
