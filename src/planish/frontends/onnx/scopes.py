"""Walks the graphs and functions of an ONNX model, and hands each node to its converter."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from planish import operators as ops
from planish.base.errors import ModelError, NeedsValuesError, UnsupportedError
from planish.base.origins import NO_ORIGINS, Origins
from planish.frontends.onnx.containers import Item, as_tensor
from planish.frontends.onnx.narrow_types import NARROW_INTEGERS, NARROW_READERS, NarrowInteger, narrow_result
from planish.frontends.onnx.old_opsets import upgraded
from planish.frontends.onnx.reading import ModelFile, element_type
from planish.frontends.onnx.registry import CONVERTERS, TAKES_CONTAINERS, OnnxNode
from planish.frontends.onnx.schemas import Schema, schema_of
from planish.frontends.onnx.structure import (
    Stored,
    domain_of,
    initializers,
    name_of,
    needed_nodes,
    opsets_of,
)
from planish.frontends.onnx.survey import function_key, local_functions
from planish.ir.graph import Value
from planish.operators.primitives.sources import Constant, Sizes

# A loop's body is read again when it shows that a size changes, and nested loops multiply that.
MAX_READINGS = 64
_SPARE_READINGS = 10_000
_SMALL_NODE = 1024  # bytes

Attributes = Mapping[str, onnx.AttributeProto]


class Reading:
    """What all scopes of one import share."""

    def __init__(self, file: ModelFile, node_count: int) -> None:
        self.file = file
        self.functions = local_functions(file.proto)
        self._budget = MAX_READINGS * node_count + _SPARE_READINGS

    def count_node(self) -> None:
        self._budget -= 1
        if self._budget < 0:
            raise UnsupportedError("too many loops whose sizes change are nested in one another")


@dataclass(frozen=True)
class Context:
    """What a graph inherits from the node that it belongs to."""

    reading: Reading
    opsets: dict[str, int]
    path: tuple[str, ...] = ()
    """Its place in the operation tree."""
    prefix: tuple[str, ...] = ()
    """The start of the names of the nodes around it, which exporters repeat in its own."""
    attributes: Attributes = field(default_factory=dict)
    """In a function, the attributes of the call."""
    is_definition: bool = False
    """Inside the standard's definition of an op, whose nodes are no part of the user's model."""

    def identity(self, node: onnx.NodeProto) -> tuple[str, str, tuple[str, ...]]:
        folders = _parts(node)[:-1]
        repeated = len(self.prefix) if folders[: len(self.prefix)] == self.prefix else 0
        return name_of(node), node.op_type, self.path + folders[repeated:]

    def inside(self, node: onnx.NodeProto, *labels: str) -> Context:
        parts = _parts(node)
        return replace(self, path=(*self.identity(node)[2], *parts[-1:], *labels), prefix=parts[:-1])

    def record_unused(self, node: onnx.NodeProto) -> None:
        """Gives the report a node that is never converted, and the nodes inside it."""
        if not self.is_definition:
            ops.current().provenance.add(*self.identity(node))
            for attribute in node.attribute:
                for inner in attribute.g.node:  # any other attribute reads as an empty graph
                    self.inside(node, attribute.name).record_unused(inner)


def _parts(node: onnx.NodeProto) -> tuple[str, ...]:
    return tuple(filter(None, name_of(node).split("/")))


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it adds its nodes to the graph being built."""

    proto: onnx.GraphProto
    context: Context
    outer: Scope

    def __call__(self, *arguments: Item) -> list[Item]:
        stored = initializers(self.proto)
        names = [value.name for value in self.proto.input]
        if len(arguments) > len(names) or not stored.keys() >= set(names[len(arguments) :]):
            raise ModelError(f"its subgraph takes {len(names)} inputs, but is given {len(arguments)}")
        scope = Scope(self.context, dict(zip(names, arguments)), stored, self.outer)
        return scope.run(self.proto.node, [value.name for value in self.proto.output])

    def record_unused(self) -> None:
        for node in self.proto.node:
            self.context.record_unused(node)


