"""Turns c += (alpha * a) * b into a plain product, by computing alpha * a beforehand and only once."""

from collections.abc import Callable
from dataclasses import replace

from planish.base.dtypes import DType
from planish.ir import scalars
from planish.ir.imperative.nests import Loops, sum_of_products
from planish.ir.imperative.routines import (
    Assign,
    Body,
    Buffer,
    For,
    Read,
    Variable,
    Write,
    buffers_written,
    has_loop,
    nest,
    variables_in,
    variables_used,
)
from planish.ir.imperative.tasks import dense_strides
from planish.ir.scalars import Scalar
from planish.operators.primitives.expressions import compute, offset_of

Allocator = Callable[[str, DType, tuple[int, ...]], Buffer]
"""Gives a new buffer, with a name like the one asked for."""


class _Hoister:
    def __init__(self, body: Body, allocate: Allocator) -> None:
        self.allocate = allocate
        self.written = buffers_written(body)
        self.loops: Loops = {}
        self.reads: dict[Scalar, Read] = {}
        self.before: list[Body] = []

    def nest(self, body: Body) -> Body | None:
        """The same chain of loops, with a plain product innermost."""
        inner = [s for s in body if has_loop([s])]
        if not inner:
            return self._innermost(body) if body else None
        loop = inner[0]
        if len(inner) > 1 or not isinstance(loop, For) or not loop.trips:
            return None
        self.loops[loop.counter] = loop.trips
        changed = self.nest(loop.body)
        return changed and tuple(replace(loop, body=changed) if s is loop else s for s in body)

    def _innermost(self, body: Body) -> Body | None:
        last = body[-1]
        self.reads = {s.variable: s for s in body if isinstance(s, Read)}
        if len(self.reads) != len(body) - 1 or not isinstance(last, Write | Assign):
            return None
        value = last.value if isinstance(last, Write) else last.values[0]
        if not scalars.applies(value, "add"):
            return None
        total, term = sorted(value.args, key=lambda x: not isinstance(x, Variable))
        if not scalars.applies(term, "mul"):
            return None
        factors = [self._hoisted(factor, side) for factor, side in zip(self._factors(term), ("left", "right"))]
        if None in factors:
            return None
        value = compute("add", total, compute("mul", *filter(None, factors)))
        last = (
            replace(last, value=value) if isinstance(last, Write) else replace(last, values=(value, *last.values[1:]))
        )
        used = variables_used([last])
        return (*(read for read in self.reads.values() if read.variable in used), last)

    def _counters(self, factor: Scalar) -> Loops | None:
        """The loops that a factor changes with, if it can be computed before them all."""
        variables = variables_in(factor)
        reads = [self.reads[v] for v in variables if v in self.reads]
        free = {*(v for v in variables if v not in self.reads), *variables_used(reads)}
        if not free <= self.loops.keys() or any(read.buffer in self.written for read in reads):
            return None
        return {counter: extent for counter, extent in self.loops.items() if counter in free}

    def _factors(self, term: Scalar) -> tuple[Scalar, ...]:
        """Integers may be multiplied in any order, so alpha * (a * b) is (alpha * a) * b. Floats may not."""
        for scale, pair in (term.args, term.args[::-1]):
            if not term.dtype.is_float and scalars.applies(pair, "mul") and self._counters(scale) == {}:
                return compute("mul", scale, pair.args[0]), pair.args[1]
        return term.args

    def _hoisted(self, factor: Scalar, side: str) -> Scalar | None:
        if factor in self.reads:
            return factor
        loops = self._counters(factor)
        if not loops or len(loops) == len(self.loops):
            return None
        shape = tuple(loops.values())
        buffer = self.allocate(f"{self.written[0].name}.{side}", factor.dtype, shape)
        offset = offset_of(0, loops, dense_strides(shape))
        reads = [self.reads[v] for v in variables_in(factor) if v in self.reads]
        self.before.append(nest(loops.items(), (*reads, Write(buffer, offset, factor))))
        variable = Variable.make(factor.dtype, f"^{side}")
        self.reads[variable] = Read(variable, buffer, offset)
        return variable


def with_plain_factors(body: Body, allocate: Allocator) -> list[Body]:
    """The nests that compute the factors of a sum of products, and then that sum. Any other body stays as it is."""
    hoister = _Hoister(body, allocate)
    product = hoister.nest(body) if hoister.written else None
    return [*hoister.before, product] if product and hoister.before and sum_of_products(product) else [body]
