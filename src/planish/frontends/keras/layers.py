"""Keras's dense layers, activations, normalisations, merges and attention."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import keras
import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I32, Array
from planish.frontends.keras.registry import Apply, array, insist, is_keras_own, optional, read_layer, reader
from planish.ir.graph import Value
from planish.operators.library import activations
from planish.operators.library.activations import clip, sigmoid, softplus, tanh
from planish.symbolic import product

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "relu": activations.relu,
    "relu6": lambda x: clip(x, 0, 6),
    "sigmoid": sigmoid,
    "tanh": tanh,
    "softmax": lambda x: ops.softmax(x, -1),
    "log_softmax": lambda x: ops.log_softmax(x, -1),
    "elu": lambda x: activations.elu(x, 1),
    "selu": lambda x: activations.elu(x, 1.6732632423543772) * 1.0507009873554805,
    "gelu": ops.gelu,
    "silu": activations.swish,
    "hard_sigmoid": lambda x: clip(x + 3, 0, 6) / 6,
    "hard_silu": lambda x: x * clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x: activations.leaky_relu(x, 0.2),
    "softplus": softplus,
    "softsign": activations.softsign,
    "mish": lambda x: x * tanh(softplus(x)),
    "exponential": partial(ops.elementwise, "exp"),
}
_COMBINED: dict[str, Callable[[Any, Any], Value]] = {
    "Add": operator.add,
    "Average": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
}
_OPERATORS = {f"ops.{name}": _COMBINED[name] for name in ("Add", "Subtract", "Multiply")}
_OPERATORS |= {"ops.TrueDivide": operator.truediv, "ops.Divide": operator.truediv}
MERGES = {*_COMBINED, "Concatenate"}


def activation_of(layer: Any, attribute: str = "activation") -> Callable[[Value], Value]:
    function = getattr(layer, attribute)
    if function is None:
        return _ACTIVATIONS["linear"]
    name = getattr(function, "__name__", "")
    is_known = is_keras_own(function) and function.__module__.endswith(".activations") and name in _ACTIVATIONS
    insist(layer, is_known, f"has the activation {name or type(function).__name__}")
    return _ACTIVATIONS[name]


def weight(contents: Array, layer_name: str, role: str = "kernel") -> Value:
    """A constant with a name, by which the report of `quantize=` lists it."""
    found = ops.constant(contents)
    found.name = found.name or f"{layer_name}/{role}"
    return found


def finish_of(layer: Any) -> Callable[[Value], Value]:
    """Adds the bias, which broadcasts from the last axis, and applies the activation."""
    bias = optional(layer.bias)
    activate = activation_of(layer)
    return lambda y: activate(y if bias is None else y + ops.constant(bias))


@reader("Dense")
def dense(layer: Any) -> Apply:
    kernel = partial(weight, array(layer.kernel), layer.name)
    finish = finish_of(layer)
    return lambda inputs: finish(ops.matmul(inputs, kernel()))


@reader("EinsumDense")
def einsum_dense(layer: Any) -> Apply:
    kernel = partial(weight, array(layer.kernel), layer.name)
    finish = finish_of(layer)
    equation = layer.equation
    return lambda inputs: finish(ops.einsum(equation, inputs, kernel()))


@reader("Embedding")
def embedding(layer: Any) -> Apply:
    insist(layer, not layer.mask_zero, "makes a mask")
    table = partial(weight, array(layer.embeddings), layer.name, "embeddings")
    return lambda inputs: ops.gather(table(), [ops.cast(inputs, I32) if inputs.dtype.is_float else inputs])


@reader("Activation")
def activation(layer: Any) -> Apply:
    activate = activation_of(layer)
    return lambda inputs: activate(inputs)


@reader("ReLU")
def relu(layer: Any) -> Apply:
    insist(layer, not layer.threshold, "has a threshold")
    limit = layer.max_value
    slope = float(layer.negative_slope)
    return lambda inputs: clip(activations.leaky_relu(inputs, slope), None, limit) if slope else clip(inputs, 0, limit)


@reader("LeakyReLU")
def leaky_relu(layer: Any) -> Apply:
    slope = float(layer.negative_slope)
    return lambda inputs: activations.leaky_relu(inputs, slope)


@reader("PReLU")
def prelu(layer: Any) -> Apply:
    slopes = array(layer.alpha)
    return lambda inputs: activations.leaky_relu(inputs, ops.constant(slopes))


@reader("ELU")
def elu(layer: Any) -> Apply:
    alpha = float(layer.alpha)
    return lambda inputs: activations.elu(inputs, alpha)


@reader("Softmax")
def softmax(layer: Any) -> Apply:
    axis = layer.axis
    insist(layer, isinstance(axis, int), "has several axes")
    return lambda inputs: ops.softmax(inputs, axis)


@reader("Identity", "Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "ActivityRegularization")
@reader("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D")
def identity(layer: Any) -> Apply:
    return lambda inputs: inputs


def _along(parameter: Array, x: Value, axes: Sequence[int]) -> Value:
    """A parameter that has these axes of x, ready to broadcast."""
    kept = ops.normalise_axes(axes, x.rank)
    return ops.unsqueeze(ops.constant(parameter, F32), [axis for axis in range(x.rank) if axis not in kept])


@reader("BatchNormalization")
def batch_normalisation(layer: Any) -> Apply:
    factor = 1 / np.sqrt(array(layer.moving_variance).astype(np.float64) + layer.epsilon)
    factor *= array(layer.gamma) if layer.scale else 1
    offset = (array(layer.beta) if layer.center else 0) - array(layer.moving_mean) * factor
    axes = [layer.axis]
    return lambda inputs: inputs * _along(factor, inputs, axes) + _along(offset, inputs, axes)


@reader("LayerNormalization")
def layer_normalisation(layer: Any) -> Apply:
    insist(layer, not getattr(layer, "rms_scaling", False), "scales by the root mean square")
    gain = optional(layer.gamma)
    offset = optional(layer.beta)
    axes = list(np.atleast_1d(layer.axis).tolist())
    insist(layer, len(axes) == 1 or (sorted(axes) == axes and axes[0] * axes[-1] > 0), "has its axes out of order")
    epsilon = layer.epsilon

    def apply(inputs: Value) -> Value:
        y = ops.normalise(inputs, axes, epsilon)
        y = y if gain is None else y * _along(gain, y, axes)
        return y if offset is None else y + _along(offset, y, axes)

    return apply


@reader("Normalization")
def normalisation(layer: Any) -> Apply:
    insist(layer, not layer.invert, "is inverted")
    mean = array(layer.mean)
    deviation = np.maximum(np.sqrt(array(layer.variance)), np.float32(1e-7))
    return lambda inputs: (inputs - ops.constant(mean, F32)) / ops.constant(deviation, F32)


@reader("Rescaling")
def rescaling(layer: Any) -> Apply:
    scale, offset = (np.array(each, np.float32) for each in (layer.scale, layer.offset))
    is_last = keras.config.image_data_format() == "channels_last"
    insist(layer, is_last or scale.size == offset.size == 1, "scales channels that come first")
    return lambda inputs: inputs * ops.constant(scale) + ops.constant(offset)


@reader(*_COMBINED)
def merge(layer: Any) -> Apply:
    kind = type(layer).__name__

    def apply(inputs: Sequence[Value]) -> Value:
        total = reduce(_COMBINED[kind], inputs)
        return total / len(inputs) if kind == "Average" else total

    return apply


@reader(*_OPERATORS)
def arithmetic(operation: Any) -> Apply:
    function = _OPERATORS[f"ops.{type(operation).__name__}"]
    return lambda x1, x2: function(x1, x2)


@reader("Concatenate")
def concatenate(layer: Any) -> Apply:
    axis = layer.axis
    return lambda inputs: ops.concat(list(inputs), axis)


@reader("Flatten")
def flatten(layer: Any) -> Apply:
    insist(layer, layer.data_format == "channels_last", "moves the channels")
    return lambda inputs: ops.reshape(inputs, (inputs.shape[0], product(inputs.shape[1:])))


@reader("Reshape")
def reshape(layer: Any) -> Apply:
    target = tuple(layer.target_shape)
    known = max(math.prod(extent for extent in target if extent != -1), 1)

    def apply(inputs: Value) -> Value:
        rest = product(inputs.shape[1:]) // known
        return ops.reshape(inputs, (inputs.shape[0], *(rest if extent == -1 else extent for extent in target)))

    return apply


@reader("Permute")
def permute(layer: Any) -> Apply:
    order = (0, *layer.dims)
    return lambda inputs: ops.transpose(inputs, order)


@reader("RepeatVector")
def repeat_vector(layer: Any) -> Apply:
    count = layer.n
    return lambda inputs: ops.broadcast_to(ops.unsqueeze(inputs, 1), (inputs.shape[0], count, inputs.shape[1]))


@reader("TimeDistributed")
def time_distributed(layer: Any) -> Apply:
    inner = read_layer(layer.layer)
    insist(layer, not getattr(layer.layer, "return_state", False), "has several results")

    def apply(inputs: Value) -> Value:
        y = inner(ops.reshape(inputs, (product(inputs.shape[:2]), *inputs.shape[2:])))
        return ops.reshape(y, (*inputs.shape[:2], *y.shape[1:]))

    return apply


@reader("MultiHeadAttention")
def multi_head_attention(layer: Any) -> Apply:
    config = layer.get_config()
    insist(layer, tuple(layer._attention_axes) == (1,) and layer.query_dense.equation.index(",") == 3, "has more axes")
    insist(layer, not config.get("use_gate") and not config.get("sliding_window"), "has a gate or a window")
    projections = [read_layer(each) for each in (layer.query_dense, layer.key_dense, layer.value_dense)]
    output = read_layer(layer.output_dense)
    scale = 1 / math.sqrt(layer.key_dim)

    def apply(query: Value, value: Value, key: Value | None = None, *, use_causal_mask: bool = False) -> Value:
        q, k, v = (ops.move_axis(project(x), 1, 2) for project, x in zip(projections, (query, key or value, value)))
        scores = ops.matmul(q, ops.move_axis(k, -1, -2)) * scale
        if use_causal_mask:
            scores = ops.where(ops.positions(scores, -1) <= ops.positions(scores, -2), scores, -math.inf)
        return output(ops.move_axis(ops.matmul(ops.softmax(scores, -1), v), 1, 2))

    return apply
