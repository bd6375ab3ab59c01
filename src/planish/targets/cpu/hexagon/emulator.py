"""Runs a program under QEMU, as a Linux process with no C library.

QEMU has no float instruction of HVX. So a kernel that has some runs twice. First goes its real code, with an integer
addition in place of each, and its packets are counted. Then the count pauses, and the same kernel IR writes the real
results with a model of those instructions.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from planish.base.dtypes import I32
from planish.base.errors import PlanishError, UnsupportedError
from planish.codegen.llvm import render
from planish.ir.kernel import Function, Reg
from planish.system import elf
from planish.targets.cpu.device.device import Device, Image
from planish.targets.cpu.device.driver import WEIGHTS
from planish.targets.cpu.hexagon.hvx import BYTES, RegisterBuilder
from planish.targets.cpu.hexagon.lowering import checked_kernel, is_kernel
from planish.targets.cpu.hexagon.model import ModelledModule, model_functions, without_floats

_MODELLED = "_modelled"
_MARGIN = 4096  # around the arena, for the loads that reach beyond it

# llvmlite parses no inline assembly for another processor, so two functions are machine words:
#   syscall(a, b, c, number):  r6 = r3; trap0(#1); jumpr r31
#   packets():                 r0 = c20; jumpr r31      (QEMU counts packets there)
_START = """
@syscall = hidden constant [3 x i32] [i32 u0x7063c006, i32 u0x5400c004, i32 u0x529fc000], section ".text.words", align 4
@packets = hidden constant [2 x i32] [i32 u0x6a14c000, i32 u0x529fc000], section ".text.words", align 4
@uncounted = internal global i32 0
@memory = internal global [{room} x i8] zeroinitializer, align {margin}
declare void @planish_main(ptr)

define i32 @planish_counter() nounwind {{
  %now = call i32 @packets()
  %uncounted = load i32, ptr @uncounted
  %count = sub i32 %now, %uncounted
  ret i32 %count
}}

define void @planish_set_counter(i32 %count) nounwind {{
  %now = call i32 @packets()
  %uncounted = sub i32 %now, %count
  store i32 %uncounted, ptr @uncounted
  ret void
}}

define void @_start() nounwind {{
  %arena = getelementptr i8, ptr @memory, i32 {margin}
  %address = ptrtoint ptr %arena to i32
  call i32 @syscall(i32 0, i32 %address, i32 {size}, i32 63)
  call void @planish_main(ptr %arena)
  call i32 @syscall(i32 1, i32 %address, i32 {size}, i32 64)
  call i32 @syscall(i32 0, i32 0, i32 0, i32 93)
  unreachable
}}
"""


def _find(*names: str) -> str | None:
    return next(filter(None, map(shutil.which, names)), None)


def _qemu() -> str | None:
    return _find("qemu-hexagon", "qemu-hexagon-static")


def find_linker() -> str | None:
    return _find(*(f"ld.lld-{version}" for version in range(30, 18, -1)), "ld.lld")


def check_programs() -> None:
    missing = ["qemu-hexagon (Debian's qemu-user)"] * (not _qemu()) + ["ld.lld (Debian's lld-19 or later)"] * (
        not find_linker()
    )
    if missing:
        raise UnsupportedError(f"running code for Hexagon needs {' and '.join(missing)}; `planish build` does not")


def _modelled_kernels(quick: Sequence[Function]) -> str:
    """A module that replaces what calls each kernel with floats."""
    text = render([*quick, *model_functions()], 8 * BYTES, ModelledModule())
    names = {function.name for function in quick}
    return re.sub(r"@(\w+)", lambda found: found[0] + _MODELLED * (found[1] in names), text)


def _twice(kernel: Function) -> Function:
    def by_the_model(b: RegisterBuilder, special: Reg) -> Reg:
        count = b.call("planish_counter", returns=I32)
        special = b.call(kernel.name + _MODELLED, *b.parameters, returns=I32)
        b.call("planish_set_counter", count)
        return special

    return checked_kernel(kernel, by_the_model)


def _countable(code: bytes) -> bytes:
    for section in llvm.ObjectFileRef.from_data(code).sections():
        if section.is_text() and section.size():
            code = code.replace(section.data(), without_floats(section.data()))
    return code


def link(image: Image, quick: Sequence[Function], size: int) -> bytes:
    """An executable that reads `size` bytes of memory, runs the program on them, and writes them back."""
    check_programs()
    device = image.device
    code, *helpers = image.objects
    objects = [
        _countable(code),
        *helpers,
        elf.data_object(code, WEIGHTS, image.weights, device.alignment),
        device.object_code(image.harness),
    ]
    if quick:
        objects.append(device.object_from_text(_modelled_kernels(quick)))
        objects.append(device.object_from_text(render([_twice(f) for f in quick if is_kernel(f)], 8 * BYTES)))
    return linked(device, objects, size)


def linked(device: Device, objects: Sequence[bytes], size: int) -> bytes:
    """An executable from objects that define `planish_main`."""
    objects = [*objects, device.object_from_text(_START.format(size=size, room=size + 2 * _MARGIN, margin=_MARGIN))]
    with tempfile.TemporaryDirectory() as folder:
        for number, contents in enumerate(objects):
            Path(folder, f"{number}.o").write_bytes(contents)
        _execute([str(find_linker()), "--threads=1", *(f"{n}.o" for n in range(len(objects))), "-o", "program"], folder)
        return Path(folder, "program").read_bytes()


def run(program: bytes, memory: bytes) -> bytes:
    """Through files, since a pipe would take only some of the memory in one system call."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program").write_bytes(program)
        Path(folder, "program").chmod(0o700)
        Path(folder, "before").write_bytes(memory)
        with Path(folder, "before").open("rb") as before, Path(folder, "after").open("wb") as after:
            _execute([str(_qemu()), "-cpu", "v67", "program"], folder, stdin=before, stdout=after)
        return Path(folder, "after").read_bytes()


def _execute(command: list[str], folder: str, **streams: Any) -> None:
    done = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True, check=False, **streams)
    if done.returncode:
        raise PlanishError(f"{Path(command[0]).name} failed with status {done.returncode}: {done.stderr.strip()}")
