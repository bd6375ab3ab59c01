"""The kernel IR: structured SSA over scalars and vectors, which a target's renderer turns into text.

The ops, with notes on their operands and attributes:

add sub mul div rem and or xor shl shr min max mulhi
    Two of the result's type. `min` and `max` of floats give the second if either is NaN.
fma neg abs sqrt floor ceil trunc round
eq ne lt le select any overflows
    Only `ne` holds for a NaN. `any` joins the lanes of a mask. `overflows` tests the signed `operation`.
cast bitcast
    A float must fit the integer that it is cast to.
splat extract shuffle
    `extract` takes a lane. `order` lists a shuffle's lanes, counting on into the second operand.
address
    A pointer and an index, counted in elements of the type `element`.
load store
    The pointer, the value to store, and perhaps a mask. A vector of pointers gathers or scatters.
variable get set
    A mutable register.
array table
    Memory for this call, of `length` bytes; and constant memory that holds `contents`.
call function
    `callee` names the function, or else the first operand points to it. `function` is a function's address.
atomic
    A pointer and operands; `operation` is load, store, add or swap.
prefetch
    A pointer. `locality` is as LLVM numbers it: 3, the default, for L1 and 2 for L2.
break return
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from planish.base.dtypes import DType

if TYPE_CHECKING:
    from collections.abc import Callable

POINTER = DType("ptr", np.dtype(np.uintp))


class Reg:
    """A value: the result of an instruction, a parameter, a loop's counter, or a constant in every lane."""

    __slots__ = ("block", "constant", "dtype", "lanes", "number", "operate")
    __array_ufunc__ = None

    def __init__(
        self, dtype: DType, lanes: int, number: int, block: Block, operate: Callable[..., Reg], constant: Any = None
    ) -> None:
        self.dtype = dtype
        self.lanes = lanes
        self.number = number
        self.block = block
        self.operate = operate
        self.constant = constant

    def __repr__(self) -> str:
        return f"%{self.number}" if self.constant is None else str(self.constant)

    def __bool__(self) -> bool:
        raise TypeError("a register has no value until the kernel runs")

    def __add__(self, other: Any) -> Reg:
        return self.operate("add", self, other)

    def __radd__(self, other: Any) -> Reg:
        return self.operate("add", other, self)

    def __sub__(self, other: Any) -> Reg:
        return self.operate("sub", self, other)

    def __rsub__(self, other: Any) -> Reg:
        return self.operate("sub", other, self)

    def __mul__(self, other: Any) -> Reg:
        return self.operate("mul", self, other)

    def __rmul__(self, other: Any) -> Reg:
        return self.operate("mul", other, self)

    def __truediv__(self, other: Any) -> Reg:
        return self.operate("div", self, other)

    def __rtruediv__(self, other: Any) -> Reg:
        return self.operate("div", other, self)

    def __and__(self, other: Any) -> Reg:
        return self.operate("and", self, other)

    def __or__(self, other: Any) -> Reg:
        return self.operate("or", self, other)

    def __xor__(self, other: Any) -> Reg:
        return self.operate("xor", self, other)

    def __lshift__(self, other: Any) -> Reg:
        return self.operate("shl", self, other)

    def __rshift__(self, other: Any) -> Reg:
        return self.operate("shr", self, other)

    def __neg__(self) -> Reg:
        return self.operate("neg", self)

    def __abs__(self) -> Reg:
        return self.operate("abs", self)

    def __invert__(self) -> Reg:
        return self.operate("xor", self, -1)

    def __lt__(self, other: Any) -> Reg:
        return self.operate("lt", self, other)

    def __le__(self, other: Any) -> Reg:
        return self.operate("le", self, other)

    def __gt__(self, other: Any) -> Reg:
        return self.operate("lt", other, self)

    def __ge__(self, other: Any) -> Reg:
        return self.operate("le", other, self)

    def equals(self, other: Any) -> Reg:
        return self.operate("eq", self, other)

    def differs(self, other: Any) -> Reg:
        return self.operate("ne", self, other)


class Attributes(TypedDict, total=False):
    """The fields of an `Instruction` that only some ops have, as the keywords that a builder takes."""

    callee: str
    operation: str
    element: DType
    length: int
    contents: bytes
    order: tuple[int, ...]
    locality: int
    number: int
    fence: bool


@dataclass(eq=False, slots=True)
class Instruction:
    """One op. The notes above, and those of the GPU builder, say which of the `Attributes` each op has."""

    op: str
    result: Reg | None
    operands: tuple[Reg, ...]
    callee: str = ""
    operation: str = ""
    element: DType | None = None
    length: int = 0
    contents: bytes = b""
    order: tuple[int, ...] = ()
    locality: int = 3
    number: int = 0
    fence: bool = False

    def attributes(self) -> dict[str, object]:
        """Those that differ from their defaults, by name."""
        optional = [f for f in fields(self) if f.name in Attributes.__optional_keys__]
        return {f.name: getattr(self, f.name) for f in optional if getattr(self, f.name) != f.default}


@dataclass(eq=False, slots=True)
class Block:
    depth: int = 0
    statements: list[Statement] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Loop:
    """Counts from 0 up to `count`; with none, until a break."""

    counter: Reg
    count: Reg | None
    body: Block
    may_be_empty: bool = True


@dataclass(eq=False, slots=True)
class Conditional:
    condition: Reg
    bodies: list[Block]  # the second, if any, runs where the condition is false
    rare: bool


Statement = Instruction | Loop | Conditional


@dataclass(eq=False)
class Function:
    name: str
    parameters: list[Reg]
    body: Block
    returns: DType | None = None
    callees: dict[str, Callable[[], Function]] = field(default_factory=dict)
    """The shared routines that it calls, and how to build each."""
    steps_its_pointers: bool = False
    """Whether its inner loops already do what strength reduction would make of them."""

    def empty(self) -> None:
        """Drops its code. Registers and their blocks hold each other, and would wait for Python's collector."""
        self.parameters = []
        blocks = [self.body]
        for block in blocks:
            for statement in block.statements:
                if not isinstance(statement, Instruction):
                    blocks += [statement.body] if isinstance(statement, Loop) else statement.bodies
            block.statements = []
