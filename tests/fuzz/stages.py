"""Pins a wrong result to one stage, by interpreting the IR that each leaves."""

from types import SimpleNamespace

import planish
from fuzz.oracle import input_symbols
from planish.base.errors import NeedsValuesError
from planish.compilation.pipeline import compile_model
from planish.frontends.choose import frontend_for
from planish.frontends.request import Request
from planish.interpret.graphs import interpret
from planish.interpret.loops import interpret_block
from planish.ir.text import format_block, format_graph
from planish.targets.base import Options


class _Lowered(Exception):
    """Ends a compile before any code is generated."""


def _lowered(graph, fusion):
    """Puts a graph through the pipeline's own passes, which rewrite it in place."""

    def stop(block, signature):
        raise _Lowered(block)

    try:
        compile_model(
            SimpleNamespace(name="fuzzed", build=lambda _: graph), Request(), Options(fusion=fusion), probe=stop
        )
    except _Lowered as stopped:
        return stopped.args[0]


def results_by_stage(model, fusion, feeds):
    compiled, arrays = planish.compile(model, target="reference", cache=False).compiled_for(feeds)
    graph = compiled.executable.graph
    block = _lowered(graph, fusion)
    yield "rewriting", interpret(graph, arrays, input_symbols(graph, arrays))
    yield "lowering", interpret_block(block, arrays, input_symbols(graph, arrays), graph.provenance)


def lowered_text(model, fusion):
    """The loop IR and the graph IR in one mode; None for a model that is compiled on first use."""
    try:
        graph = frontend_for(model, None).build(Request())
    except NeedsValuesError:
        return None
    return format_block(_lowered(graph, fusion)) + format_graph(graph)


def pin(case, fusion, feeds, oracle):
    wrong = (stage for stage, results in results_by_stage(case.model, fusion, feeds) if oracle.mismatch(results))
    return next(wrong, "the host program or a kernel")
