"""Interned integer polynomials, and the atoms that they range over."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, ClassVar, NoReturn, Protocol, Self, TypeAlias

from planish.base.interning import InternTable
from planish.symbolic.caching import remembering

Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"

DEFAULT_HINT = 128
_LONGEST_TEXT = 400
_NO_SYMBOLS: frozenset[Any] = frozenset()

_interned = InternTable()


class Expr:
    """A polynomial that is not a constant. Equal polynomials are the same object."""

    __slots__ = ("__weakref__", "_digest", "interval", "nested_atoms", "symbols", "terms")
    terms: Terms
    symbols: frozenset[Symbol]
    # These three are found on first use, since most sizes are only steps on the way to another.
    _digest: int | None
    interval: tuple[float, float] | None
    nested_atoms: tuple[Atom, ...] | None
    divide: ClassVar[Callable[[Size, Size], Size]]  # set by `simplify`, which builds on this module
    remainder: ClassVar[Callable[[Size, Size], Size]]

    @property
    def digest(self) -> int:
        """A hash that is the same in every process, so that terms always stand in one order."""
        if self._digest is None:
            self._digest = hash(tuple([(2 * c, *[atom._digest for atom in monomial]) for monomial, c in self.terms]))
        return self._digest

    def __add__(self, other: Size) -> Size:
        return _add(self, other if isinstance(other, Expr) else int(other))

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other if isinstance(other, Expr) else int(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __sub__(self, other: Size) -> Size:
        return _subtract(self, other) if isinstance(other, Expr) else _add(self, -int(other))

    def __rsub__(self, other: int) -> Size:
        return _subtract(int(other), self)

    def __floordiv__(self, other: Size) -> Size:
        return Expr.divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return Expr.divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return Expr.remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return Expr.remainder(other, self)

    def __bool__(self) -> NoReturn:
        raise TypeError(f"the size {self} is not known until run time: prove it, require it or take a hint")

    def __reduce__(self) -> tuple[Any, ...]:
        return from_terms, (dict(self.terms),)

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [repr(atom) for atom in monomial]
            if abs(coefficient) != 1 or not monomial:
                factors.insert(0, str(abs(coefficient)))
            text += (" - " if coefficient < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]


Size: TypeAlias = int | Expr


class Atom(Expr):
    """A factor that the polynomial arithmetic does not look into."""

    __slots__ = ("fields", "leaves", "rank")
    leaves: int  # how many numbers and symbols it has when written out
    fields: tuple[Any, ...]
    rank: tuple[str, int]

    @classmethod
    def _intern(cls, fields: tuple[Any, ...], label: str, symbols: frozenset[Symbol] | None) -> Self:
        key = (cls, fields)
        found = _interned.get(key)
        if found is None:
            found = object.__new__(cls)
            found.fields = fields
            found.interval = None
            found.nested_atoms = None
            found.terms = (((found,), 1),)
            found.symbols = frozenset([found]) if symbols is None else symbols  # type: ignore[list-item]
            found._digest = hash((zlib.crc32(label.encode(errors="replace")), *map(_digest, fields)))
            found.leaves = sum(map(_leaves, fields)) if issubclass(cls, Binary) else 1
            found.rank = (label, found._digest)
            found = _interned.add(key, found)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.fields


class Symbol(Atom):
    """An integer known at run time, from `low` to `high` inclusive; None is unbounded."""

    __slots__ = ()

    def __new__(cls, name: str, low: int | None = 0, high: Size | None = None, hint: int = DEFAULT_HINT) -> Self:
        return cls._intern((name, low, high, hint), name, None)

    @property
    def name(self) -> str:
        return self.fields[0]

    @property
    def low(self) -> int | None:
        return self.fields[1]

    @property
    def high(self) -> Size | None:
        return self.fields[2]

    @property
    def hint(self) -> int:
        return self.fields[3]

    def __repr__(self) -> str:
        return self.name


class Binary(Atom):
    """Build these through `simplify`: the constructors take operands that are already in normal form."""

    __slots__ = ("_text",)
    _text: str
    template: ClassVar[str]

    def __new__(cls, left: Size, right: Size) -> Self:
        if (found := _interned.get((cls, (left, right)))) is not None:
            return found
        return cls._intern((left, right), "~" + cls.template, symbols_of(left) | symbols_of(right))

    @property
    def left(self) -> Size:
        return self.fields[0]

    @property
    def right(self) -> Size:
        return self.fields[1]

    def __repr__(self) -> str:
        if not hasattr(self, "_text"):
            infix = self.template.startswith("(")
            text = self.template.format(*(f"({f})" if infix and type(f) is Expr else f for f in self.fields))
            self._text = abbreviated(text, self.digest)
        return self._text


class FloorDiv(Binary):
    __slots__ = ()
    template = "({} // {})"


class Mod(Binary):
    __slots__ = ()
    template = "({} % {})"


class Min(Binary):
    __slots__ = ()
    template = "min({}, {})"


class Max(Binary):
    __slots__ = ()
    template = "max({}, {})"


class Payload(Protocol):
    """What the algebra needs of the expression behind an `Opaque`."""

    @property
    def symbols(self) -> frozenset[Symbol]: ...

    def substitute(self, mapping: Mapping[Symbol, Size]) -> Payload: ...


class Opaque(Atom):
    """An index in [0, extent) that comes from outside the algebra, such as from a tensor."""

    __slots__ = ()

    def __new__(cls, payload: Payload, extent: Size) -> Self:
        return cls._intern((payload, extent), "~~", payload.symbols | symbols_of(extent))

    @property
    def payload(self) -> Payload:
        return self.fields[0]

    @property
    def extent(self) -> Size:
        return self.fields[1]

    def __repr__(self) -> str:
        return repr(self.payload)


def abbreviated(text: str, digest: int) -> str:
    """A name in place of a very long text. Written out, shared parts could double it at every level."""
    return text if len(text) <= _LONGEST_TEXT else f"long_{digest & 0xFFFFFFFF:08x}"


def _digest(field: Size | Payload | str | None) -> int:
    if isinstance(field, int):
        return field
    return getattr(field, "digest", 0)  # Python hashes a name differently in each process


def _leaves(size: Size) -> int:
    if isinstance(size, Atom):
        return size.leaves
    if not isinstance(size, Expr):
        return 1
    return sum([sum([atom.leaves for atom in monomial]) or 1 for monomial, _ in size.terms])


_rank: Callable[[Atom], tuple[str, int]] = attrgetter("rank")


def _term_order(term: tuple[Monomial, int]) -> tuple[int, list[tuple[str, int]]]:
    return -len(term[0]), [*map(_rank, term[0])]


@remembering(1 << 12)
def _add(left: Expr, right: Size) -> Size:
    if isinstance(right, Expr):
        total = dict(left.terms)
        for monomial, coefficient in right.terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        return from_terms(total)
    terms = left.terms
    if not terms[-1][0]:
        right += terms[-1][1]
        terms = terms[:-1]
    return _from_ordered((*terms, ((), right)) if right else terms)


@remembering(1 << 12)
def _subtract(left: Size, right: Expr) -> Size:
    total = dict(terms_of(left))
    for monomial, coefficient in right.terms:
        total[monomial] = total.get(monomial, 0) - coefficient
    return from_terms(total)


@remembering(1 << 12)
def _multiply(left: Expr, right: Size) -> Size:
    if right == 1:
        return left
    if not isinstance(right, Expr):
        return _from_ordered(tuple([(monomial, c * right) for monomial, c in left.terms])) if right else 0
    return from_terms(_times(left.terms, right.terms))


def _times(left: Iterable[tuple[Monomial, int]], right: Terms) -> dict[Monomial, int]:
    total: dict[Monomial, int] = {}
    for first, a in left:
        for second, b in right:
            monomial = tuple(sorted(first + second, key=_rank)) if first and second else first or second
            total[monomial] = total.get(monomial, 0) + a * b
    return total


def from_terms(coefficients: Mapping[Monomial, int]) -> Size:
    """The size with these coefficients: a number, an atom, or an interned polynomial."""
    items = [term for term in coefficients.items() if term[1]]
    if len(items) > 1:
        items.sort(key=_term_order)
    return _from_ordered(tuple(items)) if items else 0


def _from_ordered(terms: Terms) -> Size:
    if len(terms) == 1:
        monomial, coefficient = terms[0]
        if not monomial:
            return coefficient
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    found = _interned.get(terms)
    if found is None:
        found = Expr()
        found.terms = terms
        found._digest = None
        found.interval = None
        found.nested_atoms = None
        found.symbols = _NO_SYMBOLS.union(*[atom.symbols for monomial, _ in terms for atom in monomial])
        found = _interned.add(terms, found)
    return found


def terms_of(size: Size) -> Terms:
    """Highest degree first; a constant term is last, with an empty monomial."""
    if isinstance(size, Expr):
        return size.terms
    return (((), int(size)),) if size else ()


def symbols_of(*sizes: Size) -> frozenset[Symbol]:
    if len(sizes) == 1:
        return sizes[0].symbols if isinstance(sizes[0], Expr) else _NO_SYMBOLS
    sets = [size.symbols for size in sizes if isinstance(size, Expr)]
    return sets[0] if len(sets) == 1 else _NO_SYMBOLS.union(*sets)


def atoms_of(size: Size, *, nested: bool = False) -> Sequence[Atom]:
    """The distinct atoms of a size; with `nested`, those inside divisions, minima and maxima too."""
    if not isinstance(size, Expr):
        return ()
    if not nested:
        return [*{atom: None for monomial, _ in size.terms for atom in monomial}]
    if size.nested_atoms is None:
        found: dict[Atom, None] = {}
        pending: list[Size] = [size]
        while pending:
            for monomial, _ in terms_of(pending.pop()):
                for atom in monomial:
                    if atom not in found and isinstance(atom, Binary):
                        pending += atom.fields
                    found[atom] = None
        size.nested_atoms = tuple(found)
    return size.nested_atoms


def sum_of(sizes: Iterable[Size]) -> Size:
    """In one pass. `sum` would sort the terms again for each size, which is quadratic if they all differ."""
    total: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, coefficient in terms_of(size):
            total[monomial] = total.get(monomial, 0) + coefficient
    return from_terms(total)


def sum_of_products(terms: Iterable[tuple[int, Sequence[Size]]]) -> Size:
    """Each term is a coefficient and its factors. No product on the way is interned."""
    total: dict[Monomial, int] = {}
    for coefficient, factors in terms:
        expanded: Iterable[tuple[Monomial, int]] = [((), coefficient)]
        for factor in factors:
            expanded = _times(expanded, terms_of(factor)).items()
        for monomial, scale in expanded:
            total[monomial] = total.get(monomial, 0) + scale
    return from_terms(total)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def split_on(size: Size, atom: Atom) -> tuple[Size, Size]:
    """(a, b) such that size = a * atom + b, where no monomial of b has that atom as a factor."""
    slope: dict[Monomial, int] = {}
    rest = []
    for monomial, coefficient in terms_of(size):
        if atom in monomial:
            at = monomial.index(atom)
            slope[monomial[:at] + monomial[at + 1 :]] = coefficient
        else:
            rest.append((monomial, coefficient))
    return from_terms(slope), _from_ordered(tuple(rest)) if rest else 0


def linear_in(size: Size, symbol: Symbol) -> tuple[Size, Size] | None:
    """(a, b) such that size = a * symbol + b and neither depends on the symbol, if there are such."""
    if symbol not in symbols_of(size):
        return 0, size
    slope, rest = split_on(size, symbol)
    return None if symbol in symbols_of(slope, rest) else (slope, rest)
