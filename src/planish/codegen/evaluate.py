"""Turns the loop IR's scalar expressions into instructions, for one element or for a vector of them."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_
from typing import Protocol

from planish.base.dtypes import BOOL, I32, I64, U64
from planish.codegen.builder import Builder
from planish.codegen.functions import apply_function, convert
from planish.codegen.wrapping import Unwrapping
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Tensor
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, axis
from planish.symbolic import Atom, FloorDiv, Mod, Opaque, Size, atoms_of, linear_in


class Memory(Protocol):
    """What an expression needs from the kernel around it. Loads have one index: the offset in elements."""

    b: Builder

    def pointer(self, tensor: Tensor) -> Reg: ...

    def fail(self, check: scalars.RangeCheck, index: Reg, extent: Size) -> None:
        """Reports an index that is out of range, and leaves the kernel."""


def lane_axis(lanes: int) -> Axis:
    """Stands for the number of a lane in the indices of a vector."""
    return axis("lane", lanes)


@dataclass
class Evaluator:
    """What does not depend on the lane stays a scalar. Lanes outside `mask` touch no memory."""

    memory: Memory
    lanes: int = 1
    mask: Reg | None = None
    known: dict[Scalar, Reg] = field(default_factory=dict)
    unwraps: bool = True

    def __post_init__(self) -> None:
        self.b = self.memory.b
        self.lane = lane_axis(self.lanes)

    def __call__(self, expression: Scalar) -> Reg:
        found = self.known.get(expression)
        if found is None:
            found = self.known[expression] = self._evaluate(expression)
        return found

    def vector(self, expression: Scalar) -> Reg:
        return self.b.splat(self(expression), self.lanes)

    def size(self, size: Size) -> Reg:
        return self.b.size(size, self._leaf)

    def _leaf(self, atom: Atom) -> Reg | None:
        if atom is self.lane:
            return self.b.lane_numbers(self.lanes)
        return self(scalars.lookup_of(atom)) if isinstance(atom, Opaque) else None

    def _evaluate(self, e: Scalar) -> Reg:
        b = self.b
        if isinstance(e, scalars.Literal):
            return b.constant(e.value.item(), e.dtype)
        if isinstance(e, scalars.IndexValue):
            return self.size(e.sizes[0])
        if isinstance(e, scalars.Load | scalars.Guard) and (unwrapped := self._unwrapped(e)) is not None:
            return unwrapped
        if isinstance(e, scalars.Load):
            return self._load(e)
        if isinstance(e, scalars.Guard):
            return self._guard(e)
        if isinstance(e, scalars.Checked):
            return self._checked(e)
        assert isinstance(e, scalars.Apply), f"{e} has no value here"
        if e.function == "mul" and e.args[0] is e.args[1] and scalars.applies(e.args[0], "sin"):
            return apply_function(b, "sin_squared", self(e.args[0].args[0]))
        if e.dtype.is_float and e.function in ("add", "sub") and (fused := self._multiply_add(e)) is not None:
            return fused
        operands = [self(argument) for argument in e.args]
        if e.function == "after":
            return operands[1]
        if e.function in ("cast", "bitcast"):
            return convert(b, operands[0], e.dtype) if e.function == "cast" else b.bitcast(operands[0], e.dtype)
        return apply_function(b, e.function, *operands)

    def _unwrapped(self, e: Scalar) -> Reg | None:
        """A quick form for the many vectors in which no index wraps around, beside the general one."""
        atoms = (atom for size in e.sizes for atom in atoms_of(size, nested=True))
        if not self.unwraps or not any(isinstance(a, FloorDiv | Mod) and self.lane in a.symbols for a in atoms):
            return None
        unwrapping = Unwrapping(self.lane)
        quick = unwrapping.expression(e)
        if not unwrapping.conditions:
            return None
        return self._either(reduce(and_, map(self._holds, unwrapping.conditions)), quick, e, self.lanes, unwraps=False)

    def _either(self, condition: Reg, first: Scalar, second: Scalar, lanes: int, *, unwraps: bool) -> Reg:
        found = self.b.variable(0, first.dtype, lanes)
        with self.b.when(condition) as statement:
            found.set(replace(self, known=dict(self.known), unwraps=unwraps)(first))
        with self.b.otherwise(statement):
            found.set(replace(self, known=dict(self.known), unwraps=unwraps)(second))
        return found.get()

    def _multiply_add(self, e: scalars.Apply) -> Reg | None:
        """Only a sum with no second product is fused, so that a*b - a*b is still 0."""
        products = [x for x in e.args if scalars.applies(x, "mul")]
        if e.function != "add" or len(products) != 1:
            return None
        x, y = map(self, products[0].args)
        return self.b.fma(x, y, self(e.args[e.args[0] is products[0]]))

    def _place(self, offset: Size) -> tuple[Size | None, Reg]:
        """The stride between lanes and the first lane's offset; or None, and every lane's."""
        linear = linear_in(offset, self.lane)
        if linear is not None and linear[0] in (0, 1):
            return linear[0], self.size(linear[1])
        return None, self.size(offset)

    def _load(self, e: scalars.Load) -> Reg:
        stride, offset = self._place(e.sizes[0])
        lanes, mask = (1, None) if stride == 0 else (self.lanes, self.mask)
        return self.b.load(self.memory.pointer(e.tensor), offset, e.dtype, lanes, mask)

    def store(self, tensor: Tensor, offset: Size, value: Reg) -> None:
        b = self.b
        unwrapping = Unwrapping(self.lane)
        quick = unwrapping.size(offset)
        value = b.splat(value, self.lanes)
        with ExitStack() as stack:
            if unwrapping.conditions and self._is_contiguous(quick):
                with b.when(reduce(and_, map(self._holds, unwrapping.conditions))) as statement:
                    b.store(self.memory.pointer(tensor), self._place(quick)[1], value, self.mask)
                stack.enter_context(b.otherwise(statement))
            b.store(self.memory.pointer(tensor), self._place(offset)[1], value, self.mask)

    def _is_contiguous(self, offset: Size) -> bool:
        linear = linear_in(offset, self.lane)
        return linear is not None and linear[0] == 1

    def _holds(self, condition: Size) -> Reg:
        linear = linear_in(condition, self.lane)
        if linear is None or linear[0] not in (1, -1):
            return self.size(condition) >= 0
        b = self.b
        rest = self.size(linear[1])
        if linear[0] == 1:
            return ~lanes_below(b, -rest, self.lanes)
        return lanes_below(b, rest + 1, self.lanes)

    def _guard(self, e: Scalar) -> Reg:
        condition = reduce(and_, map(self._holds, e.sizes))
        (inside, outside) = e.args
        if condition.lanes > 1:
            return self.b.select(condition, self._masked(inside, condition), self._masked(outside, ~condition))
        lanes = self.lanes if self.lane in e.symbols else 1
        return self._either(condition, inside, outside, lanes, unwraps=self.unwraps)

    def _masked(self, e: Scalar, condition: Reg) -> Reg:
        """Skipped where no lane needs it, since its scalar loads could then be out of bounds."""
        if isinstance(e, scalars.Literal):
            return self(e)
        mask = condition if self.mask is None else condition & self.mask
        found = self.b.variable(0, e.dtype, self.lanes)
        with self.b.when(self.b.any(mask)):
            found.set(replace(self, mask=mask, known=dict(self.known))(e))
        return found.get()

    def _checked(self, e: scalars.Checked) -> Reg:
        b = self.b
        given = self(e.args[0])
        extent = self.size(e.sizes[0])
        index = b.select(given < 0, given + extent, given)
        wrong = b.bitcast(index, U64) >= b.bitcast(extent, U64)
        wrong = wrong if self.mask is None or wrong.lanes == 1 else wrong & self.mask
        with b.beside(wrong), b.when(b.any(wrong), rare=True):
            culprit = b.part(given, 0, 1)
            if given.lanes > 1:
                spilled = b.array(I64, given.lanes + 1)
                b.store(spilled, 0, given)
                b.store(flags := b.array(wrong.dtype, given.lanes), 0, wrong)
                with b.forever() as lane:
                    b.store(spilled, given.lanes, b.load(spilled, lane, I64, changing=True))
                    b.leave_if(b.load(flags, lane, wrong.dtype, changing=True))
                culprit = b.load(spilled, given.lanes, I64, changing=True)
            self.memory.fail(e.check, culprit, e.sizes[0])
        return index


def lanes_below(b: Builder, count: Reg, lanes: int) -> Reg:
    """A mask of the first `count` lanes. It is compared in 32 bits, the width of the usual data."""
    if count.constant is not None:
        return b.constant(tuple(lane < count.constant for lane in range(lanes)), BOOL, lanes)
    return b.lane_numbers(lanes, I32) < b.cast(b.op("min", b.op("max", count, 0), lanes), I32)
