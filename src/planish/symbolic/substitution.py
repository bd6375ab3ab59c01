"""Putting values in place of symbols."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from planish.symbolic.polynomial import (
    Atom,
    Binary,
    Expr,
    FloorDiv,
    Max,
    Min,
    Mod,
    Opaque,
    Size,
    Symbol,
    product,
    sum_of,
)
from planish.symbolic.simplify import floor_div, maximum, minimum, modulo

_REBUILD: dict[type, Callable[[Size, Size], Size]] = {FloorDiv: floor_div, Mod: modulo, Min: minimum, Max: maximum}


def map_atoms(size: Size, leaf: Callable[[Atom], Size], affected: Callable[[Expr], bool] = lambda _: True) -> Size:
    """Rebuilds a size with each symbol and opaque index replaced, skipping the parts that are not `affected`."""
    done: dict[Expr, Size] = {}

    def visit(part: Size) -> Size:
        if not isinstance(part, Expr) or not affected(part):
            return part
        if part not in done:
            if isinstance(part, Binary):
                left = visit(part.left)
                right = visit(part.right)
                done[part] = part if (left, right) == part.fields else _REBUILD[type(part)](left, right)
            elif isinstance(part, Atom):
                done[part] = leaf(part)
            else:
                done[part] = sum_of(product(map(visit, monomial)) * scale for monomial, scale in part.terms)
        return done[part]

    return visit(size)


def substitute(size: Size, mapping: Mapping[Symbol, Size]) -> Size:
    """The size with these symbols replaced, in normal form again."""
    if not isinstance(size, Expr) or size.symbols.isdisjoint(mapping):
        return size
    if isinstance(size, Symbol):
        return mapping[size]

    def leaf(atom: Atom) -> Size:
        if isinstance(atom, Opaque):
            return Opaque(atom.payload.substitute(mapping), substitute(atom.extent, mapping))
        assert isinstance(atom, Symbol)
        return mapping[atom]

    return map_atoms(size, leaf, lambda part: not part.symbols.isdisjoint(mapping))


def evaluate(size: Size, values: Mapping[Symbol, Any] | Callable[[Atom], Any]) -> Any:
    """The value of a size. Symbols may stand for integers or for NumPy arrays of them."""
    leaf: Callable[[Any], Any] = values if callable(values) else values.__getitem__
    done: dict[Expr, Any] = {}

    def visit(part: Size) -> Any:
        if not isinstance(part, Expr):
            return part
        if part not in done:
            if isinstance(part, Binary):
                done[part] = _apply(type(part), visit(part.left), visit(part.right))
            elif isinstance(part, Atom):
                done[part] = leaf(part)
            else:
                done[part] = sum(product(map(visit, monomial)) * scale for monomial, scale in part.terms)
        return done[part]

    return visit(size)


def _apply(kind: type, left: Any, right: Any) -> Any:
    plain = isinstance(left, int) and isinstance(right, int)
    least: Any = min if plain else np.minimum
    most: Any = max if plain else np.maximum
    if kind is FloorDiv:
        return left // most(right, 1)
    if kind is Mod:
        return left % most(right, 1)
    return least(left, right) if kind is Min else most(left, right)


@lru_cache(maxsize=1 << 12)
def hint(size: Size) -> int:
    """A typical value. It may steer choices of speed, never of meaning."""
    return evaluate(size, lambda atom: atom.hint if isinstance(atom, Symbol) else 0)
