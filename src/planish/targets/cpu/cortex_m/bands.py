"""What the kernels of contractions share here: they work through a layer in bands of rows, to need little memory."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import prod

from planish.codegen.builder import Builder
from planish.codegen.winograd import Filtering
from planish.ir import scalars
from planish.ir.loops import Contraction, Stage, Window
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, axis
from planish.operators.primitives.sources import numbers
from planish.symbolic import Size, Symbol, minimum
from planish.targets.cpu.cortex_m.instructions import POSITIVE_SHIFT
from planish.targets.cpu.gemm.strategy import has_constant_right
from planish.targets.cpu.gemm.task import contraction_of, flatten_rows

STAGED_BYTES = 3584  # of a band's input. Twice as much saves under 2% of MLPerf Tiny's instructions


@dataclass(frozen=True)
class Slide:
    """A window with constant sizes. A plain axis of rows is one with a single tap."""

    window: Window
    rows: int
    taps: int

    def footprint(self, rows: int) -> int:
        return (rows - 1) * self.window.stride + (self.taps - 1) * self.window.dilation + 1


@dataclass(frozen=True)
class Layer:
    """A contraction with constant sizes and weights."""

    original: Contraction
    stage: Stage
    """With flat offsets."""
    slides: list[Slide]
    """At least two. A band covers part of the last two, and one row of each other."""

    @classmethod
    def of(cls, stage: Stage) -> "Layer | None":
        core = contraction_of(stage)
        extents = [a.extent for a in (*stage.axes, *core.operand_axes)]
        if not has_constant_right(core) or not all(isinstance(extent, int) and extent > 0 for extent in extents):
            return None
        (flat,), dimensions = flatten_rows([stage], [Filtering()] * len(core.windows))
        windows = [dimension.window for dimension in dimensions]
        windows[:0] = [Window(0, 0, axis(f"none{n}", 1), 1, 1) for n in range(2 - len(windows))]
        slides = [Slide(w, *numbers([w.row.extent if isinstance(w.row, Axis) else 1, w.taps])) for w in windows]
        return cls(core, replace(flat, body=_with_cheaper_rounding(flat.body)), slides)

    @property
    def core(self) -> Contraction:
        return contraction_of(self.stage)

    @property
    def weights(self) -> Tensor:
        return scalars.as_load(self.original.right).tensor

    def weight_order(self, axes: Sequence[Axis]) -> tuple[int, ...]:
        """What to transpose the squeezed weights by, so that they lie along these axes."""
        used = [i for i in scalars.as_load(self.original.right).sizes if i != 0]
        return tuple(map(used.index, axes))

    def open_bands(self, stack: ExitStack, b: Builder, height: int, width: int) -> list[Size]:
        """Opens the loops over bands, and gives the first row along each slide."""
        sizes = [*[1] * (len(self.slides) - 2), height, width]
        return [open_blocks(stack, b, slide.rows, size)[1] for slide, size in zip(self.slides, sizes)]

    def rows_at(self, rows: Sequence[Size]) -> dict[Symbol, Size]:
        return {s.window.row: row for s, row in zip(self.slides, rows) if isinstance(s.window.row, Axis)}


def extent_of(axes: Sequence[Axis]) -> int:
    return prod(numbers(a.extent for a in axes))


def open_blocks(stack: ExitStack, b: Builder, extent: int, size: int, unit: int = 1) -> tuple[Size, Size]:
    """A loop over blocks: the number and the start of one. The last overlaps its neighbour, and so needs no code.

    The start is seen to be a multiple of `unit`, if it is.
    """
    number = stack.enter_context(b.loop(-(-extent // size)))
    if extent % size == 0:
        return number, number * size
    unit = 1 if extent % unit or size % unit else unit
    return number, unit * b.define(minimum(number * (size // unit), (extent - size) // unit))


def block_size(extent: int, most: int, cost: Callable[[int], float]) -> int:
    """The size for `open_blocks` that makes all blocks together cheapest."""
    return min(range(max(min(most, extent), 1), 0, -1), key=lambda size: -(-extent // size) * cost(size))


def _with_cheaper_rounding(body: Scalar) -> Scalar:
    """max(shr_round(x, s) + zero, low) with low >= zero, as after a ReLU, does not care how a negative x rounds."""

    def rewrite(_: Scalar, part: Scalar) -> Scalar:
        if not scalars.applies(part, "max") or not isinstance(low := part.args[1], scalars.Literal):
            return part
        shifted = part.args[0]
        zero = 0
        if scalars.applies(shifted, "add") and isinstance(shifted.args[1], scalars.Literal):
            zero = shifted.args[1].value
            shifted = shifted.args[0]
        if not scalars.applies(shifted, "shr_round") or not -(1 << 16) < zero <= low.value:
            return part
        return scalars.replace_parts(part, {shifted: scalars.apply(POSITIVE_SHIFT, *shifted.args)})

    return scalars.transform(body, rewrite)
