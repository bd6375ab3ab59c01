import re

import numpy as np
import pytest
from fuzz.guard import guarded
from support.graphs import Built, assert_close, check, choices, launches, random_feeds, weights

import planish
from planish import operators as ops
from planish.base.dtypes import I32
from planish.compilation.pipeline import compile_model
from planish.frontends.request import Request
from planish.targets.base import Options
from planish.targets.cpu import compiler as cpu_target
from planish.targets.cpu.gemm.signs import sign_rule
from planish.targets.cpu.machine.processor import processor_named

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


def test_rows_that_overflow_the_prefetch_list(cpu):
    def model(x, residual):
        return ops.matmul(x, weights(4100, 70)) + residual

    with guarded():
        check(model, "f32[M,4100]", "f32[M,70]", sizes=[{"M": 400}], cpu=cpu)


@pytest.mark.parametrize(
    ("name", "rows", "fetches"), [("icelake-server", "M", True), ("icelake-server", 8, False), ("znver3", "M", False)]
)
def test_only_large_operands_on_slow_caches_get_a_prefetch_list(name, rows, fetches):
    model, texts = Built(lambda x: ops.matmul(x, weights(64, 64)), [f"f32[{rows},64]"]), {}
    compile_model(model, Request(), Options(cpu=name), lambda stage, text: texts.update({stage: text}))
    assert ("_listed" in texts["assembly"]()) == fetches


def test_weights_on_the_left(cpu):
    check(lambda x: ops.matmul(weights(40, 24), x), "f32[2,24,M]", sizes=ROWS, cpu=cpu)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f64", "i32", "i64"])
def test_other_types(dtype, cpu):
    check(lambda x: ops.matmul(x, weights(19, 21, dtype=x.dtype.numpy)), f"{dtype}[M,19]", sizes=ROWS[:5], cpu=cpu)


@pytest.mark.parametrize("left", ["u8", "i8"])
@pytest.mark.parametrize("right", ["u8", "i8"])
def test_sums_of_bytes_are_exact(left, right, real_cpu):
    def model(x, y):
        return ops.matmul(x, weights(67, 40, dtype=y.dtype.numpy), I32), ops.matmul(x, y, I32)

    check(model, f"{left}[M,67]", f"{right}[67,21]", sizes=ROWS[:7], cpu=real_cpu)


@pytest.mark.parametrize("weight", [-128, -65, -64, 64, 65, 127])
def test_the_largest_bytes_never_saturate(weight, real_cpu):
    def model(x):
        return ops.matmul(x, ops.constant(np.full((200, 40), weight, np.int8)), I32)

    program = check(model, "u8[M,200]", sizes=ROWS[:5], cpu=real_cpu)
    assert (program(np.full((7, 200), 255, np.uint8)) == 200 * 255 * weight).all()


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("skylake-avx512", "vpmaddwd"), ("icelake-server", "vpdpbusd"), ("alderlake", "vpdpbusd"), ("neoverse-n1", "dot")],
)
def test_each_processor_gets_its_dot_product(name, instruction):
    model = Built(lambda x: ops.matmul(x, weights(64, 64, dtype=np.int8), I32), ["u8[M,64]"])
    texts = {}
    compile_model(model, Request(), Options(cpu=name), lambda stage, text: texts.update({stage: text}))
    assert re.search(rf"^\s.*{instruction}\s", texts["assembly"](), re.MULTILINE)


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


@pytest.mark.parametrize("queries", [256, 301])
def test_attention_of_many_queries(queries, cpu):
    types = f"f32[B,{queries},8]", *CAUSAL_TYPES[1:]
    sizes = [{"B": b, "K": k} for b, k in [(1, 1), (2, 97), (1, 400)]]
    assert launches(check(causal_attention(-np.inf, additive=False), *types, sizes=sizes, cpu=cpu))[-1] == "attention"


def causal_attention(hidden, additive):
    def model(q, k, v):
        visible = ops.iota(k.shape[1]) <= ops.unsqueeze(ops.iota(q.shape[1]), 1)
        scores = ops.matmul(q, ops.transpose(k, (0, 2, 1)))
        masked = scores + ops.where(visible, 0.0, hidden) if additive else ops.where(visible, scores, hidden)
        return ops.matmul(ops.softmax(masked), v)

    return model


CAUSAL_TYPES = "f32[B,Q,8]", "f32[B,K,8]", "f32[B,K,5]"


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("hidden", [-np.inf, -1e9, -3.0])
def test_a_causal_mask_is_never_stored(hidden, additive, cpu):
    program = check(causal_attention(hidden, additive), *CAUSAL_TYPES, sizes=ATTENTION_SIZES, cpu=cpu)
    assert launches(program) == ["attention"]
    assert "masked keys skipped" in choices(program)


