"""Floats in qfloat: the model of its instructions, the maths functions, and the exact form that special values get."""

from pathlib import Path

import numpy as np
import pytest
from support.hexagon import on_hexagon, packets, snr

import planish
from planish import ops
from planish.operators.primitives.pointwise import FUNCTIONS

EXAMPLES = Path(__file__).parents[3] / "examples"
COUNT = 2048


def between(low, high):
    return np.random.default_rng(0).uniform(low, high, COUNT)


def binades(low, high, signed=True):
    sign = np.random.default_rng(1).choice([-1, 1] if signed else [1], COUNT)
    return sign * 2.0 ** between(low, high)


# As docs/hexagon.md has them: the function, its arguments, its error in ulps, and an absolute error beside that.
ERRORS = {
    "exp": (ops.exp, [between(-87, 88.7), binades(-30, 3)], 3, 0),
    "expm1": (np.expm1, [between(-50, 88), binades(-60, 3)], 16, 0),
    "log": (ops.log, [binades(-125, 127, False), 1 + binades(-23, -1)], 6, 0),
    "log2": (np.log2, [binades(-125, 127, False), 1 + binades(-23, -1)], 6, 0),
    "log10": (np.log10, [binades(-125, 127, False), 1 + binades(-23, -1)], 6, 0),
    "sin": (ops.sin, [between(-20, 20), binades(-60, 29.9)], 6, 1e-8),
    "cos": (ops.cos, [between(-20, 20), binades(-60, 29.9)], 6, 1e-8),
    "tanh": (ops.tanh, [between(-10, 10), binades(-60, 100)], 8, 0),
    "sigmoid": (ops.sigmoid, [between(-80, 80), binades(-30, 6)], 8, 0),
    "erf": (ops.erf, [between(-5, 5), binades(-60, 30)], 6, 0),
    "atan": (np.arctan, [between(-5, 5), binades(-60, 120)], 8, 0),
    "sqrt": (ops.sqrt, [binades(-124, 127, False), np.zeros(COUNT)], 4, 0),
    "rsqrt": (ops.rsqrt, [binades(-124, 127, False), between(0.5, 4)], 3, 0),
    "div": (lambda x: 3 / x, [binades(-120, 100), between(0.5, 4)], 4, 0),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in ("exp", "sin") else pytest.mark.slow) for n in ERRORS]
)
def test_a_function_keeps_its_stated_error_on_hvx(name):
    function, arguments, ulps, absolute = ERRORS[name]
    feeds = {"x": np.concatenate(arguments).astype(np.float32)}
    program, (got,), _ = on_hexagon(lambda x: function(x), feeds)
    wide = feeds["x"].astype(np.float64)
    true = 3 / wide if name == "div" else FUNCTIONS[name].meaning(wide)
    error = np.maximum(np.abs(got - true) - absolute, 0) / np.spacing(np.abs(true).astype(np.float32))
    assert error.max() <= ulps
    assert packets(program, feeds) < 4 * wide.size, "it ran lane by lane, so qfloat was not tested"


def test_the_model_rounds_as_qfloat_does():
    """A significand is odd, or twice an odd number. So 1 + 1 is not 2, as is known of the hardware."""
    x = np.resize(np.float32([1, 1.5, -3, 5, 1 + 2**-23, 0, 1e-40]), 32)
    y = np.resize(np.float32([1, 0, -1, -5, 0, 0, 1e-40]), 32)
    _, (total,), _ = on_hexagon(lambda x, y: x + y, {"x": x, "y": y})
    assert total[:6].tolist() == [2 + 2**-22, 1.5 + 2**-23, -4 - 2**-21, 0, 1 + 2**-23, 0]
    assert abs(total[6] - 2e-40) < 3e-45


def test_special_values_get_ieee_results_and_their_packets_are_counted():
    def function(x, y):
        return x * 0.25 + y, ops.log(x) * 0.5, ops.minimum(x, 1) / y, ops.erf(x * x)

    ordinary = {"x": np.full(64, 2, np.float32), "y": np.full(64, 3, np.float32)}
    special = {name: x.copy() for name, x in ordinary.items()}
    special["x"][:6] = np.inf, -np.inf, np.nan, 0, -1, 3e38
    special["y"][:8] = -np.inf, 1, 1, 0, 0, 3e38, np.nan, 1e-44
    program, got, wanted = on_hexagon(function, special)
    for result, expected in zip(got, wanted):
        np.testing.assert_allclose(result, expected, rtol=1e-6)
    assert packets(program, special) > 4 * packets(program, ordinary)


@pytest.mark.parametrize("special", [np.inf, np.nan])
@pytest.mark.parametrize(
    "where", [pytest.param("x", marks=pytest.mark.slow), pytest.param("w", marks=pytest.mark.slow)]
)
def test_a_special_value_in_a_product_is_not_lost(where, special):
    rng = np.random.default_rng(0)
    feeds = {
        "x": rng.normal(0, 0.01, (13, 37)).astype(np.float32),
        "w": rng.normal(0, 0.01, (37, 96)).astype(np.float32),
    }
    feeds[where][-1, -1] = special
    _, (got,), (wanted,) = on_hexagon(lambda x, w: x @ w, feeds)
    np.testing.assert_allclose(got, wanted, atol=1e-8)


