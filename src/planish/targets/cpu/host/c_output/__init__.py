"""A program as an object file, a header, its weights and a sample main.c. The code is what Python runs."""

import re
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from planish.base.digests import digest
from planish.base.dtypes import Array
from planish.base.errors import InputError, UnsupportedError
from planish.base.files import write_atomically
from planish.ir.declared import Declared
from planish.runtime.cpu.abi import ENTRY, MAX_THREADS, POOL_BYTES, Cell, Status
from planish.runtime.cpu.artifact import Artifact, HostTable
from planish.runtime.cpu.linker import HOST_ROUTINES
from planish.runtime.signature import Signature
from planish.targets.cpu.host.c_output.arena import Arena, plan_arena
from planish.targets.cpu.machine import llvm
from planish.targets.cpu.machine.processor import describe
from planish.targets.cpu.machine.triples import c_library, object_joiner

_MAX_RANK = 16
_WITHOUT_SYSTEM = """
define i64 @planish_grow(ptr %frame, i64 %slot, i64 %bytes, i64 %keep) nounwind { ret i64 0 }
define i64 @planish_share_out(ptr %pool) nounwind { ret i64 0 }
define i32 @READ_CLOCK(i32 %clock, ptr %time) nounwind {
  store [2 x i64] zeroinitializer, ptr %time
  ret i32 0
}
"""


