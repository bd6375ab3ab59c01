"""Traced functions against NumPy: each expression is evaluated by both."""

import random

import ml_dtypes
import numpy as np
import pytest

import planish
from planish import ops

generator = np.random.default_rng(0)
ARRAYS = {
    "x": generator.standard_normal((3, 4, 5)).astype(np.float32),
    "m": generator.standard_normal((4, 5)).astype(np.float32),
    "v": generator.standard_normal(5).astype(np.float32),
    "i": generator.integers(-9, 9, (4, 5)).astype(np.int32),
    "j": np.array([2, -1, 0, 2], np.int64),
    "s": np.array([0, -0.0, 1, -1, 0.1, 2.5, np.inf, -np.inf, np.nan], np.float32),
}
UNARY = "abs sign floor ceil trunc rint round sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh "
UNARY += "arcsin arccos arctan arcsinh arccosh arctanh reciprocal square isnan isinf isfinite signbit logical_not "
UNARY += "deg2rad rad2deg nan_to_num sort fabs cbrt tril"
BINARY = "add subtract multiply divide floor_divide mod fmod power maximum minimum fmax fmin arctan2 hypot logaddexp "
BINARY += "copysign equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor isclose"
EXPRESSIONS = [
    *(f"np.{name}(s)" for name in UNARY.split()),
    *(f"np.{name}(s[:, None], s)" for name in BINARY.split()),
    *"""
    2 - x * m / (1 + v**2) @ v[:, None].repeat(5, 1)
    i // 4, i % -4, 7 // (i | 1), divmod(i, 3), i**2, -i, ~i, i & 6, i ^ 5, i << 2, i >> 1, abs(i)
    (x > 0) & (m <= 0) | ~(v != 0), (x > 0) + (m > 0), (i > 0) @ (i.T > 5), i.astype("uint8") < 256
    np.where(x > 0, x, 0), np.clip(x, -0.5, v), x.clip(max=0), np.round(x, 1), round(x.sum()) * x[0, 0, 0]
    x.sum(), x.sum((0, -1), keepdims=True), (i > 0).sum(1), i.prod(0), x.max(1), x.min(), x.mean(-1)
    x.var(0), x.std((1, 2), ddof=1), (i > 5).any(0), np.all(i), np.count_nonzero(i, 1), np.trace(m, 1)
    x.argmax(), x.argmin(1, keepdims=True), i.cumsum(), x.cumprod(2), np.argsort(i, 0, stable=True)
    x.reshape(-1, 5), x.reshape(x.shape[::-1]), x.T, x.mT, x.transpose(1, 0, 2), np.moveaxis(x, 0, -1), x.ravel()
    np.expand_dims(m, (0, -1)).squeeze(3), np.broadcast_to(v, (2, 5)), *np.broadcast_arrays(m, v), np.flip(x, 1)
    np.concatenate([m, x[0]], -1), np.stack([v, v * 2], ONE), np.vstack([m, v]), np.hstack([v, m[0]])
    *np.split(m, 2), *np.split(x, [1, -1], 2), *np.array_split(v, 3), np.roll(x, (1, -7), (0, 2)), np.roll(m, 3)
    np.tile(m, (2, 1, 3)), np.repeat(m, 2, 0), np.repeat(v, [1, 0, 2, 1, 3]), np.diff(x, 2, 1), np.diag(v, -2)
    np.pad(m, 1), np.pad(m, ((0, 2), (1, 0)), constant_values=3), np.pad(m, (2, 3), "reflect"), np.pad(v, 7, "wrap")
    np.tril(x), np.triu(m, 1), np.diagonal(x, 1, 2, 0), np.diag(m), *np.meshgrid(v, m[:, 0]), np.diag(v, 1)
    np.arange(x.shape[1]), np.arange(9, 2, -3), np.eye(3, v.size, 1, "float32"), np.linspace(v[0], 2, 4)
    np.zeros_like(i), np.ones_like(v), np.full_like(m, 2), np.full((2, v.size), v[1]), np.array([v[0], v[2]])
    x @ v, v @ m.T, x @ m.T, np.dot(m, x.mT), np.inner(m, v), np.outer(v, m), np.vdot(m, m), np.tensordot(x, m)
    np.einsum("abc,bc->a", x, m), np.einsum("...i,i", x, v), np.tensordot(x, x, ([0, 2], [0, 2]))
    x[1], x[-1, 2], x[::-1, 1:, ::2], x[..., None, 0], x[j[0]], x[:, j], x[j, j], x[j, :, j], x[0, :, j], x[[]]
    x[j[:, None], j], x[:, m > 0], x[x > 0], m[[True, False, True, True]], x[:, j[2] : j[0]], x[j, ..., j, 0]
    np.take(x, j, 1), np.take(m, 7), np.take_along_axis(m, i.argmax(1, keepdims=True), 1), *np.nonzero(i > 3)
    np.searchsorted(np.sort(s), s), np.searchsorted(np.sort(v), m, "right"), np.flatnonzero(i)
    x / x.shape[0], x[: x.shape[0] // 2], x.reshape(x.shape[0] * x.shape[1], -1), x * x.shape[-1] ** -0.5
    """.strip().split("\n    "),
]
SYMBOLIC = {"x": "f32[A,B,C]", "m": "f32[B,C]", "v": "f32[C]", "i": "i32[B,C]", "j": "i64[J]", "s": "f32[S]"}


def evaluate(expression, library, arrays):
    return eval(f"[{expression}]", {"np": library, "ONE": np.int64(1), **arrays})


