"""Routines: scalar statements that run in the order written, for loops whose iterations may depend on each other.

Expressions are those of the loop IR, over variables. Memory is touched only by `Read` and `Write`, at flat offsets.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

from planish.base.dtypes import Array, DType
from planish.ir import scalars
from planish.ir.loops import Core, Rewrite
from planish.ir.scalars import Literal, Scalar
from planish.ir.types import Axis


class Variable(scalars.Named):
    """The value last assigned to its name."""

    __slots__ = ()


@dataclass(eq=False, repr=False)
class Buffer:
    """Row-major memory. It starts as a feed, as `initial`, or as zeros."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    initial: Array | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Read:
    variable: Scalar
    buffer: Buffer
    offset: Scalar


@dataclass(frozen=True)
class Write:
    buffer: Buffer
    offset: Scalar
    value: Scalar


@dataclass(frozen=True)
class Assign:
    """All values are computed before any variable changes."""

    variables: tuple[Scalar, ...]
    values: tuple[Scalar, ...]


@dataclass(frozen=True)
class For:
    """Counts from 0 up to `count`, which the body does not change."""

    counter: Scalar
    count: Scalar
    body: Body

    @property
    def trips(self) -> int | None:
        return integer(self.count)


@dataclass(frozen=True)
class While:
    """Runs `before`; then, if the condition holds, `body`, and starts again."""

    before: Body
    condition: Scalar
    body: Body


@dataclass(frozen=True)
class If:
    condition: Scalar
    body: Body
    otherwise: Body = ()


Statement = Read | Write | Assign | For | While | If
Body = tuple[Statement, ...]


def integer(value: Scalar) -> int | None:
    return int(value.value) if isinstance(value, Literal) and not value.dtype.is_float else None


def nest(loops: Iterable[tuple[Scalar, int]], body: Body) -> Body:
    """`body` inside loops over these counters and extents, the first outermost."""
    for counter, extent in reversed(list(loops)):
        body = (For(counter, scalars.index_value(extent), body),) if extent > 0 else ()
    return body


def statements(body: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement at any depth, in the order written."""
    for s in body:
        yield s
        match s:
            case For(body=inner):
                yield from statements(inner)
            case While(before=first, body=second) | If(body=first, otherwise=second):
                yield from statements(first)
                yield from statements(second)


def has_loop(body: Sequence[Statement]) -> bool:
    return any(isinstance(s, For | While) for s in statements(body))


def buffers_read(body: Sequence[Statement]) -> list[Buffer]:
    return list(dict.fromkeys(s.buffer for s in statements(body) if isinstance(s, Read)))


def buffers_written(body: Sequence[Statement]) -> list[Buffer]:
    return list(dict.fromkeys(s.buffer for s in statements(body) if isinstance(s, Write)))


def buffers_of(body: Sequence[Statement]) -> list[Buffer]:
    return list(dict.fromkeys(s.buffer for s in statements(body) if isinstance(s, Read | Write)))


def expressions_of(s: Statement) -> tuple[Scalar, ...]:
    """What a statement itself evaluates, leaving out the statements inside it."""
    match s:
        case Read():
            return (s.offset,)
        case Write():
            return s.offset, s.value
        case Assign():
            return s.values
        case For():
            return (s.count,)
    return (s.condition,)


def variables_in(*expressions: Scalar) -> list[Variable]:
    return [part for part in scalars.walk(*expressions) if isinstance(part, Variable)]


def variables_used(body: Sequence[Statement]) -> list[Variable]:
    return variables_in(*(e for s in statements(body) for e in expressions_of(s)))


def variables_set(body: Sequence[Statement]) -> set[Scalar]:
    found: set[Scalar] = set()
    for s in statements(body):
        if isinstance(s, Assign):
            found.update(s.variables)
        elif isinstance(s, Read | For):
            found.add(s.variable if isinstance(s, Read) else s.counter)
    return found


def map_body(body: Body, change: Rewrite, rename: Callable[[Buffer], Buffer] = lambda buffer: buffer) -> Body:
    """The same statements, with every expression and variable changed."""

    def visit(item: object) -> object:
        if isinstance(item, Scalar):
            return change(item)
        if isinstance(item, Buffer):
            return rename(item)
        if isinstance(item, tuple):
            return tuple(map(visit, item))
        return type(item)(*map(visit, vars(item).values()))

    return visit(body)  # type: ignore[return-value]


@dataclass(frozen=True)
class Routine(Core):
    """Once the stage's body has filled its target, `body` runs. The `written` buffers lie end to end in the target.

    `sources[n]` is the element of `read[n]` at `places[n]`. `check` only names the operation to blame for a bad offset.
    """

    body: Body
    written: tuple[Buffer, ...]
    read: tuple[Buffer, ...]
    places: tuple[Axis, ...]
    sources: tuple[Scalar, ...]
    check: Scalar

    @property
    def dtype(self) -> DType:
        return self.written[0].dtype

    @property
    def operand_axes(self) -> tuple[Axis, ...]:
        return self.places

    @property
    def range_check(self) -> scalars.RangeCheck:
        assert isinstance(self.check, scalars.Checked)
        return self.check.check

    def operands(self) -> dict[str, Scalar]:
        return {f"{b.name}[{at}]": e for b, at, e in zip(self.read, self.places, self.sources)} | {"check": self.check}

    def map(self, rewrite: Rewrite) -> Self:
        return replace(self, sources=tuple(map(rewrite, self.sources)), check=rewrite(self.check))