class Scope:
    """The values of one graph, or of one call of a function, by name. An omitted argument is None."""

    def __init__(
        self, context: Context, values: Mapping[str, Item | None], stored: Mapping[str, Stored], outer: Scope | None
    ) -> None:
        self._context = context
        self._values = dict(values)
        self._stored = stored
        self._narrow: dict[str, NarrowInteger | None] = {}
        self._outer = outer
        self._graph = ops.current()
        self._known_results: dict[Hashable, Sequence[Item | None]] = {}
        self.producers: dict[str, Origins] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._values or name in self._stored or (self._outer is not None and name in self._outer)

    def find(self, name: str, reader: str = "") -> Item | None:
        """Initializers are read when a node needs them, so one that none does can be anything."""
        if name not in self._values and name not in self._stored:
            return self._outer.find(name, reader) if name and self._outer else None
        narrow = self._narrow_type(name)
        if narrow and reader not in NARROW_READERS:
            raise UnsupportedError(f"'{name}': element type {narrow} is not supported here; dequantise or cast it")
        if name not in self._values:
            outer = self._graph.created
            self._graph.created = None  # a weight is not the work of its first reader
            with ops.building(self._graph, NO_ORIGINS):
                self._values[name] = _named(ops.constant(self._context.reading.file.array(self._stored[name])), name)
            self._graph.created = outer
        return self._values[name]

    def _narrow_type(self, name: str) -> NarrowInteger | None:
        if name in self._stored:
            return NARROW_INTEGERS.get(getattr(self._stored[name], "data_type", 0))
        if name in self._values or self._outer is None:
            return self._narrow.get(name)
        return self._outer._narrow_type(name)

    def run(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], needed: list[int] | None = None
    ) -> list[Item]:
        needed = needed_nodes(nodes, outputs, self) if needed is None else needed
        for number in needed:
            self._convert(nodes[number])
        for number in sorted(set(range(len(nodes))).difference(needed)):
            self._context.record_unused(nodes[number])
        results = [self.find(name) for name in outputs]
        if None in results:
            raise ModelError(f"the output '{outputs[results.index(None)]}' has no value")
        return [x for x in results if x is not None]

    def _convert(self, node: onnx.NodeProto) -> None:
        context = self._context
        if not context.is_definition:
            context.reading.count_node()
        recording = nullcontext(NO_ORIGINS) if context.is_definition else ops.source_operation(*context.identity(node))
        with recording as origins:
            try:
                results = self._apply_or_recall(node)
            except ModelError as error:
                if isinstance(error, NeedsValuesError) or context.is_definition:
                    raise
                raise type(error)(f"{ops.current().provenance.describe(origins)}: {error}") from error.__cause__
        for number, name in enumerate(node.output):
            if name:
                self._values[name] = results[number] if context.is_definition else _named(results[number], name)
                self.producers[name] = origins

    def _apply_or_recall(self, node: onnx.NodeProto) -> Sequence[Item | None]:
        """Exporters repeat the same constants and the same arithmetic on shapes, often in most of a model's nodes."""
        graph = self._graph
        key = self._key_if_known(node)
        if key in self._known_results:
            graph.provenance.folded.update(graph.origins)
            self._narrow.update(dict.fromkeys(node.output))
            return self._known_results[key]
        requirements = len(graph.requirements)
        results = self._apply(node)
        is_plain = len(graph.requirements) == requirements and not any(map(self._narrow.get, node.output))
        if key and is_plain and all(map(_is_known, results)):
            self._known_results[key] = results
        return results

    def _key_if_known(self, node: onnx.NodeProto) -> Hashable:
        """All that decides the results of a standard op on known inputs, and None for any other node."""
        names = node.input[:]
        inputs = [*map(self._values.get, names)]
        if not all(map(_is_known, inputs)) or any(map(self._narrow_type, names)):
            return None
        if node.domain or node.ByteSize() > _SMALL_NODE or function_key(node) in self._context.reading.functions:
            return None
        attributes = node.attribute[:]
        if any(attribute.HasField("g") for attribute in attributes):
            return None
        texts = [attribute.SerializeToString() for attribute in attributes]
        return node.op_type, *inputs, *texts, *map(bool, node.output[:])

    def _apply(self, node: onnx.NodeProto) -> Sequence[Item | None]:
        context = self._context
        key = (domain_of(node), node.op_type)
        inputs = [self.find(name, node.op_type) for name in node.input]
        attributes = self._attributes(node)
        function = context.reading.functions.get(function_key(node))
        if function is not None and not context.is_definition:
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return _call(function, node, inputs, replace(context.inside(node), attributes=defaults | attributes), None)
        opset = context.opsets.get(key[0], 1)
        schema = schema_of(*key, opset)
        if key in CONVERTERS and key not in TAKES_CONTAINERS:
            inputs = [None if x is None else as_tensor(x) for x in inputs]
        outputs = max((number + 1 for number, name in enumerate(node.output) if name), default=0)
        if schema and not context.is_definition:
            schema.check(attributes, inputs, outputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        if key not in CONVERTERS:
            return self._expand(node, schema, attributes, inputs, opset)
        defaults = schema.defaults if schema else {}
        values = {name: self._value(node, attribute) for name, attribute in (defaults | attributes).items()}
        counted = len(node.output) if node.op_type == "Split" else outputs
        narrow_inputs = [self._narrow_type(name) for name in node.input]
        narrow = narrow_result(node.op_type, narrow_inputs, attributes)
        self._narrow.update(dict.fromkeys(node.output, narrow))
        return _converted(OnnxNode(node.op_type, opset, values, counted, narrow_inputs, narrow), key, inputs)

    def _expand(
        self, node: onnx.NodeProto, schema: Schema | None, attributes: Attributes, inputs: list[Item | None], opset: int
    ) -> Sequence[Item | None]:
        if not schema or not schema.has_body:
            raise UnsupportedError(f"it is defined by way of {node.op_type}, which is not supported")
        names = [name if x is not None else "" for name, x in zip(node.input, inputs)]
        resolved = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=names, output=node.output)
        for name, attribute in attributes.items():
            resolved.attribute.append(attribute)
            resolved.attribute[-1].name = name
        context = replace(self._context, attributes={**schema.defaults, **attributes}, is_definition=True)
        return _call(schema.body(resolved, inputs, opset), node, inputs, context, self)

    def _attributes(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        if len({a.name for a in node.attribute}) < len(node.attribute):
            raise ModelError("it has two attributes of one name")
        found = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                found[attribute.name] = attribute
            elif attribute.ref_attr_name in self._context.attributes:  # in a function, it names one of the call's
                found[attribute.name] = self._context.attributes[attribute.ref_attr_name]
        return found

    def _value(self, node: onnx.NodeProto, attribute: onnx.AttributeProto) -> Any:
        value: Any = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return Subgraph(value, self._context.inside(node, attribute.name), self)
        if isinstance(value, Stored):
            if getattr(value, "data_type", 0) in NARROW_INTEGERS and node.op_type != "Constant":
                element_type(value.data_type)  # refuses it by name
            return self._context.reading.file.array(value)
        if attribute.type == attribute.STRINGS:
            return [item.decode(errors="replace") for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def _is_known(x: Item | None) -> bool:
    """Whether it is a constant, or a tensor of sizes."""
    return isinstance(x, Value) and x.node is not None and isinstance(x.node.op, (Constant, Sizes))


def _named(x: Item | None, name: str) -> Item | None:
    if isinstance(x, Value) and not x.name:
        x.name = name
    return x


def _call(
    function: onnx.FunctionProto, node: onnx.NodeProto, inputs: list[Item | None], context: Context, outer: Scope | None
) -> list[Item | None]:
    wanted = [number for number, name in enumerate(node.output) if name]
    if len(inputs) > len(function.input) or max(wanted, default=-1) >= len(function.output):
        raise ModelError(f"its function has only {len(function.input)} inputs and {len(function.output)} outputs")
    arguments = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
    scope = Scope(replace(context, opsets=context.opsets | opsets_of(function)), arguments, {}, outer)
    results = dict(zip(wanted, scope.run(function.node, [function.output[number] for number in wanted])))
    return [results.get(number) for number in range(len(node.output))]


def _converted(node: OnnxNode, key: tuple[str, str], inputs: list[Item | None]) -> Sequence[Item | None]:
    try:
        results = CONVERTERS[key](node, *(inputs if key[0] else upgraded(node, inputs)))
    except (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError) as error:
        # No schema states ranks or the ranges of attributes, so this is how a converter meets the rarer mistakes.
        types = ", ".join(str(x.type) for x in inputs if isinstance(x, Value)) or "no tensors"
        raise ModelError(f"its attributes and inputs ({types}) do not fit together: {error}") from error
    results = results if isinstance(results, list | tuple) else [results]
    if len(results) < node.output_count:
        raise ModelError(f"it has {node.output_count} outputs, but gives {len(results)}")
    return results
