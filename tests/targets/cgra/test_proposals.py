import json
import re
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from support.mlir import EXAMPLES, check, compiled, tasks_of

import planish
from planish.cgra import OpenAIProposer, TileArray, improve, register_proposer

RELU = EXAMPLES / "relu.mlir"
STORED = Path(__file__).parent / "stored"


def relu(lanes=2, floor=0, elements=32, opcode="MAX"):
    """A proposal that handles `lanes` elements a cycle."""
    array = TileArray()
    x, y, i = array.input("x", "i32[32]"), array.output("y", "i32[32]"), array.loop(elements // lanes)
    for n in range(lanes):
        value = array.load(x[lanes * i + n], tile=(0, n))
        value = array.op(opcode, value, floor, tile=(1, n))
        array.store(y[lanes * i + n], value, tile=(3, n))
    return array.to_dict()


def edited(proposal, **fields):
    proposal["kernels"][0]["operations"][1] |= fields
    return proposal


def slow():
    proposal = relu(1)
    proposal["kernels"][0]["ii"] = 2
    return proposal


def author(text=None):
    return tasks_of(check(text or RELU.read_text()))[0]["author"]


@pytest.mark.parametrize(
    ("proposal", "reason"),
    [
        (relu(floor=1), "wrong: .* is 1, not 0"),
        (relu(elements=30), r"wrong: .*y\[3[01]\]"),
        (relu(elements=34), "wrong: .*out of range"),
        (edited(relu(), opcode="ABS", operands=["n0"]), "wrong"),
        (slow(), "not faster"),
        (edited(relu(), tile=[0, 1]), "illegal: .*same cycle"),
        (edited(relu(), time=0), "illegal: .*cannot reach"),
        (edited(relu(), opcode="FMAX", type="f32"), "illegal: .*holds i32"),
        (edited(relu(), operands=["n0", "#1.5"]), "illegal: #1.5"),
        (edited(relu(), operands=["n0", "i3"]), "illegal: .*no counter"),
        (edited(relu(), opcode="RELU"), "malformed: .*no opcode 'RELU'"),
        (edited(relu(), operands=["other"]), "malformed: .*'other'"),
        (edited(relu(), tile="west"), "malformed"),
        ({"kernels": []}, "illegal"),
        ("print('hello')", "malformed: it is not JSON"),
        (lambda: None, "malformed"),
    ],
)
def test_a_bad_proposal_is_rejected_with_its_reason(kernel_folder, proposal, reason):
    (outcome,) = improve(RELU, lambda task, architecture: proposal, attempts=1)
    assert not outcome.accepted and not kernel_folder.exists()
    assert re.match(reason, outcome.rejections[0])


def test_a_proposal_that_is_wrong_only_at_the_edges_is_rejected():
    array = TileArray()
    x, y, i = array.input("x", "i32[32]"), array.output("y", "i32[32]"), array.loop(16)
    for n in range(2):  # (x + 1 > 1) ? x : 0 overflows for the largest x alone
        value = array.load(x[2 * i + n], tile=(0, 2 * n))
        positive = array.op("ICMP_LT", 1, array.op("ADD", value, 1, tile=(1, 2 * n)), tile=(2, 2 * n))
        array.store(y[2 * i + n], array.op("SEL", positive, value, 0, tile=(2, 2 * n + 1)), tile=(3, 2 * n + 1))
    (outcome,) = improve(RELU, lambda *_: array.to_dict(), attempts=1)
    assert outcome.rejections[0].startswith("wrong: on edge values")


def test_a_better_proposal_is_accepted_on_a_second_try_and_reused():
    questions = []

    def proposer(task, architecture):
        questions.append(json.loads(json.dumps([task, architecture])))
        return relu() if task["rejections"] else relu(floor=1)

    before = tasks_of(planish.compile(RELU, target="cgra"))[0]
    with register_proposer(proposer):
        after = tasks_of(check(RELU.read_text()))[0]
        assert author() == "accepted"
    assert after["author"] == "accepted" and after["cycles"] < before["cycles"]
    assert len(questions) == 2 and questions[1][0]["rejections"][0]["reason"].startswith("wrong")
    assert author(RELU.read_text().replace("%x", "%input")) == "accepted"
    assert author(RELU.read_text().replace("constant 0", "constant 1")) == "compiler"


def test_the_current_kernels_are_a_valid_proposal():
    outcomes = improve(EXAMPLES / "four_tasks.mlir", lambda task, _: {"kernels": task["kernels"]}, attempts=1)
    assert [outcome.rejections[0].split(":")[0] for outcome in outcomes] == ["not faster"] * 4


def test_the_search_finds_a_faster_kernel():
    (outcome,) = improve(RELU, planish.cgra.SearchProposer(factors=(2,)))
    assert outcome.accepted and outcome.cycles < outcome.cycles_before
    assert author() == "accepted"


def test_a_command_proposes():
    script = f"import json, sys; assert json.load(sys.stdin)['task']['cycles']; print({json.dumps(relu())!r})"
    assert improve(RELU, [sys.executable, "-c", script])[0].accepted
    with pytest.raises(planish.PlanishError, match="status 1: no luck"):
        improve(RELU, [sys.executable, "-c", "import sys; sys.exit('no luck')"])


@pytest.fixture
def endpoint(monkeypatch):
    """A stand-in for a model server, which gives its `replies` in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers["Authorization"], question))
            status, content = server.replies.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_model_behind_an_endpoint_proposes(endpoint):
    endpoint.replies = [(200, "Let me think."), (200, f"Here it is:\n```json\n{json.dumps(relu())}\n```"), (500, "")]
    proposer = OpenAIProposer(endpoint.url, "stand-in", api_key="example-key")
    assert improve(RELU, proposer)[0].accepted
    path, authorisation, question = endpoint.requests[1]
    assert (path, authorisation, question["model"]) == ("/v1/chat/completions", "Bearer example-key", "stand-in")
    assert "not JSON" in question["messages"][1]["content"]
    with pytest.raises(planish.PlanishError, match="500"):
        improve(RELU, proposer)


def test_kernels_stored_in_format_1_are_still_found(kernel_folder):
    shutil.copytree(STORED / "format1", kernel_folder)
    assert author() == "accepted"
    assert tasks_of(check((EXAMPLES / "four_tasks.mlir").read_text()))[3]["author"] == "accepted"


@pytest.mark.parametrize("n", [7, 20])
@pytest.mark.parametrize("is_weight", [True, False])
def test_a_kernel_stored_with_its_sizes_in_memory_serves_once_they_are_constants(kernel_folder, n, is_weight):
    shutil.copytree(STORED / "format1_sizes", kernel_folder)
    text = (kernel_folder / "sized.mlir").read_text()
    x = np.arange(32, dtype=np.int32)
    feeds = {"x": x, "y": np.zeros_like(x)}
    if is_weight:
        program = compiled(text, "cgra", weights={"n": np.int64(n)})
    else:  # it waits for the memrefs' sizes, and so takes n from the call too
        program = compiled(text.replace("32xi32", "?xi32"), "cgra")
        feeds["n"] = np.int64(n)
    np.testing.assert_array_equal(program.run(feeds)["y"], x + n)
    assert tasks_of(program)[0]["author"] == "accepted"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [('"#0"', '"#1"', "wrong"), ("{", "[", "cannot be read"), ('"format": 1', '"format": 2', "newer Planish")],
)
def test_a_damaged_or_newer_file_is_left_alone(old, new, reason):
    (outcome,) = improve(RELU, lambda *_: relu())
    outcome.path.write_text(text := outcome.path.read_text().replace(old, new))
    with pytest.warns(UserWarning, match=reason):
        assert tasks_of(compiled(RELU.read_text(), "cgra"))[0]["author"] == "compiler"
    assert outcome.path.read_text() == text
