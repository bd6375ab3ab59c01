"""Counts the iterations that the general lowering takes: one more than the times that control goes round a loop."""

from collections.abc import Mapping

import numpy as np

from planish.base.dtypes import Array
from planish.ir import scalars
from planish.ir.imperative.routines import Body, For, If, has_loop, statements, variables_in
from planish.ir.scalars import Scalar
from planish.operators.imperative.iterations import MOST_ENUMERATED
from planish.operators.primitives.expressions import evaluate


def _value(expression: Scalar, counters: Mapping[Scalar, Array], rows: int) -> Array | None:
    if not counters.keys() >= set(variables_in(expression)):
        return None
    return np.broadcast_to(evaluate(scalars.walk(expression), counters)[expression], (rows,))


def steers(counter: Scalar, body: Body) -> bool:
    """Whether a counter decides how often some loop in this body runs."""
    heads = [s.count if isinstance(s, For) else s.condition for s in statements(body) if isinstance(s, For | If)]
    return counter in variables_in(*heads)


def _back_edges(body: Body, counters: Mapping[Scalar, Array], times: Array) -> tuple[int, bool]:
    """The body runs `times[n]` times with the values in row n of `counters`."""
    total = 0
    varies = False
    for s in body:
        found: list[tuple[int, bool]] = []
        if not has_loop([s]) or not times.size:
            continue
        if isinstance(s, For) and (counts := _value(s.count, counters, times.size)) is not None:
            counts = np.maximum(counts, 0)
            total += int((times * np.maximum(counts - 1, 0).astype(object)).sum())
            if not has_loop(s.body):
                continue
            if steers(s.counter, s.body) and counts.sum(dtype=float) <= MOST_ENUMERATED:
                rows = np.repeat(np.arange(times.size), counts)
                own = np.arange(rows.size) - (np.cumsum(counts) - counts)[rows]
                inner = {counter: values[rows] for counter, values in counters.items()} | {s.counter: own}
                found = [_back_edges(s.body, inner, times[rows])]
            else:
                found = [_back_edges(s.body, counters, times * counts.astype(object))]
        elif isinstance(s, If) and (taken := _value(s.condition, counters, times.size)) is not None:
            for side, rows in ((s.body, taken), (s.otherwise, ~taken)):
                inner = {counter: values[rows] for counter, values in counters.items()}
                found.append(_back_edges(side, inner, times[rows]))
        else:
            varies = True
        total += sum(count for count, _ in found)
        varies = varies or any(is_open for _, is_open in found)
    return total, varies


def back_edges(body: Body) -> tuple[int, bool]:
    """The fewest times that control goes round a loop, and whether it may do so more often."""
    return _back_edges(body, {}, np.ones(1, object))
