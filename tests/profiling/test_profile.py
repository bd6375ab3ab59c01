import json

import numpy as np
import pytest
from support import small_onnx

import planish
from planish.report.profile import Peak, Timing, profile_of


@pytest.fixture(scope="module")
def program():
    return planish.compile(small_onnx.two_layers(), threads=1)


@pytest.fixture(scope="module")
def planted(program):
    return profile_of(program.report, Timing([3.0, 1.0], [1, 1], {"N": 10}, 4.1, 5), Peak(1e8, 1e7))


def test_costs_follow_the_sizes_of_the_call(planted):
    data = planted.to_dict()
    first = data["launches"][0]
    assert first["bytes"] == 4 * (10 * 32 + 32 * 64 + 64 + 10 * 64)
    assert first["flops"] == 10 * 64 * (2 * 32 + 3)
    assert first["share_of_peak"]["flops"] == pytest.approx(first["flops"] / 3e-3 / 1e8)
    assert data["traffic"]["intermediate_bytes"] == 2 * 4 * 10 * 64
    assert (data["memory"]["bytes"], data["memory"]["launch"]) == (4 * 10 * (64 + 48), 1)
    owners = [data["operations"][tensor["operation"]]["name"] for tensor in data["memory"]["live"]]
    assert owners == ["/first/Mul", "/second/Sigmoid"]


def test_time_rolls_up_and_goes_mostly_to_the_contraction(planted):
    data = planted.to_dict()
    assert data["total_ms"] == pytest.approx(4) == data["tree"]["ms"]
    assert {scope["name"]: scope["ms"] for scope in data["tree"]["children"]} == pytest.approx(
        {"first": 3, "second": 1}
    )
    assert sum(kind["ms"] for kind in data["kinds"]) == pytest.approx(4)
    assert data["kinds"][0]["kind"] == "MatMul" and data["kinds"][0]["ms"] > 3
    assert "estimate" in str(planted)


def test_the_trace_nests_launches_in_scopes(planted):
    events = [event for event in json.loads(json.dumps(planted.to_trace()))["traceEvents"] if event["ph"] == "X"]
    assert [(event["cat"], event["ts"], event["dur"]) for event in events] == [
        ("scope", 0, 4000),
        ("scope", 0, 3000),
        ("launch", 0, 3000),
        ("scope", 3000, 1000),
        ("launch", 3000, 1000),
    ]


def test_a_real_profile_measures_every_launch(program):
    data = program.profile(small_onnx.rows()).to_dict()
    assert all(launch["ms"] > 0 and launch["calls"] == 1 for launch in data["launches"])
    assert data["launches"][0]["flops"] == 16 * 64 * 67
    assert min(data["peak"].values()) > 0


def test_launches_in_a_loop_add_up():
    def body(state):
        with planish.scope("step"):
            return state[0] + 1, planish.ops.tanh(state[1])

    def repeated(count, x):
        return planish.while_loop(lambda state: state[0] < count, body, (count * 0, x))[1]

    feeds = {"count": np.array(7, np.int32), "x": np.ones(100, np.float32)}
    data = planish.compile(repeated, inputs=feeds).profile(feeds).to_dict()
    (tanh,) = (operation for operation in data["operations"] if operation["kind"].lower() == "tanh")
    (launch,) = (launch for launch in data["launches"] if tanh["id"] in launch["operations"])
    assert launch["calls"] == 7 and launch["condition"] and launch["flops"] >= 700
    assert "step" in tanh["path"] and "planish.ops.tanh" in tanh["text"]
