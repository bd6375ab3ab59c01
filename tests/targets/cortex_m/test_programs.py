"""Whole programs: control flow, errors, counts, and firmware."""

import subprocess

import numpy as np
import onnx.parser
import pytest
from support import needs, small_onnx

import planish
from planish.system import elf


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 17]>' + text)


LOOP = """g (float[3] x, int64 trips) => (float[?] y, float[?,?] steps, float[?] start)
    <int64 four = {4}, bool yes = {1}, float zero = {0}, int64[1] origin = {0}> {
    first = Loop(trips, yes, x) <body = b (int64 i, bool go, float[3] s) => (bool on, float[3] t) {
        on = Identity(go)
        total = ReduceSum <keepdims = 0> (s)
        is_positive = Greater(total, zero)
        t = If(is_positive) <
            then_branch = p () => (float[3] a) { a = Sub(s, total) },
            else_branch = q () => (float[3] c) { c = Mul(s, s) }>
    }>
    y, steps = Loop(four, yes, first) <body = d (int64 j, bool run, float[3] u) => (bool r, float[3] v, float[3] w) {
        r = Identity(run)
        v = Add(u, x)
        w = Neg(v)
    }>
    end = Unsqueeze(trips, origin)
    start = Slice(y, origin, end)
}"""


def test_loops_branches_and_sizes_from_the_data(core):
    program, reference = (planish.compile(parsed(LOOP), **options) for options in (core, {"target": "reference"}))
    for trips in (0, 3):
        feeds = {"x": np.array([1, 0, -4], np.float32), "trips": np.array(trips)}
        found = program.run(feeds)
        for name, wanted in reference.run(feeds).items():
            np.testing.assert_array_equal(found[name], wanted, strict=True)
    assert {launch["calls"] for launch in program.profile(feeds).to_dict()["launches"]} >= {1, 2, 3, 4}


def test_a_bad_index_names_its_operation(core):
    program = planish.compile(parsed("g (float[5] x, int64[2] i) => (float[2] y) { [pick] y = Gather(x, i) }"), **core)
    x = np.arange(5, dtype=np.float32)
    assert program.run({"x": x, "i": [-1, 2]})["y"].tolist() == [4, 2]
    with pytest.raises(planish.PlanishError, match=r"pick.*4294967297"):
        program.run({"x": x, "i": [0, 2**32 + 1]})


def test_the_seed_gives_the_hosts_numbers(core):
    model = parsed("g (float[9] x) => (float[9] y) { y = RandomUniformLike(x) }")
    feeds = {"x": np.zeros(9, np.float32)}
    wanted = planish.compile(model, target="reference").run(feeds, seed=5)["y"]
    np.testing.assert_array_equal(planish.compile(model, **core).run(feeds, seed=5)["y"], wanted)


def test_an_unbounded_size_and_an_unknown_processor_are_refused():
    model = parsed("g (float[1] x, int64[1] n) => (float[?] y) { [grow] y = Expand(x, n) }")
    with pytest.raises(planish.PlanishError, match=r"grow.*static arena"):
        planish.compile(model, target="cortex-m")
    with pytest.raises(planish.PlanishError, match="there are cortex-m55, cortex-m4"):
        planish.compile(model, target="cortex-m", cpu="cortex-m0")


def test_only_running_needs_qemu(tmp_path, monkeypatch, cli):
    monkeypatch.setenv("PATH", str(tmp_path))
    onnx.save(parsed("g (float[N] x) => (float[N] y) { y = Relu(x) }"), path := tmp_path / "relu.onnx")
    cli("build", path, "--target", "cortex-m", "--type", "x=f32[2]", "-o", saved := tmp_path / "relu.planish")
    cli("build", saved, "--format", "c", "-o", tmp_path / "out")
    assert elf.undefined_symbols((tmp_path / "out/model.o").read_bytes()) == []
    with pytest.raises(planish.PlanishError, match="apt install qemu-system-arm"):
        planish.compile(path, target="cortex-m").run({"x": [1.0]})


def test_a_profile_counts_instructions(core):
    profile = planish.compile(small_onnx.two_layers(), **core).profile(small_onnx.rows(4))
    data = profile.to_dict()
    total, launched = data["counted"]["total"], sum(launch["count"] for launch in data["launches"])
    assert data["counted"]["unit"] == "instructions"
    assert 4 * (32 + 48) * 64 / 4 < launched == data["tree"]["count"] < total < launched + 40
    assert f"{total:,} instructions" in str(profile)
    assert " ms" not in str(profile)
    assert data["footprint"]["weight_bytes"] >= 4 * (32 + 48) * 64


# Reads the input from a file and writes the output to one, through newlib's semihosting.
FIRMWARE = r"""
#include <stdio.h>
#include <stdlib.h>
#include "net.h"
static net_arena arena;
void initialise_monitor_handles(void);
int main(void) { return 1; }
void reset(void) {
    *(volatile uint32_t *)0xe000ed88 = 0xf00000;
    __asm volatile("isb");
    initialise_monitor_handles();
    if (!fread(net_input_0(&arena), sizeof(float), NET_INPUT_0_COUNT, fopen("x", "rb")) || net_run(&arena)) exit(1);
    fwrite(net_output_0(&arena), sizeof(float), NET_OUTPUT_0_COUNT, fopen("y", "wb"));
    exit(0);
}
__attribute__((section(".vectors"))) void (*const vectors[])(void) = {(void (*)(void))0x70000, reset};
"""


def test_the_object_links_into_firmware_with_gcc(core, tmp_path, cli):
    gcc = [needs.program("arm-none-eabi-gcc"), "-O1", "-Wall", "-Wextra", "-Werror", f"-mcpu={core['cpu']}"]
    model, x = small_onnx.two_layers(rows=2), small_onnx.rows(2)["x"]
    model.graph.node[0].input[0] = model.graph.node[-1].input[0] = model.graph.input[0].name = "x */ ??/\n#error"
    onnx.save(model, path := tmp_path / "net.onnx")
    folder = tmp_path / "out"
    cli("build", path, "--target", "cortex-m", "--cpu", core["cpu"], "--format", "c", "--name", "net", "-o", folder)

    def run(*command):
        subprocess.run(command, cwd=folder, check=True, timeout=120, stdin=subprocess.DEVNULL)

    for abi in ("hard", "softfp"):
        run(*gcc, f"-mfloat-abi={abi}", "-std=c99", "-pedantic", "--specs=nosys.specs", "main.c", "net.o")
    for other in ("-mcpu=cortex-m4+nofp", "-mcpu=cortex-m4")[: 1 + (core["cpu"] == "cortex-m55")]:
        command = [*gcc[:-1], other, "-mfloat-abi=softfp", "-c", "main.c"]
        assert f"is for {core['cpu']}" in subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
    (folder / "firmware.c").write_text(FIRMWARE)
    x.tofile(folder / "x")
    layout = "-Wl,--section-start=.vectors=0,--entry=reset"
    run(*gcc, "-mfloat-abi=hard", "--specs=rdimon.specs", layout, "firmware.c", "net.o", "-o", "firmware.elf")
    board = "mps3-an547" if core["cpu"] == "cortex-m55" else "mps2-an386"
    run("qemu-system-arm", "-M", board, "-display", "none", "-semihosting", "-kernel", "firmware.elf")
    wanted = planish.compile(small_onnx.two_layers(), target="reference").run({"x": x})["y"]
    np.testing.assert_allclose(np.fromfile(folder / "y", np.float32), wanted.ravel(), atol=1e-6)
