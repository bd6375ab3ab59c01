import numpy as np
import pytest
from support.graphs import check, choices, launches, weights

from planish import operators as ops
from planish.base.dtypes import I32

ROWS = [{"M": m} for m in (0, 1, 2, 5, 7, 13, 64, 201, 450)]


@pytest.mark.parametrize(("depth", "columns"), [(1, 9), (5, 1), (7, 5), (33, 17), (64, 96), (1100, 70)])
def test_product_with_weights(depth, columns, cpu):
    def model(x):
        return ops.maximum(ops.matmul(x, weights(depth, columns)) + weights(columns), 0)

    assert launches(check(model, f"f32[M,{depth}]", sizes=ROWS, cpu=cpu)) == ["matmul"]


@pytest.mark.parametrize("equation", ["bmk,bkn->bmn", "bkm,bnk->bnm", "bmk,bkn->mn", "bmk,bnj->bmknj"])
def test_product_of_inputs(equation, cpu):
    types = [f"f32[{','.join(labels)}]" for labels in equation.split("->")[0].split(",")]
    sizes = [
        dict(zip("bmknj", each)) for each in [(1, 1, 1, 1, 1), (2, 3, 0, 4, 1), (0, 2, 2, 2, 2), (3, 20, 37, 70, 2)]
    ]
    check(lambda a, b: ops.einsum(equation, a, b), *types, sizes=sizes, cpu=cpu)


def test_weights_on_the_left(cpu):
    check(lambda x: ops.matmul(weights(40, 24), x), "f32[2,24,M]", sizes=ROWS, cpu=cpu)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f64", "i32", "i64"])
def test_other_types(dtype, cpu):
    check(lambda x: ops.matmul(x, weights(19, 21, dtype=x.dtype.numpy)), f"{dtype}[M,19]", sizes=ROWS[:5], cpu=cpu)


@pytest.mark.parametrize("left", ["u8", "i8"])
@pytest.mark.parametrize("right", ["u8", "i8"])
def test_sums_of_bytes_are_exact(left, right, cpu):
    def model(x, y):
        return ops.matmul(x, weights(67, 40, dtype=y.dtype.numpy), I32), ops.matmul(x, y, I32)

    check(model, f"{left}[M,67]", f"{right}[67,21]", sizes=ROWS[:7], cpu=cpu)


CONVOLUTIONS = [
    # channels in and out, taps, and the other attributes
    (32, 48, (3,), {"pads": [(1, 1)]}),
    (40, 24, (7,), {"pads": [(9, 9)], "dilations": [3]}),
    (64, 64, (11,), {"pads": [(5, 5)]}),
    (64, 22, (5,), {"pads": [(4, 4)], "dilations": [2]}),
    (1, 22, (20,), {"pads": [(10, 10)], "strides": [5]}),
    (32, 1, (7,), {"pads": [(3, 3)]}),
    (24, 24, (3,), {"pads": [(1, 1)], "groups": 24}),
    (24, 36, (3,), {"pads": [(2, 0)], "groups": 3}),
    (3, 16, (7, 7), {"pads": [(3, 3)] * 2, "strides": [2, 2]}),
    (64, 40, (3, 3), {"pads": [(1, 1)] * 2}),
    (33, 40, (3, 3), {"pads": [(2, 2)] * 2, "dilations": [2, 2]}),
    (64, 32, (1, 7), {"pads": [(0, 0), (3, 3)]}),
    (16, 32, (1, 1), {}),
    (16, 32, (1, 1), {"strides": [2, 2]}),
    (80, 80, (3, 3), {"pads": [(1, 1)] * 2, "groups": 80, "strides": [2, 1]}),
    (4, 8, (2, 3, 2), {"pads": [(1, 0), (1, 1), (0, 1)]}),
]


@pytest.mark.parametrize("precision", ["default", "strict"])
@pytest.mark.parametrize(("channels", "features", "taps", "attributes"), CONVOLUTIONS, ids=str)
def test_convolution_with_its_neighbours(channels, features, taps, attributes, precision, cpu):
    def model(x):
        w = weights(features, channels // attributes.get("groups", 1), *taps)
        return ops.maximum(ops.conv(ops.elementwise("cos", x), w, weights(features), **attributes), -1)

    space = ["H", "W", "D"][: len(taps)]
    long = 900 if len(taps) == 1 else 30
    sizes = [{"N": n, "H": h, "W": w, "D": 3} for n, h, w in [(0, 2, 2), (1, 1, 1), (3, 7, 5), (1, long, 23)]]
    program = check(model, f"f32[N,{channels},{','.join(space)}]", sizes=sizes, precision=precision, cpu=cpu)
    assert len(launches(program)) == 1
    assert precision == "default" or not any("Winograd" in choice for choice in choices(program))


def test_winograd_never_loses_a_nan():
    program = check(lambda x: ops.conv(x, weights(64, 64, 7), pads=[(3, 3)]), "f32[1,64,T]", sizes=[])
    assert any("Winograd" in choice for choice in choices(program))
    x = np.ones((1, 64, 100), np.float32)
    x[0, 5, 50] = np.nan
    assert np.isnan(program(x)[0, :, 47:54]).all()


def test_convolution_with_weights_from_an_input(cpu):
    check(
        lambda x, w: ops.conv(x, w, pads=[(1, 1)]),
        "f32[2,5,T]",
        "f32[F,5,K]",
        sizes=[{"T": 30, "F": 19, "K": 4}],
        cpu=cpu,
    )


ATTENTION_SIZES = [{"B": b, "Q": q, "K": k} for b, q, k in [(1, 1, 1), (2, 3, 0), (0, 2, 2), (2, 17, 9), (1, 150, 700)]]


@pytest.mark.parametrize("mask", ["B,1,1,K", "1,1,Q,K"])
def test_attention_is_one_kernel(mask, cpu):
    def model(q, k, v, keep):
        scores = ops.where(keep, ops.matmul(q, ops.transpose(k, (0, 1, 3, 2))) * 0.3, -np.inf)
        return ops.matmul(ops.softmax(scores), v)

    types = "f32[B,3,Q,20]", "f32[B,3,K,20]", "f32[B,3,K,13]", f"bool[{mask}]"
    assert launches(check(model, *types, sizes=ATTENTION_SIZES, cpu=cpu)) == ["attention"]
