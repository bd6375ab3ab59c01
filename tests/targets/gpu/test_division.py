"""WGSL lets a device's quotients and roots be a few ulps off. No size or index may show it."""

import numpy as np
import pytest
from support.graphs import Built

import planish
from planish import operators as ops
from planish.base.dtypes import F32, I64
from planish.operators.library.resampling import Sampler, Stretch, resize
from planish.targets.webgpu import arithmetic, render


@pytest.fixture(autouse=True, params=[-3, 3], ids=["low", "high"])
def _inexact_device(request, monkeypatch, gpu):
    """The software adapter divides exactly, so its results are moved as another device's might be."""
    exact = arithmetic._on_floats

    def inexact(op, operands, codes):
        code = exact(op, operands, codes)
        return f"opaque({code}) * {1 + request.param * 2.0**-23}f" if op in ("div", "sqrt") else code

    monkeypatch.setattr(arithmetic, "_on_floats", inexact)
    library = render._library()
    assert library["div_u64"].count("/ f32_of_u64(b)") == 1
    moved = library["div_u64"].replace("/ f32_of_u64(b)", f"/ f32_of_u64(b) * {1 + request.param * 2.0**-23}f")
    monkeypatch.setitem(library, "div_u64", moved)


def on_gpu(function, *types):
    return planish.compile(Built(function, types), target="webgpu")


def test_quotients_and_roots_are_correctly_rounded():
    rng = np.random.default_rng(0)
    whole = np.arange(1, 301, dtype=np.float32)
    edges = np.float32([1, 1 + 2**-23, 2 - 2**-23, 4 - 2**-22, 1e-15, 1e15])
    drawn = (rng.standard_normal((2, 200_000)) * 10 ** rng.uniform(-12, 12, (2, 200_000))).astype(np.float32)
    x, y = np.hstack([drawn, *(np.reshape(np.meshgrid(each, each), (2, -1)) for each in (whole, edges))])
    program = on_gpu(lambda x, y: [x / y, x / 7, ops.elementwise("sqrt", ops.elementwise("abs", x))], *["f32[N]"] * 2)
    for got, want in zip(program(x, y), [x / y, x / np.float32(7), np.sqrt(abs(x))], strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_size_from_a_quotient():
    def function(total, step):
        return [ops.iota(ops.read_size(ops.elementwise(way, total / step), at_least_zero=True)) for way in ways]

    ways = ("floor", "ceil")
    program = on_gpu(function, "f32", "f32")
    for count, step in [(1, 41), (3, 7), (49, 49), (100, 160)]:
        assert [len(each) for each in program(np.float32(count * step), np.float32(step))] == [count, count]


def test_the_side_of_a_square(check):
    check(lambda x: ops.cast(ops.elementwise("sqrt", ops.cast(x, F32) * ops.cast(x, F32)), I64), "u8[500]")


@pytest.mark.parametrize(("coordinates", "rounding"), [("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil")])
def test_resizing_takes_the_same_elements(coordinates, rounding, check):
    def function(x, like):
        return resize(x, [Stretch(0, like.shape[0])], Sampler("nearest", coordinates, rounding))

    check(function, "f32[N]", "f32[M]", sizes=[{"N": n, "M": m} for n, m in [(7, 21), (30, 10), (12, 18), (64, 24)]])


def test_division_of_64_bit_integers_is_exact():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 2**64, (2, 50_000), np.uint64) >> rng.integers(0, 64, (2, 50_000), np.uint64)
    y = np.tile(np.maximum(y, 1), 4)
    multiple = x // y[: len(x)] * y[: len(x)]
    x = np.concatenate([x, multiple, multiple - 1, np.full_like(x, 2**64 - 1)])
    np.testing.assert_array_equal(on_gpu(lambda x, y: x / y, "u64[N]", "u64[N]")(x, y), x // y)


def test_many_long_divisions_in_one_thread():
    """With a loop in each, they would pass the iterations after which lavapipe's threads stop."""
    x = np.random.default_rng(0).integers(2**40, 2**50, 1024)
    program = on_gpu(lambda x: ops.cumulate("add", x / 977, 0), "i64[1024]")
    np.testing.assert_array_equal(program(x), np.cumsum(x // 977))
