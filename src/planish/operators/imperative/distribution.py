"""Loop distribution: cuts a nest whose loops stand side by side into nests that run one after another."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby, pairwise

from planish.ir import scalars
from planish.ir.imperative.nests import Loops, depends_only_on
from planish.ir.imperative.routines import (
    Assign,
    Body,
    Buffer,
    For,
    Read,
    Statement,
    buffers_written,
    has_loop,
    map_body,
    statements,
    variables_in,
    variables_used,
)
from planish.ir.scalars import Scalar
from planish.operators.imperative.dependences import may_depend
from planish.operators.imperative.iterations import most_trips
from planish.operators.primitives.expressions import Variables

_MOST_PIECES = 32  # of one loop; each pair of them is tested


def assignments(body: Body) -> Counter[Scalar]:
    """How many statements set each variable that is not a counter."""
    found: Counter[Scalar] = Counter()
    for s in statements(body):
        if isinstance(s, Assign | Read):
            found.update(s.variables if isinstance(s, Assign) else [s.variable])
    return found


def renamed(body: Body, names: Mapping[Scalar, Scalar]) -> Body:
    return map_body(body, lambda expression: scalars.replace_parts(expression, names)) if names else body


def _runs(body: Body) -> list[Body]:
    """Each statement that holds a loop, and each run of statements between those."""
    found: list[Body] = []
    for holds_loop, neighbours in groupby(body, lambda s: has_loop([s])):
        run = tuple(neighbours)
        found += [(s,) for s in run] if holds_loop else [run]
    return found


def groups(body: Body) -> list[Body]:
    """The body in pieces that pass no variable to each other. Neighbouring pieces that hold no loop stay together."""
    if not has_loop(body):
        return [body] if body else []
    starts: list[int] = []
    first_set: dict[Scalar, int] = {}
    for n, s in enumerate(body):
        assigned = assignments((s,))
        reach = min((first_set[v] for v in (*assigned, *variables_used((s,))) if v in first_set), default=n)
        starts.append(n)
        while starts[-1] > reach:
            starts.pop()
        for variable in assigned:
            first_set.setdefault(variable, n)
    found: list[Body] = []
    for start, stop in pairwise([*starts, len(body)]):
        if found and not has_loop(found[-1] + body[start:stop]):
            found[-1] += body[start:stop]
        else:
            found.append(body[start:stop])
    return found


class _Sinker:
    """Moves each read of memory that the task never writes to where it is used, so that it ties no loops together."""

    def __init__(self, body: Body) -> None:
        self.written: set[Buffer] = set(buffers_written(body))
        self.assignments = assignments(body)
        self.variable = Variables("^")

    def _is_movable(self, s: Statement, counters: Loops) -> bool:
        if not isinstance(s, Read) or s.buffer in self.written:
            return False
        return self.assignments[s.variable] == 1 and depends_only_on(s.offset, counters)

    def sink(self, body: Body, counters: Loops, moving: dict[Scalar, Read]) -> Body:
        if has_loop(body):
            moving = moving | {s.variable: s for s in body if isinstance(s, Read) and self._is_movable(s, counters)}
        found: Body = ()
        for run in _runs(tuple(s for s in body if not (isinstance(s, Read) and s.variable in moving))):
            first = run[0]
            if isinstance(first, For) and moving.keys().isdisjoint(variables_in(first.count)):
                found += (replace(first, body=self.sink(first.body, counters | {first.counter: 0}, moving)),)
                continue
            reads = [moving[v] for v in variables_used(run) if v in moving]
            names = {read.variable: self.variable(read.buffer.name, read.buffer.dtype) for read in reads}
            found += renamed((*reads, *run), names)
        return found


def _distributed(body: Body, outer: Loops) -> list[Body]:
    found: list[Body] = []
    for group in groups(body):
        loop = group[0]
        extent = most_trips(loop, outer) if len(group) == 1 and isinstance(loop, For) else None
        if extent is None or not isinstance(loop, For):
            found.append(group)
            continue
        own = {loop.counter: extent}
        inner = _distributed(loop.body, outer | own)
        pieces: list[Body] = []
        for piece in inner if len(inner) <= _MOST_PIECES else [loop.body]:
            # A piece stays in one loop with any earlier one that needs its results in a later iteration.
            needing = (n for n, earlier in enumerate(pieces) if may_depend(earlier, piece, outer, own, loop.counter))
            first = next(needing, len(pieces))
            pieces[first:] = [sum(pieces[first:], ()) + piece]
        found += [(replace(loop, body=piece),) for piece in pieces]
    return found


def distribute(body: Body) -> list[Body]:
    """Bodies that together do what this one does, and that share only memory."""
    return _distributed(_Sinker(body).sink(body, {}, {}), {})
