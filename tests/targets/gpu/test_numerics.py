"""What WGSL leaves open: NaN, infinities, the accuracy of functions, and integers that are not 32 bits wide."""

import numpy as np
import onnx.parser
import pytest
from support.graphs import Built
from support.scalar_cases import assert_same_numbers, float_cases, integer_cases

import planish
from planish import operators as ops
from planish.base.dtypes import DTYPES, F64

pytestmark = pytest.mark.usefixtures("gpu")


def agree(model, feeds, names):
    got, want = (planish.compile(model, target=target).run(feeds).values() for target in ("webgpu", "reference"))
    for name, a, b in zip(names, got, want, strict=True):
        assert_same_numbers(name, a, b, feeds)


@pytest.mark.parametrize("arity", [1, 2])
def test_functions_of_floats(arity):
    agree(*float_cases(arity))


@pytest.mark.parametrize("dtype", ["i8", "u16", "i32", "u32", "i64", "u64"])
def test_integers_are_exact(dtype):
    agree(*integer_cases(dtype))


def test_every_f16_survives_both_ways():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    model = Built(lambda h, x: [ops.cast(h, DTYPES["f32"]), ops.cast(x, h.dtype)], ["f16[N]", "f32[N]"])
    with np.errstate(all="ignore"):
        between = halves.astype(np.float32) * np.float32(1 + 2**-11)
    agree(model, {"x0": halves, "x1": between}, ["cast", "cast"])


def test_f64_is_refused_by_name():
    with pytest.raises(planish.PlanishError, match=r"Test 'body'.*no 64-bit floats"):
        planish.compile(Built(lambda x: ops.cast(x, F64) * 3, ["f32[3]"]), target="webgpu")


def test_an_index_beyond_32_bits_does_not_wrap():
    program = planish.compile(Built(lambda x, i: ops.gather(x, [i]), ["f32[4]", "i64[2]"]), target="webgpu")
    x = np.arange(4, dtype=np.float32)
    with pytest.raises(planish.PlanishError, match=f"index {2**32 + 1} is out of range for an axis of 4"):
        program(x, [0, 2**32 + 1])
    assert program(x, [-1, 1]).tolist() == [3, 1]


def test_a_size_beyond_32_bits_is_refused():
    def function(n):
        return ops.reduce("max", ops.iota(ops.read_size(n, at_least_zero=True)))

    program = planish.compile(Built(function, ["i64"]), target="webgpu")
    with pytest.raises(planish.PlanishError, match="does not fit in the 32 bits"):
        program(2**32 + 5)
    assert program(5) == 4


def test_the_driver_cancels_no_terms():
    def function(x):
        peak = ops.reduce("max", x, 1, keepdims=True)  # of one element, so that a driver finds it to be x
        return [x - peak, x + 2.0**23 - 2.0**23, x - 2.0**24 + 2.0**24]

    x = np.float32([[np.nan], [-np.inf], [2.75]])
    got = planish.compile(Built(function, ["f32[3,1]"]), target="webgpu")(x)
    want = [[np.nan, np.nan, 0], [np.nan, -np.inf, 3], [np.nan, -np.inf, 3]]
    np.testing.assert_array_equal(np.squeeze(got), want)


def test_a_large_shader_hides_its_operands_too():
    """lavapipe makes constants of the uniforms of a large shader, so no uniform can hide anything."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 14]>
        g (float[n,16] x) => (float[1,1] y) {
            total = ReduceLogSumExp(x)
            y = LogSoftmax(total)
        }""")
    assert np.isnan(planish.compile(model, target="webgpu")(np.full((2, 16), np.nan, np.float32)))
