"""What these processors lack, or do otherwise than the host."""

import numpy as np
import pytest
from fuzz.case import generate
from fuzz.compare import compare

import planish

SPECIAL = [0.0, -0.0, 1.0, -1.5, 2.5, np.inf, -np.inf, np.nan, 5e-324, -3e-310, 1.7e308, 2.0**52 + 1, 1e-40, 3.5e38]


def assert_same(function, options, **feeds):
    """As NumPy, to the bit."""
    found = planish.compile(function, inputs=feeds, **options).run(feeds)
    with np.errstate(all="ignore"):
        wanted = function(**feeds)
    for number, (got, want) in enumerate(zip(found.values(), wanted, strict=True)):
        np.testing.assert_array_equal(got, want, f"output {number}", strict=True)
        assert (np.signbit(got) == np.signbit(want))[want == want].all(), number


def test_f64_rounds_as_ieee_does(core):
    rng = np.random.default_rng(0)
    drawn = rng.integers(0, 1 << 64, (2, 3000), np.uint64).view(np.float64)
    near = rng.normal(0, 100, 3000) * (1 + rng.normal(0, 1, (2, 3000)) * 2.0 ** -rng.integers(0, 55, 3000))
    x, y = np.hstack([np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)), drawn, near])

    def function(x, y):
        rounded = np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), x.astype(np.float32).astype(np.float64)
        return x + y, x - y, x * y, x / y, np.sqrt(x), x < y, x <= y, x == y, x != y, *rounded

    assert_same(function, core, x=x, y=y)


def test_i64_divides_and_converts(core):
    rng = np.random.default_rng(1)
    x, y = rng.integers(-(1 << 62), 1 << 62, (2, 999)) >> rng.integers(0, 62, (2, 999))

    def function(x, y, f, d):
        return x // y, x % y, x.astype(np.float32), x.astype(np.float64), f.astype(np.int64), d.astype(np.int64)

    assert_same(function, core, x=x, y=y | 1, f=(x / 3).astype(np.float32), d=x / 3)


def test_no_comparison_holds_for_a_nan(core):
    def function(x, y):
        return x <= 0, x < 0, x < y, x >= y, np.minimum(x, y), np.floor(x), np.ceil(x), np.rint(x)

    x = np.array([np.nan, -1, 0.5, np.nan, 2.5, -0.25, 1e20, np.nan, 3] * 3, np.float32)
    assert_same(function, core, x=x, y=np.array(2, np.float32))


def test_a_sum_over_past_inputs_and_a_new_one(core):
    def function(past, new, w):
        parts = [past, new], [new, past]
        sums = [(np.concatenate(order, 1) * w).sum(1, dtype=np.int32) for order in parts]
        return *sums, np.concatenate(parts[0], 1).reshape(-1)

    past, new, w = (np.random.default_rng(n).integers(-99, 99, (3, n), np.int32) for n in (9, 1, 10))
    assert_same(function, core, past=past, new=new, w=w)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(8), 18, 51, 98])
def test_random_graph_agrees(core, seed):
    verdict = compare(case := generate(seed), [core["cpu"]])
    assert not verdict.engine, f"{verdict.detail}\n{case}"
