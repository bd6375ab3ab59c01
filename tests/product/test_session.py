import pickle
import unittest
import warnings

import numpy as np
import onnx
import pytest
from support import needs
from support.text_onnx import layer, layer_feeds, parsed, saved

import planish


@pytest.fixture(scope="module")
def model():
    text = """two (float[batch,16] x, int64[?] picks, float[16] bias) => (float[batch,16] y, float[batch,?] picked) {
        y = Add(x, bias)  picked = Gather<axis=1>(y, picks) }"""
    model = parsed(text, bias=np.arange(16, dtype=np.float32))
    model.producer_name, model.model_version, model.doc_string = "tests", 7, "Two outputs"
    onnx.helper.set_model_props(model, {"sample_rate": "22050"})
    return model.SerializeToString()


FEEDS = layer_feeds() | {"picks": np.array([3, 0])}


def description(session):
    meta = session.get_modelmeta()
    arguments = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    names = ("producer_name", "graph_name", "domain", "description", "version", "custom_metadata_map")
    return [[(a.name, a.type, a.shape) for a in side] for side in arguments], [getattr(meta, name) for name in names]


def test_it_answers_as_onnxruntime_does(model, tmp_path):
    theirs = needs.module("onnxruntime").InferenceSession(model, providers=["CPUExecutionProvider"])
    planish.compile(model).save(path := tmp_path / "two.planish")
    for source in (model, path):
        ours = planish.InferenceSession(source, providers=["CPUExecutionProvider"])
        assert description(ours) == description(theirs)
        assert ours.get_providers() == theirs.get_providers()
        for names in (None, [], ["picked"], ["picked", "y"]):
            np.testing.assert_equal(ours.run(names, FEEDS), theirs.run(names, FEEDS))


def test_bytes_are_never_taken_for_machine_code(model, tmp_path):
    planish.compile(model).save(path := tmp_path / "two.planish")
    with pytest.raises(planish.PlanishError, match="not an ONNX model"):
        planish.InferenceSession(path.read_bytes())


def test_an_initializer_that_is_an_input_can_be_fed(model):
    session = planish.InferenceSession(model)
    np.testing.assert_array_equal(session.run(["y"], FEEDS | {"bias": np.ones(16, np.float32)})[0], FEEDS["x"] + 1)
    np.testing.assert_allclose(session.run(["y"], FEEDS)[0], FEEDS["x"] + np.arange(16), rtol=1e-6)


def test_sizes_that_share_a_name_may_differ_as_in_onnxruntime():
    session = planish.InferenceSession(
        parsed("g (float[T] a, float[T] b) => (float[U] y) { y = Concat<axis=0>(a, b) }")
    )
    for a, b in [(2, 2), (1, 3), (4, 2)]:
        (joined,) = session.run(None, {"a": np.zeros(a, np.float32), "b": np.ones(b, np.float32)})
        assert joined.tolist() == [0] * a + [1] * b


def test_bad_names(model):
    session = planish.InferenceSession(model)
    with pytest.raises(planish.PlanishError, match="no output 'pick'; did you mean 'picked'"):
        session.run(["pick"], FEEDS)
    with pytest.raises(planish.PlanishError, match="missing input: 'picks'"):
        session.run(None, layer_feeds())


def test_a_provider_that_cannot_run_is_skipped_with_a_warning(model):
    providers = [("TensorrtExecutionProvider", {"device_id": 0}), "CPUExecutionProvider", "QNNExecutionProvider"]
    with pytest.warns(UserWarning, match="skips TensorrtExecutionProvider") as caught:
        session = planish.InferenceSession(model, providers=providers)
    assert [warning.filename for warning in caught] == [__file__]
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert planish.get_available_providers()[-1] == "CPUExecutionProvider"


@pytest.mark.parametrize("package", ["planish", "onnxruntime"])
def test_the_options_of_either_package(package, tmp_path):
    module = needs.module(package)
    options = module.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 3, module.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = planish.InferenceSession(saved(layer(), tmp_path / "m.onnx"), sess_options=options)
    assert session.program.whole().executable.threads == 3
    assert session.run(None, layer_feeds(), module.RunOptions())[0].shape == (5, 24)


def test_a_size_can_be_fixed_by_name(model):
    options = planish.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 5)
    session = planish.InferenceSession(model, options)
    assert [a.shape for a in (*session.get_inputs(), *session.get_outputs())] == [[5, 16], [None], [5, 16], [5, None]]


def test_a_session_pickles(model):
    session = planish.InferenceSession(model)
    np.testing.assert_equal(pickle.loads(pickle.dumps(session)).run(None, FEEDS), session.run(None, FEEDS))


def test_the_backend_runs_models_and_nodes(model):
    backend = planish.onnx_backend
    results = backend.run_model(onnx.load_from_string(model), list(FEEDS.values()))
    np.testing.assert_array_equal(results["picked"], results[0][:, [3, 0]])
    (sums,) = backend.run_node(onnx.helper.make_node("Add", ["a", "b"], ["c"]), [np.int32([1, 2]), np.int32(3)])
    assert sums.tolist() == [4, 5]
    with pytest.raises(planish.PlanishError, match="no device 'TPU'"):
        backend.prepare(layer(), "TPU")


def test_the_backend_under_onnx_s_own_runner():
    import onnx.backend.test

    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(planish.onnx_backend, __name__)
    runner.include(r"^test_(gemm_all_attributes|softmax_axis_1|reduce_sum_keepdims_example|if|top_k|clip)_cpu$")
    runner.test_suite.run(result := unittest.TestResult())
    assert not result.errors and not result.failures
    assert result.testsRun - len(result.skipped) == 6
