"""The AdaIN, Snake and Conv block and r0: their partitions and their values."""

import runpy
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import planish

EXAMPLES = Path(__file__).parents[3] / "examples"
BLOCK = EXAMPLES / "adain_snake_conv.ps1"
PYTHON = runpy.run_path(str(EXAMPLES / "r0.py"))
RUNS = "[0] [1] [2 3] [4 5] [6] [7] [8] [9] [11] [12] [13..21] [22 23] [24 25 26] [27]"


def one_pass(x, mask, scale, offset, freq, w, bias, dilation):
    """In float64, and not by the examples' own steps."""
    x, valid = x.astype(np.float64), mask[0, 0] > 0
    normal = (x - x[..., valid].mean(2, keepdims=True)) / np.sqrt(x[..., valid].var(2, keepdims=True) + 1e-5)
    styled = (normal * scale + offset) * mask
    padded = np.pad(styled + np.sin(styled * freq) ** 2 / freq, [(0, 0), (0, 0), (dilation, dilation)])
    return sum(w[..., tap] @ padded[..., tap * dilation :][..., : x.shape[2]] for tap in range(3)) + bias[:, None]


def signal(channels, frames):
    x = np.random.default_rng(1).standard_normal((1, channels, frames), np.float32)
    return {"x": x, "mask": (np.arange(frames) < frames * 7 // 8 + 1).astype(np.float32).reshape(1, 1, -1)}


def decibels(found, expected):
    return 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(found - expected))


@pytest.fixture(scope="module")
def block():
    data, weights = signal(128, 7681), {name: array[0] for name, array in PYTHON["random_weights"]().items()}
    feeds = data | {"k": 1 / data["mask"].mean(2, keepdims=True), "tiny": np.float32(1e-6), "epsilon": np.float32(1e-5)}
    feeds |= {"styleScale": weights["scale"], "styleOffset": weights["offset"], "freqRecip": 1 / weights["freq"]}
    return feeds | {name: weights[name] for name in ("freq", "w", "bias")}, one_pass(**data, **weights, dilation=1)


@pytest.mark.parametrize(("fusion", "groups"), [("none", {27}), ("runs", {14}), ("full", {1, 2})])
def test_the_block_in_each_mode(block, fusion, groups):
    feeds, expected = block
    program = planish.compile(BLOCK, inputs=feeds, fusion=fusion)
    report = program.report.to_dict()
    assert len(report["operations"]) == 28
    assert len(report["groups"]) in groups
    assert [op["id"] for op in report["operations"] if op["fate"] == "merged"] == [10]
    assert decibels(program.run(feeds)["out"], expected) > 90


def test_explain_needs_no_types(cli):
    shown = cli("explain", BLOCK, "--fusion", "runs")
    assert shown.status == 0
    for line in ("%10:Mul repeats %9:Mul", "27 ops -> 14 kernel launches", RUNS, "FUSE  %22:Mul -> %23:Sin"):
        assert line in shown.out
    assert shown.out.count("ends: ") == 14
    assert "ends: %23:Sin has 2 consumers" in shown.out
    assert "27 ops -> 27 kernel launches" in cli("explain", BLOCK, "--fusion", "none").out


def test_explain_with_types_adds_shapes_and_bytes(cli, block):
    types = [f"--type={name}=f32{list(np.shape(array))}" for name, array in block[0].items()]
    shown = cli("explain", BLOCK, "--fusion", "runs", *types)
    assert RUNS in shown.out and "f32[1,128,7681]" in shown.out and "Intermediate bytes" in shown.out


def test_the_demo_is_the_example():
    assert files("planish.frontends.powershell").joinpath(BLOCK.name).read_text() == BLOCK.read_text()


def test_r0_is_the_same_in_powershell_and_python():
    data, weights = signal(32, 200), PYTHON["random_weights"](32)
    expected = data["x"]
    for step, dilation in enumerate((1, 3, 5)):
        y = one_pass(expected, data["mask"], *(array[2 * step] for array in weights.values()), dilation)
        expected = expected + one_pass(y, data["mask"], *(array[2 * step + 1] for array in weights.values()), 1)
    inputs = {"x": "f32[1,32,T]", "mask": "f32[1,1,T]"}
    programs = [planish.compile(model, inputs=inputs, weights=weights) for model in (EXAMPLES / "r0.ps1", PYTHON["r0"])]
    assert min(decibels(program(**data), expected) for program in programs) > 90
    assert len({len(program.report.to_dict()["launches"]) for program in programs}) == 1
