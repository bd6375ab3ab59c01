from functools import partial

import pytest
from support import graphs
from support.cuda.device import use_device, use_model


@pytest.fixture
def model(monkeypatch):
    """The host model of the driver, even on a machine with a GPU."""
    return use_model(monkeypatch)


@pytest.fixture
def gpu(monkeypatch):
    return use_device(monkeypatch)


@pytest.fixture
def check(gpu):
    return partial(graphs.check, target="cuda")
