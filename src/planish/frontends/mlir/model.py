"""An MLIR module as a front end."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from planish import operators as ops
from planish.base.errors import InputError, NeedsValuesError, PlanishError, suggestion
from planish.base.origins import Provenance
from planish.frontends.mlir.attributes import attribute, text_of
from planish.frontends.mlir.graph import add_tasks
from planish.frontends.mlir.parsing import read_module
from planish.frontends.mlir.reader import Reader
from planish.frontends.mlir.sizes import allocation_sizes, loop_sizes
from planish.frontends.request import Request
from planish.frontends.tasks import INPUT_NAMES, OUTPUT_NAMES, TaskFrontend
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value
from planish.ir.imperative.routines import Buffer
from planish.ir.imperative.tasks import Task, TaskGraph
from planish.ir.verify import verified


def _stated(function: Any, key: str) -> list[str]:
    """The names that Planish wrote on a function, where MLIR's own could not hold them."""
    found = attribute(function, key)
    return [] if found is None else [text_of(name) for name in found.data]


def _by_name(graph: TaskGraph) -> dict[str, list[Task]]:
    found = defaultdict(list)
    for task in graph.tasks:
        found[task.name].append(task)
    return found


class MlirModel(TaskFrontend):
    def __init__(self, model: Any, name: str) -> None:
        self.name = name
        self.module = read_module(model, name)

    def _arguments(self, request: Request) -> dict[str, Declared]:
        function = self.module.entry(request.entry)
        arguments = function.regions[0].blocks[0].args
        names = _stated(function, INPUT_NAMES) or [self.module.name_of(x, f"arg{n}") for n, x in enumerate(arguments)]
        if len(set(names)) != len(arguments):  # a module that was built in memory has only hints for names
            names = [f"arg{n}" for n in range(len(arguments))]
        return {name: self.module.declared(function, x.type) for name, x in zip(names, arguments)}

    def _supplied_resources(self, request: Request) -> dict[str, Declared]:
        given = {*request.types, *request.weights}
        return {name: type for name, type in self.module.missing_resources().items() if name in given}

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        types = self._arguments(request) | dict(request.types)
        return {name: type for name, type in types.items() if name not in request.weights}, {}

    def _read(self, request: Request, *, wants_bounds: bool) -> tuple[Graph, Mapping[Buffer, Value], TaskGraph]:
        """With `wants_bounds`, a program that must wait for its first call takes its loops' bounds from that too."""
        function = self.module.entry(request.entry)
        arguments = self._arguments(request)
        resources = self._supplied_resources(request)
        with ops.building(request.new_graph(self.name)) as graph:
            graph.provenance.texts[self.name] = self.module.text
            values = request.add_inputs(arguments | resources)
        allocated = allocation_sizes(self.module, function)
        sizes = allocated | loop_sizes(self.module, function)
        open_sizes = {n: name for n, name in enumerate(arguments) if n in sizes and values[name].constant is None}
        needed = [name for n, name in open_sizes.items() if n in allocated]
        unknown = [name for name, x in values.items() if not all(isinstance(n, int) for n in x.shape)]
        if unknown or needed:
            cause = f"the sizes of '{unknown[0]}' are not stated" if unknown else f"'{needed[0]}' sizes an allocation"
            raise NeedsValuesError(
                cause, frozenset(open_sizes.values() if wants_bounds else needed), frozenset(unknown)
            )
        buffers = {name: Buffer(name, x.dtype, x.shape, x.constant) for name, x in values.items()}  # type: ignore[arg-type]
        reader = Reader(self.module, graph.provenance)
        reader.resources = {name: buffers[name] for name in resources}
        tasks = reader.read(function, [buffers[name] for name in arguments], sizes)
        if wants_bounds and len(open_sizes) < len(sizes):
            self._add_unsized(tasks, function, [buffers[name] for name in arguments], reader.resources)
        tasks.inputs = {name: buffer for name, buffer in buffers.items() if buffer.initial is None}
        if names := _stated(function, OUTPUT_NAMES):
            tasks.outputs = dict(zip(names, tasks.outputs.values()))
        if request.outputs is not None:
            known = {buffer.name: buffer for buffer in tasks.buffers()} | tasks.outputs
            for name in request.outputs:
                if name not in known:
                    raise InputError(f"{self.name} has no memref or result '{name}'{suggestion(name, known)}")
            tasks.outputs = {name: known[name] for name in request.outputs}
        return graph, {buffers[name]: x for name, x in values.items()}, verified(tasks)

    def _add_unsized(
        self, graph: TaskGraph, function: Any, arguments: list[Buffer], resources: dict[str, Buffer]
    ) -> None:
        """Reads the function again with its sizes left open, since a kernel may have been stored for that form."""
        reader = Reader(self.module, Provenance(self.name))
        reader.resources = resources
        try:
            unsized = _by_name(reader.read(function, arguments))
        except PlanishError:  # it has no such form, as when a size decides an allocation
            return
        for name, tasks in _by_name(graph).items():
            others = unsized.get(name, [])
            if len(others) == len(tasks):
                for task, other in zip(tasks, others):
                    task.unsized = other.body if {b.name for b in other.reads} != {b.name for b in task.reads} else ()

    def tasks(self, request: Request) -> TaskGraph:
        return self._read(request, wants_bounds=True)[2]

    def build(self, request: Request) -> Graph:
        graph, arguments, tasks = self._read(request, wants_bounds=False)
        with ops.building(graph):
            add_tasks(tasks, arguments, runs_routines=request.runs_routines)
        return graph
