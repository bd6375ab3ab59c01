"""Loads object code into this process."""

import ctypes
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from planish.base.errors import UnsupportedError
from planish.runtime.abi import ENTRY
from planish.runtime.artifact import Artifact
from planish.runtime.system import new_pool

HOST_ROUTINES = (ENTRY, "planish_grow", "planish_share_out", "planish_worker")


@dataclass(frozen=True)
class Driver:
    """Programs with the same driver share its threads. One from another release may lay out its pool otherwise."""

    library: Any
    run: Any
    pool: int


_lock = threading.Lock()
_serials = count()
_drivers: dict[tuple[bytes, ...], Driver] = {}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_drivers))  # never unloaded, since the pool's workers run their code
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _link(objects: Iterable[bytes], names: Iterable[str]) -> Any:
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name in names:
        builder.export_symbol(name)
    return builder.link(_engine(), f"planish{next(_serials)}")


@cache
def this_machine() -> str:
    """All that code for this processor depends on."""
    caches = [path.read_text() for path in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))]
    return repr((llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), caches))


def _platform(triple: str) -> tuple[str, str | None]:
    triple = triple.replace("arm64", "aarch64").replace("macos", "darwin")
    return triple.split("-")[0], next((name for name in ("linux", "darwin", "windows") if name in triple), None)


def check_can_run(artifact: Artifact) -> None:
    here, present = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if _platform(artifact.triple) != _platform(here):
        raise UnsupportedError(f"this program was compiled for {artifact.triple}, and this machine is {here}")
    if missing := [name for name in artifact.features if not present.get(name, name == "neon")]:
        raise UnsupportedError(
            f"this program was compiled for {artifact.processor}, and this CPU lacks {', '.join(missing)}: "
            "compile it here, or for an older processor with the option cpu"
        )


def link(artifact: Artifact) -> tuple[Driver, Any]:
    """The driver, and a library with the address of each kernel, which unloads when it is dropped."""
    check_can_run(artifact)
    host = tuple(artifact.routines[name] for name in HOST_ROUTINES)
    others = [code for name, code in artifact.routines.items() if name not in HOST_ROUTINES]
    with _lock:
        if host not in _drivers:
            library = _link(host, [ENTRY])
            _drivers[host] = Driver(library, ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(library[ENTRY]), new_pool())
        kernels = _link([*artifact.objects, *others], artifact.host.kernels) if artifact.objects else {}
    return _drivers[host], kernels
