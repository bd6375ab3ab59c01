"""The order that loads and stores must keep, within an iteration and between iterations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations
from math import prod
from typing import NamedTuple

import numpy as np

from planish.base.dtypes import Array
from planish.ir.imperative.nests import linear
from planish.operators.imperative.iterations import over_iterations
from planish.targets.cgra.lowering.dataflow import Order
from planish.targets.cgra.lowering.predication import Access, FlatLoop


class _Trace(NamedTuple):
    """The iterations in which an access may run, and its offset in each."""

    iterations: Array
    offsets: Array


def _trace(access: Access, flat: FlatLoop) -> _Trace | None:
    counters = flat.counters
    offsets = over_iterations(access.offset, counters) if flat.done is None else None
    exists = None if offsets is None else over_iterations(flat.domain, counters)
    if offsets is None or exists is None:
        return None
    possible = exists & (offsets >= 0) & (offsets < access.buffer.size)
    runs = over_iterations(access.predicate, counters)
    points = np.flatnonzero(possible if runs is None else possible & runs)
    # The array drains between launches, so it is as if each had a buffer of its own.
    launch = points // prod(list(counters.values())[flat.launches :])
    return _Trace(np.cumsum(exists)[points], offsets[points] + launch * access.buffer.size)


def _least_distance(first: _Trace, second: _Trace, at_least: int) -> int | None:
    """The fewest iterations from the first access of an element to the second access of it."""
    # A key sorts by element and then by iteration, so a search finds the latest earlier access of the same element.
    span = 2 + max(first.iterations.max(initial=0), second.iterations.max(initial=0))
    keys = np.sort(first.offsets * span + first.iterations + 1)
    wanted = second.offsets * span + second.iterations + 1
    found = np.searchsorted(keys, wanted - at_least, side="right") - 1
    wanted = wanted[found >= 0]
    latest = keys[found[found >= 0]]
    distances = (wanted - latest)[latest // span == wanted // span]
    return int(distances.min()) if distances.size else None


def _bound(first: Access, second: Access, at_least: int) -> int | None:
    """Offsets that differ by a constant cannot meet within an iteration; two constants never do."""
    terms, constant = linear(first.offset)
    other_terms, other_constant = linear(second.offset)
    if terms == other_terms and constant != other_constant:
        return 1 if terms else None
    return at_least


def memory_orders(accesses: Sequence[tuple[int, Access]], flat: FlatLoop) -> Iterator[Order]:
    """`accesses` are in program order, each with its node. Offsets that depend on data may meet in any iteration."""
    written = {access.buffer for _, access in accesses if access.is_store}
    sharing = Counter(access.buffer for _, access in accesses if access.buffer in written)
    traced = [(node, x, _trace(x, flat)) for node, x in accesses if sharing[x.buffer] > 1]
    for i, j in permutations(range(len(traced)), 2):
        source, first, before = traced[i]
        target, second, after = traced[j]
        if first.buffer is not second.buffer or not (first.is_store or second.is_store):
            continue
        at_least = 0 if i < j else 1  # an earlier statement can follow only in a later iteration
        distance = _least_distance(before, after, at_least) if before and after else _bound(first, second, at_least)
        if distance is not None:
            # A load sees memory as it was when its cycle began, so a store may share that cycle.
            yield Order(source, target, distance, latency=1 if first.is_store else 0)
