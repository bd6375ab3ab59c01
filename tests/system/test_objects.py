"""Objects for Windows and macOS, checked from Linux by the linkers and loaders of others."""

import ctypes
import os
import platform
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import needs
from support.c_programs import STRICT, CProgram
from support.graphs import assert_close
from support.text_onnx import parsed, saved

import planish
from planish.runtime.cpu import linker
from planish.system import coff, macho
from planish.system.memory import keep_forever
from planish.system.posix import libc
from planish.targets.cpu.machine.llvm import object_from_text
from planish.targets.cpu.machine.processor import processor_named

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tools are Debian's")

W = np.random.default_rng(0).standard_normal((16, 200), np.float32)
MODEL = "g (float[N,16] x) => (float[N,200] y) { p = MatMul(x, w)  s = Sin(p)  y = Softmax(s) }"
X = np.random.default_rng(1).standard_normal((1000, 16), np.float32)  # enough for two threads
X[7] *= 1e6  # such angles need a table

LIBSYSTEM = ["clock_gettime", "free", "memcpy", "memset", "posix_memalign", "sched_yield", "pthread_create"]
LIBSYSTEM += [f"pthread_{name}" for name in ("cond_broadcast", "cond_init", "cond_wait")]
LIBSYSTEM += [f"pthread_{name}" for name in ("mutex_init", "mutex_lock", "mutex_unlock")]
LIBSYSTEM_STUB = f"""--- !tapi-tbd
tbd-version: 4
targets: [ x86_64-macos, arm64-macos ]
install-name: /usr/lib/libSystem.B.dylib
exports:
  - targets: [ x86_64-macos, arm64-macos ]
    symbols: [ dyld_stub_binder, _{", _".join(LIBSYSTEM)} ]
...
"""


def expected():
    return planish.compile(parsed(MODEL, w=W), threads=1)(X)


def build(cli, folder, triple, *options):
    model = saved(parsed(MODEL, w=W), folder / "m.onnx")
    done = cli("build", model, "--format", "c", "--triple", triple, "-o", folder, *options)
    assert done.status == 0, done.err


@pytest.mark.parametrize("is_joined", [False, True])
def test_code_for_macos_loads_and_runs_on_threads(is_joined, cli, tmp_path, monkeypatch):
    """LLVM loads Mach-O anywhere, and Linux has every function that the code calls."""
    triple = f"{platform.machine()}-apple-macos13"
    model = saved(parsed(MODEL, w=W), tmp_path / "m.onnx")
    assert cli("build", model, "--triple", triple, "-o", tmp_path / "m.planish").status == 0
    wanted = expected()

    class MachOLibrary(linker.Library):
        """Mach-O puts _ before every name."""

        def __init__(self, objects, names):
            objects = [macho.join(objects, {name: name for name in names})] if is_joined else objects
            super().__init__(objects, [f"_{name}" for name in names])

        def __getitem__(self, name):
            return super().__getitem__(f"_{name}")

    def add_libc(builder):
        for name in LIBSYSTEM:
            builder.import_symbol(f"_{name}", ctypes.cast(getattr(libc(), name), ctypes.c_void_p).value)
        return builder

    monkeypatch.setattr(llvm.JITLibraryBuilder, "add_current_process", add_libc)
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(linker, "Library", MachOLibrary)
    monkeypatch.setattr(linker, "_drivers", {})
    keep_forever(linker._drivers)  # its workers outlive the test
    assert_close(planish.load(tmp_path / "m.planish", threads=2)(X), wanted)


@pytest.mark.parametrize("processor", ["arm64", "x86_64"])
def test_two_models_for_macos_link_into_one_library(processor, cli, tmp_path):
    link = needs.program("ld64.lld-19")
    for name in ("first", "second"):
        build(cli, tmp_path, f"{processor}-apple-macos", "--name", name)
    (tmp_path / "libSystem.tbd").write_text(LIBSYSTEM_STUB)
    wanted = [f"-u _{name}_{part}_" for name in ("first", "second") for part in ("driver", "table", "frame", "faults")]
    options = f"-arch {processor} -platform_version macos 13 13 -dylib -fatal_warnings {' '.join(wanted)}"
    subprocess.run([link, *options.split(), "first.o", "second.o", "libSystem.tbd"], cwd=tmp_path, check=True)


def test_a_windows_object_holds_more_than_65535_relocations():
    count = 70_000
    cells = ", ".join(["ptr @target"] * count)
    cpu = processor_named(None, "x86_64-pc-windows-msvc")
    text = f"define void @target() nounwind {{ ret void }}\n@cells = constant [{count} x ptr] [{cells}]"
    names = {"cells": "renamed", "target": "target"}
    joined = coff.join([object_from_text(f'target triple = "{cpu.triple}"\n{text}', cpu)], names)
    data, symbols = coff.Image([joined]).loaded_at(1 << 40, None)
    assert set(np.frombuffer(data, np.int64, count, symbols["renamed"] - (1 << 40))) == {symbols["target"]}


class WindowsProgram(CProgram):
    def __init__(self, folder):
        self.folder = folder
        files = [folder / "main.c", *sorted(folder.glob("*.o"))]
        subprocess.run([needs.program("x86_64-w64-mingw32-gcc"), *STRICT, *files, "-o", folder / "run"], check=True)

    def start(self, *arguments):
        command = [needs.program("wine"), self.folder / "run.exe", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=900)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("triple", "options"),
    [
        ("x86_64-pc-windows-msvc", []),
        ("x86_64-w64-windows-gnu", []),
        ("x86_64-w64-windows-gnu", ["--static", "--type", "x=f32[1000,16]"]),
    ],
)
def test_c_output_for_windows_runs_under_wine(triple, options, cli, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WINEPREFIX", os.environ.get("WINEPREFIX", str(tmp_path_factory.getbasetemp() / "wine")))
    monkeypatch.setenv("WINEDEBUG", "-all")
    build(cli, tmp_path, triple, *options, "--name", "other")
    build(cli, tmp_path, triple, *options)
    assert_close(WindowsProgram(tmp_path)([X])[0], expected())
