"""Shows a rule's work as the IR before and after it, and runs both."""

import textwrap

import numpy as np

from planish.frontends.request import Request
from planish.interpret.graphs import interpret
from planish.ir.text import format_graph
from planish.ir.verify import verify_graph
from planish.rewrite import RULES, rewrite
from planish.symbolic import Symbol, evaluate
from support.graphs import Built, assert_close, random_array

_SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def _run(graph, length, *, special):
    rng = np.random.default_rng(length)
    symbols = {n: length for x in graph.inputs for n in x.shape if isinstance(n, Symbol)}
    arrays = [random_array(rng, [evaluate(n, symbols) for n in x.shape], x.dtype.numpy) for x in graph.inputs]
    if special and graph.inputs[0].dtype.is_float:
        arrays[0].flat[:5] = _SPECIAL
    return interpret(graph, arrays, symbols)


def _rewritten(rules, function, types):
    """The graph as built and as rewritten, which must agree at lengths 0, 1 and 17, and on special values."""
    before, after = (Built(function, types).build(Request()) for _ in range(2))
    rewrite(after, rules)
    verify_graph(after)
    for length, special in ((0, False), (1, False), (17, False), (17, True)):
        for got, want in zip(*(_run(graph, length, special=special) for graph in (after, before)), strict=True):
            assert_close(got, want)
            zeros = (got == 0) & (want == 0)
            assert (np.signbit(got[zeros]) == np.signbit(want[zeros])).all(), "a zero changed its sign"
    return before, after


def _body(graph):
    return textwrap.dedent(format_graph(graph).partition("\n")[2])


def assert_rewrites(rule, function, *types, before, after):
    graphs = _rewritten([rule], function, types)
    assert [_body(graph) for graph in graphs] == [textwrap.dedent(text).strip() for text in (before, after)]


def ops_after_rewriting(function, *types):
    """The names of the ops that all the rules together leave, and the reasons that they gave."""
    _, graph = _rewritten(RULES, function, types)
    names = [node.op.name for node in graph.nodes() if node.op.name != "constant"]
    return names, [decision.reason for decision in graph.provenance.decisions]


def assert_left_alone(rule, function, *types):
    before, after = _rewritten([rule], function, types)
    assert _body(after) == _body(before)
