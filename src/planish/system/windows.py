"""Windows on x86-64."""

import ctypes
import mmap
import os
import struct
import weakref
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from planish.system import coff
from planish.system.base import CLibrary, MissingFunctionError, System

_PAGE_EXECUTE_READ = 0x20
_DACL_SECURITY_INFORMATION = 4
_RELATION_CACHE = 2
_INSTRUCTION_CACHE = 1
# SYSTEM_LOGICAL_PROCESSOR_INFORMATION: the cores, the relation, and for a cache its level, its size and its type.
_PROCESSOR_INFORMATION = struct.Struct("<QI4xB3xII4x")

_ALLOCATE = """
declare ptr @_aligned_malloc(i64, i64)
define internal i32 @planish_allocate(ptr %place, i64 %alignment, i64 %size) nounwind {
  %memory = call ptr @_aligned_malloc(i64 %size, i64 %alignment)
  store ptr %memory, ptr %place
  %failed = icmp eq ptr %memory, null
  %error = zext i1 %failed to i32
  ret i32 %error
}"""

_READ_CLOCK = """
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
define internal i32 @planish_read_clock(i32 %clock, ptr %time) nounwind {
  %fraction = getelementptr i64, ptr %time, i64 1
  call i32 @QueryPerformanceFrequency(ptr %fraction)
  call i32 @QueryPerformanceCounter(ptr %time)
  %ticks = load i64, ptr %time
  %frequency = load i64, ptr %fraction
  %seconds = udiv i64 %ticks, %frequency
  %rest = urem i64 %ticks, %frequency
  %scaled = mul i64 %rest, 1000000000
  %nanoseconds = udiv i64 %scaled, %frequency
  store i64 %seconds, ptr %time
  store i64 %nanoseconds, ptr %fraction
  ret i32 0
}"""

_START_THREAD = """
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
define internal i32 @planish_start_thread(ptr %id, ptr %attributes, ptr %entry, ptr %argument) nounwind {
  %thread = call ptr @CreateThread(ptr null, i64 0, ptr %entry, ptr %argument, i32 0, ptr null)
  %failed = icmp eq ptr %thread, null
  br i1 %failed, label %none, label %started
started:
  call i32 @CloseHandle(ptr %thread)
  ret i32 0
none:
  ret i32 1
}"""

_WAIT = """
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
define internal i32 @planish_wait(ptr %condition, ptr %lock) nounwind {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %lock, i32 -1, i32 0)
  ret i32 0
}"""

# The locks' functions give no result and take no attributes. The pool reads no result of theirs, and the calling
# convention lets a function ignore its last arguments.
_C_LIBRARY = CLibrary(
    monotonic_clock=0,
    adapters=(
        ("planish_allocate", _ALLOCATE),
        ("planish_read_clock", _READ_CLOCK),
        ("planish_start_thread", _START_THREAD),
        ("planish_wait", _WAIT),
    ),
    read_clock="planish_read_clock",
    allocate_aligned="planish_allocate",
    free="_aligned_free",
    start_thread="planish_start_thread",
    yield_thread="SwitchToThread",
    init_mutex="InitializeSRWLock",
    lock="AcquireSRWLockExclusive",
    unlock="ReleaseSRWLockExclusive",
    init_condition="InitializeConditionVariable",
    wait="planish_wait",
    wake_all="WakeAllConditionVariable",
)


