"""A TFLite model as a front end: its signatures, inputs and outputs."""

import base64
import math
from collections.abc import Iterable, Mapping
from typing import Any

from planish import operators as ops
from planish.base.dtypes import Array, dtype_of
from planish.base.errors import InputError, ModelError, UnsupportedError, blamed_on, suggestion
from planish.base.origins import NO_ORIGINS
from planish.frontends.request import Frontend, Request
from planish.frontends.tflite.reading import read
from planish.frontends.tflite.registry import Item
from planish.frontends.tflite.structure import Entry, Model, Subgraph, Tensor
from planish.frontends.tflite.subgraphs import Walker, check_supported
from planish.frontends.tflite.variables import Variables
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value
from planish.ir.types import TensorType

_DEFAULT_SIGNATURE = "serving_default"


class TfliteModel(Frontend):
    """With `keeps_batch`, a first axis that the file leaves free stays free. Else it has the size that is stored."""

    has_entries = True

    def __init__(self, data: Array, name: str, *, keeps_batch: bool = False) -> None:
        self.name = name
        self._keeps_batch = keeps_batch
        with blamed_on(self.name):
            self.model = read(data)
        self.metadata: dict[str, Any] = {"state": {}} if _may_keep_state(self.model) else {}
        """Known after `build`: the variables, as `runtime.state` reads them, and the scales of inputs and outputs."""

    def _entry(self, request: Request) -> tuple[Subgraph, dict[str, int], dict[str, int]]:
        """The subgraph to run, and the tensors of its inputs and outputs by name."""
        signatures = self.model.signatures
        chosen = request.entry
        if chosen is None and len(signatures) > 1 and _DEFAULT_SIGNATURE not in signatures:
            raise InputError(
                f"{self.name} has several signatures: choose one with entry=, from {', '.join(signatures)}"
            )
        if chosen is None:
            default = next(iter(signatures.values()), Entry(0, {}, {}))
            entry = signatures.get(_DEFAULT_SIGNATURE, default)
        elif chosen in signatures:
            entry = signatures[chosen]
        else:
            raise InputError(f"{self.name} has no signature '{chosen}'{suggestion(chosen, signatures)}")
        graph = self.model.subgraphs[entry.subgraph]
        inputs = _named(graph, graph.inputs, entry.inputs, "input")
        outputs = _named(graph, graph.outputs, entry.outputs, "output")
        if request.outputs:
            known = {tensor.name: number for number, tensor in enumerate(graph.tensors)} | outputs
            for name in request.outputs:
                if name not in known:
                    raise InputError(f"{self.name} has no tensor '{name}'{suggestion(name, known)}")
            outputs = {name: known[name] for name in request.outputs}
        return graph, inputs, outputs

    def _declared(self, tensor: Tensor, asked: Declared | None) -> Declared:
        """TFLite starts from the stored sizes, and lets the caller change those that are free."""
        free = tensor.free_axes if asked or self._keeps_batch else tensor.free_axes - {0}
        batch = "batch" if self._keeps_batch else None
        sizes = (extent if axis not in free else None if axis else batch for axis, extent in enumerate(tensor.shape))
        return Declared(tensor.dtype, tuple(sizes))

    def _inputs(self, graph: Subgraph, inputs: Mapping[str, int], request: Request) -> dict[str, Declared]:
        return {name: self._declared(graph.tensors[number], request.types.get(name)) for name, number in inputs.items()}

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        graph, inputs, outputs = self._entry(request)
        with blamed_on(self.name):
            types = {name: request.types.get(name, own) for name, own in self._inputs(graph, inputs, request).items()}
        return {name: type for name, type in types.items() if name not in request.weights}, dict.fromkeys(outputs)

    def build(self, request: Request) -> Graph:
        """Which variables a call changes shows only as it is built, so a model with state is built again."""
        state: dict[str, Array] = {}
        while True:
            graph = request.new_graph(self.name)
            with blamed_on(self.name), ops.building(graph):
                variables = self._build(graph, request, state)
                if variables.changed.keys() <= state.keys():
                    self.metadata = self._metadata(request, state)
                    return graph
            state |= {name: variables.initial[name] for name in variables.changed}

    def _metadata(self, request: Request, state: Mapping[str, Array]) -> dict[str, Any]:
        graph, inputs, outputs = self._entry(request)
        found: dict[str, Any] = {"scales": {"input": _scales(graph, inputs), "output": _scales(graph, outputs)}}
        if "state" in self.metadata:
            found["state"] = {name: _described(name, first) for name, first in state.items()}
        return found

    def _build(self, graph: Graph, request: Request, state: Mapping[str, Array]) -> Variables:
        subgraph, inputs, outputs = self._entry(request)
        if not outputs:
            raise ModelError("it has no outputs")
        check_supported(self.model, subgraph, outputs.values())
        given: dict[int, Item] = dict(
            zip(inputs.values(), request.add_inputs(self._inputs(subgraph, inputs, request)).values())
        )
        if clashes := state.keys() & inputs.keys() or {f"{name}.next" for name in state} & outputs.keys():
            raise UnsupportedError(f"'{min(clashes)}' names both a variable and an input or output")
        carried = {name: graph.add_input(name, TensorType(dtype_of(x.dtype), x.shape)) for name, x in state.items()}
        walker = Walker(self.model, Variables(carried))
        for name, value in zip(outputs, walker.run(subgraph, given, list(outputs.values()))):
            if not isinstance(value, Value):
                raise UnsupportedError(f"the output '{name}' is not a tensor")
            graph.add_output(name, value, walker.origins.get(value, NO_ORIGINS))
        for name, value in walker.variables.values.items():
            graph.add_output(f"{name}.next", value)
        return walker.variables


def _may_keep_state(model: Model) -> bool:
    writes = any(operator.kind == "ASSIGN_VARIABLE" for graph in model.subgraphs for operator in graph.operators)
    return writes or any(tensor.is_variable for graph in model.subgraphs for tensor in graph.tensors)


def _described(name: str, first: Array) -> dict[str, Any]:
    elements = first if any(first.strides) else first.flat[:1]
    text = base64.b64encode(elements.tobytes()).decode()
    return {"output": f"{name}.next", "dtype": dtype_of(first.dtype).name, "shape": list(first.shape), "first": text}


def _scales(graph: Subgraph, ports: Mapping[str, int]) -> dict[str, list[float]]:
    """The scale and the zero point of each tensor that has one of each."""
    tensors = {name: graph.tensors[number] for name, number in ports.items()}
    return {
        name: [float(tensor.scale), tensor.zero]
        for name, tensor in tensors.items()
        if tensor.is_quantised and tensor.scales.size == 1 and 0 < tensor.scales[0] < math.inf
    }


def _named(graph: Subgraph, numbers: Iterable[int], signature: Mapping[str, int], role: str) -> dict[str, int]:
    """In the subgraph's order, under the signature's names. Without one, tensors may share a name, or have none."""
    found: dict[str, int] = {}
    aliases: dict[int, list[str]] = {}
    for name, number in signature.items():
        aliases.setdefault(number, []).append(name)
    for at, number in enumerate(numbers):
        name = aliases[number].pop(0) if aliases.get(number) else graph.tensors[number].name or f"{role}_{at}"
        while name in found:
            name += f"_{at}"
        found[name] = number
    if role == "output":
        found |= {name: number for number, names in aliases.items() for name in names}
    return found
