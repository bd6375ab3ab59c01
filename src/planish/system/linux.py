"""Linux and Android."""

import contextlib
import math
import mmap
import os
import re
from pathlib import Path

from planish.system.posix import HUGE_PAGE, PROCESSOR_AND_VENDOR, CLibrary, System

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_CONTROL_GROUP = Path("/sys/fs/cgroup")
_CLOCK_MONOTONIC = 1
_MADV_HUGEPAGE = 14


class Linux(System):
    """A container's limits are in its control group, whose files have other names in versions 2 and 1."""

    def cores(self) -> int:
        cores = len(os.sched_getaffinity(0))
        limit = _read_limit("cpu.max") or _read_limit("cpu/cpu.cfs_quota_us") + _read_limit("cpu/cpu.cfs_period_us")
        if len(limit) != 2:
            return cores
        quota, period = limit
        return min(cores, math.ceil(quota / period)) if quota > 0 else cores

    def memory_bytes(self) -> int:
        limit = _read_limit("memory.max") or _read_limit("memory/memory.limit_in_bytes")
        return min([super().memory_bytes(), *limit])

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


def _read_limit(name: str) -> list[int]:
    """The numbers in a file of the control group; none if it is absent, or says "max"."""
    try:
        return [int(word) for word in (_CONTROL_GROUP / name).read_text().split()]
    except (OSError, ValueError):
        return []


LINUX = Linux(
    "linux",
    rf"{PROCESSOR_AND_VENDOR}-linux(-(gnu|musl|android\d*))?",
    CLibrary(monotonic_clock=_CLOCK_MONOTONIC, huge_page_advice=_MADV_HUGEPAGE),
)
