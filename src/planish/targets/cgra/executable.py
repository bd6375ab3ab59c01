"""A mapped program, run on the simulator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from planish.base.dtypes import Array
from planish.base.errors import InputError, UnsupportedError
from planish.ir.declared import Declared
from planish.ir.imperative.routines import Buffer
from planish.ir.imperative.tasks import TaskGraph, dependences
from planish.report.records import section
from planish.runtime.executable import Executable, Hardware, Measurement, seed_value
from planish.runtime.signature import Signature
from planish.targets.cgra import text
from planish.targets.cgra.formats import CONFIGURATION, TASKFLOW
from planish.targets.cgra.hardware.simulator import OutOfRangeError
from planish.targets.cgra.mapping.mapped import MappedTask
from planish.targets.cgra.taskflow.program import taskflow_text


def _declared(buffers: Mapping[str, Buffer]) -> dict[str, Declared]:
    return {name: Declared(buffer.dtype, buffer.shape) for name, buffer in buffers.items()}


class Simulated(Executable):
    def __init__(self, graph: TaskGraph, tasks: Sequence[MappedTask], seed: Buffer | None = None) -> None:
        self.graph = graph
        self.tasks = tasks
        self.seed = seed
        self.provenance = graph.provenance
        self.inputs = list(graph.inputs.values())
        self.outputs = list(graph.outputs.values())
        self.buffers = {*self.inputs, *self.outputs, *(buffer for task in tasks for buffer in task.buffers.values())}
        self.signature = Signature(_declared(graph.inputs), _declared(graph.outputs))

    def _simulate(self, arrays: Sequence[Array], seed: int | None) -> tuple[list[Array], list[int]]:
        self.signature.bind([array.shape for array in arrays])
        given: dict[Buffer | None, Any] = dict(zip(self.inputs, arrays))
        given[self.seed] = seed_value(seed)
        memory = {}
        for buffer in self.buffers:
            contents = given.get(buffer, buffer.initial)
            if contents is None:
                contents = np.zeros(buffer.size, buffer.dtype.numpy)
            memory[buffer.name] = np.ravel(contents).tolist()
        cycles = []
        for task in self.tasks:
            try:
                cycles.append(task.run(memory))
            except OutOfRangeError as error:
                nest = frozenset(sorted(task.task.origins)[:1])
                raise InputError(f"{self.provenance.describe(nest)}: {error}") from None
            for assertion in self.graph.assertions_of(task.task):
                if memory[assertion.flags.name][0]:
                    raise InputError(f"{self.provenance.describe(assertion.origins)}: {assertion.message}")
        return [np.array(memory[b.name], b.dtype.numpy).reshape(b.shape) for b in self.outputs], cycles

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        return self._simulate(arrays, seed)[0]

    def hardware(self) -> Hardware:
        return Hardware(f"{self.tasks[0].architecture.name}, simulated" if self.tasks else None)

    def measure(self, arrays: Sequence[Array], seed: int | None = None) -> Measurement:
        cycles = self._simulate(arrays, seed)[1]
        return Measurement(cycles, [1] * len(self.tasks), {}, ("cycles", sum(cycles)))

    def _bytes(self, *, constant: bool) -> int:
        return sum(b.size * b.dtype.bytes for b in self.buffers if (b.initial is not None) == constant)

    def report_sections(self) -> dict[str, Any]:
        summaries = [task.summary for task in self.tasks]
        order = dependences([(summary["reads"], summary["writes"]) for summary in summaries])
        title = f"Tasks on {self.tasks[0].architecture.name}" if self.tasks else "Tasks"
        sections = [section(title, "\n".join(map(text.describe, self.tasks)))]
        sections += [section(f"The array, running {task.task.name}", text.drawing(task)) for task in self.tasks]
        return {
            "tasks": summaries,
            "footprint": {"weight_bytes": self._bytes(constant=True), "arena_bytes": self._bytes(constant=False)},
            "dependences": [{"first": i, "second": j, "kind": kind, "buffer": name} for i, j, kind, name in order],
            "sections": sections,
        }

    def export(self, format: str, path: Path) -> None:
        if format == "config":
            self._write_configurations(path)
        elif format == "mlir":
            self._write_taskflow(path if path.suffix == ".mlir" else path / "tasks.mlir")
        else:
            super().export(format, path)

    def _write_taskflow(self, path: Path) -> None:
        if self.seed is not None:
            raise UnsupportedError("a program that draws random numbers cannot be written as Taskflow IR")
        if not all(task.task.body for task in self.tasks):
            raise UnsupportedError("a TileArray has no loops, so it cannot be written as Taskflow IR")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"// {TASKFLOW.readers}\n{taskflow_text(self.graph, self.tasks)}", "utf-8")

    def _write_configurations(self, path: Path) -> None:
        """A folder with files for each kernel; or, for a name that ends in .yaml, one file and two beside it."""
        documents = {}
        listings = {}
        for n, task in enumerate(self.tasks):
            for k, (data, config) in enumerate(zip(task.emitted, task.configurations)):
                name = f"task{n}_{k}" if len(task.emitted) > 1 else f"task{n}"
                documents[name] = f"# {CONFIGURATION.readers}\n{yaml.safe_dump(data, sort_keys=False)}"
                listings[name] = f"{text.assembly(config)}\n# {CONFIGURATION.readers}\n"
        if path.suffix in (".yaml", ".yml"):
            path.write_text("---\n".join(f"# {name}\n{data}" for name, data in documents.items()), "utf-8")
            listing = "\n".join(f"# {name}\n{code}" for name, code in listings.items())
            path.with_suffix(".asm").write_text(listing, "utf-8")
            path.with_suffix(".tasks.txt").write_text(text.mapped_text(self.tasks), "utf-8")
            return
        path.mkdir(parents=True, exist_ok=True)
        for name in documents:
            (path / f"{name}.yaml").write_text(documents[name], "utf-8")
            (path / f"{name}.asm").write_text(listings[name], "utf-8")
        (path / "tasks.txt").write_text(text.mapped_text(self.tasks), "utf-8")
