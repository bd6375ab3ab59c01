import pickle
import sys
import warnings
from pathlib import Path
from types import ModuleType

import numpy as np
import onnx
import pytest
from support import needs
from support.text_onnx import layer, layer_feeds, layer_weights, parsed, saved

import planish
from planish.compilation import pipeline
from planish.session.standing_in import installation

NAMES = ("InferenceSession", "IOBinding", "OrtValue", "SessionOptions", "RunOptions")
FEEDS = layer_feeds()
WANT = np.tanh(FEEDS["x"] @ layer_weights())
WORDS = parsed(
    """g (string[N] words, float[2] x) => (string[N] loud, float[2] y) {
    loud = StringNormalizer<case_change_action = "UPPER", locale = "C">(words)  y = Add(x, w) }""",
    w=np.float32([1, 1]),
)
WORD_FEEDS = {"words": np.array(["tin"], object), "x": np.float32([1, 2])}


@pytest.fixture
def ort(monkeypatch):
    """onnxruntime after `install`, which is undone afterwards. `early` imported from it before."""
    module = needs.module("onnxruntime")
    real = {name: getattr(module, name) for name in NAMES}
    monkeypatch.setitem(sys.modules, "early", early := ModuleType("early"))
    vars(early).update(Session=module.InferenceSession, InvalidArgument=module.capi._pybind_state.InvalidArgument)
    planish.install()
    yield module
    originals = {id(getattr(module, name)): real[name] for name in NAMES}
    for name, loaded in list(sys.modules.items()):
        if name.startswith("onnxruntime"):
            vars(loaded).update({key: originals[id(x)] for key, x in vars(loaded).items() if id(x) in originals})
    installation.__init__()


def test_what_was_imported_before_makes_planish_sessions(ort, tmp_path):
    early = sys.modules["early"]
    with warnings.catch_warnings(action="error"):
        session = early.Session(
            saved(layer(), tmp_path / "m.onnx"), ort.SessionOptions(), ort.get_available_providers()
        )
        np.testing.assert_allclose(session.run(None, FEEDS, ort.RunOptions())[0], WANT, atol=1e-5)
    assert isinstance(session, ort.InferenceSession) and isinstance(session.program, planish.Program)
    assert (session._model_path, session._providers) == (str(tmp_path / "m.onnx"), ["CPUExecutionProvider"])


@pytest.mark.parametrize("fallback", [True, False])
def test_errors_are_of_both_packages(ort, fallback, tmp_path):
    planish.install(fallback=fallback)
    kinds = ort.capi.onnxruntime_pybind11_state
    session = ort.InferenceSession(layer().SerializeToString())
    with pytest.raises(sys.modules["early"].InvalidArgument, match="axis 1 must be 16") as caught:
        session.run(None, {"x": np.zeros((1, 3), np.float32)})
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, planish.PlanishError) and isinstance(copy, kinds.InvalidArgument)
    assert session.program is not None
    with pytest.raises(kinds.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(kinds.InvalidProtobuf):
        ort.InferenceSession(b"This is no model.")


def test_a_refused_model_goes_to_onnxruntime_with_its_options(ort):
    options = ort.SessionOptions()
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.float32([5, 5])))
    with pytest.warns(UserWarning, match="(?i)leaves a model to onnxruntime.*string") as caught:
        session = ort.InferenceSession(WORDS.SerializeToString(), options)
        feeds = WORD_FEEDS | {"x": ort.OrtValue.ortvalue_from_numpy(WORD_FEEDS["x"])}
        assert [result.tolist() for result in session.run(None, feeds)] == [["TIN"], [6, 7]]
    assert [warning.filename for warning in caught] == [__file__]
    assert session.program is None and session.get_inputs()[0].type == "tensor(string)"
    planish.install(fallback=False)
    with pytest.raises(planish.PlanishError, match=r"(?i)string"):
        ort.InferenceSession(WORDS.SerializeToString())


def failing(*arguments):
    raise ZeroDivisionError("oops")


