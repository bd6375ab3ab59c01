from dataclasses import replace

import pytest

from planish.targets.cpu import compiler as cpu_target
from planish.targets.cpu.machine.processor import processor_named, this_processor


def variants():
    """This processor, and each other kind of schedule that it can run."""
    here, narrower = this_processor(), processor_named("x86-64-v3")
    return [
        "native",
        *[narrower.name] * (narrower.features < here.features),
        *["wide"] * (not here.outruns_l2),
    ]


@pytest.fixture(params=variants())
def cpu(request, monkeypatch):
    if request.param != "wide":
        return request.param
    # This processor, scheduled as Ice Lake is. LLVM splits the vectors if it must, so the code runs here.
    wide = replace(this_processor(), vector_bytes=64, registers=32, l1_bytes=48 << 10, l2_bytes=1 << 20)
    wide = replace(wide, has_slow_caches=True, outruns_l2=True)
    monkeypatch.setattr(cpu_target, "processor_named", lambda *_: wide)
    return None


@pytest.fixture(params=[name for name in variants() if name != "wide"])
def real_cpu(request):
    """For kernels that use instructions of one width."""
    return request.param
