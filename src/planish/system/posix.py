"""What POSIX gives all of its systems. Each overrides what it does better."""

import contextlib
import ctypes
import mmap
import os
import stat
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import BinaryIO

from planish.system.base import CLibrary, System

HUGE_PAGE = 2 << 20
_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs

# Kernels assume 64-bit pointers and little-endian data.
PROCESSOR = r"(x86_64|aarch64|arm64)"
PROCESSOR_AND_VENDOR = rf"{PROCESSOR}(-(?!windows|win32|mingw|cygwin|darwin|macos|uefi)\w+)?"
"""How a triple starts. LLVM would take the words that are left out for the system's name."""


class Posix(System):
    forbids_generated_code = "systemd's MemoryDenyWriteExecute or SELinux without execmem"

    def memory_bytes(self) -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def allocate_pages(self, size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)

    def drop_pages(self, mapped_file: mmap.mmap) -> None:
        mapped_file.madvise(mmap.MADV_DONTNEED)

    def map_over(self, address: int, size: int, descriptor: int) -> None:
        start = ctypes.c_void_p(address)
        flags = mmap.MAP_SHARED | _MAP_FIXED
        if libc().mmap(start, ctypes.c_size_t(size), mmap.PROT_READ, flags, descriptor, ctypes.c_int64(0)) == -1:
            raise OSError("the file cannot be mapped")

    def can_run_generated_code(self) -> bool:
        page = ctypes.c_char.from_buffer(self.allocate_pages(mmap.PAGESIZE))
        size = ctypes.c_size_t(mmap.PAGESIZE)
        return libc().mprotect(ctypes.byref(page), size, mmap.PROT_READ | mmap.PROT_EXEC) == 0

    def free_function(self) -> Callable[[int], None]:
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)((self.c_library.free, libc()))

    def copy_permissions(self, old: Path, new: BinaryIO) -> None:
        status = old.stat()
        descriptor = new.fileno()
        for user, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.fchown(descriptor, user, group)
        mode = stat.S_IMODE(status.st_mode)
        if os.fstat(descriptor).st_gid != status.st_gid:  # another group gets only what everybody had
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, mode)


@cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


NO_SYSTEM = Posix("none", rf"{PROCESSOR_AND_VENDOR}-((none-|unknown-)?elf|none)", CLibrary(monotonic_clock=4))
"""A bare board, with a C library such as newlib."""