class Windows(System):
    locks_mapped_files = True
    forbids_generated_code = "Windows' Arbitrary Code Guard"

    def cores(self) -> int:
        own = ctypes.c_size_t()
        whole = ctypes.c_size_t()
        _library("kernel32").GetProcessAffinityMask(_this_process(), ctypes.byref(own), ctypes.byref(whole))
        # The masks show one group of up to 64 cores, and a process that is not restricted may use every group.
        return own.value.bit_count() if 0 < own.value < whole.value else super().cores()

    def memory_bytes(self) -> int:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, and then the physical memory
        _library("kernel32").GlobalMemoryStatusEx(status)
        return status[1]

    def cache_bytes(self, level: int) -> int:
        read = _library("kernel32").GetLogicalProcessorInformation
        length = ctypes.c_uint32()
        read(None, ctypes.byref(length))
        table = ctypes.create_string_buffer(length.value)
        read(table, ctypes.byref(length))
        for _, relation, found, size, kind in _PROCESSOR_INFORMATION.iter_unpack(table.raw):
            if relation == _RELATION_CACHE and found == level and kind != _INSTRUCTION_CACHE:
                return size
        return 0

    def allocate_pages(self, size: int) -> mmap.mmap:
        return mmap.mmap(-1, size)

    def drop_pages(self, mapped_file: mmap.mmap) -> None:
        _library("kernel32").VirtualUnlock(*_extent(mapped_file))  # pages that are not locked leave the working set

    def can_run_generated_code(self) -> bool:
        return _Code(mmap.PAGESIZE).make_runnable()

    def load_objects(self, objects: Iterable[bytes]) -> tuple[object, dict[str, int]]:
        """In one block. LLVM's loader for Windows may put constants beyond the 2 GiB that their code can reach."""
        image = coff.Image(objects)
        code = _Code(image.loaded_size())
        data, symbols = image.loaded_at(code.address, _address_of)
        ctypes.memmove(code.address, data, len(data))
        if not code.make_runnable():
            raise OSError("generated code cannot be made runnable")
        return code, symbols

    def free_function(self) -> Callable[[int], None]:
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_address_of(self.c_library.free))

    def copy_permissions(self, old: Path, new: BinaryIO) -> None:
        security = _library("advapi32")
        length = ctypes.c_uint32()
        security.GetFileSecurityW(os.fspath(old), _DACL_SECURITY_INFORMATION, None, 0, ctypes.byref(length))
        rights = ctypes.create_string_buffer(length.value)
        if security.GetFileSecurityW(os.fspath(old), _DACL_SECURITY_INFORMATION, rights, length, ctypes.byref(length)):
            security.SetFileSecurityW(os.fspath(new.name), _DACL_SECURITY_INFORMATION, rights)


class _Code:
    """Pages that are written, and then run. Those of `mmap` can never be made runnable."""

    _COMMIT_AND_RESERVE = 0x3000
    _RELEASE = 0x8000
    _PAGE_READWRITE = 4

    def __init__(self, size: int) -> None:
        kernel = _library("kernel32")
        kernel.VirtualAlloc.restype = ctypes.c_void_p
        self.address = kernel.VirtualAlloc(None, ctypes.c_size_t(size), self._COMMIT_AND_RESERVE, self._PAGE_READWRITE)
        if not self.address:
            raise MemoryError
        self._extent = ctypes.c_void_p(self.address), ctypes.c_size_t(size)
        release = weakref.finalize(self, kernel.VirtualFree, self._extent[0], ctypes.c_size_t(0), self._RELEASE)
        release.atexit = False  # a daemon thread may be running it

    def make_runnable(self) -> bool:
        kernel = _library("kernel32")
        is_allowed = kernel.VirtualProtect(*self._extent, _PAGE_EXECUTE_READ, ctypes.byref(ctypes.c_uint32()))
        kernel.FlushInstructionCache(_this_process(), *self._extent)
        return bool(is_allowed)


@cache
def _library(name: str) -> Any:
    return ctypes.CDLL(name)


def _this_process() -> ctypes.c_void_p:
    return ctypes.c_void_p(-1)


def _extent(mapping: mmap.mmap) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    return ctypes.c_void_p(np.frombuffer(mapping, np.uint8).ctypes.data), ctypes.c_size_t(len(mapping))


def _address_of(function: str) -> int:
    """By library, since a process may hold several C runtimes, and each has a heap of its own."""
    function = function.replace("___chkstk_ms", "__chkstk")  # MinGW's name for the same probe of the stack
    for name in ("ucrtbase", "kernel32", "ntdll"):
        if found := getattr(_library(name), function, None):
            return ctypes.cast(found, ctypes.c_void_p).value or 0
    raise MissingFunctionError(function)


# Given another spelling, such as x86_64-w64-mingw32, LLVM would make code for Linux.
WINDOWS = Windows("win32", r"x86_64-\w+-windows(-gnu|-msvc[\d.]*)?", _C_LIBRARY, coff.join)
