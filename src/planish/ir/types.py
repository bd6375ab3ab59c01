"""Tensor types, and the index arithmetic of dense arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from planish.base.dtypes import DType
from planish.base.errors import UnsupportedError
from planish.symbolic import Size, Symbol, hint, product, recombine

Shape = tuple[Size, ...]
Index = tuple[Size, ...]
MAX_RANK = 32  # NumPy, which holds and folds the constants, iterates over no more axes


@dataclass(frozen=True, repr=False)
class TensorType:
    dtype: DType
    shape: Shape

    def __post_init__(self) -> None:
        if len(self.shape) > MAX_RANK:
            raise UnsupportedError(f"a tensor may have {MAX_RANK} axes at most, not {len(self.shape)}")

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def bytes(self) -> Size:
        return self.size * self.dtype.bytes


class Axis(Symbol):
    """A loop variable, from 0 up to its extent."""

    __slots__ = ()

    @property
    def extent(self) -> Size:
        assert self.high is not None
        return self.high + 1


def axis(name: str, extent: Size) -> Axis:
    """A loop variable. Two with one name and one extent are the same variable."""
    return Axis(name, 0, extent - 1, 0)


def loop_index(prefix: str, shape: Iterable[Size]) -> Index:
    """An index that ranges over a shape: a new axis for each dimension, or 0 where that has one element."""
    return tuple(0 if extent == 1 else axis(f"{prefix}{d}", extent) for d, extent in enumerate(shape))


def axes_in(index: Iterable[Size]) -> tuple[Axis, ...]:
    return tuple(i for i in index if isinstance(i, Axis))


def volume(axes: Iterable[Axis]) -> Size:
    """The iterations of a nest of these loops."""
    return product(a.extent for a in axes)


def typical(size: Size) -> int:
    """A size's hint, for cost models that divide by it."""
    return max(1, hint(size))


def flatten(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The row-major position of an index."""
    position: Size = 0
    for i, extent in zip(index, shape, strict=True):
        position = position * extent + i
    return recombine(position)


def unflatten(position: Size, shape: Sequence[Size]) -> Index:
    """The index at a row-major position, which must lie inside the shape."""
    index: list[Size] = []
    for d, extent in enumerate(shape):
        scaled = position // _divisor(product(shape[d + 1 :]))
        outermost = all(outer == 1 for outer in shape[:d])
        if extent == 1:
            index.append(0)
        else:
            index.append(scaled if outermost else scaled % _divisor(extent))
    return tuple(index)


def reshape_index(index: Index, shape: Shape, other: Shape) -> Index:
    """The index in `other` of the same row-major position. Dimensions that both shapes keep apart stay apart."""
    ends = {product(other[:end]): end for end in range(len(other) + 1)}
    found: Index = ()
    start = 0
    for end in range(1, len(shape) + 1):
        other_end = len(other) if end == len(shape) else ends.get(product(shape[:end]))
        if other_end is not None and other_end >= len(found):
            found += unflatten(flatten(index[start:end], shape[start:end]), other[len(found) : other_end])
            start = end
    return found + (0,) * (len(other) - len(found))


def _divisor(size: Size) -> Size:
    return 1 if size == 0 else size


def broadcast_index(index: Index, shape: Shape) -> Index:
    """Where an operand of this shape is read, for an element of a result that it is broadcast to."""
    return tuple(0 if extent == 1 else i for i, extent in zip(index[len(index) - len(shape) :], shape))
