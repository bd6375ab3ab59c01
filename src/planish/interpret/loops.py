"""Runs the loop IR with NumPy, so that a wrong result can be pinned to lowering, or to the kernels after it.

It is strict where generated code is trusting: every load must be in bounds, and every element written just once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import numpy as np

from planish.base.dtypes import F64, Array
from planish.base.errors import InputError, UnsupportedError, VerificationError
from planish.base.origins import Provenance
from planish.interpret.graphs import Bindings, bind_sizes, check_requirements, iterate, shape_at
from planish.ir import loops, scalars
from planish.ir.loops import Block, Group, Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis
from planish.operators.primitives.expressions import evaluate_apply
from planish.operators.primitives.indexing import OUT_OF_RANGE, scatter_flat
from planish.operators.primitives.pointwise import convert
from planish.operators.primitives.reductions import accumulate_along, combine_along
from planish.symbolic import Atom, Opaque, Size, evaluate


def interpret_block(block: Block, inputs: Sequence[Array], symbols: Bindings, provenance: Provenance) -> list[Array]:
    """The block's outputs. `symbols` holds the sizes of the inputs, and gains those that are bound on the way."""
    memory = dict(zip(block.inputs, inputs, strict=True))
    for step in block.steps:
        for symbol in loops.symbols_bound(step):
            symbols.pop(symbol, None)
    waiting = check_requirements(provenance, block.requirements, symbols)
    for step in block.steps:
        if isinstance(step, Group):
            for stage in step.stages:
                with np.errstate(all="ignore"):
                    memory[stage.target] = _run_stage(stage, _Points(memory, symbols, provenance))
            continue
        operands = [_contents(tensor, memory) for tensor in loops.tensors_read(step)]
        if isinstance(step, loops.ReadSize):
            symbols[step.symbol] = operands[0].item()
        elif isinstance(step, loops.Branch):
            taken = step.bodies[0] if evaluate(step.condition, symbols) != 0 else step.bodies[1]
            results = interpret_block(taken, operands, symbols, provenance)
            bind_sizes(step.binds, step.results, results, symbols)
            memory.update(zip(step.results, results))
        else:
            body = partial(interpret_block, step.body, symbols=symbols, provenance=provenance)
            memory.update(zip(step.results, iterate(step, operands, symbols, body)))
        waiting = check_requirements(provenance, waiting, symbols)
    return [memory[tensor] for tensor in block.outputs]


def _contents(tensor: Tensor, memory: dict[Tensor, Array]) -> Array:
    return memory[tensor] if tensor.constant is None else tensor.constant


@dataclass
class _Points:
    """Points of an iteration space, in a row: each axis has an array with its value at every point."""

    memory: dict[Tensor, Array]
    symbols: Bindings
    provenance: Provenance
    count: int = 1
    axes: dict[Atom, Array] = field(default_factory=dict)
    known: dict[Scalar, Array] = field(default_factory=dict)

    def extents(self, axes: Sequence[Axis]) -> tuple[int, ...]:
        return shape_at([axis.extent for axis in axes], self.symbols)

    def chosen(self, which: Array) -> _Points:
        """The points at these positions."""
        axes = {axis: values[which] for axis, values in self.axes.items()}
        results: dict[Scalar, Array] = {
            e: values[which] for e, values in self.known.items() if isinstance(e, scalars.Result)
        }
        return _Points(self.memory, self.symbols, self.provenance, len(which), axes, results)

    def times(self, axes: Sequence[Axis]) -> _Points:
        """Each point, with every value of these further axes in row-major order."""
        shape = (self.count, *self.extents(axes))
        grid = np.indices(shape).reshape(len(shape), prod(shape))
        points = self.chosen(grid[0])
        points.axes.update(zip(axes, grid[1:]))
        return points

    def size(self, size: Size) -> Array:
        def leaf(atom: Any) -> Any:
            if isinstance(atom, Opaque):
                return self(scalars.lookup_of(atom))
            return self.axes[atom] if atom in self.axes else self.symbols[atom]

        return np.broadcast_to(np.asarray(evaluate(size, leaf), np.int64), self.count)

    def offsets(self, tensor: Tensor, index: Sequence[Size]) -> Array:
        found = np.zeros(self.count, np.int64)
        for d, extent in enumerate(shape_at(tensor.type.shape, self.symbols)):
            at = self.size(index[d])
            if ((at < 0) | (at >= extent)).any():
                raise VerificationError(f"{tensor} is accessed out of bounds along axis {d}, at {index[d]}")
            found = found * extent + at
        return found

    def __call__(self, e: Scalar) -> Array:
        if e not in self.known:
            self.known[e] = self._evaluate(e) if self.count else np.empty(0, e.dtype.numpy)
        return self.known[e]

    def _evaluate(self, e: Scalar) -> Array:
        if isinstance(e, scalars.Literal):
            return np.full(self.count, e.value, e.dtype.numpy)
        if isinstance(e, scalars.IndexValue):
            return self.size(e.sizes[0])
        if isinstance(e, scalars.Load):
            return _contents(e.tensor, self.memory).ravel()[self.offsets(e.tensor, e.sizes)]
        if isinstance(e, scalars.Guard):
            holds = np.all([self.size(c) >= 0 for c in e.sizes], 0)
            found = np.empty(self.count, e.dtype.numpy)
            for side, where in zip(e.args, (holds, ~holds)):
                found[where] = self.chosen(np.flatnonzero(where))(side)
            return found
        operands = [self(argument) for argument in e.args]
        if isinstance(e, scalars.Checked):
            index = operands[0]
            extent = int(self.size(e.sizes[0])[0])
            outside = index[(index < -extent) | (index >= extent)]
            if outside.size:
                place = self.provenance.describe(e.check.origins)
                raise InputError(f"{place}: {OUT_OF_RANGE.format(outside[0], extent)}")
            return np.where(index < 0, index + extent, index)
        assert isinstance(e, scalars.Apply), f"{e} has no value here"
        return evaluate_apply(e, operands)

    def rows(self, e: Scalar, axes: Sequence[Axis]) -> Array:
        """For each point, a row of the expression's values along further axes."""
        return self.times(axes)(e).reshape(self.count, prod(self.extents(axes)))


