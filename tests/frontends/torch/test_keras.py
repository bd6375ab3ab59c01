"""Keras comes in through its own ONNX export."""

import numpy as np
import onnx
from support import needs
from support.graphs import assert_close

import planish


def test_a_keras_model_runs_without_its_layout_transposes(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    keras = needs.module("keras")
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((6, 8, 3)),
            layers.Conv2D(16, 3, padding="same", activation="relu"),
            layers.Conv2D(16, 3, activation="relu"),
            layers.Reshape((4, 96)),
            layers.LSTM(8),
            layers.Dense(5, activation="softmax"),
        ]
    )
    x = np.random.default_rng(0).standard_normal((1, 6, 8, 3), np.float32)
    want, path = model.predict(x, verbose=0), tmp_path / "model.onnx"
    model.export(path, format="onnx", verbose=False)
    program = planish.compile(path)
    assert_close(program(x), want)

    nodes = onnx.load(path).graph.node
    around = {name for node in nodes if node.op_type == "Conv" for name in (node.input[0], *node.output)}
    transposes = {node.name for node in nodes if node.op_type == "Transpose" and around & {*node.input, *node.output}}
    assert len(transposes) >= 2
    report = program.report.to_dict()
    kinds = {operation["id"]: operation["kind"] for operation in report["operations"]}
    for launch in report["launches"]:
        assert not {kinds[number] for number in launch["operations"]} <= {"Transpose", "Reshape", "Pad"}
