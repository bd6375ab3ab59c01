import html
import re

import numpy as np
import pytest
from support import needs, small_onnx

import planish
from planish.report.report import Report

MARKUP = '</script><img src=x onerror="f()">'


@pytest.fixture(scope="module")
def program():
    return planish.compile(small_onnx.two_layers(MARKUP), threads=2)


@pytest.fixture(scope="module")
def profile(program):
    return program.profile(small_onnx.rows())


def test_search_then_click_through_to_code_and_back(browser, show, program, profile):
    show(profile.to_html())
    browser.click("#search")
    browser.press(*"sigmoid")
    assert len(browser.texts(".row")) == 1
    browser.click(".row")
    assert browser.texts("#details h2") == ["/second/Sigmoid"]
    assert "contraction" in browser.texts("#details .loops")[0]
    browser.click("#details button.launch")
    browser.wait_for("document.querySelector('.code').textContent")
    assert browser.texts(".code") == [program.report.code(1)]
    assert program.report.code(1).startswith("define ")
    browser.click("#details button.operation")
    assert browser.texts("#details h2") == ["/second/MatMul"]
    browser.click("#back")
    assert browser.texts("#details h2")[0].startswith("Launch #1")
    browser.click("[data-launch='0']")
    assert "/first/Add" in browser.texts("#details button.operation")


def test_by_keyboard_a_name_with_markup_shows_as_text(browser, show, program):
    show(program.report.to_html())
    browser.press("/", *"onerror", "Enter")
    assert browser.texts("#details h2") == [MARKUP]
    browser.press("Enter")
    for _ in browser.texts("#details button"):
        browser.press("Tab")
    assert browser.evaluate("document.activeElement.className") == "launch"
    browser.press("Enter")
    assert MARKUP in browser.texts("#details button.operation")
    browser.press("Backspace")
    assert browser.texts("#details h2") == [MARKUP]
    assert browser.texts("img") == []


def test_a_large_model_makes_few_elements(browser, show, program):
    data = program.report.to_dict()
    data["operations"] += [{**data["operations"][0], "id": id, "name": f"node{id}"} for id in range(10, 7000)]
    data["tree"]["operations"] += range(10, 7000)
    data["launches"] += [{**data["launches"][1], "id": id, "operations": [id]} for id in range(2, 7000)]
    data["sections"] = [{"title": "Array", "text": MARKUP}]
    show(Report(data).to_html())
    assert browser.texts("#details pre") == [MARKUP]
    browser.press("Escape", "End")
    assert browser.texts("#details h2") == ["node6999"]
    assert len(browser.texts("#tree *, #graph .node")) < 1000


def test_a_notebook_gets_the_same_page_in_a_frame(program):
    page = re.fullmatch(r'<iframe [^<>]* srcdoc="([^"<>]*)"></iframe>', program.report._repr_html_())[1]
    assert html.unescape(page) == program.report.to_html()


def heading_becomes(browser, text):
    browser.wait_for(f"document.querySelector('#details h2').textContent == {text!r}")


def test_the_selection_is_in_the_url_and_back_undoes_it(browser, show, program):
    show(program.report.to_html())
    browser.press("/", *"sigmoid", "Enter")
    shared = browser.evaluate("location.href")
    browser.click("#details button.launch")
    browser.reload()
    assert browser.texts("#details h2")[0].startswith("Launch #1")
    browser.travel(-1)
    heading_becomes(browser, "/second/Sigmoid")
    browser.travel(-1)
    heading_becomes(browser, "Overview")
    browser.travel(1)
    heading_becomes(browser, "/second/Sigmoid")
    browser.open("about:blank")
    browser.open(shared)
    assert browser.texts("#details h2") == ["/second/Sigmoid"]
    assert browser.texts(".row[aria-selected=true] .name") == ["Sigmoid"]
    browser.evaluate("location.hash = '#operation=99'")
    heading_becomes(browser, "Overview")


