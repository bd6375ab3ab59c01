"""onnxruntime's own ops against onnxruntime, over their attributes and optional inputs.

These test the converters, so they run on the interpreter. tests/operators/library compiles one case of each.
"""

import itertools
import re

import numpy as np
import onnx
import pytest
from support import needs
from support.graphs import assert_close
from support.onnx_peer import agree, drawn, fed, feeds_of, given, one_node, session

import planish
from planish.frontends.onnx.microsoft import MICROSOFT, microsoft_schema
from planish.frontends.onnx.registry import CONVERTERS

u8, i8, i32, f32 = np.uint8, np.int8, np.int32, np.float32
LOWEST = float(np.finfo(f32).min)
OPS = sorted(key for key in CONVERTERS if not onnx.defs.has(key[1], key[0]))


def same(op, *operands, **attributes):
    agree(f"{MICROSOFT}.{op}", *operands, target="reference", **attributes)


def same_levels(op, *operands, **attributes):
    """A value halfway between two levels may go to either."""
    model = one_node(f"{MICROSOFT}.{op}", *operands, **attributes)
    feeds = feeds_of(operands, {})
    got, (want,) = planish.compile(model, target="reference")(**feeds), session(model).run(None, feeds)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert np.abs(got.astype(int) - want).max() <= 1
    assert np.sum(got != want) <= 1 + got.size // 20
    assert len(np.unique(want)) > 1


def refusal(op, *operands, **attributes):
    with pytest.raises(planish.PlanishError) as raised:
        planish.compile(one_node(f"{MICROSOFT}.{op}", *operands, **attributes), target="reference")
    return str(raised.value)


def with_attributes(model, attributes):
    """For an attribute whose name `one_node` takes for itself."""
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
    return model


def combinations(**choices):
    """Every way to pick from these. None leaves an attribute out."""
    for picked in itertools.product(*choices.values()):
        yield {name: value for name, value in zip(choices, picked) if value is not None}


def subsets(*operands):
    return itertools.product(*((None, operand) for operand in operands))


def small(*shape, dtype=i8):
    """Weights whose pairs of products fit in 16 bits: without VNNI, onnxruntime saturates those."""
    return drawn(*shape, dtype=dtype) // 2


def steps(*shape):
    return np.abs(drawn(*shape)) / 100 + f32(0.005)


@pytest.mark.parametrize(("domain", "op"), OPS)
def test_signatures_are_onnxruntime_s(domain, op):
    schemas = needs.module("onnxruntime").capi._pybind_state.get_all_operator_schema()
    versions = [schema for schema in schemas if (schema.domain, schema.name) == (domain, op)]
    theirs = max(versions, key=lambda schema: schema.since_version)
    ours = microsoft_schema(domain, op)
    assert (ours.max_input, ours.max_output) == (theirs.max_input, theirs.max_output)
    for own, their in zip(ours.inputs, theirs.inputs, strict=True):
        assert own.option.name in (their.option.name, "Optional")
        assert {type for type in their.types if not re.search("int4|float[48]", type)} <= own.types
    assert ours.attributes.keys() == theirs.attributes.keys()
    for name, their in theirs.attributes.items():
        own, default = ours.attributes[name], onnx.AttributeProto.FromString(their._default_value)
        has_no_default = op in ("ParametricSoftplus", "ScaledTanh")  # onnxruntime's kernels insist, not its schemas
        assert (own.type.name, own.required) == (their.type.name, their.required or has_no_default)
        if default.type:
            assert onnx.helper.get_attribute_value(own.default_value) == onnx.helper.get_attribute_value(default)


@pytest.mark.parametrize(("domain", "op"), OPS)
def test_an_unknown_attribute_is_refused_by_name(domain, op):
    schema = microsoft_schema(domain, op)
    required = {name: [1] if a.type.name == "INTS" else 1 for name, a in schema.attributes.items() if a.required}
    model = with_attributes(one_node(f"{domain}.{op}", *[fed(2)] * schema.min_input, approximate="tanh"), required)
    with pytest.raises(planish.PlanishError, match="no attribute 'approximate'"):
        planish.compile(model, target="reference")


def test_activations():
    same("Gelu", fed(3, 20))
    same("FastGelu", fed(3, 20))
    for attributes in combinations(alpha=[None, 1.0, -0.5, 0.0]):
        same("QuickGelu", fed(3, 20), **attributes)


@pytest.mark.parametrize("rank", [3, 4])
def test_fused_matmul(rank):
    for attributes in combinations(transA=[0, 1], transB=[0, 1], transBatchA=[0, 1], transBatchB=[0, 1]):
        same("FusedMatMul", fed(*[3] * rank), drawn(*[3] * rank), alpha=-0.3, **attributes)


