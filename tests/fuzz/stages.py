"""Pins a wrong result to one stage, by interpreting the IR that each leaves."""

import planish
from fuzz.oracle import input_symbols
from planish.base.errors import NeedsValuesError
from planish.frontends.choose import frontend_for
from planish.frontends.request import Request
from planish.interpret.graphs import interpret
from planish.interpret.loops import interpret_block
from planish.ir.text import format_block, format_graph
from planish.lower import lower
from planish.rewrite import RULES, expand_composites, rewrite
from planish.targets import cpu
from planish.targets.base import Options


def results_by_stage(model, fusion, feeds):
    compiled, arrays = planish.compile(model, target="reference", cache=False).compiled_for(feeds)
    graph = compiled.executable.graph
    rewrite(graph, RULES if fusion == "full" else [])
    yield "rewriting", interpret(graph, arrays, input_symbols(graph, arrays))
    expand_composites(graph, tiled_attention=True)
    yield "lowering", interpret_block(lower(graph, fusion), arrays, input_symbols(graph, arrays), graph.provenance)


def lowered_text(model, fusion):
    """The graph IR and the loop IR in one mode; None for a model that is compiled on first use."""
    try:
        graph = frontend_for(model, None).build(Request())
    except NeedsValuesError:
        return None
    rewrite(graph, RULES if fusion == "full" else [])
    expand_composites(graph, tiled_attention=True)
    block = lower(graph, fusion)
    cpu.regroup(block, graph.provenance, Options(fusion=fusion))
    return format_graph(graph) + format_block(block)


def pin(case, fusion, feeds, oracle):
    wrong = (stage for stage, results in results_by_stage(case.model, fusion, feeds) if oracle.mismatch(results))
    return next(wrong, "the host program or a kernel")
