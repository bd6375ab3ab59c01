"""The standard's Attention, and the update of its cache."""

import math

from planish import operators as ops
from planish.base.dtypes import BOOL, F64, I64
from planish.base.errors import ModelError
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.symbolic import Size


def _by_head(node: OnnxNode, x: Value, attribute: str) -> Value:
    if x.rank == 4:
        return x
    if x.rank != 3 or node[attribute] < 1:
        raise ModelError(f"cannot divide {x.type} into heads")
    heads = node[attribute]
    return ops.transpose(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


@converter("Attention")
def attention(
    node: OnnxNode,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
) -> list[Value]:
    """Written as a product, elementwise steps, a softmax and a product, which is what is later fused."""
    if (past_key is None) != (past_value is None):
        raise ModelError("it needs both the past keys and the past values, or neither")
    q, k, v = _by_head(node, query, "q_num_heads"), *(_by_head(node, x, "kv_num_heads") for x in (key, value))
    if past_key is not None and past_value is not None:
        k = ops.concat([past_key, k], 2)
        v = ops.concat([past_value, v], 2)
    batch, heads, queries, depth = q.shape
    shared, keys = k.shape[1:3]
    k = ops.match_shape(k, (batch, shared, keys, depth), "the keys")
    v = ops.match_shape(v, (batch, shared, keys, v.shape[3]), "the values")
    ops.require(-(heads % shared), "{} heads cannot share {} heads of keys", heads, shared)
    wide = F64 if node.get("softmax_precision") == 11 else q.dtype.compute

    def grouped(x: Value) -> Value:
        """Heads that share their keys get an axis of their own, along which the keys broadcast."""
        x = ops.with_rank(ops.cast(x, wide), 4)
        groups = (1, 1) if x.shape[1] == 1 else (shared, x.shape[1] // shared)
        return x if heads == shared else ops.reshape(x, (x.shape[0], *groups, *x.shape[2:]))

    products = ops.matmul(grouped(q), ops.move_axis(grouped(k), -1, -2))
    scale = node["scale"] if "scale" in node.attributes else 1 / ops.elementwise("sqrt", ops.as_value(depth, wide))
    stages = [products * scale]
    cap = node.get("softcap", 0)
    stages.append(ops.elementwise("tanh", stages[0] / cap) * cap if cap > 0 else stages[0])
    key_counts = None if key_counts is None else ops.reshape(key_counts, (batch, 1, 1, 1))
    offset = past_key.shape[2] if past_key is not None else 0 if key_counts is None else key_counts - queries
    bias = _bias(node, mask, queries, keys, ops.as_value(offset, I64), key_counts)
    stages.append(stages[1] if bias is None else stages[1] + grouped(bias))
    stages.append(ops.softmax(stages[2]))
    y = ops.matmul(stages[3], grouped(v))
    if bias is not None and (mask is not None or key_counts is not None or node.get("left_window_size", -1) >= 0):
        sees_nothing = ops.equal(ops.reduce("max", grouped(bias), -1, keepdims=True), -math.inf)
        y = ops.where(sees_nothing, 0, y)
        stages[3] = ops.where(sees_nothing, 0, stages[3])
    y = ops.reshape(ops.cast(y, q.dtype), (batch, heads, queries, v.shape[3]))
    if query.rank == 3:
        y = ops.reshape(ops.transpose(y, (0, 2, 1, 3)), (batch, queries, heads * v.shape[3]))
    if node["qk_matmul_output_mode"] not in range(len(stages)):
        raise ModelError(f"the attribute 'qk_matmul_output_mode' must lie between 0 and {len(stages) - 1}")
    shown = ops.cast(stages[node["qk_matmul_output_mode"]], q.dtype)
    return [y, k, v, ops.reshape(shown, (batch, heads, queries, keys))]


def _bias(
    node: OnnxNode, mask: Value | None, queries: Size, keys: Size, offset: Value, key_counts: Value | None
) -> Value | None:
    """What is added to the scores: the mask, and -inf for each key that a query may not see."""
    key = ops.iota(keys)
    ahead = key - (ops.unsqueeze(ops.iota(queries), 1) + offset)
    left = node.get("left_window_size", -1)
    right = 0 if node["is_causal"] else node.get("right_window_size", -1)
    allowed = [ahead >= -left] * (left >= 0) + [ahead <= right] * (right >= 0)
    allowed += [] if key_counts is None else [key < key_counts]
    bias = None
    if mask is not None:
        nothing = [0] * mask.rank
        is_boolean = mask.dtype is BOOL
        mask = mask if is_boolean or mask.dtype.is_float else ops.cast(mask, F64)
        missing = ops.replaced(nothing, mask.rank - 1, keys - mask.shape[-1])
        ops.require(missing[-1], "the mask covers {} keys, but there are {}", mask.shape[-1], keys)
        mask = ops.pad(mask, nothing, missing, False if is_boolean else -math.inf)
        allowed, bias = ([*allowed, mask], None) if is_boolean else (allowed, mask)
    for condition in allowed:
        bias = ops.where(condition, 0.0 if bias is None else bias, -math.inf)
    return bias


@converter("TensorScatter")
def tensor_scatter(node: OnnxNode, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = ops.normalise_axis(node["axis"], cache.rank)
    if axis == 0 or update.rank != cache.rank:
        raise ModelError(f"cannot write {update.type} into {cache.type} along axis {axis}")
    room = cache.shape[axis]
    count = update.shape[axis]
    update = ops.match_shape(update, ops.replaced(cache.shape, axis, count), "the update")
    ops.require(room - count, "{} elements do not fit in a cache of {}", count, room)
    leading = [
        ops.reshape(ops.iota(n), ops.replaced((1,) * (axis + 1), d, n)) for d, n in enumerate(update.shape[: axis + 1])
    ]
    if starts is not None:
        leading[-1] += ops.reshape(ops.match_shape(starts, cache.shape[:1], "the write indices"), leading[0].shape)
    if node.choice("mode", "linear", "circular") == "circular":
        leading[-1] = ops.modulo(leading[-1], room)
    return ops.scatter(cache, leading, update)
