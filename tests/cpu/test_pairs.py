"""Winograd's inner product must be about as accurate as the direct sum, whatever the operands."""

import numpy as np
import pytest
from fuzz.guard import guarded
from support.graphs import Built, assert_close, check, choices, launches, random_feeds, weights
from support.pairing import COLUMNS, METHOD, OPERANDS, TERMS, W, X, pairing, product_with, relative_errors

import planish
from planish import operators as ops

ROWS = [{"M": m} for m in (0, 1, 2, 3, 7, 8, 13, 201, 450)]


def check_paired(model, *types, **options):
    with pairing():
        program = check(model, *types, **options)
    assert METHOD in choices(program)
    return program


@pytest.mark.parametrize(("depth", "columns"), [(128, 64), (400, 70), (1168, 200)])
def test_products(depth, columns):
    check_paired(lambda x: ops.matmul(x, weights(depth, columns)) + weights(columns), f"f32[M,{depth}]", sizes=ROWS)


def test_weights_for_each_of_a_batch_in_16_bits():
    check_paired(lambda x: ops.matmul(x, weights(3, 144, 80, dtype=np.float16)), "f16[3,M,144]", sizes=ROWS)


def test_siblings_have_scales_of_their_own():
    def model(x):
        y = x * 2
        return [ops.matmul(y, ops.constant(np.float32(W * np.exp(X[n])[:, None] * 4**n))) for n in range(3)]

    assert launches(check_paired(model, f"f32[M,{TERMS}]", sizes=ROWS)) == ["matmul"]


CONVOLUTIONS = [
    (128, 64, (3,), {"pads": [(1, 1)]}),
    (64, 72, (7,), {"pads": [(9, 9)], "dilations": [3]}),
    (208, 64, (11,), {"pads": [(5, 5)]}),
    (16, 80, (10,), {"pads": [(5, 5)], "strides": [5]}),
    (256, 128, (3,), {"pads": [(1, 1)], "groups": 2}),
    (128, 64, (3, 3), {"pads": [(1, 1)] * 2}),
    (80, 64, (3, 3), {"pads": [(1, 1)] * 2, "strides": [2, 2]}),
]


@pytest.mark.parametrize(("channels", "features", "taps", "attributes"), CONVOLUTIONS, ids=str)
def test_convolutions(channels, features, taps, attributes):
    def model(x):
        return ops.conv(x, weights(features, channels // attributes.get("groups", 1), *taps), **attributes)

    sizes = [{"N": n, "H": h, "W": w} for n, h, w in [(1, 1, 1), (3, 7, 5), (1, 900 if len(taps) == 1 else 30, 23)]]
    check_paired(model, f"f32[N,{channels},{','.join('HW'[: len(taps)])}]", sizes=sizes)


@pytest.mark.parametrize("at_start", [False, True])
def test_paired_and_direct_blocks_side_by_side_stay_in_bounds(at_start):
    kernel = np.float32(np.random.default_rng(0).standard_normal((100, 208, 9)))
    kernel[40, 100:] = 0
    model = Built(lambda x: ops.conv(x, ops.constant(kernel), pads=[(4, 4)]), ["f32[2,208,T]"])
    with pairing():
        program = planish.compile(model, threads=3)
    x = random_feeds(program, {"T": 500})["x0"]
    x[0, :, :30] *= 1e-25
    with guarded(at_start=at_start) as pages:
        assert_close(program(pages.copy(x)), planish.compile(model, target="reference")(x))
    assert METHOD in choices(program)


@pytest.mark.parametrize("name", OPERANDS)
def test_rounding_stays_within_a_few_times_the_direct_sums(name):
    default, strict = relative_errors(*OPERANDS[name])
    assert (default < 4 * strict).all()


@pytest.fixture(scope="module")
def product():
    return product_with(W, threads=1)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("rows", [1, 11])
def test_an_input_that_is_not_finite_reaches_its_own_row_with_its_sign(value, rows, product):
    x = np.float32(X[:rows])
    x[-1, 500] = value
    got = product(x)
    np.testing.assert_array_equal(got[-1], value * W[500])
    np.testing.assert_allclose(got[:-1], x[:-1] @ W, atol=1e-3)


@pytest.mark.parametrize("scale", [1e-37, 1e-25, 1e-15, 1e15, 1e25, 1e35])
@pytest.mark.parametrize("rows", [3, 30])
def test_rows_at_the_ends_of_the_range(scale, rows, product):
    scales = np.where(np.arange(rows) % 11 == 1, scale, 1)[:, None]
    np.testing.assert_allclose(product(np.float32(X[:rows] * scales)) / scales, X[:rows] @ W, atol=1e-3)


def test_zeros_give_positive_zeros():
    got = product_with(W * (np.arange(COLUMNS) != 90))(np.float32(X[:3] * [[1], [0], [1]]))
    assert not got[1].view(np.uint32).any()
    assert not got[:, 90].view(np.uint32).any()


def test_ordinary_rows_depend_on_neither_each_other_nor_the_threads(product):
    x = np.float32(np.tile(X, (5, 1)))
    whole = product(x)
    np.testing.assert_array_equal(product(x[:1]), whole[:1])
    np.testing.assert_array_equal(product_with(W, threads=3)(x), whole)


@pytest.mark.parametrize("rest", [0, 1e-7])
def test_a_column_that_selects_one_input_ignores_the_others(rest):
    selecting, x = W.copy(), np.float32(X * 1e4)
    selecting[100:, 40] *= rest
    selecting[300, 40], x[:, 300], x[:, :100] = 1, 0.1, 0
    program = product_with(selecting)
    assert METHOD in choices(program)
    np.testing.assert_allclose(program(x)[:, 40], x @ selecting[:, 40], rtol=1e-5)


@pytest.mark.parametrize("ones", [2, 20])
def test_a_row_with_a_single_one_gives_its_weights(ones, product):
    x = np.float32(np.concatenate([X[:30], np.eye(ones, TERMS, 383)]))
    np.testing.assert_array_equal(product(x)[30:], np.float32(W[383 : 383 + ones]))


@pytest.mark.parametrize("weight", [0, 1e-20])
@pytest.mark.parametrize("terms", [1, 4, 8, 9, 30])
def test_a_few_tiny_weights_hide_huge_inputs(terms, weight):
    hiding, x = W.copy(), np.float32(X)
    hiding[700 : 700 + terms, 5], x[:, 700 : 700 + terms] = weight, 1e9
    np.testing.assert_allclose(product_with(hiding)(x)[:, 5], x @ hiding[:, 5], atol=1e-3)


@pytest.mark.parametrize("weight", [np.inf, np.nan, 1e30])
def test_one_extreme_weight_reaches_only_its_column(weight):
    extreme = W.copy()
    extreme[700, 5] = weight
    np.testing.assert_allclose(product_with(extreme)(np.float32(X)), X @ extreme, rtol=1e-6, atol=1e-3)


@pytest.mark.parametrize("scale", [1e-30, 1e-13, 1e10, 1e30])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[:, 70], np.s_[600]], ids=["all", "column", "term"])
def test_weights_at_the_ends_of_the_range(scale, part):
    scaled = W.copy()
    scaled[part] *= scale
    error = product_with(scaled)(np.float32(X)) - X @ scaled
    assert (np.abs(error) < 3e-6 * np.abs(X) @ np.abs(scaled) + 3e-6 * np.abs(scaled).max(0)).all()


