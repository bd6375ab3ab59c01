import numpy as np
import pytest
from support.rewrites import assert_left_alone, assert_rewrites, ops_after_rewriting

from planish import operators as ops
from planish.base.dtypes import BF16, BOOL, F16, F32, F64, I8, I32, I64, U8, U32
from planish.base.errors import VerificationError
from planish.rewrite import algebra, rule, views


def test_rule_for_no_op_is_refused():
    with pytest.raises(VerificationError, match=r"'softmx' does not.*softmax"):
        rule("add", "softmx")
    assert callable(rule("scaled_product", "exp", "softmax"))


def test_factor_of_one_is_dropped():
    assert_rewrites(
        algebra.drop_factor_of_one,
        lambda x: 1 * x,
        "f32[T]",
        before="""
        %0: f32[T] = mul f32[]([1.0]), %x0
        return %0""",
        after="return %x0",
    )


def test_ones_that_broadcast_or_differ_are_kept():
    assert_left_alone(algebra.drop_factor_of_one, lambda x: x * ops.constant(np.ones((3, 1)), F32), "f32[T]")
    assert_left_alone(algebra.drop_factor_of_one, lambda x: x * ops.constant([1, 2], F32), "f32[T,2]")


def test_added_zero_is_dropped_only_where_it_keeps_the_sign():
    assert_rewrites(
        algebra.drop_added_zero,
        lambda x, n: (x + -0.0, n + 0),
        "f32[T]",
        "i32[T]",
        before="""
        %0: f32[T] = add %x0, f32[]([-0.0])
        %1: i32[T] = add %x1, i32[]([0])
        return %0, %1""",
        after="return %x0, %x1",
    )
    assert_left_alone(algebra.drop_added_zero, lambda x: x + 0.0, "f32[T]")


def test_subtracted_zero_is_dropped_only_where_it_keeps_the_sign():
    assert_rewrites(
        algebra.drop_subtracted_zero,
        lambda x: x - 0.0,
        "f32[T]",
        before="""
        %0: f32[T] = sub %x0, f32[]([0.0])
        return %0""",
        after="return %x0",
    )
    assert_left_alone(algebra.drop_subtracted_zero, lambda x: (x - -0.0, 0.0 - x), "f32[T]")


def test_division_by_a_power_of_two_becomes_a_product():
    assert_rewrites(
        algebra.multiply_by_exact_reciprocal,
        lambda x: x / -8,
        "f16[T]",
        before="""
        %0: f16[T] = div %x0, f16[]([-8.0])
        return %0""",
        after="""
        %0: f16[T] = mul %x0, f16[]([-0.125])
        return %0""",
    )
    assert_left_alone(
        algebra.multiply_by_exact_reciprocal, lambda x, n: (x / 3, x / 0, 2 / x, n / 2), "f32[T]", "i32[T]"
    )


def test_negations_cancel():
    assert_rewrites(
        algebra.cancel_negations,
        lambda x: ops.elementwise("neg", -x),
        "f32[T]",
        before="""
        %0: f32[T] = neg %x0
        %1: f32[T] = neg %0
        return %1""",
        after="return %x0",
    )


def test_cube_is_multiplied_out():
    assert_rewrites(
        algebra.multiply_out_power,
        lambda x: ops.power(x, 3),
        "f32[T]",
        before="""
        %0: f32[T] = pow %x0, f32[]([3.0])
        return %0""",
        after="""
        %0: f32[T] = mul %x0, %x0
        %1: f32[T] = mul %0, %x0
        return %1""",
    )
    assert_left_alone(algebra.multiply_out_power, lambda x: (ops.power(x, 2.5), ops.power(x, x)), "f32[T]")


@pytest.mark.parametrize("exponent", [1, 2, 4, -1, 0.5, -0.5])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_small_powers_keep_their_special_values(dtype, exponent):
    assert "pow" not in ops_after_rewriting(lambda x: ops.power(x, exponent), f"{dtype}[T]")[0]


