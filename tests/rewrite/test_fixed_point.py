"""Every cheaper form of fixed-point arithmetic is exact, at the ends of its range too."""

import numpy as np
import pytest
from support.graphs import Built
from support.tflite_models import RELU, Model, assert_agrees, draw, micro

import planish
from planish import operators as ops
from planish.rewrite.fixed_point import multiply_by_halves, round_by_comparing

EDGES = np.array([0, 1, 2, 3, 0x7FFF, 0x8000, 0xFFFF, 0x10000, 0x18000, 3 << 29, 1 << 30, 0x7FFF8000, 2**31 - 1])


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_the_two_functions_and_their_plain_forms(target):
    values = np.concatenate([EDGES, -EDGES, np.random.default_rng(0).integers(-(2**31), 2**31, 40)])
    x, m = (each.ravel() for each in np.meshgrid([*values, -(2**31)], values))
    shift = np.arange(x.size) % 32

    def function(x, m, shift):
        own = [ops.elementwise("mul_q31", x, m), ops.elementwise("shr_round", x, shift)]
        return [*own, multiply_by_halves(x, x, m), round_by_comparing(x, x, shift)]

    found = planish.compile(Built(function, ["i32[N]"] * 3), target=target)(*np.array([x, m, shift], np.int32))
    product = (x * m + 2**30) >> 31
    rounded = np.sign(x) * np.floor(np.abs(x) / 2.0**shift + 0.5)
    assert np.array_equal(found, [product, rounded] * 2)


@pytest.mark.parametrize("activation", [0, RELU])
@pytest.mark.parametrize(
    ("factors", "bias"),
    [
        ([0.25, 0.125, 2**-6, 0.375], 3),  # many ties
        ([0.7, 1.0, 3.5, 0.01], 3),  # no shift, and one to the left
        ([0.0, 1e-12, 1e-9, 0.01], 100),
        ([1e-7, 3e-7, 2e-8, 1e-6], 2**29),
        ([1e-7, 3e-8, 2e-8, 1e-9], 2**31 - 2000),  # too large for the short forms
    ],
)
def test_a_layer_with_unusual_scales(factors, bias, activation):
    m, rng = Model(), np.random.default_rng(0)
    x = m.input((1, 16, 16, 1), "int8", 1.0, 3)
    w = m.constant(np.array([1, -1, 3, -2], np.int8).reshape(4, 1, 1, 1), factors)
    offsets = m.constant(np.array([bias, -bias, bias, -bias], np.int32), factors)
    options = {"stride_h": 1, "stride_w": 1, "fused_activation_function": activation}
    data = m.bytes(m.op("CONV_2D", [x, w, offsets], m.tensor((1, 16, 16, 4), "int8", 1.0, -20), "Conv2D", **options))
    assert_agrees(planish.compile(data), micro(data), [draw(rng, x.shape, "int8")])


@pytest.mark.parametrize("scales", [(0.0391, 0.1041, 0.0509), (0.5, 0.25, 1.0)])
def test_a_sum_of_bytes_rounds_once_and_is_right_for_every_pair(scales):
    m = Model()
    a, b = m.input((256, 1), "int8", scales[0], -7), m.input((1, 256), "int8", scales[1], 4)
    data = m.bytes(m.op("ADD", [a, b], m.tensor((256, 256), "int8", scales[2], 9), "Add"))
    program, every = planish.compile(data), np.arange(-128, 128, dtype=np.int8)
    assert_agrees(program, micro(data), [every[:, None], every[None]])
    assert "fit one rounding" in str(program.report)
