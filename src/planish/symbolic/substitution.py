"""Putting values in place of symbols."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from planish.symbolic.caching import remembering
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
    sum_of_products,
)
from planish.symbolic.simplify import floor_div, maximum, minimum, modulo

_REBUILD: dict[type, Callable[[Size, Size], Size]] = {FloorDiv: floor_div, Mod: modulo, Min: minimum, Max: maximum}


# The walks below are not nested functions. One that calls itself is a cycle, which only Python's collector frees.


def map_atoms(size: Size, leaf: Callable[[Atom], Size]) -> Size:
    """Rebuilds a size with each symbol and opaque index replaced."""
    return _mapped(size, leaf, None, {})


def _mapped(part: Size, leaf: Callable[[Atom], Size], within: Iterable[Symbol] | None, done: dict[Expr, Size]) -> Size:
    """Given symbols `within`, it skips the parts that hold none of them."""
    if not isinstance(part, Expr) or (within is not None and part.symbols.isdisjoint(within)):
        return part
    if part not in done:
        if isinstance(part, Binary):
            left = _mapped(part.left, leaf, within, done)
            right = _mapped(part.right, leaf, within, done)
            done[part] = part if (left, right) == part.fields else _REBUILD[type(part)](left, right)
        elif isinstance(part, Atom):
            done[part] = leaf(part)
        else:
            terms = [
                (scale, [_mapped(atom, leaf, within, done) for atom in monomial]) for monomial, scale in part.terms
            ]
            done[part] = sum_of_products(terms)
    return done[part]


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

    return _mapped(size, leaf, mapping, {})


def evaluate(size: Size, values: Mapping[Symbol, Any] | Callable[[Atom], Any]) -> Any:
    """The value of a size. Symbols may stand for integers or for NumPy arrays of them."""
    leaf: Callable[[Any], Any] = values if callable(values) else values.__getitem__
    return _value(size, leaf, {})


def _value(size: Size, leaf: Callable[[Atom], Any], done: dict[Atom, Any]) -> Any:
    if not isinstance(size, Expr):
        return size
    total: Any = 0
    for monomial, scale in size.terms:
        term: Any = scale
        for atom in monomial:
            if atom not in done:
                if isinstance(atom, Binary):
                    done[atom] = _apply(type(atom), _value(atom.left, leaf, done), _value(atom.right, leaf, done))
                else:
                    done[atom] = leaf(atom)
            term = term * done[atom]
        total = total + term
    return total


def _apply(kind: type, left: Any, right: Any) -> Any:
    plain = isinstance(left, int) and isinstance(right, int)
    least: Any = min if plain else np.minimum
    most: Any = max if plain else np.maximum
    if kind is FloorDiv:
        return left // most(right, 1)
    if kind is Mod:
        return left % most(right, 1)
    return least(left, right) if kind is Min else most(left, right)


@remembering(1 << 12)
def hint(size: Size) -> int:
    """A typical value. It may steer choices of speed, never of meaning."""
    return evaluate(size, lambda atom: atom.hint if isinstance(atom, Symbol) else 0)
