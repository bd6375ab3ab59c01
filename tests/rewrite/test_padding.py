import numpy as np
import pytest
from support.graphs import Built, assert_close, check, choices, random_feeds

import planish
from planish import operators as ops

SIZES = [{"T": 1}, {"T": 2}, {"T": 4}, {"T": 5}, {"T": 45}]


def table(x, w, fill=0):
    """w's 9 rows in the middle of 2T - 1. Below T = 5 its ends are cut."""
    margin = x.shape[-2] - 5
    return ops.pad(w, (margin, 0), (margin, 0), fill)


def skewed(x):
    return ops.pad(x, (0, 0, 0), (0, 0, x.shape[1] - 1), 1)


def shifted(x, w):
    """Up to T = 21 all of w is cut."""
    return ops.pad(w, (30, 0), (x.shape[1] - 30, 0))


PRODUCTS = {
    "columns": (lambda x, w: ops.matmul(x, ops.transpose(table(x, w))), "[2,T,20]"),
    "columns of threes": (lambda x, w: ops.matmul(x, ops.transpose(table(x, w, 3))), "[2,T,20]"),
    "rows": (lambda x, w: ops.matmul(table(x, w), ops.transpose(x, (0, 2, 1))), "[2,T,20]"),
    "columns that may all be padding": (lambda x, w: ops.matmul(x, ops.transpose(shifted(x, w))), "[2,T,20]"),
    "terms": (lambda x, w: ops.matmul(skewed(x), table(x, w)), "[2,T,T]"),
    "terms on the left": (
        lambda x, w: ops.matmul(ops.transpose(table(x, w)), ops.transpose(skewed(x), (0, 2, 1))),
        "[2,T,T]",
    ),
    "terms that may all be padding": (
        lambda x, w: ops.matmul(ops.pad(x, (0, 0, 0), (0, 0, 9), 1), shifted(x, w)),
        "[2,T,T]",
    ),
}


@pytest.mark.parametrize("dtype", ["f32", "f16", "i32"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_padding_is_skipped(name, dtype):
    function, shape = PRODUCTS[name]
    assert "skip padding" in choices(check(function, dtype + shape, f"{dtype}[9,20]", sizes=SIZES))


@pytest.mark.parametrize("name", PRODUCTS)
def test_what_is_not_finite_reaches_the_same_outputs(name):
    function, shape = PRODUCTS[name]
    model = Built(function, ["f32" + shape, "f32[9,20]"])
    program, reference = planish.compile(model), planish.compile(model, target="reference")
    for length in (2, 45):
        x, w = random_feeds(program, {"T": length}).values()
        x[0, 0, 0], x[0, 1, -1], x[1, 0, length // 3], w[0, 3] = np.inf, -np.inf, np.nan, np.inf
        want = reference(x, w)
        assert np.isnan(want).any() and np.isfinite(want).any()
        assert_close(program(x, w), want)


@pytest.mark.parametrize(("content", "before", "after"), [(1, 48, 0), (3, 0, 60), (3, -1, 60), (3, 60, -5)])
@pytest.mark.parametrize("is_summed", [False, True])
def test_padding_of_a_known_size(content, before, after, is_summed):
    def function(x, w):
        padded = ops.pad(w, (before, 0), (after, 0))
        return ops.matmul(x, padded if is_summed else ops.transpose(padded))

    depth = before + content + after if is_summed else 6
    assert "skip padding" in choices(check(function, f"f32[5,{depth}]", f"f32[{content},6]"))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, w: ops.matmul(x, ops.pad(w, (60, 0), (0, 0), 1)), "[5,64]"),
        (lambda x, w: ops.matmul(x, ops.pad(w, (60, 0), (0, 60))), "[5,64]"),
        (lambda x, w: ops.matmul(x, ops.pad(w, (0, 0), (0, 47))), "[5,4]"),
        (lambda x, w: ops.matmul(x, ops.pad(ops.concat([w] * 8, 1), (0, 0), (0, 60))), "[5,4]"),
        (lambda x, w: ops.matmul(x, ops.reshape(ops.pad(w, (0, 60), (0, 0)), (64, 4))), "[5,64]"),
        (lambda x, w: ops.matmul(x, ops.pad(ops.reshape(w, (1, 4, 4)), (59, 0, 0), (0, 0, 0))), "[60,5,4]"),
    ],
    ids=["terms that are not 0", "two axes", "little padding", "little growth", "mixed by a reshape", "a batch"],
)
def test_other_padding_is_multiplied(function, shape):
    assert "skip padding" not in choices(check(function, "f32" + shape, "f32[4,4]"))
