"""The op that runs a routine, and the interpreter that says what a routine means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from planish.base.dtypes import BOOL, Array, DType, integer_type
from planish.ir import scalars
from planish.ir.graph import Kind, Node, Op, Value
from planish.ir.imperative.routines import (
    Assign,
    Body,
    Buffer,
    For,
    Read,
    Routine,
    While,
    Write,
    buffers_read,
    buffers_written,
    expressions_of,
)
from planish.ir.scalars import Scalar
from planish.ir.types import Index, TensorType, axis
from planish.operators.primitives.build import emit
from planish.operators.primitives.expressions import evaluate
from planish.operators.primitives.indexing import OUT_OF_RANGE
from planish.operators.primitives.pointwise import bitcast, cast
from planish.operators.primitives.views import concat, window
from planish.symbolic import Size


class Interpreter:
    """Runs statements on flat arrays. Raises IndexError for a bad offset, and TimeoutError once `steps` are spent."""

    def __init__(self, memory: Mapping[Buffer, Array], steps: float = np.inf) -> None:
        self.memory = memory
        self.steps = steps
        self.values: dict[Scalar, Array] = {}
        self._orders: dict[tuple[Scalar, ...], list[Scalar]] = {}

    def _evaluate(self, expressions: tuple[Scalar, ...]) -> list[Array]:
        self.steps -= 1
        if self.steps < 0:
            raise TimeoutError
        if expressions not in self._orders:
            self._orders[expressions] = scalars.walk(*expressions)
        found = evaluate(self._orders[expressions], self.values)
        return [found[expression] for expression in expressions]

    def run(self, body: Body) -> None:
        for s in body:
            if isinstance(s, While):
                self.run(s.before)
                while self._evaluate((s.condition,))[0]:
                    self.run(s.body + s.before)
                continue
            found = self._evaluate(expressions_of(s))
            if isinstance(s, Read | Write):
                offset = int(found[0])
                if not 0 <= offset < s.buffer.size:
                    raise IndexError(OUT_OF_RANGE.format(offset, s.buffer.size))
                if isinstance(s, Read):
                    self.values[s.variable] = np.asarray(self.memory[s.buffer][offset])
                else:
                    self.memory[s.buffer][offset] = found[1]
            elif isinstance(s, Assign):
                self.values.update(zip(s.variables, found))
            elif isinstance(s, For):
                for i in range(int(found[0])):
                    self.values[s.counter] = np.asarray(i, np.int64)
                    self.run(s.body)
            else:
                self.run(s.body if found[0] else s.otherwise)


def bits_type(dtype: DType) -> DType:
    return integer_type(dtype.bits, signed=False)


def packed_type(written: Sequence[Buffer]) -> DType:
    """A node has one result, so buffers of several types share it as the bits of the widest."""
    types = {buffer.dtype for buffer in written}
    return types.pop() if len(types) == 1 else bits_type(max(types, key=lambda dtype: dtype.bits))


def starts_of(written: Sequence[Buffer]) -> dict[Buffer, int]:
    return dict(zip(written, accumulate((buffer.size for buffer in written), initial=0)))


@dataclass(frozen=True)
class Run(Op):
    """The first operand, which holds the `written` buffers end to end, after `body` has run. The rest are `read`."""

    body: Body = field(repr=False)
    written: tuple[Buffer, ...]
    read: tuple[Buffer, ...]
    kind = Kind.SEQUENTIAL

    @property
    def is_exact(self) -> bool:
        return True  # its statements round as they are written

    def attributes(self) -> dict[str, Any]:
        return {"written": self.written, "read": self.read}

    def symbols(self) -> set[Any]:
        return set()

    def infer(self, packed: TensorType, *read: TensorType) -> TensorType:
        return packed

    def evaluate(self, packed: Array, *read: Array) -> Array:
        memory = dict(zip(self.read, read))
        for buffer, start in starts_of(self.written).items():
            own = packed.dtype if packed.dtype == buffer.dtype.numpy else bits_type(buffer.dtype).numpy
            memory[buffer] = packed[start : start + buffer.size].astype(own).view(buffer.dtype.numpy)
        Interpreter(memory).run(self.body)
        parts = [memory[buffer] for buffer in self.written]
        parts = [x if x.dtype == packed.dtype else x.view(f"u{x.itemsize}").astype(packed.dtype) for x in parts]
        return np.concatenate(parts)

    def core(self, node: Node, index: Index) -> Routine:
        places = tuple(axis(f"r{n}", max(buffer.size, 1)) for n, buffer in enumerate(self.read))
        sources = tuple(
            x.load([0 if x.size == 1 else at]) if x.size != 0 else scalars.literal(0, x.dtype)
            for x, at in zip(node.inputs[1:], places)
        )
        blamed = scalars.RangeCheck(frozenset(sorted(node.origins)[:1]))  # the nest, not the last op inside it
        check = scalars.Checked.make(blamed, scalars.index_value(0), 1)
        return Routine(self.body, self.written, self.read, places, sources, check)

    def element(self, node: Node, index: Index) -> Scalar:
        return node.inputs[0].load(index)

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        return (1, 1) if operand not in node.inputs[1:] else (2, 1)  # unknown: enough to have costly work stored


def run_routine(body: Body, contents: Mapping[Buffer, Value]) -> dict[Buffer, Value]:
    """Given the flat contents of the buffers that a routine touches, the new contents of those that it writes."""
    written = tuple(buffers_written(body))
    read = tuple(buffer for buffer in buffers_read(body) if buffer not in written)
    if not written:
        return {}
    dtype = packed_type(written)

    def pack(x: Value) -> Value:
        return x if x.dtype is dtype else cast(x if x.dtype is BOOL else bitcast(x, bits_type(x.dtype)), dtype)

    def unpack(x: Value, own: DType) -> Value:
        return cast(x, own) if own in (dtype, BOOL) else bitcast(cast(x, bits_type(own)), own)

    packed = concat([pack(contents[buffer]) for buffer in written], 0)
    packed = emit(Run(body, written, read), packed, *(contents[buffer] for buffer in read))
    return {b: unpack(window(packed, (start,), (b.size,)), b.dtype) for b, start in starts_of(written).items()}
