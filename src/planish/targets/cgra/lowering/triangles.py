"""Hands the bounds of triangular loops to the controller, so that no iteration runs only to be masked off."""

from dataclasses import replace
from functools import partial, reduce
from math import prod

from planish.ir import scalars
from planish.ir.imperative.nests import linear
from planish.ir.scalars import Scalar
from planish.operators.primitives.expressions import TRUE, compute
from planish.targets.cgra.hardware.limits import MOST_LIMITED_LAUNCHES, Limit
from planish.targets.cgra.lowering.predication import FlatLoop


def _conjuncts(predicate: Scalar) -> list[Scalar]:
    found = [predicate]
    for part in found:
        if scalars.applies(part, "and"):
            found += [x for x in part.args if x not in found]
    return found


def _as_limit(test: Scalar, flat: FlatLoop) -> Limit | None:
    counters = list(flat.counters)
    launching = counters[: flat.launches]
    if not scalars.applies(test, "lt") or test.args[0] not in flat.counters:
        return None
    loop = counters.index(test.args[0])
    terms, offset = linear(test.args[1])
    # A phi counts iterations to know when to start again, so under one a launch can only lose its end.
    if not terms.keys() <= set(launching) or (flat.phis and loop > flat.launches):
        return None
    return Limit(loop, offset, tuple(terms.get(counter, 0) for counter in launching))


def _assuming(expression: Scalar, tests: list[Scalar]) -> Scalar:
    done: dict[Scalar, Scalar] = {}
    for part in scalars.walk(expression):
        args = tuple(done[x] for x in part.args)
        if part in tests:
            done[part] = TRUE
        elif args == part.args:
            done[part] = part
        else:
            assert isinstance(part, scalars.Apply)
            is_cast = part.function in ("cast", "bitcast")
            done[part] = part.rebuild(args, ()) if is_cast else compute(part.function, *args)
    return done[expression]


def with_limits(flat: FlatLoop, whole: Scalar | None = None) -> FlatLoop:
    """A test of a counter that every store depends on becomes a limit. The loop over `whole` keeps its extent."""
    stores = [_conjuncts(access.predicate) for access in flat.accesses if access.is_store]
    if not stores or prod(list(flat.counters.values())[: flat.launches]) > MOST_LIMITED_LAUNCHES:
        return flat
    common = [test for test in stores[0] if all(test in others for others in stores)]
    limits = {test: limit for test in common if (limit := _as_limit(test, flat)) and test.args[0] is not whole}
    if not limits:
        return flat
    plain = partial(_assuming, tests=list(limits))
    return replace(
        flat,
        accesses=[
            replace(x, offset=plain(x.offset), predicate=plain(x.predicate), value=plain(x.value))
            for x in flat.accesses
        ],
        final={variable: plain(value) for variable, value in flat.final.items()},
        limits=tuple(limits.values()),
        domain=reduce(partial(compute, "and"), limits),
    )
