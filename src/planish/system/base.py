"""What Planish asks of an operating system."""

import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, ClassVar

from planish.system import elf

ObjectJoiner = Callable[[Iterable[bytes], Mapping[str, str]], bytes]


@dataclass(frozen=True)
class CLibrary:
    """The functions that generated code calls, each with POSIX's arguments, and the constants that it passes."""

    monotonic_clock: int
    """The id to pass to `read_clock`."""
    huge_page_advice: int | None = None
    """What to pass to `advise` to ask for huge pages, if they can be asked for."""

    adapters: tuple[tuple[str, str], ...] = ()
    """The name and the LLVM text of each function below that the system lacks, written with those that it has."""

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


class MissingFunctionError(OSError):
    """Code that is being loaded calls a function of this name, which the system does not have."""


@dataclass(frozen=True)
class System(ABC):
    """The fields describe code for the system, from any machine. The methods are only for the one that is running."""

    platform: str
    """How `sys.platform` starts there."""
    triples: str
    """A regular expression for its LLVM triples."""
    c_library: CLibrary
    join_objects: ObjectJoiner = elf.join
    """Makes one object file of several, in the system's format."""

    locks_mapped_files: ClassVar[bool] = False
    """Whether a file cannot be replaced or deleted while it is mapped."""
    forbids_generated_code: ClassVar[str]
    """What the cause may be, where `can_run_generated_code` says no."""

    def cores(self) -> int:
        """How many this process may use."""
        return os.cpu_count() or 1

    @abstractmethod
    def memory_bytes(self) -> int:
        """How much this process may use."""

    def cache_bytes(self, level: int) -> int:
        """The size of a core's data cache at this level, or 0 if it is not known."""
        return 0

    def arm_features(self) -> set[str]:
        """Which of `dotprod`, `i8mm` and `bf16` an Arm processor has. LLVM does not find them everywhere."""
        return set()

    @abstractmethod
    def allocate_pages(self, size: int) -> mmap.mmap:
        """Zeros, which a forked child does not share."""

    @abstractmethod
    def drop_pages(self, mapped_file: mmap.mmap) -> None:
        """Takes a read-only mapping out of memory. It is read again as it is touched."""

    def trim_heap(self) -> None:  # noqa: B027
        """Gives the system back what the C library holds of freed memory, if it can be asked to."""

    def map_over(self, address: int, size: int, descriptor: int) -> None:
        """Makes these addresses show an open file, read-only."""
        raise OSError("this system cannot replace a mapping")

    @abstractmethod
    def can_run_generated_code(self) -> bool:
        """Whether memory that was written may then be run."""

    def load_objects(self, objects: Iterable[bytes]) -> tuple[object, dict[str, int]] | None:
        """What keeps the objects loaded, and the address of each symbol. None leaves the loading to LLVM."""
        return None

    @abstractmethod
    def free_function(self) -> Callable[[int], None]:
        """What frees the memory that generated code has allocated, given its address."""

    @abstractmethod
    def copy_permissions(self, old: Path, new: BinaryIO) -> None:
        """Lets those use an open file who may use another, as far as this user and this file system allow."""