def test_known_condition_chooses_its_side():
    assert_rewrites(
        algebra.choose_known_side,
        lambda x, y: ops.where(False, x, y),
        "f32[2,T]",
        "f32[T]",
        before="""
        %0: f32[2,T] = select bool[]([False]), %x0, %x1
        return %0""",
        after="""
        %0: f32[2,T] = broadcast %x1, shape=(2, T)
        return %0""",
    )
    assert_left_alone(algebra.choose_known_side, lambda x: ops.where(ops.constant([True, False]), x, -x), "f32[T,2]")


def test_lossless_cast_is_skipped():
    assert_rewrites(
        algebra.skip_lossless_cast,
        lambda x: ops.cast(ops.cast(x, F32), I32),
        "f16[T]",
        before="""
        %0: f32[T] = cast %x0, dtype=f32
        %1: i32[T] = cast %0, dtype=i32
        return %1""",
        after="""
        %0: i32[T] = cast %x0, dtype=i32
        return %0""",
    )


@pytest.mark.parametrize(
    ("source", "middle", "target"),
    [
        (F32, F16, F32),
        (F16, BF16, F32),
        (F32, I32, F32),
        (I32, F32, I32),
        (I8, U32, I64),
        (I32, BOOL, I32),
        (I8, F32, U8),
        (I32, F64, I8),
    ],
    ids=str,
)
def test_cast_that_rounds_wraps_or_saturates_is_kept(source, middle, target):
    assert_left_alone(algebra.skip_lossless_cast, lambda x: ops.cast(ops.cast(x, middle), target), f"{source}[T]")


def test_transposes_merge():
    assert_rewrites(
        views.merge_transposes,
        lambda x: ops.transpose(ops.transpose(x, (1, 2, 0)), (0, 2, 1)),
        "f32[2,T,3]",
        before="""
        %0: f32[T,3,2] = transpose %x0, order=(1, 2, 0)
        %1: f32[T,2,3] = transpose %0, order=(0, 2, 1)
        return %1""",
        after="""
        %0: f32[T,2,3] = transpose %x0, order=(1, 0, 2)
        return %0""",
    )


def test_reshapes_merge():
    assert_rewrites(
        views.merge_reshapes,
        lambda x: ops.reshape(ops.reshape(x, (-1,)), (2, -1)),
        "f32[T,6]",
        before="""
        %0: f32[6*T] = reshape %x0, shape=(6*T,)
        %1: f32[2,3*T] = reshape %0, shape=(2, 3*T)
        return %1""",
        after="""
        %0: f32[2,3*T] = reshape %x0, shape=(2, 3*T)
        return %0""",
    )


def test_broadcast_moves_past_arithmetic():
    assert_rewrites(
        views.broadcast_implicitly,
        lambda x: ops.broadcast_to(x, (4, x.shape[0])) * 2,
        "f32[T]",
        before="""
        %0: f32[4,T] = broadcast %x0, shape=(4, T)
        %1: f32[4,T] = mul %0, f32[]([2.0])
        return %1""",
        after="""
        %0: f32[T] = mul %x0, f32[]([2.0])
        %1: f32[4,T] = broadcast %0, shape=(4, T)
        return %1""",
    )


def test_rules_sharing_and_dead_code_reach_a_fixed_point():
    def function(x):
        ops.elementwise("sin", x)
        return ops.elementwise("exp", ops.transpose(ops.transpose(x * 1))) + ops.elementwise("exp", x - 0.0)

    assert ops_after_rewriting(function, "f32[T,3]")[0] == ["exp", "add"]


def test_rules_reach_into_a_loop():
    def function(x):
        return ops.loop(3, [x], lambda i, state: ([ops.power(state[0], 2) / 2], []))[0]

    assert len(ops_after_rewriting(function, "f32[T]")[1]) == 2
