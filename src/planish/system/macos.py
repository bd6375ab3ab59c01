"""Apple's systems. The names are from Apple's "Determining System Capabilities" and "Instruction Set Characteristics".

LLVM writes code into plain pages, and then makes them executable and no longer writable. Apple silicon allows that
without `MAP_JIT`, which only pages that are both at once need.
"""

import ctypes

from planish.system import macho
from planish.system.base import CLibrary
from planish.system.posix import PROCESSOR, Posix, libc

_CLOCK_UPTIME_RAW = 8  # CLOCK_MONOTONIC counts whole microseconds there, which is longer than a small kernel
_ARM_FEATURES = {"dotprod": "FEAT_DotProd", "i8mm": "FEAT_I8MM", "bf16": "FEAT_BF16"}


class Darwin(Posix):
    """Apple silicon has levels of cores. Level 0 is the fastest, and Intel's Macs may name no level."""

    forbids_generated_code = "the hardened runtime without com.apple.security.cs.allow-unsigned-executable-memory"

    def cores(self) -> int:
        """All but the efficiency cores: a launch lasts as long as its slowest task."""
        levels = [f"hw.perflevel{number}" for number in range(_read("hw.nperflevels"))]
        fast = levels[:1] + [level for level in levels[1:] if _read_bytes(f"{level}.name") == b"Performance"]
        return sum(_read(f"{level}.logicalcpu") for level in fast) or super().cores()

    def memory_bytes(self) -> int:
        return _read("hw.memsize")

    def cache_bytes(self, level: int) -> int:
        if level == 1:
            return _read("hw.perflevel0.l1dcachesize") or _read("hw.l1dcachesize")
        sharers = _read("hw.perflevel0.cpusperl2")
        return _read("hw.perflevel0.l2cachesize") // sharers if sharers else _read("hw.l2cachesize")

    def arm_features(self) -> set[str]:
        return {name for name, key in _ARM_FEATURES.items() if _read(f"hw.optional.arm.{key}")}


def _read(name: str) -> int:
    """A number of 32 or 64 bits from the kernel, or 0 if it has none of that name."""
    return int.from_bytes(_read_bytes(name), "little")


def _read_bytes(name: str) -> bytes:
    """Without the zeros at its end."""
    value = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(len(value))
    error = libc().sysctlbyname(name.encode(), value, ctypes.pointer(size), None, ctypes.c_size_t(0))
    return b"" if error else value.raw.rstrip(b"\0")


_C_LIBRARY = CLibrary(monotonic_clock=_CLOCK_UPTIME_RAW)

MACOS = Darwin("darwin", rf"{PROCESSOR}-apple-(darwin|macosx?)[\d.]*", _C_LIBRARY, macho.join)
IOS = Darwin("ios", rf"{PROCESSOR}-apple-ios[\d.]*", _C_LIBRARY, macho.join)
