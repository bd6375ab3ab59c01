"""A target and a weight format that the package has never heard of."""

import numpy as np
import pytest
from support.graphs import Built, assert_close, launches

import planish
from planish.ir.formats import BlockScaled
from planish.operators.primitives.scaled import QuantisedMatrix
from planish.targets import TARGETS

SCRIPT = "param($x, $w)\nRelu (Add (MatMul $x $w) 1)"
TYPES = {"x": "f32[N,4]", "w": "f32[4,3]"}


@pytest.fixture
def script(tmp_path, monkeypatch):
    """A model's file, with the target `loops` registered."""
    monkeypatch.setitem(TARGETS, "loops", "support.loop_target:Loops")
    path = tmp_path / "layer.ps1"
    path.write_text(SCRIPT)
    return path


def test_a_new_target_compiles_saves_and_reports(script, tmp_path):
    program = planish.compile(script, target="loops", inputs=TYPES)
    program.save(tmp_path / "layer.planish")
    rng = np.random.default_rng(0)
    w = rng.standard_normal((4, 3), np.float32)
    for rows, each in [(1, program), (5, program), (2, planish.load(tmp_path / "layer.planish"))]:
        x = rng.standard_normal((rows, 4), np.float32)
        assert_close(each(x, w), np.maximum(x @ w + 1, 0))
    assert program.report.to_dict()["target"] == "loops"
    assert launches(program) == ["interpreted loops"]


def test_a_new_target_refuses_the_options_of_others(script):
    with pytest.raises(planish.PlanishError, match="cpu is for the target cpu or cortex-m or hexagon, not loops"):
        planish.compile(script, target="loops", inputs=TYPES, cpu="haswell")


def test_the_command_line_knows_a_new_target(script, cli, tmp_path):
    model = [script, *(f"--type={name}={type}" for name, type in TYPES.items())]
    listing = cli("explain", *model, "--target", "loops", "--stage", "listing").out
    assert cli("build", *model, "--format", "listing", "-o", tmp_path / "out").status == 0
    assert listing.strip() and (tmp_path / "out/loops.txt").read_text().strip() == listing.strip()
    assert "All agree" in cli("compare", *model, "--target", "loops").out


@pytest.mark.parametrize("may_round", [False, True])
def test_a_new_weight_format_stays_packed_on_the_cpu(may_round):
    levels = (-1.5, -0.25, 0.125, 2.0)
    format = BlockScaled(bits=2, block=32, levels=levels)
    rng = np.random.default_rng(0)
    codes = rng.integers(0, len(levels), (256, 128), np.uint8)
    scales = rng.standard_normal((256, 4), np.float32)
    weights = np.float32(levels)[codes] * scales.repeat(format.block, axis=1)

    def layer(x):
        return QuantisedMatrix.of_codes(format, codes, scales).product(x, may_round_inputs=may_round)

    program = planish.compile(Built(layer, ["f32[M,128]"]))
    for rows in (1, 19):
        x = rng.integers(-127, 128, (rows, 128)).astype(np.float32)
        x[:, :: format.block] = 127  # so that rounding to 8 bits changes nothing
        assert_close(program(x), x @ weights.T)
    assert launches(program) == ["matmul"]
    assert len(program.whole().executable.artifact.weights) < weights.nbytes / 4
