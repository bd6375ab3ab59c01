"""Branches and loops, whose bodies are drawn from all the recipes."""

from dataclasses import replace

import numpy as np
from onnx import helper

from fuzz.draft import BOOL, CALLS, FLOATS, I64, INTEGERS, Value, each, fixed, need
from fuzz.recipes.table import extend, recipe


def _region(d, *values):
    need(d.depth < 2)
    return replace(d, nodes=[], values=[*d.values, *values], depth=d.depth + 1)


def _graph(region, inputs, outputs):
    outputs = [region.add("Identity", y) for y in outputs]
    return helper.make_graph(region.nodes, region.name("g"), [x.info() for x in inputs], [y.info() for y in outputs])


def _derived(region, x, fits):
    """The last value that fits, after a few more recipes, as x's type."""
    extend(region, region.rng.randint(0, 2))
    return region.cast(next(y for y in reversed(region.values) if fits(y)), x.dtype)


def _scalar(d, values, dtype):
    return d.given([np.array(value, dtype) for value in values])


@recipe(2.5)
def branch(d):
    x = d.pick()
    if x.rank and d.chance(0.4):
        axis, threshold = d.axis(x), d.extent()
        taken = [n > threshold for n in x.shape[axis]]
        flag = d.add("Greater", d.add("Gather", d.add("Shape", x), d.constant(axis)), d.constant(threshold))
    else:
        flag = _scalar(d, taken := d.rng.sample([True, False] * CALLS, CALLS), BOOL)
    regions = _region(d, x), _region(d, x)
    first, second = (_derived(region, x, lambda y: y.rank == x.rank) for region in regions)
    shape = [each(lambda t, a, b: a if t else b, taken, *sizes) for sizes in zip(first.shape, second.shape)]
    graphs = {"then_branch": _graph(regions[0], [], [first]), "else_branch": _graph(regions[1], [], [second])}
    return d.add_all("If", [flag], [(x.dtype, shape)], **graphs)


@recipe(3)
def loop(d):
    x, trips = d.pick(FLOATS + INTEGERS), tuple(d.rng.choices((0, 1, 2, 3), k=CALLS))
    counter, going, state = Value(d.name(), I64, []), Value(d.name(), BOOL, []), Value(d.name(), x.dtype, x.shape)
    grows = x.rank and d.chance(0.25)
    body = _region(d, x if grows else state)
    body.values.append(body.add("Add", body.values[-1], body.cast(counter, x.dtype)))
    updated, shape = _derived(body, x, lambda y: y.shape == x.shape), list(x.shape)
    if grows:
        axis = d.axis(x)
        updated = body.add("Concat", state, updated, axis=axis)
        shape[axis] = each(lambda n, t: n * (t + 1), shape[axis], trips)
    items = [body.values[-1]] * (0 not in trips or d.chance(0.3))
    limit, start, goes_on = _scalar(d, trips, I64), d.constant(True, BOOL), going
    if d.chance(0.4):
        goes_on = body.add("Less", body.add("Add", counter, d.constant(1)), limit)
        start, limit = d.add("Greater", limit, d.constant(0)), d.one_of(None, d.constant(9))
    graph = _graph(body, [counter, going, state], [goes_on, updated, *items])
    need(0 not in trips or not items or all(size == fixed(size[0]) for size in items[0].shape))
    types = [(x.dtype, shape), *((item.dtype, [trips, *item.shape]) for item in items)]
    results = d.add_all("Loop", [limit, start, x], types, body=graph)
    return results[:1] if 0 in trips else results  # ONNX leaves the shape of no items open


@recipe(1)
def scan(d):
    rows = d.pick(FLOATS + INTEGERS, (1, 2, 3))
    axis = d.rng.randrange(rows.rank)
    need(min(rows.shape[axis]) and max(rows.shape[axis]) < 10)
    shape = rows.shape[:axis] + rows.shape[axis + 1 :]
    state, row = (Value(d.name(), rows.dtype, shape) for _ in range(2))
    start, body = d.operand(rows.dtype, shape), _region(d)
    body.values.append(body.add(d.one_of("Add", "Max"), state, row))
    updated, item = _derived(body, rows, lambda y: y.shape == shape), body.values[-1]
    return d.add_all(
        "Scan",
        [start, rows],
        [(rows.dtype, shape), (item.dtype, [rows.shape[axis], *item.shape])],
        body=_graph(body, [state, row], [updated, item]),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[d.one_of(0, 1)],
        scan_output_directions=[d.one_of(0, 1)],
    )
