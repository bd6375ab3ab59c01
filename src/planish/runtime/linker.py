"""Loads object code into this process."""

import ctypes
import threading
from collections.abc import Iterable
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from planish.base.errors import UnsupportedError
from planish.runtime.abi import ENTRY
from planish.runtime.artifact import Artifact

_lock = threading.Lock()
_serials = count()
_drivers: dict[tuple[bytes, ...], Any] = {}  # never unloaded, since the pool's workers run their code
_HOST_ROUTINES = (ENTRY, "planish_grow", "planish_share_out", "planish_worker")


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


def check_can_run(artifact: Artifact) -> None:
    def family(triple: str) -> str:
        return triple.split("-")[0].replace("arm64", "aarch64")

    present = llvm.get_host_cpu_features()
    missing = [name for name in artifact.features if not present.get(name, name == "neon")]
    if family(artifact.triple) != family(llvm.get_process_triple()):
        raise UnsupportedError(f"this program was compiled for {artifact.triple}, and cannot run on this machine")
    if missing:
        raise UnsupportedError(
            f"this program was compiled for {artifact.processor}; this CPU lacks {', '.join(missing)}"
        )


def link(artifact: Artifact) -> tuple[Any, Any]:
    """The driver as a function, and a library with the address of each kernel. It unloads when it is dropped."""
    check_can_run(artifact)
    host = tuple(artifact.routines[name] for name in _HOST_ROUTINES)
    others = [code for name, code in artifact.routines.items() if name not in _HOST_ROUTINES]
    with _lock:
        if host not in _drivers:
            _drivers[host] = _link(host, [ENTRY])
        library = _link([*artifact.objects, *others], artifact.host.kernels) if artifact.objects else {}
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(_drivers[host][ENTRY]), library
