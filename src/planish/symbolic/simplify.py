"""Division, remainder, minimum and maximum in normal form.

A divisor must be positive wherever the result is used. Generated code divides by max(divisor, 1), so it never traps.
"""

from collections.abc import Iterable
from functools import reduce
from math import gcd

from planish.symbolic.bounds import interval, proves_at_most, proves_nonnegative
from planish.symbolic.caching import remembering
from planish.symbolic.polynomial import (
    Expr,
    FloorDiv,
    Max,
    Min,
    Mod,
    Monomial,
    Size,
    atoms_of,
    from_terms,
    split_on,
    terms_of,
)


def floor_div(numerator: Size, divisor: Size) -> Size:
    return _divmod(numerator, divisor)[0]


def modulo(numerator: Size, divisor: Size) -> Size:
    return _divmod(numerator, divisor)[1]


Expr.divide = floor_div
Expr.remainder = modulo


def ceil_div(numerator: Size, divisor: Size) -> Size:
    return floor_div(numerator + divisor - 1, divisor)


def round_up(size: Size, multiple: Size) -> Size:
    return ceil_div(size, multiple) * multiple


def _within(size: Size, limit: Size) -> bool:
    return proves_nonnegative(size) and proves_at_most(size, limit - 1)


@remembering(1 << 14)
def _divmod(numerator: Size, divisor: Size) -> tuple[Size, Size]:
    if isinstance(divisor, Expr):
        return _divmod_by_polynomial(numerator, divisor)
    divisor = max(divisor, 1)
    if not isinstance(numerator, Expr):
        return divmod(numerator, divisor)
    whole, rest = _split_multiples(numerator, divisor)
    quotient, remainder = _divmod_reduced(rest, divisor)
    return whole + quotient, remainder


def _split_multiples(size: Size, factor: int) -> tuple[Size, Size]:
    """(a, b) such that size = a * factor + b, where a takes every term that the factor divides."""
    whole: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in terms_of(size):
        if not monomial:
            whole[()], rest[()] = divmod(coefficient, factor)
        elif coefficient % factor == 0:
            whole[monomial] = coefficient // factor
        else:
            rest[monomial] = coefficient
    return from_terms(whole), from_terms(rest)


