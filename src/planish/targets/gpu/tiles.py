"""The product of two tiles in workgroup memory, summed in registers: the heart of contractions and attention."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from planish.base.dtypes import DType
from planish.codegen.builder import Variable
from planish.fusion.layout import typical_stride
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, volume
from planish.symbolic import Size, ceil_div, minimum
from planish.targets.gpu.kernel import KernelBuilder, Point

Reader = Callable[[Size, Size], Reg]
"""Gives an operand at a depth, and at a row or a column."""


@dataclass(frozen=True, eq=False)
class Side:
    """`count` positions from `start`, in the row-major order of `axes`. They may reach past the end."""

    axes: Sequence[Axis]
    start: Size
    count: int

    def room(self, offset: Size) -> Size:
        """Not negative where this offset is inside the axes."""
        return 0 if volume(self.axes) % self.count == 0 else volume(self.axes) - 1 - self.start - offset


@dataclass(frozen=True)
class Tile:
    memory: Tensor
    pitch: int
    """Elements from one depth to the next."""


def tile_reader(k: KernelBuilder, tile: Tile, start: Size = 0) -> Reader:
    return lambda deep, wide: k.load(tile.memory, (start + deep) * tile.pitch + wide)


def direct_reader(k: KernelBuilder, element: Scalar, at: Point, depth: Side, width: Side) -> Reader:
    """For an operand that no two threads share. Past the width it repeats the last element, whose sums are dropped."""

    def place(side: Side, offset: Size) -> Point:
        position = side.start + offset
        return k.locate(position if side.room(offset) == 0 else minimum(position, volume(side.axes) - 1), side.axes)

    def read(deep: Size, wide: Size) -> Reg:
        value = k.evaluate(element, at | place(depth, deep) | place(width, wide))
        return value if depth.room(deep) == 0 else k.b.select(k.b.holds(depth.room(deep)), value, 0)

    return read


def follows_width(element: Scalar, depth: Side, width: Side) -> bool:
    return _stride(element, width) <= _stride(element, depth)


def new_tile(k: KernelBuilder, dtype: DType, depth: int, width: int) -> Tile:
    # An odd pitch spreads the stores of threads that follow the depth over the memory's banks.
    return Tile(k.shared(dtype, depth * (width + 1)), width + 1)


def fill_tile(k: KernelBuilder, tile: Tile, element: Scalar, at: Point, depth: Side, width: Side) -> None:
    """Evaluates a flat expression, prologue and all, once for each element. Past either end the tile holds 0."""
    b = k.b
    dtype = tile.memory.type.dtype
    total = depth.count * width.count
    follows_depth = not follows_width(element, depth, width)
    fast = depth.count if follows_depth else width.count
    with b.loop(ceil_div(total, k.threads)) as step, b.when(b.holds(total - 1 - step * k.threads - k.thread)):
        number = step * k.threads + k.thread
        deep, wide = (number % fast, number // fast) if follows_depth else (number // fast, number % fast)
        value = b.variable(0, dtype)
        with b.when(b.holds(depth.room(deep), width.room(wide))):
            place = k.locate(depth.start + deep, depth.axes) | k.locate(width.start + wide, width.axes)
            value.set(k.evaluate(scalars.cast(element, dtype), at | place))
        k.store(tile.memory, deep * tile.pitch + wide, value.get())


def _stride(element: Scalar, side: Side) -> float:
    steps = [typical_stride(load.sizes[0], a) for load in scalars.loads_in(element)[:1] for a in side.axes[-1:]]
    return min(filter(None, steps), default=float("inf"))


class Sums:
    """A tile of results. Each thread has every `threads[0]`-th row and every `threads[1]`-th column of it."""

    def __init__(self, k: KernelBuilder, dtype: DType, threads: tuple[int, int], registers: tuple[int, int]) -> None:
        self.k = k
        self.dtype = dtype
        self.threads = threads
        self.registers = registers
        self.first_row = k.b.below(k.thread // threads[1], threads[0])
        self.first_column = k.b.below(k.thread % threads[1], threads[1])
        self.rows = [self.first_row + i * threads[0] for i in range(registers[0])]
        self.columns = [self.first_column + j * threads[1] for j in range(registers[1])]
        self.values: list[list[Variable]] = [[k.b.variable(0, dtype) for _ in self.columns] for _ in self.rows]

    def add_product(self, left: Reader, right: Reader, depth: int) -> None:
        b = self.k.b
        unrolled = math.gcd(depth, self.k.device.unrolled)
        with b.loop(depth // unrolled) as step:
            sums = [[value.get() for value in row] for row in self.values]
            for deep in (step * unrolled + n for n in range(unrolled)):
                ys = [right(deep, column) for column in self.columns]
                for row, totals in zip(self.rows, sums):
                    x = left(deep, row)
                    totals[:] = [b.fma(x, y, t) if self.dtype.is_float else x * y + t for y, t in zip(ys, totals)]
            for variables, totals in zip(self.values, sums):
                for variable, total in zip(variables, totals):
                    variable.set(total)

    def results(self, rows: Side, columns: Side) -> Iterator[tuple[Point, Reg]]:
        """Each result that lies inside both sides, with its place. This uses the sums up.

        The rows move up through the first one's registers, so that the code of an epilogue appears once a column.
        """
        k = self.k
        b = self.k.b
        with b.loop(self.registers[0]) as step:
            row = self.first_row + step * self.threads[0]
            with b.when(b.holds(rows.room(row))):
                at = k.locate(rows.start + row, rows.axes)
                for column, value in zip(self.columns, self.values[0]):
                    with b.when(b.holds(columns.room(column))):
                        yield at | k.locate(columns.start + column, columns.axes), value.get()
            for upper, lower in zip(self.values, self.values[1:]):
                for target, source in zip(upper, lower):
                    target.set(source.get())

    def update(self, change: Callable[[int, Reg], Reg]) -> None:
        """Replaces each sum by a function of its row's number and itself."""
        for number, row in enumerate(self.values):
            for value in row:
                value.set(change(number, value.get()))
