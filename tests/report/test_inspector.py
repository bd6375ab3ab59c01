import html
import re

import pytest
from support import needs, small_onnx
from support.browser import Browser

import planish
from planish.report.report import Report

MARKUP = '</script><img src=x onerror="f()">'


@pytest.fixture(scope="module")
def browser():
    browser = Browser(needs.program("chromium", "chromium-browser", "google-chrome"))
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def program():
    return planish.compile(small_onnx.two_layers(MARKUP))


@pytest.fixture
def show(browser, tmp_path):
    path = tmp_path / "report.html"

    def show(text):
        path.write_text(text, "utf-8")
        browser.open(path)

    yield show
    assert browser.problems() == []
    assert [url for url in browser.requests() if not url.startswith("data:")] == [path.as_uri()]


def test_search_then_click_through_to_code_and_back(browser, show, program):
    show(program.profile(small_onnx.rows()).to_html())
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
