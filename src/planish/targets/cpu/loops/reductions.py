"""Loop nests for reductions, with vectors along the reduced axis or across it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce

from planish.base.dtypes import F32, F64
from planish.codegen.builder import Variable
from planish.codegen.evaluate import Evaluator
from planish.codegen.functions import apply_function
from planish.codegen.sequential import open_loops
from planish.fusion.layout import typical_stride
from planish.ir import loops, scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, axis, typical, volume
from planish.operators.primitives.reductions import identity_of
from planish.symbolic import ceil_div, interval, minimum
from planish.targets.cpu.kernel import KernelBuilder
from planish.targets.cpu.loops.vectors import (
    GATHER_COST,
    Mapping,
    cost_along,
    cost_of,
    outer_axes,
    scattered,
    store_element,
    unrolled,
    vector_lanes,
    vector_loop,
)

_FOLDING_COST = 8  # instructions that reduce a vector to one element
_SUMMED_AT_ONCE = 256  # additions to one accumulator, before it is added to a total in f64


def emit_reduction(k: KernelBuilder, stage: Stage) -> None:
    """Emits a stage whose core is a reduction, with vectors along whichever axis is estimated to cost least."""
    core = stage.core
    assert isinstance(core, loops.Reduction)
    lanes = vector_lanes(k, stage)
    instructions = cost_of(core.term) + 1
    offsets = [load.sizes[0] for load in scalars.loads_in(core.term)]
    terms = max(typical(volume(core.axes)), 1)
    options: dict[Axis | None, float] = {None: instructions + 2}
    for a in core.axes + stage.axes:
        options[a] = cost_along(a, lanes, instructions, GATHER_COST * len(scattered(offsets, a, lanes)))
        finishing = _FOLDING_COST if a in core.axes else GATHER_COST * len(scattered(list(stage.index), a, lanes))
        options[a] += finishing / terms
    along = min(options, key=options.__getitem__)

    def nesting(a: Axis) -> tuple[bool, float]:
        """Long strides go outside, and the axis of the vectors innermost."""
        return a is along, -max((typical_stride(offset, a) for offset in offsets), default=0)

    inner = sorted(core.axes, key=nesting)
    reducer = _Reducer(k, replace(core, axes=tuple(inner)))
    most = 4 if instructions < 16 else 2

    def finish(at: Mapping, evaluate: Evaluator, total: Reg) -> None:
        evaluate.known[scalars.result(core.dtype)] = total
        store_element(stage, at, evaluate)

    with ExitStack() as stack:
        if along is not None and along in stage.axes:
            at = open_loops(stack, k.b, outer_axes(stage, along), hoist_loads=True)
            wide = unrolled(stage, along, lanes, most)
            vector_loop(k, along, lanes, wide, at, lambda at, e: finish(at, e, reducer.in_each_lane(at, e)))
        else:
            at = open_loops(stack, k.b, outer_axes(stage), hoist_loads=True)
            if along is None:
                finish(at, Evaluator(k), reducer.in_each_lane(at, Evaluator(k)))
            else:
                finish(at, Evaluator(k), reducer.across_lanes(at, lanes, unrolled(stage, along, lanes, most)))


class _Reducer:
    """The loops of one reduction. Long sums of floats go block by block into a total in f64."""

    def __init__(self, k: KernelBuilder, core: loops.Reduction) -> None:
        self.k = k
        self.b = k.b
        self.core = core
        self.identity = identity_of(core.combine, core.dtype)

    def _combine(self, x: Reg, y: Reg) -> Reg:
        return apply_function(self.b, self.core.combine, x, y)

    def _add_term(self, running: Variable, term: Scalar, evaluate: Evaluator, *, drop_masked: bool) -> None:
        old = scalars.result(self.core.dtype, "partial")
        evaluate.known[old] = running.get()
        new = evaluate(scalars.apply(self.core.combine, term, old))
        if drop_masked and evaluate.mask is not None:
            new = self.b.select(evaluate.mask, new, evaluate(old))
        running.set(new)

    def _run(
        self, at: Mapping, lanes: int, per_step: int, block: Callable[[Mapping, tuple[Axis, ...], Scalar], Reg]
    ) -> Reg:
        """`block(at, axes, term)` reduces a term over some of the last axes."""
        b = self.b
        core = self.core
        limit = _SUMMED_AT_ONCE * per_step
        is_long = core.combine == "add" and core.dtype in (F32, F64) and interval(volume(core.axes))[1] > limit
        total = b.variable(self.identity, F64 if is_long else core.dtype, lanes)
        with b.unless_empty(*(a.extent for a in core.axes)), ExitStack() as stack:
            if not is_long:
                total.set(block(at, core.axes, core.term))
            else:
                *outer, last = core.axes
                at = at | open_loops(stack, b, tuple(outer), hoist_loads=True)
                start = stack.enter_context(b.loop(ceil_div(last.extent, limit), hoist_loads=True)) * limit
                unit = per_step if last.extent % per_step == 0 else 1
                units = b.define(minimum(limit // unit, (last.extent - start) // unit), 1)
                part = axis("block", units * unit)
                term = core.term.substitute({last: start + part})
                total.set(total.get() + b.cast(block(at, (part,), term), F64))
        return b.cast(total.get(), core.dtype)

    def in_each_lane(self, at: Mapping, outer: Evaluator) -> Reg:
        """One whole reduction in each lane of `outer`."""

        def block(at: Mapping, axes: tuple[Axis, ...], term: Scalar) -> Reg:
            running = self.b.variable(self.identity, self.core.dtype, outer.lanes)
            with ExitStack() as stack:
                at = at | open_loops(stack, self.b, axes, hoist_loads=True)
                evaluate = Evaluator(self.k, outer.lanes, outer.mask)
                self._add_term(running, term.substitute(at), evaluate, drop_masked=False)
            return running.get()

        return self._run(at, outer.lanes, 1, block)

    def across_lanes(self, at: Mapping, lanes: int, wide: int) -> Reg:
        """One reduction, with vectors along its last axis."""
        b = self.b

        def block(at: Mapping, axes: tuple[Axis, ...], term: Scalar) -> Reg:
            partials = {width: b.variable(self.identity, self.core.dtype, width) for width in (wide, lanes)}

            def step(at: Mapping, evaluate: Evaluator) -> None:
                self._add_term(partials[evaluate.lanes], term.substitute(at), evaluate, drop_masked=True)

            with ExitStack() as stack:
                at = at | open_loops(stack, b, axes[:-1], hoist_loads=True)
                vector_loop(self.k, axes[-1], lanes, wide, at, step)
            vectors = (self._folded(partial.get(), lanes) for partial in partials.values())
            return self._folded(reduce(self._combine, vectors), 1)

        return self._run(at, 1, wide, block)

    def _folded(self, vector: Reg, lanes: int) -> Reg:
        """Combines the halves of a vector until `lanes` are left."""
        while vector.lanes > lanes:
            half = vector.lanes // 2
            vector = self._combine(self.b.part(vector, 0, half), self.b.part(vector, half, half))
        return vector
