"""Writes sizes as the table that a command graph holds, and that is evaluated at each call."""

from functools import partial, reduce

from planish.ir.graph import SEED
from planish.symbolic import FloorDiv, Max, Min, Mod, Size, Symbol, terms_of
from planish.symbolic.polynomial import Binary
from planish.targets.gpu.commands import SEED_NAME

_OPERATORS = {FloorDiv: "//", Mod: "%", Min: "min", Max: "max"}


class SizeTable:
    """A row is a number, a symbol, or an operator with the numbers of two earlier rows."""

    def __init__(self) -> None:
        self._rows: dict[tuple[object, ...], int] = {}
        self._numbers: dict[Size, int] = {}

    def rows(self) -> list[list]:
        return [list(row) for row in self._rows]

    def add(self, size: Size) -> int:
        """The number of the row that computes a size."""
        if size not in self._numbers:
            self._numbers[size] = self._add_new(size)
        return self._numbers[size]

    def _add_new(self, size: Size) -> int:
        if isinstance(size, int):
            return self._row("number", int(size))
        if isinstance(size, Symbol):
            return self._row("symbol", symbol_name(size))
        if isinstance(size, Binary):
            return self._row(_OPERATORS[type(size)], self.add(size.left), self.add(size.right))
        terms = []
        for monomial, coefficient in terms_of(size):
            factors: list[Size] = list(monomial)
            if coefficient != 1 or not monomial:
                factors.append(coefficient)
            terms.append(reduce(partial(self._row, "*"), map(self.add, factors)))
        return reduce(partial(self._row, "+"), terms)

    def _row(self, *row: object) -> int:
        return self._rows.setdefault(row, len(self._rows))


def symbol_name(symbol: Symbol) -> str:
    return SEED_NAME if symbol is SEED else symbol.name
