"""Pins a wrong result to one stage, by interpreting the IR that each leaves."""

import planish
from fuzz.oracle import input_symbols
from planish.interpret.graphs import interpret
from planish.interpret.loops import interpret_block
from planish.lower import lower
from planish.rewrite import RULES, expand_composites, rewrite


def results_by_stage(model, fusion, feeds):
    compiled, arrays = planish.compile(model, target="reference", cache=False).compiled_for(feeds)
    graph = compiled.executable.graph
    rewrite(graph, RULES if fusion == "full" else [])
    yield "rewriting", interpret(graph, arrays, input_symbols(graph, arrays))
    expand_composites(graph, tiled_attention=True)
    yield "lowering", interpret_block(lower(graph, fusion), arrays, input_symbols(graph, arrays), graph.provenance)


def pin(case, fusion, feeds, oracle):
    wrong = (stage for stage, results in results_by_stage(case.model, fusion, feeds) if oracle.mismatch(results))
    return next(wrong, "the host program or a kernel")
