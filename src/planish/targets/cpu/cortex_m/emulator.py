"""Runs a program on one of QEMU's Arm boards, with no linker and no C library."""

import shutil
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from planish.base.errors import UnsupportedError
from planish.system import elf
from planish.targets.cpu.device.harness import COUNTER, MAIN

_SHIFT = 7  # each instruction takes 2 ** 7 ns: several ticks of the counter, so that counts are exact
_STACK_TOP = 0x20080000
_RESET = "planish_reset"
_FAULT = "planish_fault"
_THUMB = 1  # the low bit of a function's address

# llvmlite cannot parse another processor's assembly, so the semihosting call is given as words: bkpt 0xab; bx lr.
# Its operations are 1 to open, 5 to write and 24 to exit. The word before the memory holds its size.
_START_UP = """
@words = private constant [2 x i16] [i16 u0xbeab, i16 u0x4770], section ".text.words", align 4
@host = global ptr getelementptr (i8, ptr @words, i32 1)
@name = private constant [4 x i8] c"out\\00"
@open = private constant {{ptr, i32, i32}} {{ptr @name, i32 5, i32 3}}
@write = global {{i32, i32, i32}} {{i32 0, i32 {memory}, i32 0}}
declare void @{main}(ptr)
define i32 @{counter}() nounwind {{
  %ticks = load volatile i32, ptr inttoptr (i32 {register} to ptr)
  ret i32 %ticks
}}
define void @{fault}() nounwind {{
  %host = load ptr, ptr @host
  call i32 %host(i32 24, i32 1)
  unreachable
}}
define void @{reset}() nounwind {{
  store volatile i32 u0xf00000, ptr inttoptr (i32 u0xe000ed88 to ptr)  ; CPACR: turn on the FPU and Helium
  call void @llvm.arm.isb(i32 15)
  call void @{main}(ptr inttoptr (i32 {memory} to ptr))
  %host = load ptr, ptr @host
  %file = call i32 %host(i32 1, ptr @open)
  store i32 %file, ptr @write
  %size = load i32, ptr getelementptr (i8, ptr inttoptr (i32 {memory} to ptr), i32 -4)
  store i32 %size, ptr getelementptr (i8, ptr @write, i32 8)
  call i32 %host(i32 5, ptr @write)
  call i32 %host(i32 24, i32 u0x20026)
  unreachable
}}
"""
_MEMORY_OFFSET = 64


@dataclass(frozen=True)
class Board:
    machine: str
    counter: int
    """The address of the FPGA's 32-bit counter."""
    megahertz: int
    """Of that counter, not of the core."""
    ram: int
    """The address of its largest memory, which takes the arena and then the program."""
    ram_bytes: int

    @property
    def instructions_per_tick(self) -> Fraction:
        return Fraction(1000, self.megahertz << _SHIFT)

    @property
    def start_up(self) -> str:
        """LLVM text."""
        names = {"main": MAIN, "counter": COUNTER, "fault": _FAULT, "reset": _RESET}
        return _START_UP.format(**names, register=self.counter, memory=self.ram + _MEMORY_OFFSET)


def find_qemu() -> str:
    if found := shutil.which("qemu-system-arm"):
        return found
    raise UnsupportedError(
        "running Cortex-M code needs qemu-system-arm: install it with 'apt install qemu-system-arm' or "
        "'brew install qemu', or from qemu.org. 'planish build' works without it"
    )


def run(board: Board, objects: list[bytes], memory: bytes) -> bytes:
    """`objects` hold the start-up code and `planish_main`. Gives the memory after the call."""
    qemu = find_qemu()
    data = struct.pack(f"<{_MEMORY_OFFSET - 4}xI", len(memory)) + memory
    data += bytes(-len(data) % _MEMORY_OFFSET)
    program = elf.load(elf.join(objects, {_RESET: _RESET, _FAULT: _FAULT}), board.ram + len(data))
    for place, kind, target in program.relocations:
        _relocate(program.memory, place, kind, target, program.base + place)
    data += program.memory
    if len(data) > board.ram_bytes:
        raise UnsupportedError(
            f"the program and its arena take {len(data):,} bytes, and QEMU's {board.machine} has {board.ram_bytes:,}"
        )
    vectors = struct.pack("<16I", _STACK_TOP, program.symbols[_RESET], *[program.symbols[_FAULT]] * 14)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vectors").write_bytes(vectors)
        Path(folder, "ram").write_bytes(data)
        flags = f"-M {board.machine} -display none -serial none -monitor none -semihosting -icount shift={_SHIFT}"
        files = f"-kernel vectors -device loader,file=ram,force-raw=on,addr={board.ram:#x}"
        command = [qemu, *flags.split(), *files.split()]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip() or "the processor faulted"
            raise UnsupportedError(f"QEMU's {board.machine} did not finish the program: {reason}")
        return Path(folder, "out").read_bytes()


_ABSOLUTE = 2
_BRANCHES = (10, 30)
_MOVES = {47: 0, 48: 16}  # movw and movt, with the bit at which their half starts


def _relocate(memory: bytearray, place: int, kind: int, target: int, here: int) -> None:
    """As "ELF for the Arm Architecture" says. The addend lies in the instruction."""
    if kind == _ABSOLUTE:
        (addend,) = struct.unpack_from("<i", memory, place)
        struct.pack_into("<I", memory, place, target + addend)
        return
    high, low = struct.unpack_from("<HH", memory, place)
    if kind in _MOVES:
        addend = (high & 0xF) << 12 | (high >> 10 & 1) << 11 | (low >> 12 & 7) << 8 | low & 0xFF
        half = (target + addend - (addend >> 15 << 16)) >> _MOVES[kind] & 0xFFFF
        high = high & 0xFBF0 | half >> 12 | (half >> 11 & 1) << 10
        low = low & 0x8F00 | (half >> 8 & 7) << 12 | half & 0xFF
    else:
        assert kind in _BRANCHES, f"the relocation {kind}"
        distance = (target & ~_THUMB) - (here + 4)  # LLVM names the callee itself, with no further addend
        sign = distance >> 24 & 1
        first, second = (~(distance >> bit) & 1 ^ sign for bit in (23, 22))
        high = high & 0xF800 | sign << 10 | distance >> 12 & 0x3FF
        low = low & 0xD000 | first << 13 | second << 11 | distance >> 1 & 0x7FF
    struct.pack_into("<HH", memory, place, high, low)
