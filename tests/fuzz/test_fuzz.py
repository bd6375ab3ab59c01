"""A short run of the fuzzer, and proof that each of its alarms can ring."""

from unittest import mock

import numpy as np
import onnx.parser
import pytest

import planish
from fuzz.case import Case, generate
from fuzz.compare import compare
from fuzz.isolate import Isolated
from fuzz.oracle import Oracle
from fuzz.shrink import shrink
from fuzz.stages import results_by_stage
from planish.codegen.maths import Maths
from planish.operators.primitives.view_ops import Slice, Transpose
from planish.rewrite import RULES, Rule

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


@pytest.fixture(scope="module")
def isolated():
    compare(generate(0), ["full"])  # children inherit what a first compile loads
    yield (run := Isolated())
    run.close()


@pytest.mark.parametrize("seed", range(40))
def test_random_graph_agrees_in_every_mode(isolated, seed):
    verdict = isolated(case := generate(seed))
    assert not verdict.engine, f"{verdict.detail}\n{case}"


@pytest.mark.parametrize("seed", range(100, 160))
def test_each_ir_of_a_random_graph_means_the_same(seed):
    case = generate(seed)
    reference = planish.compile(case.model, target="reference")
    for feeds, fusion in zip(case.calls, ("full", "runs", "none")):
        for stage, results in results_by_stage(case.model, fusion, feeds):
            assert Oracle(reference, feeds).mismatch(results) is None, stage


@pytest.fixture
def case():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17]>
        g (float[n,n] x) => (float[n,m] y) <int64[1] one = {1}, int64[1] end = {999}> {
            a = Relu(x)
            b = Transpose(a)
            c = Sin(b)
            d = Add(c, x)
            y = Slice(d, one, end, one)
        }""")
    calls = [{"x": np.random.default_rng(n).standard_normal((n, n), np.float32)} for n in (5, 32)]
    return Case(model, calls, {"threads": 1})


def test_a_small_error_in_a_kernel_is_found_and_shrunk_to_its_op(case):
    sine = Maths.sin
    with mock.patch.object(Maths, "sin", lambda self, x: sine(self, x) * 1.00001):
        assert "lies in the host program or a kernel" in compare(case).detail
        small = shrink(case, lambda smaller: compare(smaller, ["full"]).engine)
    assert [node.op_type for node in small.model.graph.node] == ["Sin"]


def test_a_wrong_rule_is_pinned_to_rewriting(case):
    RULES.append(Rule(lambda y, x: x, ("sin",)))
    try:
        assert "lies in rewriting" in compare(case).detail
    finally:
        RULES.pop()


def test_a_wrong_index_is_pinned_to_lowering(case):
    with mock.patch.object(Transpose, "element", lambda self, node, index: node.inputs[0].load(index)):
        assert "lies in lowering" in compare(case).detail


def test_a_wrong_meaning_is_caught_by_onnxruntime(case):
    with mock.patch.object(Transpose, "evaluate", lambda self, x: x):
        assert compare(case).engine == "onnxruntime"


def test_a_read_just_past_an_input_crashes_on_the_guard_page(case):
    def one_too_far(self, node, index):
        return node.inputs[0].load([index[0], index[1] + 2])

    run = Isolated()
    with mock.patch.object(Slice, "element", one_too_far):
        verdict = run(case, ["full"])
    run.close()
    assert verdict.detail in ("ended by SIGSEGV", "ended by SIGBUS")
