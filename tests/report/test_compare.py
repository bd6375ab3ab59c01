from dataclasses import replace

import numpy as np
import pytest
from support import needs, small_onnx

from planish import PlanishError, pipeline
from planish.comparing import compare
from planish.comparing.difference import difference
from planish.frontends.choose import frontend_for
from planish.frontends.request import Request
from planish.ir import loops, scalars
from planish.targets.base import Options


def compared(proto=None, feeds=None, against="reference"):
    frontend = frontend_for(proto or small_onnx.two_layers(), None)
    return compare(frontend, Request(), Options(threads=1), feeds or small_onnx.rows(), against)


def plant(monkeypatch, applies):
    """Makes tanh compute sin in the stages that `applies` picks."""
    lower = pipeline.lower

    def wrong(_, part):
        return scalars.apply("sin", *part.args) if isinstance(part, scalars.Apply) and part.tag == "tanh" else part

    def faulty(*arguments):
        block = lower(*arguments)
        for group in block.groups():
            group.stages = [
                replace(s, body=scalars.transform(s.body, wrong)) if applies(s) else s for s in group.stages
            ]
        return block

    monkeypatch.setattr(pipeline, "lower", faulty)


@pytest.mark.parametrize("against", ["reference", "onnxruntime"])
def test_a_right_program_agrees(against):
    needs.module("onnxruntime")
    comparison = compared(against=against)
    assert (comparison.departure, comparison.first_nan, comparison.inner_values) == (None, None, 1)
    assert "All agree" in str(comparison)


@pytest.mark.parametrize("against", ["reference", "onnxruntime"])
def test_a_fault_in_a_lowering(monkeypatch, against):
    needs.module("onnxruntime")
    plant(monkeypatch, lambda stage: True)
    found = compared(against=against).departure
    assert (found.operation.name, found.fused_with) == ("/first/Tanh", ())
    assert found.difference.error > 0.1


def test_a_fault_that_only_the_fused_kernel_has(monkeypatch):
    plant(monkeypatch, lambda stage: isinstance(stage.core, loops.Contraction))
    comparison = compared()
    assert comparison.departure.operation.name == "/first/Tanh"
    members = [operation.name for operation in comparison.departure.fused_with]
    assert members == ["/first/MatMul", "/first/Add", "/first/Tanh", "/first/Mul"]
    assert "only in the fused kernel" in str(comparison)


def test_the_first_nan():
    nodes = [("shift", "Neg", "x", "a"), ("root", "Sqrt", "a", "b"), ("after", "Exp", "b", "y")]
    comparison = compared(small_onnx.model(nodes, {"x": [16, 32]}, ["y"]))
    assert (comparison.departure, comparison.first_nan.operation.name) == (None, "root")


def test_differences():
    want = np.float32([1, -3e38, np.inf, np.nan])
    assert difference(want.copy(), want).error == 0
    assert difference(np.float32([1.5, -3e38, np.inf, np.nan]), want).error == 0.25
    assert difference(np.float32([1, -3e38, np.inf, 0]), want).error == np.inf
    assert difference(np.array([1, 2]), np.array([1, 3])).error == np.inf
    assert "shape" in difference(want[:2], want).description


def test_mistakes_are_explained():
    with pytest.raises(PlanishError, match="did you mean 'onnxruntime'"):
        compared(against="onxruntime")
    with pytest.raises(PlanishError, match="missing input"):
        compare(frontend_for(small_onnx.two_layers(), None), Request(), Options(), {})
