"""Activations and the layers of neural networks."""

from typing import Any

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.trace.arithmetic import elementwise
from planish.frontends.trace.calls import traced
from planish.frontends.trace.promotion import array, axes, lift, promote, sizes
from planish.ir.graph import Value
from planish.operators.library import activations, normalisation
from planish.operators.library.attention import apply_mask, causal_mask, scores_of
from planish.operators.library.pooling import same_padding
from planish.symbolic import Size

relu = elementwise("relu", activations.relu)
sigmoid = elementwise("sigmoid", "sigmoid", inexact=True)
silu = elementwise("silu", activations.swish, inexact=True)
softplus = elementwise("softplus", activations.softplus, inexact=True)


@traced
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Value:
    value, slope = promote(x, negative_slope, inexact=True)
    return activations.leaky_relu(value, slope)


@traced
def gelu(x: Any, approximate: bool = False) -> Value:
    """Exact, unless `approximate` asks for the form with tanh."""
    return ops.gelu(array(x, inexact=True), approximate=approximate)


@traced
def softmax(x: Any, axis: Any = -1) -> Value:
    return ops.softmax(array(x, inexact=True), axes(axis))


@traced
def log_softmax(x: Any, axis: Any = -1) -> Value:
    return ops.log_softmax(array(x, inexact=True), axes(axis))


def _optional(x: Any) -> Value | None:
    return None if x is None else lift(x).value


@traced
def layer_norm(x: Any, scale: Any = None, bias: Any = None, *, axis: Any = -1, epsilon: float = 1e-5) -> Value:
    """Zero mean and unit variance along `axis`, then `scale` and `bias`. The result has the type of x."""
    return ops.layer_norm(array(x, inexact=True), _optional(scale), _optional(bias), axes=axes(axis), epsilon=epsilon)


@traced
def rms_norm(x: Any, scale: Any = None, *, axis: Any = -1, epsilon: float = 1e-6) -> Value:
    value = array(x, inexact=True)
    return ops.cast(normalisation.rms_norm(value, _optional(scale), axes(axis), epsilon), value.dtype)


@traced
def conv(
    x: Any, w: Any, bias: Any = None, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Value:
    """Correlates [batch, in, *space] with [out, in / groups, *taps], as PyTorch and ONNX do.

    `padding` is an amount, an amount or a pair for each axis, "same" or "valid".
    """
    data, weights = promote(x, w)
    rank = data.rank - 2
    strides, dilations = ([n] * rank if isinstance(n, int) else n for n in (axes(stride), axes(dilation)))
    pads: list[tuple[Size, Size]] = []
    if isinstance(padding, str):
        if padding.lower() not in ("same", "valid") or min(strides, default=1) < 1:
            raise ModelError("the padding is 'same', 'valid' or numbers, and strides are at least 1")
        for extent, taps, step, gap in zip(data.shape[2:], weights.shape[2:], strides, dilations):
            pads.append(same_padding(extent, taps, step, gap) if padding.lower() == "same" else (0, 0))
    else:
        rows = [sizes(row) for row in (padding if isinstance(padding, list | tuple) else [padding] * rank)]
        pads = [(row[0], row[-1]) for row in rows]
    return ops.conv(data, weights, _optional(bias), strides=strides, dilations=dilations, pads=pads, groups=groups)


@traced
def attention(query: Any, key: Any, value: Any, mask: Any = None, *, scale: Any = None, causal: bool = False) -> Value:
    """softmax(query @ key.mT * scale) @ value, on [..., positions, features]. The scale is 1 / sqrt(features).

    A boolean mask is true where a query may look; any other is added to the scores.
    """
    q, k, v = promote(query, key, value, inexact=True)
    scores = scores_of(q, k, None if scale is None else ops.cast(lift(scale).value, q.dtype))
    scores = apply_mask(scores, _optional(mask))
    if causal:
        scores = apply_mask(scores, causal_mask(scores))
    return ops.matmul(ops.softmax(scores), v)
