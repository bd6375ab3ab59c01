"""The kernel of a tree ensemble. A task takes some rows through one group of trees, with their totals in scratch."""

from collections.abc import Callable

from planish.codegen.axes import flatten_stage
from planish.codegen.evaluate import Evaluator
from planish.codegen.forests import Point, emit_walks, placed
from planish.codegen.functions import apply_function
from planish.ir import loops, scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage, extent_of
from planish.operators.primitives.reductions import identity_of
from planish.symbolic import Size, ceil_div, clamp, substitute
from planish.targets.cpu.kernel import THREADS, Kernel, KernelBuilder, derived
from planish.targets.cpu.loops.vectors import Mapping, store_element

_WALKS = 8  # side by side: as many as x86-64 has registers for
_MOST_ROWS = 256  # of a task: enough to reuse a tree once it is in the cache, while their keys stay there too
_STEP_COST = 8  # instructions


def schedule_forest(k: KernelBuilder, stage: Stage) -> Kernel:
    return _ForestKernel(k, flatten_stage(stage)).emit()


class _ForestKernel:
    def __init__(self, k: KernelBuilder, stage: Stage) -> None:
        assert isinstance(stage.core, loops.Forest)
        self.k = k
        self.stage = stage
        self.core = stage.core
        self.row, self.group, self.output = self.core.index
        rows, groups, self.outputs = map(extent_of, self.core.index)
        self.trees = extent_of(self.core.places.tree)
        self.work = rows * groups * self.trees * (self.core.depth * _STEP_COST + self.outputs)
        blocks = clamp(derived(ceil_div(rows, 2 * _WALKS) // THREADS), 1, _MOST_ROWS // _WALKS)
        self.groups, self.rows = k.spans([groups, rows], [1, blocks], [1, _WALKS])
        self.totals = k.scratch(self.core.dtype, self.rows.tile * self.outputs)

    def emit(self) -> Kernel:
        k = self.k
        b = k.b
        start = b.constant(identity_of(self.core.combine, self.core.dtype), self.core.dtype)
        with b.loop(self.rows.count) as row:
            self._update(row, lambda at, total, evaluate: start)
        blocks = b.define(self.rows.count // _WALKS)
        if blocks != 0:
            with b.unless_empty(blocks), b.loop(self.trees) as tree, b.loop(blocks) as block:
                self._visit([(block * _WALKS + n, tree) for n in range(_WALKS)])
        if self.rows.count % _WALKS != 0:
            with b.loop(b.define(self.rows.count % _WALKS)) as left:
                self._visit_all_trees(blocks * _WALKS + left)
        with b.loop(self.rows.count) as row:
            self._store(row)
        return k.finish("forest", self.work)

    def _visit_all_trees(self, row: Size) -> None:
        """For a row that has too few beside it, the walks of several trees overlap instead."""
        assert isinstance(self.trees, int)
        whole, rest = divmod(self.trees, _WALKS)
        if whole:
            with self.k.b.loop(whole) as block:
                self._visit([(row, block * _WALKS + n) for n in range(_WALKS)])
        if rest:
            self._visit([(row, whole * _WALKS + n) for n in range(rest)])

    def _point(self, row: Size) -> Mapping:
        return placed(self.row, self.rows.start + row) | placed(self.group, self.groups.start)

    def _visit(self, pairs: list[tuple[Size, Size]]) -> None:
        """Walks each row through its tree. A row's leaves are always added in order, so no batch rounds otherwise."""
        core = self.core
        starts = [self._point(row) | placed(core.places.tree, tree) for row, tree in pairs]
        ends = emit_walks(self.k.b, core, lambda expression: Evaluator(self.k)(expression), starts)
        by_row: dict[Size, list[Point]] = {}
        for (row, _), end in zip(pairs, ends):
            by_row.setdefault(row, []).append(end)
        for row, leaves in by_row.items():

            def add(at: Mapping, total: Reg, evaluate: Evaluator, leaves: list[Point] = leaves) -> Reg:
                for leaf in leaves:
                    weight = evaluate(core.weight.substitute({**leaf, **at}))
                    total = apply_function(self.k.b, core.combine, total, weight)
                return total

            self._update(row, add)

    def _update(self, row: Size, change: Callable[[Mapping, Reg, Evaluator], Reg]) -> None:
        def step(at: Mapping, total: Reg, evaluate: Evaluator) -> None:
            evaluate.store(self.totals, row * self.outputs + substitute(self.output, at), change(at, total, evaluate))

        self._each_total(row, step)

    def _store(self, row: Size) -> None:
        def step(at: Mapping, total: Reg, evaluate: Evaluator) -> None:
            evaluate.known[scalars.result(total.dtype)] = total
            store_element(self.stage, self._point(row) | at, evaluate)

        self._each_total(row, step)

    def _each_total(self, row: Size, step: Callable[[Mapping, Reg, Evaluator], None]) -> None:
        """Calls `step` on ever narrower vectors of the totals of a row. A masked store would be slow to read back."""
        k = self.k
        dtype = self.core.dtype
        outputs = self.outputs
        assert isinstance(outputs, int)

        def cover(first: Size, lanes: int) -> None:
            evaluate = Evaluator(k, lanes)
            total = k.b.load(k.pointer(self.totals), row * outputs + first, dtype, lanes, changing=True)
            step(placed(self.output, first + (evaluate.lane if lanes > 1 else 0)), total, evaluate)

        lanes = k.cpu.lanes(dtype)
        if outputs >= lanes:
            with k.b.loop(outputs // lanes) as vector:
                cover(vector * lanes, lanes)
        while lanes := lanes // 2:
            if outputs & lanes:
                cover(outputs // (2 * lanes) * 2 * lanes, lanes)
