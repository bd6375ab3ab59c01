"""A TFLite model as a front end."""

from collections.abc import Sequence

from planish import operators as ops
from planish.base.dtypes import Array
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.request import Frontend, Request
from planish.frontends.tflite import converters  # noqa: F401  (fills the registry)
from planish.frontends.tflite.reading import read
from planish.frontends.tflite.registry import CONVERTERS, Operation
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value


class TfliteModel(Frontend):
    def __init__(self, data: Array, name: str) -> None:
        self.name = name
        self.model = read(data)

    def call(self, subgraph: int, arguments: Sequence[Value]) -> list[Value]:
        raise UnsupportedError("subgraphs are not supported")

    def build(self, request: Request) -> Graph:
        main = self.model.subgraphs[0]
        tensors = main.tensors
        if missing := sorted({op.kind for op in main.operators} - CONVERTERS.keys()):
            raise UnsupportedError(f"{self.name}: these operators are not supported: {', '.join(missing)}")
        graph = request.new_graph(self.name)
        with ops.building(graph):
            declared = {tensors[n].name: Declared(tensors[n].dtype, tensors[n].shape) for n in main.inputs}
            values = dict(zip(main.inputs, request.add_inputs(declared).values()))
            for op in main.operators:
                made = [tensors[n] for n in op.outputs]
                given = [tensors[n] if n >= 0 else None for n in op.inputs]
                with ops.source_operation(made[0].name, op.kind):
                    for n in op.inputs:
                        if n >= 0 and n not in values:
                            if tensors[n].data is None:
                                raise ModelError(f"the tensor '{tensors[n].name}' has no value")
                            values[n] = ops.constant(tensors[n].data)
                    operation = Operation(op.kind, op.options, given, made, [], self)
                    values[op.outputs[0]] = CONVERTERS[op.kind](operation, *map(values.get, op.inputs))
            for n in main.outputs:
                graph.add_output(tensors[n].name, values[n])
        return graph
