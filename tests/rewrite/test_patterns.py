"""Composites are recognised in their pieces, and not in what only looks like them."""

import math
from functools import partial

import numpy as np
import pytest
from support.graphs import check, launches
from support.rewrites import assert_left_alone, assert_rewrites, ops_after_rewriting

from planish import operators as ops
from planish.base.dtypes import F32
from planish.operators import elementwise
from planish.rewrite import attention, composites

SQUARE = "f32[T,T]"  # on which a wrong axis still broadcasts


def layer_norm(x, second_axis=1, keepdims=True, epsilon=0.25, flipped=False, leaks=False):
    mean = ops.mean(x, 1, keepdims=keepdims)
    centred = mean - x if flipped else x - mean
    spread = elementwise("sqrt", ops.mean(centred * centred, second_axis, keepdims=True) + ops.constant(epsilon, F32))
    return [centred / spread, *[spread] * leaks]


def test_normalisation():
    assert_rewrites(
        composites.recognise_normalisation,
        layer_norm,
        "f32[2,T]",
        before="""
        %0: f32[2,1] = mean %x0, axes=(1,)
        %1: f32[2,T] = sub %x0, %0
        %2: f32[2,T] = mul %1, %1
        %3: f32[2,1] = mean %2, axes=(1,)
        %4: f32[2,1] = add %3, f32[]([0.25])
        %5: f32[2,1] = sqrt %4
        %6: f32[2,T] = div %1, %5
        return %6""",
        after="""
        %0: f32[2,T] = normalise %x0, axes=(1,), epsilon=0.25
        return %0""",
    )


@pytest.mark.parametrize(
    "slip",
    [
        {"second_axis": 0},
        {"keepdims": False},
        {"flipped": True},
        {"epsilon": [[[0.1]], [[0.2]]]},
        {"epsilon": [[[0.1]]]},
    ],
    ids=str,
)
def test_almost_normalisation(slip):
    assert_left_alone(composites.recognise_normalisation, partial(layer_norm, **slip), SQUARE)


def test_normalisation_with_another_reader_is_declined_with_a_reason():
    names, reasons = ops_after_rewriting(partial(layer_norm, leaks=True), SQUARE)
    assert "normalise" not in names and reasons == ["a value inside the pattern is needed elsewhere"]


def softmax(x, peak="max", total="add", second_axis=1, keepdims=True, leaks=False):
    e = elementwise("exp", x - ops.reduce(peak, x, 1, keepdims=True))
    return [e / ops.reduce(total, e, second_axis, keepdims=keepdims), *[e] * leaks]


def test_softmax():
    assert_rewrites(
        composites.recognise_softmax,
        softmax,
        "f32[2,T]",
        before="""
        %0: f32[2,1] = reduce %x0, combine=max, axes=(1,)
        %1: f32[2,T] = sub %x0, %0
        %2: f32[2,T] = exp %1
        %3: f32[2,1] = reduce %2, combine=add, axes=(1,)
        %4: f32[2,T] = div %2, %3
        return %4""",
        after="""
        %0: f32[2,T] = softmax %x0, axes=(1,)
        return %0""",
    )


@pytest.mark.parametrize(
    "slip", [{"peak": "min"}, {"total": "max"}, {"second_axis": 0}, {"keepdims": False}, {"leaks": True}], ids=str
)
def test_almost_softmax(slip):
    assert_left_alone(composites.recognise_softmax, partial(softmax, **slip), SQUARE)


def gelu(x, other=None, root=2, one=1, half=0.5):
    return x * (elementwise("erf", (other or x) / math.sqrt(root)) + one) * half


def tanh_gelu(x, cubic=0.044715):
    return x * 0.5 * (1 + elementwise("tanh", (x + ops.power(x, 3) * cubic) * math.sqrt(2 / math.pi)))


def test_gelu():
    assert_rewrites(
        composites.recognise_gelu,
        gelu,
        "f32[T]",
        before="""
        %0: f32[T] = div %x0, f32[]([1.4142135381698608])
        %1: f32[T] = erf %0
        %2: f32[T] = add %1, f32[]([1.0])
        %3: f32[T] = mul %x0, %2
        %4: f32[T] = mul %3, f32[]([0.5])
        return %4""",
        after="""
        %0: f32[T] = gelu %x0, approximate=False
        return %0""",
    )
    assert ops_after_rewriting(tanh_gelu, "f32[T]")[0] == ["gelu"]


@pytest.mark.parametrize(
    "function",
    [
        *(partial(gelu, **slip) for slip in ({"root": 2.0001}, {"one": 2}, {"half": 0.25})),
        partial(tanh_gelu, cubic=0.0447),
        lambda x: gelu(x, other=-x),
    ],
)
def test_almost_gelu(function):
    assert "gelu" not in ops_after_rewriting(function, "f32[T]")[0]


def attend(q, k, v, axis=-1, undefined=None, leaks=False):
    weights = ops.softmax(ops.matmul(q, k) * 0.25, axis)
    if undefined is not None:
        weights = ops.where(elementwise("isnan", weights), undefined, weights)
    return [ops.matmul(weights, v), *[weights] * leaks]


HEADS = "f32[T,4]", "f32[4,T]", "f32[T,3]"


def test_attention():
    assert_rewrites(
        attention.recognise_attention,
        attend,
        *HEADS,
        before="""
        %0: f32[T,T] = contract %x0, %x1, left=(0, 2), right=(2, 1), result=(0, 1), dtype=f32
        %1: f32[T,T] = mul %0, f32[]([0.25])
        %2: f32[T,T] = softmax %1, axes=(1,)
        %3: f32[T,3] = contract %2, %x2, left=(0, 2), right=(2, 1), result=(0, 1), dtype=f32
        return %3""",
        after="""
        %0: f32[T,4] = mul %x0, f32[]([0.25])
        %1: f32[T,3] = attention %0, %x1, %x2, steps=(), zero_undefined=False
        return %1""",
    )


def test_attention_whose_undefined_weights_are_zero():
    assert ops_after_rewriting(partial(attend, undefined=0), *HEADS)[0] == ["mul", "attention"]


@pytest.mark.parametrize("slip", [{"axis": 0}, {"undefined": 1}, {"leaks": True}], ids=str)
def test_almost_attention(slip):
    assert_left_alone(attention.recognise_attention, partial(attend, **slip), *HEADS)


@pytest.mark.parametrize("mask", ["f32[B,1,T,T]", "f32[B,1,1,T]", "f32[3,T,T]", "f32[T,T]"])
def test_attention_whose_heads_are_split_from_the_batch_for_a_mask(mask):
    def function(q, k, v, mask):
        q, k, v = (ops.reshape(x, (x.shape[0] * 3, *x.shape[2:])) for x in (q, k, v))
        scores = ops.matmul(q, k)
        split = ops.reshape(scores, (scores.shape[0] // 3, 3, *scores.shape[1:]))
        return ops.matmul(ops.softmax(ops.reshape(elementwise("max", split + mask, -2), scores.shape)), v)

    sizes = [{"B": 1, "T": 1}, {"B": 2, "T": 37}]
    program = check(function, "f32[B,3,T,4]", "f32[B,3,4,T]", "f32[B,3,T,5]", mask, sizes=sizes)
    assert launches(program) == ["attention"]


def test_a_mask_that_adds_a_batch_is_not_taken_into_attention():
    def function(q, k, v):
        return ops.matmul(ops.softmax(ops.matmul(q, k) + ops.constant(np.ones((2, 1, 1)), F32)), v)

    assert_left_alone(attention.recognise_attention, function, *HEADS)
