"""Classifiers' outputs that are no numbers: labels that are text, and ZipMap's dicts.

The compiled code has a label's position in a list in place of its text, and a matrix in place of the dicts. The
program's metadata says how to turn these back. So such a value may only be moved on its way to an output.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from planish.base.errors import UnsupportedError
from planish.frontends.onnx.structure import ML, domain_of, name_of, names_read

_CLASSIFIERS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}
_MOVERS = {"ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


@dataclass
class Labels:
    texts: dict[str, list[str]] = field(default_factory=dict)
    """For each value that is text, what its numbers stand for."""
    keys: dict[str, list[Any]] = field(default_factory=dict)
    """For each value that is a list of dicts, the key of each column."""
    nodes: dict[int, onnx.NodeProto] = field(default_factory=dict)
    """By their positions, nodes that give numbers in place of those that give text."""
    stored: dict[str, onnx.TensorProto] = field(default_factory=dict)
    """The same for initializers."""

    def __contains__(self, name: object) -> bool:
        return name in self.texts or name in self.keys

    def types(self) -> dict[str, str]:
        """As onnxruntime spells them."""
        kinds = {name: "string" if str in map(type, keys) else "int64" for name, keys in self.keys.items()}
        maps = {name: f"seq(map({kind},tensor(float)))" for name, kind in kinds.items()}
        return dict.fromkeys(self.texts, "tensor(string)") | maps

    def as_numbers(self, name: str, value: Any) -> Any:
        """What the compiled code has for a value as onnxruntime gives it."""
        if name in self.keys:
            rows = [[row[key] for key in self.keys[name]] for row in value]
            return np.array(rows, np.float32).reshape(len(rows), len(self.keys[name]))
        if name in self.texts:
            positions = {text: position for position, text in enumerate(self.texts[name])}
            return np.array([positions[text] for text in value.flat], np.int64).reshape(value.shape)
        return value

    def check_readers(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Refuses a node that would take the numbers for what they are not."""
        for node in nodes if self.texts or self.keys else ():
            coded = [name for name in names_read(node) if name in self]
            if coded and not (self._is_moved_by(node) and len(coded) == 1 and node.output[0] in self):
                what = "holds strings" if coded[0] in self.texts else "is a sequence of maps"
                raise UnsupportedError(f"{node.op_type} '{name_of(node)}' cannot read '{coded[0]}', which {what}")

    def _is_moved_by(self, node: onnx.NodeProto) -> bool:
        if not node.input or node.input[0] not in self or domain_of(node) not in ("", ML):
            return False
        if node.input[0] in self.keys:
            return node.op_type == "Identity"
        return node.op_type in _MOVERS or (node.op_type, _attribute(node, "to")) == ("Cast", onnx.TensorProto.STRING)

    def add(self, number: int, node: onnx.NodeProto) -> None:
        """Takes the nodes in the file's order."""
        if not node.output:
            return
        name = node.output[0]
        if self._is_moved_by(node):
            table: dict[str, Any] = self.texts if node.input[0] in self.texts else self.keys
            table[name] = table[node.input[0]]
            if node.op_type == "Cast":
                self.nodes[number] = onnx.helper.make_node("Identity", node.input, node.output, node.name)
        elif domain_of(node) != ML:
            return
        elif node.op_type == "ZipMap":
            texts = _decoded(_attribute(node, "classlabels_strings") or ())
            self.keys[name] = texts or _attribute(node, "classlabels_int64s") or []
        elif node.op_type in _CLASSIFIERS and (texts := _attribute(node, "classlabels_strings")):
            self.texts[name] = _decoded(texts)
            self.nodes[number] = _numbered(node, "classlabels_", _CLASSIFIERS[node.op_type], len(texts))
        elif node.op_type == "LabelEncoder" and (texts := _attribute(node, "values_strings")):
            default = _attribute(node, "default_string")
            self.texts[name] = _decoded([*texts, b"_Unused" if default is None else default])
            self.nodes[number] = _numbered(node, ("values_", "default_"), "values_int64s", len(texts))
            self.nodes[number].attribute.append(onnx.helper.make_attribute("default_int64", len(texts)))


def labels_of(model: onnx.ModelProto) -> Labels:
    labels = Labels()
    if all(domain_of(entry) != ML for entry in model.opset_import):
        return labels
    for tensor in model.graph.initializer:
        if tensor.data_type == tensor.STRING:
            labels.texts[tensor.name] = _decoded(tensor.string_data)
            positions = onnx.numpy_helper.from_array(np.arange(len(tensor.string_data)), tensor.name)
            positions.dims[:] = tensor.dims
            labels.stored[tensor.name] = positions
    for number, node in enumerate(model.graph.node):
        labels.add(number, node)
    return labels


def _attribute(node: onnx.NodeProto, name: str) -> Any:
    return next((onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name), None)


def _decoded(texts: Sequence[bytes]) -> list[str]:
    return [text.decode(errors="backslashreplace") for text in texts]


def _numbered(node: onnx.NodeProto, dropped: str | tuple[str, ...], name: str, count: int) -> onnx.NodeProto:
    """The node without the attributes that start so, and with one that counts from 0."""
    kept = [attribute for attribute in node.attribute if not attribute.name.startswith(dropped)]
    changed = onnx.helper.make_node(node.op_type, node.input, node.output, node.name, domain=node.domain)
    changed.attribute.extend([*kept, onnx.helper.make_attribute(name, list(range(count)))])
    return changed
