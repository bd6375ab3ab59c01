"""A lower bound on II that holds for a loop as it is written, whatever predicates its lowering adds."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from planish.ir.imperative.nests import Loops
from planish.ir.imperative.routines import (
    Assign,
    Body,
    For,
    If,
    Read,
    Write,
    has_loop,
    statements,
    variables_in,
    variables_used,
)
from planish.ir.scalars import Scalar, index_value, literal
from planish.operators.imperative.distribution import assignments, renamed
from planish.operators.imperative.iterations import trip_counts
from planish.targets.cgra.hardware.architecture import Architecture, MappingError
from planish.targets.cgra.lowering.chains import NotAffineError
from planish.targets.cgra.lowering.predication import as_counted
from planish.targets.cgra.lowering.selection import select_ops
from planish.targets.cgra.mapping.problem import Problem


def _innermost(body: Body, outer: Loops) -> Iterator[For]:
    """The longest run of each innermost loop that counters can drive, with numbers for the counters around it."""
    for s in body:
        if isinstance(s, If):
            yield from _innermost(s.body + s.otherwise, outer)
        if not isinstance(s, For) or (counts := trip_counts(s, outer)) is None:
            continue
        most = max(int(counts.max()), 1)
        if has_loop(s.body):
            yield from _innermost(s.body, outer | {s.counter: most})
            continue
        deciding = {counter: extent for counter, extent in outer.items() if counter in variables_in(s.count)}
        values = {counter: extent // 2 for counter, extent in outer.items()}
        values |= dict(zip(deciding, map(int, np.unravel_index(counts.argmax(), tuple(deciding.values()) or (1,)))))
        numbers = {counter: index_value(value) for counter, value in values.items()}
        yield For(s.counter, index_value(most), renamed(s.body, numbers))


def _bound(loop: For, architecture: Architecture) -> int:
    own = {loop.counter, *assignments(loop.body)}
    given = [v for v in variables_used(loop.body) if v not in own]
    offsets = [s.offset for s in statements(loop.body) if isinstance(s, Read | Write)]
    if not set(given).isdisjoint(variables_in(*offsets)):
        return 1
    constants: dict[Scalar, Scalar] = {v: literal(0, v.dtype) for v in given}  # what folds away only lowers the bound
    flat = as_counted((replace(loop, body=renamed(loop.body, constants)),), branches=True)
    carried = [v for s in loop.body if isinstance(s, Assign) for v in s.variables]
    flat = replace(flat, is_controlled=True, results=[flat.final[v] for v in carried])
    problem = Problem.of(select_ops(flat, architecture))
    # A value that passes through memory could be kept in a register instead, which saves a cycle.
    problem.orders = [order._replace(latency=0) for order in problem.orders if order.distance]
    return max(problem.rec_mii, problem.res_mii(architecture)[0])


def source_mii(body: Body, outer: Loops, architecture: Architecture) -> int:
    """The least II that the ops and the recurrences of the innermost loops allow."""
    try:
        return max((_bound(loop, architecture) for loop in _innermost(body, outer)), default=1)
    except (NotAffineError, MappingError):
        return 1
