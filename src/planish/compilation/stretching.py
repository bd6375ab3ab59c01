"""Tests of whether sizes that meet in a broadcast may differ, so that its general form is needed.

That form makes later sizes harder to reason about, and compiling slower. So sizes that are equal, but not provably,
must not get it.
"""

from collections.abc import Mapping, Sequence

from planish.symbolic import Size, Symbol, evaluate, substitute, symbols_of

_SAMPLES = (1, 2, 24)
_MOST_SIZES = 24


class TooManySizesError(Exception):
    """Each layer makes new sizes from the last one's. Layers would share no kernels, and compile many times slower."""


def differ_in_call(sizes: Mapping[str, int], extents: Sequence[Size]) -> bool:
    """For a call with these sizes, as far as they tell."""
    known = {symbol: sizes[symbol.name] for symbol in symbols_of(*extents) if symbol.name in sizes}
    values = {substitute(extent, known) for extent in extents}
    return len(values) > 1 and 1 in values and all(isinstance(value, int) for value in values)


class SampledTest:
    """For any call, as far as samples tell. One serves one import, which it ends if that meets too many sizes."""

    def __init__(self) -> None:
        self._differing: set[Size] = set()

    def __call__(self, extents: Sequence[Size]) -> bool:
        if not _differ_in_samples(extents):
            return False
        self._differing.update(extent for extent in extents if not isinstance(extent, int | Symbol))
        if len(self._differing) > _MOST_SIZES:
            raise TooManySizesError
        return True


def _differ_in_samples(extents: Sequence[Size]) -> bool:
    """For some small values of their symbols, of which one at a time is unlike the others."""
    symbols = symbols_of(*extents)
    for odd in symbols:
        for own in _SAMPLES:
            for usual in _SAMPLES:
                values = dict.fromkeys(symbols, usual) | {odd: own}
                if len({evaluate(extent, values) for extent in extents}) > 1:
                    return True
    return False
