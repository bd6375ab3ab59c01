"""Tensors: values that have a place in memory, and a layout there."""

from dataclasses import dataclass, field

from planish.base.dtypes import Array, DType
from planish.ir.types import Index, Shape, TensorType, flatten
from planish.symbolic import Size


@dataclass(frozen=True)
class ConstantTraits:
    """All that a choice of algorithm may know of a constant's values. Layers with equal traits share a kernel."""

    fits_seven_bits: bool = False
    """Signed bytes from -64 to 64."""
    is_exact_filter: bool = False
    """Weights of a convolution that count, shift or mask, so that a model may rely on exact sums."""
    exact_half: DType | None = None
    """A 16-bit float that holds every element of a large f32 matrix, as it does where a checkpoint was widened."""


@dataclass(eq=False, repr=False)
class Tensor:
    """The result of a stage, an input or a constant. Tensors are compared by identity."""

    name: str
    type: TensorType
    order: tuple[int, ...] | None = None
    """The dimensions from outermost to innermost in memory; None until a layout is chosen, and then row-major."""
    constant: Array | None = None
    traits: ConstantTraits = field(default_factory=ConstantTraits)
    """Found only for the stand-ins that kernels are scheduled on."""
    panel: int = 1
    """Of a constant matrix: so many rows are interleaved, element by element, and the last panel is filled up."""
    room: Shape | None = None
    """The extents that it has in memory, where they may be greater than its shape."""

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}"

    @property
    def dimensions(self) -> tuple[int, ...]:
        return self.order or tuple(range(self.type.rank))

    def offset(self, index: Index) -> Size:
        """Where an element lies, in elements from the start."""
        if self.panel > 1:
            row, column = index
            return (row // self.panel * self.type.shape[1] + column) * self.panel + row % self.panel
        extents = self.room or self.type.shape
        return flatten([index[d] for d in self.dimensions], [extents[d] for d in self.dimensions])
