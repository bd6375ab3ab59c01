"""Ops without operands: constants, tensors of symbolic sizes, and iotas."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from planish.base.dtypes import I64, Array, DType, dtype_of
from planish.ir import scalars
from planish.ir.graph import Kind, Node, Op
from planish.ir.scalars import Scalar
from planish.ir.types import Index, TensorType, flatten
from planish.symbolic import Size

_COMPARED_BYTES = 4096  # larger constants are equal only if they share memory, so that weights are never hashed


@dataclass(frozen=True, eq=False)
class Constant(Op):
    array: Array
    is_data: bool = False
    """Whether code must load it, however small it is. Layers that differ only in such values share a kernel."""
    kind = Kind.SOURCE

    @property
    def contents(self) -> Array:
        return self.array

    @cached_property
    def _identity(self) -> Any:
        array = self.array
        content = array.tobytes() if array.nbytes <= _COMPARED_BYTES else (array.ctypes.data, array.strides)
        return array.dtype, array.shape, content, self.is_data

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._identity == other._identity

    def infer(self) -> TensorType:
        return TensorType(dtype_of(self.array.dtype), self.array.shape)

    def evaluate(self) -> Array:
        return self.array

    @cached_property
    def is_uniform(self) -> bool:
        """Whether this is a small tensor of one repeated value, which code holds as a literal."""
        array = self.array
        is_small = 0 < array.nbytes <= _COMPARED_BYTES
        return is_small and not self.is_data and array.tobytes() == array.flat[:1].tobytes() * array.size

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.literal(self.array.flat[0], node.output.dtype)


@dataclass(frozen=True)
class Sizes(Op):
    """A small integer or boolean tensor whose elements are symbolic sizes, in row-major order."""

    values: tuple[Size, ...]
    shape: tuple[int, ...]
    dtype: DType
    kind = Kind.SOURCE

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        return np.array(self.values, np.int64).reshape(self.shape).astype(self.dtype.numpy)

    def element(self, node: Node, index: Index) -> Scalar:
        options = [scalars.index_value(value) for value in self.values]
        return scalars.cast(scalars.choose(flatten(index, self.shape), range(len(options)), options), self.dtype)


@dataclass(frozen=True)
class Iota(Op):
    extent: Size
    kind = Kind.SOURCE

    def infer(self) -> TensorType:
        return TensorType(I64, (self.extent,))

    def evaluate(self) -> Array:
        return np.arange(numbers([self.extent])[0], dtype=np.int64)

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.index_value(index[0])


def numbers(sizes: Any) -> tuple[int, ...]:
    """Sizes that are known to hold no symbol, as they do wherever an op is evaluated."""
    return tuple(int(size) for size in sizes)
