"""The kernel IR as GPUs use it: one lane, 32-bit indices, and these further ops.

thread workgroup
    The i32 number of this thread in its workgroup, and of the workgroup in the launch.
argument
    The launch's i32 number `attribute`. Number 0 is the id of the command.
operand
    The pointer to the launch's tensor number `attribute`.
shared
    Workgroup memory; `attribute` is (dtype, length).
barrier
    Waits for the workgroup. With `attribute` true, its stores to operands become visible too.
atomic
    As on the CPU, on 32 bits. `attribute` may also be max, or compare: (pointer, expected, new) gives whether it stored.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from planish.base.dtypes import BOOL, I32, I64, U8, U32, DType
from planish.ir.kernel import POINTER, Loop, Reg
from planish.ir.types import Axis, axis
from planish.kernels.builder import Builder
from planish.symbolic import (
    Atom,
    FloorDiv,
    Max,
    Min,
    Mod,
    Opaque,
    Size,
    Symbol,
    atoms_of,
    proves_nonnegative,
    symbols_of,
)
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

    def at_top(self, op: str, dtype: DType, attribute: Any = None) -> Reg:
        with self.at(self.function.body):
            return self.effect(op, attribute=attribute, result=(dtype, 1))

    def shared(self, dtype: DType, length: int) -> Reg:
        self.shared_bytes += length * max(dtype.bytes, 4)
        return self.at_top("shared", POINTER, (U8 if dtype is BOOL else dtype, max(length, 1)))

    def barrier(self, *, operands: bool = False) -> None:
        self.effect("barrier", attribute=operands)

    def atomic(self, kind: str, pointer: Reg, offset: Size | Reg, *values: Any, dtype: DType = I32) -> Reg:
        operands = self.address(pointer, offset, dtype), *(self.coerce(value, dtype) for value in values)
        return self.effect("atomic", *operands, attribute=kind, result=(BOOL if kind == "compare" else dtype, 1))

    # Sizes

    def is_host(self, size: Size) -> bool:
        looks_up = any(isinstance(atom, Opaque) for atom in atoms_of(size, nested=True))
        return not looks_up and symbols_of(size).isdisjoint(self.symbols)

    def argument(self, size: Size) -> Reg:
        if size not in self.arguments:
            assert not any(isinstance(symbol, Axis) for symbol in symbols_of(size)), f"{size} has no value"
            self.arguments[size] = self.at_top("argument", I32, len(self.arguments) + 1)
        return self.arguments[size]

    def wide_argument(self, size: Size) -> Reg:
        """All 64 bits of a size, such as the seed, for use as data."""
        low = self.argument((size + INDEX_LIMIT) % (1 << 32) - INDEX_LIMIT)
        return self.cast(self.size(size // (1 << 32)), I64) << 32 | self.cast(self.bitcast(low, U32), I64)

    def size(self, size: Size, leaf: Callable[[Atom], Reg | None] | None = None) -> Reg:
        if isinstance(size, int):
            return self.constant(size) if -INDEX_LIMIT <= size < INDEX_LIMIT else self.argument(size)
        return self.argument(size) if self.is_host(size) else super().size(size, leaf)

    def _atom(self, atom: Atom, leaf: Callable[[Atom], Reg | None] | None) -> Reg:
        if isinstance(atom, Opaque):
            assert leaf and (supplied := leaf(atom)) is not None
            return supplied
        if self.is_host(atom):
            return self.argument(atom)
        if isinstance(atom, Symbol):
            return self.symbols[atom]
        assert isinstance(atom, FloorDiv | Mod | Min | Max)
        left, right = self.size(atom.left, leaf), self.size(atom.right, leaf)
        if isinstance(atom, Min | Max):
            return self.op("min" if isinstance(atom, Min) else "max", left, right)
        if isinstance(atom.right, int) and atom.right & (atom.right - 1) == 0:
            return left >> (atom.right.bit_length() - 1) if isinstance(atom, FloorDiv) else left & (atom.right - 1)
        right = right if isinstance(atom.right, int) else self.op("max", right, 1)
        sign = None if proves_nonnegative(atom.left) else left >> 31  # floor(a / b) = ~(~a / b) for a negative a
        unsigned = self.bitcast(left if sign is None else left ^ sign, U32) / self.bitcast(right, U32)
        quotient = self.bitcast(unsigned, I32) if sign is None else self.bitcast(unsigned, I32) ^ sign
        return quotient if isinstance(atom, FloorDiv) else left - quotient * right

    def below(self, size: Size, extent: Size) -> Size:
        """A size that the caller knows to lie in [0, extent), as one symbol."""
        if extent == 1 or isinstance(size, int):
            return 0 if extent == 1 else size
        return self.name(self.size(size), 0, extent - 1 if extent != 0 else None)

    # Control

    @contextmanager
    def loop(self, extent: Size, *, hoist_loads: bool = False, most: Size | None = None) -> Iterator[Size]:
        """`most` bounds an extent that the host cannot compute."""
        if extent == 1:
            with self.when(self.constant(True, BOOL), hoist_loads=hoist_loads):
                yield 0
            return
        limit, outer = self.size(extent), self._repeats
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
