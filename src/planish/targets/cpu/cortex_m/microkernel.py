"""The routine that multiplies rows by packed columns, with every size a constant."""

from collections.abc import Callable
from dataclasses import dataclass

from planish.base.digests import digest
from planish.codegen.builder import Builder
from planish.ir.kernel import POINTER, Function, Reg
from planish.symbolic import Size
from planish.targets.cpu.cortex_m.instructions import InnerProduct


@dataclass(frozen=True)
class Tile:
    """The sums that are in registers at once."""

    dot: InnerProduct
    rows: int
    columns: int
    steps: int

    @classmethod
    def choose(cls, dot: InnerProduct, rows: int, columns: int, depth: int) -> "Tile":
        tiles = [cls(dot, *shape, steps=-(-depth // dot.terms)) for shape in dot.tiles]
        return min(tiles, key=lambda tile: tile.cost(rows) * -(-columns // tile.columns))

    @property
    def registers(self) -> int:
        """Of sums, for one row."""
        return self.columns // self.dot.lanes

    @property
    def holds_weights(self) -> bool:
        return self.steps * self.columns <= self.dot.held

    def cost(self, rows: int) -> int:
        """About how many instructions one panel of columns takes."""
        tiles = -(-rows // self.rows)
        weight_loads = self.registers * (1 if self.holds_weights else tiles)
        return self.steps * (rows * (self.registers + 1) + weight_loads) + 4 * tiles


@dataclass(frozen=True)
class Microkernel:
    """function(left, right, sums). `right` is [panel][step][column][term], and `sums` is [row][column]."""

    tile: Tile
    rows: int
    pitch: int
    """From one row of `left` to the next, in elements."""
    is_aligned: bool
    """Whether each of those rows starts at a whole word."""
    panels: int

    def call(self, b: Builder, left: Reg, right: Reg, sums: Reg) -> None:
        name = f"planish_{self.tile.dot.name}_{digest([repr(self).encode()])[:12]}"
        b.call(b.routine(name, lambda: self._build(name)), left, right, sums)

    def _build(self, name: str) -> Function:
        b = Builder(name, [POINTER] * 3)
        tile = self.tile
        dot = tile.dot
        width = self.panels * tile.columns
        step_elements = tile.columns * dot.terms
        left, right, sums = b.parameters
        with b.loop(self.panels) as panel:
            weights = b.address(right, panel * tile.steps * step_elements, dot.right)
            held = [dot.load_right(b, weights, n * step_elements, tile.columns) for n in self._held_steps()]

            def multiply(first: Size, rows: int) -> None:
                totals = self._sum(b, b.address(left, first * self.pitch, dot.left), rows, weights, held)
                out = b.address(sums, first * width + panel * tile.columns, dot.total)
                for number, total in enumerate(totals):
                    row, register = divmod(number, tile.registers)
                    b.store(out, row * width + register * dot.lanes, total)

            in_blocks(b, self.rows, tile.rows, multiply)
        return b.function

    def _held_steps(self) -> range:
        return range(self.tile.steps if self.tile.holds_weights else 0)

    def _sum(self, b: Builder, left: Reg, rows: int, right: Reg, held: list[list[Reg]]) -> list[Reg]:
        tile = self.tile
        dot = tile.dot
        step_elements = tile.columns * dot.terms
        totals = [b.variable(0, dot.total, dot.lanes) for _ in range(rows * tile.registers)]
        is_widened = dot.partial is not dot.total

        def add_steps(first: Size, count: int) -> None:
            rows_at = b.address(left, first * dot.terms, dot.left)
            weights_at = b.address(right, first * step_elements, dot.right)
            sums = [b.constant(0, dot.partial) if is_widened else total.get() for total in totals]
            for step in range(count):
                weights = held[step] if held else dot.load_right(b, weights_at, step * step_elements, tile.columns)
                for row in range(rows):
                    x = dot.load_left(b, rows_at, row * self.pitch + step * dot.terms, is_aligned=self.is_aligned)
                    for number, w in enumerate(weights, row * tile.registers):
                        sums[number] = dot.emit(b, sums[number], x, w)
            for total, found in zip(totals, sums):
                total.set(total.get() + b.cast(found, dot.total) if is_widened else found)

        most = dot.most_unrolled
        unrolled = next((n for n in range(most, most // 2, -1) if tile.steps % n == 0), most)
        in_blocks(b, tile.steps, unrolled, add_steps)
        return [total.get() for total in totals]


def in_blocks(
    b: Builder, extent: int, block: int, emit: Callable[[Size, int], None], *, hoist_loads: bool = False
) -> None:
    """Calls `emit(first, count)` in a loop over the whole blocks, and once more for what is left."""
    whole, rest = divmod(extent, block)
    if whole:
        with b.loop(whole, hoist_loads=hoist_loads) as number:
            emit(number * block, block)
    if rest:
        with b.loop(1, hoist_loads=hoist_loads):
            emit(whole * block, rest)