def test_fused_matmul_of_vectors():
    for attributes in combinations(transA=[0, 1], transB=[0, 1], alpha=[None, 0.0]):
        same("FusedMatMul", fed(4), fed(2, 4, 4), **attributes)
        same("TransposeMatMul", fed(2, 4, 4), fed(2, 4, 4), **attributes)
    same("FusedMatMul", fed(2, 4, 4), fed(4), transB=1)
    # onnxruntime forgets transA beside a vector, against its own definition.
    a, b = drawn(2, 3, 4), drawn(3)
    program = planish.compile(one_node(f"{MICROSOFT}.FusedMatMul", given(a), b, transA=1), target="reference")
    np.testing.assert_allclose(program(a), a.swapaxes(1, 2) @ b, atol=1e-6)


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
def test_skip_normalisation(skip):
    operands = fed(2, 3, 8), fed(*skip), drawn(8)
    for (shift, bias), epsilon in itertools.product(subsets(fed(8), fed(8)), [{}, {"epsilon": 0.5}]):
        same("SkipLayerNormalization", *operands, shift, bias, outputs=4, **epsilon)
        same("SkipSimplifiedLayerNormalization", *operands, bias, outputs=4, **epsilon)


def test_simplified_normalisation():
    for axis, epsilon in itertools.product([-1, 1], [{}, {"epsilon": 0.5}]):
        scale = fed(*(2, 3, 8)[axis:])
        agree("SimplifiedLayerNormalization", fed(2, 3, 8), scale, axis=axis, outputs=2, target="reference", **epsilon)


def test_embedding():
    ids, mask = given(i32([[3, 1, 4], [1, 5, 0]])), given(i32([[1, 0, 1], [1, 2, 0]]))
    places = [None, given(i32([[4, 0, 2]])), given(i32([[4, 0, 2], [1, 1, 3]]))]
    for (segments, masked), positions in itertools.product(subsets(given(i32([[0, 1, 1]] * 2)), mask), places):
        tables = drawn(6, 8), drawn(5, 8), segments and drawn(2, 8)
        operands = ids, segments, *tables, drawn(8), fed(8), masked, positions
        same("EmbedLayerNormalization", *operands, epsilon=0.1, mask_index_type=1, outputs=3)
    tables = drawn(6, 8), drawn(5, 8), drawn(2, 8)
    assert "or neither" in refusal("EmbedLayerNormalization", ids, None, *tables, drawn(8), drawn(8))


def masks(queries, keys, *, starts):
    """For a batch of two. Each hides every key from some query."""
    by_query = np.arange(2 * queries * keys).reshape(2, queries, keys) % 3
    by_query[0, 0] = 0
    found = [[keys - 1, 0], [[0] * keys, [0, *[1] * (keys - 1)]], by_query] + [[keys, keys - 1, 2, 1]] * starts
    return [None, *(given(i32(mask)) for mask in found)]


# Beside the default filler of -10000, f32 keeps three digits of a score.
ATTENDING = [
    {"tolerance": 2e-3},
    {"tolerance": 2e-3, "unidirectional": 1},
    {"unidirectional": 1, "mask_filter_value": -2.0, "scale": 0.7},
    {"unidirectional": 1, "mask_filter_value": LOWEST},
]


@pytest.mark.parametrize("attributes", ATTENDING)
@pytest.mark.parametrize(("queries", "past"), [(3, 0), (3, 2), (1, 3)])
def test_attention(queries, past, attributes):
    keys = past + queries
    cache = fed(2, 2, 2, past, 4) if past else None
    score_biases = [None] if past else [None, fed(1, 2, queries, keys)]  # onnxruntime takes no bias with a cache
    for mask, score_bias in itertools.product(masks(queries, keys, starts=True), score_biases):
        operands = fed(2, queries, 6), drawn(6, 24, scale=0.5), drawn(24), mask, cache, score_bias
        same("Attention", *operands, num_heads=2, outputs=2, **attributes)


def test_attention_with_other_widths_and_a_dummy_mask():
    same("Attention", fed(2, 3, 6), drawn(6, 20), drawn(20), num_heads=2, qkv_hidden_sizes=[8, 8, 4])
    same("Attention", fed(2, 3, 6), drawn(6, 24), drawn(24), given(i32([[0]])), num_heads=2)


@pytest.mark.parametrize("attributes", ATTENDING)
@pytest.mark.parametrize(("queries", "fresh", "past"), [(3, 5, 0), (5, 3, 0), (1, 4, 0), (2, 4, 2), (3, 3, 2)])
def test_multi_head_attention(queries, fresh, past, attributes):
    keys = past + fresh
    cache = [fed(2, 2, past, 4)] * 2 if past else []
    for mask, score_bias in itertools.product(masks(queries, keys, starts=False), [None, fed(2, 1, queries, keys)]):
        operands = fed(2, queries, 8), fed(2, fresh, 8), fed(2, fresh, 8), drawn(24), mask, score_bias, *cache
        same("MultiHeadAttention", *operands, num_heads=2, outputs=3, **attributes)


