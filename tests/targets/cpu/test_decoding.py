"""Attention for the few queries of a decoder's step."""

import numpy as np
import pytest
from fuzz.guard import guarded
from support.attention import attend
from support.graphs import Built, assert_close, check, choices, launches, random_feeds

import planish
from planish import operators as ops

SIZES = [{"B": b, "Q": q, "K": k} for b, q, k in [(1, 1, 1), (2, 1, 0), (2, 1, 37), (1, 3, 16), (1, 8, 300), (1, 9, 5)]]


@pytest.mark.parametrize(("heads", "shared", "depth"), [(6, 2, 64), (3, 3, 20), (18, 1, 16), (4, 2, "D")])
def test_few_queries_read_each_group_of_heads_once(heads, shared, depth, cpu):
    types = f"f32[B,{heads},Q,{depth}]", *[f"f32[B,{shared},K,{depth}]"] * 2, "bool[B,1,Q,K]"
    with guarded():
        program = check(attend, *types, sizes=[each | {"D": 7} for each in SIZES], cpu=cpu)
    assert launches(program) == ["attention"] and "attention by rows" in choices(program)


def test_one_query_with_transposed_keys_and_values():
    def model(q, k, v):
        return attend(q, *(ops.transpose(x, (0, 1, 3, 2)) for x in (k, v)))

    assert launches(check(model, "f32[B,4,1,24]", *["f32[B,2,24,K]"] * 2, sizes=SIZES)) == ["attention"]


@pytest.mark.parametrize("zero_undefined", [False, True])
@pytest.mark.parametrize(("operand", "value"), [("x1", np.nan), ("x1", np.inf), ("x2", np.nan), ("x3", False)])
def test_one_query_keeps_what_is_not_finite(operand, value, zero_undefined):
    types = "f32[2,4,1,16]", "f32[2,2,21,16]", "f32[2,2,21,16]", "bool[2,1,1,21]"
    model = Built(lambda *inputs: attend(*inputs, zero_undefined=zero_undefined), types)
    program, reference = planish.compile(model), planish.compile(model, target="reference")
    feeds = random_feeds(program, {})
    feeds[operand][0, 0, ..., 0 if value else slice(None)] = value
    assert_close(program(**feeds), reference(**feeds))
