"""The fused ops that onnxruntime's optimisers leave in a model. They are spelt out, and fused again like any others."""

from planish import operators as ops
from planish.base.dtypes import I32
from planish.base.errors import ModelError
from planish.frontends.onnx.converters.normalisation import axes_from, stashed
from planish.frontends.onnx.microsoft import MICROSOFT
from planish.frontends.onnx.reading import element_type
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import activations, normalisation


@converter("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(node: OnnxNode, x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(x + bias if bias else x, approximate=node.op_type == "FastGelu")


@converter("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: OnnxNode, x: Value) -> Value:
    return activations.swish(x, node["alpha"])


@converter("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(node: OnnxNode, a: Value, b: Value) -> Value:
    def turned(x: Value, side: str) -> Value:
        x = ops.move_axis(x, 0, -2) if node.get(f"transBatch{side}") else x
        return ops.move_axis(x, -1, -2) if node.get(f"trans{side}") and x.rank > 1 else x

    y = ops.matmul(turned(a, "A"), turned(b, "B"))
    return y if node["alpha"] == 1 else y * node["alpha"]


@converter("SimplifiedLayerNormalization")
def simplified_layer_norm(node: OnnxNode, x: Value, scale: Value) -> list[Value]:
    x = stashed(node, x)
    axes = axes_from(node["axis"], x)
    y = ops.cast(normalisation.rms_norm(x, scale, axes, node["epsilon"]), scale.dtype)
    if node.output_count < 2:
        return [y]
    return [y, ops.cast(normalisation.inverse_rms(x, axes, node["epsilon"]), element_type(node["stash_type"]))]


def _with_skip(x: Value, skip: Value, bias: Value | None) -> Value:
    return x + skip if bias is None else x + bias + skip


@converter("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    node: OnnxNode, x: Value, skip: Value, scale: Value, shift: Value | None = None, bias: Value | None = None
) -> list[Value]:
    total = _with_skip(x, skip, bias)
    mean, inverse = normalisation.statistics(total, -1, node["epsilon"])
    return [ops.layer_norm(total, scale, shift, epsilon=node["epsilon"]), mean, inverse, total]


@converter("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_norm(
    node: OnnxNode, x: Value, skip: Value, scale: Value, bias: Value | None = None
) -> list[Value]:
    total = _with_skip(x, skip, bias)
    y = ops.cast(normalisation.rms_norm(total, scale, -1, node["epsilon"]), scale.dtype)
    inverse = normalisation.inverse_rms(total, -1, node["epsilon"])
    return [y, ops.full(inverse.shape, 0, inverse.dtype), inverse, total]


@converter("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    node: OnnxNode,
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
) -> list[Value]:
    if (segments is None) != (segment_table is None):
        raise ModelError("it needs both the segment ids and their table, or neither")
    total = ops.gather(word_table, [ids])
    total += ops.gather(position_table, [positions]) if positions else ops.narrow(position_table, 0, 0, ids.shape[-1])
    if segments and segment_table:
        total += ops.gather(segment_table, [segments])
    lengths = ops.reduce("add", ops.cast(ops.equal(mask, 1), I32), 1) if mask else ops.full(ids.shape[:1], 0, I32)
    return [ops.layer_norm(total, scale, shift, epsilon=node["epsilon"]), lengths, total]
