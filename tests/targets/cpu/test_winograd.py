"""Winograd's convolution moves no value, NaN or large error into an output whose window does not hold it."""

import numpy as np
import pytest
from fuzz.guard import guarded
from support.graphs import Built, choices, random_array

import planish
from planish import operators as ops

LAYERS = {
    "3": ((3,), {}),
    "5": ((5,), {"pads": [(2, 2)]}),
    "7 dilated": ((7,), {"pads": [(9, 9)], "dilations": [3]}),
    "11": ((11,), {"pads": [(10, 0)]}),
    "3 in groups": ((3,), {"groups": 2}),
    "3x3": ((3, 3), {"pads": [(1, 1)] * 2}),
    "3x7 with a stride": ((3, 7), {"strides": [2, 1]}),
}


def normal(*shape):
    return random_array(np.random.default_rng(shape), shape, np.dtype(np.float32))


def convolution(w, groups=1, **attributes):
    space = ",".join("HW"[: w.ndim - 2])
    types = [f"f32[2,{w.shape[1] * groups},{space}]"]
    return Built(lambda x: ops.conv(x, ops.constant(w), groups=groups, **attributes), types)


def uses_winograd(program):
    return any("Winograd" in choice for choice in choices(program))


def with_fillers(x):
    """Padding frames, single outliers and holes, at each place in a tile."""
    for shift, filler in enumerate((-1e9, -1e4, np.finfo(np.float32).min / 1e4, np.nan, np.inf, 0)):
        changed = x.copy()
        changed[0, ..., x.shape[-1] // 2 + shift :] = filler
        changed[1, 5, ..., 13 + shift :: 29] = filler
        yield changed


@pytest.mark.parametrize("name", LAYERS)
def test_each_output_has_only_the_error_of_its_own_window(name, cpu):
    taps, attributes = LAYERS[name]
    w = normal(72, 44, *taps)
    program = planish.compile(convolution(w, **attributes), cpu=cpu, threads=2)
    assert uses_winograd(program)
    exact, bound = (planish.compile(convolution(each, **attributes), target="reference") for each in (w, w * 0 + 1))
    space = (401,) if len(taps) == 1 else (13, 47)
    for x in with_fillers(normal(2, 44 * attributes.get("groups", 1), *space)):
        with guarded():
            got, want = program(x), exact(x)
        finite = np.isfinite(want)
        np.testing.assert_array_equal(got[~finite], want[~finite])
        assert (np.abs(got[finite] - want[finite]) <= 2e-5 * bound(np.abs(x))[finite]).all()


@pytest.mark.parametrize("weight", [1, -3, 0.25])
def test_one_filter_that_counts_is_exact(weight):
    w, mask = normal(64, 64, 3, 3), (normal(2, 64, 20, 20) > 1).astype(np.float32)
    w[37] = weight
    got, want = (planish.compile(convolution(w), target=target)(mask) for target in ("cpu", "reference"))
    np.testing.assert_array_equal(got[:, 37], want[:, 37])


def test_a_tap_that_is_masked_out_passes_nothing():
    w, x = normal(64, 64, 3), normal(2, 64, 40)
    w[..., 2] = 0
    program, changed = planish.compile(convolution(w)), x.copy()
    changed[..., 21:] *= 3
    np.testing.assert_array_equal(program(changed)[..., :20], program(x)[..., :20])


def test_a_dead_filter_does_not_cost_a_layer_its_speed():
    w = normal(64, 64, 3)
    w[0] = 0
    assert uses_winograd(planish.compile(convolution(w)))
