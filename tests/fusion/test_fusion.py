"""What shares a kernel, what does not, and the reason that the report gives. Every program is run too."""

import numpy as np
import pytest
from support.graphs import Built, check, launches, random_feeds, weights

import planish
from planish import operators as ops
from planish.operators import elementwise

LENGTHS = [{"T": n} for n in (0, 1, 37)]


def reasons(program, choice):
    return [d["reason"] for d in program.report.to_dict()["decisions"] if d["choice"] == choice]


def test_pointwise_ops_share_a_kernel():
    program = check(lambda x, y: elementwise("tanh", x * y + 1) - x, "f32[T,5]", "f32[5]", sizes=LENGTHS)
    assert launches(program) == ["pointwise"]


def test_views_between_pointwise_ops_cost_nothing():
    def function(x):
        turned = ops.transpose(ops.reshape(elementwise("exp", x), (-1, 3)))
        return ops.pad(ops.slice_axis(turned, 0, 1, None), (0, 2), (1, 0), 7) * 2

    assert launches(check(function, "f32[T,6]", sizes=LENGTHS)) == ["pointwise"]


def test_pointwise_work_joins_a_reduction_on_both_sides():
    program = check(lambda x: elementwise("sqrt", ops.reduce("add", x * x, 1)) + 1, "f32[3,T]", sizes=LENGTHS)
    assert launches(program) == ["reduction"]


def test_convolution_bias_and_relu_are_one_kernel():
    def function(x):
        return ops.maximum(ops.conv(x, weights(16, 8, 3), weights(16), pads=[(1, 1)]), 0)

    assert launches(check(function, "f32[1,8,T]", sizes=LENGTHS)) == ["convolution"]


def test_a_costly_prologue_joins_its_convolution_and_is_padded_afterwards():
    def function(x):
        return ops.conv(elementwise("cos", x), weights(16, 8, 11), pads=[(5, 5)])

    assert launches(check(function, "f32[1,8,T]", sizes=LENGTHS)) == ["convolution"]


def test_matmul_takes_a_residual_and_a_transposed_store():
    def function(x, residual):
        return ops.transpose(ops.gelu(ops.matmul(x, weights(8, 16))) + residual)

    assert launches(check(function, "f32[T,8]", "f32[T,16]", sizes=LENGTHS)) == ["matmul"]


def test_an_epilogue_ends_where_it_needs_two_elements_of_a_result():
    def function(x):
        product = ops.matmul(x, weights(8, 16))
        return product - ops.transpose(product)

    assert launches(check(function, "f32[16,8]")) == ["matmul", "pointwise"]


@pytest.mark.parametrize("composite", [ops.softmax, ops.layer_norm])
def test_the_passes_over_a_row_share_a_kernel(composite):
    assert launches(check(lambda x: composite(x * 2) + x, "f32[64,T]", sizes=LENGTHS)) == ["reduction"]


def test_readers_of_one_input_share_a_kernel():
    program = check(lambda x: (ops.reduce("max", x, 1), ops.reduce("add", x, 1)), "f32[64,T]", sizes=LENGTHS)
    assert launches(program) == ["reduction"]


def test_costly_work_is_not_repeated_for_a_broadcast():
    program = check(lambda x, y: x * elementwise("sin", y), "f32[64,T]", "f32[T]", sizes=LENGTHS)
    assert reasons(program, "stored, not inlined") == ["its readers would compute each element 64 times"]


def test_a_reduction_across_the_rows_of_another_waits_for_it():
    def function(x):
        return ops.reduce("add", x - ops.reduce("max", x, 1, keepdims=True), 0)

    program = check(function, "f32[300,T]", sizes=LENGTHS)
    assert len(launches(program)) == 2 and reasons(program, "kept in separate kernels")


def test_no_kernel_is_joined_around_one_that_it_feeds_and_needs():
    def function(x):
        first = elementwise("exp", x)
        return first, ops.softmax(ops.matmul(first, weights(16, 16)) + x) * first

    assert launches(check(function, "f32[64,16]")) == ["pointwise", "matmul", "reduction"]


@pytest.mark.parametrize(("fusion", "count"), [("none", 6), ("runs", 3), ("full", 1)])
def test_each_mode_fuses_as_far_as_it_says(fusion, count):
    steps = [
        lambda x: x * 2,
        lambda x: elementwise("tanh", x),
        lambda x: x + 1,
        lambda x: ops.reduce("add", x, 1),
        lambda x: x * 3,
        lambda x: x - 1,
    ]

    def function(x):
        for number, step in enumerate(steps):
            with ops.source_operation(f"step{number}", "Step"):
                x = step(x)
        return x

    assert len(launches(check(function, "f32[3,T]", sizes=LENGTHS, fusion=fusion))) == count


EXTENTS = {"b": 2, "i": "T", "j": 5, "k": 17, "l": 3}


@pytest.mark.parametrize(
    ("equation", "terms"),
    [
        ("ij,jk", "ij jk"),
        (" b i j , b k j -> k b i ", "bij bkj"),
        ("...ij,...jk->...ik", "blij ljk"),
        ("i...,j...", "il jl"),
        ("ij,jk,kl->li", "ij jk kl"),
        ("bjj->jb", "bjj"),
        ("jj", "jj"),
        ("ij,k->", "ij k"),
        ("ijl,jlk,k->i", "ijl jlk k"),
        ("ij,ij->ij", "ij ij"),
    ],
)
def test_einsum_agrees_with_numpy(equation, terms):
    types = [f"f32[{','.join(str(EXTENTS[label]) for label in term)}]" for term in terms.split()]
    program = planish.compile(Built(lambda *operands: ops.einsum(equation, *operands), types))
    for sizes in LENGTHS:
        feeds = random_feeds(program, sizes)
        want = np.einsum(equation, *(x.astype(np.float64) for x in feeds.values()))
        np.testing.assert_allclose(program(**feeds), want, atol=1e-4, rtol=1e-5)


def test_einsum_makes_no_transposed_copy():
    program = check(lambda a, b: ops.einsum("jbi,kjb->kib", a, b), "f32[8,2,T]", "f32[16,8,2]", sizes=LENGTHS)
    assert launches(program) == ["matmul"]


def test_einsum_contracts_in_the_cheap_order():
    model = Built(lambda *operands: ops.einsum("ij,jk,k->i", *operands), ["f32[100,200]", "f32[200,300]", "f32[300]"])
    first = planish.compile(model).report.to_dict()["groups"][0]["body"]
    assert "x1[" in first and "x2[" in first and "x0[" not in first


@pytest.mark.parametrize("equation", ["ij,jk->ii", "ij,jk->z", "ijk,jk", "ij", "i1,jk", "ij,ik"])
def test_bad_einsum_is_refused(equation):
    with pytest.raises(planish.PlanishError):
        planish.compile(Built(lambda *operands: ops.einsum(equation, *operands), ["f32[2,3]", "f32[3,4]"]))
