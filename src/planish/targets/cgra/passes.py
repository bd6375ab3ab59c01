"""The passes of the cgra target: from a source or a host program to tasks, and from tasks to a simulated program."""

from functools import partial

from planish.base.errors import InputError, NeedsValuesError, UnsupportedError
from planish.base.origins import Provenance
from planish.frontends.request import Frontend, Request
from planish.frontends.tasks import TaskFrontend
from planish.ir import host
from planish.ir.graph import Graph, Kind
from planish.ir.imperative.routines import Buffer
from planish.ir.imperative.tasks import Task, TaskGraph, dependences
from planish.ir.imperative.text import format_body
from planish.ir.verify import verified
from planish.report.records import Command, LaunchRecord
from planish.rewrite import rewrite
from planish.rewrite.fixed_point import IN_PLAIN_INTEGERS
from planish.runtime.signature import Signature
from planish.targets.base import Built, Observer, Options
from planish.targets.cgra import text
from planish.targets.cgra.compiler import compile_tasks
from planish.targets.cgra.executable import Simulated
from planish.targets.cgra.hardware.architecture_file import load_architecture
from planish.targets.cgra.lowering import patterns
from planish.targets.cgra.lowering.stages import StageReader
from planish.targets.cgra.mapping.mapped import MappedTask
from planish.targets.cgra.mapping.tile_array import TileArray


def apply_rules(graph: Graph) -> None:
    if open := [x.name for x in graph.inputs if not all(isinstance(extent, int) for extent in x.shape)]:
        raise NeedsValuesError(f"a CGRA needs the sizes of '{open[0]}'", frozenset(), frozenset(open))
    for node in graph.nodes():
        if node.op.kind is Kind.HOST:
            raise UnsupportedError(
                f"{graph.provenance.describe(node.origins)}: a CGRA cannot run control flow between whole tensors, "
                "or take sizes from data"
            )
    rewrite(graph, [*patterns.RULES, *IN_PLAIN_INTEGERS])


def compile_source(frontend: Frontend, request: Request, options: Options, observe: Observer) -> Built | None:
    """Tasks and placed kernels keep their form; other sources go through the graph."""
    if isinstance(frontend, TileArray):
        if request.types or request.weights or request.outputs is not None:
            raise InputError("a TileArray declares its own buffers, and takes no `inputs`, `weights` or `outputs`")
        graph = TaskGraph(Provenance(frontend.name), dict(frontend.inputs), dict(frontend.outputs))
        task = Task(frontend.name, (), graph.provenance.add(frontend.name, "TileArray"))
        array = load_architecture(options.architecture)
        kernels = [frontend.kernel]
        tasks = [MappedTask(task, array, kernels, "linalg-template", author="registered", buffers=frontend.buffers)]
        return _finish(graph, tasks, observe)
    if isinstance(frontend, TaskFrontend):
        graph = frontend.tasks(request)
        observe("import", partial(str, graph))
        return _compile(graph, options, observe)
    return None


def build(
    program: host.HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
) -> Built:
    reader = StageReader(set())
    inputs = dict(zip(signature.inputs, map(reader.buffer, program.inputs)))
    outputs = dict(zip(signature.outputs, map(reader.buffer, program.outputs)))
    tasks = [task for launch in program.launches for stage in launch.group.stages for task in reader.tasks(stage)]
    return _compile(verified(TaskGraph(provenance, inputs, outputs, tasks)), options, observe, reader.seed)


def _compile(graph: TaskGraph, options: Options, observe: Observer, seed: Buffer | None = None) -> Built:
    observe("tasks", partial(str, graph))
    return _finish(graph, compile_tasks(graph, load_architecture(options.architecture)), observe, seed)


def _finish(graph: TaskGraph, tasks: list[MappedTask], observe: Observer, seed: Buffer | None = None) -> Built:
    observe("mapped", partial(text.mapped_text, tasks))
    order = dependences([(mapped.summary["reads"], mapped.summary["writes"]) for mapped in tasks])
    producers: list[set[int]] = [set() for _ in tasks]
    for first, second, kind, _ in order:
        if kind == "read-after-write":
            producers[second].add(first)
    records = [
        LaunchRecord(
            Command(
                n, mapped.task.origins, "\n".join(format_body(mapped.task.body)), reads_from=tuple(sorted(producers[n]))
            ),
            mapped.lowering,
            f"task{n}",
            {key: str(mapped.summary[key]) for key in ("ii", "cycles")},
            "\n".join(map(text.assembly, mapped.configurations)),
            "CGRA assembly",
        )
        for n, mapped in enumerate(tasks)
    ]
    return Built(Simulated(graph, tasks, seed), records, graph.provenance)
