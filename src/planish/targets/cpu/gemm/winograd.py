"""Winograd's transforms of a task's box: from positions to one plane for each point, and back."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from planish.base.dtypes import DType
from planish.codegen import winograd
from planish.ir.kernel import Reg
from planish.ir.tensors import Tensor
from planish.ir.types import flatten
from planish.symbolic import Size, ceil_div, product
from planish.targets.cpu.gemm.tiling import Dimension, Tiling
from planish.targets.cpu.kernel import KernelBuilder, derived

Place = tuple[int, ...]


@dataclass(frozen=True)
class Grid:
    """Scratch memory that holds a run of channels at each position of a box, in one or more planes."""

    tensor: Tensor
    shape: Sequence[Size]
    pitch: Size
    plane: Size = 0

    @classmethod
    def allocate(cls, k: KernelBuilder, dtype: DType, shape: Sequence[Size], pitch: Size, planes: int = 1) -> "Grid":
        elements = derived(derived(product(shape)) * pitch)
        # Planes are visited side by side, so they must not share the cache's sets.
        plane = elements if planes == 1 else derived((ceil_div(elements, 32) * 2 + 1) * 16)
        return cls(k.scratch(dtype, planes * plane), shape, derived(pitch), plane)

    def offset(self, position: Sequence[Size]) -> Size:
        return flatten(position, self.shape) * self.pitch


@dataclass(frozen=True)
class _Tile:
    """One vector of channels of one Winograd tile."""

    tiling: Tiling
    number: list[Size]
    first: list[Size]  # position
    channel: Size

    def at_position(self, grid: Grid, place: Place) -> tuple[Reg, Size]:
        steps = [i * d.window.dilation for i, d in zip(place, self.tiling.dimensions)]
        return self._address(grid, self.first), grid.offset(steps)

    def at_point(self, grid: Grid, place: Place) -> tuple[Reg, Size]:
        return self._address(grid, self.number), flatten(place, self._points()) * grid.plane

    def _address(self, grid: Grid, position: list[Size]) -> Reg:
        k = self.tiling.k
        return k.b.address(k.pointer(grid.tensor), grid.offset(position) + self.channel, grid.tensor.type.dtype)

    def _points(self) -> list[int]:
        return [d.filtering.points for d in self.tiling.dimensions]

    def transform(
        self, grid: Grid, locate: Callable[[Grid, Place], tuple[Reg, Size]], apply: Callable[..., list[Reg]]
    ) -> dict[Place, Reg]:
        """Loads the tile from where `locate` says, and applies a one-dimensional transform along each axis in turn."""
        b = self.tiling.k.b
        points = self._points()
        lanes = self.tiling.tile.lanes
        places = itertools.product(*map(range, points))
        values = {place: b.load(*locate(grid, place), grid.tensor.type.dtype, lanes) for place in places}
        for n, d in enumerate(self.tiling.dimensions):
            if d.is_transformed:
                lines = values
                values = {}
                for start in (place for place in lines if place[n] == 0):
                    before = start[:n]
                    after = start[n + 1 :]
                    line = apply(b, d.filtering, [lines[*before, i, *after] for i in range(points[n])])
                    values |= {(*before, i, *after): value for i, value in enumerate(line)}
        return values


@contextmanager
def _each_tile(tiling: Tiling, size: Callable[[Dimension, Size], Size]) -> Iterator[tuple[list[Size], list[Size]]]:
    """Loops over the tiles of a box. Gives a tile's number, and its first position, along each axis."""
    b = tiling.k.b
    number = []
    first = []
    with ExitStack() as stack:
        for d, span in zip(tiling.dimensions, tiling.spans):
            phases = d.window.dilation if d.is_transformed else 1
            group = stack.enter_context(b.loop(size(d, span.count) // phases))
            phase = stack.enter_context(b.loop(phases))
            number.append(group * phases + phase)
            first.append(group * d.unit + phase)
        yield number, first


@contextmanager
def _each_vector(tiling: Tiling, size: Callable[[Dimension, Size], Size], channels: Size) -> Iterator[_Tile]:
    lanes = tiling.tile.lanes
    with _each_tile(tiling, size) as (number, first), tiling.k.b.loop(ceil_div(channels, lanes)) as vector:
        yield _Tile(tiling, number, first, vector * lanes)


def spread(tiling: Tiling, positions: Grid, planes: Grid) -> None:
    """The input transform."""
    with _each_vector(tiling, Dimension.operands, tiling.depth) as tile:
        for place, value in tile.transform(positions, tile.at_position, winograd.spread).items():
            tiling.k.b.store(*tile.at_point(planes, place), value)


def finish(tiling: Tiling, planes: Grid, positions: Grid) -> None:
    """The output transform."""
    with _each_vector(tiling, Dimension.products, tiling.chunk.count) as tile:
        for place, value in tile.transform(planes, tile.at_point, winograd.finish).items():
            tiling.k.b.store(*tile.at_position(positions, place), value)
