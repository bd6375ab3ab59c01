"""The fused ops that onnxruntime's optimisers leave in a model. They are spelt out, and fused again like any others."""

import math

from planish import operators as ops
from planish.base.dtypes import I32
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.quantised import dequantise, integer_matmul
from planish.symbolic import Size

MICROSOFT = "com.microsoft"


@converter("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(node: OnnxNode, x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(x + bias if bias else x, approximate=node.op_type == "FastGelu")


@converter("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: OnnxNode, x: Value) -> Value:
    return x * ops.elementwise("sigmoid", x * node.get("alpha", 1.702))


@converter("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(node: OnnxNode, a: Value, b: Value) -> Value:
    def turned(x: Value, side: str) -> Value:
        x = ops.move_axis(x, 0, -2) if node.get(f"transBatch{side}") else x
        return ops.move_axis(x, -1, -2) if node.get(f"trans{side}") and x.rank > 1 else x

    y = ops.matmul(turned(a, "A"), turned(b, "B"))
    return y if node.get("alpha", 1) == 1 else y * node["alpha"]


def _normalise(
    x: Value, scale: Value, bias: Value | None, epsilon: float, *, centre: bool, axis: int = -1
) -> list[Value]:
    """The result, the mean and the reciprocal of the deviation."""
    wide, axes = ops.widen(x), range(ops.normalise_axis(axis, x.rank), x.rank)
    mean = ops.mean(wide, axes, keepdims=True)
    centred = wide - mean if centre else wide
    inverse = ops.elementwise("rsqrt", ops.mean(centred * centred, axes, keepdims=True) + epsilon)
    if centre:
        return [ops.layer_norm(x, scale, bias, axes=axes, epsilon=epsilon), mean, inverse]
    y = wide * inverse * ops.cast(scale, wide.dtype)
    return [ops.cast(y + ops.cast(bias, y.dtype) if bias else y, scale.dtype), mean, inverse]


@converter("SimplifiedLayerNormalization")
def simplified_layer_norm(node: OnnxNode, x: Value, scale: Value) -> list[Value]:
    return _normalise(x, scale, None, node.get("epsilon", 1e-5), centre=False, axis=node.get("axis", -1))[::2]


@converter("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    node: OnnxNode, x: Value, skip: Value, scale: Value, shift: Value | None = None, bias: Value | None = None
) -> list[Value]:
    total = (x + bias if bias else x) + skip
    centre = node.op_type == "SkipLayerNormalization"
    return [*_normalise(total, scale, shift, node.get("epsilon", 1e-12), centre=centre), total]


@converter("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_norm(
    node: OnnxNode, x: Value, skip: Value, scale: Value, bias: Value | None = None
) -> list[Value]:
    return skip_layer_norm(node, x, skip, scale, None, bias)


@converter("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    node: OnnxNode,
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
) -> list[Value]:
    total = ops.gather(word_table, [ids])
    total += ops.gather(position_table, [positions]) if positions else ops.narrow(position_table, 0, 0, ids.shape[-1])
    if segments and segment_table:
        total += ops.gather(segment_table, [segments])
    lengths = ops.reduce("add", ops.cast(ops.equal(mask, 1), I32), 1) if mask else ops.full(ids.shape[:1], 0, I32)
    return [ops.layer_norm(total, scale, shift, epsilon=node.get("epsilon", 1e-12)), lengths, total]


def _heads(x: Value, count: int) -> Value:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    if x.rank != 3 or count < 1:
        raise ModelError(f"cannot divide {x.type} among {count} heads")
    return ops.transpose(ops.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), (0, 2, 1, 3))


def _visible(mask: Value, batch: Size, keys: Size) -> Value:
    """A mask by ends, by ends and starts, by key, or by query and key, to broadcast over the scores."""
    if mask.rank in (2, 3):
        return ops.unsqueeze(mask > 0, (1, 2) if mask.rank == 2 else 1)
    if mask.rank != 1:
        raise UnsupportedError(f"a mask of rank {mask.rank} is not supported")
    place, limits = ops.cast(ops.iota(keys), mask.dtype), ops.reshape(mask, (mask.size, 1, 1, 1))
    ops.require_equal((mask.size - batch) * (mask.size - 2 * batch), 0, "the mask has {} numbers", mask.size)
    starts = ops.reindex(limits, (batch, 1, 1, 1), lambda b, *rest: (b + batch, *rest), 0)
    return (place < ops.window(limits, (0, 0, 0, 0), (batch, 1, 1, 1))) & (place >= starts)


def _attend(node: OnnxNode, query: Value, key: Value, value: Value, mask: Value | None, bias: Value | None) -> Value:
    if node.get("do_rotary") or node.get("past_present_share_buffer"):
        raise UnsupportedError("do_rotary and past_present_share_buffer are not supported")
    (batch, heads, queries, size), keys = query.shape, key.shape[2]
    scale = node.get("scale") or 1 / math.sqrt(ops.static_size(size, "the size of a head"))
    scores = ops.matmul(ops.widen(query), ops.transpose(ops.widen(key), (0, 1, 3, 2))) * scale
    if bias:
        scores += ops.widen(bias)
    if mask:
        scores += ops.where(_visible(mask, batch, keys), 0.0, float(node.get("mask_filter_value", -10000)))
    if node.get("unidirectional"):
        scores = ops.where(ops.positions(scores, 3) <= ops.positions(scores, 2) + (keys - queries), scores, -math.inf)
    mixed = ops.transpose(ops.matmul(ops.softmax(scores), ops.widen(value)), (0, 2, 1, 3))
    return ops.cast(ops.reshape(mixed, (batch, queries, heads * value.shape[3])), query.dtype)


def _self_attend(
    node: OnnxNode, projected: Value, mask: Value | None, past: Value | None, bias: Value | None = None
) -> list[Value]:
    widths = node.get("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3
    query, key, value = (_heads(part, node["num_heads"]) for part in ops.split(projected, -1, widths))
    if past:
        key, value = (
            ops.concat([ops.squeeze(old, 0), new], 2) for old, new in zip(ops.split(past, 0, (1, 1)), (key, value))
        )
    present = [ops.stack([key, value], 0)] if node.output_count > 1 else []
    return [_attend(node, query, key, value, mask, bias), *present]


@converter("Attention", domain=MICROSOFT)
def attention(
    node: OnnxNode,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    past_length: Value | None = None,
) -> list[Value]:
    projected = ops.matmul(x, weights)
    return _self_attend(node, projected + bias if bias else projected, mask, past, score_bias)


@converter("QAttention", domain=MICROSOFT)
def quantised_attention(
    node: OnnxNode,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
) -> list[Value]:
    projected = dequantise(integer_matmul(x, weights, x_zero, weight_zero), x_scale * weight_scale)
    return _self_attend(node, projected + bias, mask, past)


@converter("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    node: OnnxNode,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *shared_cache: Value | None,
) -> list[Value]:
    if not key or not value or any(shared_cache) or node.output_count > 3:
        raise UnsupportedError("packed operands, a shared cache and the scores as a result are not supported")
    heads, parts = node["num_heads"], [query, key, value]
    if bias:
        widths = [query.shape[-1], query.shape[-1], bias.size - 2 * query.shape[-1]]
        parts = [x + own if x.rank == 3 else x for x, own in zip(parts, ops.split(bias, 0, widths))]
    query, key, value = (x if x.rank == 4 else _heads(x, heads) for x in parts)
    if past_key and past_value:
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
    return [_attend(node, query, key, value, mask, score_bias), key, value]
