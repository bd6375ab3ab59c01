import gc
import pickle

import numpy as np
import onnx
import pytest
from support import needs, small_onnx
from support.graphs import Built

import planish
from planish.ir.graph import Graph
from planish.ir.tensors import Tensor
from planish.report.report import Report

FATES = {"launched", "merged", "folded", "view", "dead"}
MODELS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


def node_names(graph):
    for node in graph.node:
        yield node.name
        for attribute in node.attribute:
            yield from node_names(attribute.g)


def assert_complete(report, proto):
    operations = report["operations"]
    assert [operation["id"] for operation in operations] == list(range(len(operations)))
    assert set(filter(None, node_names(proto.graph))) <= {operation["name"] for operation in operations}
    assert {operation["fate"] for operation in operations} <= FATES
    assert all(launch["operations"] for launch in report["launches"])
    listed = {id for launch in report["launches"] for id in launch["operations"]}
    assert listed == {operation["id"] for operation in operations if operation["fate"] == "launched"}
    assert {launch["group"] for launch in report["launches"]} == {group["id"] for group in report["groups"]}
    scopes = [report["tree"]]
    for scope in scopes:
        scopes += scope["children"]
    assert sorted(id for scope in scopes for id in scope["operations"]) == list(range(len(operations)))


def test_each_fate_and_path():
    report = planish.compile(small_onnx.two_layers()).report.to_dict()
    found = {operation["name"]: operation for operation in report["operations"]}
    assert {name: operation["fate"] for name, operation in found.items() if operation["fate"] != "launched"} == {
        "/first/again": "merged",
        "/second/Transpose": "folded",
        "/second/Identity": "view",
        "/unused": "dead",
    }
    assert found["/first/again"]["merged_into"] == [found["/first/Tanh"]["id"]]
    assert found["/first/Add"]["path"][1:] == ["first", "/first/Add"]
    assert [launch["reads_from"] for launch in report["launches"]] == [[], [0]]


def random_model(random):
    nodes, values = [], ["x", "w"]
    choices = {"Add": 2, "Mul": 2, "Sub": 2, "MatMul": 2, "Relu": 1, "Neg": 1, "Tanh": 1, "Transpose": 1}
    choices |= {"Softmax": 1, "Identity": 1}
    for number in range(random.integers(1, 25)):
        op = random.choice(list(choices))
        operands = " ".join(random.choice(values[-5:], choices[op]))
        nodes.append((f"/block{number // 4}/node{number}", op, operands, f"v{number}"))
        values.append(f"v{number}")
    outputs = list(dict.fromkeys([values[-1], random.choice(values)]))
    weight = random.standard_normal((8, 8), np.float32)
    return small_onnx.model(nodes, {"x": [8, 8]}, outputs, {"w": weight})


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_are_accounted_for(seed):
    proto = random_model(np.random.default_rng(seed))
    report = planish.compile(proto, fusion=("full", "runs", "none")[seed % 3]).report.to_dict()
    assert_complete(report, proto)
    needed = {value.name for value in proto.graph.output}
    for node in reversed(proto.graph.node):
        needed.update(node.input if node.output[0] in needed else ())
    dead = {operation["name"] for operation in report["operations"] if operation["fate"] == "dead"}
    assert dead == {node.name for node in proto.graph.node if node.output[0] not in needed}


@pytest.mark.parametrize("name", ["minilm", *(pytest.param(n, marks=pytest.mark.slow) for n in ("piper", "kokoro"))])
def test_real_models_are_accounted_for(name):
    path = needs.hub_file(*MODELS[name])
    assert_complete(planish.compile(path).report.to_dict(), onnx.load(path))


def test_intermediate_traffic_counts_each_write_and_read():
    nodes = [("a", "Exp", "x", "a"), ("b", "Tanh", "a", "b"), ("c", "Add", "a b", "y")]
    proto = small_onnx.model(nodes, {"x": [1000]}, ["y"])
    traffic = {mode: planish.compile(proto, fusion=mode).report.to_dict()["traffic"] for mode in ("none", "full")}
    assert traffic["none"]["intermediate_bytes"] == (2 + 3) * 4000
    assert traffic["full"]["intermediate_bytes"] == 0
    symbolic = planish.compile(small_onnx.two_layers()).report.to_dict()["traffic"]
    assert symbolic == {"intermediate_bytes": None, "formula": "512*N"}


def test_a_report_cannot_be_changed_and_survives_storage():
    report = planish.compile(small_onnx.two_layers()).report
    report.to_dict()["operations"].clear()
    assert report.to_dict()["operations"]
    with pytest.raises(AttributeError):
        report._data = b""
    for copy in (Report.from_bytes(report.to_bytes()), pickle.loads(pickle.dumps(report))):
        assert (copy.to_dict(), copy.to_html()) == (report.to_dict(), report.to_html())
    with pytest.raises(planish.PlanishError, match="damaged"):
        Report.from_bytes(report.to_bytes()[:-1])


def test_a_report_keeps_no_graph_alive():
    def count():
        gc.collect()
        return sum(type(item) in (Graph, Tensor) for item in gc.get_objects())

    before = count()
    report = planish.compile(Built(lambda x: x * x, ["f32[N,7]"]), cache=False).report
    assert count() <= before
    assert report.to_dict()["launches"]


def test_names_cannot_control_the_terminal():
    program = planish.compile(small_onnx.two_layers("a\x1b[2J\nb\u202e"))
    for text in (str(program.report), str(program.profile(small_onnx.rows()))):
        assert all(line.isprintable() for line in text.split("\n"))
    assert r"a\x1b[2J\nb\u202e" in str(program.report)


def test_the_reference_target_calls_only_unused_operations_dead():
    def f(x):
        planish.ops.sin(x)
        return planish.ops.exp(x) + x

    report = planish.compile(f, inputs={"x": "f32[4]"}, target="reference").report
    assert [operation["fate"] for operation in report.to_dict()["operations"]] == ["dead", "launched", "launched"]
    assert "1 dead" in str(report) and report.to_html()
