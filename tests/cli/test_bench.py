import json

import numpy as np
import pytest
from support.text_onnx import layer, saved

from planish.cli import bench


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bench, "_ROUNDS", 1)
    saved(layer(), "layer.onnx")


def test_both_engines_are_measured(cli):
    figures = json.loads(cli("bench", "layer.onnx", "--json", "--threads", "1").out)
    ours, theirs = figures["engines"]["planish"], figures["engines"]["onnxruntime"]
    assert all(each["ms"] > 0 and each["ready_s"] > 0 and each["peak_mb"] > 10 for each in (ours, theirs))
    assert figures["ratio"] == pytest.approx(theirs["ms"] / ours["ms"])
    assert figures["agrees"] and figures["errors"]["y"] < 1e-5
    assert "The outputs agree" in bench._text(figures)
    text = bench._text(figures | {"ratio": 0.5, "agrees": False, "errors": {"y": 0.1, "z": None}})
    assert "onnxruntime is 2.00 times as fast" in text and "'z' differs" in text


def test_every_kind_of_output_is_compared():
    ours = {"a": np.float32([3, 4]), "b": np.int64([1]), "c": [{5: 1, 7: 2}], "d": [np.float32([1, np.nan])]}
    theirs = {"a": np.float32([0, 4]), "b": np.int64([2]), "c": [{5: 1, 7: 2}], "d": [np.float32([1])] * 2}
    assert bench._errors(ours, theirs) == {"a": 0.75, "b": np.inf, "c": 0, "d": np.inf}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["layer.onnx", "--against", "tvm"], "beside onnxruntime"),
        (["layer.onnx", "--against", "onnxruntime", "--outputs", "h"], "another model"),
        (["f.py:twice", "--against", "onnxruntime"], "only .onnx"),
        (["missing.onnx"], "missing.onnx: cannot be read"),
    ],
)
def test_mistakes(cli, arguments, message):
    result = cli("bench", *arguments)
    assert result.status == 1 and message in result.err
