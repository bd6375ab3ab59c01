"""Loads object code into this process."""

import ctypes
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from planish.base.errors import UnsupportedError
from planish.base.llvm import LLVM_LOCK
from planish.runtime.cpu.abi import ENTRY
from planish.runtime.cpu.artifact import Artifact
from planish.runtime.cpu.resources import new_pool
from planish.system import HOST, System, system_of
from planish.system.base import MissingFunctionError
from planish.system.memory import keep_forever

HOST_ROUTINES = (ENTRY, "planish_grow", "planish_share_out", "planish_worker")
_ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class Library:
    """Objects, linked into this process until this is dropped. It maps the names asked for to their addresses."""

    def __init__(self, objects: Iterable[bytes], names: Iterable[str]) -> None:
        if not HOST.can_run_generated_code():  # LLVM would end the process
            raise UnsupportedError(
                "this system does not let a process run code that it has generated, as under "
                f"{HOST.forbids_generated_code}: allow that, or use planish build --format c"
            )
        self._memory: object = None
        self._linked: Any
        try:
            loaded = HOST.load_objects(objects)
        except MissingFunctionError as error:
            raise UnsupportedError(
                f"this program calls {error}, which this system lacks: {_how_to_rebuild()}"
            ) from None
        if loaded:
            self._memory, self._linked = loaded
        else:
            self._linked = self._link_by_llvm(objects, names)

    def _link_by_llvm(self, objects: Iterable[bytes], names: Iterable[str]) -> Any:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in names:
            builder.export_symbol(name)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # Each has an engine of its own, since an engine keeps 9 KiB of every library that it ever linked.
        engine = llvm.create_lljit_compiler(use_jit_link=True)
        linked = builder.link(engine, "planish")
        weakref.finalize(self, _unload, linked, engine).atexit = False  # a daemon thread may be running it
        return linked

    def __getitem__(self, name: str) -> int:
        return self._linked[name]


def _unload(linked: Any, engine: Any) -> None:
    """In this order, which the garbage collector would not keep."""
    linked.close()
    engine.close()


@dataclass(frozen=True)
class Driver:
    """Programs with the same driver share its threads. One from another release may lay out its pool otherwise."""

    library: Library
    run: Any
    pool: int


_drivers: dict[tuple[bytes, ...], Driver] = {}
keep_forever(_drivers)  # the pool's workers run their code


@cache
def host_features() -> llvm.FeatureMap:
    """Whether this processor has each of LLVM's features."""
    features = llvm.get_host_cpu_features()
    if _platform(llvm.get_process_triple())[0] == "aarch64":
        features.update(dict.fromkeys(["neon", *sorted(HOST.arm_features())], True))
    return features


@cache
def this_machine() -> str:
    """All that code for this processor depends on."""
    features = host_features().flatten()
    caches = (HOST.cache_bytes(1), HOST.cache_bytes(2))
    return repr((llvm.get_process_triple(), llvm.get_host_cpu_name(), features, caches))


def _platform(triple: str) -> tuple[str, System | None]:
    """The instruction set and the system, however the triple spells them."""
    return triple.partition("-")[0].replace("arm64", "aarch64"), system_of(triple)


def _how_to_rebuild() -> str:
    return (
        "build it again from its model, here with planish build MODEL -o FILE, "
        f"or anywhere with planish build MODEL -o FILE --triple {llvm.get_process_triple()}"
    )


def check_can_run(artifact: Artifact) -> None:
    """Refuses code for another system, or with instructions that this processor lacks."""
    here = llvm.get_process_triple()
    if _platform(artifact.triple) != _platform(here):
        problem = f"this program was compiled for {artifact.triple}, and this machine is {here}"
        raise UnsupportedError(f"{problem}: {_how_to_rebuild()}")
    if missing := [name for name in artifact.features if not host_features().get(name)]:
        raise UnsupportedError(
            f"this program was compiled for {artifact.processor}, and this CPU lacks {', '.join(missing)}: "
            "compile it here, or for an older processor with the option cpu"
        )


def link(artifact: Artifact) -> tuple[Driver, Library]:
    """The driver, and a library with the address of each kernel, which unloads when it is dropped."""
    check_can_run(artifact)
    host = tuple(artifact.routines[name] for name in HOST_ROUTINES)
    others = [code for name, code in artifact.routines.items() if name not in HOST_ROUTINES]
    with LLVM_LOCK:
        if host not in _drivers:
            library = Library(host, [ENTRY])
            _drivers[host] = Driver(library, _ENTRY_TYPE(library[ENTRY]), new_pool())
    return _drivers[host], Library([*artifact.objects, *others], artifact.host.kernels)
