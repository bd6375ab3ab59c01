"""The state of reading one function: its values, and the statements written so far."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

from planish.base.dtypes import Array, DType
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.mlir.module import Module
from planish.ir.imperative.routines import Buffer, For, Read, Statement, Write, integer
from planish.ir.imperative.tasks import Assertion, Convolution, Strided, dense_strides
from planish.ir.scalars import Scalar, index_value
from planish.operators.primitives.expressions import TRUE, Variables, compute, offset_of


@dataclass(frozen=True)
class Memref:
    """A view of a buffer. A tensor is one that nothing writes once it is made."""

    buffer: Buffer
    offset: Scalar
    shape: tuple[Scalar, ...]
    strides: tuple[Scalar, ...]

    @classmethod
    def of(cls, buffer: Buffer, sizes: Sequence[int] | None = None) -> Memref:
        """The whole buffer, row-major; in its own shape, or in one of these `sizes`."""
        sizes = buffer.shape if sizes is None else tuple(sizes)
        if prod(sizes) != buffer.size or min(sizes, default=0) < 0:
            raise ModelError(f"cannot view {buffer} as {list(sizes)} elements")
        shape = tuple(map(index_value, sizes))
        strides = tuple(map(index_value, dense_strides(sizes)))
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
        self.resources: dict[str, Buffer] = {}
        """Those that the caller supplies, since the file lacks them."""
        self.assertions: list[Assertion] = []
        self.asserted: Scalar = TRUE
        """Whether the assertions so far in the enclosing loops have held, in this iteration."""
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
        outer = self.statements, self.asserted
        self.statements = []
        try:
            yield self.statements
        finally:
            self.statements, self.asserted = outer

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

    def _offset(self, memref: Memref, index: Sequence[Scalar]) -> Scalar:
        """An assertion is reported when its task ends, so until then the accesses that it guards must not fail."""
        return compute("select", self.asserted, memref.at(index), 0)

    def load(self, memref: Memref, index: Sequence[Scalar]) -> Scalar:
        variable = self.variable(memref.buffer.name, memref.buffer.dtype)
        self.statements.append(Read(variable, memref.buffer, self._offset(memref, index)))
        return variable

    def store(self, memref: Memref, index: Sequence[Scalar], value: Scalar) -> None:
        if value.dtype is not memref.buffer.dtype:
            raise ModelError(f"cannot store {value.dtype} in {memref.buffer}")
        self.written.add(memref.buffer)
        self.statements.append(Write(memref.buffer, self._offset(memref, index), value))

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
TASK_OPS: set[str] = set()


def handles(*names: str, is_task: bool = False) -> Callable[[Handler], Handler]:
    """Registers function(emitter, op, *operands), which gives the op's result, a list of them, or None.

    With `is_task`, such an op at the top level shares no task with the statements before it. Nor does any of linalg.
    """
    TASK_OPS.update(name for name in names if is_task or name.startswith("linalg."))

    def register(function: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, function))
        return function

    return register
