"""The standard's Attention, and the update of its cache."""

import math

import onnx

from planish import operators as ops
from planish.base.dtypes import BOOL, F64, DType
from planish.base.errors import ModelError
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import attention
from planish.symbolic import Size


def _by_head(node: OnnxNode, x: Value, attribute: str) -> Value:
    return x if x.rank == 4 else attention.split_heads(x, node[attribute])


@converter("Attention")
def standard_attention(
    node: OnnxNode,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
) -> list[Value]:
    """Gives the result, the cache, and the scores at the stage that `qk_matmul_output_mode` names."""
    if (past_key is None) != (past_value is None):
        raise ModelError("it needs both the past keys and the past values, or neither")
    q = _by_head(node, query, "q_num_heads")
    k = _by_head(node, key, "kv_num_heads")
    v = _by_head(node, value, "kv_num_heads")
    if past_key is not None and past_value is not None:
        k = ops.concat([past_key, k], 2)
        v = ops.concat([past_value, v], 2)
    batch, heads, queries, depth = q.shape
    shared, keys = k.shape[1:3]
    k = ops.match_shape(k, (batch, shared, keys, depth), "the keys")
    v = ops.match_shape(v, (batch, shared, keys, v.shape[3]), "the values")
    wide = F64 if node.get("softmax_precision") == onnx.TensorProto.DOUBLE else q.dtype.compute

    first: Value | Size = 0
    if key_counts is not None:
        key_counts = ops.reshape(key_counts, (batch, 1, 1, 1))
        first = key_counts - queries
    if past_key is not None:
        first = past_key.shape[2]
    behind = _window_size(node, "left_window_size")
    visible = attention.visible_keys(
        attention.query_positions(queries, first),
        keys,
        behind=behind,
        ahead=0 if node["is_causal"] else _window_size(node, "right_window_size"),
        key_counts=key_counts,
    )
    bias = _bias(visible, None if mask is None else _over_all_keys(mask, keys), wide)

    scores = attention.scores_of(ops.cast(q, wide), attention.repeat_heads(ops.cast(k, wide), heads), node.get("scale"))
    capped = attention.soft_cap(scores, node.get("softcap", 0))
    masked = attention.apply_mask(capped, bias)
    weights = ops.softmax(masked)
    y = ops.matmul(weights, attention.repeat_heads(ops.cast(v, wide), heads))
    if bias is not None and (mask is not None or key_counts is not None or behind is not None):
        y = attention.zero_where_blind(y, bias)
        weights = attention.zero_where_blind(weights, bias)
    y = ops.reshape(ops.cast(y, q.dtype), (batch, heads, queries, v.shape[3]))

    stages = (scores, capped, masked, weights)
    if node["qk_matmul_output_mode"] not in range(len(stages)):
        raise ModelError(f"the attribute 'qk_matmul_output_mode' must lie between 0 and {len(stages) - 1}")
    shown = ops.reshape(ops.cast(stages[node["qk_matmul_output_mode"]], q.dtype), (batch, heads, queries, keys))
    return [attention.join_heads(y) if query.rank == 3 else y, k, v, shown]


def _window_size(node: OnnxNode, name: str) -> int | None:
    size = node.get(name, -1)
    return size if size >= 0 else None


def _over_all_keys(mask: Value, keys: Size) -> Value:
    """A mask that ends early hides the keys beyond it."""
    missing = keys - mask.shape[-1]
    ops.require(missing, "the mask covers {} keys, but there are {}", mask.shape[-1], keys)
    if mask.dtype.is_integer:
        mask = ops.cast(mask, F64)
    nothing = (0,) * mask.rank
    return ops.pad(mask, nothing, (*nothing[1:], missing), False if mask.dtype is BOOL else -math.inf)


def _bias(visible: Value | None, mask: Value | None, dtype: DType) -> Value | None:
    """The standard adds every mask to the scores, a boolean one as 0 and -inf."""
    if mask is not None and mask.dtype is not BOOL:
        return attention.apply_mask(ops.cast(mask, dtype), visible)
    if mask is not None:
        visible = attention.both(visible, mask)
    return None if visible is None else attention.apply_mask(ops.constant(0, dtype), visible)


@converter("TensorScatter")
def tensor_scatter(node: OnnxNode, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = ops.normalise_axis(node["axis"], cache.rank)
    if axis == 0 or update.rank != cache.rank:
        raise ModelError(f"cannot write {update.type} into {cache.type} along axis {axis}")
    room = cache.shape[axis]
    count = update.shape[axis]
    update = ops.match_shape(update, ops.replaced(cache.shape, axis, count), "the update")
    ops.require(room - count, "{} elements do not fit in a cache of {}", count, room)
    leading = []
    for d, extent in enumerate(update.shape[: axis + 1]):
        leading.append(ops.reshape(ops.iota(extent), ops.replaced((1,) * (axis + 1), d, extent)))
    if starts is not None:
        leading[-1] += ops.reshape(ops.match_shape(starts, cache.shape[:1], "the write indices"), leading[0].shape)
    if node.choice("mode", "linear", "circular") == "circular":
        leading[-1] = ops.modulo(leading[-1], room)
    return ops.scatter(cache, leading, update)