def write_c(artifact: Artifact, signature: Signature, folder: Path, name: str, *, static: bool) -> list[Path]:
    """With `static`, the program works in its caller's arena, on the calling thread. Gives the files written."""
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or name.lower() == "planish":
        raise InputError(f"the name '{name}' starts C identifiers: use letters, digits and _, and not 'planish'")
    arena = _fixed_arena(artifact.host, signature) if static else None
    stamp = digest([artifact.weights]).encode()  # ends the weights, so that those of another build are refused
    values = _values(artifact, signature, name, stamp, arena)
    header = _template("common.h") + _template("static.h" if static else "dynamic.h")
    files: dict[str, list[bytes | Array]] = {
        f"{name}.o": [_object(artifact, name, static=static)],
        f"{name}.h": [_filled(header, values)],
        f"{name}.weights": [artifact.weights, stamp],
        "main.c": [_filled(_template("main.c"), values)],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file, pieces in files.items():
        write_atomically(folder / file, pieces)
    return [folder / file for file in files]


def _fixed_arena(host: HostTable, signature: Signature) -> Arena:
    for name, type in signature.inputs.items():
        if not all(isinstance(size, int) for size in type.shape or ()):
            raise InputError(f"--static needs fixed sizes, and the input '{name}' is {type}: fix it with --type")
    arena = plan_arena(host)
    for name, output in zip(signature.outputs, host.outputs):
        if any(arena.known[cell] is None for cell in output.shape):
            raise UnsupportedError(f"the size of the output '{name}' depends on the data, so --static cannot be used")
    return arena


def _object(artifact: Artifact, name: str, *, static: bool) -> bytes:
    """The kernels and routines, with the tables that Python would otherwise hold."""
    join = object_joiner(artifact.triple)
    host = artifact.host
    cells = [f"i64 {value}" for value in host.frame.tolist()]
    for kernel, cell in host.kernels.items():
        cells[cell] = f"i64 ptrtoint (ptr @{kernel} to i64)"
    lines = [f'target triple = "{artifact.triple}"', *(f"declare void @{kernel}()" for kernel in host.kernels)]
    if static:
        lines.append(_WITHOUT_SYSTEM.replace("READ_CLOCK", c_library(artifact.triple).read_clock))
    else:
        cells[Cell.POOL] = "i64 ptrtoint (ptr @planish_pool to i64)"
        lines.append(f"@planish_pool = internal global [{POOL_BYTES} x i8] zeroinitializer, align 128")
        lines.append(_constant("planish_faults", _faults(host)))
    lines.append(_constant("planish_table", host.table.tobytes()))
    lines.append(f"@planish_frame = constant [{len(cells)} x i64] [{', '.join(cells)}], align 8")
    tables = llvm.object_from_text("\n".join(lines), describe(artifact.triple, "", frozenset()))
    left_out = set(HOST_ROUTINES) - {ENTRY} if static else ()
    routines = [code for routine, code in artifact.routines.items() if routine not in left_out]
    exported = {f"planish_{part}": f"{name}_{part}_" for part in ("table", "frame", "faults")}
    return join([*artifact.objects, *routines, tables], exported | {ENTRY: f"{name}_driver_"})


def _constant(name: str, data: bytes) -> str:
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    return f'@{name} = constant [{len(data)} x i8] c"{escaped}", align 8'


def _faults(host: HostTable) -> bytes:
    """Pairs of strings: the instruction, the check and the place; then the message, with \\1 before a cell's number."""
    entries = []
    for at, fault in host.faults.items():
        message = fault.message.format(*(f"\1{int(cell)};" for cell in fault.shown))
        entries += [f"{at} {check} {place}\0{message}\0" for check, place in enumerate(fault.places)]
    return "".join([*entries, "\0"]).encode(errors="replace")


def _values(artifact: Artifact, signature: Signature, name: str, stamp: bytes, arena: Arena | None) -> dict[str, str]:
    host = artifact.host
    inputs = []
    outputs = []
    for (port, type), handle in zip(signature.inputs.items(), host.inputs):
        cells = [host.symbols[size] if isinstance(size, str) else 0 for size in type.shape or ()]
        inputs.append(_port(port, type, cells, handle, True))
    for (port, stated), output in zip(signature.outputs.items(), host.outputs):
        assert stated is not None
        type = Declared(stated.dtype, tuple(arena.known[cell] for cell in output.shape)) if arena else stated
        outputs.append(_port(port, type, output.shape, output.cell, output.provided))
    values = {
        "name": name,
        "NAME": name.upper(),
        "processor": f"{artifact.processor} ({artifact.triple})",
        "abi": ",\n".join(
            [
                *(f"    PLANISH_CELL_{cell.name}_ = {cell.value}" for cell in Cell),
                *(f"    PLANISH_DRIVER_{status.name}_ = {status.value}" for status in Status),
                f"    PLANISH_MAX_THREADS = {MAX_THREADS}",
                f"    PLANISH_MAX_RANK = {_MAX_RANK}",
            ]
        ),
        "inputs": "".join(inputs),
        "outputs": "".join(outputs),
        "input_count": len(inputs),
        "output_count": len(outputs),
        "weights_bytes": len(artifact.weights) + len(stamp),
        "stamp": stamp.decode(),
        "pool_bytes": POOL_BYTES,
        "cells": len(host.frame),
        "start": host.start,
        "first_slot": int(host.first_slot),
        "slot_count": host.slots,
        "arena_bytes": arena.size if arena else 0,
        "slots": ", ".join(map(_braced, arena.slots if arena else ())),
    }
    return {key: str(value) for key, value in values.items()}


def _port(name: str, type: Declared, cells: list[int], handle: int, provided: bool) -> str:
    shape = [size if isinstance(size, int) else -1 for size in type.shape or ()]
    if len(shape) > _MAX_RANK:
        raise UnsupportedError(f"'{name}' has rank {len(shape)}, and C output takes up to {_MAX_RANK}")
    fields = [_quoted(name), _quoted(str(type)), type.dtype.bytes, len(shape), _braced(shape), _braced(cells)]
    return f"    {_braced([*fields, handle, int(provided)])},\n"


def _braced(items: Iterable[object]) -> str:
    return "{" + (", ".join(map(str, items)) or "0") + "}"


def _quoted(text: str) -> str:
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'


def _template(file: str) -> str:
    return (resources.files(__name__) / "templates" / file).read_text("utf-8")


def _filled(template: str, values: dict[str, str]) -> bytes:
    return re.sub(r"@(\w+)@", lambda match: values[match[1]], template).encode()
