import numpy as np
import pytest
from support.graphs import Built, assert_close, check, choices, launches, random_feeds, weights

import planish
from planish import operators as ops
from planish.operators.primitives.composites import Attention
from planish.targets import TARGETS

SIZES = [{"T": length} for length in (1, 2, 4, 5, 33, 300)]
RECOGNISED = {"look up relative scores", "recognise relative attention"}


def pad_last(x, before, after, fill=0):
    none = (0,) * (x.rank - 1)
    return ops.pad(x, (*none, before), (*none, after), fill)


def by_key(x, shift=0):
    *batch, length, _ = x.shape
    flat = pad_last(ops.reshape(pad_last(x, 0, 1), (*batch, 2 * length * length)), shift, length - 1 - shift)
    rows = ops.reshape(flat, (*batch, length + 1, 2 * length - 1))
    return ops.window(rows, (*(0 for _ in batch), 0, length - 1), (*batch, length, length))


def by_distance(x, shift=0, fill=0):
    *batch, length, _ = x.shape
    flat = ops.reshape(pad_last(x, 0, length - 1, fill), (*batch, length * (2 * length - 1)))
    rows = ops.reshape(pad_last(flat, length - shift, shift), (*batch, length, 2 * length))
    return ops.narrow(rows, -1, 1, 2 * length - 1)


def attention(before=4, after=4, mask=None, dtype=np.float32, keys_shift=0, table=None, **skew):
    def function(q, k, v):
        length = q.shape[-2]
        margins = (0, length - 1 - before, 0), (0, length - 1 - after, 0)
        for_keys = ops.pad(weights(1, before + after + 1, q.shape[-1], dtype=dtype), *margins)
        rows = weights(1, before + after + 1, v.shape[-1], dtype=dtype, seed=2) if table is None else table()
        relative = ops.matmul(q, ops.transpose(ops.unsqueeze(for_keys, 0), (0, 1, 3, 2)))
        scores = (ops.matmul(q, ops.transpose(k, (0, 1, 3, 2))) + by_key(relative, keys_shift)) / 3
        if mask is not None:
            scores = ops.where(ops.reshape(ops.iota(length), (length, 1)) < ops.iota(length), mask, scores)
        p = ops.softmax(scores)
        return ops.matmul(p, v) + ops.matmul(by_distance(p, **skew), ops.unsqueeze(ops.pad(rows, *margins), 0))

    return function


def types(dtype="f32", length="T"):
    return [f"{dtype}[2,2,{length},{features}]" for features in (8, 8, 20)]


@pytest.mark.parametrize(
    "options",
    [{}, {"before": 6, "after": 0}, {"before": -2, "after": 7}, {"mask": -1e4}, {"mask": -np.inf}],
    ids=str,
)
def test_no_scores_are_stored(options):
    program = check(attention(**options), *types(), sizes=SIZES)
    assert set(choices(program)) >= RECOGNISED
    assert "did not recognise attention" not in choices(program)
    assert launches(program) == ["matmul", "attention", "matmul"]
    results = [result for launch in program.report.to_dict()["launches"] for result in launch["results"]]
    assert all(result.count("T") == 1 for result in results)


@pytest.mark.parametrize("dtype", ["f16", "f64"])
def test_other_types(dtype):
    function = attention(dtype=np.dtype(dtype.replace("f", "float")))
    assert set(choices(check(function, *types(dtype), sizes=SIZES[:-1]))) >= RECOGNISED


def test_a_fixed_length():
    assert set(choices(check(attention(), *types(length=70)))) >= RECOGNISED


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"keys_shift": 1}, "look up relative scores"),
        ({"shift": 1}, "recognise relative attention"),
        ({"fill": 0.5}, "recognise relative attention"),
    ],
    ids=str,
)
def test_views_that_are_no_skew_are_left(options, rule):
    program = check(attention(**options), *types(), sizes=SIZES[1:-1])
    assert RECOGNISED - set(choices(program)) == {rule}


def test_a_row_that_is_cut_off_may_be_infinite():
    array = np.ones((1, 9, 20), np.float32)
    array[0, 0] = np.inf
    check(attention(table=lambda: ops.constant(array)), *types(), sizes=[{"T": 3}])


@pytest.mark.parametrize("mask", [None, -1e4])
def test_what_is_not_finite_reaches_the_same_outputs(mask):
    model = Built(attention(mask=mask), types())
    program, reference = planish.compile(model), planish.compile(model, target="reference")
    for length in (3, 150):
        q, k, v = random_feeds(program, {"T": length}).values()
        q[0, 0, 1, 0], k[0, 1, 2, 1], v[1, 0, 1, 2], q[1, 1, 2] = np.inf, np.nan, -np.inf, 1e6 * q[1, 1, 2]
        want = reference(q, k, v)
        assert np.isnan(want).any() and np.isfinite(want).any()
        assert_close(program(q, k, v), want)


@pytest.mark.parametrize("target", ["cpu", "loops"])
def test_the_band_of_an_attention(target, monkeypatch):
    monkeypatch.setitem(TARGETS, "loops", "support.loop_target:Loops")

    def function(q, k, v):
        return ops.emit(Attention((), False, range(-3, 2)), q, k, v)

    sizes = [{"T": 2, "S": 5}, {"T": 40, "S": 7}]
    check(function, "f32[2,T,8]", "f32[2,8,S]", "f32[2,S,4]", sizes=sizes, target=target)
