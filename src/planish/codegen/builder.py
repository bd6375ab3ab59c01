"""Builds kernel IR. Equal instructions are shared, and each is placed outside the loops that it does not depend on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import count, groupby
from operator import add, attrgetter, mul
from typing import Any, Unpack

import numpy as np

from planish.base.dtypes import BOOL, I64, U8, Array, DType, integer_type
from planish.ir.kernel import POINTER, Attributes, Block, Conditional, Function, Instruction, Loop, Reg
from planish.ir.types import Axis, axis
from planish.symbolic import (
    Atom,
    Expr,
    FloorDiv,
    Max,
    Min,
    Size,
    Symbol,
    hint,
    interval,
    proves_at_most,
    proves_nonnegative,
)
from planish.symbolic.polynomial import Binary

Leaf = Callable[[Atom], Reg | None]

_NEUTRAL = {"add": 0, "mul": 1}
_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "overflows"})


@dataclass
class _Scope:
    block: Block
    is_loop: bool = False
    guards_memory: bool = True
    """Whether a load may be valid only in here, or see what was stored in here."""
    is_rare: bool = False
    positive: Sequence[Size] = ()
    known: dict[Any, Reg] = field(default_factory=dict)


@dataclass(frozen=True)
class Variable:
    builder: Builder
    cell: Reg

    def get(self) -> Reg:
        return self.builder.effect("get", self.cell, result=(self.cell.dtype, self.cell.lanes))

    def set(self, value: Any) -> None:
        self.builder.effect("set", self.cell, self.builder.coerce(value, self.cell.dtype, self.cell.lanes))


class Builder:
    """Builds `function`. Operators on registers add instructions, and `with` opens a loop or a condition."""

    def __init__(self, name: str, parameters: Sequence[DType], returns: DType | None = None) -> None:
        self._numbers = count()
        self._scopes = [_Scope(Block())]
        self._constants: dict[Any, Reg] = {}
        self._operate = self.op  # bound once, and not for each register
        self.symbols: dict[Symbol, Reg] = {}
        self.resolve: Callable[[Symbol], Reg] | None = None
        """Gives a value to a symbol that has none yet."""
        self.own_functions: Mapping[str, Callable[..., Reg | None]] = {}
        """The processor's own code for scalar functions, by name. Each takes this builder, and may decline."""
        self.parameters = [self._register(dtype, 1, self._scopes[0].block) for dtype in parameters]
        self.function = Function(name, self.parameters, self._scopes[0].block, returns)

    def finished(self) -> Function:
        """The function. What the builder remembers of it is dropped, so that `Function.empty` frees its code."""
        self._scopes[0].known.clear()
        self._constants.clear()
        self.symbols.clear()
        return self.function

    # Values

    def _register(self, dtype: DType, lanes: int, block: Block, constant: Any = None) -> Reg:
        return Reg(dtype, lanes, next(self._numbers), block, self._operate, constant)

    def add_parameter(self, dtype: DType) -> Reg:
        self.parameters.append(self._register(dtype, 1, self.function.body))
        return self.parameters[-1]

    def constant(self, value: Any, dtype: DType = I64, lanes: int = 1) -> Reg:
        """`value` is a number, or a tuple with one for each lane."""
        key: Any = value, dtype, lanes
        if type(value) is not int:
            # A repr tells the two zeros apart, but not the two NaNs.
            signs = np.signbit(np.asarray(value, np.float64)).tobytes() if dtype.is_float else None
            key = repr(value), signs, dtype, lanes
        if key not in self._constants:
            self._constants[key] = self._register(dtype, lanes, self.function.body, value)
        return self._constants[key]

    def lane_numbers(self, lanes: int, dtype: DType = I64) -> Reg:
        return self.constant(tuple(range(lanes)), dtype, lanes)

    def coerce(self, value: Any, dtype: DType, lanes: int = 1) -> Reg:
        """A number, a size or a register, as a register of this type with so many lanes."""
        if isinstance(value, Reg):
            assert value.dtype is dtype, f"{value.dtype} where {dtype} is needed"
            return value if value.lanes == lanes else self.splat(value, lanes)
        if isinstance(value, Expr):
            return self.splat(self.size(value), lanes)
        return self.constant(value, dtype, lanes)

    def splat(self, value: Reg, lanes: int) -> Reg:
        if value.lanes == lanes:
            return value
        assert value.lanes == 1
        if value.constant is not None:
            return self.constant(value.constant, value.dtype, lanes)
        return self.pure("splat", value.dtype, lanes, value)

    def pure(self, op: str, dtype: DType, lanes: int, *operands: Reg, **attributes: Unpack[Attributes]) -> Reg:
        """An instruction that depends only on its operands. A load is one, where memory is not changing."""
        key = (op, dtype, lanes, *attributes.values(), *operands)
        needed = 0
        for operand in operands:
            if operand.block.depth > needed:
                needed = operand.block.depth
        for scope in self._scopes[needed:]:
            if key in scope.known:
                return scope.known[key]
        scope = self._outermost(needed, reads_memory=op == "load")
        result = scope.known[key] = Reg(dtype, lanes, next(self._numbers), scope.block, self._operate)
        scope.block.statements.append(Instruction(op, result, operands, **attributes))
        return result

    def _outermost(self, needed: int, *, reads_memory: bool) -> _Scope:
        """The scope in which to place an instruction whose operands are defined at the depth `needed`."""
        chosen = self._scopes[-1]
        for depth in range(len(self._scopes) - 1, needed, -1):
            scope = self._scopes[depth]
            if scope.is_rare or (reads_memory and scope.guards_memory):
                break
            if scope.is_loop or (chosen is scope and not scope.guards_memory):
                chosen = self._scopes[depth - 1]
        return chosen

    def effect(
        self, op: str, *operands: Reg, result: tuple[DType, int] | None = None, **attributes: Unpack[Attributes]
    ) -> Any:
        """An instruction that stays where it is written."""
        block = self._scopes[-1].block
        register = self._register(*result, block) if result else None
        block.statements.append(Instruction(op, register, operands, **attributes))
        return register

    def op(self, name: str, *operands: Any, **attributes: Unpack[Attributes]) -> Reg:
        """Arithmetic. Numbers take the type of the registers, and scalars are spread over the lanes."""
        first = operands[0]
        last = operands[-1]
        values: Sequence[Reg] = operands
        is_pair = len(operands) == 2 and type(first) is type(last) is Reg
        if not is_pair or first.lanes != last.lanes or first.dtype is not last.dtype:
            values = self._alike(operands)
        dtype = values[0].dtype
        if name in _NEUTRAL and dtype.is_integer:
            if values[1].constant == _NEUTRAL[name]:
                return values[0]
            if values[0].constant == _NEUTRAL[name]:
                return values[1]
        return self.pure(name, BOOL if name in _COMPARISONS else dtype, values[0].lanes, *values, **attributes)

    def _alike(self, operands: Sequence[Any]) -> list[Reg]:
        registers = [x for x in operands if isinstance(x, Reg)]
        lanes = max([x.lanes for x in registers])
        return [self.coerce(x, registers[0].dtype, lanes) for x in operands]

    def fma(self, a: Any, b: Any, c: Any) -> Reg:
        return self.op("fma", a, b, c)

    def select(self, condition: Reg, if_true: Any, if_false: Any) -> Reg:
        sides = [x for x in (if_true, if_false) if isinstance(x, Reg)]
        dtype = sides[0].dtype
        lanes = max(x.lanes for x in (condition, *sides))
        values = [self.coerce(x, dtype, lanes) for x in (if_true, if_false)]
        return self.pure("select", dtype, lanes, condition, *values)

    def cast(self, value: Reg, dtype: DType) -> Reg:
        return value if value.dtype is dtype else self.pure("cast", dtype, value.lanes, value)

    def bitcast(self, value: Reg, dtype: DType) -> Reg:
        lanes = value.lanes * value.dtype.bits // dtype.bits
        return value if value.dtype is dtype else self.pure("bitcast", dtype, lanes, value)

    def shuffle(self, first: Reg, second: Reg, lanes: Sequence[int]) -> Reg:
        return self.pure("shuffle", first.dtype, len(lanes), first, second, order=tuple(lanes))

    def part(self, vector: Reg, start: int, lanes: int) -> Reg:
        """So many lanes of a vector, from `start` on."""
        if lanes == vector.lanes:
            return vector
        if lanes == 1:
            return self.pure("extract", vector.dtype, 1, vector, self.constant(start))
        return self.shuffle(vector, vector, range(start, start + lanes))

    def any(self, mask: Reg) -> Reg:
        return mask if mask.lanes == 1 else self.pure("any", BOOL, 1, mask)

    def across_lanes(self, op: str, vector: Reg) -> Reg:
        """Combines all the lanes of a vector, by halves."""
        while vector.lanes > 1:
            half = vector.lanes // 2
            vector = self.op(op, self.part(vector, 0, half), self.part(vector, half, half))
        return vector

    def variable(self, initial: Any, dtype: DType | None = None, lanes: int = 0) -> Variable:
        """A mutable register. It has the type and the lanes of `initial`, unless those are given."""
        lanes = lanes or (initial.lanes if isinstance(initial, Reg) else 1)
        cell = self._register(dtype or initial.dtype, lanes, self.function.body)
        self.function.body.statements.insert(0, Instruction("variable", cell, ()))
        variable = Variable(self, cell)
        variable.set(initial)
        return variable

    # Sizes

    def size(self, size: Size, leaf: Leaf | None = None) -> Reg:
        """Computes a size. `leaf` may supply atoms: indirect indices, and the symbol that stands for the lanes."""
        return self._polynomial(size, leaf, {})

    def _polynomial(self, size: Size, leaf: Leaf | None, done: dict[Atom, Reg]) -> Reg:
        """Nested sizes share their atoms, so without `done` the work would double with each level."""
        if not isinstance(size, Expr):
            return self.constant(int(size))
        return reduce(add, self._terms(size, leaf, done))

    def _terms(self, size: Expr, leaf: Leaf | None, done: dict[Atom, Reg]) -> list[Reg]:
        """Outer terms first, so that their sum leaves the inner loops; the constant last, to become a displacement."""
        terms = []
        for monomial, coefficient in size.terms:
            for atom in monomial:
                if atom not in done:
                    done[atom] = self._atom(atom, leaf, done)
            factors = sorted(map(done.__getitem__, monomial), key=_hoisting_order)
            if coefficient != 1 or not factors:
                factors.insert(0, self.constant(coefficient))
            terms.append(reduce(mul, factors))
        return sorted(terms, key=_summing_order) if len(terms) > 1 else terms

    def _atom(self, atom: Atom, leaf: Leaf | None, done: dict[Atom, Reg]) -> Reg:
        supplied = leaf(atom) if leaf else None
        if supplied is not None:
            return supplied
        if isinstance(atom, Symbol):
            if atom not in self.symbols:
                assert self.resolve, f"{atom} has no value"
                self.symbols[atom] = self.resolve(atom)
            return self.symbols[atom]
        assert isinstance(atom, Binary)
        left = self._polynomial(atom.left, leaf, done)
        right = self._polynomial(atom.right, leaf, done)
        return self._binary(atom, left, right, atom.right if isinstance(atom.right, int) else None)

    def _binary(self, atom: Binary, left: Reg, right: Reg, divisor: int | None) -> Reg:
        """A minimum, maximum, floor division or remainder of sizes. `divisor` is `right`, where that is a number."""
        if isinstance(atom, Min | Max):
            return self.op("min" if isinstance(atom, Min) else "max", left, right)
        if divisor and divisor.bit_count() == 1:
            return left >> (divisor.bit_length() - 1) if isinstance(atom, FloorDiv) else left & (divisor - 1)
        if not divisor:
            right = self.op("max", right, 1)  # it may be 0 where the result is not used, and must not trap
        if proves_nonnegative(atom.left):
            quotient = self._unsigned_quotient(left, right)
        else:
            sign = left >> (left.dtype.bits - 1)
            quotient = self._unsigned_quotient(left ^ sign, right) ^ sign  # floor(a / b) = ~(~a / b) for a negative a
        return quotient if isinstance(atom, FloorDiv) else left - quotient * right

    def _unsigned_quotient(self, left: Reg, right: Reg) -> Reg:
        unsigned = integer_type(left.dtype.bits, signed=False)
        return self.bitcast(self.bitcast(left, unsigned) / self.bitcast(right, unsigned), left.dtype)

    def name(self, value: Reg, low: int | None = 0, high: Size | None = None, typical: int = 1) -> Symbol:
        """A symbol that stands for an i64 register, which the caller knows to lie within these bounds."""
        symbol = Symbol(f"%{next(self._numbers)}", low, high, typical)
        self.symbols[symbol] = value
        return symbol

    def define(self, size: Size, low: int | None = 0) -> Size:
        """A size as one symbol, to keep the expressions that are built on it small."""
        if isinstance(size, int | Symbol):
            return size
        high = interval(size)[1]
        return self.name(self.size(size), low, high if isinstance(high, int) else None, hint(size))

    # Memory

    def address(self, pointer: Reg, offset: Size | Reg, dtype: DType, leaf: Leaf | None = None) -> Reg:
        """`pointer` plus `offset` elements of this type. A vector of offsets gives a vector of pointers."""
        if isinstance(offset, Reg):
            return self.pure("address", POINTER, offset.lanes, pointer, offset, element=dtype)
        if not isinstance(offset, Expr):
            return self.address(pointer, self.constant(int(offset)), dtype) if offset else pointer
        # The terms of each loop are added in that loop. An inner one then steps an index, and adds nothing.
        for _, terms in groupby(self._terms(offset, leaf, {}), _summing_order):
            pointer = self.address(pointer, reduce(add, terms), dtype)
        return pointer

    def load(
        self,
        pointer: Reg,
        offset: Size | Reg,
        dtype: DType,
        lanes: int = 1,
        mask: Reg | None = None,
        *,
        changing: bool = False,
    ) -> Reg:
        """Lanes that are masked off read 0. Say `changing` for memory that the enclosing scope may yet store to."""
        stored = U8 if dtype is BOOL else dtype
        operands = [self.address(pointer, offset, stored)]
        if mask is not None:
            operands.append(mask)
        if changing:
            value = self.effect("load", *operands, result=(stored, lanes))
        else:
            value = self.pure("load", stored, lanes, *operands)
        return value.differs(0) if dtype is BOOL else value

    def store(self, pointer: Reg, offset: Size | Reg, value: Reg, mask: Reg | None = None) -> None:
        """Writes `value` at an offset in elements. Lanes that are masked off touch no memory."""
        value = self.cast(value, U8) if value.dtype is BOOL else value
        known = mask.constant if mask is not None and isinstance(mask.constant, tuple) else ()
        is_prefix = any(known) and all(known[: sum(known)])
        scatters = isinstance(offset, Reg) and offset.lanes > 1
        if is_prefix and not scatters:
            value = self.part(value, 0, sum(known))
            mask = None  # on Zen 3 a masked store takes about 20 cycles
        operands = [self.address(pointer, offset, value.dtype), value]
        if mask is not None:
            operands.append(mask)
        self.effect("store", *operands)

    def prefetch(self, pointer: Reg, offsets: Iterable[int]) -> None:
        """Asks for the cache lines at these offsets in bytes. They need not exist."""
        for offset in offsets:
            self.effect("prefetch", self.address(pointer, offset, U8))

    def array(self, dtype: DType, length: int) -> Reg:
        """A pointer to memory that lasts as long as this call."""
        pointer = self._register(POINTER, 1, self.function.body)
        self.function.body.statements.insert(0, Instruction("array", pointer, (), length=length * dtype.bytes))
        return pointer

    def table(self, contents: Array) -> Reg:
        """A pointer to constant memory with these contents."""
        with self.at(self.function.body):
            return self.pure("table", POINTER, 1, contents=np.ascontiguousarray(contents).tobytes())

    def call(self, callee: str | Reg, *operands: Any, returns: DType | None = None, lanes: int = 1) -> Any:
        """Calls a function of the C library, an intrinsic or a pointer. Numbers and sizes are passed as i64."""
        values = [x if isinstance(x, Reg) else self.size(x) for x in operands]
        result = (returns, lanes) if returns else None
        if isinstance(callee, Reg):
            return self.effect("call", callee, *values, result=result)
        return self.effect("call", *values, callee=callee, result=result)

    def routine(self, name: str, build: Callable[[], Function]) -> str:
        """Notes that this function uses a shared one, which is built once for all its callers."""
        self.function.callees[name] = build
        return name

    # Control

    @contextmanager
    def _scope(self, **traits: Any) -> Iterator[Block]:
        self._scopes.append(_Scope(Block(len(self._scopes)), **traits))
        try:
            yield self._scopes[-1].block
        finally:
            self._scopes.pop()

    @contextmanager
    def at(self, block: Block) -> Iterator[None]:
        """Builds in an enclosing block, ahead of the loop or condition that is open in it."""
        inner = self._scopes[block.depth + 1 :]
        del self._scopes[block.depth + 1 :]
        yield
        self._scopes += inner

    def beside(self, value: Reg) -> AbstractContextManager[None]:
        """Builds where a load that needs only `value` would be placed."""
        return self.at(self._outermost(value.block.depth, reads_memory=True).block)

    @contextmanager
    def loop(self, extent: Size, *, hoist_loads: bool = False) -> Iterator[Size]:
        """With `hoist_loads`, the caller vouches that the loads inside are valid, and unchanging, before the loop."""
        if extent == 1:
            with self.when(self.constant(True, BOOL), hoist_loads=hoist_loads):
                yield 0
            return
        limit = self.size(extent)
        with self._scope(is_loop=True, guards_memory=not hoist_loads) as body:
            counter: Axis = axis(f"%{next(self._numbers)}", extent)
            self.symbols[counter] = self._register(I64, 1, body)
            yield counter
        self._scopes[-1].block.statements.append(Loop(self.symbols[counter], limit, body, self._may_be_empty(extent)))

    @contextmanager
    def forever(self) -> Iterator[Reg]:
        """Repeats until `leave_if` or a return, and gives the number of the iteration."""
        with self._scope(is_loop=True) as body:
            counter = self._register(I64, 1, body)
            yield counter
        self._scopes[-1].block.statements.append(Loop(counter, None, body))

    def leave_if(self, condition: Reg) -> None:
        with self.when(condition):
            self.effect("break")

    def finish(self, value: Any = None) -> None:
        """Returns from the function."""
        returns = self.function.returns
        values = [self.coerce(value, returns)] if returns else []
        self.effect("return", *values)

    @contextmanager
    def when(self, condition: Reg, *, rare: bool = False, hoist_loads: bool = False) -> Iterator[Conditional]:
        """Its body runs if the condition holds. Nothing leaves a `rare` one. For `hoist_loads`, see `loop`."""
        statement = Conditional(condition, [], rare)
        with self._scope(is_rare=rare, guards_memory=not hoist_loads) as body:
            yield statement
        statement.bodies.append(body)
        self._scopes[-1].block.statements.append(statement)

    @contextmanager
    def otherwise(self, statement: Conditional) -> Iterator[None]:
        """The other side of a condition that has just been closed."""
        statements = self._scopes[-1].block.statements
        assert statements.pop() is statement
        with self._scope() as body:
            yield
        statement.bodies.append(body)
        statements.append(statement)

    @contextmanager
    def unless_empty(self, *extents: Size) -> Iterator[Conditional]:
        """A scope that runs only if every extent is positive, and that no load leaves."""
        condition = self.constant(True, BOOL)
        tested = [extent for extent in dict.fromkeys(extents) if not proves_at_most(1, extent)]
        for extent in filter(self._may_be_empty, tested):
            positive = self.size(extent) > 0
            condition = positive if condition.constant else condition & positive
        with self.when(condition) as statement:
            self._scopes[-1].positive = tested
            yield statement

    def _may_be_empty(self, extent: Size) -> bool:
        """False where an enclosing scope has tested it."""
        return not any(extent in scope.positive for scope in self._scopes)


_hoisting_order: Callable[[Reg], tuple[int, int]] = attrgetter("lanes", "block.depth")


def _summing_order(term: Reg) -> tuple[bool, int, int]:
    return term.constant is not None, term.lanes, term.block.depth
