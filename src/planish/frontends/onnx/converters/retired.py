"""The experimental ops that left the standard after opset 9. Older exporters wrote them, and onnxruntime runs them."""

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.onnx.converters.shapes import slice_
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import activations


@converter("Affine")
def affine(node: OnnxNode, x: Value) -> Value:
    return x * node["alpha"] + node["beta"]


@converter("Scale")
def scale(node: OnnxNode, x: Value) -> Value:
    return x * node["scale"]


@converter("ScaledTanh")
def scaled_tanh(node: OnnxNode, x: Value) -> Value:
    return activations.tanh(x * node["beta"]) * node["alpha"]


@converter("ParametricSoftplus")
def parametric_softplus(node: OnnxNode, x: Value) -> Value:
    return activations.softplus(x * node["beta"]) * node["alpha"]


@converter("ImageScaler")
def image_scaler(node: OnnxNode, x: Value) -> Value:
    _check_is_image(x)
    if not node.get("bias"):
        return x * node["scale"]
    bias = ops.match_shape(ops.constant(node["bias"], x.dtype), x.shape[1:2], "the bias")
    return x * node["scale"] + ops.unsqueeze(bias, [1, 2])


@converter("Crop")
def crop(node: OnnxNode, x: Value) -> Value:
    _check_is_image(x)
    left, top, right, bottom = node["border"]
    height, width = node.get("scale") or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return ops.narrow(ops.narrow(x, 2, top, height), 3, left, width)


converter("DynamicSlice")(slice_)


def _check_is_image(x: Value) -> None:
    if x.rank != 4:
        raise ModelError(f"the input is {x.type}, but must have rank 4")