def test_multi_head_attention_on_keys_that_are_split_already():
    for bias, causal in itertools.product([None, drawn(24)], [0, 1]):
        operands = fed(2, 3, 8), fed(2, 2, 5, 4), fed(2, 2, 5, 4), bias
        same("MultiHeadAttention", *operands, num_heads=2, unidirectional=causal, outputs=3)


@pytest.mark.parametrize("attributes", ATTENDING)
def test_quantised_attention(attributes):
    for shape, (x_zero, past) in itertools.product([(), (24,)], subsets(u8(120), fed(2, 2, 2, 2, 4))):
        x, weights = fed(2, 3, 6, dtype=u8), small(6, 24)
        zeros = x_zero, x_zero and small(*shape) // 8
        operands = x, weights, drawn(24), f32(0.005), steps(*shape), given(i32([3, 2])), *zeros, past
        same("QAttention", *operands, num_heads=2, outputs=2, **attributes)


def test_what_attention_lacks_is_refused():
    x, projection, cache = fed(1, 3, 8), (drawn(8, 24), drawn(24)), fed(1, 2, 2, 4)
    for name in ("do_rotary", "past_present_share_buffer"):
        assert f"{name}=1 is not supported" in refusal("Attention", x, *projection, num_heads=2, **{name: 1})
    assert "must be 0 or 1" in refusal("Attention", x, *projection, num_heads=2, unidirectional=2)
    assert "rank 4" in refusal("Attention", x, *projection, fed(1, 1, 3, 3, dtype=i32), num_heads=2)
    assert "5 numbers" in refusal("MultiHeadAttention", x, x, x, None, fed(5, dtype=i32), num_heads=2)
    for past, outputs in [((cache,), 3), ((cache, cache), 1)]:
        operands = x, x, x, None, None, None, *past
        assert "a cache needs" in refusal("MultiHeadAttention", *operands, num_heads=2, outputs=outputs)


@pytest.mark.parametrize("dtype", [u8, i8, np.uint16, np.int16])
def test_quantising_and_restoring(dtype):
    for shape, axis in [((), {}), ((3,), {}), ((3,), {"axis": 0}), ((3,), {"axis": -1})]:
        for zero in (None, small(*shape, dtype=dtype)):
            same("QuantizeLinear", fed(3, 3, 3), steps(*shape), zero, **axis)
            same("DequantizeLinear", fed(3, 3, 3, dtype=dtype), steps(*shape), zero, **axis)


def test_integer_products_that_end_in_floats():
    a, b = fed(2, 4, 8, dtype=u8), small(8, 4)
    shapes = [(), (1,), (4,), (1, 4), (4, 1), (2, 4, 1)]
    for left, right in itertools.product(shapes, shapes):
        same("MatMulIntegerToFloat", a, b, steps(*left), steps(*right) * 2, u8(9), small(4))
    for left, right in [((), ()), ((), (4,)), ((4,), (1,))]:
        for optional in subsets(u8(9), i8(-3), fed(4)):
            same("MatMulIntegerToFloat", a, b, steps(*left), steps(*right), *optional)
    for shape in [(), (4,)]:
        for optional in subsets(small(*shape), fed(4)):
            same("DynamicQuantizeMatMul", fed(2, 4, 8), b, steps(*shape), *optional)
    for left, right in [((4, 1), ()), ((4,), (4,))]:
        assert "a bias" in refusal("MatMulIntegerToFloat", a, b, steps(*left), steps(*right), None, None, fed(4))
    assert "a_zero_point has 4" in refusal("MatMulIntegerToFloat", a, b, f32(1), f32(1), drawn(4, dtype=u8))


@pytest.mark.parametrize("dtype", [u8, i8])
def test_gemm(dtype):
    left = fed(5, 5, dtype=dtype), f32(0.02), dtype(20)
    biases = [None, *(i32(drawn(*shape) * 900) for shape in [(), (5,), (5, 1), (5, 5)])]
    for shape, bias in itertools.product([(), (5,)], biases):
        operands = *left, small(5, 5), steps(*shape), small(*shape), bias
        same("QGemm", *operands)
        same("QGemm", *operands, f32(0.2), alpha=0.7, transA=1)
        same_levels("QGemm", *operands, f32(0.2), dtype(30), alpha=0.7, transB=1)
    assert "no y_scale" in refusal("QGemm", *operands, None, dtype(30))


