"""What is known of each operating system."""

import os
import time

import pytest

from planish.system import HOST, linux, system_of
from planish.system.bsd import FREEBSD
from planish.system.linux import LINUX
from planish.system.macos import MACOS
from planish.system.posix import NO_SYSTEM


@pytest.mark.parametrize(
    ("triple", "system"),
    [
        ("x86_64-unknown-linux-gnu", LINUX),
        ("aarch64-linux-android34", LINUX),
        ("arm64-apple-darwin23.1.0", MACOS),
        ("x86_64-unknown-freebsd14.0", FREEBSD),
        ("aarch64-none-elf", NO_SYSTEM),
        ("x86_64-pc-windows-msvc", None),
        ("x86_64-windows-elf", None),
    ],
)
def test_the_system_of_a_triple(triple, system):
    assert system_of(triple) is system


def test_generated_code_reads_the_monotonic_clock():
    assert HOST.c_library.monotonic_clock == time.CLOCK_MONOTONIC


@pytest.mark.skipif(HOST is not LINUX, reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("files", "is_limited"),
    [
        ({"cpu.max": "150000 100000", "memory.max": "4096"}, True),
        ({"cpu/cpu.cfs_quota_us": "150", "cpu/cpu.cfs_period_us": "100", "memory/memory.limit_in_bytes": "4096"}, True),
        ({"cpu.max": "max 100000", "memory.max": "max"}, False),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, False),
    ],
)
def test_the_limits_of_a_container(files, is_limited, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(linux, "_CONTROL_GROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert LINUX.cores() == (2 if is_limited else 8)
    assert (LINUX.memory_bytes() == 4096) == is_limited
