"""A solve in a page's own command encoder, with its report and its profile."""

import json

import numpy as np
import pytest
from support import needs
from support.graphs import assert_close
from support.served_page import served

import planish
from planish.report.diff import ProfileDiff
from planish.report.profile import Timing, profile_of

SIZE, MOST_ITERATIONS = 144, 40
B = np.random.default_rng(0).standard_normal(SIZE, np.float32)
ENCODE = """(async () => {
  const program = await (await import("./planish.js")).load();
  const { device } = program;
  const { STORAGE, COPY_DST, MAP_READ } = GPUBufferUsage;
  const b = device.createBuffer({ size: 4 * B.length, usage: STORAGE | COPY_DST });
  const x = device.createBuffer({ size: 4 * B.length, usage: MAP_READ | COPY_DST });
  device.queue.writeBuffer(b, 0, Float32Array.from(B));

  const used = [];
  for (const [owner, name] of [[GPUBuffer, "mapAsync"], [GPUQueue, "submit"]]) {
    const original = owner.prototype[name];
    owner.prototype[name] = function (...given) { used.push(name); return original.apply(this, given); };
  }
  const encoder = device.createCommandEncoder();
  program.encode(encoder, { b: { buffer: b } }, { outputs: { x } });
  device.queue.submit([encoder.finish()]);
  await x.mapAsync(GPUMapMode.READ);
  return { x: [...new Float32Array(x.getMappedRange())], used, report: await program.report() };
})()"""
PROFILE = """(async () => {
  const program = await (await import("./planish.js")).load();
  const feeds = { b: { data: B } };
  const profile = await program.profile(feeds);
  const iterations = (await program.run(feeds)).iterations.data[0];
  return { profile, iterations, page: await program.inspector(profile) };
})()"""


@pytest.fixture(scope="module")
def matrix():
    sparse = needs.module("scipy.sparse")
    return sparse.diags_array([-1, 4, -1], offsets=[-1, 0, 1], shape=(SIZE, SIZE), dtype=np.float32)


@pytest.fixture(scope="module")
def solver(matrix):
    def solve(b):
        return planish.sparse.pcg(matrix, b, max_iterations=MOST_ITERATIONS)

    return planish.compile(solve, inputs={"b": B}, target="webgpu")


@pytest.fixture
def in_page(browser, solver, tmp_path):
    solver.whole().executable.export("web", tmp_path / "site")
    with served(tmp_path / "site") as url:
        browser.open(url + "index.html")
        yield lambda script: browser.evaluate(f"globalThis.B = {json.dumps(B.tolist())}; {script}")


def iteration_launches(report):
    ids = {op["id"] for op in report["operations"] if "iteration" in op["path"]}
    return [launch for launch in report["launches"] if ids & set(launch["operations"])]


def test_a_solve_is_encoded_with_no_read_back_and_has_its_report(in_page, matrix, solver):
    found = in_page(ENCODE)
    assert found["used"] == ["submit", "mapAsync"]  # the page's own
    assert_close(np.float32(found["x"]), np.float32(np.linalg.solve(matrix.toarray(), B)), 1e-4)
    report = found["report"]
    assert report["launches"] == solver.report.to_dict()["launches"]
    assert len(iteration_launches(report)) > 1
    for launch in iteration_launches(report):
        test = report["operations"][launch["decided_by"][0]]
        assert "stopping test" in test["path"] and "test_browser_reports.py:" in launch["condition"][0]
        assert launch["trips"] == MOST_ITERATIONS and launch["geometry"]["dispatch"] == "indirect"


def test_a_browsers_profile_is_pythons_and_opens_in_the_inspector(browser, in_page, show, solver):
    found = in_page(PROFILE)
    profile = found["profile"]
    assert 0 < found["iterations"] < MOST_ITERATIONS and profile["total_ms"] > 0
    assert {launch["calls"] for launch in iteration_launches(profile)} == {found["iterations"]}
    assert profile["measured_with"]["inputs"] == {"b": f"f32[{SIZE}]"}
    owners = {
        profile["operations"][t["operation"]]["kind"] for t in profile["memory"]["live"] if t["bytes"] >= B.nbytes
    }
    assert "where" in owners and "bitwise_and" not in owners  # though operands are copied for the fused kernel

    ms, calls = ([launch[key] for launch in profile["launches"]] for key in ("ms", "calls"))
    wanted = profile_of(solver.report, Timing(ms, calls, {}, profile["run_ms"], profile["runs"]), None).to_dict()
    assert profile.keys() == wanted.keys()
    for key in ("launches", "memory", "traffic", "attribution"):
        assert profile[key] == wanted[key]
    for table in ("operations", "scopes", "kinds"):
        for row in ProfileDiff(wanted, profile).to_dict()[table]:
            for amount in ("amount", "bytes", "flops"):
                assert row["after"][amount] == pytest.approx(row["before"][amount])
    assert profile["tree"]["ms"] == pytest.approx(wanted["total_ms"])
    assert [(k["kind"], k["count"]) for k in profile["kinds"][:1]] == [
        (k["kind"], k["count"]) for k in wanted["kinds"][:1]
    ]

    show(found["page"])
    launch = iteration_launches(profile)[0]
    browser.evaluate(f"location.hash = '#launch={launch['id']}'")
    browser.wait_for("document.querySelector('#details h2').textContent.startsWith('Launch')")
    rows = {f"Calls{found['iterations']}", f"Tripsat most {MOST_ITERATIONS}", f"Runs if{launch['condition'][0]}"}
    assert rows <= set(browser.texts("#details tr"))


def test_the_sample_page_links_to_a_profile(browser, in_page):
    browser.wait_for("!document.querySelector('#profile').disabled")
    browser.click("#profile")
    browser.wait_for("!/^(Ready|Running)/.test(result.textContent)")
    assert browser.texts("#result")[0].endswith("ms in launches")
    browser.evaluate("measured.target = ''; measured.click()")
    browser.wait_for("location.protocol == 'blob:' && document.querySelector('#details h2') !== null")
    assert f"Inputsb f32[{SIZE}]" in browser.texts("#details tr")
    browser.click("[data-launch='0']")
    assert browser.evaluate("location.hash") == "#launch=0"