def test_whole_numbers_are_summed_exactly():
    counts, x = np.abs(np.round(W * 3)) + 1, np.float32(np.round(X * 1000))
    counts[:50] += 0.5
    np.testing.assert_array_equal(product_with(counts)(x), x @ counts)


def attention(q, k, v):
    return ops.matmul(ops.softmax(ops.matmul(q, ops.transpose(k, (0, 2, 1))) * 0.125), v)


ATTENTION_TYPES = "f32[2,Q,64]", "f32[2,K,64]", "f32[2,K,20]"


def test_attention():
    sizes = [{"Q": q, "K": k} for q, k in [(3, 200), (128, 0), (128, 1), (150, 7), (300, 391)]]
    assert launches(check_paired(attention, *ATTENTION_TYPES, sizes=sizes)) == ["attention"]


def _ignore_a_huge_feature(q, k):
    q[:, :, 9], k[:, :, 9] = 0, 1e8


def _all_but_ignore_huge_features(q, k):
    q[0, :, :32] *= 1e-4
    k[0, :, :32] *= 1e4
    q[1, :, :2] *= 1e-4
    k[1, :, :2] *= 1e4


def _ignore_a_huge_feature_of_one_key(q, k):
    q[:, :, 9], k[:, 77, 9] = 1e-9, 1e6


def _hide_a_key(q, k):
    q[:, :, 3], k[0, 140, 3] = np.abs(q[:, :, 3]), -np.inf


def _spoil_a_query(q, k):
    q[1, 5, 5] = np.nan


def _spread_the_range(q, k):
    q[0] *= 1e-25
    k[0] *= 1e25
    q[1, 7], k[1, 9] = 0, 0


@pytest.mark.parametrize(
    "change",
    [
        _ignore_a_huge_feature,
        _all_but_ignore_huge_features,
        _ignore_a_huge_feature_of_one_key,
        _hide_a_key,
        _spoil_a_query,
        _spread_the_range,
    ],
)
def test_attention_on_uneven_operands(change):
    program = check_paired(attention, *ATTENTION_TYPES, sizes=[])
    feeds = random_feeds(program, {"Q": 130, "K": 200})
    change(feeds["x0"], feeds["x1"])
    assert_close(program(**feeds), planish.compile(Built(attention, ATTENTION_TYPES), target="reference")(**feeds))
