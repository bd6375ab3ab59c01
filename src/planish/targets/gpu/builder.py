"""The kernel IR as GPUs use it: one lane, 32-bit indices, and these further ops.

thread workgroup
    The i32 number of this thread in its workgroup, and of the workgroup in the launch.
argument
    The launch's i32 at position `number`. Number 0 is the id of the command.
operand
    The pointer to the launch's tensor at position `number`.
shared
    Workgroup memory, for `length` values of the type `element`.
barrier
    Waits for the workgroup. With `fence`, its stores to operands become visible too.
atomic
    As on the CPU, on 32 bits. `operation` may also be max, or compare: (pointer, old, new) gives whether it stored.
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, Unpack

from planish.base.dtypes import BOOL, I32, I64, U8, U32, DType
from planish.codegen.builder import Builder, Leaf
from planish.ir.kernel import POINTER, Attributes, Loop, Reg
from planish.ir.types import Axis, axis
from planish.symbolic import (
    Opaque,
    Size,
    Symbol,
    atoms_of,
    proves_nonnegative,
    symbols_of,
    terms_of,
)
from planish.symbolic.polynomial import Binary
from planish.targets.gpu.commands import INDEX_LIMIT


class GpuBuilder(Builder):
    """Sizes are i32. Whatever depends only on the host's symbols is computed there, and arrives as an argument."""

    def __init__(self, name: str, parameters: Sequence[DType] = (), returns: DType | None = None) -> None:
        super().__init__(name, parameters, returns)
        self.arguments: dict[Size, Reg] = {}
        self.shared_bytes = 0
        self.steps: Size = 0
        """A bound on the iterations that one thread makes, over all its counted loops."""
        self._repeats: Size = 1

    def constant(self, value: Any, dtype: DType = I32, lanes: int = 1) -> Reg:
        return super().constant(value, dtype, lanes)

    def at_top(self, op: str, dtype: DType, **attributes: Unpack[Attributes]) -> Reg:
        with self.at(self.function.body):
            return self.effect(op, result=(dtype, 1), **attributes)

    def shared(self, dtype: DType, length: int) -> Reg:
        self.shared_bytes += length * max(dtype.bytes, 4)
        return self.at_top("shared", POINTER, element=U8 if dtype is BOOL else dtype, length=max(length, 1))

    def barrier(self, *, operands: bool = False) -> None:
        self.effect("barrier", fence=operands)

    def atomic(self, kind: str, pointer: Reg, offset: Size | Reg, *values: Any, dtype: DType = I32) -> Reg:
        operands = self.address(pointer, offset, dtype), *(self.coerce(value, dtype) for value in values)
        return self.effect("atomic", *operands, operation=kind, result=(BOOL if kind == "compare" else dtype, 1))

    # Sizes

    def is_host(self, size: Size) -> bool:
        looks_up = any(isinstance(atom, Opaque) for atom in atoms_of(size, nested=True))
        return not looks_up and symbols_of(size).isdisjoint(self.symbols)

    def argument(self, size: Size) -> Reg:
        if size not in self.arguments:
            assert not any(isinstance(symbol, Axis) for symbol in symbols_of(size)), f"{size} has no value"
            self.arguments[size] = self.at_top("argument", I32, number=len(self.arguments) + 1)
        return self.arguments[size]

    def wide_argument(self, size: Size) -> Reg:
        """All 64 bits of a size, such as the seed, for use as data."""
        low = self.argument((size + INDEX_LIMIT) % (1 << 32) - INDEX_LIMIT)
        return self.cast(self.size(size // (1 << 32)), I64) << 32 | self.cast(self.bitcast(low, U32), I64)

    def size(self, size: Size, leaf: Leaf | None = None) -> Reg:
        """`leaf` supplies the indices that come from tensors."""
        done: dict[Size, Reg] = {}

        def visit(part: Size) -> Reg:
            if part not in done:
                done[part] = compute(part)
            return done[part]

        def compute(part: Size) -> Reg:
            if isinstance(part, int) and -INDEX_LIMIT <= part < INDEX_LIMIT:
                return self.constant(int(part))
            if self.is_host(part):
                return self.argument(part)
            if isinstance(part, Opaque):
                supplied = leaf(part) if leaf else None
                assert supplied is not None
                return supplied
            if isinstance(part, Symbol):
                return self.symbols[part]
            if isinstance(part, Binary):
                left = visit(part.left)
                right = visit(part.right)
                return self._binary(part, left, right, right.constant)
            factors = [[visit(coefficient), *map(visit, monomial)] for monomial, coefficient in terms_of(part)]
            terms = [reduce(operator.mul, sorted(each, key=_outermost_first)) for each in factors]
            return reduce(operator.add, sorted(terms, key=_outermost_first))

        return visit(size)

    def address(self, pointer: Reg, offset: Size | Reg, dtype: DType, leaf: Leaf | None = None) -> Reg:
        """A constant term is added last, where it becomes a displacement."""
        if isinstance(offset, Reg):
            return super().address(pointer, offset, dtype)
        constant = dict(terms_of(offset)).get((), 0)
        for part in (offset - constant, constant):
            pointer = pointer if part == 0 else super().address(pointer, self.size(part, leaf), dtype)
        return pointer

    def below(self, size: Size, extent: Size) -> Size:
        """A size that the caller knows to lie in [0, extent), as one symbol."""
        if extent == 1:
            return 0
        if isinstance(size, int):
            return size
        return self.name(self.size(size), 0, extent - 1 if extent != 0 else None)

    # Control

    @contextmanager
    def loop(self, extent: Size, *, hoist_loads: bool = False, most: Size | None = None) -> Iterator[Size]:
        """`most` bounds an extent that the host cannot compute."""
        if extent == 1:
            with self.when(self.constant(True, BOOL), hoist_loads=hoist_loads):
                yield 0
            return
        limit = self.size(extent)
        outer = self._repeats
        assert most is not None or self.is_host(extent)
        most = extent if most is None else most
        self.steps += outer * (most + 1)
        self._repeats = outer * most
        with self._scope(is_loop=True, guards_memory=not hoist_loads) as body:
            counter = axis(f"%{next(self._numbers)}", most if most != 0 else 1)
            self.symbols[counter] = self._register(I32, 1, body)
            yield counter
        self._repeats = outer
        self._scopes[-1].block.statements.append(Loop(self.symbols[counter], limit, body))

    def count_steps(self, most: int) -> None:
        """For a loop here that ends by a test of its own, after at most so many iterations."""
        self.steps += self._repeats * (most + 1)

    @contextmanager
    def forever(self) -> Iterator[Reg]:
        with self._scope(is_loop=True) as body:
            counter = self._register(I32, 1, body)
            yield counter
        self._scopes[-1].block.statements.append(Loop(counter, None, body))

    def holds(self, *conditions: Size) -> Reg:
        """Whether every one of these sizes is non-negative."""
        found = self.constant(True, BOOL)
        for condition in conditions:
            if not proves_nonnegative(condition):
                test = self.size(condition) >= 0
                found = test if found.constant else found & test
        return found


def _outermost_first(value: Reg) -> int:
    """So that as much as possible leaves the inner loops."""
    return value.block.depth
