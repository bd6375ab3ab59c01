"""The whole compiler, pass by pass."""

from collections.abc import Callable

from planish.base.origins import Provenance
from planish.base.progress import announce
from planish.frontends.request import Frontend, Request
from planish.fusion import lower
from planish.ir.host import HostProgram
from planish.ir.loops import Block
from planish.ir.text import format_block, format_graph, format_host
from planish.ir.verify import verified
from planish.plan import plan
from planish.report.collect import collect
from planish.report.costs import operation_work
from planish.report.records import Command, LaunchRecord
from planish.rewrite import RULES, carry_halves_in_f32, expand_composites, rewrite
from planish.runtime.compiled import Compiled
from planish.runtime.executable import Executable
from planish.runtime.signature import Signature
from planish.targets import target_named
from planish.targets.base import Observer, Options

STAGES = ("import", "graph", "loops", "host")  # followed by the target's own

Probe = Callable[[Block, Signature], Signature]
"""Adds outputs to a program once it is fused, and gives its new signature."""


def _unobserved(stage: str, text: Callable[[], str]) -> None:
    pass


def compile_model(
    frontend: Frontend, request: Request, options: Options, observe: Observer = _unobserved, probe: Probe | None = None
) -> Compiled:
    target = target_named(options.target)
    announce(f"Reading {frontend.name}")
    if hasattr(target, "compile_source") and (built := target.compile_source(frontend, request, options, observe)):
        executable, provenance, launches = built
        return _with_report(executable, provenance, launches, options)

    graph = verified(frontend.build(request))
    observe("import", lambda: format_graph(graph))
    signature = Signature.of(graph)
    provenance = graph.provenance
    carry_halves_in_f32(graph)
    if options.target == "reference":
        # The interpreter is one launch of all that is live; without it, every operation would be reported dead.
        live = provenance.union(node.origins for region in graph.with_regions() for node in region.nodes())
        whole = [LaunchRecord(Command(0, live), "interpreted", "interpreter", {})] if live else []
        return _with_report(target.Interpreted(graph, signature), provenance, whole, options)
    provenance.work = operation_work(graph)

    announce("Rewriting")
    rewrite(graph, RULES if options.fusion == "full" else [])
    if hasattr(target, "prepare"):
        target.prepare(graph, options)
    observe("graph", lambda: format_graph(graph))
    expand_composites(
        graph,
        tiled_attention=getattr(target, "TILED_ATTENTION", True),
        single_queries=getattr(target, "SINGLE_QUERY_ATTENTION", False),
    )

    announce("Fusing")
    block = lower(verified(graph), options.fusion, grows_caches=getattr(target, "GROWS_CACHES", False))
    if hasattr(target, "regroup"):
        target.regroup(block, provenance, options)
    observe("loops", lambda: format_block(block))
    if probe:
        signature = probe(block, signature)

    program = verified(plan(verified(block)))
    observe("host", lambda: format_host(program.steps))

    executable, launches = target.build(program, signature, provenance, options, observe)
    return _with_report(executable, provenance, launches, options, program)


def _with_report(
    executable: Executable,
    provenance: Provenance,
    launches: list[LaunchRecord],
    options: Options,
    program: HostProgram | None = None,
) -> Compiled:
    return Compiled(executable, collect(provenance, launches, options.target, program, executable.report_sections()))
