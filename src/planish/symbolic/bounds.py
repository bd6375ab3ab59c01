"""What is certain about a size, given the bounds of its symbols. Every divisor is taken to be positive."""

from math import inf

from planish.symbolic.caching import remembering
from planish.symbolic.polynomial import (
    Atom,
    Expr,
    FloorDiv,
    Max,
    Min,
    Mod,
    Monomial,
    Opaque,
    Size,
    Symbol,
    atoms_of,
    split_on,
    terms_of,
)

Interval = tuple[float, float]  # exact ints, or infinities

_PROOF_DEPTH = 6
_HUGE = 1 << 256  # wider bounds say nothing, and would overflow on meeting an infinity


def interval(size: Size) -> Interval:
    """The least and the greatest value that a size may have. Either may be wider than the truth."""
    if not isinstance(size, Expr):
        return size, size
    if size.interval is None:
        low, high = _atom_interval(size) if isinstance(size, Atom) else _polynomial_interval(size)
        low = -inf if low < -_HUGE else min(low, _HUGE)
        high = inf if high > _HUGE else max(high, -_HUGE)
        size.interval = low, high
    return size.interval


def _polynomial_interval(size: Expr) -> Interval:
    low: float = 0
    high: float = 0
    for monomial, coefficient in size.terms:
        term: Interval = (coefficient, coefficient)
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in term for b in interval(atom)]
            term = min(corners), max(corners)
        low = low + term[0]
        high = high + term[1]
    return low, high


def _atom_interval(atom: Atom) -> Interval:
    if isinstance(atom, Symbol):
        low = -inf if atom.low is None else atom.low
        high = inf if atom.high is None else interval(atom.high)[1]
        return low, high
    if isinstance(atom, Opaque):
        return 0, max(0, interval(atom.extent)[1] - 1)
    (a, b), (c, d) = map(interval, atom.fields)
    if isinstance(atom, Min):
        return min(a, c), min(b, d)
    if isinstance(atom, Max):
        return max(a, c), max(b, d)
    c = max(c, 1)
    d = max(d, 1)
    if isinstance(atom, Mod):
        return 0, min(d - 1, b if a >= 0 else inf)
    corners = [_quotient(x, y) for x in (a, b) for y in (c, d)]
    return min(corners), max(corners)


def _quotient(numerator: float, divisor: float) -> float:
    """Floor division of bounds, which may be infinite."""
    if numerator in (inf, -inf):
        return numerator
    if divisor == inf:
        return -1 if numerator < 0 else 0
    return numerator // divisor


def proves_nonnegative(size: Size) -> bool:
    """True only if the size is never negative. False may also mean that no proof was found."""
    return _proves(size, _PROOF_DEPTH) if isinstance(size, Expr) else size >= 0


def proves_at_most(smaller: Size, larger: Size) -> bool:
    low, high = interval(smaller)
    least, most = interval(larger)
    if high <= least or low > most:
        return high <= least
    return proves_nonnegative(larger - smaller)


@remembering(1 << 15)
def _proves(size: Size, depth: int) -> bool:
    """Replaces one atom by its worst case, and goes on with what is left."""
    low, high = interval(size)
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0
    if all(_is_free(monomial) for monomial, _ in terms_of(size)):
        return False  # the interval is exact
    # Compound atoms go first, outermost first, since their bounds bring in the parts that may cancel.
    candidates = sorted(atoms_of(size), key=lambda atom: (isinstance(atom, Symbol), -len(atom.symbols), -atom.leaves))
    for atom in candidates:
        if isinstance(atom, Symbol) and atom.high is None:
            continue
        slope, rest = split_on(size, atom)
        slope_low, slope_high = interval(slope)
        if slope_low < 0 < slope_high:
            continue
        worst_cases, needs_all = _worst_cases(atom, slope, rest, rising=slope_low >= 0)
        if worst_cases:
            proofs = (_proves(case, depth - 1) for case in worst_cases)
            return all(proofs) if needs_all else any(proofs)
    return False


def _is_free(monomial: Monomial) -> bool:
    """Whether it is a constant, or one symbol whose bounds depend on no other."""
    return len(monomial) < 2 and all(isinstance(atom, Symbol) and not isinstance(atom.high, Expr) for atom in monomial)


def _worst_cases(atom: Atom, slope: Size, rest: Size, *, rising: bool) -> tuple[list[Size], bool]:
    """Sizes whose being non-negative (all of them, or any) makes slope * atom + rest so."""
    bounds: list[Size] = []
    if isinstance(atom, Min | Max):
        return [slope * side + rest for side in atom.fields], rising == isinstance(atom, Min)
    if isinstance(atom, FloorDiv):
        numerator = atom.left - atom.right + 1 if rising else atom.left
        cases = [slope * numerator + (rest + 1) * atom.right - 1]  # an integer above -1 is not negative
        extreme = interval(atom)[0 if rising else 1]
        if isinstance(extreme, int):
            cases.append(slope * extreme + rest)
        return cases, False
    if isinstance(atom, Mod):
        bounds = [0 if rising else atom.right - 1]
        if not rising and interval(atom.left)[0] >= 0:
            bounds.append(atom.left)
    elif isinstance(atom, Opaque):
        bounds = [0 if rising else atom.extent - 1]
    elif isinstance(atom, Symbol) and atom.high is not None:
        bound = atom.low if rising else atom.high
        bounds = [] if bound is None else [bound]
    return [slope * bound + rest for bound in bounds], False