def _run_stage(stage: Stage, origin: _Points) -> Array:
    core = stage.core
    points = origin.times(stage.axes)
    target = stage.target
    shape = shape_at(target.type.shape, origin.symbols)
    if core and not isinstance(core, loops.Scatter) and points.count:
        points.known[scalars.result(core.dtype)] = _run_core(stage, core, points)
    places = points.offsets(target, stage.index)
    found = np.empty(prod(shape), target.type.dtype.numpy)
    if not np.array_equal(np.sort(places), np.arange(found.size)):
        raise VerificationError(f"some element of {target} is not written exactly once")
    found[places] = points(stage.body)
    if isinstance(core, loops.Scatter):
        updates = origin.times(core.axes)
        scatter_flat(found, updates.offsets(target, core.place.sizes), updates(core.update), core.combine)
    return found.reshape(shape)


def _run_core(stage: Stage, core: loops.Core, points: _Points) -> Array:
    if isinstance(core, loops.Contraction):
        core = core.as_reduction()
    if isinstance(core, loops.Reduction):
        return combine_along(core.combine, points.rows(core.term, core.axes), (1,)).ravel()
    if isinstance(core, loops.Scan):
        terms = points(core.term).reshape(points.extents(stage.axes))
        return accumulate_along(core.combine, terms, stage.axes.index(core.along)).ravel()
    if isinstance(core, loops.Ranking):
        order = np.argsort(points.rows(core.key, [core.candidates]), 1, kind="stable")
        return order[np.arange(points.count), points.size(core.along)]
    if isinstance(core, loops.Forest):
        return _forest(core, points)
    if isinstance(core, loops.Attention):
        return _attention(core, points)
    raise UnsupportedError(f"a {type(core).__name__.lower()} cannot be interpreted")


def _forest(core: loops.Forest, points: _Points) -> Array:
    places = core.places
    walks = points.times(core.inner_axes)

    def fill_in(place: Size, values: Array) -> None:
        walks.known.clear()
        if isinstance(place, Axis):
            walks.axes[place] = values.astype(np.int64)

    nodes = walks(core.root)
    while (nodes >= points.size(loops.extent_of(places.leaf))[0]).any():
        fill_in(places.node, nodes)
        fill_in(places.column, walks(core.column))
        fill_in(places.side, walks(core.key) > walks(core.threshold))
        nodes = walks(core.child)
    fill_in(places.leaf, nodes)
    return combine_along(core.combine, walks(core.weight).reshape(points.count, -1), (1,)).ravel()


def _attention(core: loops.Attention, points: _Points) -> Array:
    pairs = points.times([core.keys])
    products = convert(pairs.rows(core.query, [core.depth]), F64) * pairs.rows(core.key, [core.depth])
    pairs.known[scalars.result(core.dtype, "product")] = convert(products.sum(1), core.dtype)
    scores, values = (convert(pairs(e), F64).reshape(points.count, -1) for e in (core.score, core.value))
    weights = np.exp(scores - scores.max(1, keepdims=True, initial=-np.inf))
    weights /= weights.sum(1, keepdims=True)
    if core.zero_undefined:
        weights = np.nan_to_num(weights)
    if core.band:
        distance, feature = (pairs(scalars.index_value(i)) for i in (core.keys - core.queries, core.features))
        first = pairs(scalars.index_value(core.features.extent - len(core.band)))
        values = values + ((feature >= first) & (distance == core.band[0] + feature - first)).reshape(values.shape)
    return convert((weights * values).sum(1), core.dtype)
