"""Positions and sizes that come from data."""

import math

import numpy as np

from fuzz.draft import BOOL, CALLS, F32, FLOATS, I32, I64, INTEGERS, each, fixed, is_fixed, need, volume
from fuzz.recipes.table import recipe

_RANKED = (1, 2, 2, 3, 3, 4)


def indices(d, extent, shape, dtype=I64):
    """Valid positions along an axis, negative ones too."""
    need(all(n or not wanted for n, wanted in zip(extent, volume(shape))) and max(volume(shape)) < 5000)
    if all(map(is_fixed, shape)) and d.chance(0.5):
        least = max(min(extent), 1)
        return d.constant(d.numbers.integers(-least, least, [size[0] for size in shape]), dtype)
    bounds = [max(n, 1) for n in extent]
    return d.given(
        [np.asarray(d.numbers.integers(-n, n, [size[call] for size in shape], dtype)) for call, n in enumerate(bounds)]
    )


@recipe(4)
def gather(d):
    x = d.pick(ranks=_RANKED)
    axis, shape = d.axis(x), [d.size() for _ in range(d.one_of(0, 1, 1, 2))]
    return d.add("Gather", x, indices(d, x.shape[axis], shape, d.one_of(I64, I32)), axis=axis)


@recipe(1)
def gather_at_computed_positions(d):
    x, source = d.pick(ranks=_RANKED), d.pick([I64, I32, BOOL], (0, 1, 2))
    axis = d.axis(x)
    need(min(x.shape[axis]))
    extent = d.add("Gather", d.add("Shape", x), d.constant(axis))
    return d.add("Gather", x, d.add("Mod", d.cast(source, I64), extent), axis=axis)


def _reduction(d, x):
    combines = ["add", "mul"] * (d.opset >= 16) + ["max", "min"] * (d.opset >= 18)
    return d.rng.choice(combines) if combines and x.dtype != BOOL and d.chance(0.6) else None


@recipe(3)
def elements(d):
    x = d.pick(ranks=_RANKED)
    axis = d.axis(x)
    shape = [d.one_of(size, size, each(lambda n: (n + 1) // 2, size)) for size in x.shape]
    shape[axis] = d.size()
    places = indices(d, x.shape[axis], shape)
    if d.chance(0.5):
        return d.add("GatherElements", x, places, axis=axis)
    return d.add("ScatterElements", x, places, d.operand(x.dtype, shape), axis=axis, reduction=_reduction(d, x))


@recipe(2)
def tuples(d):
    x = d.pick(ranks=_RANKED)
    depth, number = d.rng.randint(1, x.rank), d.extent()
    need(0 not in volume(x.shape))
    arrays = []
    for call in range(CALLS):
        leading = x.at(call)[:depth]
        distinct = d.numbers.permutation(math.prod(leading))[:number]
        arrays.append(np.stack(np.unravel_index(distinct, leading), -1).astype(I64))
    places = d.given(arrays)
    if d.chance(0.5):
        return d.add("GatherND", x, places)
    updates = d.operand(x.dtype, places.shape[:1] + x.shape[depth:])
    return d.add("ScatterND", x, places, updates, reduction=_reduction(d, x))


@recipe(0.5)
def one_hot(d):
    depth = d.extent()
    places = indices(d, fixed(depth), [d.size() for _ in range(d.one_of(1, 2))])
    return d.add("OneHot", places, d.constant(depth), d.fresh(F32, [fixed(2)]), axis=d.one_of(-1, 0))


@recipe(2)
def select_by_mask(d):
    """How many are chosen is known only at run time. The recipe ends by making the shape predictable again."""
    x = d.pick([F32, I64, I32], _RANKED)
    mask = d.add("Greater", x, d.constant(0, x.dtype))
    if d.chance(0.5):
        (places,) = d.add_all("NonZero", [mask], [(I64, [fixed(x.rank), fixed(1)])])
        places = d.add("Transpose", places)
        (chosen,) = d.add_all("GatherND", [x, places], [(x.dtype, [fixed(1)])])
        return d.add_all("ScatterND", [x, places, d.add("Neg", chosen)], [(x.dtype, x.shape)])
    flat = d.add("Reshape", mask, d.constant([-1]))
    (chosen,) = d.add_all("Compress", [x, flat], [(x.dtype, [fixed(1)])])
    running = d.add("CumSum", chosen, d.constant(0))
    return [d.add("Shape", chosen), d.with_axes("ReduceSum", running, None, 13)]


@recipe(1.5)
def top(d):
    x = d.pick(FLOATS + INTEGERS, _RANKED)
    axis = d.axis(x)
    wanted = d.one_of(x.shape[axis], fixed(min(*x.shape[axis], d.extent())))
    return d.add_all("TopK", [x, d.sizes([wanted])], 2, axis=axis, largest=d.one_of(0, 1))[::-1]
