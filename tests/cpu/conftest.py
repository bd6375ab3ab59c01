from dataclasses import replace

import pytest

from planish.targets import cpu as cpu_target
from planish.targets.cpu.processor import Processor, processor_named, this_processor


class Wide(Processor):
    """This processor, scheduled as Ice Lake is. LLVM splits the vectors if it must, so the code runs here."""

    vector_bytes, has_slow_caches = 64, True


def variants():
    """This processor, and each other kind of schedule that it can run."""
    here, narrower = this_processor(), processor_named("x86-64-v3")
    return [
        "native",
        *[narrower.name] * (narrower.features < here.features),
        *["wide"] * (not here.outruns_second_cache),
    ]


@pytest.fixture(params=variants())
def cpu(request, monkeypatch):
    if request.param != "wide":
        return request.param
    wide = Wide(**vars(replace(this_processor(), second_cache=1 << 20, first_cache=48 << 10)))
    monkeypatch.setattr(cpu_target, "processor_named", lambda *_: wide)
    return None


@pytest.fixture(params=[name for name in variants() if name != "wide"])
def real_cpu(request):
    """For kernels that use instructions of one width."""
    return request.param
