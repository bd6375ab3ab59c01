"""Ops at symbolic sizes and at the edges of their ranges, which ONNX's own node tests leave out."""

import numpy as np
import pytest
from support.graphs import assert_close
from support.onnx_peer import agree, drawn, fed, given, one_node
from support.onnx_text import launch_count, matches_peer, normal, parse

import planish

LENGTHS = ({"T": 7}, {"T": 1}, {"T": 38})
IMAGES = ({"H": 7, "W": 8}, {"H": 5, "W": 21})
EXTREMES = np.float32([-np.inf, -1e30, -100, -20, -1e-10, 0, 1e-10, 20, 100, 1e30, np.inf, np.nan])


@pytest.mark.parametrize(
    ("op", "meaning"),
    [
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
        ("HardSigmoid", lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
        ("LeakyRelu", lambda x: np.where(x < 0, x * 0.01, x)),
    ],
)
def test_activations_at_extremes(op, meaning):
    with np.errstate(all="ignore"):
        want = meaning(EXTREMES.astype(np.float64))
    np.testing.assert_allclose(planish.compile(one_node(op, fed("T")))(EXTREMES), want, 1e-5, 1e-37)


def test_log_sum_exp_of_infinities():
    x = np.float32([[1e4, 1e4], [-np.inf, -np.inf], [np.inf, 0], [-1e4, -np.inf], [np.nan, 0]])
    got = planish.compile(one_node("ReduceLogSumExp", fed(5, 2), [1], keepdims=0))(x)
    np.testing.assert_allclose(got, [1e4 + np.log(2), -np.inf, np.inf, -1e4, np.nan], 1e-6)


@pytest.mark.parametrize("op", ["ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceMean"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_reductions(op, dtype):
    agree(op, given((normal(3, 19) * 50).astype(dtype)), [1])


def test_half_floats_are_squared_and_summed_widely():
    x = np.full((1, 4096), 300, np.float16)
    assert planish.compile(one_node("ReduceL2", fed(1, 4096, dtype=np.float16)))(x) == 19200


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 0), (1, 1)])
def test_cumsum(exclusive, reverse):
    agree("CumSum", fed(2, "T"), np.int64(-1), exclusive=exclusive, reverse=reverse, sizes=(*LENGTHS, {"T": 0}))


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_ties_in_order(largest):
    agree("TopK", given(np.round(normal(33, 3))), given(np.array([9])), axis=0, largest=largest, outputs=2)


@pytest.mark.parametrize("reduction", ["none", "mul", "max", "min"])
def test_scatters_with_negative_and_repeated_indices(reduction):
    indices = np.array([[0, -1], [2, 1]] if reduction == "none" else [[0, -1], [0, 2]], np.int32)
    agree("ScatterElements", fed(3, 4), given(indices), fed(2, 2), reduction=reduction)
    agree("ScatterND", fed(3, 4), given(indices.astype(np.int64)[:, 1:]), fed(2, 4), reduction=reduction)


def test_gather_nd_with_batch_axes():
    agree("GatherND", fed(2, 3, 4, 5), given(np.array([[[0, -1], [2, 1]], [[-3, 0], [1, 3]]])), batch_dims=1)


@pytest.mark.parametrize("attributes", [{}, {"axis": 0}, {"axis": 1, "sorted": 0}])
def test_unique(attributes):
    agree("Unique", given(np.random.default_rng(0).integers(0, 2, (9, 4)).astype(np.float32)), outputs=4, **attributes)


def test_compress_one_hot_and_reverse_sequence():
    agree("Compress", fed(2, "T"), given(np.array([True, False, True])), axis=1, sizes=({"T": 3}, {"T": 5}))
    agree("OneHot", given(np.array([[0, -1], [7, -9]])), given(np.array(4)), np.float32([2, 5]), axis=1)
    agree("ReverseSequence", fed(5, 2, 3), given(np.array([3, 5])))


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_gives_the_first_of_equal_maxima(storage_order):
    attributes = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 2], "storage_order": storage_order}
    agree("MaxPool", given(-np.abs(np.round(normal(2, 3, 6, 7)))), outputs=2, **attributes)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    "attributes", [{"auto_pad": "SAME_LOWER"}, {"auto_pad": "VALID"}, {"pads": [1, 0, 0, 2], "ceil_mode": 1}]
)
def test_pools_at_symbolic_sizes(op, attributes):
    agree(op, fed(1, 2, "H", "W"), kernel_shape=[2, 3], strides=[2, 2], sizes=IMAGES, **attributes)


