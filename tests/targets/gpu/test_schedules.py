import numpy as np
import pytest
from support.graphs import choices, launches, weights
from support.matrix_cases import CASES

from planish import operators as ops
from planish.base.dtypes import I32

SIZES = [{"A": a, "B": b} for a, b in [(0, 3), (3, 0), (1, 1), (2, 7), (17, 64), (40, 301), (2, 17001), (2100, 3)]]
MATRIX = "f32[A,B]"


@pytest.mark.parametrize("name", CASES)
def test_every_size_from_one_compile(name, check):
    check(CASES[name], MATRIX, sizes=SIZES)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("shape", ["5,22", pytest.param("67,1100", marks=pytest.mark.slow)])
def test_fixed_sizes(name, shape, check):
    check(CASES[name], f"f32[{shape}]")


@pytest.mark.parametrize("count", [1, 7])
def test_the_first_few_of_a_ranking(count, check):
    check(lambda x: ops.argsort(x, 1, count), "i8[A,B]", sizes=[{"A": 3, "B": 20}, {"A": 2, "B": 700}])


@pytest.mark.parametrize("dtype", ["bool", "i8", "u16", "i64", "f16", "bf16"])
def test_moving_other_types(dtype, check):
    def model(x):
        return ops.transpose(x), ops.pad(x, (1, 2), (0, 5), 1), ops.reduce("max", x, 1), ops.reduce("min", x, 0)

    check(model, f"{dtype}[A,B]", sizes=SIZES[:-2])


def test_a_norm_is_one_kernel(check):
    program = check(lambda x: ops.layer_norm(x, weights(96), weights(96)), "f32[B,T,96]", sizes=[{"B": 2, "T": 77}])
    assert launches(program) == ["reduction"]


@pytest.mark.parametrize("axis", [0, 1])
def test_long_sums_are_staged_and_do_not_drift(axis, check):
    program = check(lambda x: ops.reduce("add", x, axis), MATRIX, sizes=[])
    tenths = np.full((2, 1_000_000) if axis else (1_000_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(program(tenths), 100_000, rtol=1e-5)


def test_a_device_with_two_workgroups_a_dispatch(check, gpu, monkeypatch):
    monkeypatch.setattr(gpu, "max_groups", 2)
    check(lambda x: ops.softmax(ops.matmul(x + 1, weights(9, 150))), "f32[M,9]", sizes=[{"M": 140}])


def test_more_operands_than_bindings(check):
    def model(*xs):
        shared = ops.elementwise("tanh", sum(xs[1:], xs[0]))
        return [shared * x for x in xs]

    program = check(model, *["f32[3,5]"] * 10)
    assert any("into one buffer" in choice for choice in choices(program))


ROWS = [{"M": m} for m in (0, 1, 5, 64, 131)]


@pytest.mark.parametrize(("depth", "columns"), [(1, 9), (5, 1), (7, 5), (33, 17), (64, 96)])
def test_product_with_weights(depth, columns, check):
    check(
        lambda x: ops.maximum(ops.matmul(x, weights(depth, columns)) + weights(columns), 0),
        f"f32[M,{depth}]",
        sizes=ROWS,
    )


@pytest.mark.parametrize("equation", ["bkm,bnk->bnm", "bmk,bkn->mn"])
def test_product_of_inputs(equation, check):
    types = [f"f32[{','.join(labels)}]" for labels in equation.split("->")[0].split(",")]
    sizes = [(1, 1, 1, 1), (2, 5, 0, 4), (0, 5, 2, 5), (3, 20, 37, 70), (1, 4, 70_000, 4)]
    check(lambda a, b: ops.einsum(equation, a, b), *types, sizes=[dict(zip("bmkn", each)) for each in sizes])


@pytest.mark.parametrize("dtype", ["f16", "i32", "i64"])
def test_products_of_other_types(dtype, check):
    check(lambda x: ops.matmul(x, weights(19, 21, dtype=x.dtype.numpy)), f"{dtype}[9,19]")


def test_sums_of_bytes_are_exact(check):
    check(lambda x: ops.matmul(x, weights(67, 40, dtype=np.int8), I32), "u8[9,67]")


CONVOLUTIONS = [
    # channels in and out, taps, and the other attributes
    (40, 24, (7,), {"pads": [(9, 9)], "dilations": [3]}),
    (1, 22, (20,), {"pads": [(10, 10)], "strides": [5]}),
    (32, 1, (7,), {"pads": [(3, 3)]}),
    (24, 24, (3,), {"pads": [(1, 1)], "groups": 24}),
    (24, 36, (3,), {"pads": [(2, 0)], "groups": 3}),
    (3, 16, (7, 7), {"pads": [(3, 3)] * 2, "strides": [2, 2]}),
    (16, 32, (1, 1), {"strides": [2, 2]}),
]


@pytest.mark.parametrize(("channels", "features", "taps", "attributes"), CONVOLUTIONS, ids=str)
def test_convolution_with_its_neighbours(channels, features, taps, attributes, check):
    def model(x):
        w = weights(features, channels // attributes.get("groups", 1), *taps)
        return ops.maximum(ops.conv(ops.elementwise("cos", x), w, weights(features), **attributes), -1)

    sizes = [{"N": n, "H": h, "W": w} for n, h, w in [(0, 2, 2), (3, 27, 9)]]
    check(model, f"f32[N,{channels},{','.join('HW'[: len(taps)])}]", sizes=sizes)


@pytest.mark.parametrize(("mask", "features"), [("B,1,1,K", 13), ("1,1,Q,K", "F")])
def test_attention_is_one_kernel(mask, features, check):
    def model(q, k, v, keep):
        scores = ops.where(keep, ops.matmul(q, ops.transpose(k, (0, 1, 3, 2))) * 0.3, -np.inf)
        return ops.matmul(ops.softmax(scores), v)

    types = "f32[B,3,Q,20]", "f32[B,3,K,20]", f"f32[B,3,K,{features}]", f"bool[{mask}]"
    sizes = [{"B": b, "Q": q, "K": k, "F": 70} for b, q, k in [(1, 1, 1), (2, 3, 0), (2, 17, 2), (1, 50, 100)]]
    assert launches(check(model, *types, sizes=sizes)) == ["attention"]


@pytest.mark.parametrize("score", [-np.inf, np.inf, np.nan])
@pytest.mark.parametrize("precision", ["default", "fast"])  # the second takes CUDA's Tensor Cores
def test_a_row_without_weights_keeps_the_nans_of_the_values(precision, score, check):
    def model(q, k, v, mask):
        probabilities = ops.softmax(ops.matmul(q, k) + mask)
        return ops.matmul(ops.where(ops.elementwise("isnan", probabilities), 0, probabilities), v)

    shapes = [(5, 8), (8, 150), (150, 4), (5, 150)]
    program = check(model, *(f"f32{list(shape)}" for shape in shapes), sizes=[], precision=precision)
    assert launches(program) in (["attention"], ["mma attention"])
    q, k, v, mask = (np.ones(shape, np.float32) for shape in shapes)
    v[3, 1], v[149, 2] = np.nan, np.inf
    mask[1:] = -np.inf if score < 0 else 0
    for row, key in enumerate([0, 70, 149], 1):  # in the first tile of keys, a later one and the last
        mask[row, key] = score
    mask[4] = score
    np.testing.assert_array_equal(program(q, k, v, mask), [[1, np.nan, np.inf, 1]] + [[0, np.nan, np.nan, 0]] * 4)
