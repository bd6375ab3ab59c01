"""The fused ops that onnxruntime's optimisers leave in a model. They are spelt out, and fused again like any others."""

from planish import operators as ops
from planish.base.dtypes import I32
from planish.base.errors import ModelError
from planish.frontends.onnx.converters.normalisation import stashed
from planish.frontends.onnx.microsoft import MICROSOFT
from planish.frontends.onnx.reading import element_type
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value


@converter("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(node: OnnxNode, x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(x + bias if bias else x, approximate=node.op_type == "FastGelu")


@converter("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: OnnxNode, x: Value) -> Value:
    return x * ops.elementwise("sigmoid", x * node["alpha"])


@converter("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(node: OnnxNode, a: Value, b: Value) -> Value:
    def turned(x: Value, side: str) -> Value:
        x = ops.move_axis(x, 0, -2) if node.get(f"transBatch{side}") else x
        return ops.move_axis(x, -1, -2) if node.get(f"trans{side}") and x.rank > 1 else x

    y = ops.matmul(turned(a, "A"), turned(b, "B"))
    return y if node["alpha"] == 1 else y * node["alpha"]


def _normalise(
    x: Value, scale: Value, bias: Value | None, epsilon: float, *, centre: bool, axis: int = -1
) -> list[Value]:
    """The result, the mean that was taken off, and the reciprocal of the deviation."""
    wide = ops.widen(x)
    axes = range(ops.normalise_axis(axis, x.rank), x.rank)
    mean = ops.mean(wide, axes, keepdims=True)
    centred = wide - mean if centre else wide
    inverse = ops.elementwise("rsqrt", ops.mean(centred * centred, axes, keepdims=True) + epsilon)
    if centre:
        return [ops.layer_norm(x, scale, bias, axes=axes, epsilon=epsilon), mean, inverse]
    y = wide * inverse * ops.cast(scale, wide.dtype)
    return [
        ops.cast(y + ops.cast(bias, y.dtype) if bias else y, scale.dtype),
        ops.full(mean.shape, 0, mean.dtype),
        inverse,
    ]


@converter("SimplifiedLayerNormalization")
def simplified_layer_norm(node: OnnxNode, x: Value, scale: Value) -> list[Value]:
    y, _, inverse = _normalise(stashed(node, x), scale, None, node["epsilon"], centre=False, axis=node["axis"])
    return [y] if node.output_count < 2 else [y, ops.cast(inverse, element_type(node["stash_type"]))]


@converter("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    node: OnnxNode, x: Value, skip: Value, scale: Value, shift: Value | None = None, bias: Value | None = None
) -> list[Value]:
    total = (x + bias if bias else x) + skip
    centre = node.op_type == "SkipLayerNormalization"
    return [*_normalise(total, scale, shift, node["epsilon"], centre=centre), total]


@converter("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_norm(
    node: OnnxNode, x: Value, skip: Value, scale: Value, bias: Value | None = None
) -> list[Value]:
    return skip_layer_norm(node, x, skip, scale, None, bias)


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
