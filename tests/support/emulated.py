"""A pytest plugin: programs are compiled for AArch64, and each call runs their C output under QEMU."""

import pytest

from planish.base.dtypes import DTYPES
from planish.base.errors import InputError
from planish.runtime.cpu.native import NativeExecutable
from planish.targets.cpu import compiler
from planish.targets.cpu.host.c_output import write_c
from planish.targets.cpu.machine.processor import processor_named
from support.c_programs import CProgram


def pytest_generate_tests(metafunc):
    """Tests of particular instructions also run on processors with no dot products, and with all of them."""
    names = ["cortex-a76", *["cortex-a53", "neoverse-v1"] * ("real_cpu" in metafunc.fixturenames)]
    metafunc.parametrize("_on_aarch64", names, indirect=True)


def pytest_collection_modifyitems(items):
    """The other values of the fixtures `cpu` and `real_cpu` stand for x86 processors."""
    items[:] = [
        item for item in items if all(item.callspec.params.get(f, "native") == "native" for f in ("cpu", "real_cpu"))
    ]


@pytest.fixture(autouse=True)
def _on_aarch64(request, monkeypatch, tmp_path_factory):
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

    def processor(name, triple):
        return processor_named(request.param if name in (None, "native") else name, triple)

    monkeypatch.setattr(compiler, "processor_named", processor)
    monkeypatch.setattr(NativeExecutable, "call", call)
