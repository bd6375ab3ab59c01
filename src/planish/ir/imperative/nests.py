"""Recognises the shapes of routines: linear offsets, perfect nests, fills and sums of products."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from planish.base.dtypes import I64
from planish.ir import scalars
from planish.ir.imperative.routines import Assign, Body, Buffer, For, Read, Write, integer, variables_in
from planish.ir.imperative.tasks import Strided
from planish.ir.scalars import Apply, Literal, Scalar

Loops = dict[Scalar, int]  # counters with their extents, the first outermost
Linear = tuple[dict[Scalar, int], int]


def linear(offset: Scalar) -> Linear:
    """An i64 expression as coefficients of the parts that are not sums, and a constant."""
    forms: dict[Scalar, Linear] = {}
    for part in scalars.walk(offset):
        scaled: list[tuple[int, Scalar]] = []
        if isinstance(part, Apply) and part.dtype is I64:
            if part.function in ("add", "sub"):
                scaled = [(1, part.args[0]), (1 if part.function == "add" else -1, part.args[1])]
            elif part.function == "mul":
                scaled = _as_multiple(*part.args)
        terms: dict[Scalar, int] = {}
        for factor, operand in scaled:
            for term, coefficient in forms[operand][0].items():
                terms[term] = terms.get(term, 0) + factor * coefficient
        constant = sum(factor * forms[operand][1] for factor, operand in scaled)
        if scaled and all(abs(n) < 1 << 40 for n in (constant, *terms.values())):  # far from wrapping
            forms[part] = {term: n for term, n in terms.items() if n}, constant
        else:
            number = integer(part)
            forms[part] = ({part: 1}, 0) if number is None else ({}, number)
    return forms[offset]


def _as_multiple(left: Scalar, right: Scalar) -> list[tuple[int, Scalar]]:
    """A product as one number and its other factor, or nothing if neither factor is a number."""
    for constant, other in ((left, right), (right, left)):
        number = integer(constant)
        if number is not None:
            return [(number, other)]
    return []


def perfect_nest(body: Body) -> tuple[Loops, Body]:
    """The outer loops of fixed extent that hold nothing but the next, and what is inside them."""
    loops: Loops = {}
    while len(body) == 1 and isinstance(body[0], For) and body[0].trips:
        loops[body[0].counter] = body[0].trips
        body = body[0].body
    return loops, body


def strided(buffer: Buffer, offset: Scalar, loops: Loops) -> Strided | None:
    """What an access touches, with an axis for each loop, if that is linear and inside the buffer."""
    terms, constant = linear(offset)
    view = Strided(buffer, constant, tuple(loops.values()), tuple(terms.get(counter, 0) for counter in loops))
    return view if terms.keys() <= loops.keys() and view.is_inside else None


def is_zero(value: Scalar) -> bool:
    """True of +0.0, and not of -0.0."""
    return isinstance(value, Literal) and not any(value.bits)


def zero_filled(body: Body) -> Strided | None:
    """The elements that these statements set to zero, if that is all that they do."""
    loops, inner = perfect_nest(body)
    if len(inner) == 1 and isinstance(inner[0], Write) and is_zero(inner[0].value):
        return strided(inner[0].buffer, inner[0].offset, loops)
    return None


@dataclass(frozen=True)
class SumOfProducts:
    """c += a * b over a box of loops; each operand has an axis for every loop. With `overwrites`, c starts at 0."""

    a: Strided
    b: Strided
    c: Strided
    overwrites: bool

    @property
    def work(self) -> int:
        return prod(self.c.shape)

    def axes(self, *, a: bool, b: bool, c: bool) -> list[int]:
        """The loops that move exactly the operands named."""
        moves = zip(self.a.strides, self.b.strides, self.c.strides)
        return [d for d, steps in enumerate(moves) if tuple(map(bool, steps)) == (a, b, c)]

    @property
    def result(self) -> Strided:
        return self.c.select([d for d, stride in enumerate(self.c.strides) if stride])

    def swapped(self) -> SumOfProducts:
        return replace(self, a=self.b, b=self.a)


def sum_of_products(body: Body) -> SumOfProducts | None:
    """Matches a sum that is kept in memory or in a variable, with the operands of + and * in either order."""
    loops, inner = perfect_nest(body)
    outer = set(loops)
    overwrites = False
    match inner:
        case (Write(buffer, offset, zero), For() as summing) if is_zero(zero):
            more, inner = perfect_nest((summing,))
            last = inner[-1] if inner else None
            if not (isinstance(last, Write) and last.buffer is buffer and linear(last.offset) == linear(offset)):
                return None
            loops = loops | more
            overwrites = True
        case (*start, Assign((total,), (initial,)), For() as summing, Write(buffer, offset, result)) if result is total:
            more, steps = perfect_nest((summing,))
            overwrites = not start and is_zero(initial)
            resumes = start == [Read(initial, buffer, offset)]
            if not (overwrites or resumes) or not steps or not isinstance(steps[-1], Assign):
                return None
            if steps[-1].variables != (total,):
                return None
            loops = loops | more
            inner = (*steps[:-1], Read(total, buffer, offset))
            inner += (Write(buffer, offset, steps[-1].values[0]),)
    found = _update(loops, inner, overwrites)
    if found and overwrites:
        for counter, stride, extent in zip(loops, found.c.strides, found.c.shape):
            if counter in outer and stride == 0 and extent > 1:
                return None  # the sum would start again
    return found


def _update(loops: Loops, body: Body, overwrites: bool) -> SumOfProducts | None:
    """Matches three reads and a write that make c += a * b."""
    reads = {s.variable: s for s in body[:-1] if isinstance(s, Read)}
    write = body[-1] if body else None
    if len(body) != 4 or len(reads) != 3 or not isinstance(write, Write) or not scalars.applies(write.value, "add"):
        return None
    for total, term in (write.value.args, write.value.args[::-1]):
        if scalars.applies(term, "mul") and {total, *term.args} == reads.keys():
            a, b, old = (strided(reads[v].buffer, reads[v].offset, loops) for v in (*term.args, total))
            c = strided(write.buffer, write.offset, loops)
            if a and b and c and old == c and c.buffer not in (a.buffer, b.buffer):
                found = SumOfProducts(a, b, c, overwrites)
                return found if found.result.is_distinct else None
    return None


def depends_only_on(expression: Scalar, counters: Loops) -> bool:
    return all(variable in counters for variable in variables_in(expression))
