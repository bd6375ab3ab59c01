import pickle
import unittest
import warnings
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support import needs
from support.text_onnx import layer, layer_feeds, parsed, saved

import planish
from planish.session import providers
from planish.targets.webgpu import adapter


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


@pytest.mark.parametrize(("kind", "is_listed"), [("CPU", False), ("IntegratedGPU", True)])
def test_a_software_gpu_is_not_among_the_available_providers(kind, is_listed, monkeypatch):
    found = SimpleNamespace(info={"adapter_type": kind, "device": "some", "backend_type": "Vulkan"})
    monkeypatch.setattr(adapter, "find_adapter", lambda: found)
    for name in ("obstacle", "_is_software"):  # they remember their answers
        monkeypatch.setattr(f"planish.session.providers.{name}", getattr(providers, name).__wrapped__)
    assert ("WebGpuExecutionProvider" in planish.get_available_providers()) == is_listed


def test_an_output_that_is_listed_twice_is_returned_twice(tmp_path):
    model = parsed("g (float[2] x) => (float[2] a, float[2] a, float[2] b) { a = Relu(x)  b = Neg(x) }")
    x, want = np.float32([1, -2]), [[1, 0], [1, 0], [-1, 2]]
    planish.compile(model).save(path := tmp_path / "twice.planish")
    for session in map(planish.InferenceSession, (model, path)):
        assert [output.name for output in session.get_outputs()] == ["a", "a", "b"]
        for results in (session.run(None, {"x": x}), session.run(["a", "a", "b"], {"x": x}), session.program(x)):
            np.testing.assert_equal(list(results), want)
            assert not np.shares_memory(results[0], results[1])
    np.testing.assert_equal(list(planish.onnx_backend.run_model(model, x)), want)
    np.testing.assert_equal(list(planish.compile(model, outputs=["a", "b"])(x)), want[1:])


def options_with(module=planish, **initializers):
    options = module.SessionOptions()
    values = [module.OrtValue.ortvalue_from_numpy(array) for array in initializers.values()]
    for name, value in zip(initializers, values):
        options.add_initializer(name, value)
    return options, values  # onnxruntime's options do not keep the values alive


SHIFT = parsed("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.float32([1, 1])).SerializeToString()
ZEROS = {"x": np.zeros(2, np.float32)}


def test_an_added_initializer_replaces_the_weight():
    for module in (planish, needs.module("onnxruntime")):
        for w in ([5, 6], [7, 8]):
            options, _values = options_with(module, w=np.float32(w), of_another_model=np.float32([0]))
            session = module.InferenceSession(SHIFT, options)
            assert session.run(None, ZEROS)[0].tolist() == w
            assert [argument.name for argument in session.get_inputs()] == ["x"]
    assert planish.InferenceSession(SHIFT).run(None, ZEROS)[0].tolist() == [1, 1]


def test_a_feed_overrides_an_added_initializer(model):
    session = planish.InferenceSession(model, options_with(bias=np.full(16, 5, np.float32))[0])
    ones = planish.OrtValue.ortvalue_from_numpy(np.ones(16, np.float32))
    np.testing.assert_array_equal(session.run(["y"], FEEDS | {"bias": ones})[0], FEEDS["x"] + 1)
    np.testing.assert_array_equal(session.run(["y"], FEEDS)[0], FEEDS["x"] + 5)


def test_external_initializers_stand_in_for_their_file():
    model = onnx.load_from_string(SHIFT)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "absent.bin")
    model.graph.initializer[0].ClearField("raw_data")
    options = planish.SessionOptions()
    options.add_external_initializers(["w"], [planish.OrtValue.ortvalue_from_numpy(np.float32([3, 4]))])
    assert planish.InferenceSession(model.SerializeToString(), options).run(None, ZEROS)[0].tolist() == [3, 4]


def test_an_initializer_that_cannot_be_used_is_refused(tmp_path):
    planish.compile(SHIFT).save(path := tmp_path / "shift.planish")
    branching = parsed("""g (bool c) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) <float[2] w = {1, 1}> { p = Neg(w) },
        else_branch = b () => (float[2] q) { q = Constant<value = float[2] {0, 0}>() }> }""")
    for source, w, message in [
        (SHIFT, np.float32([1]), "cannot be made f32"),
        (SHIFT, np.float64([1, 2]), "cannot be made f64"),
        (path, np.float32([1, 2]), "compiled already"),
        (branching, np.float32([1, 2]), "lies in a subgraph"),
    ]:
        with pytest.raises(planish.PlanishError, match=message):
            planish.InferenceSession(source, options_with(w=w)[0])


def test_what_onnxruntime_s_options_hide_gets_a_warning(model):
    onnxruntime = needs.module("onnxruntime")
    with pytest.warns(UserWarning, match="cannot be asked for its initializers") as caught:
        session = planish.InferenceSession(model, onnxruntime.SessionOptions())
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match="cannot be asked for its adapters"):
        session.run(None, FEEDS, onnxruntime.RunOptions())


@pytest.mark.parametrize("package", ["planish", "onnxruntime"])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("session.model_external_initializers_file_folder_path", "elsewhere"),
        ("session.set_denormal_as_zero", "1"),
        ("session.disable_cpu_ep_fallback", "1"),
    ],
)
@pytest.mark.filterwarnings("ignore:onnxruntime's SessionOptions")
def test_an_entry_that_would_change_the_result_is_refused(package, key, value):
    options = needs.module(package).SessionOptions()
    options.add_session_config_entry(key, value)
    with pytest.raises(planish.PlanishError, match=key):
        planish.InferenceSession(SHIFT, options)


def test_keywords_are_not_dropped_in_silence():
    with pytest.raises(planish.PlanishError, match="no keyword 'weights'"):
        planish.InferenceSession(SHIFT, weights={"w": np.float32([2, 2])})
    with pytest.raises(planish.PlanishError, match="read_config_from_model"):
        planish.InferenceSession(SHIFT, read_config_from_model=True)
    with pytest.warns(UserWarning, match="no keyword 'provider'") as caught:
        session = planish.InferenceSession(SHIFT, provider="cpu", disabled_optimizers=["NchwcTransformer"])
    assert len(caught) == 1
    with pytest.raises(planish.PlanishError, match="terminate"):
        session.run(None, ZEROS, planish.RunOptions(terminate=True))
    with pytest.raises(planish.PlanishError, match="did you mean 'weights'"):
        planish.onnx_backend.prepare(layer(), weight={})
    with pytest.raises(planish.PlanishError, match="no keyword 'outputs'"):
        planish.onnx_backend.prepare(layer(), rtol=0.1).run(layer_feeds(), outputs=["y"])


@pytest.mark.parametrize("package", ["planish", "onnxruntime"])
@pytest.mark.filterwarnings("ignore:onnxruntime's SessionOptions")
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
