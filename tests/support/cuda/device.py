"""Chooses what the cuda target runs on in a test."""

import os

from planish.targets.cuda import codegen, driver
from support import needs
from support.cuda.driver import ModelDriver

ON_HARDWARE = os.environ.get("PLANISH_TEST_GPU") == "1"


def use_model(monkeypatch):
    """Puts the host model in the place of the driver, and returns it."""
    real, sources, ptx = needs.module("cuda.bindings.driver"), {}, codegen.ptx

    def remembering(module):
        source = str(module)
        sources[text := ptx(module)] = source
        return text

    model = ModelDriver(real, sources, check_bindings=not _has_driver(real))
    monkeypatch.setattr(codegen, "ptx", remembering)
    monkeypatch.setattr(driver, "import_optional", lambda name: model)
    monkeypatch.setattr(driver, "_gpu", None)
    return model


def use_device(monkeypatch):
    """The real GPU under `make gpu-check`, which fails without one. Otherwise the model."""
    if not ON_HARDWARE:
        use_model(monkeypatch)
    return driver.current_gpu()


def _has_driver(real):
    try:
        real.cuDriverGetVersion()
    except RuntimeError:
        return False
    return True
