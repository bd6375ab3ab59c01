"""Operands staged in shared memory, and their product in the registers of each warp."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from planish.base.dtypes import U32, DType, integer_type
from planish.codegen.builder import Variable
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.scalars import Scalar
from planish.symbolic import Size, ceil_div
from planish.targets.cuda.instructions import BLOCK_ROWS, BLOCK_WORDS, WARP, MatrixInstruction, Places
from planish.targets.gpu.kernel import KernelBuilder, Point
from planish.targets.gpu.tiles import Side, follows_width

_INSTRUCTIONS_DEEP = 2  # between two barriers


def staged_depth(instruction: MatrixInstruction) -> int:
    return _INSTRUCTIONS_DEEP * instruction.depth


class Operand:
    """Rows of words in shared memory, each `staged_depth` elements deep."""

    def __init__(self, k: KernelBuilder, instruction: MatrixInstruction, rows: int) -> None:
        self.k = k
        self.instruction = instruction
        self.rows = rows
        self.words = _INSTRUCTIONS_DEEP * instruction.words
        # An odd number of blocks to a row puts the eight rows of a block in different banks.
        self.pitch = self.words + BLOCK_WORDS
        self.memory = k.shared(U32, rows * self.pitch)

    def fill(self, element: Scalar, at: Point, depth: Side, rows: Side) -> None:
        """Evaluates a flat expression, prologue and all, once for each element. Past either end it is 0."""
        k = self.k
        b = self.k.b
        total = self.rows * self.words
        packed = self.instruction.packed
        follows_depth = not follows_width(element, depth, rows)
        with b.loop(ceil_div(total, k.threads)) as step, b.when(b.holds(total - 1 - step * k.threads - k.thread)):
            number = step * k.threads + k.thread
            fast = self.words if follows_depth else self.rows
            word, row = (number % fast, number // fast) if follows_depth else (number // fast, number % fast)
            values = [b.variable(0, element.dtype) for _ in range(packed)]
            with b.when(b.holds(rows.room(row))):
                place = at | k.locate(rows.start + row, rows.axes)
                for part, value in enumerate(values):
                    deep = word * packed + part
                    with b.when(b.holds(depth.room(deep))):
                        value.set(k.evaluate(element, place | k.locate(depth.start + deep, depth.axes)))
            self.store(row, word, [value.get() for value in values])

    def store(self, row: Size, word: Size, elements: Sequence[Reg]) -> None:
        b = self.k.b
        bits = elements[0].dtype.bits
        if self.instruction.loses_precision:
            parts = [b.pure("tf32", U32, 1, elements[0])]
        else:
            unsigned = integer_type(bits, signed=False)
            parts = [b.cast(b.bitcast(x, unsigned), U32) << n * bits for n, x in enumerate(elements)]
        self.k.store(self.memory, row * self.pitch + word, reduce(Reg.__or__, parts))

    def fragment(self, blocks: Places, row: Size, word: Size) -> list[Reg]:
        """Each eight lanes name the rows of one block, and every lane gets a word of each."""
        k = self.k
        b = self.k.b
        block = b.size(k.thread // BLOCK_ROWS % len(blocks))
        corner = b.constant(0)
        for number, (down, along) in enumerate(blocks):
            corner = b.select(block.equals(number), b.constant(down * self.pitch + along), corner)
        own = b.address(k.pointer(self.memory), corner, U32)
        address = b.address(own, (row + k.thread % BLOCK_ROWS) * self.pitch + word, U32)
        words = b.effect("ldmatrix", address, result=(U32, len(blocks)))
        return [b.part(words, number, 1) for number in range(len(blocks))]


class WarpSums:
    """A tile of results, shared out among a grid of warps, each of which keeps a grid of fragments."""

    def __init__(
        self, k: KernelBuilder, instruction: MatrixInstruction, warps: tuple[int, int], fragments: tuple[int, int]
    ) -> None:
        self.k = k
        self.instruction = instruction
        self.dtype = instruction.accumulator
        own = fragments[0] * instruction.rows, fragments[1] * instruction.columns
        self.height = warps[0] * own[0]
        self.width = warps[1] * own[1]
        warp = k.thread // WARP
        lane = k.thread % WARP
        self.top = warp // warps[1] * own[0]
        self.left = warp % warps[1] * own[1]
        self.first_row = k.b.below(self.top + lane // BLOCK_WORDS, self.height)
        self.first_column = k.b.below(self.left + lane % BLOCK_WORDS * 2, self.width)
        self.corners = range(0, own[0], instruction.rows), range(0, own[1], instruction.columns)
        self.values: dict[tuple[int, int], Variable] = {
            (top + down, left + along): k.b.variable(0, self.dtype)
            for top in self.corners[0]
            for left in self.corners[1]
            for down, along in instruction.sums
        }
        """By row and column, counted from this lane's first."""

    def add_product(self, left: Operand, right: Operand) -> None:
        b = self.k.b
        instruction = self.instruction
        for word in range(0, left.words, instruction.words):
            ys = [right.fragment(instruction.right_blocks, self.left + column, word) for column in self.corners[1]]
            for row in self.corners[0]:
                x = left.fragment(instruction.left_blocks, self.top + row, word)
                for column, y in zip(self.corners[1], ys):
                    sums = [self.values[row + down, column + along] for down, along in instruction.sums]
                    before = [value.get() for value in sums]
                    after = b.effect(
                        "mma",
                        *x,
                        *y,
                        *before,
                        callee=f"llvm.nvvm.mma.{instruction.name}",
                        element=instruction.left,
                        result=(self.dtype, len(sums)),
                    )
                    for number, value in enumerate(sums):
                        value.set(b.part(after, number, 1))

    def update(self, change: Callable[[int, Reg], Reg]) -> None:
        """Replaces each sum by a function of its row and itself."""
        for (row, _), value in self.values.items():
            value.set(change(row, value.get()))

    def results(self, rows: Side, columns: Side) -> Iterator[tuple[Point, Reg]]:
        """Each result inside both sides, with its place.

        They pass through shared memory, so that an epilogue's code appears once and its stores are side by side.
        """
        k = self.k
        b = self.k.b
        pitch = self.width + BLOCK_ROWS
        memory = k.shared(self.dtype, self.height * pitch)
        for (down, along), value in self.values.items():
            k.store(memory, (self.first_row + down) * pitch + self.first_column + along, value.get())
        b.barrier()
        with b.loop(self.height * self.width // k.threads) as step:
            number = step * k.threads + k.thread
            row = number // self.width
            column = number % self.width
            with b.when(b.holds(rows.room(row), columns.room(column))):
                place = k.locate(rows.start + row, rows.axes) | k.locate(columns.start + column, columns.axes)
                yield place, k.load(memory, row * pitch + column)


def narrowest(element: Scalar) -> Scalar:
    """An f32 that was widened from 16 bits, as it was before."""
    is_cast = scalars.applies(element, "cast")
    return element.args[0] if is_cast and _widens_to(element.args[0].dtype, element.dtype) else element


def _widens_to(narrow: DType, wide: DType) -> bool:
    return narrow is not wide and narrow.compute is wide
