"""The description of a system, with what POSIX gives them all. A system overrides what it does better."""

import contextlib
import ctypes
import mmap
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from planish.system import elf

HUGE_PAGE = 2 << 20
_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs

# Kernels assume 64-bit pointers, little-endian data, and the calling convention of Unix.
PROCESSOR = r"(x86_64|aarch64|arm64)"
PROCESSOR_AND_VENDOR = rf"{PROCESSOR}(-(?!windows|win32|mingw|cygwin|darwin|macos|uefi)\w+)?"
"""How a triple starts. LLVM would take the words that are left out for the system's name."""

ObjectJoiner = Callable[[Iterable[bytes], Mapping[str, str]], bytes]


@dataclass(frozen=True)
class CLibrary:
    """The functions that generated code calls, each with POSIX's arguments, and the constants that it passes."""

    monotonic_clock: int
    """The id to pass to `read_clock`."""
    huge_page_advice: int | None = None
    """What to pass to `advise` to ask for huge pages, if they can be asked for."""

    read_clock: str = "clock_gettime"
    allocate_aligned: str = "posix_memalign"
    advise: str = "madvise"
    copy: str = "memcpy"
    free: str = "free"

    start_thread: str = "pthread_create"
    yield_thread: str = "sched_yield"
    init_mutex: str = "pthread_mutex_init"
    lock: str = "pthread_mutex_lock"
    unlock: str = "pthread_mutex_unlock"
    init_condition: str = "pthread_cond_init"
    wait: str = "pthread_cond_wait"
    wake_all: str = "pthread_cond_broadcast"


@dataclass(frozen=True)
class System:
    """The fields describe code for the system, from any machine. The methods are only for the one that is running."""

    platform: str
    """How `sys.platform` starts there."""
    triples: str
    """A regular expression for its LLVM triples."""
    c_library: CLibrary
    join_objects: ObjectJoiner | None = elf.join
    """Makes one object file of several, or is None if Planish cannot write the system's object format."""

    def cores(self) -> int:
        """How many this process may use."""
        return os.cpu_count() or 1

    def memory_bytes(self) -> int:
        """How much this process may use."""
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def cache_bytes(self, level: int) -> int:
        """The size of a core's data cache at this level, or 0 if it is not known."""
        return 0

    def allocate_pages(self, size: int) -> mmap.mmap:
        """Zeros, which a forked child does not share."""
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)

    def drop_pages(self, mapped_file: mmap.mmap) -> None:
        """Takes a read-only mapping out of memory. It is read again as it is touched."""
        mapped_file.madvise(mmap.MADV_DONTNEED)

    def map_over(self, address: int, size: int, descriptor: int) -> None:
        """Makes these addresses show an open file, read-only."""
        start = ctypes.c_void_p(address)
        flags = mmap.MAP_SHARED | _MAP_FIXED
        if _libc().mmap(start, ctypes.c_size_t(size), mmap.PROT_READ, flags, descriptor, ctypes.c_int64(0)) == -1:
            raise OSError("the file cannot be mapped")

    def can_run_generated_code(self) -> bool:
        """Whether memory that was written may then be run. systemd and SELinux can forbid it."""
        page = ctypes.c_char.from_buffer(self.allocate_pages(mmap.PAGESIZE))
        size = ctypes.c_size_t(mmap.PAGESIZE)
        return _libc().mprotect(ctypes.byref(page), size, mmap.PROT_READ | mmap.PROT_EXEC) == 0

    def free_function(self) -> Callable[[int], None]:
        """What frees the memory that generated code has allocated, given its address."""
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)((self.c_library.free, _libc()))

    def copy_permissions(self, old: os.stat_result, descriptor: int) -> None:
        """Gives an open file the owner and the mode of another, as far as this user and this file system allow."""
        for user, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.fchown(descriptor, user, group)
        mode = stat.S_IMODE(old.st_mode)
        if os.fstat(descriptor).st_gid != old.st_gid:  # another group gets only what everybody had
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, mode)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


NO_SYSTEM = System("none", rf"{PROCESSOR_AND_VENDOR}-((none-|unknown-)?elf|none)", CLibrary(monotonic_clock=4))
"""A bare board, with a C library such as newlib."""
