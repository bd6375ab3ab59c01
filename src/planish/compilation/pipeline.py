"""The whole compiler, pass by pass."""

from collections.abc import Callable
from dataclasses import replace

from planish.base.errors import InputError
from planish.base.progress import announce, unobserved
from planish.frontends.request import Frontend, Request
from planish.fusion import lower
from planish.ir.host import HostProgram
from planish.ir.loops import Block
from planish.ir.text import format_block, format_graph, format_host
from planish.ir.verify import verified
from planish.plan import plan
from planish.report.collect import collect
from planish.report.conditions import Deciders, find_deciders
from planish.report.costs import operation_work
from planish.rewrite import RULES, carry_halves_in_f32, expand_composites, rewrite
from planish.rewrite.compress import compress_weights
from planish.runtime.compiled import Compiled
from planish.runtime.signature import Signature
from planish.targets import target_named
from planish.targets.base import Built, Observer, Options

Probe = Callable[[Block, Signature], Signature]
"""Adds outputs to a program once it is fused, and gives its new signature."""


def compile_model(
    frontend: Frontend, request: Request, options: Options, observe: Observer = unobserved, probe: Probe | None = None
) -> Compiled:
    """Compiles one variant of a model, without the cache. `observe` is offered the text of each stage."""
    target = target_named(options.target)
    announce(f"Reading {frontend.name}")
    if built := target.compile_source(frontend, request, options, observe):
        if options.quantize:
            raise InputError(f"quantize does not apply to {frontend.name}, which {options.target} compiles as loops")
        return _with_report(built, options)

    request = replace(request, keeps_loops=target.updates_in_place, runs_routines=target.runs_routines)
    graph = verified(frontend.build(request))
    observe("import", lambda: format_graph(graph))
    signature = Signature.of(graph)
    provenance = graph.provenance
    deciders = find_deciders(graph)
    carry_halves_in_f32(graph)
    if options.quantize:
        announce("Quantising")
        compress_weights(graph, options.quantize)
    if built := target.compile_graph(graph, signature):
        return _with_report(built, options)
    provenance.work = operation_work(graph)

    announce("Rewriting")
    rewrite(graph, RULES if options.fusion == "full" else [])
    target.rewrite(graph, options)
    observe("graph", lambda: format_graph(graph))
    expand_composites(graph, tiled_attention=target.tiled_attention, single_queries=target.single_query_attention)

    announce("Fusing")
    block = lower(verified(graph), options.fusion, grows_caches=target.grows_caches, in_place=target.updates_in_place)
    target.regroup(block, provenance, options)
    observe("loops", lambda: format_block(block))
    if probe:
        signature = probe(block, signature)

    program = verified(plan(verified(block)))
    observe("host", lambda: format_host(program.steps))

    built = target.build(program, signature, provenance, options, observe)
    return _with_report(built, options, program, deciders)


def _with_report(
    built: Built, options: Options, program: HostProgram | None = None, deciders: Deciders | None = None
) -> Compiled:
    sections = {"footprint": built.footprint, **built.executable.report_sections()}
    report = collect(built.provenance, built.launches, options.target, program, sections, deciders or {}, built.steps)
    built.executable.adopt_report(report)
    return Compiled(built.executable, report)
