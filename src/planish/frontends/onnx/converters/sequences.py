"""Ops on sequences and optionals."""

from planish import operators as ops
from planish.base.dtypes import BOOL, I64
from planish.base.errors import ModelError
from planish.frontends.onnx.containers import (
    Item,
    Listed,
    OptionalValue,
    Packed,
    TensorList,
    as_sequence,
    as_tensor,
    unwrapped,
)
from planish.frontends.onnx.reading import element_type
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.symbolic import Size, ceil_div, minimum

_MOST_LISTED = 1024  # a longer split is stored whole, and not as one node for each piece


def _place(sequence: TensorList, position: Item, *, may_be_end: bool = False) -> Size:
    return sequence.place(ops.read_size(as_tensor(position)), may_be_end=may_be_end)


@converter("Identity", containers=True)
def identity(node: OnnxNode, x: Item) -> Item:
    return x


@converter("SequenceEmpty")
def sequence_empty(node: OnnxNode) -> Item:
    return Listed(element_type(node.get("dtype", 1)))


@converter("SequenceConstruct")
def sequence_construct(node: OnnxNode, *items: Value) -> Item:
    return Listed(items[0].dtype, items)


@converter("SequenceLength", containers=True)
def sequence_length(node: OnnxNode, sequence: Item) -> Item:
    return ops.sizes(as_sequence(sequence).length)


@converter("SequenceAt", containers=True)
def sequence_at(node: OnnxNode, given: Item, position: Item) -> Item:
    sequence = as_sequence(given)
    return sequence.at(_place(sequence, position))


@converter("SequenceInsert", containers=True)
def sequence_insert(node: OnnxNode, given: Item, x: Item, position: Item | None = None) -> Item:
    sequence = as_sequence(given)
    place = sequence.length if position is None else _place(sequence, position, may_be_end=True)
    return sequence.spliced(place, 0, [as_tensor(x)])


@converter("SequenceErase", containers=True)
def sequence_erase(node: OnnxNode, given: Item, position: Item | None = None) -> Item:
    sequence = as_sequence(given)
    return sequence.spliced(sequence.place(-1) if position is None else _place(sequence, position), 1, [])


@converter("ConcatFromSequence", containers=True)
def concat_from_sequence(node: OnnxNode, sequence: Item) -> Item:
    return as_sequence(sequence).joined(node["axis"], stacked=bool(node["new_axis"]))


@converter("SplitToSequence")
def split_to_sequence(node: OnnxNode, x: Value, split: Value | None = None) -> Item:
    axis = ops.normalise_axis(node["axis"], x.rank)
    extent = x.shape[axis]
    if split is not None and split.rank > 0:
        if isinstance(split.size, int) and split.size <= _MOST_LISTED:
            return Listed(x.dtype, tuple(ops.split(x, axis, ops.read_shape(split))))
        return Packed.of_parts(x, axis, ops.cast(ops.reshape(split, (split.size,)), I64))
    each = 1 if split is None else ops.read_shape(split)[0]
    if each == 0:
        raise ModelError("cannot split into parts of no elements")
    ops.require(each - 1, "cannot split into parts of no elements")
    count = ceil_div(extent, each)
    keeps_axis = split is not None or node["keepdims"]
    if isinstance(count, int) and count <= _MOST_LISTED:
        parts = ops.split(x, axis, [minimum(each, extent - i * each) for i in range(count)])
        return Listed(x.dtype, tuple(part if keeps_axis else ops.squeeze(part, axis) for part in parts))
    if each == 1:
        return Packed.of_rows(ops.move_axis(ops.unsqueeze(x, axis + 1) if keeps_axis else x, axis, 0))
    return Packed.of_parts(x, axis, ops.minimum(ops.sizes(extent) - ops.iota(count) * each, each))


@converter("Optional", containers=True)
def optional(node: OnnxNode, x: Item | None = None) -> Item:
    if x is not None:
        return OptionalValue.of(x)
    holds_tensor = node["type"].HasField("tensor_type")
    tensor = (node["type"] if holds_tensor else node["type"].sequence_type.elem_type).tensor_type
    return OptionalValue(ops.constant(False, BOOL), Listed(element_type(tensor.elem_type)), holds_tensor)


@converter("OptionalHasElement", containers=True)
def optional_has_element(node: OnnxNode, x: Item | None = None) -> Item:
    return x.is_present if isinstance(x, OptionalValue) else ops.constant(x is not None, BOOL)


@converter("OptionalGetElement", containers=True)
def optional_get_element(node: OnnxNode, x: Item) -> Item:
    return unwrapped(x)
