"""Ops that change the resolution: transposed convolution and resizing."""

from functools import reduce

from planish import operators as ops
from planish.base.dtypes import F32
from planish.base.errors import ModelError
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.ir.types import MAX_RANK
from planish.operators.library.resampling import Sampler, Stretch, resize, scaled_length
from planish.operators.library.transposed import conv_transpose, spread_extent
from planish.symbolic import Size, maximum


@converter("ConvTranspose")
def transposed_convolution(node: OnnxNode, x: Value, w: Value, bias: Value | None = None) -> Value:
    rank = x.rank - 2
    mode = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") if node["auto_pad"] else "NOTSET"
    node.confirm("kernel_shape", w.shape[2:], "the weights")
    strides = node.get("strides") or [1] * rank
    dilations = node.get("dilations") or [1] * rank
    extras = node.get("output_padding") or [0] * rank
    stated = node.get("pads") or [0] * 2 * rank
    wanted = node.get("output_shape", [])[-rank:]
    if not wanted and mode.startswith("SAME"):
        wanted = [extent * stride for extent, stride in zip(x.shape[2:], strides)]
    per_axis = (w.shape[2:], strides, dilations, extras, wanted or strides)
    if any(len(each) != rank for each in per_axis) or len(stated) != 2 * rank:
        raise ModelError(f"the kernel, strides, dilations, pads and output shape do not fit {rank} spatial axes")
    pads: list[tuple[Size, Size]] = []
    for d in range(rank):
        if wanted:
            whole = spread_extent(x.shape[2 + d], w.shape[2 + d], strides[d], dilations[d])
            excess = maximum(whole + extras[d] - wanted[d], 0)
            before = excess // 2 if mode == "SAME_UPPER" else excess - excess // 2
            pads.append((before, whole - before - wanted[d]))
        elif mode == "VALID":
            pads.append((0, -extras[d]))
        else:
            pads.append((stated[d], stated[rank + d] - extras[d]))
    return conv_transpose(x, w, bias, strides=strides, dilations=dilations, pads=pads, groups=node["group"])


def _elements(vector: Value | None) -> list[Value]:
    """As f32 scalars. Exporters join constant scales to computed ones, and the constants stay constants."""
    if vector is None:
        return []
    if vector.rank != 1:
        raise ModelError(f"the scales and the region must be vectors, not {vector.type}")
    if parts := vector.operands("concat"):
        return [element for part in parts for element in _elements(part)]
    count = ops.static_size(vector.size, "the number of scales")
    if count > 2 * MAX_RANK:
        raise ModelError(f"{vector.type} is too long for the scales or the region of any tensor")
    return [ops.cast(ops.reshape(ops.narrow(vector, 0, i, 1), ()), F32) for i in range(count)]


@converter("Upsample")
def upsample(node: OnnxNode, x: Value, scales: Value | None = None) -> Value:
    factors = _elements(ops.constant(node["scales"], F32) if scales is None else scales)
    if len(factors) != x.rank:
        raise ModelError(f"{x.type} takes {x.rank} scales, not {len(factors)}")
    stretches = [Stretch(d, scaled_length(x.shape[d], factor), factor) for d, factor in enumerate(factors)]
    return resize(x, stretches, Sampler(node["mode"].replace("bilinear", "linear"), "asymmetric", "legacy"))


@converter("Resize")
def resize_(
    node: OnnxNode, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value:
    if node.opset < 11:
        return upsample(node, x, roi)
    sampler = Sampler(
        node["mode"],
        node["coordinate_transformation_mode"],
        node["nearest_mode"],
        node["cubic_coeff_a"],
        bool(node["exclude_outside"]),
        bool(node.get("antialias")),
        node["extrapolation_value"],
    )
    axes = [ops.normalise_axis(axis, x.rank) for axis in node.get("axes") or range(x.rank)]
    ops.normalise_axes(axes, x.rank)
    factors = _elements(scales)
    lengths = [] if sizes is None else ops.read_shape(sizes)
    if sorted([len(factors), len(lengths)]) != [0, len(axes)]:
        raise ModelError(f"give either {len(axes)} scales or {len(axes)} sizes, not {len(factors)} and {len(lengths)}")
    extents = [x.shape[axis] for axis in axes]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if factors:
        lengths = list(map(scaled_length, extents, factors))
    elif policy != "stretch":
        ratios = [ops.as_value(length, F32) / extent for length, extent in zip(lengths, extents)]
        factors = [reduce(ops.minimum if policy == "not_larger" else ops.maximum, ratios)] * len(axes)
        lengths = [ops.read_size(factors[0] * extent + 0.5, at_least_zero=True) for extent in extents]
    ends = _elements(roi) if sampler.coordinates == "tf_crop_and_resize" else []
    if len(ends) not in (0, 2 * len(axes)):
        raise ModelError(f"the region must have {2 * len(axes)} numbers, not {len(ends)}")
    stretches = []
    for i, axis in enumerate(axes):
        region = (ends[i], ends[len(axes) + i]) if ends else None
        stretches.append(Stretch(axis, lengths[i], factors[i] if factors else None, region))
    return resize(x, stretches, sampler)
