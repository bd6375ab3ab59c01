"""Matrix products, attention and normalisation."""

from collections.abc import Sequence
from string import ascii_letters
from typing import Any

from planish import operators as ops
from planish.base.dtypes import BOOL
from planish.base.errors import UnsupportedError
from planish.frontends.torch.registry import Call, converter
from planish.ir.graph import Value
from planish.operators.library import activations, attention, normalisation, random
from planish.symbolic import Size


@converter("mm.default bmm.default mv dot matmul _int_mm")
def matmul(call: Call, a: Value, b: Value) -> Value:
    return ops.matmul(a, b, call.dtype.compute)


@converter("addmm.default baddbmm.default")
def add_product(call: Call, addend: Value, a: Value, b: Value, *, beta: Any, alpha: Any) -> Value:
    y = matmul(call, a, b)
    if alpha != 1:
        y *= call.wide(alpha)
    if beta == 0:
        return y
    return y + (call.wide(addend) if beta == 1 else call.wide(addend) * call.wide(beta))


@converter("addbmm.default")
def add_sum_of_products(call: Call, addend: Value, a: Value, b: Value, **factors: Any) -> Value:
    depth = a.shape[0] * a.shape[2]
    rows = ops.reshape(ops.move_axis(a, 0, 1), (a.shape[1], depth))
    return add_product(call, addend, rows, ops.reshape(b, (depth, b.shape[2])), **factors)


@converter("_trilinear")
def trilinear(call: Call, a: Value, b: Value, c: Value, *axes: Any) -> Value:
    """The product of three tensors, each with some axes of 1 put in, summed over some axes. F.bilinear is one."""
    *inserted, summed, _ = axes
    letters = ascii_letters[: a.rank + len(inserted[0])]

    def without(left_out: list[int]) -> str:
        return "".join(
            letter for d, letter in enumerate(letters) if d not in ops.normalise_axes(left_out, len(letters))
        )

    return ops.einsum(f"{','.join(map(without, inserted))}->{without(summed)}", *map(call.wide, (a, b, c)))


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
    uses_gelu, normalises_first, epsilon = rest[4:7]
    attention_norm = rest[7:9]
    feed_forward_norm = rest[9:11]
    expansion = rest[11:13]
    contraction = rest[13:15]
    mask, mask_type = rest[15:17]

    def attend(y: Value) -> Value:
        return multi_head_attention(call, y, y, y, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(y: Value) -> Value:
        y = linear(call, y, *expansion)
        y = ops.gelu(y) if uses_gelu else activations.relu(y)
        return linear(call, ops.cast(y, x.dtype), *contraction)

    for branch, (scale, bias) in ((attend, attention_norm), (feed_forward, feed_forward_norm)):
        if normalises_first:
            y = call.wide(x) + branch(ops.layer_norm(x, scale, bias, epsilon=epsilon))
        else:
            y = ops.layer_norm(call.wide(x) + branch(x), scale, bias, epsilon=epsilon)
        x = ops.cast(y, x.dtype)
    return x


@converter("native_layer_norm")
def layer_norm(call: Call, x: Value, shape: list[Size], scale: Any, bias: Any, epsilon: float) -> list[Value]:
    axes = range(x.rank - len(shape), x.rank)
    return [ops.layer_norm(x, scale, bias, axes=axes, epsilon=epsilon), *normalisation.statistics(x, axes, epsilon)]


def _saved_statistics(x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    return [ops.squeeze(statistic, axes) for statistic in normalisation.statistics(x, axes, epsilon)]


@converter("native_group_norm")
def group_norm(
    call: Call, x: Value, scale: Any, bias: Any, batch: Size, channels: Size, area: Size, groups: int, epsilon: float
) -> list[Value]:
    y = normalisation.group_norm(x, scale, bias, groups, epsilon)
    grouped = normalisation.split_groups(x, groups)
    return [y, *_saved_statistics(grouped, range(2, grouped.rank), epsilon)]


@converter("_native_batch_norm_legit_no_training")
def batch_norm(
    call: Call, x: Value, scale: Any, bias: Any, mean: Value, variance: Value, momentum: float, epsilon: float
) -> list[Value]:
    y = normalisation.batch_norm(x, scale, bias, mean, variance, epsilon)
    # The statistics that training would save are empty.
    return [y, *(ops.full(unsaved.shape, 0, x.dtype) for unsaved in call.result[1:])]


@converter("_native_batch_norm_legit.no_stats")
def batch_norm_by_own_statistics(
    call: Call, x: Value, scale: Any, bias: Any, training: bool, momentum: float, epsilon: float
) -> list[Value]:
    axes = [d for d in range(x.rank) if d != 1]
    return [normalisation.channel_norm(x, scale, bias, axes, epsilon), *_saved_statistics(x, axes, epsilon)]


@converter("_batch_norm_with_update_functional")
def batch_norm_with_update(
    call: Call, x: Value, scale: Any, bias: Any, mean: Value, variance: Value, momentum: float, epsilon: float
) -> list[Value]:
    """The last two results are the new running statistics."""
    axes = [d for d in range(x.rank) if d != 1]
    own = ops.mean(call.wide(x), axes), normalisation.variance_of(call.wide(x), axes, 1)
    updated = [call.wide(old) * (1 - momentum) + new * momentum for old, new in zip((mean, variance), own)]
    found = batch_norm_by_own_statistics(call, x, scale, bias, True, momentum, epsilon)
    return [*found, ops.full((0,), 0, x.dtype), *updated]


@converter("instance_norm")
def instance_norm(
    call: Call, x: Value, scale: Any, bias: Any, mean: Any, variance: Any, by_own: bool, *settings: Any
) -> Value:
    _, epsilon, _ = settings
    if not by_own:
        return normalisation.batch_norm(x, scale, bias, mean, variance, epsilon)
    if mean is not None:
        raise UnsupportedError("it updates its statistics, but Planish is for inference only: call model.eval() first")
    return normalisation.instance_norm(x, scale, bias, epsilon)
