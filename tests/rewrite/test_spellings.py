"""Other spellings of norms and attention get the kernels of the usual ones."""

import numpy as np
import pytest

import planish


def softmax(s, axis=-1):
    e = np.exp(s - s.max(axis, keepdims=True))
    return e * (1 / e.sum(axis, keepdims=True))


def kinds(function, **types):
    jitted = planish.jit(function, inputs=types)
    for length in (5, 1):
        sizes = {"N": length, "B": 2}
        shapes = ([int(sizes.get(n, n)) for n in text[4:-1].split(",")] for text in types.values())
        arrays = [np.random.default_rng(n).standard_normal(shape, np.float32) for n, shape in enumerate(shapes)]
        np.testing.assert_allclose(jitted(*arrays), function(*arrays), rtol=1e-4, atol=1e-5)
    return [launch["kind"] for launch in jitted.compile().report.to_dict()["launches"]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5),
        lambda x: x / np.sqrt(np.einsum("ij,ij->i", x, x))[:, None],
    ],
)
def test_a_norm_over_any_number_of_rows_is_one_kernel(function):
    assert kinds(function, x="f32[N,256]") == ["reduction"]


@pytest.mark.parametrize(
    ("scores", "axis", "result", "types"),
    [
        ("bqhd,bkhd->bhqk", 3, "bhqk,bkhf->bqhf", ("B,N,3,8", "B,7,3,8", "B,7,3,4")),
        ("bkd,bqhd->bkqh", 1, "bkqh,bkf->fbhq", ("B,7,8", "B,N,3,8", "B,7,4")),
        ("hd,khd->hk", 1, "hk,khf->hf", ("3,8", "N,3,8", "N,3,4")),
    ],
)
def test_attention_by_einsum_is_one_kernel(scores, axis, result, types):
    def function(a, b, v):
        return np.einsum(result, softmax(np.tanh(np.einsum(scores, a, b) / 4), axis), v)

    assert kinds(function, **{name: f"f32[{shape}]" for name, shape in zip("abv", types)}) == ["attention"]


def test_a_softmax_along_the_queries_is_no_attention():
    def function(q, k, v):
        return np.einsum("qk,kf->qf", softmax(np.einsum("qd,kd->qk", q, k), 0), v)

    assert "attention" not in kinds(function, q="f32[N,8]", k="f32[N,8]", v="f32[N,4]")
