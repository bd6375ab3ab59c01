"""Activation functions. Each works in the compute type, so that 16-bit floats are rounded once."""

from collections.abc import Callable

from planish import operators as ops
from planish.base.dtypes import F32
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import activations

Activation = Callable[[OnnxNode, Value], Value]


def _activation(op_type: str) -> Callable[[Activation], Activation]:
    def register(function: Activation) -> Activation:
        converter(op_type)(lambda node, x: ops.cast(function(node, ops.widen(x)), x.dtype))
        return function

    return register


@converter("Relu")
def relu(node: OnnxNode, x: Value) -> Value:
    return activations.relu(x)


@converter("PRelu")
def prelu(node: OnnxNode, x: Value, slope: Value) -> Value:
    return activations.leaky_relu(x, slope)


@converter("Clip")
def clip(node: OnnxNode, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    def limit(name: str, given: Value | None) -> Value | float | None:
        return node.get(name) if given is None else ops.reshape(given, ())

    return activations.clip(x, limit("min", low), limit("max", high))


@converter("Gelu")
def gelu(node: OnnxNode, x: Value) -> Value:
    return ops.gelu(x, approximate=node.choice("approximate", "none", "tanh") == "tanh")


@converter("Shrink")
def shrink(node: OnnxNode, x: Value) -> Value:
    wide = ops.widen(x) if x.dtype.is_float else ops.cast(x, F32)
    inside = ops.where(wide > node["lambd"], wide - node["bias"], 0)
    return ops.cast(ops.where(wide < -node["lambd"], wide + node["bias"], inside), x.dtype)


@_activation("LeakyRelu")
def leaky_relu(node: OnnxNode, x: Value) -> Value:
    return activations.leaky_relu(x, node["alpha"])


@_activation("ThresholdedRelu")
def thresholded_relu(node: OnnxNode, x: Value) -> Value:
    return activations.thresholded_relu(x, node["alpha"])


@_activation("Elu")
def elu(node: OnnxNode, x: Value) -> Value:
    return activations.elu(x, node["alpha"])


@_activation("Selu")
def selu(node: OnnxNode, x: Value) -> Value:
    return elu(node, x) * node["gamma"]


@_activation("Celu")
def celu(node: OnnxNode, x: Value) -> Value:
    return activations.celu(x, node["alpha"])


@_activation("HardSigmoid")
def hard_sigmoid(node: OnnxNode, x: Value) -> Value:
    return activations.hard_sigmoid(x, node["alpha"], node["beta"])


@_activation("HardSwish")
def hard_swish(node: OnnxNode, x: Value) -> Value:
    return x * activations.hard_sigmoid(x, 1 / 6, 0.5)


@_activation("Softplus")
def softplus(node: OnnxNode, x: Value) -> Value:
    return activations.softplus(x)


@_activation("Softsign")
def softsign(node: OnnxNode, x: Value) -> Value:
    return activations.softsign(x)


@_activation("Mish")
def mish(node: OnnxNode, x: Value) -> Value:
    return x * activations.tanh(activations.softplus(x))


@_activation("Swish")
def swish(node: OnnxNode, x: Value) -> Value:
    return activations.swish(x, node["alpha"])
