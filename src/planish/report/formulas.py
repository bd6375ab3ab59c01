"""Sizes as plain data, so that a stored report can be evaluated for any call."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from planish.symbolic import FloorDiv, Max, Min, Mod, Size, Symbol, hint, remembering, terms_of

Formula = Any
"""A number, the name of a symbol, or an operator followed by its operands."""

_MOST_LEAVES = 2000  # shared parts can double a size at every level; a larger one counts at its typical value
_NAMES = {FloorDiv: "//", Mod: "%", Min: "min", Max: "max"}
_OPERATORS: dict[str, Callable[[list[int]], int]] = {
    "+": sum,
    "*": math.prod,
    "min": min,
    "max": max,
    "//": lambda pair: pair[0] // max(pair[1], 1),
    "%": lambda pair: pair[0] % max(pair[1], 1),
}


@remembering(1 << 10)
def formula(size: Size) -> Formula:
    if isinstance(size, int):
        return size
    if isinstance(size, Symbol):
        return size.name
    if isinstance(size, FloorDiv | Mod | Min | Max):
        if size.leaves > _MOST_LEAVES:
            return hint(size)
        return _NAMES[type(size)], formula(size.left), formula(size.right)
    return "+", *(("*", scale, *map(formula, monomial)) for monomial, scale in terms_of(size))


def value_of(formula: Formula, sizes: Mapping[str, int]) -> int:
    """A symbol without a value belongs to a branch that did not run, and counts as 0."""
    if isinstance(formula, int):
        return formula
    if isinstance(formula, str):
        return sizes.get(formula, 0)
    operator, *operands = formula
    return _OPERATORS[operator]([value_of(operand, sizes) for operand in operands])
