"""Matrix products, attention and normalisation."""

from collections.abc import Sequence
from typing import Any

from planish import operators as ops
from planish.base.dtypes import BOOL
from planish.base.errors import UnsupportedError
from planish.frontends.torch.registry import Call, converter
from planish.ir.graph import Value
from planish.operators.library import attention, random
from planish.symbolic import Size


@converter("mm.default bmm.default mv dot matmul _int_mm")
def matmul(call: Call, a: Value, b: Value) -> Value:
    return ops.matmul(a, b, call.dtype.compute)


@converter("addmm.default baddbmm.default")
def add_product(call: Call, addend: Value, a: Value, b: Value, *, beta: Any, alpha: Any) -> Value:
    y = matmul(call, a, b) if alpha == 1 else matmul(call, a, b) * alpha
    return y if beta == 0 else y + (call.wide(addend) if beta == 1 else call.wide(addend) * beta)


@converter("linear")
def linear(call: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    y = matmul(call, x, ops.transpose(weight))
    return y + call.wide(bias) if bias else y


@converter("scaled_dot_product_attention")
def scaled_attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: Any,
    enable_gqa: bool,
) -> Value:
    """A query that may see no key gives zeros."""
    query, key, value = map(call.wide, (query, key, value))
    if enable_gqa:
        key = attention.repeat_heads(key, query.shape[-3])
        value = attention.repeat_heads(value, query.shape[-3])
    scores = attention.scores_of(query, key, None if scale is None else call.wide(scale))
    causal = attention.causal_mask(scores) if is_causal else None
    scores = attention.apply_mask(scores, causal)
    weights = ops.softmax(attention.apply_mask(scores, mask))
    if dropout:
        weights = ops.where(random.uniform(weights.shape, weights.dtype) >= dropout, weights / (1 - dropout), 0)
    mixed = ops.matmul(weights, value)
    if mask is None:
        return mixed
    return attention.zero_where_blind(mixed, attention.both(causal, attention.as_boolean(mask)))


@converter("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    call: Call, query: Value, key: Value, value: Value, dropout: float, is_causal: bool, *, attn_mask: Any, scale: Any
) -> list[Value | None]:
    mixed = scaled_attention(call, query, key, value, attn_mask, dropout, is_causal, scale=scale, enable_gqa=True)
    return [mixed, None]


def _heads_attend(call: Call, parts: list[Value], heads: int, mask: Any, mask_type: int | None) -> list[Value]:
    """The mixed values and the weights. Masks of type 1 are by sample and key; what is not 0 in one is hidden."""
    query, key, value = (attention.split_heads(x, heads) for x in parts)
    scores = attention.scores_of(query, key)
    if mask is not None:
        hidden = ops.cast(ops.unsqueeze(mask, (1, 2)) if mask_type == 1 else mask, BOOL)
        scores = attention.apply_mask(scores, ~hidden)
    weights = ops.softmax(scores)
    return [attention.join_heads(ops.matmul(weights, value)), weights]


@converter("_native_multi_head_attention")
def multi_head_attention(call: Call, query: Value, key: Value, value: Value, width: int, heads: int, *rest: Any) -> Any:
    """This and the next are the fast paths of torch.nn, which torch.compile sees."""
    weight, bias, out_weight, out_bias, mask, gives_weights, averages, mask_type = rest
    pieces = zip((query, key, value), *(ops.split(each, 0, [width] * 3) for each in (weight, bias)))
    mixed, weights = _heads_attend(call, [linear(call, *piece) for piece in pieces], heads, mask, mask_type)
    weights = ops.mean(weights, 1) if averages else weights
    return [linear(call, ops.cast(mixed, query.dtype), out_weight, out_bias), weights if gives_weights else None]


