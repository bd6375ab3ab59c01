"""Restates a node of opsets 1 to 6 in the terms of later ones, which are those that the converters know."""

from collections.abc import Callable
from typing import Any

from onnx import TensorProto

from planish import operators as ops
from planish.base.dtypes import I64
from planish.base.errors import ModelError
from planish.frontends.onnx.registry import OnnxNode
from planish.ir.graph import Value

FIRST_MODERN_OPSET = 7

Upgrade = Callable[..., list[Value]]
_UPGRADES: dict[str, Upgrade] = {}


def upgraded(node: OnnxNode, inputs: list[Any]) -> list[Any]:
    """The inputs that the node's converter takes. The node's attributes are changed in place."""
    if node.opset >= FIRST_MODERN_OPSET or node.op_type not in _UPGRADES:
        return inputs
    return _UPGRADES[node.op_type](node, *inputs)


def _upgrade(*op_types: str) -> Callable[[Upgrade], Upgrade]:
    def register(function: Upgrade) -> Upgrade:
        _UPGRADES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _from_axis(x: Value, axis: int, rank: int) -> Value:
    """x, lined up from that axis of a tensor of this rank."""
    after = rank - ops.normalise_axis(axis, rank) - x.rank
    if after < 0:
        raise ModelError(f"{x.type} does not fit from axis {axis} on in a tensor of rank {rank}")
    return ops.reshape(x, x.shape + (1,) * after)


@_upgrade("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
def _broadcast(node: OnnxNode, a: Value, b: Value) -> list[Value]:
    is_placed = node["broadcast"] and "axis" in node.attributes and b.size != 1
    return [a, _from_axis(b, node["axis"], a.rank) if is_placed else b]


@_upgrade("PRelu")
def _slope_by_channel(node: OnnxNode, x: Value, slope: Value) -> list[Value]:
    return [x, _from_axis(slope, 1, x.rank) if slope.rank == 1 and x.rank > 1 else slope]


@_upgrade("Cast")
def _type_by_name(node: OnnxNode, x: Value) -> list[Value]:
    if isinstance(node["to"], str):
        node.attributes["to"] = TensorProto.DataType.Value(node["to"].upper())
    return [x]


@_upgrade("Reshape")
def _shape_as_input(node: OnnxNode, x: Value, shape: Value | None = None) -> list[Value]:
    return [x, ops.constant(node["shape"], I64) if shape is None else shape]


@_upgrade("Tile")
def _repeats_for_all_axes(node: OnnxNode, x: Value, repeats: Value, axis: Value | None = None) -> list[Value]:
    if axis is None:
        return [x, repeats]
    (along,) = ops.static_values(ops.cast(axis, I64), "the axis")
    count = ops.read_size(ops.cast(repeats, I64))
    return [x, ops.sizes(ops.replaced((1,) * x.rank, ops.normalise_axis(along, x.rank), count))]


@_upgrade("Split")
def _lengths_as_integers(node: OnnxNode, x: Value, *lengths: Value) -> list[Value]:
    node.attributes.setdefault("axis", 0)
    return [x, *(ops.cast(each, I64) for each in lengths)]


@_upgrade("AveragePool", "Concat", "GRU", "Pad", "Upsample")
def _renamed_attributes(node: OnnxNode, *inputs: Value) -> list[Value]:
    attributes = node.attributes
    if node.op_type == "AveragePool":
        attributes["count_include_pad"] = 0
    elif node.op_type == "Concat":
        attributes.setdefault("axis", 1)
    elif node.op_type == "GRU":
        attributes.setdefault("linear_before_reset", 0)
        attributes["direction"] = node["direction"].replace("foward", "forward")  # the default, as opset 1 spells it
    elif node.op_type == "Pad":
        attributes.setdefault("pads", node.get("paddings"))
    else:
        attributes["scales"] = [1.0, 1.0, node["height_scale"], node["width_scale"]]
    return list(inputs)
