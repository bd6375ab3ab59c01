"""Activation functions. Each works in the compute type, so that 16-bit floats are rounded once."""

from collections.abc import Callable

from planish import operators as ops
from planish.base.dtypes import F32
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value

Activation = Callable[[OnnxNode, Value], Value]


def _activation(op_type: str) -> Callable[[Activation], Activation]:
    def register(function: Activation) -> Activation:
        converter(op_type)(lambda node, x: ops.cast(function(node, ops.widen(x)), x.dtype))
        return function

    return register


@converter("Relu")
def relu(node: OnnxNode, x: Value) -> Value:
    return ops.maximum(x, 0)


@converter("PRelu")
def prelu(node: OnnxNode, x: Value, slope: Value) -> Value:
    return ops.where(x < 0, x * slope, x)


@converter("Clip")
def clip(node: OnnxNode, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    for function, given, name in ((ops.maximum, low, "min"), (ops.minimum, high, "max")):
        limit = node.get(name) if given is None else ops.reshape(given, ())
        x = x if limit is None else function(x, limit)
    return x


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
    return ops.where(x < 0, x * node["alpha"], x)


@_activation("ThresholdedRelu")
def thresholded_relu(node: OnnxNode, x: Value) -> Value:
    return ops.where(x > node["alpha"], x, 0)


@_activation("Elu")
def elu(node: OnnxNode, x: Value) -> Value:
    return ops.where(x < 0, ops.elementwise("expm1", x) * node["alpha"], x)


@_activation("Selu")
def selu(node: OnnxNode, x: Value) -> Value:
    return elu(node, x) * node["gamma"]


@_activation("Celu")
def celu(node: OnnxNode, x: Value) -> Value:
    return ops.where(x < 0, ops.elementwise("expm1", x / node["alpha"]) * node["alpha"], x)


@_activation("HardSigmoid")
def hard_sigmoid(node: OnnxNode, x: Value) -> Value:
    return ops.minimum(ops.maximum(x * node["alpha"] + node["beta"], 0), 1)


@_activation("HardSwish")
def hard_swish(node: OnnxNode, x: Value) -> Value:
    return x * ops.minimum(ops.maximum(x * (1 / 6) + 0.5, 0), 1)


@_activation("Softplus")
def softplus(node: OnnxNode, x: Value) -> Value:
    # log(1 + exp(x)), in a form that neither overflows nor loses small results.
    return ops.maximum(x, 0) + ops.elementwise("log1p", ops.elementwise("exp", -ops.elementwise("abs", x)))


@_activation("Softsign")
def softsign(node: OnnxNode, x: Value) -> Value:
    return x / (ops.elementwise("abs", x) + 1)


@_activation("Mish")
def mish(node: OnnxNode, x: Value) -> Value:
    return x * ops.elementwise("tanh", softplus(node, x))


@_activation("Swish")
def swish(node: OnnxNode, x: Value) -> Value:
    return x * ops.elementwise("sigmoid", x if node["alpha"] == 1 else x * node["alpha"])