def test_back_works_in_a_notebooks_frame(browser, show, program):
    """A frame has no URL to keep the selection in. This one lacks the sandbox, so that the test can look inside."""
    show(program.report._repr_html_().replace('sandbox="allow-scripts"', ""))
    inside = "frames[0].document.querySelector"
    browser.evaluate(f"{inside}('[data-launch]').dispatchEvent(new Event('click'))")
    assert browser.evaluate(f"{inside}('h2').textContent").startswith("Launch #0")
    browser.evaluate(f"{inside}('#back').click()")
    assert browser.evaluate(f"{inside}('h2').textContent") == "Overview"


@pytest.mark.parametrize("width", [640, 720, 960, 1024])
def test_names_stay_readable_in_a_narrow_window(browser, show, profile, width):
    data = profile.to_dict()
    for depth in range(12):
        data["tree"] = data["tree"] | {"name": f"block.{depth}", "operations": [], "children": [data["tree"]]}
    browser.resize(width)
    show(Report(data).to_html())
    browser.click("[data-launch='1']")
    names = "[...document.querySelectorAll('.row .name')]"
    assert {"Sigmoid", "block.0"} <= set(browser.texts(".row .name"))
    assert browser.evaluate(f"{names}.filter(e => e.scrollWidth > e.clientWidth).map(e => e.textContent)") == []
    assert browser.evaluate("document.documentElement.scrollWidth") <= width


def test_enter_takes_the_operation_with_exactly_that_name(browser, show):
    nodes = [("Add_1_copy", "Add", "x x", "a"), ("add_1", "Sin", "a", "b"), ("Add_1", "Identity", "b", "y")]
    show(planish.compile(small_onnx.model(nodes, {"x": [4]}, ["y"])).report.to_html())
    browser.press("/", *"Add_1", "Enter")
    assert browser.texts("#details h2") == ["Add_1"]
    assert browser.texts("#matches") == ["3 matches"]


def test_a_search_finds_the_operations_of_a_source_line(browser, show, tmp_path):
    script = tmp_path / "block.ps1"
    script.write_text("param($x); $a = Exp $x" + "\n" * 11 + "$b = Sin ($a * $x)\nTanh $b\n")
    show(planish.compile(script, inputs={"x": "f32[4]"}).report.to_html())
    for typed, count in (("block.ps1:1", 1), ("other.ps1:12", 0), (f"{script}:12:6", 2), ("block.ps1:12", 2)):
        browser.evaluate("search.value = ''; search.focus()")
        browser.send("Input.insertText", text=typed)
        assert len(browser.texts(".row")) == count, typed
    browser.press("Enter")
    assert browser.texts("#details pre")[0] == "$b = Sin ($a * $x)"


def test_a_cgra_profile_has_edges_and_cycles(browser, show):
    needs.module("xdsl")
    program = planish.compile(lambda x: np.cumsum(x * 3)[::-1] + 1, inputs={"x": "i32[8]"}, target="cgra")
    profile = program.profile({"x": np.arange(8, dtype=np.int32)})
    data = profile.to_dict()
    edges = {(source, launch["id"]) for launch in data["launches"] for source in launch["reads_from"]}
    assert edges == {(d["first"], d["second"]) for d in data["dependences"] if d["kind"] == "read-after-write"}
    show(profile.to_html())
    assert len(browser.texts("#graph path")) == len(edges) > 0
    shown = browser.evaluate("document.body.innerText")
    assert f"{data['counted']['total']:,} cycles" in shown and "simulated" in shown
    assert not re.search(r"\bms\b", shown)


def test_a_profile_says_what_it_was_measured_with(browser, show, program, profile):
    show(profile.to_html())
    rows = browser.texts("#details tr")
    processor = program.whole().executable.artifact.processor
    assert {"Inputsx f32[16,32]", "Threads2", f"Processor{processor}"} <= set(rows)
    assert f"on cpu, {processor}, 2 threads\ninputs: x f32[16,32]" in str(profile)
