import json

import numpy as np
import pytest
from support import small_onnx

import planish
from planish.report.diff import ProfileDiff
from planish.report.profile import Timing, profile_of

MARKUP = '</script><img src=x onerror="f()">'


def timed(model, ms, counted=None, **options):
    setup = {"inputs": {"x": "f32[10,32]"}, "processor": "p", "threads": 1}
    timing = Timing(ms, [1] * len(ms), {"N": 10}, sum(ms), 3, counted, setup)
    return profile_of(planish.compile(model, **options).report, timing, None)


@pytest.fixture(scope="module")
def before():
    return timed(small_onnx.two_layers(), [3.0, 1.0])


@pytest.fixture(scope="module")
def after():
    return timed(small_onnx.two_layers(MARKUP), [3.0, 0.25], quantize="f16")


def test_operations_are_paired_and_the_changes_add_up(before, after):
    data = before.diff(after).to_dict()
    rows = {row["name"]: row for row in data["operations"]}
    assert data["change_in"] == "ms" and data["operations"][0]["name"] == "/second/MatMul"
    for table in ("operations", "kinds"):
        assert sum(row["change"] for row in data[table]) == pytest.approx(-0.75)
    (second,) = (row for row in data["scopes"] if row["name"] == "second")
    assert (second["before"]["amount"], second["after"]["amount"]) == pytest.approx((1, 0.25))
    assert rows["/first/Tanh"]["notes"] == ["only before"] and rows[MARKUP]["notes"] == ["only after"]
    assert "weights as in the model -> f16" in rows["/first/MatMul"]["notes"]
    assert not any(row["change"] or row["notes"] for row in before.diff(before).to_dict()["operations"])


def test_operations_of_one_name_stay_apart():
    nodes = [("same", "Sin", "x", "a"), ("same", "Sin", "a", "y")]
    model = small_onnx.model(nodes, {"x": [4]}, ["y"])
    rows = timed(model, [2.0]).diff(timed(model, [1.0, 5.0], fusion="none")).to_dict()["operations"]
    assert [row["change"] for row in rows] == [4, 0]


def test_counts_and_times_are_compared_by_share(before):
    diff = before.diff(timed(small_onnx.two_layers(), [100e-6, 300e-6], ("cycles", 400)))
    data = diff.to_dict()
    changes = {row["name"]: row["change"] for row in data["scopes"]}
    assert data["change_in"] == "share" and changes == pytest.approx({"first": -0.5, "second": 0.5}, abs=0.01)
    assert "400 cycles" in str(diff) and "+50.0%" in str(diff)


def test_the_command_reads_what_profile_prints(cli, tmp_path, before, after):
    first, second, page = tmp_path / "a.json", tmp_path / "b.json", tmp_path / "diff.html"
    old = before.to_dict()
    del old["measured_with"], old["footprint"]  # as the first release wrote it
    first.write_text(json.dumps(old), "utf-16")  # as PowerShell's > writes it
    second.write_text(json.dumps(after.to_dict()))
    for _ in range(2):  # it replaces its own page
        done = cli("diff", first, second, "--html", page)
        assert done.status == 0 and "-0.750  second" in done.out
    assert json.loads(cli("diff", first, second, "--json").out)["scopes"] == before.diff(after).to_dict()["scopes"]
    assert cli("diff", first, second, "--html", second, "--force").status == 1
    for text, message in (("[", "not JSON"), ("{}", "not a profile"), ('{"total_ms": 1}', "not a whole profile")):
        first.write_text(text)
        assert message in cli("diff", first, second).err
    with pytest.raises(planish.PlanishError, match="another profile"):
        before.diff(np.zeros(1))


def test_the_page_shows_both_and_names_stay_text(browser, show, before, after):
    show(before.diff(after).to_html())
    assert browser.texts("#summary") == ["4.00 ms → 3.25 ms"]
    assert "Quantised–f16" in browser.texts("#runs tr")
    names = browser.texts(".change .name")
    assert names[0] == "/second/MatMul" and MARKUP in names and browser.texts("img") == []
    browser.click("#search")
    browser.press(*"first/matmul")
    assert browser.texts(".change .name") == ["/first/MatMul"]
    assert "as in the model → f16" in browser.texts(".change")[0]
    browser.evaluate("search.value = 'second'; by.value = 'scopes'; by.onchange()")
    assert browser.texts(".change .number") == ["1.00 ms", "0.250 ms", "−0.750 ms"]


def test_inputs_are_said_to_differ_only_if_both_profiles_give_them(before):
    known, other, unknown = (before.to_dict() for _ in range(3))
    other["measured_with"]["inputs"] = {"x": "f32[20,32]"}
    del unknown["measured_with"]
    assert "different inputs" in str(ProfileDiff(other, known))
    assert "different inputs" not in str(ProfileDiff(unknown, known))
