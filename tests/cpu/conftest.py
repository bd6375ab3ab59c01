from dataclasses import replace

import pytest

from planish.targets import cpu as cpu_target
from planish.targets.cpu.processor import Processor, processor_named, this_processor


class Wide(Processor):
    """This processor, scheduled as if it had AVX-512's registers. LLVM splits the vectors, so the code runs here."""

    vector_bytes = 64


def variants():
    """This processor, and each other vector width that it can run."""
    here, narrower = this_processor(), processor_named("x86-64-v3")
    return ["native", *[narrower.name] * (narrower.features < here.features), *["wide"] * (here.vector_bytes < 64)]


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
