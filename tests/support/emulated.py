"""A pytest plugin: programs are compiled for AArch64, and each call runs their C output under QEMU."""

import pytest

from planish.base.dtypes import DTYPES
from planish.base.errors import InputError
from planish.runtime.native import NativeExecutable
from planish.targets import cpu
from planish.targets.cpu.c_output import write_c
from planish.targets.cpu.processor import processor_named
from support.c_programs import CProgram


@pytest.fixture(autouse=True)
def _on_aarch64(monkeypatch, tmp_path_factory):
    built = {}

    def call(executable, feeds, seed):
        if executable not in built:
            folder = tmp_path_factory.mktemp("aarch64")
            write_c(executable.artifact, executable.signature, folder, "model", static=False)
            built[executable] = CProgram(folder, arm=True, flags=["-O0"])
        options = ["-t", str(executable.threads), *(() if seed is None else ("-s", str(seed)))]
        done = built[executable].attempt(executable.arrays(feeds), *options)
        if done.returncode == 1:
            raise InputError(done.stderr)
        results = zip(executable.signature.outputs, executable.host.outputs, built[executable].outputs(done))
        return {name: array.view(DTYPES[output.dtype].numpy) for name, output, array in results}

    # Where a test asks for this processor it gets one with dot products, and for any other, one without.
    monkeypatch.setattr(cpu, "processor_named", lambda name, _: processor_named("cortex-a53" if name else "cortex-a76"))
    monkeypatch.setattr(NativeExecutable, "call", call)
