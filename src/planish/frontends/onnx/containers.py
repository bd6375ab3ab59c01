"""Sequences and optionals. They exist only during import: the graph sees the tensors that they are made of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from planish import operators as ops
from planish.base.dtypes import BOOL, I64, DType
from planish.base.errors import ModelError, UnsupportedError
from planish.ir.graph import Value
from planish.operators.primitives.indexing import OUT_OF_RANGE
from planish.symbolic import Size, Symbol, is_less, minimum, product, symbols_of

Pattern = tuple[Size | None, ...] | None
"""The shape of the tensors of a sequence, with None where they may differ. It is None until there is a tensor."""


class TensorList:
    """A sequence of tensors."""

    dtype: DType

    @property
    def length(self) -> Size:
        raise NotImplementedError

    def packed(self) -> Packed:
        raise NotImplementedError

    def at(self, position: Size) -> Value:
        return self.packed().at(position)

    def spliced(self, position: Size, removed: int, added: Sequence[Value]) -> TensorList:
        """A copy with `added` in place of `removed` tensors from `position` on."""
        return self.packed().spliced(position, removed, added)

    def joined(self, axis: int, *, stacked: bool) -> Value:
        """All its tensors as one: along an axis of theirs, or if `stacked` along a new one."""
        raise NotImplementedError

    def place(self, position: Size, *, may_be_end: bool = False) -> Size:
        """Checks a position, which counts from the end if it is negative."""
        last = self.length if may_be_end else self.length - 1
        for room in (position + self.length, last - position):
            ops.require(room, OUT_OF_RANGE.replace("an axis", "a sequence"), position, self.length)
        return position if ops.is_known_nonnegative(position) else position + is_less(position, 0) * self.length


@dataclass(frozen=True, eq=False)
class Listed(TensorList):
    """A sequence whose tensors are known one by one. It costs nothing."""

    dtype: DType
    items: tuple[Value, ...] = ()

    def __post_init__(self) -> None:
        for item in self.items:
            if item.dtype is not self.dtype:
                raise ModelError(f"a sequence of {self.dtype} cannot hold {item.type}")

    @property
    def length(self) -> Size:
        return len(self.items)

    def packed(self) -> Packed:
        pattern: Pattern = None
        for item in self.items:
            pattern = _common(pattern, item.shape)
        data = ops.concat([ops.full((0,), 0, self.dtype), *(ops.reshape(x, (x.size,)) for x in self.items)], 0)
        counts = [x.size for x in self.items]
        extents = [n for x in self.items for n in x.shape]
        return Packed(self.dtype, pattern, data, ops.sizes(counts), ops.sizes(extents))

    def at(self, position: Size) -> Value:
        if isinstance(position, int) and 0 <= position < len(self.items):
            return self.items[position]
        return super().at(position)

    def spliced(self, position: Size, removed: int, added: Sequence[Value]) -> TensorList:
        if not isinstance(position, int):
            return super().spliced(position, removed, added)
        return Listed(self.dtype, (*self.items[:position], *added, *self.items[position + removed :]))

    def joined(self, axis: int, *, stacked: bool) -> Value:
        return (ops.stack if stacked else ops.concat)(self.items, axis)


@dataclass(frozen=True, eq=False)
class Packed(TensorList):
    """A sequence whose length or positions show only at run time, as three flat tensors."""

    dtype: DType
    pattern: Pattern
    data: Value
    counts: Value  # the number of elements of each tensor
    extents: Value  # the shape of each

    @staticmethod
    def of_rows(x: Value) -> Packed:
        """The slices along the first axis."""
        length = x.shape[0]
        shape = x.shape[1:]
        extents = ops.reshape(ops.broadcast_to(ops.sizes(shape), (length, len(shape))), (length * len(shape),))
        counts = ops.broadcast_to(ops.sizes(product(shape)), (length,))
        return Packed(x.dtype, shape, ops.reshape(x, (x.size,)), counts, extents)

    @staticmethod
    def of_parts(x: Value, axis: int, lengths: Value) -> Packed:
        """The pieces of these lengths along an axis."""
        shortest, total = (ops.read_size(ops.reduce(combine, lengths)) for combine in ("min", "add"))
        ops.require(minimum(shortest, 0), "a part cannot have {} elements", shortest)
        ops.require_equal(total, x.shape[axis], f"the parts add up to {{}}, but axis {axis} has {{}} elements")
        columns = [
            lengths if d == axis else ops.broadcast_to(ops.sizes(n), lengths.shape) for d, n in enumerate(x.shape)
        ]
        extents = ops.reshape(ops.stack(columns, 1), (lengths.size * x.rank,))
        data = ops.scatter(ops.full((x.size,), 0, x.dtype), [_places(x.shape, axis, lengths)], x)
        pattern = tuple(None if d == axis else n for d, n in enumerate(x.shape))
        return Packed(x.dtype, pattern, data, lengths * product(ops.replaced(x.shape, axis, 1)), extents)

    @property
    def length(self) -> Size:
        return self.counts.shape[0]

    def packed(self) -> Packed:
        return self

    def _sizes(self) -> tuple[Size | None, ...]:
        if self.pattern is None:
            raise ModelError("the sequence is empty")
        return self.pattern

    def _start(self, position: Size) -> Size:
        if position in (0, self.length):
            return 0 if position == 0 else self.data.size
        if None not in self._sizes():
            return position * product(n for n in self._sizes() if n is not None)
        return ops.read_size(ops.reduce("add", ops.narrow(self.counts, 0, 0, position)), at_least_zero=True)

    def at(self, position: Size) -> Value:
        pattern = self._sizes()
        shape = []
        for d, extent in enumerate(pattern):
            if extent is None:
                stored = ops.narrow(self.extents, 0, position * len(pattern) + d, 1)
                extent = ops.read_size(stored, at_least_zero=True)
            shape.append(extent)
        return ops.reshape(ops.narrow(self.data, 0, self._start(position), product(shape)), shape)

    def spliced(self, position: Size, removed: int, added: Sequence[Value]) -> TensorList:
        new = Listed(self.dtype, tuple(added)).packed()
        pattern = _common(self.pattern, new.pattern)
        rank = len(pattern or ())
        end = position + removed

        def splice(old: Value, start: Size, stop: Size, middle: Value, total: Size) -> Value:
            return ops.concat([ops.narrow(old, 0, 0, start), middle, ops.narrow(old, 0, stop, total - stop)], 0)

        return Packed(
            self.dtype,
            pattern,
            splice(self.data, self._start(position), self._start(end), new.data, self.data.size),
            splice(self.counts, position, end, new.counts, self.length),
            splice(self.extents, position * rank, end * rank, new.extents, self.length * rank),
        )

    def joined(self, axis: int, *, stacked: bool) -> Value:
        pattern = self._sizes()
        axis = ops.normalise_axis(axis, len(pattern) + 1 if stacked else len(pattern))
        table = ops.reshape(self.extents, (self.length, len(pattern)))
        columns = [ops.squeeze(ops.narrow(table, 1, d, 1), 1) for d in range(len(pattern))]
        is_ragged = not stacked and pattern[axis] is None
        shape = []
        for d, (extent, column) in enumerate(zip(pattern, columns)):
            if extent is not None:
                shape.append(extent)
            elif is_ragged and d == axis:
                shape.append(_total(column))
            else:
                shape.append(_agreed(column, d))
        if is_ragged and product(shape[:axis]) == 1:
            return ops.reshape(self.data, shape)
        if is_ragged:
            return ops.gather(self.data, [_places(shape, axis, columns[axis])])
        rows = ops.move_axis(ops.reshape(self.data, (self.length, *shape)), 0, axis)
        return rows if stacked else ops.reshape(rows, ops.replaced(shape, axis, self.length * shape[axis]))


def _total(column: Value) -> Size:
    return ops.read_size(ops.reduce("add", column), at_least_zero=True)


def _agreed(column: Value, axis: int) -> Size:
    least, most = (ops.read_size(ops.reduce(combine, column), at_least_zero=True) for combine in ("min", "max"))
    ops.require(least - most, f"cannot join tensors that have {{}} and {{}} elements along axis {axis}", least, most)
    return most


def _places(shape: Sequence[Size], axis: int, lengths: Value) -> Value:
    """For each element of a tensor, where it lies once its pieces along an axis are stored one after another."""
    outer = product(shape[:axis])
    extent = shape[axis]
    inner = product(shape[axis + 1 :])
    ends = ops.cumulate("add", lengths, 0)
    boundaries = ops.scatter(ops.full((extent + 1,), 0, I64), [ends], ops.constant(1, I64), combine="add")
    piece = ops.cumulate("add", ops.narrow(boundaries, 0, 0, extent), 0)
    start = ops.gather(ends - lengths, [piece])
    length = ops.gather(lengths, [piece])
    row = start * outer + ops.unsqueeze(ops.iota(outer), 1) * length + (ops.iota(extent) - start)
    return ops.reshape(ops.unsqueeze(row, 2) * inner + ops.iota(inner), shape)


def _common(a: Pattern, b: Pattern) -> Pattern:
    if a is None or b is None:
        return b if a is None else a
    if len(a) != len(b):
        raise UnsupportedError(
            "tensors of different ranks cannot share a sequence that is built or indexed at run time"
        )
    return tuple(m if m == n else None for m, n in zip(a, b))


@dataclass(frozen=True, eq=False)
class OptionalValue:
    """Perhaps a sequence, or with `holds_tensor`, perhaps the one tensor of `content`."""

    is_present: Value
    content: TensorList
    holds_tensor: bool

    @staticmethod
    def of(x: Item) -> OptionalValue:
        if isinstance(x, OptionalValue):
            return x
        content = Listed(x.dtype, (x,)) if isinstance(x, Value) else x
        return OptionalValue(ops.constant(True, BOOL), content, isinstance(x, Value))


Item = Value | TensorList | OptionalValue


def unwrapped(x: Item) -> Value | TensorList:
    if not isinstance(x, OptionalValue):
        return x
    count = x.content.length if x.holds_tensor else ops.read_size(x.is_present, at_least_zero=True)
    ops.require(count - 1, "the optional value is empty")
    return x.content.at(0) if x.holds_tensor else x.content


def as_tensor(x: Item) -> Value:
    x = unwrapped(x)
    if not isinstance(x, Value):
        raise ModelError("a sequence stands where a tensor must")
    return x


def as_sequence(x: Item) -> TensorList:
    x = unwrapped(x)
    if isinstance(x, Value):
        raise ModelError(f"the tensor {x.type} stands where a sequence must")
    return x


@dataclass(frozen=True)
class Form:
    """What is known about an item while the tensors that it is made of pass through a branch or a loop."""

    dtype: DType
    is_sequence: bool = False
    is_optional: bool = False
    pattern: Pattern = None

    @staticmethod
    def of(x: Item) -> Form:
        if isinstance(x, OptionalValue):
            return replace(Form.of(x.content), is_sequence=not x.holds_tensor, is_optional=True)
        if isinstance(x, Value):
            return Form(x.dtype, pattern=x.shape)
        return Form(x.dtype, is_sequence=True, pattern=x.packed().pattern)

    @property
    def is_tensor(self) -> bool:
        return not self.is_sequence and not self.is_optional

    def admitting(self, x: Item, visible: set[Symbol]) -> Form:
        """The form that fits `x` too, in terms of these symbols only."""
        other = Form.of(x)
        if (self.dtype, self.is_sequence) != (other.dtype, other.is_sequence):
            kinds = (f"{'a sequence' if form.is_sequence else 'a tensor'} of {form.dtype}" for form in (self, other))
            raise ModelError("a value is {} on one path, and {} on another".format(*kinds))
        if self.is_tensor and other.is_tensor:
            return self
        pattern = _common(self.pattern, other.pattern)
        if pattern is not None:
            pattern = tuple(n if n is not None and symbols_of(n) <= visible else None for n in pattern)
        return replace(self, is_optional=self.is_optional or other.is_optional, pattern=pattern)

    def take_apart(self, x: Item) -> list[Value]:
        if self.is_tensor:
            return [as_tensor(x)]
        optional = OptionalValue.of(x)
        packed = optional.content.packed()
        parts = [packed.data, packed.counts, packed.extents]
        return [*parts, optional.is_present] if self.is_optional else parts

    def put_together(self, parts: Iterator[Value]) -> Item:
        if self.is_tensor:
            return next(parts)
        packed = Packed(self.dtype, self.pattern, next(parts), next(parts), next(parts))
        return OptionalValue(next(parts), packed, not self.is_sequence) if self.is_optional else packed
