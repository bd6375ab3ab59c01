"""Builds a program's C output and runs it, for this machine or, under QEMU, for AArch64."""

import os
import subprocess

import numpy as np
import pytest

from planish.targets.cpu.host.c_output import write_c
from support import needs

STRICT = ["-O1", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


class CProgram:
    """The sample main.c in this folder, compiled."""

    def __init__(self, folder, *, arm=False, flags=(), main="main.c"):
        if os.name != "posix":
            pytest.skip("these commands are POSIX's; tests/system/test_objects.py runs C output for Windows")
        self.folder, self.emulator = folder, [needs.program("qemu-aarch64"), "-cpu", "max"] if arm else []
        compiler = [needs.program("aarch64-linux-gnu-gcc"), "-static"] if arm else [needs.program("cc")]
        objects = sorted(folder.glob("*.o"))
        subprocess.run(
            [*compiler, *STRICT, *flags, folder / main, *objects, "-pthread", "-o", folder / "run"], check=True
        )

    @classmethod
    def of(cls, program, folder, *, static=False):
        executable = program.whole().executable
        write_c(executable.artifact, executable.signature, folder, "model", static=static)
        return cls(folder, arm=executable.artifact.triple.startswith("aarch64"))

    def start(self, *arguments):
        command = [*self.emulator, self.folder / "run", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=900, env={})

    def attempt(self, arrays, *options):
        paths = [self.folder / f"input_{number}.npy" for number in range(len(arrays))]
        for path, array in zip(paths, arrays):
            np.save(path, np.asarray(array, order="C"))
        return self.start("-t", "2", "-o", self.folder, *options, *paths)

    def __call__(self, arrays, *options):
        return self.outputs(self.attempt(list(arrays), *options))

    def outputs(self, done):
        assert done.returncode == 0, done.stderr
        return [np.load(self.folder / f"output_{number}.npy") for number in range(len(done.stdout.splitlines()))]
