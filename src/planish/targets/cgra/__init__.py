"""Coarse-grained reconfigurable arrays: tasks are mapped to tiles, and run on a cycle-level simulator."""

from __future__ import annotations

from typing import TYPE_CHECKING

from planish.base.extras import import_optional
from planish.targets.base import PIPELINE_STAGES, Built, Observer, Options, Target
from planish.targets.cgra.formats import CONFIGURATION, TASKFLOW

if TYPE_CHECKING:
    from planish.base.origins import Provenance
    from planish.frontends.request import Frontend, Request
    from planish.ir.graph import Graph
    from planish.ir.host import HostProgram
    from planish.runtime.signature import Signature


class Cgra(Target):
    stages = (*PIPELINE_STAGES, "tasks", "mapped")
    options = ("architecture",)
    formats = (CONFIGURATION, TASKFLOW)
    tiled_attention = False
    keeps_constants = True

    def status(self) -> str:
        _check_installed()
        return "ready: a cycle-level simulator of the array that --architecture describes"

    def compile_source(self, frontend: Frontend, request: Request, options: Options, observe: Observer) -> Built | None:
        _check_installed()
        from planish.targets.cgra.passes import compile_source

        return compile_source(frontend, request, options, observe)

    def rewrite(self, graph: Graph, options: Options) -> None:
        from planish.targets.cgra.passes import apply_rules

        apply_rules(graph)

    def build(
        self, program: HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
    ) -> Built:
        from planish.targets.cgra.passes import build

        return build(program, signature, provenance, options, observe)


def _check_installed() -> None:
    """So that a missing package is an error that names the extra."""
    import_optional("planish.targets.cgra.passes")
