"""The state of reading one function: its values, and the statements written so far."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from planish.base.dtypes import Array, DType
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.mlir.module import Module
from planish.ir.imperative.routines import Buffer, For, Read, Statement, Write, integer
from planish.ir.imperative.tasks import Convolution, Strided, dense_strides
from planish.ir.scalars import Scalar, index_value
from planish.operators.primitives.expressions import Variables, offset_of


@dataclass(frozen=True)
class Memref:
    """A view of a buffer. A tensor is one that nothing writes once it is made."""

    buffer: Buffer
    offset: Scalar
    shape: tuple[Scalar, ...]
    strides: tuple[Scalar, ...]

    @classmethod
    def of(cls, buffer: Buffer) -> Memref:
        """The whole buffer, row-major."""
        shape = tuple(map(index_value, buffer.shape))
        strides = tuple(map(index_value, dense_strides(buffer.shape)))
        return cls(buffer, index_value(0), shape, strides)

    def at(self, index: Sequence[Scalar]) -> Scalar:
        if len(index) != len(self.shape):
            raise ModelError(f"{len(index)} indices are given for {len(self.shape)} dimensions")
        return offset_of(self.offset, index, self.strides)

    def fixed(self) -> Strided | None:
        """The same view in numbers, if its offset, sizes and strides are all constants."""
        numbers: list[Any] = [integer(n) for n in (self.offset, *self.shape, *self.strides)]
        if None in numbers:
            return None
        rank = len(self.shape)
        return Strided(self.buffer, numbers[0], tuple(numbers[1 : 1 + rank]), tuple(numbers[1 + rank :]))


class Emitter:
    """What a handler writes with. `values` holds a `Scalar` or a `Memref` for each SSA value that has been read."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.values: dict[Any, Any] = {}
        self.variable = Variables()
        self.statements: list[Statement] = []
        self.names: set[str] = set()
        self.written: set[Buffer] = set()
        """Even by a loop that turns out to be empty, so that the outputs do not depend on sizes."""
        self.is_named_product = False
        self.convolution: Convolution | None = None

    def region(self, region: Any, arguments: Sequence[Any]) -> list[Any]:
        """Reads a region here, and gives the operands of its terminator."""
        raise NotImplementedError

    def end_task(self, op: Any) -> None:
        """At the top level, makes a task of what this op has written so far."""
        raise NotImplementedError

    def operands(self, op: Any) -> list[Any]:
        if any(x not in self.values for x in op.operands):
            raise ModelError("an operand is used before it is defined")
        return [self.values[x] for x in op.operands]

    @contextmanager
    def block(self) -> Iterator[list[Statement]]:
        """Collects the statements that are written inside the `with`, apart from the others."""
        outer = self.statements
        self.statements = []
        try:
            yield self.statements
        finally:
            self.statements = outer

    @contextmanager
    def loop(self, count: Scalar, name: str = "i") -> Iterator[Scalar]:
        counter = self.variable(name)
        with self.block() as body:
            yield counter
        trips = integer(count)
        if body and (trips is None or trips > 0):
            self.statements.append(For(counter, count, tuple(body)))

    def each(self, shape: Sequence[Scalar], body: Callable[[list[Scalar]], None], outer: Sequence[Scalar] = ()) -> None:
        """Writes a loop nest over `shape`, whose innermost statements `body` writes, given the counters."""
        if len(outer) == len(shape):
            body(list(outer))
            return
        with self.loop(shape[len(outer)], f"d{len(outer)}") as counter:
            self.each(shape, body, [*outer, counter])

    def load(self, memref: Memref, index: Sequence[Scalar]) -> Scalar:
        variable = self.variable(memref.buffer.name, memref.buffer.dtype)
        self.statements.append(Read(variable, memref.buffer, memref.at(index)))
        return variable

    def store(self, memref: Memref, index: Sequence[Scalar], value: Scalar) -> None:
        if value.dtype is not memref.buffer.dtype:
            raise ModelError(f"cannot store {value.dtype} in {memref.buffer}")
        self.written.add(memref.buffer)
        self.statements.append(Write(memref.buffer, memref.at(index), value))

    def allocate(self, name: str, dtype: DType, shape: Sequence[Scalar], initial: Array | None = None) -> Memref:
        sizes: list[Any] = [integer(extent) for extent in shape]
        if None in sizes:
            raise UnsupportedError("the size of an allocation must follow from constants and the arguments' sizes")
        if min(sizes, default=0) < 0:
            raise ModelError(f"cannot allocate {sizes} elements")
        while name in self.names:
            name += "_"
        self.names.add(name)
        return Memref.of(Buffer(name, dtype, tuple(sizes), initial))

    def copy(self, source: Memref, target: Memref) -> Memref:
        given = [integer(n) for n in source.shape]
        wanted = [integer(n) for n in target.shape]
        differ = any(a is not None and b is not None and a != b for a, b in zip(given, wanted))
        if differ or len(given) != len(wanted):
            raise ModelError(f"cannot copy {given} elements to {wanted}")
        self.each(source.shape, lambda index: self.store(target, index, self.load(source, index)))
        return target


Handler = Callable[..., Any]
HANDLERS: dict[str, Handler] = {}


def handles(*names: str) -> Callable[[Handler], Handler]:
    """Registers function(emitter, op, *operands), which gives the op's result, a list of them, or None."""

    def register(function: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, function))
        return function

    return register
