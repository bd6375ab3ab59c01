"""What is known of each operating system."""

import ctypes
import os
import time
from types import SimpleNamespace

import pytest

from planish import PlanishError
from planish.runtime.cpu.linker import Library
from planish.system import HOST, macos, system_of
from planish.system.bsd import FREEBSD
from planish.system.linux import LINUX
from planish.system.macos import MACOS
from planish.system.posix import NO_SYSTEM
from planish.system.windows import WINDOWS
from planish.targets.cpu.machine.llvm import object_from_text
from planish.targets.cpu.machine.processor import this_processor


@pytest.mark.parametrize(
    ("triple", "system"),
    [
        ("x86_64-unknown-linux-gnu", LINUX),
        ("aarch64-linux-android34", LINUX),
        ("arm64-apple-darwin23.1.0", MACOS),
        ("x86_64-unknown-freebsd14.0", FREEBSD),
        ("aarch64-none-elf", NO_SYSTEM),
        ("x86_64-pc-windows-msvc", WINDOWS),
        ("x86_64-w64-windows-gnu", WINDOWS),
        ("x86_64-w64-mingw32", None),
        ("aarch64-pc-windows-msvc", None),
        ("x86_64-windows-elf", None),
    ],
)
def test_the_system_of_a_triple(triple, system):
    assert system_of(triple) is system


@pytest.mark.parametrize("system", [LINUX, MACOS])
def test_generated_code_reads_a_monotonic_clock(system):
    if system is not HOST:
        pytest.skip("Python names only the clocks of its own system")
    assert system.c_library.monotonic_clock == getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)


def test_this_machine_is_described():
    assert 1 <= HOST.cores() <= os.cpu_count()
    assert 1 << 28 < HOST.memory_bytes() < 1 << 48
    assert all(HOST.cache_bytes(level) == 0 or 1 << 13 < HOST.cache_bytes(level) < 1 << 26 for level in (1, 2))
    assert HOST.can_run_generated_code()


def test_code_with_a_large_stack_frame_runs():
    """On Windows it calls the system, to touch each page in turn."""
    text = """define i64 @deep(i64 %x) nounwind {
        %cells = alloca [20000 x i64]
        store volatile i64 %x, ptr %cells
        %y = load volatile i64, ptr %cells
        ret i64 %y
    }"""
    cpu = this_processor()
    library = Library([object_from_text(f'target triple = "{cpu.triple}"\n{text}', cpu)], ["deep"])
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library["deep"])(7) == 7


@pytest.mark.skipif(HOST is not WINDOWS, reason="for Windows' own loader")
def test_code_that_calls_what_windows_lacks_is_refused():
    """As does a file that was cross-compiled before Planish ran on Windows."""
    text = """declare i32 @clock_gettime(i32, ptr)
    define i32 @now(ptr %time) nounwind {
        %error = call i32 @clock_gettime(i32 1, ptr %time)
        ret i32 %error
    }"""
    cpu = this_processor()
    with pytest.raises(PlanishError, match=r"calls clock_gettime, which this system lacks: build it again"):
        Library([object_from_text(f'target triple = "{cpu.triple}"\n{text}', cpu)], ["now"])


M1 = {
    "hw.memsize": ctypes.c_int64(16 << 30),
    "hw.l1dcachesize": ctypes.c_int64(64 << 10),
    "hw.nperflevels": ctypes.c_int32(2),
    "hw.perflevel1.name": ctypes.create_string_buffer(b"Efficiency"),
    "hw.perflevel1.logicalcpu": ctypes.c_int32(6),
    "hw.perflevel0.logicalcpu": ctypes.c_int32(4),
    "hw.perflevel0.l1dcachesize": ctypes.c_int32(128 << 10),
    "hw.perflevel0.l2cachesize": ctypes.c_int32(12 << 20),
    "hw.perflevel0.cpusperl2": ctypes.c_int32(4),
    "hw.optional.arm.FEAT_DotProd": ctypes.c_int32(1),
    "hw.optional.arm.FEAT_I8MM": ctypes.c_int32(0),
}


def test_a_mac_is_described_by_its_fast_cores(monkeypatch):
    def sysctlbyname(name, value, size, new_value, new_size):
        known = M1.get(name.decode())
        if known is None or size[0] < ctypes.sizeof(known):
            return -1
        ctypes.memmove(value, ctypes.byref(known), ctypes.sizeof(known))
        return 0

    monkeypatch.setattr(macos, "libc", lambda: SimpleNamespace(sysctlbyname=sysctlbyname))
    assert (MACOS.cores(), MACOS.memory_bytes(), MACOS.arm_features()) == (4, 16 << 30, {"dotprod"})
    assert (MACOS.cache_bytes(1), MACOS.cache_bytes(2)) == (128 << 10, 3 << 20)
    monkeypatch.setitem(M1, "hw.perflevel1.name", ctypes.create_string_buffer(b"Performance"))  # below "Super"
    assert MACOS.cores() == 10
