"""Winograd's minimal filtering: m outputs of an r-tap filter from m + r - 1 products."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import prod

import numpy as np

from planish.base.dtypes import Array
from planish.codegen.builder import Builder
from planish.ir.kernel import Reg

Matrix = list[list[Fraction]]
_POINTS = [Fraction(n) for n in ("0", "1", "-1", "2", "-2", "1/2", "-1/2")]  # with infinity; more would round badly
MAX_POINTS = len(_POINTS) + 1


@dataclass(frozen=True)
class Filtering:
    """outputs = `finish` @ ((`weigh` @ taps) * (`spread` @ inputs)). F(1, 1) is the direct form."""

    outputs: int = 1
    taps: int = 1

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def spread(self) -> Matrix:
        return _matrices(self.outputs, self.taps)[0]

    @property
    def weigh(self) -> Matrix:
        return _matrices(self.outputs, self.taps)[1]

    @property
    def finish(self) -> Matrix:
        return _matrices(self.outputs, self.taps)[2]

    @property
    def telling_points(self) -> list[int]:
        """As few points as determine the taps. Those at 0 and at infinity hold the first and the last as they are."""
        return [0, self.points - 1, *range(1, self.points - 1)][: self.taps]

    @property
    def unweigh(self) -> Array:
        """taps = `unweigh` @ (`weigh` @ taps)[`telling_points`]"""
        return np.linalg.inv(np.array(self.weigh, np.float64)[self.telling_points])

    def __str__(self) -> str:
        return f"F({self.outputs},{self.taps})"


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients of the product of (x - root), lowest first."""
    found = [Fraction(1)]
    for root in roots:
        found = [higher - root * lower for higher, lower in zip([Fraction(0), *found], [*found, Fraction(0)])]
    return found


@cache
def _matrices(outputs: int, taps: int) -> tuple[Matrix, Matrix, Matrix]:
    """The transpose of polynomial multiplication by evaluation and Lagrange interpolation."""
    points = _POINTS[: outputs + taps - 2]
    others = [[q for q in points if q != p] for p in points]
    spread = [[*_with_roots(rest), Fraction(0)] for rest in others] + [_with_roots(points)]
    weigh = [[p**n / prod(p - q for q in rest) for n in range(taps)] for p, rest in zip(points, others)]
    weigh.append([Fraction(n == taps - 1) for n in range(taps)])
    finish = [[*(p**n for p in points), Fraction(n == outputs - 1)] for n in range(outputs)]
    return spread, weigh, finish


def _weighted_sum(b: Builder, terms: list[tuple[Fraction, Reg]]) -> Reg:
    (scale, total), *rest = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    total = total if scale == 1 else total * float(scale)
    for scale, value in rest:
        total = total + value if scale == 1 else total - value if scale == -1 else b.fma(value, float(scale), total)
    return total


def _mirrors(first: Sequence[Fraction], second: Sequence[Fraction]) -> int:
    """1 or -1 if the second is that times the first with every other sign changed, else 0."""
    return next((s for s in (1, -1) if all(y == s * x * (-1) ** n for n, (x, y) in enumerate(zip(first, second)))), 0)


def spread(b: Builder, filtering: Filtering, inputs: list[Reg]) -> list[Reg]:
    """Opposite points share the sums of their even and of their odd terms."""
    rows = filtering.spread
    found: list[Reg] = []
    while len(found) < len(rows):
        terms = list(zip(rows[len(found)], inputs))
        following = rows[len(found) + 1 : len(found) + 2]
        if following and (sign := _mirrors(rows[len(found)], following[0])):
            even = _weighted_sum(b, terms[::2])
            odd = _weighted_sum(b, terms[1::2])
            found += [even + odd, even - odd if sign == 1 else odd - even]
        else:
            found.append(_weighted_sum(b, terms))
    return found


def finish(b: Builder, filtering: Filtering, products: list[Reg]) -> list[Reg]:
    columns = list(zip(*filtering.finish))
    terms: list[tuple[Sequence[Fraction], tuple[Reg, Reg]]] = []  # with what the even outputs take, and the odd
    while products:
        paired = len(columns) > 2 and _mirrors(columns[0], columns[1]) == 1
        terms.append(
            (columns[0], (products[0] + products[1], products[0] - products[1]) if paired else (products[0],) * 2)
        )
        columns = columns[1 + paired :]
        products = products[1 + paired :]
    return [
        _weighted_sum(b, [(column[n], values[n % 2]) for column, values in terms]) for n in range(filtering.outputs)
    ]