@converter("_transformer_encoder_layer_fwd")
def encoder_layer(call: Call, x: Value, width: int, heads: int, *rest: Any) -> Value:
    projections = rest[:4]
    (uses_gelu, normalises_first, epsilon) = rest[4:7]
    norms = rest[7:11]
    dense = rest[11:15]

    def attend(y: Value) -> Value:
        return multi_head_attention(call, y, y, y, width, heads, *projections, rest[15], False, False, rest[16])[0]

    def feed_forward(y: Value) -> Value:
        y = linear(call, y, *dense[:2])
        return linear(call, ops.cast(ops.gelu(y) if uses_gelu else ops.maximum(y, 0), x.dtype), *dense[2:])

    for branch, (scale, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        y = call.wide(x) + branch(ops.layer_norm(x, scale, bias, epsilon=epsilon) if normalises_first else x)
        x = ops.cast(y if normalises_first else ops.layer_norm(y, scale, bias, epsilon=epsilon), x.dtype)
    return x


def _statistics(x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    mean = ops.mean(ops.widen(x), axes, keepdims=True)
    centred = ops.widen(x) - mean
    return [mean, ops.elementwise("rsqrt", ops.mean(centred * centred, axes, keepdims=True) + epsilon)]


@converter("native_layer_norm")
def layer_norm(call: Call, x: Value, shape: list[Size], scale: Any, bias: Any, epsilon: float) -> list[Value]:
    axes = range(x.rank - len(shape), x.rank)
    return [ops.layer_norm(x, scale, bias, axes=axes, epsilon=epsilon), *_statistics(x, axes, epsilon)]


def _per_channel(parameter: Value | None, x: Value) -> Any:
    return parameter and ops.cast(ops.reshape(parameter, (parameter.size, *(1,) * (x.rank - 2))), x.dtype.compute)


@converter("native_group_norm")
def group_norm(
    call: Call, x: Value, scale: Any, bias: Any, batch: Size, channels: Size, area: Size, groups: int, epsilon: float
) -> list[Value]:
    grouped = ops.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    axes = range(2, grouped.rank)
    scale, bias = (p and ops.reshape(p, (*grouped.shape[1:3], *(1,) * (x.rank - 2))) for p in (scale, bias))
    y = ops.layer_norm(grouped, scale, bias, axes=axes, epsilon=epsilon)
    return [ops.reshape(y, x.shape), *(ops.squeeze(s, axes) for s in _statistics(grouped, axes, epsilon))]


@converter("_native_batch_norm_legit_no_training")
def batch_norm(
    call: Call, x: Value, scale: Any, bias: Any, mean: Value, variance: Value, momentum: float, epsilon: float
) -> list[Value]:
    scale, bias, mean, variance = (_per_channel(parameter, x) for parameter in (scale, bias, mean, variance))
    y = (ops.widen(x) - mean) * ((scale or 1) / ops.elementwise("sqrt", variance + epsilon))
    # The statistics that training would save are empty.
    unsaved = call.result[1:] if isinstance(call.result, tuple | list) else ()
    return [y + bias if bias else y, *(ops.full(each.shape, 0, x.dtype) for each in unsaved)]


@converter("_native_batch_norm_legit.no_stats")
def batch_norm_by_own_statistics(
    call: Call, x: Value, scale: Any, bias: Any, training: bool, momentum: float, epsilon: float
) -> list[Value]:
    axes = [d for d in range(x.rank) if d != 1]
    y = ops.layer_norm(x, _per_channel(scale, x), _per_channel(bias, x), axes=axes, epsilon=epsilon)
    return [y, *(ops.squeeze(each, axes) for each in _statistics(x, axes, epsilon))]


@converter("instance_norm")
def instance_norm(
    call: Call, x: Value, scale: Any, bias: Any, mean: Any, variance: Any, by_own: bool, *settings: Any
) -> Any:
    momentum, epsilon, _ = settings
    if not by_own:
        return batch_norm(call, x, scale, bias, mean, variance, momentum, epsilon)[0]
    if mean:
        raise UnsupportedError("it updates its statistics, but Planish is for inference only: call model.eval() first")
    return ops.layer_norm(x, _per_channel(scale, x), _per_channel(bias, x), axes=range(2, x.rank), epsilon=epsilon)
