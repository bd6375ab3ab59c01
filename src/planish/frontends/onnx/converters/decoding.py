"""GroupQueryAttention and RotaryEmbedding, with which onnxruntime-genai writes a decoder."""

from planish import operators as ops
from planish.base.dtypes import BOOL, I64
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.microsoft import MICROSOFT
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import attention
from planish.symbolic import Size, is_equal


def _angles(cos_table: Value, sin_table: Value, positions: Value) -> tuple[Value, Value]:
    """The rows of both tables at positions [batch, tokens], as [batch, 1, tokens, pairs]."""
    if cos_table.rank != 2:
        raise ModelError(f"the table of cosines is {cos_table.type}, but must have rank 2")
    sin_table = ops.match_shape(sin_table, cos_table.shape, "the table of sines")
    # A negative position is an error, and must not count from the end.
    rows = ops.unsqueeze(ops.where(positions < 0, positions - cos_table.shape[0], positions), 1)
    return ops.gather(cos_table, [rows]), ops.gather(sin_table, [rows])


@converter("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(node: OnnxNode, x: Value, positions: Value, cos_table: Value, sin_table: Value) -> Value:
    node.refuse("is_packed_batching")
    if node["scale"] != 1:
        raise UnsupportedError(f"scale={node['scale']} is not supported")
    if x.rank not in (3, 4):
        raise ModelError(f"the input is {x.type}, but must have rank 3 or 4")
    rotated_size = node["rotary_embedding_dim"]
    if rotated_size and not node["num_heads"]:
        raise ModelError("the attribute 'rotary_embedding_dim' needs 'num_heads'")
    pairs = cos_table.shape[-1]
    by_head = x if x.rank == 4 else attention.split_heads(x, node["num_heads"] or x.shape[2] // (2 * pairs))
    batch, _, tokens, size = by_head.shape
    ops.require_equal(2 * pairs, rotated_size or size, "the tables rotate {} elements of a head, but must rotate {}")
    if positions.rank < 2:  # that of the first token
        positions = ops.reshape(positions, (1, 1)) + ops.iota(tokens)
    else:
        positions = ops.match_shape(positions, (batch, tokens), "the positions")
    y = attention.rotate(by_head, *_angles(cos_table, sin_table, positions), interleaved=node.flag("interleaved"))
    return y if x.rank == 4 else attention.join_heads(y)


def _by_head(node: OnnxNode, query: Value, key: Value | None, value: Value | None) -> list[Value]:
    """The queries, keys and values as [batch, heads, tokens, size]. All three may be packed in the first."""
    heads = node["num_heads"]
    shared = node["kv_num_heads"]
    if heads < 1 or shared < 1 or heads % shared:
        raise ModelError(f"{heads} heads cannot share {shared} heads of keys")
    if key is None and value is None:
        return ops.split(attention.split_heads(query, heads + 2 * shared), 1, (heads, shared, shared))
    if key is None or value is None:
        raise ModelError("it needs both the keys and the values, or neither")
    query = attention.split_heads(query, heads)
    shape = ops.replaced(query.shape, 1, shared)
    key = ops.match_shape(attention.split_heads(key, shared), shape, "the keys")
    value = ops.match_shape(attention.split_heads(value, shared), shape, "the values")
    return [query, key, value]


def _for_each_entry(numbers: Value, batch: Size, what: str) -> Value:
    """One number for each entry of the batch, as [batch, 1]."""
    numbers = ops.match_shape(ops.reshape(numbers, (numbers.size,)), (batch,), what)
    return ops.unsqueeze(ops.cast(numbers, I64), 1)


def _first_new_row(lengths: Value, new_counts: Value | None, tokens: Size, total: Size, past: Size) -> Value:
    """Where each entry's new tokens go in the cache. For lengths that cannot be, it is a row that no cache has."""
    is_valid = (lengths >= 1) & (lengths <= total)
    if new_counts is None:
        # Only a first prompt may be padded, and so be shorter than the step.
        first = ops.maximum(lengths - tokens, 0)
        is_valid &= lengths >= tokens * (1 - is_equal(tokens, total))
    else:
        first = lengths - new_counts
        is_valid &= (new_counts >= 0) & (new_counts <= tokens) & (first >= 0)
    return ops.where(is_valid & (first <= past), first, ops.sizes(total + past))


def _stated_positions(positions: Value, is_first_prompt: Size) -> Value:
    """By the op's definition, a first prompt counts on from the first of them and ignores the others."""
    counted = ops.narrow(ops.reshape(positions, (positions.size,)), 0, 0, 1) + ops.iota(positions.shape[1])
    return ops.where(ops.sizes(is_first_prompt, BOOL), counted, positions)


def _refuse_what_is_missing(node: OnnxNode, scales_and_norms: tuple[Value | None, ...]) -> None:
    node.refuse("sliding_window_cache", "kv_cache_bit_width", "qk_output")
    if any(scales_and_norms) or node["k_quant_type"] != "NONE" or node["v_quant_type"] != "NONE":
        raise UnsupportedError("a quantised cache, and norms of the queries and keys, are not supported")
    if node.output_count > 3:
        raise UnsupportedError("the scores as a result are not supported")


def _keys_behind(node: OnnxNode) -> int | None:
    """How many keys before its own a query sees. The attribute counts its own too."""
    window = node["local_window_size"]
    if window == -1:
        return None
    if window < 1 or not node.flag("causal"):
        raise ModelError(f"the attribute 'local_window_size' is {window}, but must be -1, or positive if it is causal")
    return window - 1


@converter("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    node: OnnxNode,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_rows: Value,
    total_length: Value,
    cos_table: Value | None = None,
    sin_table: Value | None = None,
    positions: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    key_scale: Value | None = None,
    value_scale: Value | None = None,
    query_norm: Value | None = None,
    key_norm: Value | None = None,
    new_counts: Value | None = None,
) -> list[Value]:
    """`last_rows` (seqlens_k) says where the new tokens go. The past's shape does not, as it may be a longer buffer."""
    _refuse_what_is_missing(node, (key_scale, value_scale, query_norm, key_norm))
    query, key, value = _by_head(node, query, key, value)
    batch, heads, tokens, _ = query.shape
    if past_key is None and past_value is None:
        past_key = past_value = ops.full(ops.replaced(key.shape, 2, 0), 0, key.dtype)
    if past_key is None or past_value is None:
        raise ModelError("it needs both the past keys and the past values, or neither")
    if past_key.dtype is not key.dtype or past_key.rank != 4:
        raise ModelError(f"the cache is {past_key.type}, but must have rank 4 and hold {key.dtype}")
    ops.require_equal(past_key.shape[2], past_value.shape[2], "the cache has {} keys, but {} values")
    past_value = ops.match_shape(past_value, ops.replaced(past_value.shape, 2, past_key.shape[2]), "the cache")

    (total,) = ops.read_shape(ops.reshape(total_length, (1,)))
    ops.require(total - tokens, "total_sequence_length is {}, but there are {} new tokens", total, tokens)
    lengths = _for_each_entry(last_rows, batch, "seqlens_k") + 1
    if new_counts is not None:
        new_counts = _for_each_entry(new_counts, batch, "query_seqlens")
    first = _first_new_row(lengths, new_counts, tokens, total, past_key.shape[2])
    rows = first + ops.iota(tokens)

    if node.flag("do_rotary"):
        if cos_table is None or sin_table is None:
            raise ModelError("do_rotary=1 needs the tables of cosines and sines")
        if positions is not None:
            is_first_prompt = is_equal(tokens, total) if new_counts is None else 0
            positions = _stated_positions(ops.match_shape(positions, rows.shape, "the positions"), is_first_prompt)
        cos, sin = _angles(cos_table, sin_table, rows if positions is None else positions)
        query = attention.rotate(query, cos, sin, interleaved=node.flag("rotary_interleaved"))
        key = attention.rotate(key, cos, sin, interleaved=node.flag("rotary_interleaved"))
    present_key = attention.write_cache(past_key, key, ops.unsqueeze(rows, 1), total)
    present_value = attention.write_cache(past_value, value, ops.unsqueeze(rows, 1), total)

    def in_use(cache: Value) -> Value:
        used = ops.window(cache, (0, 0, 0, 0), ops.replaced(cache.shape, 2, total))
        return ops.widen(attention.repeat_heads(used, heads))

    key_counts = ops.unsqueeze(lengths, (2, 3))
    # A query that is padding stands at the last real key, so that it sees something and no padding.
    at = ops.minimum(ops.unsqueeze(rows, (1, 3)), key_counts - 1)
    behind = _keys_behind(node)
    if node.flag("causal"):
        visible = attention.visible_keys(at, total, behind=behind, ahead=0)
    else:
        visible = attention.visible_keys(at, total, key_counts=key_counts)
    scores = attention.scores_of(ops.widen(query), in_use(present_key), node["scale"] or None)
    scores = attention.soft_cap(scores, node["softcap"])
    if bias is not None:
        scores += ops.broadcast_to(ops.widen(ops.narrow(bias, 3, 0, total)), scores.shape)
    scores = attention.apply_mask(scores, visible)
    if sinks is not None:
        sinks = ops.match_shape(sinks, (heads,), "head_sink")
        weights = attention.softmax_with_sink(scores, ops.unsqueeze(sinks, (1, 2)))
    elif node["smooth_softmax"] == 1:
        weights = attention.softmax_with_sink(scores, ops.constant(0, scores.dtype))
    else:
        weights = ops.softmax(scores)
    mixed = ops.matmul(weights, attention.without_padding(in_use(present_value), key_counts))
    return [ops.cast(attention.join_heads(mixed), query.dtype), present_key, present_value]
