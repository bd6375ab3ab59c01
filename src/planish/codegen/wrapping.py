"""Indices that wrap around now and then, as those of a ragged reshape do.

Between two wraps, (n + lane) // d is the same in every lane, and (n + lane) % d is contiguous.
"""

from planish.ir import scalars
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, typical
from planish.symbolic import FloorDiv, Max, Min, Mod, Size, linear_in, maximum, minimum, product, symbols_of, terms_of

_RARE = 4  # vectors between wraps, at least


class Unwrapping:
    """Rewrites indices for a vector in which none of them wraps: that is, where no condition is negative."""

    def __init__(self, lane: Axis) -> None:
        self.lane = lane
        self.conditions: dict[Size, None] = {}

    def expression(self, root: Scalar) -> Scalar:
        def unwrap(_: Scalar, part: Scalar) -> Scalar:
            return part.rebuild(part.args, tuple(map(self.size, part.sizes)))

        return scalars.transform(root, unwrap)

    def size(self, size: Size) -> Size:
        if self.lane not in symbols_of(size):
            return size
        return sum(product(map(self._atom, monomial)) * scale for monomial, scale in terms_of(size))

    def _atom(self, atom: Size) -> Size:
        if not isinstance(atom, FloorDiv | Mod | Min | Max) or self.lane not in atom.symbols:
            return atom
        left = self.size(atom.left)
        right = self.size(atom.right)
        if isinstance(atom, Min | Max):
            return minimum(left, right) if isinstance(atom, Min) else maximum(left, right)
        linear = linear_in(left, self.lane)
        last = self.lane.extent - 1
        if not linear or linear[0] != 1 or self.lane in symbols_of(right) or typical(right) < _RARE * typical(last):
            return left // right if isinstance(atom, FloorDiv) else left % right
        start = linear[1]
        self.conditions[right - 1 - start % right - last] = None
        return start // right if isinstance(atom, FloorDiv) else start % right + self.lane
