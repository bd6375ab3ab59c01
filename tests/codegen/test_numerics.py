"""Holds compiled code to what docs/numerics.md says."""

import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest
from support import ulps
from support.graphs import Built
from support.winograd import convolution, relative_errors

import planish
from planish import operators as ops
from planish.base.dtypes import DTYPES

_ROWS = re.findall(
    r"\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", (Path(__file__).parents[2] / "docs/numerics.md").read_text()
)
STATED = {name: {np.float32: float(single), np.float64: float(double)} for name, single, double in _ROWS}
floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
INTEGERS = [dtype for dtype in DTYPES.values() if dtype.is_integer]


def assert_identical(got, want):
    """NaN equals NaN, and the two zeros differ."""
    assert got.dtype == want.dtype
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(want) & (want == 0))


@floats
@pytest.mark.parametrize("name", [*ulps.UNARY, "pow"])
def test_error_is_within_the_stated_ulps(name, dtype):
    error, where = ulps.worst(name, dtype, 100_000 if dtype is np.float32 else 1200)
    assert error <= STATED[name][dtype], f"at {where}"


@floats
@pytest.mark.parametrize("name", [*ulps.UNARY, "pow"])
def test_special_values_are_those_of_the_c_library(name, dtype):
    operands = np.array(list(itertools.product(ulps.specials(dtype), repeat=ops.FUNCTIONS[name].arity))).T
    got = ulps.compiled(name, np.dtype(dtype).name, None)(*operands)
    with np.errstate(all="ignore"):
        want = ops.FUNCTIONS[name].meaning(*operands.astype(np.float64)).astype(dtype)
    special = ~np.isfinite(want) | ~np.isfinite(got) | (want == 0) | ~np.isfinite(operands).all(0)
    special &= ~np.isfinite(want) | ~np.isfinite(got) | (want == 0) | (np.abs(want) == 1)
    assert_identical(got[special], want[special])


@floats
def test_remainder_of_floats_is_exact(dtype):
    x = ulps.arguments(dtype, 4000)
    pairs = np.array([*zip(x, x[::-1]), *itertools.product(ulps.specials(dtype), repeat=2)]).T
    with np.errstate(all="ignore"):
        assert_identical(ulps.compiled("rem", np.dtype(dtype).name)(*pairs), np.fmod(*pairs))


def edges_of(dtype):
    if dtype.is_float:
        near = [
            sign * 2.0**bits + step for sign in (1, -1) for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0)
        ]
        numbers = [np.nan, np.inf, -np.inf, 0, -0.0, 0.5, -0.9, 1.5, 2.5, 1e-7, 1e-40, 65519, 65520, 1 + 2**-8, *near]
        with np.errstate(all="ignore"):
            return np.array(numbers).astype(dtype.numpy)
    numbers = [dtype.lowest, dtype.lowest + 1, -7, -2, -1, 0, 1, 2, 3, dtype.bits - 1, dtype.bits, 100, dtype.highest]
    return np.array([n for n in numbers if dtype.lowest <= n <= dtype.highest], dtype.numpy)


def _truncated(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operations_are_defined_everywhere(dtype):
    bits = dtype.bits
    meanings = {
        "add": lambda a, b: a + b,
        "mul": lambda a, b: a * b,
        "div": _truncated,
        "rem": lambda a, b: a - b * _truncated(a, b) if b else 0,
        "shl": lambda a, b: a << (b if 0 <= b < bits else bits),
        "shr": lambda a, b: a >> (b if 0 <= b < bits else bits),
        "pow": lambda a, b: pow(a, abs(b), 1 << bits) if b >= 0 or abs(a) == 1 else 0,
    }
    model = Built(lambda a, b: [ops.elementwise(name, a, b) for name in meanings], [f"{dtype}[T]"] * 2)
    pairs = list(itertools.product(edges_of(dtype).tolist(), repeat=2))
    for target in ("cpu", "reference"):
        results = planish.compile(model, target=target)(*np.array(pairs, dtype.numpy).T)
        for (name, meaning), got in zip(meanings.items(), results):
            wrapped = [(meaning(a, b) - dtype.lowest) % (1 << bits) + dtype.lowest for a, b in pairs]
            assert got.tolist() == wrapped, f"{name} on {target}"


@pytest.mark.parametrize("source", DTYPES.values(), ids=str)
def test_every_cast_is_defined_everywhere(source):
    model = Built(lambda x: [ops.cast(x, target) for target in DTYPES.values()], [f"{source}[{len(edges_of(source))}]"])
    x = edges_of(source)
    for target, got, want in zip(
        DTYPES.values(), planish.compile(model)(x), planish.compile(model, target="reference")(x)
    ):
        if target.is_float:
            assert_identical(got, want)
            continue
        assert got.tolist() == want.tolist()
        if source.is_float and target.is_integer:
            numbers = x.astype(np.float64).tolist()
            assert got.tolist() == [
                0 if math.isnan(n) else int(min(max(n, target.lowest), target.highest)) for n in numbers
            ]


@pytest.mark.parametrize(("shape", "axis"), [((1 << 22,), 0), ((1 << 18, 16), 0)])
def test_a_long_sum_does_not_drift(shape, axis):
    program = planish.compile(Built(lambda x: ops.reduce("add", x, axis), [f"f32{list(shape)}"]))
    np.testing.assert_allclose(program(np.full(shape, 0.1, np.float32)), 0.1 * shape[axis], rtol=1e-5)


def test_variance_survives_a_large_mean():
    x = (np.random.default_rng(0).standard_normal((4, 512)) + 1e4).astype(np.float32)
    wide = x.astype(np.float64)
    want = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    np.testing.assert_allclose(planish.compile(Built(ops.layer_norm, ["f32[4,512]"]))(x), want, atol=3e-3)


@pytest.mark.parametrize(("taps", "most"), [((3,), 4), ((7,), 4), ((3, 3), 8)])
def test_winograd_rounds_within_the_stated_factor_of_the_direct_form(taps, most):
    algorithm, default, strict, direct = relative_errors(taps)
    assert "Winograd" in algorithm and default < most * direct
    assert strict < 1.05 * direct < 1e-6


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_never_vanishes_and_spreads_only_by_default(value):
    x = np.ones((1, 64, 256), np.float32)
    x[0, 5, 100] = value
    strict, default = (~np.isfinite(convolution((3,), precision)(x)) for precision in ("strict", "default"))
    assert np.flatnonzero(strict.any((0, 1))).tolist() == [99, 100, 101]
    assert default[strict].all() and not default[..., :92].any() and not default[..., 109:].any()
