"""Sizes that an ONNX file names alike, and that a call gives different values.

Exporters use names freely, and onnxruntime checks none. Code is quicker where sizes are known to be equal, so the
compiler believes the names until a call shows otherwise.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np

from planish.ir.declared import Declared, Dimension

Inputs = Mapping[str, Declared]


def loose_size_facts(frontend: Any) -> dict[str, Any]:
    """The part of a program's metadata that this module reads. Only ONNX models have any."""
    if not type(frontend).__module__.startswith("planish.frontends.onnx"):
        return {}
    graph = frontend.file.proto.graph
    labels = {size.dim_param for value in graph.input for size in value.type.tensor_type.shape.dim}
    return {"loose_sizes": sorted(label for label in labels if label), "read_only_if": _branch_inputs(graph)}


def _branch_inputs(graph: Any) -> dict[str, tuple[str, bool]]:
    """The inputs that only one side of an If reads, with the input that is its condition, and that side."""
    from onnx import NodeProto

    from planish.frontends.onnx.structure import names_read

    inputs = {value.name for value in graph.input}
    branching = [node for node in graph.node if node.op_type == "If" and inputs.intersection(node.input)]
    if not branching:
        return {}
    readers = Counter(name for node in graph.node for name in set(names_read(node)))
    found = {}
    for node in branching:
        sides = {side.name: set(names_read(NodeProto(attribute=[side]))) for side in node.attribute}
        when_true = sides.get("then_branch", set())
        when_false = sides.get("else_branch", set())
        for name in sorted((when_true ^ when_false) & inputs):
            if readers[name] == 1 and name != node.input[0]:
                found[name] = node.input[0], name in when_true
    return found


def with_fitting_dummies(
    inputs: Inputs, outputs: Collection[str], metadata: Mapping[str, Any], feeds: Mapping[str, Any]
) -> dict[str, Any] | None:
    """The feeds, with zeros of a fitting shape for each that this call's branch does not read. None if none changes.

    The first step of a merged decoder is fed such dummies for its cache.
    """
    unread = [
        name
        for name, (flag, side) in metadata.get("read_only_if", {}).items()
        if name in inputs and name not in outputs and flag in inputs and bool(np.any(feeds[flag])) != side
    ]
    sizes: dict[str, int] = {}
    changed = {}
    for name in [*(name for name in inputs if name not in unread), *unread]:
        given = _shape_of(feeds[name])
        stated = inputs[name].shape
        if stated is None or len(stated) != len(given):
            continue
        shape = tuple(sizes.setdefault(s, size) if isinstance(s, str) else size for s, size in zip(stated, given))
        if name in unread and shape != given:
            changed[name] = np.zeros(shape, inputs[name].dtype.numpy)
    return {**feeds, **changed} if changed else None


def types_for(inputs: Inputs, loose: Collection[str], feeds: Mapping[str, Any]) -> dict[str, Declared]:
    """The types in which each loose name stands for one value of this call.

    A 1 among others becomes the number, since it is there to be broadcast.
    """
    shapes = {name: _shape_of(feeds[name]) for name, type in inputs.items() if type.shape is not None}
    values: dict[Dimension, list[int]] = {}
    for name, shape in shapes.items():
        for label, size in zip(inputs[name].shape or (), shape):
            if label in loose and size not in values.setdefault(label, []):
                values[label].append(size)

    def renamed(label: Dimension, size: int | None) -> Dimension:
        seen = values.get(label, [])
        if len(seen) < 2 or size is None:
            return label
        if size == 1:
            return 1
        return f"{label}" + "'" * [other for other in seen if other != 1].index(size)

    types = {}
    for name, shape in shapes.items():
        stated = inputs[name].shape or ()
        fits = len(stated) == len(shape)
        types[name] = Declared(inputs[name].dtype, tuple(map(renamed, stated, shape)) if fits else stated)
    return types


def untied_types(inputs: Inputs, loose: Collection[str], families: Mapping[str, Hashable]) -> dict[str, Declared]:
    """The types in which no loose name is shared. Inputs of one family, as the layers of a cache are, stay alike."""
    places: dict[Dimension, list[Hashable]] = {}
    types = {}
    for name, type in inputs.items():
        shape = []
        for axis, label in enumerate(type.shape or ()):
            if label in loose:
                place = families.get(name, name), axis
                seen = places.setdefault(label, [])
                if place not in seen:
                    seen.append(place)
                label = f"{label}" + (f"'{seen.index(place)}" if seen.index(place) else "")
            shape.append(label)
        types[name] = Declared(type.dtype, None if type.shape is None else tuple(shape))
    return types


def _shape_of(feed: Any) -> tuple[int, ...]:
    """An array on a device has a shape of its own. A list or an OrtValue has none that is a tuple."""
    shape = getattr(feed, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else np.asarray(feed).shape
