"""What follows from the counters alone, found by trying each of their values."""

from math import prod

import numpy as np

from planish.base.dtypes import Array
from planish.ir import scalars
from planish.ir.imperative.nests import Loops, depends_only_on
from planish.ir.imperative.routines import For, variables_in
from planish.ir.scalars import Scalar
from planish.operators.primitives.expressions import evaluate

MOST_ENUMERATED = 1 << 20  # iterations whose bounds and addresses are worked out one by one


def over_iterations(expression: Scalar, counters: Loops) -> Array | None:
    """Its value in each iteration, if nothing but the counters decides that."""
    extents = tuple(counters.values())
    if not depends_only_on(expression, counters) or prod(extents) > MOST_ENUMERATED:
        return None
    grid = dict(zip(counters, np.indices(extents, np.int64, sparse=True)))
    return np.broadcast_to(evaluate(scalars.walk(expression), grid)[expression], extents).ravel()


def trip_counts(loop: For, outer: Loops) -> Array | None:
    """Every count that a loop may have inside the loops `outer`, if data has no say."""
    used = variables_in(loop.count)
    return over_iterations(loop.count, {counter: extent for counter, extent in outer.items() if counter in used})


def most_trips(loop: For, outer: Loops) -> int | None:
    """The extent of a box that holds the loop: its largest count, and at least 1."""
    counts = trip_counts(loop, outer)
    return None if counts is None else max(int(counts.max()), 1)