def test_floats_that_are_rounded_to_integers_are_exact():
    x = np.arange(-64, 64, dtype=np.float32)
    _, got, wanted = on_hexagon(lambda x: (np.ceil(x * 2), np.rint(x * 0.5).astype(np.int8), x * 3 == 9), {"x": x})
    for result, expected in zip(got, wanted):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
def test_arithmetic_that_is_compared_is_correctly_rounded_in_vectors(name):
    rng = np.random.default_rng(0)
    x, y = np.concatenate([rng.normal(size=(2, COUNT)), rng.integers(-9, 10, (2, COUNT)) / 4], 1).astype(np.float32)
    y[:256] = -x[:256] * (1 + rng.integers(-3, 4, 256) * 2.0**-23)
    y[256:1024] *= 2.0 ** rng.integers(-40, 40, 768)
    y[(y == 0) & (name == "divide")] = 3
    feeds = {"x": x, "y": y, "result": getattr(np, name)(x, y)}
    program, (is_equal,), _ = on_hexagon(lambda x, y, result: getattr(np, name)(x, y) == result, feeds)
    assert is_equal.all()
    assert packets(program, feeds) < 2.5 * x.size, "it ran lane by lane"


@pytest.mark.parametrize("fusion", ["full", "none"])
def test_counts_in_floats_are_exact(fusion):
    def function(mask):
        in_window = ops.conv(mask, np.ones((1, 1, 3), np.float32), padding=1)
        return in_window == 2, np.ceil(mask.sum(2) * 3)

    mask = np.random.default_rng(0).integers(0, 2, (2, 1, 100)).astype(np.float32)
    _, got, wanted = on_hexagon(function, {"mask": mask}, fusion=fusion)
    for result, expected in zip(got, wanted):
        np.testing.assert_array_equal(result, expected)


def test_rounding_is_exact():
    x = np.concatenate([binades(-3, 25), np.arange(-12, 12) / 4, [-0.0, np.inf, 1e-44, 0.49999997]]).astype(np.float32)
    _, got, wanted = on_hexagon(lambda x: (np.floor(x), np.ceil(x), np.trunc(x), np.rint(x)), {"x": x})
    assert [result.tobytes() for result in got] == [expected.tobytes() for expected in wanted]


def test_strict_precision_uses_no_qfloat():
    x = np.random.default_rng(0).normal(size=70).astype(np.float32)
    program, (got,), (wanted,) = on_hexagon(lambda x: (x + 1) / 3, {"x": x}, precision="strict")
    np.testing.assert_array_equal(got, wanted)
    assert "modelled" not in str(program.report)


def test_conversions_are_exact():
    rng = np.random.default_rng(0)
    feeds = {
        "single": np.concatenate([binades(-28, 17), [65519.9, 65520, np.inf, np.nan, 2.0**-25]]).astype(np.float32),
        "half": rng.integers(0, 1 << 16, COUNT, np.uint16).view(np.float16),
        "word": (rng.integers(-(2**31), 2**31, COUNT) >> rng.integers(0, 32, COUNT)).astype(np.int32),
    }

    def function(single, half, word):
        return single.astype(np.float16), half.astype(np.float32), word.astype(np.float32)

    with np.errstate(all="ignore"):
        _, got, wanted = on_hexagon(function, feeds)
    for result, expected in zip(got, wanted):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    "cpu", ["hexagonv73", *(pytest.param(f"hexagonv{n}", marks=pytest.mark.slow) for n in (68, 79))]
)
def test_norm_snake_and_convolution_take_two_launches(cpu):
    rng = np.random.default_rng(0)
    channels, frames = 33, 21
    weights = {
        name: rng.uniform(0.5, 2, (1, channels, 1)) for name in ("styleScale", "styleOffset", "freq", "freqRecip")
    }
    weights |= {"mask": np.arange(frames).reshape(1, 1, -1) < 19, "k": np.full((1, 1, 1), frames / 19)}
    weights |= {"tiny": 1e-6, "epsilon": 1e-5, "w": rng.normal(size=(70, channels, 3)), "bias": rng.normal(size=70)}
    weights = {name: np.asarray(value, np.float32) for name, value in weights.items()}
    feeds = {"x": rng.normal(size=(1, channels, frames)).astype(np.float32)}
    program, (got,), (wanted,) = on_hexagon(EXAMPLES / "adain_snake_conv.ps1", feeds, weights=weights, cpu=cpu)
    assert snr(wanted, got) > 120
    assert len(program.report.to_dict()["launches"]) == 2
    assert "floats were modelled" in str(program.report)


@pytest.mark.slow
def test_r0_matches_the_reference_in_as_many_launches_as_on_the_cpu():
    rng = np.random.default_rng(0)
    weights = {name: rng.uniform(0.5, 1.5, (6, 1, 32, 1)) for name in ("scale", "offset", "freq")}
    weights |= {"w": rng.normal(0, 0.06, (6, 32, 32, 3)), "bias": rng.normal(0, 0.05, (6, 32))}
    weights = {name: value.astype(np.float32) for name, value in weights.items()}
    feeds = {"x": rng.normal(size=(1, 32, 50)).astype(np.float32), "mask": np.float32(np.arange(50) < 45)[None, None]}
    program, (got,), (wanted,) = on_hexagon(EXAMPLES / "r0.ps1", feeds, weights=weights)
    assert snr(wanted, got) > 110
    on_cpu = planish.compile(EXAMPLES / "r0.ps1", inputs=feeds, weights=weights)
    assert len(program.report.to_dict()["launches"]) == len(on_cpu.report.to_dict()["launches"])
