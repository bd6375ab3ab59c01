"""Results that users floor, compare or take the sign of, and so must be exact."""

import numpy as np
import pytest
from support import needs
from support.cuda.device import use_device

import planish
from planish.targets.webgpu import WebGpu


@pytest.fixture(params=["reference", "cpu", "webgpu", "cuda"])
def jit(request, monkeypatch):
    if request.param == "cuda":
        use_device(monkeypatch)
    if request.param == "webgpu":
        needs.module("wgpu")
        if not (status := WebGpu().status()).startswith("ready"):
            needs.missing(status)
    return lambda function: planish.jit(function, target=request.param)


def test_logarithms_powers_and_roots_are_whole_where_they_should_be(jit):
    twos = np.arange(-126, 128, dtype=np.float32)
    tens = np.arange(-37, 39, dtype=np.float32)
    roots = np.arange(-200, 200, dtype=np.float32)
    powers_of_two = np.exp2(twos.astype(float)).astype(np.float32)
    powers_of_ten = (10 ** tens.astype(float)).astype(np.float32)
    function = jit(lambda a, b, c, d: (np.log2(a), np.exp2(b), 2**b, np.log10(c), np.cbrt(d)))
    found = function(powers_of_two, twos, powers_of_ten, roots**3)
    np.testing.assert_equal(found, (twos, powers_of_two, powers_of_two, tens, roots))


def test_they_are_whole_in_f64_too():
    twos = np.arange(-1074, 1024.0)
    tens = np.arange(-300, 301.0)
    function = planish.jit(lambda a, b, c: (np.log2(a), np.exp2(b), 2**b, np.log10(c)))
    found = function(np.exp2(twos), twos, np.array([float(f"1e{n:.0f}") for n in tens]))
    np.testing.assert_equal(found, (twos, np.exp2(twos), np.exp2(twos), tens))


def test_a_constant_nan_keeps_its_sign(jit):
    def function(x):
        chosen = np.where(x > 0, -np.nan, np.nan)
        return np.signbit(chosen), np.copysign(x, chosen), np.copysign(x, -np.nan), np.copysign(x, np.nan)

    x = np.float32([1, -2, 3])
    np.testing.assert_equal(jit(function)(x), function(x))


def test_static_nans_and_zeros_of_each_sign_get_their_own_program():
    function = planish.jit(lambda x, sign: np.copysign(x, sign), static_argnames="sign", target="reference")
    assert [function(np.float32(1), sign) for sign in (np.nan, -np.nan, 0.0, -0.0)] == [1, -1, 1, -1]


@pytest.mark.parametrize("name", ["i1", "i2", "i4", "i8", "u1", "u8", "<i8", "f2", "f4", "f8", "d", "b", int, float])
def test_types_are_spelt_as_in_numpy(name):
    def function(x):
        return x.astype(name), np.zeros_like(x, name), x.sum(keepdims=True, dtype=name)

    x = np.float32([1, 100, 0])
    for found, wanted in zip(planish.jit(function, target="reference")(x), function(x), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_f16_is_refused_since_numpy_counts_bytes():
    with pytest.raises(planish.PlanishError, match="write 'float16'"):
        planish.jit(lambda x: x.astype("f16"))(np.float32(1))
