"""Emits the loop IR's scalar expressions for a processor, one element or one vector of them at a time."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from functools import reduce
from operator import and_
from typing import Protocol

from planish.base.dtypes import BOOL, I32, I64, U8, U64, DType
from planish.codegen.builder import Builder
from planish.codegen.emitter import ScalarEmitter
from planish.codegen.wrapping import Unwrapping
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, axis
from planish.symbolic import Atom, FloorDiv, Mod, Size, atoms_of, linear_in


class Memory(Protocol):
    """What an expression needs from the kernel around it. Loads have one index: the offset in elements."""

    b: Builder

    def pointer(self, tensor: Tensor) -> Reg: ...

    def fail(self, check: scalars.RangeCheck, index: Reg, extent: Size) -> None:
        """Reports an index that is out of range, and leaves the kernel."""


def lane_axis(lanes: int) -> Axis:
    """Stands for the number of a lane in the indices of a vector."""
    return axis("lane", lanes)


class Evaluator(ScalarEmitter[Builder]):
    """Emits expressions for a vector of `lanes` elements, whose indices count the lanes with `lane_axis`.

    What does not depend on the lane stays a scalar. Lanes outside `mask` touch no memory.
    """

    def __init__(
        self, memory: Memory, lanes: int = 1, mask: Reg | None = None, known: dict[Scalar, Reg] | None = None
    ) -> None:
        super().__init__(memory.b, known)
        self.memory = memory
        self.lanes = lanes
        self.mask = mask
        self.lane = lane_axis(lanes)
        self.unwraps = True

    def vector(self, expression: Scalar) -> Reg:
        """The expression in every lane, even if it is the same in all."""
        return self.b.splat(self(expression), self.lanes)

    def emit(self, expression: Scalar) -> Reg:
        unwrapped = self._unwrapped(expression) if isinstance(expression, scalars.Load | scalars.Guard) else None
        return super().emit(expression) if unwrapped is None else unwrapped

    def emit_atom(self, atom: Atom) -> Reg | None:
        return self.b.lane_numbers(self.lanes) if atom is self.lane else super().emit_atom(atom)

    def emit_apply(self, expression: scalars.Apply) -> Reg:
        """Two patterns have a cheaper form: the square of a sine, and a product in a sum."""
        first = expression.args[0]
        last = expression.args[-1]
        if expression.function == "mul" and first is last and scalars.applies(first, "sin"):
            return self.emit_function("sin_squared", [self(first.args[0])])
        # Only a sum with no second product is fused, so that a*b + -a*b is still 0.
        products = [term for term in expression.args if scalars.applies(term, "mul")]
        if expression.function == "add" and expression.dtype.is_float and len(products) == 1:
            x, y = map(self, products[0].args)
            addend = last if first is products[0] else first
            return self.b.fma(x, y, self(addend))
        return super().emit_apply(expression)

    def _unwrapped(self, expression: Scalar) -> Reg | None:
        """A quick form for the many vectors in which no index wraps around, beside the general one."""
        atoms = (atom for size in expression.sizes for atom in atoms_of(size, nested=True))
        if not self.unwraps or not any(isinstance(a, FloorDiv | Mod) and self.lane in a.symbols for a in atoms):
            return None
        unwrapping = Unwrapping(self.lane)
        quick = unwrapping.expression(expression)
        if not unwrapping.conditions:
            return None
        return self._either(self._all_hold(unwrapping.conditions), quick, expression, self.lanes, unwraps=False)

    def _either(self, condition: Reg, first: Scalar, second: Scalar, lanes: int, *, unwraps: bool) -> Reg:
        """`first` if the condition, which is the same in every lane, holds. Otherwise `second`."""
        found = self.b.variable(0, first.dtype, lanes)

        def take(side: Scalar) -> None:
            inner = self.for_branch()
            inner.unwraps = unwraps
            found.set(inner(side))

        with self.b.when(condition) as statement:
            take(first)
        with self.b.otherwise(statement):
            take(second)
        return found.get()

    def _place(self, tensor: Tensor, offset: Size, dtype: DType) -> tuple[Reg, Size | Reg, bool]:
        """A pointer, an offset from it, and whether every lane has the same. Neighbours need only the first's."""
        pointer = self.memory.pointer(tensor)
        linear = linear_in(offset, self.lane)
        if linear is None or linear[0] not in (0, 1):
            return pointer, self.size(offset), False
        return self.b.address(pointer, linear[1], U8 if dtype is BOOL else dtype, self.emit_atom), 0, linear[0] == 0

    def emit_load(self, load: scalars.Load) -> Reg:
        pointer, offset, is_uniform = self._place(load.tensor, load.sizes[0], load.dtype)
        if is_uniform:
            return self.b.load(pointer, offset, load.dtype)
        return self.b.load(pointer, offset, load.dtype, self.lanes, self.mask)

    def store(self, tensor: Tensor, offset: Size, value: Reg) -> None:
        """Writes each lane of `value` at its `offset`, which counts elements."""
        b = self.b
        unwrapping = Unwrapping(self.lane)
        quick = unwrapping.size(offset)
        value = b.splat(value, self.lanes)
        with ExitStack() as stack:
            if unwrapping.conditions and self._is_contiguous(quick):
                with b.when(self._all_hold(unwrapping.conditions)) as statement:
                    b.store(*self._place(tensor, quick, value.dtype)[:2], value, self.mask)
                stack.enter_context(b.otherwise(statement))
            b.store(*self._place(tensor, offset, value.dtype)[:2], value, self.mask)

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

    def _all_hold(self, conditions: Iterable[Size]) -> Reg:
        """Where none of these sizes is negative."""
        return reduce(and_, map(self._holds, conditions))

    def emit_guard(self, guard: scalars.Guard) -> Reg:
        condition = self._all_hold(guard.sizes)
        inside, outside = guard.args
        if condition.lanes > 1:
            return self.b.select(condition, self._masked(inside, condition), self._masked(outside, ~condition))
        lanes = self.lanes if self.lane in guard.symbols else 1
        return self._either(condition, inside, outside, lanes, unwraps=self.unwraps)

    def _masked(self, expression: Scalar, condition: Reg) -> Reg:
        """Skipped where no lane needs it, since its scalar loads could then be out of bounds."""
        if isinstance(expression, scalars.Literal):
            return self(expression)
        inner = self.for_branch()
        inner.mask = condition if self.mask is None else condition & self.mask
        found = self.b.variable(0, expression.dtype, self.lanes)
        with self.b.when(self.b.any(inner.mask)):
            found.set(inner(expression))
        return found.get()

    def emit_checked(self, checked: scalars.Checked) -> Reg:
        b = self.b
        given = self(checked.args[0])
        extent = self.size(checked.sizes[0])
        index = b.select(given < 0, given + extent, given)
        wrong = b.bitcast(index, U64) >= b.bitcast(extent, U64)
        if self.mask is not None and wrong.lanes > 1:
            wrong = wrong & self.mask
        with b.beside(wrong), b.when(b.any(wrong), rare=True):
            self.memory.fail(checked.check, _first_where(b, wrong, given), checked.sizes[0])
        return index


def _first_where(b: Builder, mask: Reg, indices: Reg) -> Reg:
    """The index in the first lane of the mask, which must have one."""
    first = b.part(indices, 0, 1)
    if indices.lanes == 1:
        return first
    spilled = b.array(I64, indices.lanes + 1)  # the last place is for the result
    b.store(spilled, 0, indices)
    flags = b.array(mask.dtype, indices.lanes)
    b.store(flags, 0, mask)
    with b.forever() as lane:
        b.store(spilled, indices.lanes, b.load(spilled, lane, I64, changing=True))
        b.leave_if(b.load(flags, lane, mask.dtype, changing=True))
    return b.load(spilled, indices.lanes, I64, changing=True)


def lanes_below(b: Builder, count: Reg, lanes: int) -> Reg:
    """A mask of the first `count` lanes. It is compared in 32 bits, the width of the usual data."""
    if count.constant is not None:
        return b.constant(tuple(lane < count.constant for lane in range(lanes)), BOOL, lanes)
    return b.lane_numbers(lanes, I32) < b.cast(b.op("min", b.op("max", count, 0), lanes), I32)