def test_normalisations_at_symbolic_sizes():
    agree("GroupNormalization", fed(2, 6, "T"), drawn(6), drawn(6) + 1, num_groups=3, sizes=LENGTHS)
    agree("LRN", fed(1, 5, "H", "W"), size=3, alpha=0.5, sizes=IMAGES)
    agree("LpNormalization", fed("T", 5), sizes=LENGTHS)
    agree("Hardmax", fed(2, "T", 3), opset=11, sizes=LENGTHS)
    assert planish.compile(one_node("Hardmax", fed(2, "T")))(np.zeros((2, 0), np.float32)).shape == (2, 0)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "align_corners"), [("linear", 0), ("nearest", 1), ("cubic", 0)])
def test_grid_sample_far_outside_the_image(mode, padding_mode, align_corners):
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    agree("GridSample", fed(2, 3, "H", "W"), given(normal(2, 4, 5, 2) * 2), sizes=IMAGES, **attributes)


def test_regions_of_interest():
    boxes = np.float32([[0, 0, 7.5, 6], [2.2, 1, 3, 1.5], [-3, 4, 12, 9]])
    for mode in ("avg", "max"):
        operands = fed(2, 3, 7, 8), given(boxes), given(np.array([1, 0, 1]))
        agree("RoiAlign", *operands, output_height=2, output_width=3, spatial_scale=0.9, mode=mode)
    regions = np.concatenate([np.float32([[1], [0], [1]]), boxes], 1)
    agree("MaxRoiPool", fed(2, 3, 7, 8), given(regions), pooled_shape=[2, 3])


def test_non_max_suppression_of_many_boxes():
    model = parse(
        "(float[2,N,4] b, float[2,3,N] s, int64[1] most) => (int64[?,3] y)",
        "y = NonMaxSuppression(b, s, most, overlap, least)",
        overlap=[0.2],
        least=[0.1],
    )
    matches_peer(model, *((normal(2, n, 4), normal(2, 3, n), [most]) for n, most in [(40, 5), (40, 2**62), (3, 0)]))


def test_determinants_need_pivots():
    x = normal(3, 5, 5)
    x[0, 0, 0], x[1, :, 2] = 0, 0
    agree("Det", given(x))


@pytest.mark.parametrize("heads", [4, 2])
def test_attention_with_a_growing_cache_is_fused(heads):
    model = parse(
        f"(float[1,T,64] q, float[1,T,{16 * heads}] k, float[1,{heads},P,16] past) => (float[] y, float[] present)",
        f'y, present, v = Attention<q_num_heads = 4, kv_num_heads = {heads}, is_causal = 1>(q, k, k, "", past, past)',
        opset=23,
    )
    calls = [(normal(1, t, 64), normal(1, t, 16 * heads), normal(1, heads, p, 16)) for t, p in [(9, 0), (1, 9), (3, 5)]]
    program = matches_peer(model, *calls)
    assert launch_count(program) <= 4
    assert any("attention" in decision["choice"].lower() for decision in program.report.to_dict()["decisions"])


def test_attention_gives_zeros_for_a_query_that_sees_nothing():
    mask, x = np.array([[False] * 3, [True, False, False], [False, True, False]]), normal(1, 2, 3, 4)
    got = planish.compile(one_node("Attention", *[fed(1, 2, 3, 4)] * 3, given(mask), opset=23))(x, x, x, mask)
    assert_close(got, np.concatenate([0 * x[:, :, :1], x[:, :, :2]], 2))


def test_an_entry_is_refused():
    with pytest.raises(planish.PlanishError, match="no entry 'f'"):
        planish.compile(one_node("Relu", fed(3)), entry="f")
