from dataclasses import replace
from itertools import count

import ml_dtypes
import numpy as np
import pytest
from support import graphs
from support.graphs import Built, launches, random_feeds, weights

import planish
from planish import operators as ops
from planish.base.dtypes import F32, I32
from planish.targets.cuda import instructions
from planish.targets.gpu.builder import GpuBuilder

NARROW = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(("depth", "columns"), [(7, 5), (33, 17), (75, 131)])
def test_ragged_product_with_an_epilogue(dtype, depth, columns, check):
    def layer(x):
        product = ops.matmul(x, weights(depth, columns, dtype=NARROW[dtype]))
        return ops.maximum(product + weights(columns, dtype=NARROW[dtype]), 0)

    program = check(layer, f"{dtype}[M,{depth}]", sizes=[{"M": m} for m in (0, 1, 5, 64, 131)])
    assert launches(program)[0] == "mma contraction" and "pointwise" not in launches(program)


@pytest.mark.parametrize("left", ["i8", "u8"])
@pytest.mark.parametrize("right", [np.int8, np.uint8])
def test_sums_of_bytes_are_exact(left, right, check):
    program = check(lambda x: ops.matmul(x, weights(131, 43, dtype=right), I32), f"{left}[71,131]")
    assert launches(program) == ["mma contraction"]


@pytest.mark.parametrize("equation", ["bkm,bnk->bnm", "bmk,bkn->mn"])
def test_product_of_inputs(equation, check):
    types = [f"f16[{','.join(labels)}]" for labels in equation.split("->")[0].split(",")]
    sizes = [dict(zip("bmkn", each)) for each in [(2, 5, 0, 4), (0, 5, 2, 5), (3, 20, 37, 70), (2, 1, 9, 40)]]
    assert "mma contraction" in launches(check(lambda a, b: ops.einsum(equation, a, b), *types, sizes=sizes))


@pytest.mark.parametrize(("dtype", "result"), [("f16", None), ("i8", I32)])
def test_convolution(dtype, result, check):
    def layer(x):
        w = weights(24, 5, 3, 3, dtype=x.dtype.numpy)
        return ops.conv(x, w, pads=[(1, 1), (2, 0)], strides=[2, 1], dilations=[1, 2], groups=2, dtype=result)

    assert launches(check(layer, f"{dtype}[2,10,13,9]")) == ["mma contraction"]


def test_f32_uses_tensor_cores_only_when_fast(gpu):
    model = Built(lambda x: ops.matmul(x, weights(50, 40)), ["f32[30,50]"])
    exact, fast = (planish.compile(model, target="cuda", precision=mode) for mode in ("default", "fast"))
    assert (launches(exact), launches(fast)) == (["contraction"], ["mma contraction"])
    feeds = random_feeds(exact, {})
    want, got = exact(**feeds), fast(**feeds)
    assert 1e-5 < np.abs(got - want).max() / np.abs(want).max() < 2e-3


def test_widened_halves_need_no_tf32(check):
    program = check(lambda a, b: ops.matmul(ops.cast(a, F32), ops.cast(b, F32)), "f16[20,40]", "f16[40,24]")
    assert launches(program) == ["mma contraction"]


def attention(q, k, v, keep):
    scores = ops.where(keep, ops.matmul(q, ops.transpose(k, (0, 1, 3, 2))) * 0.25, -np.inf)
    return ops.matmul(ops.softmax(scores), v)


@pytest.mark.parametrize(("dtype", "features"), [("f16", 13), ("f16", "F"), ("bf16", 32)])
def test_attention(dtype, features, check):
    types = f"{dtype}[B,2,Q,40]", f"{dtype}[B,2,K,40]", f"{dtype}[B,2,K,{features}]", "bool[1,1,Q,K]"
    sizes = [{"B": b, "Q": q, "K": k, "F": 70} for b, q, k in [(1, 1, 1), (2, 3, 0), (2, 17, 2), (1, 70, 100)]]
    assert launches(check(attention, *types, sizes=sizes)) == ["mma attention"]


def test_attention_in_tf32(gpu):
    model = Built(attention, ["f32[1,2,70,20]", "f32[1,2,45,20]", "f32[1,2,45,24]", "bool[1,1,70,45]"])
    program = planish.compile(model, target="cuda", precision="fast")
    assert launches(program) == ["mma attention"]
    feeds = random_feeds(program, {})
    graphs.assert_close(program(**feeds), planish.compile(model, target="reference")(**feeds), 2e-3)


def check_a_product():
    graphs.check(lambda x: ops.matmul(x, weights(96, 64, dtype=np.float16)), "f16[64,96]", target="cuda")


@pytest.mark.parametrize("field", ["left_blocks", "right_blocks", "sums"])
def test_the_model_catches_a_wrong_fragment_layout(field, model, monkeypatch):
    check_a_product()
    half = instructions.INSTRUCTIONS[0]
    first, second, *rest = getattr(half, field)
    monkeypatch.setattr(instructions, "INSTRUCTIONS", (replace(half, **{field: (second, first, *rest)}),))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_a_product()


@pytest.mark.parametrize("missing", [0, 1, 2])
def test_the_model_catches_each_missing_barrier(missing, model, monkeypatch):
    barrier, serials = GpuBuilder.barrier, count()
    monkeypatch.setattr(GpuBuilder, "barrier", lambda b, **kind: next(serials) == missing or barrier(b, **kind))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_a_product()
