"""A TFLite model as plain data."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from planish.base.dtypes import Array, DType
from planish.base.errors import ModelError, UnsupportedError


@dataclass(frozen=True, eq=False)
class Tensor:
    """What the file says of a tensor. A quantised element q stands for (q - zero) * scale."""

    name: str
    type_name: str
    """The schema's name for its type."""
    stored_dtype: DType | None
    """None for a type that Planish lacks."""
    shape: tuple[int, ...]
    free_axes: frozenset[int] = frozenset()
    """Those that may have another size than `shape` says."""
    data: Array | None = None
    is_variable: bool = False
    scales: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    zeros: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    quantised_axis: int = 0
    unsupported: str = ""
    """Why it cannot be used, where its type is not the reason."""

    @property
    def dtype(self) -> DType:
        if self.unsupported or self.stored_dtype is None:
            raise UnsupportedError(f"the tensor '{self.name}' {self.unsupported or f'has the type {self.type_name}'}")
        return self.stored_dtype

    @property
    def is_quantised(self) -> bool:
        return self.dtype.is_integer and self.dtype.bits <= 16 and self.scales.size > 0

    @property
    def scale(self) -> np.float32:
        """An f32, since TFLite rounds some products of scales to that, and the results depend on it."""
        if self.scales.size != 1:
            raise ModelError(f"the tensor '{self.name}' has {self.scales.size} scales, but must have one")
        if not 0 < self.scales[0] < np.inf:
            raise ModelError(f"the tensor '{self.name}' has the scale {self.scales[0]}, but needs a positive one")
        return self.scales[0]

    @property
    def zero(self) -> int:
        zero = int(self.zeros[0]) if self.zeros.size else 0
        if not self.dtype.lowest <= zero <= self.dtype.highest:
            raise ModelError(f"the tensor '{self.name}' has the zero point {zero}, which {self.dtype} cannot hold")
        return zero

    def by_channel(self, axis: int) -> tuple[Array, Array]:
        """The scales and zero points: one of each, or one for each place along this axis."""
        count = self.scales.size
        # Old files give a vector an axis beyond its rank.
        is_along_axis = len(self.shape) == 1 or (self.quantised_axis == axis and axis < len(self.shape))
        if count != 1 and not (is_along_axis and count == self.shape[axis]):
            raise ModelError(f"the tensor '{self.name}' has {count} scales, which do not fit its axis {axis}")
        if self.zeros.size not in (1, count) or not (np.isfinite(self.scales) & (self.scales >= 0)).all():
            raise ModelError(f"the tensor '{self.name}' has scales or zero points that cannot be right")
        return self.scales, np.broadcast_to(self.zeros, (count,))


@dataclass(frozen=True, eq=False)
class Operator:
    """Tensors are given by their numbers in the subgraph. An input that is left out is -1."""

    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: dict[str, Any]
    """By their names in the schema, such as `stride_w`. Empty if the file has none."""


@dataclass(frozen=True, eq=False)
class Subgraph:
    name: str
    tensors: list[Tensor]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: list[Operator]


@dataclass(frozen=True)
class Entry:
    """A signature: a subgraph, and the names of its inputs and outputs."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(frozen=True)
class Model:
    subgraphs: list[Subgraph]
    signatures: dict[str, Entry]
