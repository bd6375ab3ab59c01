from functools import partial

import pytest
from support import graphs, needs


@pytest.fixture(scope="session")
def _adapter():
    needs.module("wgpu")
    from planish.targets.webgpu import WebGpu

    if not WebGpu().status().startswith("ready"):
        needs.missing(WebGpu().status())


@pytest.fixture
def gpu(_adapter):
    """The process's device."""
    from planish.targets.webgpu.adapter import current_gpu

    return current_gpu()


@pytest.fixture
def check(gpu):
    return partial(graphs.check, target="webgpu")
