"""The forms that a loop nest can take before it is mapped: its loops in another order, or cut into several kernels."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from planish.ir.imperative.nests import Loops, depends_only_on
from planish.ir.imperative.routines import (
    Assign,
    Body,
    Buffer,
    For,
    If,
    Read,
    While,
    Write,
    has_loop,
    nest,
    statements,
    variables_in,
    variables_used,
)
from planish.ir.scalars import Scalar, index_value
from planish.operators.imperative.dependences import parallel_loops, parallel_within
from planish.operators.imperative.distribution import assignments, renamed
from planish.operators.imperative.factors import Allocator
from planish.operators.imperative.iterations import trip_counts
from planish.operators.primitives.expressions import TRUE, Variables, compute


@dataclass(frozen=True)
class Box:
    """A perfect nest in which each loop has its largest extent. `inner` runs where `condition` holds."""

    loops: Loops
    condition: Scalar
    inner: Body

    @classmethod
    def of(cls, body: Body, outer: Loops, depth: int = 1 << 30) -> Box:
        """Of up to `depth` loops. `body` stands inside the loops `outer`."""
        loops: Loops = {}
        condition = TRUE
        while len(body) == 1 and has_loop(body) and len(loops) < depth:
            (s,) = body
            if isinstance(s, If) and not s.otherwise and depends_only_on(s.condition, outer | loops):
                condition = compute("and", condition, s.condition)
            elif isinstance(s, For) and (counts := trip_counts(s, outer | loops)) is not None:
                loops[s.counter] = max(int(counts.max()), 1)
                if counts.min() < loops[s.counter]:
                    condition = compute("and", condition, compute("lt", s.counter, s.count))
            else:
                break
            body = s.body
        return cls(loops, condition, body)

    def guarded(self, body: Body) -> Body:
        return body if self.condition is TRUE else (If(self.condition, body),)

    def parallel(self, outer: Loops) -> list[Scalar]:
        """The loops that have several iterations and carry no dependence, the longest first."""
        found = parallel_loops(self.inner, outer, self.loops)
        if self.condition is not TRUE and len(found) < len(self.loops):  # the box may meet where the triangle does not
            found = parallel_within(self.condition, self.inner, outer, self.loops) or found
        return sorted((counter for counter in found if self.loops[counter] > 1), key=lambda c: -self.loops[c])

    def reordered(self, first: Scalar | None, last: Scalar | None) -> Box:
        """With one parallel loop outermost and one innermost."""
        order = sorted(self.loops, key=lambda counter: (counter is last) - (counter is first))
        return replace(self, loops={counter: self.loops[counter] for counter in order})

    def body(self) -> Body:
        return nest(self.loops.items(), self.guarded(self.inner))


def has_neighbours(body: Body) -> bool:
    """Whether any two loops stand side by side."""
    blocks = [body, *(s.body for s in statements(body) if isinstance(s, For | If | While))]
    return any(sum(has_loop([s]) for s in block) > 1 for block in blocks)


def _starts_by_setting(body: Body, variable: Scalar) -> bool:
    for s in body:
        if variable in variables_used((s,)):
            return False
        if variable in assignments((s,)):
            return isinstance(s, Assign | Read)
    return False


class _Spiller:
    """A piece is a loop with no neighbours inside it, together with the loose statements around it."""

    def __init__(self, allocate: Allocator, variable: Variables) -> None:
        self.allocate = allocate
        self.variable = variable
        self.mentions: Counter[Scalar] = Counter()
        self.cells: dict[Scalar, Buffer] = {}

    def pieces(self, body: Body) -> list[Body | For]:
        """The pieces at this level, and between them the loops that hold more."""
        found: list[Body | For] = []
        for s in body:
            last = found[-1] if found else None
            if isinstance(s, For) and has_neighbours(s.body):
                found.append(s)
            elif isinstance(last, tuple) and not has_loop(last):
                found[-1] = (*last, s)
            else:
                found.append((s,))
        return found

    def count(self, body: Body) -> None:
        for piece in self.pieces(body):
            if isinstance(piece, For):
                self.count(piece.body)
            else:
                self.mentions.update({*assignments(piece), *variables_used(piece)})

    def spill(self, body: Body, variables: list[Scalar]) -> Body:
        found: Body = ()
        for piece in self.pieces(body):
            if isinstance(piece, For):
                found += (replace(piece, body=self.spill(piece.body, variables)),)
                continue
            assigned = assignments(piece)
            used = variables_used(piece)
            passed = [v for v in variables if v in assigned or v in used]
            for v in passed:
                self.cells[v] = self.cells.get(v) or self.allocate(str(v), v.dtype, ())
            reads = [Read(v, self.cells[v], index_value(0)) for v in passed if not _starts_by_setting(piece, v)]
            writes = [Write(self.cells[v], index_value(0), v) for v in passed if v in assigned]
            found += renamed((*reads, *piece, *writes), {v: self.variable("cell", v.dtype) for v in passed})
        return found


def through_memory(body: Body, allocate: Allocator, variable: Variables) -> Body | None:
    """The same body, in which loops that stand side by side pass their scalars in memory, as kernels must.

    None if it has anything but loops that counters can drive.
    """
    assigned = assignments(body)
    if any(isinstance(s, If | While) and has_loop([s]) for s in statements(body)):
        return None  # a branch or a while loop is never cut
    counts = [s.count for s in statements(body) if isinstance(s, For)]
    if not assigned.keys().isdisjoint(variables_in(*counts)):
        return None
    spiller = _Spiller(allocate, variable)
    spiller.count(body)
    return spiller.spill(body, [v for v in assigned if spiller.mentions[v] > 1])
