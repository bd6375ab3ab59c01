"""Convolutions and products with an activation, as onnxruntime saves them in a model that it has optimised."""

from planish import operators as ops
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.converters.linear import conv, gemm
from planish.frontends.onnx.microsoft import MICROSOFT
from planish.frontends.onnx.registry import CONVERTERS, OnnxNode, converter
from planish.ir.graph import Value

# The attributes of each, in the order in which the fused node lists their values.
_ACTIVATIONS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "ParametricSoftplus": ("alpha", "beta"),
    "Relu": (),
    "ScaledTanh": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


@converter("FusedConv", domain=MICROSOFT)
def fused_conv(node: OnnxNode, x: Value, w: Value, bias: Value | None = None, addend: Value | None = None) -> Value:
    y = conv(node, x, w, bias)
    if addend is not None:
        y += ops.match_shape(addend, y.shape, "the tensor to add")
    names = _attributes_of_activation(node)
    values = node.get("activation_params", [])
    if len(values) < len(names):
        raise ModelError(f"{node['activation']} takes {len(names)} activation_params, not {len(values)}")
    return _activated(node, y, dict(zip(names, values)))


@converter("FusedGemm", domain=MICROSOFT)
def fused_gemm(node: OnnxNode, a: Value, b: Value, c: Value | None = None) -> Value:
    values = {name: node[f"activation_{name}"] for name in _attributes_of_activation(node)}
    return _activated(node, gemm(node, a, b, c), values)


def _attributes_of_activation(node: OnnxNode) -> tuple[str, ...]:
    name = node.get("activation")
    if name and name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation '{name}' is not supported")
    return _ACTIVATIONS.get(name, ())


def _activated(node: OnnxNode, y: Value, attributes: dict[str, float]) -> Value:
    name = node.get("activation")
    return CONVERTERS["", name](OnnxNode(name, node.opset, attributes, 1), y) if name else y
