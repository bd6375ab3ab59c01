"""Ops of vision models: moving pixels between axes, sampling, and choosing among boxes."""

from planish import operators as ops
from planish.base.dtypes import I64
from planish.base.errors import ModelError
from planish.frontends.onnx.converters.linear import window_attributes
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import sampling
from planish.operators.library.pooling import Pool
from planish.operators.library.searching import suppress_overlaps


def _blocks(node: OnnxNode, x: Value) -> tuple[int, tuple[int, ...]]:
    """The block size, and the order that takes [n, *split channels, h, w] to [n, c, h, block, w, block]."""
    if x.rank != 4 or node["blocksize"] < 1:
        raise ModelError(f"cannot divide {x.type} into blocks of {node['blocksize']}")
    order = (0, 3, 4, 1, 5, 2) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 4, 2, 5, 3)
    return node["blocksize"], order


@converter("DepthToSpace")
def depth_to_space(node: OnnxNode, x: Value) -> Value:
    block, order = _blocks(node, x)
    n, channels, h, w = x.shape
    spread = (n, channels // block**2, h, block, w, block)
    x = ops.transpose(ops.reshape(x, [spread[order.index(d)] for d in range(6)]), order)
    return ops.reshape(x, (n, channels // block**2, h * block, w * block))


@converter("SpaceToDepth")
def space_to_depth(node: OnnxNode, x: Value) -> Value:
    block, order = _blocks(node, x)
    n, channels, h, w = x.shape
    x = ops.reshape(x, (n, channels, h // block, block, w // block, block))
    x = ops.transpose(x, [order.index(d) for d in range(6)])
    return ops.reshape(x, (n, channels * block**2, h // block, w // block))


@converter("Col2Im")
def col2im(node: OnnxNode, columns: Value, image_shape: Value, block_shape: Value) -> Value:
    space = ops.read_shape(image_shape)
    taps = ops.static_values(block_shape, "the shape of a block")
    strides, dilations, pads = window_attributes(node, space, taps)
    if columns.rank != 3:
        raise ModelError(f"the input is {columns.type}, but must have rank 3")
    return Pool(taps, strides, dilations, pads).fold(columns, space)


@converter("GridSample")
def grid_sample(node: OnnxNode, x: Value, grid: Value) -> Value:
    return sampling.grid_sample(
        x,
        grid,
        mode=node.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi"),
        padding=node.choice("padding_mode", "zeros", "border", "reflection"),
        align_corners=bool(node["align_corners"]),
    )


@converter("RoiAlign")
def roi_align(node: OnnxNode, x: Value, boxes: Value, samples: Value) -> Value:
    return sampling.roi_align(
        x,
        ops.widen(ops.match_shape(boxes, (samples.size, 4), "the boxes")) * node["spatial_scale"],
        samples,
        (node["output_height"], node["output_width"]),
        ratio=node["sampling_ratio"],
        half_pixel=node.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel") == "half_pixel",
        combine=node.choice("mode", "avg", "max"),
    )


@converter("MaxRoiPool")
def max_roi_pool(node: OnnxNode, x: Value, regions: Value) -> Value:
    count = regions.shape[0]
    sample, *corners = ops.split(ops.widen(ops.match_shape(regions, (count, 5), "the regions")), 1, [1] * 5)
    scaled = [corner * node["spatial_scale"] for corner in corners]
    left, top, right, bottom = [
        ops.elementwise("trunc", c + ops.where(c < 0, -0.5, ops.as_value(0.5, c.dtype))) for c in scaled
    ]
    found = ops.gather(x, [ops.cast(ops.squeeze(sample, 1), I64)])
    filled = []
    for axis, parts, start, end in zip((2, 3), node["pooled_shape"], (top, left), (bottom, right), strict=True):
        size = ops.maximum(end - start + 1, 1) / parts
        part = ops.cast(ops.iota(parts), start.dtype)
        low = ops.unsqueeze(ops.elementwise("floor", part * size) + start, 2)
        high = ops.unsqueeze(ops.elementwise("ceil", (part + 1) * size) + start, 2)
        pixel = ops.cast(ops.iota(x.shape[axis]), start.dtype)
        inside = ops.unsqueeze((pixel >= low) & (pixel < high), (1, 4) if axis == 2 else (1, 2))
        found = ops.reduce("max", ops.where(inside, ops.unsqueeze(found, axis), x.dtype.lowest), axis + 1)
        filled.append(ops.reduce("max", inside, axis + 1))
    return ops.where(filled[0] & filled[1], found, 0)


@converter("DeformConv")
def deform_conv(
    node: OnnxNode, x: Value, w: Value, offsets: Value, bias: Value | None = None, mask: Value | None = None
) -> Value:
    windows = window_attributes(node, x.shape[2:], w.shape[2:])
    y = sampling.deformable_conv(x, w, offsets, mask, windows, groups=node["group"], offset_groups=node["offset_group"])
    return ops.cast(y if bias is None else y + ops.reshape(ops.widen(bias), ops.positions(y, 1).shape), x.dtype)


@converter("NonMaxSuppression")
def non_max_suppression(
    node: OnnxNode,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
) -> Value:
    if scores.rank != 3:
        raise ModelError(f"the scores are {scores.type}, but must have rank 3")
    a, b = ops.split(ops.match_shape(boxes, (scores.shape[0], scores.shape[2], 4), "the boxes"), 2, (2, 2))
    if node["center_point_box"]:  # a is the centre, and b the size
        low = a - b / 2
        high = a + b / 2
    else:  # they are any two opposite corners
        low = ops.minimum(a, b)
        high = ops.maximum(a, b)
    return suppress_overlaps(
        low,
        high,
        scores,
        ops.constant(True) if least_score is None else scores > ops.reshape(least_score, ()),
        0 if most is None else ops.read_size(most, at_least_zero=True),
        ops.constant(0, boxes.dtype) if overlap is None else ops.reshape(overlap, ()),
    )
