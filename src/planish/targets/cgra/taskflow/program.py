"""Writes the module: a function whose tasks are linked by their memrefs, and the loops that each task computes."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from planish.base.dtypes import Array
from planish.frontends.tasks import INPUT_NAMES, OUTPUT_NAMES, SOURCE_LOOPS
from planish.ir.imperative.routines import Buffer
from planish.ir.imperative.tasks import Assertion, TaskGraph
from planish.targets.cgra.mapping.mapped import MappedTask
from planish.targets.cgra.taskflow.kernels import kernel_lines
from planish.targets.cgra.taskflow.loops import loops_function
from planish.targets.cgra.taskflow.spelling import Names, dense, dictionary, group, indented, memref_type, string


def _writes(task: MappedTask) -> list[Buffer]:
    return list(dict.fromkeys([*task.task.writes, *(task.buffers[name] for name in task.summary["writes"])]))


def _types(buffers: Sequence[Buffer]) -> list[str]:
    return [memref_type(buffer) for buffer in buffers]


class _Program:
    def __init__(self, graph: TaskGraph, tasks: Sequence[MappedTask]) -> None:
        self.graph = graph
        self.names = Names("%")
        self.symbols = Names("@")
        self.entry = self.symbols(PurePath(graph.provenance.model).stem)
        self.arguments = {name: self.names(name) for name in graph.inputs}
        self.original = {buffer: self.arguments[name] for name, buffer in graph.inputs.items()}
        """Each buffer's allocation."""
        self.latest = dict(self.original)
        """The result that the next task to use a buffer must wait for."""
        self.last_writer = {buffer: n for n, task in enumerate(tasks) for buffer in _writes(task)}
        self.declarations: list[str] = []
        self.lines: list[str] = []

    def _initial(self, buffer: Buffer) -> Array | None:
        if any(buffer is assertion.flags for assertion in self.graph.assertions):
            return np.zeros(buffer.shape, bool)
        return buffer.initial if buffer.size else None

    def memref(self, buffer: Buffer) -> str:
        if buffer not in self.latest:
            type = memref_type(buffer)
            maker = "memref.alloc()"
            initial = self._initial(buffer)
            if initial is not None:
                symbol = self.symbols(buffer.name)
                kind = "" if buffer in self.last_writer else " constant"
                contents = dense(np.reshape(initial, buffer.shape))
                self.declarations.append(f'memref.global "private"{kind} {symbol} : {type} = {contents}')
                maker = f"memref.get_global {symbol}"
            self.original[buffer] = self.latest[buffer] = self.names(buffer.name)
            self.lines.append(f"{self.latest[buffer]} = {maker} : {type}")
        return self.latest[buffer]

    def add_task(self, n: int, task: MappedTask) -> None:
        writes = _writes(task)
        loaded = set(task.summary["reads"])
        reads = [buffer for name, buffer in task.buffers.items() if name in loaded or buffer not in writes]
        awaited = [buffer for buffer in reads if buffer not in writes and self.last_writer.get(buffer, -1) > n]
        name = self.symbols(f"task{n}")
        loops = self.symbols(f"task{n}_loops")
        self.declarations += loops_function(loops, task.task.body, reads + writes)

        head = f"taskflow.task {name}"
        originals = []
        for role, buffers in (("read", reads), ("write", writes)):
            head += group(f"will_{role}s", [self.memref(buffer) for buffer in buffers], _types(buffers))
            originals.append(group(f"original_{role}_memrefs", [self.original[b] for b in buffers], _types(buffers)))
        head += f" [{','.join(filter(None, originals)).strip()}] {dictionary({SOURCE_LOOPS: loops})}"
        head += f" : ({', '.join(_types(reads + writes))}) -> ({', '.join(_types(awaited + writes))})"

        arguments = [self.names("arg") for _ in reads + writes]
        inside = dict(zip(reads + writes, arguments))
        body = [line for kernel in task.kernels for line in kernel_lines(task, kernel, inside, self.names)]
        ending = "taskflow.yield"
        for keyword, buffers in (("done_reads", awaited), ("done_writes", writes)):
            ending += group(keyword, [inside[buffer] for buffer in buffers], _types(buffers))
        results = [self.names(buffer.name) for buffer in awaited + writes]
        self.latest.update(zip(awaited + writes, results))
        self.lines += [
            f"{', '.join(results)} = {head} {{",
            f"^bb0({', '.join(f'{x}: {type}' for x, type in zip(arguments, _types(reads + writes)))}):",
            *indented([*body, ending]),
            "}",
        ]

    def add_assertion(self, assertion: Assertion) -> None:
        first, failed, true, holds = map(self.names, ("first", "failed", "true", "holds"))
        self.lines += [
            f"{first} = arith.constant 0 : index",
            f"{failed} = memref.load {self.memref(assertion.flags)}[{first}] : {memref_type(assertion.flags)}",
            f"{true} = arith.constant true",
            f"{holds} = arith.xori {failed}, {true} : i1",
            f"cf.assert {holds}, {string(assertion.message)}",
        ]

    def _interface(self) -> tuple[list[Buffer], dict[str, str]]:
        """What the function returns, and the attributes for names that MLIR's own would not give again."""
        graph = self.graph
        updated = [(name, buffer) for name, buffer in graph.inputs.items() if buffer in self.last_writer]
        returned = list(graph.outputs.values())[: len(graph.outputs) - len(updated)]
        stated = {}
        if [(f"output_{n}", buffer) for n, buffer in enumerate(returned)] + updated != list(graph.outputs.items()):
            returned = list(graph.outputs.values())
            stated[OUTPUT_NAMES] = list(graph.outputs)
        if any(argument != f"%{name}" for name, argument in self.arguments.items()):
            stated[INPUT_NAMES] = list(graph.inputs)
        return returned, {key: f"[{', '.join(map(string, names))}]" for key, names in stated.items()}

    def text(self) -> str:
        returned, attributes = self._interface()
        results = [self.memref(buffer) for buffer in returned]
        types = ", ".join(_types(returned))
        arguments = [f"{self.arguments[name]}: {memref_type(buffer)}" for name, buffer in self.graph.inputs.items()]
        head = f"func.func {self.entry}({', '.join(arguments)})"
        ending = "return"
        if returned:
            head += f" -> ({types})"
            ending += f" {', '.join(results)} : {types}"
        if attributes:
            head += f" attributes {dictionary(attributes)}"
        function = [f"{head} {{", *indented([*self.lines, ending]), "}"]
        return "\n".join(["module {", *indented(function + self.declarations), "}", ""])


def taskflow_text(graph: TaskGraph, tasks: Sequence[MappedTask]) -> str:
    """The whole mapped program. It compiles again, with the same inputs and outputs."""
    program = _Program(graph, tasks)
    for n, task in enumerate(tasks):
        program.add_task(n, task)
        for assertion in graph.assertions_of(task.task):
            program.add_assertion(assertion)
    return program.text()
