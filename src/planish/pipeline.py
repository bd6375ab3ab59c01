"""The whole compiler, pass by pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from planish.base.origins import Provenance
from planish.base.progress import announce
from planish.frontends.request import Frontend, Request
from planish.ir.graph import Graph
from planish.ir.text import format_block, format_graph, format_host
from planish.lower import lower
from planish.plan import plan
from planish.report.collect import collect
from planish.report.records import LaunchRecord
from planish.report.report import Report
from planish.rewrite import RULES, expand_composites, rewrite
from planish.runtime.executable import Executable
from planish.runtime.signature import Signature
from planish.targets import target_named
from planish.targets.base import Observer, Options

STAGES = ("import", "graph", "loops", "host")  # followed by the target's own


@dataclass(frozen=True)
class Compiled:
    executable: Executable
    report: Report


def _unobserved(stage: str, text: Callable[[], str]) -> None:
    pass


def compile_model(frontend: Frontend, request: Request, options: Options, observe: Observer = _unobserved) -> Compiled:
    target = target_named(options.target)
    announce(f"Reading {frontend.name}")
    built = target.compile_source(frontend, request, options, observe) if hasattr(target, "compile_source") else None
    executable, provenance, launches = built or _compile_graph(frontend.build(request), target, options, observe)
    return Compiled(executable, Report(collect(provenance, launches, options.target) | executable.report_sections()))


def _compile_graph(
    graph: Graph, target: Any, options: Options, observe: Observer
) -> tuple[Executable, Provenance, list[LaunchRecord]]:
    observe("import", lambda: format_graph(graph))
    signature, provenance = Signature.of(graph), graph.provenance
    if options.target == "reference":
        return target.Interpreted(graph, signature), provenance, []

    announce("Rewriting")
    rewrite(graph, RULES if options.fusion == "full" else [])
    if hasattr(target, "prepare"):
        target.prepare(graph, options)
    observe("graph", lambda: format_graph(graph))
    expand_composites(graph, tiled_attention=getattr(target, "TILED_ATTENTION", True))

    announce("Fusing")
    block = lower(graph, options.fusion)
    observe("loops", lambda: format_block(block))

    program = plan(block)
    observe("host", lambda: format_host(program.steps))

    executable, launches = target.build(program, signature, provenance, options, observe)
    return executable, provenance, launches
