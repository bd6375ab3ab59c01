"""Linux and Android."""

import contextlib
import ctypes
import mmap
import os
import re
from pathlib import Path

from planish.system import control_groups
from planish.system.base import CLibrary
from planish.system.posix import HUGE_PAGE, PROCESSOR_AND_VENDOR, Posix, libc

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_CLOCK_MONOTONIC = 1
_MADV_HUGEPAGE = 14
_AT_HWCAP = 16
_AT_HWCAP2 = 26
_ARM_FEATURES = {"dotprod": (_AT_HWCAP, 20), "i8mm": (_AT_HWCAP2, 13), "bf16": (_AT_HWCAP2, 14)}  # each with its bit


class Linux(Posix):
    def cores(self) -> int:
        return min([len(os.sched_getaffinity(0)), *control_groups.core_limits()])

    def memory_bytes(self) -> int:
        return min([super().memory_bytes(), *control_groups.memory_limits()])

    def trim_heap(self) -> None:
        if hasattr(libc(), "malloc_trim"):  # musl has none, and needs none
            libc().malloc_trim(0)

    def arm_features(self) -> set[str]:
        read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", libc()))
        return {name for name, (entry, bit) in _ARM_FEATURES.items() if read(entry) >> bit & 1}

    def cache_bytes(self, level: int) -> int:
        for folder in sorted(_CACHES.glob("index*")):
            try:
                found, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            except OSError:
                continue
            if found == str(level) and kind != "Instruction" and re.fullmatch(r"[1-9]\d*K", size):
                return int(size[:-1]) << 10
        return 0

    def allocate_pages(self, size: int) -> mmap.mmap:
        region = super().allocate_pages(size)
        if size >= HUGE_PAGE:
            with contextlib.suppress(OSError):  # the kernel may have been built without huge pages
                region.madvise(_MADV_HUGEPAGE)
        return region


LINUX = Linux(
    "linux",
    rf"{PROCESSOR_AND_VENDOR}-linux(-(gnu|musl|android\d*))?",
    CLibrary(monotonic_clock=_CLOCK_MONOTONIC, huge_page_advice=_MADV_HUGEPAGE),
)
