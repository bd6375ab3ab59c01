"""16-bit floats are carried in f32 between ops, and rounded only where the model casts or returns them."""

import ml_dtypes
import numpy as np
import pytest
from support.graphs import Built

import planish
from planish import operators as ops
from planish.base.dtypes import F16, F32, I16
from planish.frontends.request import Request
from planish.rewrite import carry_halves_in_f32

f16 = np.float16


@pytest.fixture(params=[{"target": "reference"}, {}, {"fusion": "none"}], ids=["reference", "fused", "unfused"])
def run(request):
    def run(function, *arrays):
        types = [f"{'bf16' if x.dtype.kind == 'V' else 'f16'}[{','.join(map(str, x.shape))}]" for x in arrays]
        return planish.compile(Built(function, types), **request.param)(*arrays)

    return run


def test_a_sum_of_squares_may_leave_the_range(run):
    def unit(x):
        return x / ops.elementwise("sqrt", ops.reduce("add", x * x, keepdims=True))

    np.testing.assert_array_equal(run(unit, f16([300, -400])), f16([0.6, -0.8]), strict=True)


def test_attention_scores_may_leave_the_range_before_they_are_scaled(run):
    def attend(q, k, v):
        return ops.matmul(ops.softmax(ops.matmul(q, k) / 4096), v)

    q, k, v = np.full((3, 8), 100, f16), np.full((8, 4), 100, f16), np.arange(8, dtype=f16).reshape(4, 2)
    np.testing.assert_array_equal(run(attend, q, k, v), np.tile(f16([3, 4]), (3, 1)))


def test_a_product_with_weights_is_carried(run):
    weights = np.full((8, 8), 200, f16)
    got = run(lambda x: ops.matmul(x * x, ops.constant(weights)) / 2**20, np.full((4, 8), 512, f16))
    np.testing.assert_array_equal(got, np.full((4, 8), 400, f16))


@pytest.mark.parametrize("dtype", [f16, ml_dtypes.bfloat16])
def test_digits_are_carried_through_views(run, dtype):
    def there_and_back(x):
        return ops.flip(ops.concat([x + 4096, x], 0), 0) - 4096

    assert run(there_and_back, np.array([0.5], dtype)).tolist() == [-4096, 0.5]


def test_constants_are_folded_without_rounding(run):
    def scale(x):
        large = ops.constant(f16([1024]))
        return x * (large * large) / 2**20

    assert run(scale, f16([3])).tolist() == [3]


def test_a_number_beside_a_tensor_may_be_beyond_the_range(run):
    assert run(lambda x: x / (x + 1e-9), f16([0, 2])).tolist() == [0, 1]


def test_the_models_own_cast_rounds(run):
    def rounded(x):
        return ops.cast(ops.rounding_cast(ops.widen(x * x), F16), F32)

    assert run(rounded, f16([300, 45.5])).tolist() == [np.inf, 2070]


def test_an_output_is_rounded_for_the_caller_and_not_for_its_other_readers(run):
    square, back = run(lambda x: [x * x, x * x / x], f16([300]))
    assert (square.tolist(), back.tolist(), back.dtype) == ([np.inf], [300], f16)


def test_bits_are_those_of_the_rounded_value(run):
    x = f16([1.1, 300])
    np.testing.assert_array_equal(run(lambda x: ops.bitcast(x * 3, I16), x), (x * 3).view(np.int16))


def test_a_branch_takes_and_gives_carried_values(run):
    def branching(x):
        square = x * x
        (chosen,) = ops.cond(ops.reduce("max", x) > 0, lambda: [square * 2], lambda: [x])
        return chosen / 1024

    assert run(branching, f16([512, 1024])).tolist() == [512, 2048]


def test_the_state_of_a_loop_is_carried(run):
    def count(x):
        (total,), (items,) = ops.loop(4, [x], lambda _, state: ([state[0] + 1], [state[0] * 64]))
        return [total, items / 64 - 2048]

    total, items = run(count, f16([2048]))
    assert (total.tolist(), items.ravel().tolist()) == ([2052], [0, 1, 2, 3])


def test_what_is_only_moved_stays_narrow():
    model = Built(lambda past, new: ops.concat([past, ops.transpose(new)], 0), ["f16[T,8]", "f16[8,1]"])
    graph = model.build(Request())
    carry_halves_in_f32(graph)
    assert {node.output.dtype for node in graph.nodes()} == {F16}
