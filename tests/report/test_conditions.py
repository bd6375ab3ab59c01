"""What the report says about launches in branches and loops. None of this needs a GPU."""

import json

import numpy as np
import pytest
from onnx import parser

import planish
from planish.report.profile import Timing, profile_of


def shrink(x):
    def step(v):
        return planish.cond(v.sum() < 9, np.sin, np.sqrt, v)

    return planish.while_loop(lambda v: v.max() > 1, step, x) + 1


def report_of(model, target, **inputs):
    return planish.compile(model, inputs=inputs or None, target=target).report.to_dict()


def launch_of(report, kind):
    (launch,) = (x for x in report["launches"] if kind in (report["operations"][id]["kind"] for id in x["operations"]))
    return launch


@pytest.mark.parametrize("target", ["cpu", "webgpu"])
def test_conditions_name_the_tests_and_their_lines(target):
    report = report_of(shrink, target, x="f32[300]")
    line = shrink.__code__.co_firstlineno
    for kind, truth in (("sin", "true"), ("sqrt", "false")):
        launch = launch_of(report, kind)
        loop, branch = (report["operations"][id] for id in launch["decided_by"])
        assert launch["condition"] == [
            f"greater '{loop['name']}' (test_conditions.py:{line + 4}) is true",
            f"less '{branch['name']}' (test_conditions.py:{line + 2}) is {truth}",
        ]
        assert launch["trips"] is None
    assert launch_of(report, "add")["trips"] == 1


def test_a_predicate_is_followed_into_a_loop_and_to_an_input():
    model = parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
    f (float[8] x, bool flag) => (float[8] y) <int64 most = {5}, bool go = {1}> {
      y = Loop(most, go, x) <body = step (int64 i, bool going, float[8] v) => (bool again, float[8] next) {
        next = If(flag) <then_branch = a () => (float[8] p) { p = Sin(v) },
                         else_branch = b () => (float[8] q) { q = Cos(v) }>
        again = Identity(going)
      }>
    }""")
    launch = launch_of(report_of(model, "webgpu"), "Cos")
    assert launch["condition"][0].endswith("has trips left")
    assert launch["condition"][1] == "the input 'flag' is false"
    assert launch["trips"] == 5


@pytest.mark.parametrize(
    "goes_on, step, trips",
    [
        (lambda i, v: (v.max() > 1) & (i < 7), 1, 5),
        (lambda i, v: (np.int32(9) > i) & (i < 30) & (v.max() > 1), 1, 7),
        (lambda i, v: (i < 7) | (v.max() > 1), 1, None),
        (lambda i, v: (i < 7) & (v.max() > 1), 0, None),
        (lambda i, v: (i < 7) & (v.max() > 1), -1, None),
        (lambda i, v: (i > 0) & (v.max() > 1), 1, None),
    ],
)
def test_a_counter_in_the_condition_limits_the_trips(goes_on, step, trips):
    def halve(x):
        return planish.while_loop(lambda s: goes_on(*s), lambda s: (s[0] + step, s[1] / 2), (np.int32(2), x))[1]

    x = np.float32([3, 5000])
    program = planish.compile(halve, inputs={"x": x})
    assert launch_of(program.report.to_dict(), "divide")["trips"] == trips
    assert program(x).tolist() == halve(x).tolist()


def test_a_script_that_was_renamed_has_its_new_name_in_conditions():
    from planish.compilation.renaming import renamed

    compiled = renamed(planish.compile(shrink, inputs={"x": "f32[4]"}).whole(), __file__, "new/other.py")
    assert all("(other.py:" in text for text in launch_of(compiled.report.to_dict(), "sin")["condition"])


def test_each_kernel_of_a_gpu_has_its_own_bytes_and_work_counts_once():
    """A long sum takes two kernels, and a short one another. Whichever run, the input is read and added up once."""
    program = planish.compile(lambda x: x.sum(), inputs={"x": "f32[N]"}, target="webgpu")
    launches = program.report.to_dict()["launches"]
    conditions = {tuple(launch["condition"]) for launch in launches}
    assert len(launches) > len(conditions) > 1
    for chosen in conditions:
        calls = [int(tuple(launch["condition"]) == chosen) for launch in launches]
        data = profile_of(program.report, Timing([1.0] * len(calls), calls, {"N": 10**6}, 1, 1), None).to_dict()
        ran = [launch for launch in data["launches"] if launch["calls"]]
        assert 4e6 < data["tree"]["bytes"] < 4.1e6 and data["tree"]["flops"] == 1e6
        assert all(launch["bytes"] for launch in ran) and data["memory"]["bytes"] >= 4
        assert [launch["reads_from"] for launch in ran] == [[], *([launch["id"]] for launch in ran[:-1])]


def test_a_web_folder_shows_no_folder_and_no_source_text(cli, tmp_path):
    model = tmp_path / "private" / "model.py"
    model.parent.mkdir()
    model.write_text("def pick(x, i):\n    return x[i] * 2  # a secret\n")
    types = "--type", "x=f32[N]", "--type", "i=i32[4]"
    assert cli("build", f"{model}:pick", *types, "--format", "web", "-o", tmp_path / "site").status == 0
    for file in (tmp_path / "site").glob("*.*"):
        assert str(model.parent).encode() not in file.read_bytes() and b"a secret" not in file.read_bytes(), file
    report = json.loads((tmp_path / "site/report.json").read_text())
    assert report["operations"][-1]["source"] == {"file": "model.py", "line": 2}
    assert "model.py:2" in (tmp_path / "site/program.json").read_text()
