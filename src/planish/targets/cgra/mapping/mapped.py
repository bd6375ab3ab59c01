"""Tasks with their placed kernels, and the two ways to get those: a template, or dataflow and a mapper."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from planish.ir.imperative.routines import Buffer, buffers_of
from planish.ir.imperative.tasks import Task
from planish.targets.cgra.hardware.architecture import Architecture
from planish.targets.cgra.hardware.configuration import Configuration
from planish.targets.cgra.hardware.legality import check_legal, check_sharing
from planish.targets.cgra.hardware.opcodes import Action
from planish.targets.cgra.hardware.simulator import Memory, simulate_in_turn
from planish.targets.cgra.lowering.laps import back_edges
from planish.targets.cgra.lowering.predication import FlatLoop
from planish.targets.cgra.lowering.selection import select_ops
from planish.targets.cgra.mapping.bounds import source_mii
from planish.targets.cgra.mapping.emission import configure
from planish.targets.cgra.mapping.placed import PlacedKernel
from planish.targets.cgra.mapping.problem import Problem
from planish.targets.cgra.mapping.search import CONFLICTS, map_problem


@dataclass(eq=False)
class MappedTask:
    """Its kernels run one after another. Making one routes them, and checks that they are legal."""

    task: Task
    architecture: Architecture
    kernels: Sequence[PlacedKernel]
    lowering: str
    strategy: str = "template"
    author: str = "compiler"
    """Or `registered` for a user's template, and `accepted` for a proposer's kernel."""
    proved: bool = False
    """Whether each kernel's II meets the bound of its source loop."""
    buffers: dict[str, Buffer] = field(default_factory=dict)
    scratch: Sequence[Buffer] = ()
    """Memory that only its own kernels use."""

    def __post_init__(self) -> None:
        self.buffers = self.buffers or {buffer.name: buffer for buffer in buffers_of(self.task.body)}
        self.buffers = self.buffers | {buffer.name: buffer for buffer in self.scratch}
        # The simulator gets what a file would hold, and nothing else.
        self.emitted = [configure(kernel, self.architecture).to_dict(self.architecture) for kernel in self.kernels]
        self.configurations = [Configuration.from_dict(data) for data in self.emitted]
        for configuration in self.configurations:
            check_legal(configuration, self.architecture, self.buffers)
        check_sharing(self.configurations)

    def run(self, memory: Memory, limit: float = inf) -> int:
        """Simulates the kernels, and gives their cycles. Raises TimeoutError once those pass `limit`."""
        scratch = {buffer.name: np.zeros(buffer.size, buffer.dtype.numpy).tolist() for buffer in self.scratch}
        absent = [buffer for name, buffer in self.buffers.items() if name not in memory]
        sizes = {buffer.name: np.ravel(buffer.initial).tolist() for buffer in absent if buffer.initial is not None}
        return simulate_in_turn(self.configurations, self.architecture, {**memory, **sizes, **scratch}, limit)

    def _actions(self) -> list[Action]:
        return [each.action for configuration in self.configurations for each in configuration.instructions]

    def _reads(self) -> list[str]:
        loaded = [a.buffer for a in self._actions() if a.is_load or a.opcode in ("STORE_ADD", "STORE_FADD")]
        held = [preload.held.buffer for configuration in self.configurations for preload in configuration.preloads]
        return list(dict.fromkeys(loaded + held))

    def _writes(self) -> list[str]:
        return list(dict.fromkeys(action.buffer for action in self._actions() if action.is_store))

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The task's entry in the report."""
        problems = [Problem.of(kernel.graph) for kernel in self.kernels]
        ii = max(kernel.ii for kernel in self.kernels)
        rec_mii = max(p.rec_mii for p in problems)
        res_mii = max(p.res_mii(self.architecture)[0] for p in problems)
        laps, varies = back_edges(self.task.body) if any(c.returns for c in self.configurations) else (0, False)
        return {
            "name": self.task.name,
            "operations": sorted(self.task.origins),
            "lowering": self.lowering,
            "strategy": self.strategy,
            "mode": "spatial-only" if self.strategy == "template" and ii == 1 else "spatial-temporal",
            "author": self.author,
            "ii": ii,
            "rec_mii": rec_mii,
            "res_mii": res_mii,
            "optimal": self.proved or ii == 1,
            "cycles": sum(c.cycles(self.architecture, laps + 1) for c in self.configurations),
            "cycles_exact": not any(c.returns and (varies or self.author != "compiler") for c in self.configurations),
            "reads": self._reads(),
            "writes": self._writes(),
        }


def map_loop(task: Task, flat: FlatLoop, architecture: Architecture, conflicts: int = CONFLICTS) -> MappedTask:
    """Chooses the ops of a predicated loop, and has the mapper place them."""
    graph = select_ops(flat, architecture)
    mapping = map_problem(Problem.of(graph), architecture, conflicts, proves=False)
    kernel = PlacedKernel(graph, mapping.ii, mapping.places)
    lowering = "counter" if flat.done is None else "general"
    is_optimal = mapping.ii <= source_mii(task.body, {}, architecture)
    return MappedTask(task, architecture, [kernel], lowering, mapping.strategy, proved=is_optimal)
