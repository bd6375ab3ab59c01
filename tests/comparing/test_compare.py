from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper
from support import needs, small_onnx

from planish import PlanishError
from planish.comparing import compare, peer
from planish.comparing.difference import difference
from planish.compilation import pipeline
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
        return scalars.apply("sin", *part.args) if scalars.applies(part, "tanh") else part

    def faulty(*arguments, **options):
        block = lower(*arguments, **options)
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


def gains(factors, has_f16):
    """Three products in a row, and perhaps a cast that none of them needs."""
    nodes = [helper.make_node("Mul", [f"v{i}", f"w{i}"], [f"v{i + 1}"], name=f"gain{i}") for i in range(3)]
    nodes += [helper.make_node("Cast", ["v0"], ["half"], to=TensorProto.FLOAT16)] * has_f16
    weights = [numpy_helper.from_array(np.full(16, 1.5 * x, np.float32), f"w{i}") for i, x in enumerate(factors)]
    inputs = [helper.make_tensor_value_info("v0", TensorProto.FLOAT, [16])]
    outputs = [ValueInfoProto(name=node.output[0]) for node in nodes]
    graph = helper.make_graph(nodes, "gains", inputs, outputs, weights)
    return frontend_for(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), None)


@pytest.mark.parametrize(
    ("factors", "has_f16", "precision", "culprit"),
    [
        ((1, 1, 1), True, "default", None),
        ((1.0005, 1.002, 1.005), False, "default", None),
        ((1, 1.003, 1), True, "default", "gain1"),
        ((1.0005, 1.008, 1.02), False, "default", "gain2"),
        ((1.003, 1, 1.02), False, "fast", "gain2"),
    ],
    ids=["right", "drift", "beside_f16", "after_drift", "fast"],
)
def test_a_result_that_is_some_percent_off_differs(monkeypatch, factors, has_f16, precision, culprit):
    needs.module("onnxruntime")
    faulty = peer.Onnxruntime(gains(factors, has_f16), 1)
    monkeypatch.setattr(peer, "Onnxruntime", lambda *_: faulty)
    feeds = {"v0": np.linspace(1, 2, 16, dtype=np.float32)}
    options = Options(threads=1, precision=precision)
    found = compare(gains((1, 1, 1), has_f16), Request(), options, feeds, "onnxruntime").departure
    assert (found and found.operation.name) == culprit


def rounding_layers(kind):
    """Two layers that round to 8 bits, and then a tanh."""
    rng = np.random.default_rng(0)
    weights = {
        "b": rng.integers(0, 256, (64, 2, 16), np.uint8),
        "s": np.full((64, 2), 0.03, np.float32),
        "w": rng.standard_normal((64, 64), np.float32) / 8,
        "step": np.float32(0.037),
        "zero": np.uint8(128),
    }
    nodes = []
    for x, y in [("x", "h"), ("h", "z")]:
        if kind == "level 4":
            sizes = {"K": 64, "N": 64, "bits": 4, "block_size": 32, "accuracy_level": 4}
            nodes.append(helper.make_node("MatMulNBits", [x, "b", "s"], [y], domain="com.microsoft", **sizes))
        elif kind == "qdq":  # half of the means lie exactly between two steps
            nodes.append(helper.make_node("QuantizeLinear", [x, "step", "zero"], [f"{x}q"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{x}q", "step", "zero"], [f"{x}d"]))
            nodes.append(helper.make_node("AveragePool", [f"{x}d"], [y], kernel_shape=[2]))
        else:
            nodes.append(helper.make_node("MatMul", [x, "w"], [y]))
    nodes.append(helper.make_node("Tanh", ["z"], ["y"], name="last"))
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 32, 64])]
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "layers", inputs, [ValueInfoProto(name="y")], tensors)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return frontend_for(helper.make_model(graph, ir_version=9, opset_imports=opsets), None)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("level 4", {}), ("qdq", {}), ("floats", {"quantize": "int4"}), ("floats", {"precision": "fast"})],
)
def test_permitted_rounding_is_no_fault_and_hides_none(monkeypatch, kind, options):
    x = np.random.default_rng(1).standard_normal((1, 32, 64), np.float32)
    x[0, 0] *= 8  # as a decoder's first token is larger than the others
    arguments = (rounding_layers(kind), Request(), Options(threads=1, **options), {"x": x})
    assert compare(*arguments).departure is None
    plant(monkeypatch, lambda stage: True)
    assert compare(*arguments).departure.operation.name == "last"


def test_only_a_few_codes_may_be_off_and_only_by_one():
    want = np.uint8([127, 128, 129, 130])
    assert difference(np.uint8([127, 129, 129, 130]), want).is_one_step
    assert not difference(np.uint8([127, 130, 129, 130]), want).is_one_step
    assert not difference(want + 1, want).is_one_step
    assert difference(np.float32([1, np.nan]), np.float32([1, 2])).noise == np.inf


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3e38, -np.inf])
def test_masked_elements_hide_no_error(mask):
    found = difference(np.float32([1.04, mask, 1.04]), np.float32([1, mask, 1]))
    assert (found.error, found.overall) == pytest.approx((0.02, 0.04), rel=1e-3)