def check(expressions, library=ops, **keywords):
    traced = planish.jit(lambda **arrays: [evaluate(text, library, arrays) for text in expressions], **keywords)
    for text, results in zip(expressions, traced(**ARRAYS)):
        with np.errstate(all="ignore"):
            expected = evaluate(text, np, ARRAYS)
        for number, (found, wanted) in enumerate(zip(results, expected, strict=True)):
            np.testing.assert_allclose(found, wanted, 2e-5, 2e-6, err_msg=f"{number} of {text}", strict=True)


@pytest.mark.parametrize("inputs", [None, SYMBOLIC], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_agrees_with_numpy(expression, inputs):
    check([expression], target="reference", inputs=inputs)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [None, SYMBOLIC], ids=["fixed", "symbolic"])
def test_agrees_with_numpy_when_compiled(inputs):
    check(EXPRESSIONS, inputs=inputs)


def test_numpys_own_functions_trace_too():
    check(["np.tanh(x), np.sum(x, axis=1), np.linalg.norm(m, axis=0), np.float32(2) * x, np.ones(5, 'f4') - v"], np)


def test_random_indices_read_and_write_as_numpy_does():
    chooser, x = random.Random(1), ARRAYS["x"]
    parts = [0, -1, None, ..., slice(None), slice(1, None), slice(None, None, -2), slice(-9, 2), [2, 0], [[1], [0]]]
    checked = 0
    for _ in range(150):
        key = tuple(chooser.choices(parts, k=chooser.randint(1, 4)))
        function = planish.jit(lambda x, key=key: (x[key], x.at[key].add(x[key] * 2)), target="reference")
        try:
            read, written = x[key], x.copy()
        except IndexError:
            with pytest.raises(planish.PlanishError):
                function(x)
            continue
        np.add.at(written, key, read * 2)
        for found, expected in zip(function(x), (read, written)):
            np.testing.assert_allclose(found, expected, 1e-6, err_msg=str(key), strict=True)
        checked += 1
    assert checked > 100


def test_updates():
    function = planish.jit(
        lambda v, k: (v.at[k].set(9), v.at[v < 2].multiply(-1), v.at[1:].max(2), v.at[[0, 0]].add(1))
    )
    found = function(np.arange(4, dtype=np.float32), -1)
    np.testing.assert_array_equal(found, [[0, 1, 2, 9], [0, -1, 2, 3], [0, 2, 2, 3], [2, 1, 2, 3]])
    with pytest.raises(planish.PlanishError, match="out of range"):
        function(np.arange(4, dtype=np.float32), 4)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("float32", 2.5, "float32"),
        ("float32", np.sqrt(2), "float32"),
        ("float32", "int64", "float32"),
        ("float16", "int32", "float16"),
        ("float16", 1e-3, "float16"),
        ("float16", ml_dtypes.bfloat16, "float32"),
        ("float32", "float64", "float64"),
        ("int8", 3, "int8"),
        ("int32", 0.5, "float32"),
        ("uint8", "int8", "int16"),
        ("uint32", "int32", "int64"),
        ("bool", "uint8", "uint8"),
        ("bool", 2, "int64"),
    ],
)
def test_promotion_is_jaxs(a, b, expected):
    a, b = np.ones(2, a), b if isinstance(b, int | float) else np.ones(2, b)
    passed, closed_over = planish.jit(lambda a, c: (a * c, b * a), target="reference")(a, b)
    assert passed.dtype == closed_over.dtype == expected


def test_python_numbers_lose_nothing_beside_f64():
    x = np.array([1.0, -1.0])
    found = planish.jit(lambda x, k: (x * k, x * ops.sqrt(2), x * ops.where(x > 0, 0.1, -0.1)), target="reference")(
        x, 0.1
    )
    np.testing.assert_array_equal(found, [x * 0.1, x * np.sqrt(2), [0.1, 0.1]])


def test_layers():
    x, v = ARRAYS["x"], ARRAYS["v"]
    w = generator.standard_normal((2, 4, 3)).astype(np.float32)

    def softmax(scores):
        return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)

    scores, padded = x @ x.mT / np.sqrt(5), np.pad(x, [(0, 0), (0, 0), (2, 2)])
    pairs = [
        (lambda x: ops.softmax(x), softmax(x)),
        (lambda x: ops.log_softmax(x) + ops.logsumexp(x, -1, keepdims=True), x),
        (lambda x: ops.layer_norm(x, v, 1, epsilon=0), (x - x.mean(-1)[..., None]) / x.std(-1)[..., None] * v + 1),
        (lambda x: ops.rms_norm(x, v, epsilon=0), x / np.sqrt((x * x).mean(-1, keepdims=True)) * v),
        (lambda x: ops.silu(x) + ops.softplus(x), x / (1 + np.exp(-x)) + np.log1p(np.exp(x))),
        (lambda x: ops.relu(x) + ops.leaky_relu(x, 0.5), np.where(x > 0, 2 * x, x / 2)),
        (lambda x: ops.attention(x, x, x, causal=True), softmax(np.where(np.tri(4), scores, -np.inf)) @ x),
        (lambda x: ops.attention(x, x, x, np.arange(4) < 3), softmax(scores[..., :3]) @ x[:, :3]),
        (
            lambda x: ops.conv(x, w, dilation=2, padding="same"),
            sum(w[..., k] @ padded[..., 2 * k :][..., :5] for k in range(3)),
        ),
        (lambda x: ops.top_k(x, 2)[0], -np.sort(-x)[..., :2]),
        (lambda x: ops.one_hot(x.argmax(-1), 5), x == x.max(-1, keepdims=True)),
    ]
    results = planish.jit(lambda x: [function(x) for function, _ in pairs], inputs={"x": "f32[B,4,C]"})(x)
    for found, (_, expected) in zip(results, pairs):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
