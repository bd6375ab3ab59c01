"""Brings affine loops into the form that counters can drive: one chain of nested loops, each of a fixed extent."""

from __future__ import annotations

from dataclasses import replace

from planish.base.dtypes import I64
from planish.ir import scalars
from planish.ir.imperative.nests import Loops, depends_only_on
from planish.ir.imperative.routines import Body, For, If, Statement, Variable, While, has_loop, map_body
from planish.ir.scalars import Scalar, index_value
from planish.operators.imperative.iterations import trip_counts
from planish.operators.primitives.expressions import compute


class NotAffineError(Exception):
    """Says why counters cannot drive a routine."""


def with_counter(loop: For, value: Scalar) -> Body:
    """The body of a loop, with `value` in place of its counter."""
    return map_body(loop.body, lambda expression: scalars.replace_parts(expression, {loop.counter: value}))


def _steps(body: Body) -> int:
    """How many times an innermost body runs, over all the loops here."""
    loops = [s for s in body if has_loop([s])]
    if not all(isinstance(s, For) and s.trips for s in loops):
        raise NotAffineError("it runs several loops one after another, and not all a fixed number of times")
    return sum((s.trips or 0) * _steps(s.body) for s in loops if isinstance(s, For)) or 1


def _at_step(body: Body, step: Scalar) -> Body:
    """What happens at one of the `_steps`, with no loop left."""
    total = _steps(body)
    start = 0
    found: list[Statement] = []
    for s in body:
        if not isinstance(s, For):
            is_due = compute("eq", step, min(start, total - 1))
            found.append(If(is_due, (s,)) if total > 1 else s)
            continue
        each = _steps(s.body)
        local = compute("sub", step, start)
        end = start + _steps((s,))
        inside = with_counter(s, compute("div", local, each))
        has_begun = compute("le", start, step) if start else True
        is_on = compute("and", has_begun, compute("lt", step, end))
        found.append(If(is_on, _at_step(inside, compute("rem", local, each))))
        start = end
    return tuple(found)


def as_chain(body: Body, outer: Loops, chain: Loops, branches: bool) -> Body:
    """Rewrites a body that stands inside the loops `outer`, and notes its own loops in `chain`.

    A loop whose count varies gets its largest, and a test. Neighbours become one loop. Only with `branches` may a
    branch depend on data. Raises NotAffineError if counters cannot drive the body.
    """
    if sum(has_loop([s]) for s in body) > 1:
        step = Variable.make(I64, "'step")
        body = (For(step, index_value(_steps(body)), _at_step(body, step)),)
    found: list[Statement] = []
    for s in body:
        if isinstance(s, While):
            raise NotAffineError("it has a while loop")
        if isinstance(s, If):
            if has_loop(s.otherwise):
                s = If(compute("not", s.condition), s.otherwise, s.body)
            if has_loop(s.otherwise):
                raise NotAffineError("both sides of a branch have loops")
            if not depends_only_on(s.condition, outer) and (has_loop([s]) or not branches):
                raise NotAffineError("a branch depends on data")
            s = If(s.condition, *(as_chain(side, outer, chain, branches) for side in (s.body, s.otherwise)))
        elif isinstance(s, For):
            counts = trip_counts(s, outer)
            if counts is None:
                raise NotAffineError("a loop's bounds depend on data")
            most = max(int(counts.max()), 1)
            chain[s.counter] = most
            inside = s.body if counts.min() == most else (If(compute("lt", s.counter, s.count), s.body),)
            s = replace(s, count=index_value(most), body=as_chain(inside, outer | {s.counter: most}, chain, branches))
        found.append(s)
    return tuple(found)
