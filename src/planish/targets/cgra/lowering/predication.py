"""Turns a whole routine into the body of one loop with no control flow, in which predicates say what takes effect.

A variable that outlives an iteration is carried by a phi, and an assignment under a predicate becomes a select.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod

from planish.base.dtypes import BOOL
from planish.ir import scalars
from planish.ir.imperative.nests import Loops, strided
from planish.ir.imperative.routines import (
    Assign,
    Body,
    Buffer,
    For,
    If,
    Read,
    While,
    Write,
    buffers_written,
    has_loop,
    variables_in,
)
from planish.ir.scalars import Scalar, index_value, literal
from planish.operators.primitives.expressions import FALSE, TRUE, Variables, compute
from planish.targets.cgra.hardware.limits import Limit
from planish.targets.cgra.lowering.chains import as_chain


@dataclass(frozen=True)
class Access:
    """A load or a store, which takes effect only where `predicate` holds."""

    buffer: Buffer
    offset: Scalar
    predicate: Scalar
    value: Scalar
    """What is stored, or the variable that stands for what is loaded."""
    is_store: bool


@dataclass(frozen=True)
class Phi:
    """`initial` every `period` iterations (with 0, only in the first); else the last value of `variable`."""

    initial: Scalar
    variable: Scalar
    period: int = 0


@dataclass
class FlatLoop:
    """One iteration: its accesses in program order, and the `final` value of each variable."""

    counters: Loops = field(default_factory=dict)
    accesses: list[Access] = field(default_factory=list)
    phis: dict[Scalar, Phi] = field(default_factory=dict)
    final: dict[Scalar, Scalar] = field(default_factory=dict)
    done: Scalar | None = None
    """Without counters: true in the last iteration."""
    launches: int = 0
    """How many of the counters are those of launch loops."""
    is_controlled: bool = False
    """Whether the controller gives the innermost counter too. If not, that is counted on a tile."""
    limits: tuple[Limit, ...] = ()
    domain: Scalar = TRUE
    """Holds in the iterations that the limits leave."""
    results: list[Scalar] = field(default_factory=list)
    """Values to compute even if no store needs them."""


class _Predicator:
    def __init__(self, body: Body) -> None:
        self.flat = FlatLoop()
        self.variable = Variables("'")
        self.written = buffers_written(body)
        self.kept = self.flat.final
        """Each variable's value, whichever way control went."""
        self.fresh: dict[Scalar, Scalar] = {}
        """Cheaper values that are right on the path being read, since no loop head came after their assignment."""
        self.restarts: dict[Scalar, int] = {}
        """Predicates that hold exactly once in each period."""
        self.ranges: Loops = {}
        self.gated: set[Scalar] = set()
        """The results of loads that may not have run."""

    def phi(self, initial: Scalar, variable: Scalar, period: int = 0) -> Scalar:
        found = self.variable("phi", initial.dtype)
        self.flat.phis[found] = Phi(initial, variable, period)
        return found

    def current(self, variable: Scalar) -> Scalar:
        if variable not in self.kept:
            self.kept[variable] = self.phi(literal(0, variable.dtype), variable)
        return self.kept[variable]

    def value(self, expression: Scalar, *, lasting: bool = False) -> Scalar:
        """An expression in terms of this iteration's values. If `lasting`, it must also be right on other paths."""
        done: dict[Scalar, Scalar] = {}
        for part in scalars.walk(expression):
            if isinstance(part, scalars.Apply):
                args = tuple(done[x] for x in part.args)
                is_cast = part.function in ("cast", "bitcast")
                done[part] = part.rebuild(args, ()) if is_cast else compute(part.function, *args)
            elif isinstance(part, scalars.Literal):
                done[part] = part
            elif part in self.fresh and not lasting:
                done[part] = self.fresh[part]
            else:
                done[part] = self.current(part)
        return done[expression]

    def both(self, predicate: Scalar, condition: Scalar) -> Scalar:
        """A load that did not run gives no value at all, which only a select can pass over."""
        if predicate is TRUE or self.gated.isdisjoint(variables_in(condition)):
            return compute("and", predicate, condition)
        return compute("select", predicate, condition, FALSE)

    def assign(self, variable: Scalar, value: Scalar, predicate: Scalar) -> None:
        if predicate in self.restarts and variable not in self.kept:
            self.kept[variable] = self.phi(value, variable, self.restarts[predicate])
        else:
            self.kept[variable] = compute("select", predicate, value, self.current(variable))
        self.fresh[variable] = value

    def load(self, s: Read, offset: Scalar, predicate: Scalar) -> Scalar:
        loaded = self.variable(s.buffer.name, s.buffer.dtype)
        if strided(s.buffer, offset, self.ranges):
            predicate = TRUE  # it cannot fail, so it need not wait
        elif predicate is not TRUE:
            self.gated.add(loaded)
        self.flat.accesses.append(Access(s.buffer, offset, predicate, loaded, is_store=False))
        return loaded

    def run(self, body: Body, predicate: Scalar) -> Scalar:
        """Gives the predicate under which control reaches the end."""
        for s in body:
            if isinstance(s, Read):
                self.assign(s.variable, self.load(s, self.value(s.offset), predicate), predicate)
            elif isinstance(s, Write):
                store = Access(s.buffer, self.value(s.offset), predicate, self.value(s.value), is_store=True)
                self.flat.accesses.append(store)
            elif isinstance(s, Assign):
                for variable, value in zip(s.variables, [self.value(x) for x in s.values]):
                    self.assign(variable, value, predicate)
            elif isinstance(s, If):
                predicate = self.branch(s, predicate)
            else:
                predicate = self.loop(s, predicate)
        return predicate

    def branch(self, s: If, predicate: Scalar) -> Scalar:
        condition = self.value(s.condition)
        before = self.fresh
        taken = self.both(predicate, condition)
        ends = []
        sides = []
        for body, entry in ((s.body, taken), (s.otherwise, compute("xor", predicate, taken))):
            self.fresh = dict(before)
            ends.append(self.run(body, entry))
            sides.append(self.fresh)
        if has_loop([s]):
            self.fresh = {}
            return compute("or", *ends)
        if_true, if_false = sides
        self.fresh = {v: compute("select", condition, if_true[v], if_false[v]) for v in if_true if v in if_false}
        return predicate

    def loop(self, s: For | While, predicate: Scalar) -> Scalar:
        """Going round a loop ends the iteration; the next one starts at that loop's head."""
        again = self.variable("again", BOOL)
        skipped = FALSE
        if isinstance(s, For):
            entered = self.both(predicate, compute("lt", 0, self.value(s.count)))
            if entered is not predicate:
                skipped = compute("xor", predicate, entered)
            predicate = entered
        at_start = self.restarts.get(predicate) == 0
        head = self.phi(TRUE, again) if at_start else compute("or", predicate, self.phi(FALSE, again))
        self.fresh = {}
        if isinstance(s, While):
            tested = self.run(s.before, head)
            entered = self.both(tested, self.value(s.condition))
            results = dict(self.fresh)
            self.kept[again] = self.run(s.body, entered)
            self.fresh = results
            return compute("xor", tested, entered)
        counter = self.current(s.counter)
        if s.trips:
            self.ranges[counter] = s.trips
        end = self.run(s.body, head)
        more = compute("ne", counter, compute("sub", self.value(s.count), 1))
        self.kept[again] = self.both(end, more)
        following = compute("select", more, compute("add", counter, 1), 0)
        self.kept[s.counter] = compute("select", end, following, counter)
        if skipped is not FALSE:
            self.fresh = {}
        return compute("or", compute("xor", end, self.kept[again]), skipped)

    def sink(self, body: Body, predicate: Scalar, inner: list[Scalar]) -> None:
        """What stands before the loops over `inner` runs in their first iteration, and what follows in their last."""
        if not has_loop(body):
            self.run(body, predicate)
            return
        at = next(n for n, s in enumerate(body) if has_loop([s]))
        extents = {counter: self.flat.counters[counter] for counter in inner if counter in self.flat.counters}
        first = last = TRUE
        for counter, extent in extents.items():
            first = compute("and", first, compute("eq", counter, 0))
            last = compute("and", last, compute("eq", counter, extent - 1))
        if first is not TRUE:
            self.restarts[first] = prod(extents.values())
        for s in body[:at]:
            if isinstance(s, Read) and s.buffer not in self.written:  # cheaper to load again than to carry
                self.kept[s.variable] = self.load(s, self.value(s.offset, lasting=True), predicate)
            else:
                self.run((s,), self.both(predicate, first))
        self.fresh = {}
        s = body[at]
        if isinstance(s, If):
            taken = self.both(predicate, self.value(s.condition))
            self.run(s.otherwise, self.both(compute("xor", predicate, taken), first))
            self.fresh = {}
            self.sink(s.body, taken, inner)
        elif isinstance(s, For):
            self.sink(s.body, predicate, inner[1:])
        self.fresh = {}
        self.run(body[at + 1 :], self.both(predicate, last))


def as_general(body: Body) -> FlatLoop:
    """For any control flow. The loop has no counters, and runs until `done` holds."""
    predicator = _Predicator(body)
    started = predicator.variable("started", BOOL)
    first = predicator.phi(TRUE, started)
    predicator.kept[started] = FALSE
    predicator.restarts[first] = 0
    predicator.flat.done = predicator.run(body, first)
    return predicator.flat


def as_counted(body: Body, *, branches: bool = False) -> FlatLoop:
    """For loops that counters can drive; others raise NotAffineError.

    With `branches`, those that depend on data are allowed too, if they hold no loop.
    """
    chain: Loops = {}
    predicator = _Predicator(body)
    boxed = as_chain(body, {}, chain, branches)
    counters = {counter: extent for counter, extent in chain.items() if extent > 1}
    predicator.flat.counters = counters
    predicator.ranges = counters
    predicator.kept |= {counter: counter if extent > 1 else index_value(0) for counter, extent in chain.items()}
    predicator.sink(boxed, TRUE, list(chain))
    return predicator.flat