@pytest.mark.parametrize(("operand", "value"), [("x1", np.nan), ("x1", 1e12), ("x2", np.inf)])
def test_skipping_masked_keys_changes_no_result(operand, value):
    model = Built(causal_attention(-1e9, additive=True), CAUSAL_TYPES)
    program, reference = planish.compile(model), planish.compile(model, target="reference")
    feeds = random_feeds(program, {"B": 1, "Q": 40, "K": 300})
    feeds[operand][0, -1, 0] = value
    assert_close(program(**feeds), reference(**feeds))


def test_products_of_one_operand_share_one_launch(cpu):
    def model(x):
        y = x * 2
        return [ops.matmul(y, weights(24, 40, seed=seed)) + seed for seed in range(3)]

    assert launches(check(model, "f32[M,24]", sizes=ROWS, cpu=cpu)) == ["matmul"]


@pytest.mark.parametrize(("name", "dtype"), [("icelake-server", "i8"), ("neoverse-n1", "u8")])
def test_shifting_bytes_keeps_every_sum(name, dtype, monkeypatch):
    def model(x):
        convolved = ops.conv(x, weights(6, 4, 3, dtype=np.int8), pads=[(1, 1)], groups=2, dtype=I32)
        return convolved, ops.matmul(x, weights(12, 5, dtype=np.int8), I32)

    monkeypatch.setattr(cpu_target, "sign_rule", lambda _: sign_rule(processor_named(name)))
    assert "shift bytes for dot product" in choices(check(model, f"{dtype}[2,8,12]"))


def test_weights_that_are_broadcast_along_the_batch_are_still_packed():
    def model(x):
        return ops.matmul(x, ops.broadcast_to(weights(24, 40), (x.shape[0], 24, 40)))

    assert "share operand across batch" in choices(check(model, "f32[M,3,24]", sizes=ROWS[:4]))


@pytest.mark.parametrize(("last", "is_mask"), [(0, False), (-np.inf, True)])
def test_a_constant_mask_that_hides_nothing_is_dropped(last, is_mask):
    mask = np.zeros((40, 40), np.float32)
    mask[-1, -1] = last

    def model(x):
        return ops.matmul(ops.softmax(ops.matmul(x, ops.transpose(x)) + ops.constant(mask)), x)

    assert ("masked keys skipped" in choices(check(model, "f32[40,8]"))) == is_mask


@pytest.mark.parametrize("threads", [1, 2])
def test_a_bad_index_in_a_prologue_stops_the_launch(threads):
    def model(ids):
        return ops.matmul(ops.gather(weights(5000, 64), [ids]), weights(64, 2000))

    program = planish.compile(Built(model, ["i64[100]"]), threads=threads)
    assert launches(program) == ["matmul"]
    for _ in range(5):
        np.full(1 << 14, -1 << 50).sum()  # leaves wild offsets in the memory that the kernel is about to get
        with pytest.raises(planish.PlanishError, match="index 5000 is out of range"):
            program(np.full(100, 5000))
    assert program(np.arange(100)).shape == (100, 2000)


@pytest.mark.parametrize("shift", [-np.inf, np.nan])
def test_a_row_without_weights_keeps_the_nans_of_the_values(shift):
    def model(q, v):
        probabilities = ops.softmax(ops.matmul(q, ops.transpose(q)) + shift)
        return ops.matmul(ops.where(ops.elementwise("isnan", probabilities), 0, probabilities), v)

    program = check(model, "f32[5,4]", "f32[5,2]")
    assert launches(program) == ["attention"]
    values = np.float32([[1, 1]] * 4 + [[1, np.nan]])
    np.testing.assert_array_equal(program(np.ones((5, 4), np.float32), values), np.float32([[0, np.nan]] * 5))


@pytest.mark.parametrize(("dtype", "channels"), [("u8", 3), ("i8", 1), ("u8", 4), ("u8", 2)])
def test_few_channels_of_bytes_are_staged_as_words(dtype, channels, real_cpu):
    def model(x):
        padded = ops.pad(x, (0, 0, 2, 3), (0, 0, 1, 2), 7)
        return ops.conv(padded, weights(20, channels, 3, 5, dtype=np.int8), strides=[2, 1], dtype=I32)

    check(model, f"{dtype}[2,{channels},H,W]", sizes=[{"H": 1, "W": 1}, {"H": 9, "W": 40}], cpu=real_cpu)