def _divmod_reduced(size: Size, divisor: int) -> tuple[Size, Size]:
    low, high = interval(size)
    if isinstance(low, int) and isinstance(high, int) and low // divisor == high // divisor:
        return low // divisor, size - low // divisor * divisor
    # (g*u + v) // (g*k) = u // k, where 0 <= v < g.
    for factor in sorted({gcd(c, divisor) for monomial, c in terms_of(size) if monomial} - {1}, reverse=True):
        coarse, fine = _split_multiples(size, factor)
        if _within(fine, factor):
            quotient, remainder = _divmod(coarse, divisor // factor)
            return quotient, remainder * factor + fine
    # A skew: ((n - 1) * i + j) // n = i, where 0 <= j - i < n.
    nearest = from_terms({monomial: (c + divisor // 2) // divisor for monomial, c in terms_of(size) if monomial})
    for whole in (nearest, nearest - 1) if nearest != 0 else ():
        if _within(size - whole * divisor, divisor):
            return whole, size - whole * divisor
    if isinstance(size, Mod) and isinstance(size.right, int) and size.right % divisor == 0:
        quotient, remainder = _divmod(size.left, divisor)
        return modulo(quotient, size.right // divisor), remainder
    for atom in atoms_of(size):
        slope, rest = split_on(size, atom)
        if isinstance(atom, FloorDiv) and slope == 1 and (rest == 0 or isinstance(atom.right, int)):
            return floor_div(atom.left + rest * atom.right, atom.right * divisor), Mod(size, divisor)
    return FloorDiv(size, divisor), Mod(size, divisor)


def _divmod_by_polynomial(numerator: Size, divisor: Expr) -> tuple[Size, Size]:
    quotient, rest = _long_division(numerator, divisor)
    if rest == 0:
        return quotient, 0
    for shift in (0, -1):
        if _within(rest - shift * divisor, divisor):
            return quotient + shift, rest - shift * divisor
    if len(divisor.terms) > 1:
        quotient = 0
        rest = numerator
    if isinstance(rest, FloorDiv):
        return quotient + floor_div(rest.left, rest.right * divisor), Mod(rest, divisor)
    return quotient + FloorDiv(rest, divisor), Mod(rest, divisor)


def _long_division(numerator: Size, divisor: Expr) -> tuple[Size, Size]:
    leading, scale = divisor.terms[0]
    quotient: Size = 0
    while True:
        for monomial, coefficient in terms_of(numerator):
            if coefficient % scale == 0 and all(monomial.count(atom) >= leading.count(atom) for atom in leading):
                left = list(monomial)
                for atom in leading:
                    left.remove(atom)
                step = from_terms({tuple(left): coefficient // scale})
                quotient = quotient + step
                numerator = numerator - step * divisor
                break
        else:
            return quotient, numerator


def recombine(size: Size) -> Size:
    """Undoes the splitting of an index: (x // n) * n + x % n  ->  x."""
    while isinstance(size, Expr):
        atoms = atoms_of(size)
        for atom in atoms:
            if isinstance(atom, Mod) and (quotient := floor_div(atom.left, atom.right)) != 0:
                slope, rest = split_on(size, atom)
                joined = slope * (atom.left - quotient * atom.right) + rest
                if _divisions(joined) < _divisions(size):
                    size = joined
                    break
        else:
            break
    return size


def _divisions(size: Size) -> int:
    return sum(isinstance(atom, FloorDiv | Mod) for atom in atoms_of(size, nested=True))


def _ordered(a: Size, b: Size) -> list[Size]:
    return sorted((a, b), key=lambda size: (0, size.digest) if isinstance(size, Expr) else (1, size))


def minimum(*sizes: Size) -> Size:
    return reduce(_least, sizes)


def maximum(*sizes: Size) -> Size:
    return reduce(_greatest, sizes)


# The rules below keep the size of a tensor that shrinks at every layer from nesting once for each.


def _least(a: Size, b: Size) -> Size:
    if proves_at_most(a, b):
        return a
    if proves_at_most(b, a):
        return b
    size, limit = (b, a) if isinstance(a, int) else (a, b)
    if isinstance(limit, int):
        for atom in atoms_of(size):
            if isinstance(atom, Min) and isinstance(atom.right, int):
                shift = size - atom
                if isinstance(shift, int):
                    return _least(atom.left + shift, _least(atom.right + shift, limit))
                if size + atom == atom.left and proves_nonnegative(limit):  # what is left after cutting k
                    return _least(atom.left, atom.right + limit) - atom
    return Min(*_ordered(a, b))


def _greatest(a: Size, b: Size) -> Size:
    if proves_at_most(b, a):
        return a
    if proves_at_most(a, b):
        return b
    size, limit = (b, a) if isinstance(a, int) else (a, b)
    if isinstance(limit, int):
        for atom in atoms_of(size):
            if isinstance(atom, Max) and isinstance(atom.right, int):
                shift = size - atom
                if isinstance(shift, int):
                    return _greatest(atom.left + shift, _greatest(atom.right + shift, limit))
    return Max(*_ordered(a, b))


def clamp(size: Size, low: Size, high: Size) -> Size:
    """`high` wins where the limits cross."""
    return minimum(maximum(size, low), high)


def is_less(a: Size, b: Size) -> Size:
    """1 where a < b, else 0."""
    return clamp(b - a, 0, 1)


def is_equal(a: Size, b: Size) -> Size:
    """1 where a = b, else 0."""
    return 1 - is_less(a, b) - is_less(b, a)


def select(flag: Size, if_one: Size, if_zero: Size) -> Size:
    """A choice by a size that is 0 or 1, such as `is_less` gives."""
    return flag * (if_one - if_zero) + if_zero


def broadcast_extent(*extents: Size) -> Size:
    """The one among these that is not 1, if the others are 1 or equal to it. Broadcasting again does not nest."""
    return _largest_or_zero({part for extent in extents for part in _broadcast_parts(extent)})


def _largest_or_zero(extents: Iterable[Size]) -> Size:
    ordered = sorted(extents, key=lambda extent: extent if isinstance(extent, int) else extent.digest)
    return ordered[0] if len(ordered) == 1 else maximum(*ordered) * minimum(*ordered, 1)


def _broadcast_parts(extent: Size) -> list[Size]:
    def sides(size: Size) -> list[Size]:
        return [*sides(size.left), *sides(size.right)] if isinstance(size, Max) else [size]

    candidates = (sides(atom) for atom in atoms_of(extent) if isinstance(atom, Max))
    found = (parts for parts in candidates if all(map(proves_nonnegative, parts)) and _largest_or_zero(parts) == extent)
    return next(found, [extent])
