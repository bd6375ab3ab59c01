"""Whether different iterations of a loop may touch one element. The test takes no longer for longer loops."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from planish.ir.imperative.nests import Loops, linear
from planish.ir.imperative.routines import Body, Buffer, For, If, Read, While, Write, buffers_written, statements
from planish.ir.scalars import Scalar
from planish.operators.imperative.iterations import most_trips, over_iterations

# Past these, an answer would cost more than it can gain, and accesses are taken to meet.
_MOST_PAIRS = 4096
_MOST_STEPS = 256


@dataclass
class _Access:
    """At `constant` plus multiples of counters. `loops` are those around it whose extents are known."""

    buffer: Buffer
    is_write: bool
    terms: dict[Scalar, int]
    constant: int
    loops: Loops


def _accesses(body: Body, loops: Loops) -> Iterator[_Access]:
    for s in body:
        if isinstance(s, Read | Write):
            yield _Access(s.buffer, isinstance(s, Write), *linear(s.offset), loops)
        elif isinstance(s, For):
            extent = most_trips(s, loops)
            yield from _accesses(s.body, loops if extent is None else loops | {s.counter: extent})
        elif isinstance(s, If):
            yield from _accesses(s.body + s.otherwise, loops)
        elif isinstance(s, While):
            yield from _accesses(s.before + s.body, loops)


def _may_sum_to(total: int, terms: list[tuple[int, int, int]]) -> bool:
    """Each term is a stride, and the least and the greatest number by which it may be multiplied."""
    ranges: dict[int, tuple[int, int]] = {}
    for stride, low, high in terms:
        if stride < 0:
            stride, low, high = -stride, -high, -low
        if stride:
            least, greatest = ranges.get(stride, (0, 0))
            ranges[stride] = least + low, greatest + high
    wanted = {total}
    for stride in sorted(ranges, reverse=True):
        low, high = ranges.pop(stride)
        least = sum(finer * bounds[0] for finer, bounds in ranges.items())
        greatest = sum(finer * bounds[1] for finer, bounds in ranges.items())
        left: set[int] = set()
        for rest in wanted:
            # Only these multiples leave what the finer strides can make up.
            first = max(low, -((greatest - rest) // stride))
            last = min(high, (rest - least) // stride)
            if len(left) + last - first > _MOST_STEPS:
                return True
            left.update(rest - stride * n for n in range(first, last + 1))
        wanted = left
    return 0 in wanted


def _may_meet(early: _Access, late: _Access, outer: Loops, counter: Scalar) -> bool:
    if not all(each.terms.keys() <= each.loops.keys() for each in (early, late)):
        return True
    last = early.loops[counter] - 1
    # The late access runs some steps after the early one, with the same values of the outer counters.
    terms = [(-late.terms.get(counter, 0), 1, last)]
    for common, most in [(counter, last - 1), *((each, extent - 1) for each, extent in outer.items())]:
        terms.append((early.terms.get(common, 0) - late.terms.get(common, 0), 0, most))
    for sign, access in ((1, early), (-1, late)):
        own = [each for each in access.terms if each is not counter and each not in outer]
        terms += [(sign * access.terms[each], 0, access.loops[each] - 1) for each in own]
    return last > 0 and _may_sum_to(late.constant - early.constant, terms)


def may_depend(late: Body, early: Body, outer: Loops, loops: Loops, counter: Scalar) -> bool:
    """Whether `late` may have to wait for what `early` did at a lower value of `counter`.

    Both stand inside `outer`, whose counters are the same for the two, and inside `loops`, whose counters are free.
    """
    before = list(_accesses(early, outer | loops))
    after = list(_accesses(late, outer | loops))
    pairs = 0
    for buffer in dict.fromkeys(access.buffer for access in before + after if access.is_write):
        sides = ([access for access in side if access.buffer is buffer] for side in (before, after))
        for first, second in product(*sides):
            pairs += 1
            if pairs > _MOST_PAIRS:
                return True
            if (first.is_write or second.is_write) and _may_meet(first, second, outer, counter):
                return True
    return False


def parallel_loops(body: Body, outer: Loops, loops: Loops) -> list[Scalar]:
    """Those of `loops`, a perfect nest around `body`, that carry no dependence. They may stand anywhere in it."""
    return [counter for counter in loops if not may_depend(body, body, outer, loops, counter)]


def parallel_within(condition: Scalar, body: Body, outer: Loops, loops: Loops) -> list[Scalar] | None:
    """As `parallel_loops`, for only the iterations in which a condition holds. None if they cannot be listed."""
    counters = outer | loops
    runs = over_iterations(condition, counters)
    accesses = [s for s in statements(body) if isinstance(s, Read | Write)]
    if runs is None or len(accesses) ** 2 > _MOST_PAIRS:
        return None
    points = np.flatnonzero(runs)
    values = dict(zip(counters, np.unravel_index(points, tuple(counters.values()))))
    found = list(loops)
    for buffer in buffers_written(body):
        own = [s for s in accesses if s.buffer is buffer]
        offsets = [offset[points] for s in own if (offset := over_iterations(s.offset, counters)) is not None]
        if len(offsets) < len(own):
            return None
        # In order of the outer iteration and the element, each run of equal keys must have one value of the counter.
        keys = np.concatenate(offsets) + np.tile(points // prod(loops.values()) * buffer.size, len(own))
        order = np.argsort(keys)
        is_written = np.isin(keys, keys[np.repeat([isinstance(s, Write) for s in own], points.size)])[order]
        is_repeat = (np.diff(keys[order]) == 0) & is_written[1:]
        found = [c for c in found if not np.diff(np.tile(values[c], len(own))[order])[is_repeat].any()]
    return found
