"""QuantizeLinear and DequantizeLinear around other ops. Scales are powers of two, so every result is exact."""

import numpy as np
import pytest
from support.graphs import Built, check, choices, weights

import planish
from planish import operators as ops
from planish.base.dtypes import DTYPES, F32, I8, U8
from planish.operators.library.pooling import Pool
from planish.operators.primitives.quantisation import dequantise, dequantise_blocks, quantise


def restored(q, scale, zero=0):
    return dequantise(q, ops.constant(scale, F32), ops.constant(zero, q.dtype))


def rounded(x, scale, zero, dtype=U8):
    return quantise(x, ops.constant(scale, F32), ops.constant(zero, dtype), dtype)


def powers_of_two(*shape, around):
    return 2.0 ** np.random.default_rng(0).integers(around - 1, around + 2, shape)


def layer(x, zero, *, seed=1, weight_type=np.int8, weight_zero=0, groups=1):
    w = weights(8, 8 // groups, 3, 3, dtype=weight_type, seed=seed)
    w = restored(w, powers_of_two(8, 1, 1, 1, around=-7), weight_zero)
    bias = ops.constant(np.arange(8) * seed, F32)
    return ops.conv(restored(x, 0.25, zero), w, bias, pads=[(1, 1), (1, 0)], groups=groups)


@pytest.mark.parametrize(("dtype", "zero"), [("u8", 0), ("u8", 77), ("u8", 128), ("i8", -5)])
@pytest.mark.parametrize(("weight_type", "weight_zero", "groups"), [(np.int8, 0, 1), (np.uint8, 120, 2)])
def test_a_convolution_runs_in_integers(dtype, zero, weight_type, weight_zero, groups):
    def model(x):
        y = layer(x, zero, weight_type=weight_type, weight_zero=weight_zero, groups=groups)
        return rounded(y, 2.0, zero, DTYPES[dtype]), y

    program = check(model, f"{dtype}[2,8,H,9]", sizes=[{"H": 1}, {"H": 11}])
    assert {"convolve bytes", "join scales"} <= set(choices(program))


@pytest.mark.parametrize("zero", [0, 1, 100, 255])
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, np.inf), (-3.5, 6), (7, 2)])
def test_a_sum_rounds_halves_to_even_before_its_zero_point(zero, bounds):
    def model(a, b):
        total = restored(a, 0.25, 9) + restored(b, 0.5, -3)
        return rounded(ops.minimum(ops.maximum(total, bounds[0]), bounds[1]), 0.5, zero)

    check(model, "u8[40,50]", "i8[50]")


@pytest.mark.parametrize("right", ["weights", "transposed weights", "input"])
def test_a_product_runs_in_integers(right):
    def model(x, other):
        if right == "input":
            w = restored(other, 2.0**-7, 3)
        elif right == "weights":
            w = restored(weights(24, 10, dtype=np.int8), powers_of_two(10, around=-7))
        else:
            w = ops.transpose(restored(weights(10, 24, dtype=np.int8), powers_of_two(10, 1, around=-7), 2))
        return rounded(ops.matmul(restored(x, 0.5, 131), w) + ops.constant(np.arange(10), F32), 4.0, -9, I8)

    assert "multiply bytes" in choices(check(model, "u8[2,M,24]", "i8[24,10]", sizes=[{"M": 1}, {"M": 19}]))


def test_scales_along_the_sum_keep_a_product_in_floats():
    def model(x):
        w = restored(weights(24, 24, dtype=np.int8), powers_of_two(24, 1, around=-7))
        return ops.matmul(restored(x, 0.5, 131), w)

    assert not {"multiply bytes", "keep weights packed"} & set(choices(check(model, "u8[3,24]")))


@pytest.mark.parametrize(("scale", "zero", "is_kept"), [(0.5, 7, True), (0.25, 7, False), (0.5, 8, False)])
def test_a_pool_of_maxima_stays_in_bytes(scale, zero, is_kept):
    def model(x):
        pooled = Pool([3, 3], [2, 2], [1, 1], [(1, 1)] * 2).maximum(restored(x, 0.5, 7))
        return rounded(pooled, scale, zero)

    assert ("keep bytes" in choices(check(model, "u8[1,5,9,8]"))) == is_kept


def test_layers_with_other_scales_share_a_kernel():
    def model(x):
        for seed in range(1, 7):
            x = rounded(layer(x, 2 * seed, seed=seed), 2.0**seed, 2 * seed + 2)
            x = ops.pad(x, [0] * 4, [0, 0, 0, 1])
        return x

    launched = check(model, "u8[1,8,6,6]").report.to_dict()["launches"]
    assert len({launch["kernel"] for launch in launched if launch["kind"] == "convolution"}) <= 2


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize(("low", "high", "bits"), [(-8, 7, 4), (0, 15, 4), (-128, 127, 8), (100, 110, 4)])
@pytest.mark.parametrize("block", [0, 32, 48])
def test_dequantised_weights_stay_packed(block, low, high, bits, target):
    rng = np.random.default_rng(0)
    codes = rng.integers(low, high, (256, 64), np.int8, endpoint=True)
    shape = (-(-256 // block), 64) if block else (64,)
    scales, zeros = rng.standard_normal(shape, np.float32), rng.integers(low, high, shape, np.int8)
    of_row = np.arange(256) // block if block else ...
    values = (codes.astype(np.float32) - zeros[of_row]) * scales[of_row]

    def model(x):
        w = dequantise_blocks(*map(ops.constant, (codes, scales, zeros)), 0 if block else 1, block)
        return ops.matmul(x, w)

    program = planish.compile(Built(model, ["f32[M,256]"]), target=target)
    x = rng.standard_normal((5, 256), np.float32)
    np.testing.assert_allclose(program(x), x @ values, atol=2e-5 * np.abs(x @ values).max())
    if target == "cpu":
        assert program.whole().executable.artifact.weights.nbytes < codes.size * (bits + 2) / 8


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_dequantised_table_is_looked_up_first(axis):
    def model(ids):
        shape = {None: (), 0: (300, 1), 1: (40,)}[axis]
        return ops.gather(restored(weights(300, 40, dtype=np.int8), powers_of_two(*shape, around=0)), [ids])

    assert ("look up before dequantising" in choices(check(model, "i64[2,7]"))) == (axis != 1)


@pytest.mark.parametrize("left", ["f32", "u8"])
def test_weights_whose_columns_are_shuffled(left):
    def model(x):
        w = restored(weights(32, 24, dtype=np.int8), powers_of_two(24, around=-7))
        w = ops.reshape(ops.transpose(ops.reshape(w, (32, 4, 6)), (0, 2, 1)), (32, 24))
        return ops.matmul(x if left == "f32" else restored(x, 0.5, 131), w)

    check(model, f"{left}[3,32]")


def test_a_block_that_is_longer_than_the_rows_is_not_filled_up():
    def model(x):
        scales = ops.constant(powers_of_two(1, 40, around=0), F32)
        return ops.matmul(x, dequantise_blocks(weights(64, 40, dtype=np.int8), scales, None, 0, 1 << 20))

    assert check(model, "f32[3,64]").whole().executable.artifact.weights.nbytes < 64 * 40 * 4


def test_zero_stays_zero_in_much_finer_steps():
    program = planish.compile(Built(lambda q: rounded(restored(q, 0.7, 131), 3e-7, 100), ["u8[3]"]))
    np.testing.assert_array_equal(program(np.uint8([130, 131, 132])), [0, 100, 255])
