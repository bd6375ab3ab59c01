"""The systolic GEMM template: loads on the west edge, weights held in tiles that multiply and add, stores on the south.

Inputs move east and sums south, one of each a cycle. Larger matrices are cut into blocks of weights, a launch for each.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from math import ceil, prod
from typing import Any, NamedTuple

from planish.ir.imperative.nests import SumOfProducts
from planish.ir.imperative.routines import Buffer
from planish.ir.imperative.tasks import Strided
from planish.targets.cgra.hardware.architecture import Architecture, Place
from planish.targets.cgra.mapping.placed import PlacedKernel
from planish.targets.cgra.mapping.tile_array import Array, Element, TileArray

_LONGEST_SIDE = 16


@dataclass(frozen=True)
class _Grid:
    """`origin` is the unused corner. With `feeds`, a row of loads in the north gives the sums their start."""

    origin: Place
    width: int
    height: int
    feeds: bool
    hop: int  # the latency of its slowest link

    def tile(self, x: int, y: int) -> Place:
        return self.origin[0] + x, self.origin[1] + y


class _Blocks(NamedTuple):
    """A run of blocks of one size, along the columns or the depth of the weights."""

    start: int
    number: int
    size: int


def _fits(array: Architecture, grid: _Grid, is_float: bool) -> int | None:
    """The slowest link that the grid needs, if it has all its units and links."""
    multiply = {"fmul_fadd", "fmul"} if is_float else {"mul", "add"}
    store = {"mem_indexed"} if grid.feeds else {"mem_indexed", "fadd" if is_float else "add"}
    columns = range(1, grid.width + 1)
    rows = range(1, grid.height + 1)
    top = grid.height + 1 if grid.feeds else grid.height
    needs = {(x, y): multiply for x in columns for y in rows}
    needs |= {(0, y): {"mem_indexed"} for y in rows}
    needs |= {(x, 0): store for x in columns}
    if grid.feeds:
        needs |= {(x, top): {"mem_indexed"} for x in columns}
    for at, units in needs.items():
        tile = array.tiles.get(grid.tile(*at))
        if tile is None or not units <= tile.units or (units is multiply and not tile.registers):
            return None
    links = [((x - 1, y), (x, y)) for x in columns for y in rows]
    links += [((x, y + 1), (x, y)) for x in columns for y in range(top)]
    latencies = [array.links.get((grid.tile(*a), grid.tile(*b)), 0) for a, b in links]
    return max(latencies) if all(latencies) else None


class _Gemm:
    """The loops of a product, by role. `a` streams through the array, and `b` is held."""

    def __init__(self, operands: SumOfProducts) -> None:
        self.operands = operands
        self.extents = operands.c.shape
        (self.depth,) = operands.axes(a=True, b=True, c=False)
        self.rows = operands.axes(a=True, b=False, c=True)
        columns = sorted(operands.axes(a=False, b=True, c=True), key=lambda d: self.extents[d])
        self.column = columns[-1] if columns else None
        self.batch = operands.axes(a=True, b=True, c=True) + columns[:-1]
        self.n = 1 if self.column is None else self.extents[self.column]
        self.k = self.extents[self.depth]

    def grids(self, array: Architecture) -> list[tuple[int, _Grid]]:
        """With the cycles that each would take. Floats must be summed in order, so only the north may resume a sum."""
        found = []
        is_float = self.operands.c.buffer.dtype.is_float
        passes = prod(self.extents[d] for d in self.batch)
        streamed = prod(self.extents[d] for d in self.rows)
        for origin, feeds in product(product(range(array.columns), range(array.rows)), (False, True)):
            for width in range(1, min(self.n, _LONGEST_SIDE) + 1):
                for height in range(1, min(self.k, _LONGEST_SIDE) + 1):
                    hop = _fits(array, _Grid(origin, width, height, feeds, 1), is_float)
                    if hop is None and not feeds:
                        break
                    is_one_pass = height == self.k and self.operands.overwrites
                    if hop and (feeds or not is_float or height == 1 or is_one_pass):
                        preloading = ceil(width * height / len(array.memory_tiles))
                        launches = passes * ceil(self.n / width) * ceil(self.k / height)
                        cycles = launches * (preloading + streamed + hop * (width + height))
                        found.append((cycles, _Grid(origin, width, height, feeds, hop)))
        return found

    def kernels(self, grid: _Grid) -> list[PlacedKernel]:
        """Blocks of one size, and with the same start for their sums, share a configuration."""
        first = grid.height if self.operands.overwrites else 0
        kernels = []
        for columns in _blocks(0, self.n, grid.width):
            if first:
                kernels.append(self._kernel(grid, columns, _Blocks(0, 1, first), overwrites=True))
            for depths in _blocks(first, self.k, grid.height):
                kernels.append(self._kernel(grid, columns, depths, overwrites=False))
        return kernels

    def _kernel(self, grid: _Grid, columns: _Blocks, depths: _Blocks, *, overwrites: bool) -> PlacedKernel:
        array = TileArray("gemm", template="gemm")
        operands = self.operands
        width = columns.size
        height = depths.size
        index: dict[int | None, Any] = {d: array.loop(self.extents[d], launch=True) for d in self.batch}
        n = columns.start + width * array.loop(columns.number, launch=True)
        k = depths.start + height * array.loop(depths.number, launch=True)
        index |= {d: array.loop(self.extents[d]) for d in self.rows}
        array.inputs = {x.buffer.name: x.buffer for x in (operands.a, operands.b, operands.c)}

        def element(view: Strided, x: int, y: int) -> Element:
            at = index | {self.column: n + x - 1, self.depth: k + height - y}
            flat = Array(Buffer(view.buffer.name, view.buffer.dtype, (view.buffer.size,)))
            return flat[view.offset + sum(stride * at[d] for d, stride in enumerate(view.strides))]

        def at(x: int, y: int) -> dict[str, Any]:
            return {"tile": grid.tile(x, y), "time": (grid.height - y + x) * grid.hop}

        is_float = operands.c.buffer.dtype.is_float
        inputs = {y: array.load(element(operands.a, 1, y), **at(0, y)) for y in range(height, 0, -1)}
        for x in range(1, width + 1):
            result = element(operands.c, x, 1)
            total: Any = None
            if overwrites:
                total = 0
            elif grid.feeds:
                total = array.load(result, **at(x, grid.height + 1))
            for y, streamed in inputs.items():
                factors = streamed, array.hold(element(operands.b, x, y))
                if total is None:
                    total = array.op("FMUL" if is_float else "MUL", *factors, **at(x, y))
                else:
                    total = array.op("FMUL_FADD" if is_float else "MUL_ADD", *factors, total, **at(x, y))
            array.store(result, total, add=not (overwrites or grid.feeds), **at(x, 0))
        start = min(time for _, time in array.kernel.placement)
        array.kernel.placement = [(place, time - start) for place, time in array.kernel.placement]
        return array.kernel


def _blocks(start: int, stop: int, size: int) -> list[_Blocks]:
    """Cuts a range into whole blocks, and a smaller one for the rest."""
    whole, rest = divmod(stop - start, size)
    runs = [_Blocks(start, whole, size), _Blocks(stop - rest, 1, rest)]
    return [run for run in runs if run.number and run.size]


def systolic_gemm(operands: SumOfProducts, architecture: Architecture) -> list[PlacedKernel] | None:
    """None if the array has no room for even one column of the template."""
    options = []
    for gemm in (_Gemm(operands), _Gemm(operands.swapped())):
        options += [(cycles, grid, gemm) for cycles, grid in gemm.grids(architecture)]
    if not options:
        return None
    _, grid, gemm = min(options, key=lambda option: option[0])
    return gemm.kernels(grid)
