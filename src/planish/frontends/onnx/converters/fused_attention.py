"""onnxruntime's attention ops. Where its documents are silent, they follow its kernels for the CPU."""

from planish import operators as ops
from planish.base.dtypes import F32
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.microsoft import MICROSOFT
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import attention
from planish.operators.library.quantised import integer_matmul
from planish.operators.primitives.quantisation import dequantise
from planish.symbolic import Size

_LOWEST = -3.4028234663852886e38  # of f32


def _visible(mask: Value, batch: Size, keys: Size) -> Value:
    """A mask by ends, by ends and starts, by key, or by query and key, to broadcast over the scores."""
    if mask.rank in (2, 3):
        return ops.unsqueeze(mask > 0, (1, 2) if mask.rank == 2 else 1)
    if mask.rank != 1:
        raise UnsupportedError(f"a mask of rank {mask.rank} is not supported")
    place = ops.cast(ops.iota(keys), mask.dtype)
    limits = ops.reshape(mask, (mask.size, 1, 1, 1))
    ops.require_equal((mask.size - batch) * (mask.size - 2 * batch), 0, "the mask has {} numbers", mask.size)
    starts = ops.reindex(limits, (batch, 1, 1, 1), lambda b, *rest: (b + batch, *rest), 0)
    return (place < ops.window(limits, (0, 0, 0, 0), (batch, 1, 1, 1))) & (place >= starts)


def _not_ahead(scores: Value, past: Size) -> Value:
    """The first query stands at the first key after the past. The last sees every key, even if there are more."""
    queries, keys = scores.shape[2:]
    visible = attention.causal_mask(scores, past)
    if past + queries == keys:
        return visible
    return visible | ops.equal(attention.query_positions(queries), ops.sizes(queries - 1))


def _attend(
    node: OnnxNode, query: Value, key: Value, value: Value, past: Size, mask: Value | None, bias: Value | None
) -> Value:
    """The operands are [batch, heads, tokens, size]. The first `past` keys and values come from a cache."""
    batch, heads, _, size = query.shape
    keys = key.shape[2]
    key = ops.match_shape(key, (batch, heads, keys, size), "the keys")
    value = ops.match_shape(value, (batch, heads, keys, value.shape[3]), "the values")
    scores = attention.scores_of(ops.widen(query), ops.widen(key), node["scale"] or None)
    scores = attention.apply_mask(scores, bias)
    filler = node["mask_filter_value"]
    penalty = None if mask is None else ops.where(_visible(mask, batch, keys), 0.0, ops.as_value(filler, F32))
    if not node.flag("unidirectional"):
        scores = attention.apply_mask(scores, penalty)
    elif bias is not None or (mask is not None and filler <= _LOWEST):
        # A key that lies ahead costs the lowest float and not -inf. That shows in a row whose other keys cost as much.
        scores += ops.where(_not_ahead(scores, past), penalty or 0.0, ops.as_value(_LOWEST, F32))
    else:
        scores = attention.apply_mask(scores, penalty)
        scores = attention.apply_mask(scores, _not_ahead(scores, past))
    mixed = ops.matmul(ops.softmax(scores), ops.widen(value))
    return ops.cast(attention.join_heads(mixed), query.dtype)


def _self_attend(
    node: OnnxNode, projected: Value, mask: Value | None, past: Value | None, bias: Value | None = None
) -> list[Value]:
    node.refuse("do_rotary", "past_present_share_buffer")
    widths = node.get("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3
    query, key, value = (attention.split_heads(part, node["num_heads"]) for part in ops.split(projected, -1, widths))
    if past:
        old_key, old_value = (ops.squeeze(part, 0) for part in ops.split(past, 0, (1, 1)))
        key = ops.concat([old_key, key], 2)
        value = ops.concat([old_value, value], 2)
    if mask and mask.shape[1:] == (1,):  # exporters pass such a mask where there is none
        mask = None
    present = [ops.stack([key, value], 0)] if node.output_count > 1 else []
    return [_attend(node, query, key, value, past.shape[3] if past else 0, mask, bias), *present]


@converter("Attention", domain=MICROSOFT)
def self_attention(
    node: OnnxNode,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    past_length: Value | None = None,
) -> list[Value]:
    """`past_length` means something only beside a shared buffer."""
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
    if x_zero is not None:
        x_zero = ops.reshape(x_zero, ())
    total = integer_matmul(x, weights, x_zero, weight_zero)
    scale = ops.widen(ops.reshape(x_scale, ())) * ops.widen(weight_scale)
    return _self_attend(node, dequantise(total, scale, dtype=bias.dtype) + bias, mask, past)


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
    if (past_key or past_value) and not (past_key and past_value and node.output_count == 3):
        raise ModelError("a cache needs the past keys and values as inputs, and the present ones as outputs")
    if query.rank != 3:
        raise ModelError(f"the query is {query.type}, but must have rank 3")
    parts = [query, key, value]
    if bias:  # keys and values of rank 4 come from a cache, and have had their bias
        widths = [query.shape[-1], query.shape[-1], bias.size - 2 * query.shape[-1]]
        parts = [x + own if x.rank == 3 else x for x, own in zip(parts, ops.split(bias, 0, widths))]
    query, key, value = (x if x.rank == 4 else attention.split_heads(x, node["num_heads"]) for x in parts)
    if past_key and past_value:
        key = ops.concat([past_key, key], 2)
        value = ops.concat([past_value, value], 2)
    if mask and mask.rank == 2:
        mask = ops.match_shape(mask, (query.shape[0], key.shape[2]), "the mask")
    return [_attend(node, query, key, value, past_key.shape[2] if past_key else 0, mask, score_bias), key, value]
