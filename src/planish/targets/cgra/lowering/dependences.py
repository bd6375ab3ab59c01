"""The order that loads and stores must keep, within an iteration and between iterations."""

from collections.abc import Iterator, Sequence

import numpy as np

from planish.base.dtypes import Array
from planish.ir.imperative.nests import Loops, linear
from planish.targets.cgra.lowering.chains import over_iterations
from planish.targets.cgra.lowering.dataflow import Order
from planish.targets.cgra.lowering.predication import Access

_Trace = tuple[Array, Array]  # the iterations in which an access may run, and its offset in each


def _trace(access: Access, counters: Loops | None) -> _Trace | None:
    offsets = None if counters is None else over_iterations(access.offset, counters)
    if offsets is None or counters is None:
        return None
    runs = over_iterations(access.predicate, counters)
    possible = (offsets >= 0) & (offsets < access.buffer.size)
    iterations = np.flatnonzero(possible if runs is None else possible & runs)
    return iterations, offsets[iterations]


def _least_distance(first: _Trace, second: _Trace, at_least: int) -> int | None:
    """The fewest iterations from the first access of an element to the second access of it."""
    span = 2 + max(first[0].max(initial=0), second[0].max(initial=0))
    keys = np.sort(first[1] * span + first[0] + 1)
    wanted = second[1] * span + second[0] + 1
    found = np.searchsorted(keys, wanted - at_least, side="right") - 1
    wanted = wanted[found >= 0]
    latest = keys[found[found >= 0]]
    distances = (wanted - latest)[latest // span == wanted // span]
    return int(distances.min()) if distances.size else None


def _bound(first: Access, second: Access, at_least: int) -> int | None:
    """Offsets that differ by a constant cannot meet within an iteration; two constants never do."""
    (terms, constant) = linear(first.offset)
    (other_terms, other_constant) = linear(second.offset)
    if terms == other_terms and constant != other_constant:
        return 1 if terms else None
    return at_least


def memory_orders(accesses: Sequence[tuple[int, Access]], counters: Loops | None) -> Iterator[Order]:
    """`accesses` are in program order, each with its node. Offsets that depend on data may meet in any iteration."""
    written = {access.buffer for _, access in accesses if access.is_store}
    traced = [(node, access, _trace(access, counters)) for node, access in accesses if access.buffer in written]
    for i, (source, first, before) in enumerate(traced):
        for j, (target, second, after) in enumerate(traced):
            if i != j and first.buffer is second.buffer and (first.is_store or second.is_store):
                at_least = int(j < i)
                distance = (
                    _least_distance(before, after, at_least) if before and after else _bound(first, second, at_least)
                )
                if distance is not None:
                    # A load sees memory as it was when its cycle began, so a store may share that cycle.
                    yield Order(source, target, distance, int(first.is_store))
