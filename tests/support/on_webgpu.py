"""A pytest plugin that makes webgpu the default target: `PYTHONPATH=tests pytest -p support.on_webgpu FILES`."""

import pytest

import planish


@pytest.fixture(autouse=True)
def _webgpu_by_default(monkeypatch):
    compile = planish.compile

    def on_webgpu(model, *, target="webgpu", **options):
        try:
            return compile(model, target=target, **options)
        except planish.PlanishError as error:
            if "no 64-bit floats" in str(error):
                pytest.skip(str(error))
            raise

    monkeypatch.setattr(planish, "compile", on_webgpu)