def test_a_fault_of_our_own_falls_back_and_bindings_still_work(ort, monkeypatch):
    monkeypatch.setattr(pipeline, "compile_model", failing)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        session = ort.InferenceSession(layer().SerializeToString())
    result = ort.OrtValue.ortvalue_from_shape_and_type(WANT.shape, np.float32)
    binding = ort.IOBinding(session)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(FEEDS["x"]))
    binding.bind_ortvalue_output("y", result)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(result.numpy(), WANT, atol=1e-5)
    assert isinstance(binding.get_outputs()[0], ort.OrtValue)


def test_a_model_that_is_refused_on_first_use_falls_back_then(ort, monkeypatch):
    model = parsed("g (float[2,3] x, int64[1] axes) => (float[M] y) { y = ReduceSum<keepdims=0>(x, axes) }")
    session = ort.InferenceSession(model.SerializeToString())
    assert session.program is not None
    monkeypatch.setattr(pipeline, "compile_model", failing)
    with pytest.warns(UserWarning, match="to onnxruntime") as caught:
        for axis, want in ((0, [2, 2, 2]), (1, [3, 3])):
            assert session.run(None, {"x": np.ones((2, 3), np.float32), "axes": np.int64([axis])})[0].tolist() == want
    assert len(caught) == 1 and session.program is None


@pytest.mark.parametrize("change", ["replaced", "deleted", "folder"])
def test_a_late_fallback_runs_the_model_that_was_opened(ort, change, monkeypatch, tmp_path):
    text = "g (float[2,3] x, int64[1] axes) => (float[M] y) { y = %s<keepdims=0>(x, axes) }"
    monkeypatch.chdir(tmp_path)
    saved(parsed(text % "ReduceSum"), tmp_path / "m.onnx")
    session = ort.InferenceSession("m.onnx")
    if change == "folder":
        (tmp_path / "other").mkdir()
        monkeypatch.chdir("other")
    if change == "deleted":
        (tmp_path / "m.onnx").unlink()
    else:
        saved(parsed(text % "ReduceMean"), Path("m.onnx"))
    monkeypatch.setattr(pipeline, "compile_model", failing)
    with pytest.warns(UserWarning, match="to onnxruntime"):
        assert session.run(None, {"x": np.ones((2, 3), np.float32), "axes": np.int64([1])})[0].tolist() == [3, 3]


def test_a_method_that_planish_lacks_falls_back_once_it_is_called(ort):
    session = ort.InferenceSession(layer().SerializeToString())
    assert hasattr(session, "get_tuning_results") and not hasattr(session, "absent") and session.program is not None
    with pytest.warns(UserWarning, match="get_tuning_results is not supported"):
        assert session.get_tuning_results() == []
    np.testing.assert_allclose(session.run(None, FEEDS)[0], WANT, atol=1e-5)


def test_an_optimised_model_is_written_where_the_options_ask(ort, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert ort.InferenceSession(layer().SerializeToString(), options).program is not None
    assert onnx.load(tmp_path / "optimised.onnx").graph.output[0].name == "y"


def test_onnxruntime_s_tools_calibrate_with_onnxruntime(ort, tmp_path, compilations):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Reader(CalibrationDataReader):
        batches = iter([FEEDS])

        def get_next(self):
            return next(self.batches, None)

    quantize_static(saved(layer(), tmp_path / "m.onnx"), tmp_path / "q.onnx", Reader())
    assert not compilations
    session = ort.InferenceSession(tmp_path / "q.onnx")
    assert session.program is not None
    np.testing.assert_allclose(session.run(None, FEEDS)[0], WANT, atol=0.15)


ABSENT = """
import sys
from importlib import metadata, util
sys.modules["onnxruntime"] = None
import planish
planish.install()
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert util.find_spec("onnxruntime") and metadata.version("onnxruntime")
session = onnxruntime.InferenceSession(sys.argv[1], onnxruntime.SessionOptions(), onnxruntime.get_available_providers())
print(session.run(None, {"x": [[0.0] * 16]})[0].shape, hasattr(onnxruntime, "__file__"))
try:
    session.run(None, {})
except InvalidArgument as error:
    print(error)
"""


def test_onnxruntime_need_not_be_installed(python, tmp_path):
    printed = python("-c", ABSENT, saved(layer(), tmp_path / "m.onnx"))
    assert printed.startswith("(1, 24) False\nmissing input: 'x'")
