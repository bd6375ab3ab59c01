"""Winograd's inner product: two terms of a sum for one multiplication and two additions.

    a0 * b0 + a1 * b1  =  (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1

The last two products belong to one row and to one column, so they are summed apart, once. A processor whose adders
stand idle beside its multipliers then takes 16 terms in the time of 11. The identity is accurate only where both
operands have the same magnitude, so each is first *balanced*: scaled by powers of two, which is exact.
"""

from dataclasses import dataclass

from planish.base.dtypes import F32
from planish.ir.loops import Contraction
from planish.ir.types import typical, volume
from planish.lower.canonical import is_coarse
from planish.symbolic import interval
from planish.targets.cpu.microkernel import Dot, Microkernel
from planish.targets.cpu.processor import Processor
from planish.targets.cpu.strategy import has_constant_right

SEGMENT = 16
"""Neighbouring terms of a sum. A single one follows each pair, which keeps the multipliers as busy as the adders."""
PAIRS = {0: 1, 3: -1, 6: 1, 9: -1, 12: 1}
"""The first term of each, and the sign of a0 * a1 and b0 * b1 in it. Signs alternate, so a mean does not pile up."""
TILE = Microkernel(Dot(F32, F32, F32), lanes=SEGMENT, vectors=2, rows=8)

NOTE = "Winograd's inner product", "this processor adds beside its multiplications, so a third of those can go"

# A pair rounds in proportion to its inputs, even to one that a direct sum would all but ignore. That matters only if
# all of a row's large inputs meet small weights. So a row must have more large inputs than a column has tiny weights.
FEWEST_LARGE = 9
"""Counted as the square of the sum of a row's magnitudes, over the sum of its squares."""
ROWS_FOR_EACH_ODD = 8  # with fewer, mending the odd ones costs more than pairing gains

# What is kept for each block of each panel, as rows as wide as the panel.
COLUMN_SUMS, COLUMN_SCALES, IS_DENSE, HEADER_ROWS = range(4)

_MOST_SEGMENTS = 24
_FEWEST_ROWS, _FEWEST_TERMS, _FEWEST_COLUMNS = 8, 96, 64


@dataclass(frozen=True)
class Blocks:
    """Cuts a sum into parts that are balanced each on its own."""

    segments: int

    @property
    def count(self) -> int:
        return -(-self.segments // _MOST_SEGMENTS)

    @property
    def length(self) -> int:
        """The segments of each but the last."""
        return -(-self.segments // self.count)


def most_small(terms: int) -> dict[float, int]:
    """How many weights a *dense* column may have below each of these shares of their root mean square."""
    return {1 / 64: terms // 4, 1 / 1024: FEWEST_LARGE // 2}


def are_allowed(cpu: Processor, precision: str) -> bool:
    return cpu.has_idle_adders and precision != "strict"


def gains_by_pairs(core: Contraction, cpu: Processor, precision: str, terms: int) -> bool:
    """`terms` is the length of each sum that a microkernel takes."""
    if not are_allowed(cpu, precision) or core.accumulator is not F32 or not has_constant_right(core):
        return False
    return (
        not is_coarse(core.right.tag)
        and volume(core.depth) % SEGMENT == 0
        and terms >= _FEWEST_TERMS
        and typical(volume(core.columns)) >= _FEWEST_COLUMNS
        and interval(volume(core.rows))[1] >= _FEWEST_ROWS
    )