@pytest.mark.parametrize("dtype", [u8, i8])
def test_elementwise_ops_on_levels(dtype):
    x, other = (fed(4, 5, 6, dtype=dtype), f32(0.0213)), (fed(5, 1, dtype=dtype), f32(0.0171))
    for x_zero, y_zero in subsets(dtype(31), dtype(17)):
        for op in ("QLinearAdd", "QLinearMul"):
            same_levels(op, *x, dtype(31), *other, dtype(3), f32(0.0517), *[y_zero] * bool(y_zero))
        same_levels("QLinearSigmoid", *x, x_zero, f32(0.0093), y_zero)
        for attributes in combinations(alpha=[None, 0.3]):
            same_levels("QLinearLeakyRelu", *x, x_zero, f32(0.0137), y_zero, **attributes)
    zero, result = dtype(31), (f32(0.0517), dtype(17))
    same_levels("QLinearWhere", given(drawn(6) > 0), *x, zero, *other, dtype(3), *result)
    for axis in (0, -1):
        same_levels("QLinearConcat", *result, *x, zero, x[0], *result, axis=axis)
    for attributes in combinations(opset=[11, 13], axis=[None, 1, -3]):
        model = one_node(f"{MICROSOFT}.QLinearSoftmax", *x, zero, f32(1 / 256), dtype(np.iinfo(dtype).min))
        with_attributes(model, attributes)
        feeds = feeds_of(x, {})
        (want,) = session(model).run(None, feeds)
        np.testing.assert_allclose(planish.compile(model, target="reference")(**feeds), want.astype(int), atol=1)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pools_of_levels(rank, channels_last):
    operands = fed(2, *[6] * (rank + 1), dtype=u8), f32(0.0213), u8(31), f32(0.0237), u8(17)
    same_levels("QLinearGlobalAveragePool", *operands, channels_last=channels_last)
    paddings = [{}, {"pads": [1] * rank + [0] * rank}, {"pads": [2] * 2 * rank}]
    paddings += [{"auto_pad": mode} for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")]
    for attributes in combinations(strides=[None, [2] * rank, [3] * rank], ceil_mode=[0, 1], count_include_pad=[0, 1]):
        for padding in paddings:
            window = {"kernel_shape": [3] * rank, "channels_last": channels_last}
            same_levels("QLinearAveragePool", *operands, **window, **padding, **attributes)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_of_few_bits(bits):
    layout = {"K": 80, "N": 6, "bits": bits, "block_size": 32}
    operands = fed(2, 3, 80), drawn(6, 3, 4 * bits, dtype=u8), drawn(6, 3)
    packed_zeros = drawn(6, -(-3 * bits // 8), dtype=u8)
    for zeros, bias in subsets(packed_zeros, fed(6)):
        same("MatMulNBits", *operands, zeros, None, bias, accuracy_level=1, **layout)
    if bits == 4:  # onnxruntime has these for no other width
        groups = i32(np.arange(80) * 7 % 3)
        unpacked_zeros = f32(np.stack([packed_zeros & 15, packed_zeros >> 4], -1).reshape(6, 4)[:, :3])
        for zeros in (None, unpacked_zeros):
            same("MatMulNBits", *operands, zeros, groups, **layout)
        # Beside groups it drops packed zero points, against its own definition. So it gets them as floats.
        ours, theirs = (
            one_node(f"{MICROSOFT}.MatMulNBits", *operands, zeros, groups, **layout)
            for zeros in (packed_zeros, unpacked_zeros)
        )
        feeds = feeds_of(operands, {})
        assert_close(planish.compile(ours, target="reference")(**feeds), session(theirs).run(None, feeds)[0], 2e-5)
    for bias in (None, fed(6)):
        same("MatMulNBits", operands[0], drawn(0, 3, 4 * bits, dtype=u8), operands[2], None, None, bias, **layout)
    assert "weight_prepacked=1" in refusal("MatMulNBits", *operands, weight_prepacked=1, **layout)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    "attributes",
    [{}, {"clip": 0.4}, {"input_forget": 1}, {"activations": ["HardSigmoid", "Softsign", "Tanh"]}],
    ids=str,
)
def test_quantised_lstm(direction, attributes):
    """onnxruntime rounds the input and the state to bytes at each step. We do not, so the two lie that far apart."""
    count = 2 if direction == "bidirectional" else 1
    if "activations" in attributes:
        parameters = {"activation_alpha": [0.3] * count, "activation_beta": [0.4] * count}
        attributes = {"activations": attributes["activations"] * count, **parameters}
    state = fed(count, 2, 4)
    given_too = fed(count, 32), given(i32([3, 2])), state, state, fed(count, 12)
    for optional, shape in [([None] * 5, (count,)), (given_too, (count, 16))]:
        weights = fed(3, 2, 5), small(count, 5, 16), small(count, 4, 16)
        operands = *weights, *optional, *(steps(*shape) / 2, np.zeros(shape, i8)) * 2
        layer = {"direction": direction, "hidden_size": 4, **attributes}
        same("DynamicQuantizeLSTM", *operands, outputs=3, tolerance=0.02, **layer)
