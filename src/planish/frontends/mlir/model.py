"""An MLIR module as a front end."""

from collections.abc import Mapping
from typing import Any

from planish import operators as ops
from planish.base.errors import InputError, NeedsValuesError, suggestion
from planish.frontends.mlir.graph import add_tasks
from planish.frontends.mlir.parsing import read_module
from planish.frontends.mlir.reader import Reader
from planish.frontends.request import Request
from planish.frontends.tasks import TaskFrontend
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value
from planish.ir.imperative.routines import Buffer
from planish.ir.imperative.tasks import TaskGraph
from planish.ir.verify import verified


class MlirModel(TaskFrontend):
    def __init__(self, model: Any, name: str) -> None:
        self.name = name
        self.module = read_module(model, name)

    def _arguments(self, request: Request) -> dict[str, Declared]:
        function = self.module.entry(request.entry)
        arguments = function.regions[0].blocks[0].args
        names = [self.module.name_of(x, f"arg{n}") for n, x in enumerate(arguments)]
        if len(set(names)) < len(names):  # a module that was built in memory has only hints for names
            names = [f"arg{n}" for n in range(len(names))]
        return {name: self.module.declared(function, x.type) for name, x in zip(names, arguments)}

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        types = self._arguments(request) | dict(request.types)
        return {name: type for name, type in types.items() if name not in request.weights}, {}

    def _read(self, request: Request) -> tuple[Graph, Mapping[Buffer, Value], TaskGraph]:
        with ops.building(request.new_graph(self.name)) as graph:
            graph.provenance.texts[self.name] = self.module.text
            values = request.add_inputs(self._arguments(request))
        unknown = [name for name, x in values.items() if not all(isinstance(n, int) for n in x.shape)]
        if unknown:
            raise NeedsValuesError(f"the sizes of '{unknown[0]}' are not stated", frozenset(), frozenset(unknown))
        buffers = {name: Buffer(name, x.dtype, x.shape, x.constant) for name, x in values.items()}  # type: ignore[arg-type]
        tasks = Reader(self.module, graph.provenance).read(self.module.entry(request.entry), list(buffers.values()))
        tasks.inputs = {name: buffer for name, buffer in buffers.items() if buffer.initial is None}
        if request.outputs is not None:
            known = {buffer.name: buffer for buffer in tasks.buffers()} | tasks.outputs
            for name in request.outputs:
                if name not in known:
                    raise InputError(f"{self.name} has no memref or result '{name}'{suggestion(name, known)}")
            tasks.outputs = {name: known[name] for name in request.outputs}
        return graph, {buffers[name]: x for name, x in values.items()}, verified(tasks)

    def tasks(self, request: Request) -> TaskGraph:
        return self._read(request)[2]

    def build(self, request: Request) -> Graph:
        graph, arguments, tasks = self._read(request)
        with ops.building(graph):
            add_tasks(tasks, arguments)
        return graph
