"""Chooses a lowering for each task: a registered template, the built-in one, counter dataflow or general dataflow."""

from __future__ import annotations

import warnings
from dataclasses import replace

from planish.base.dtypes import DType
from planish.base.errors import PlanishError
from planish.base.progress import announce
from planish.ir.imperative.nests import SumOfProducts
from planish.ir.imperative.routines import Body, Buffer, buffers_of
from planish.ir.imperative.tasks import Task, TaskGraph
from planish.operators.imperative.distribution import distribute
from planish.operators.imperative.factors import with_plain_factors
from planish.targets.cgra.hardware.architecture import Architecture, MappingError
from planish.targets.cgra.lowering.chains import NotAffineError
from planish.targets.cgra.lowering.patterns import as_gemm, match_patterns
from planish.targets.cgra.lowering.predication import as_counted, as_general
from planish.targets.cgra.mapping.gemm import systolic_gemm
from planish.targets.cgra.mapping.mapped import MappedTask, map_loop
from planish.targets.cgra.mapping.planning import Piece, Planned, Planner
from planish.targets.cgra.mapping.tile_array import TileArray
from planish.targets.cgra.proposals.improver import Improver
from planish.targets.cgra.proposals.registry import PROPOSERS, TEMPLATES, Gemm
from planish.targets.cgra.proposals.vetting import RejectedError, Vetter


def compile_tasks(graph: TaskGraph, architecture: Architecture) -> list[MappedTask]:
    """Maps each task, and then lets accepted kernels and proposers improve on the result."""
    compiler = _Compiler(graph, architecture)
    matches = match_patterns(graph)
    compiler.names.update(
        buffer.name for match in matches for buffer in buffers_of(match.task.body + match.task.unsized)
    )
    plan: dict[Task, MappedTask | None] = {}
    for match in matches:
        task = match.task
        gemm = match.gemm
        fill = match.fill
        if gemm and fill:
            task = replace(task, body=fill.body + task.body, origins=fill.origins | task.origins, unsized=())
            gemm = replace(gemm, overwrites=True)
        mapped = compiler.template(task, gemm) if gemm else None
        if mapped and fill:
            del plan[fill]
            compiler.decide(fill.origins, "zero fill removed", "the template overwrites it before anything reads it")
        if match.task.writes:
            plan[match.task] = mapped
    return [
        compiler.improved(mapped or compiler.rearranged(task) or compiler.dataflow(task))
        for task, mapped in plan.items()
    ]


def _as_plain(product: SumOfProducts) -> tuple[Gemm, list[str]] | None:
    """For a product of three whole row-major matrices: its sizes, and the names of A, B and C."""
    for p in (product, product.swapped()):
        axes = [p.axes(a=True, b=False, c=True), p.axes(a=False, b=True, c=True), p.axes(a=True, b=True, c=False)]
        if len(p.c.shape) == 3 and all(len(found) == 1 for found in axes):
            (i,), (j,), (d,) = axes
            matrices = p.a.select([i, d]), p.b.select([d, j]), p.c.select([i, j])
            if all(x.is_whole and x.strides == (x.shape[1], 1) for x in matrices):
                extents = p.c.shape
                gemm = Gemm(extents[i], extents[j], extents[d], p.c.buffer.dtype.name, accumulates=not p.overwrites)
                return gemm, [x.buffer.name for x in matrices]
    return None


class _Compiler:
    def __init__(self, graph: TaskGraph, architecture: Architecture) -> None:
        self.provenance = graph.provenance
        self.architecture = architecture
        self.decide = graph.provenance.decide
        self.names = {buffer.name for buffer in graph.buffers()}
        self.scratch: list[Buffer] = []
        self.planner = Planner(architecture, self._allocate)

    def _allocate(self, name: str, dtype: DType, shape: tuple[int, ...]) -> Buffer:
        while name in self.names:
            name += "_"
        self.names.add(name)
        self.scratch.append(Buffer(name, dtype, shape))
        return self.scratch[-1]

    def template(self, task: Task, product: SumOfProducts) -> MappedTask | None:
        lowering = "linalg-template" if task.is_named_product else "affine-template"
        if found := self._registered(task, product, lowering):
            return found
        kernels = systolic_gemm(product, self.architecture)
        try:
            if kernels is None:
                raise MappingError("no tile that multiplies and adds has an indexed load to its west and a store south")
            mapped = MappedTask(task, self.architecture, kernels, lowering)
        except MappingError as error:
            self.decide(task.origins, "did not use the GEMM template", str(error))
            return None
        self.decide(task.origins, lowering, "it is a matrix product")
        return mapped

    def _registered(self, task: Task, product: SumOfProducts, lowering: str) -> MappedTask | None:
        plain = _as_plain(product)
        if plain is None:
            return None
        gemm, names = plain
        for entry in reversed(TEMPLATES):
            array = entry.item if isinstance(entry.item, TileArray) else entry.item(gemm, self.architecture)
            if array is None:
                continue
            own = [*(b for b in array.inputs.values() if b.name not in array.outputs), *array.outputs.values()]
            wanted = [(gemm.type, shape) for shape in ((gemm.m, gemm.k), (gemm.k, gemm.n), (gemm.m, gemm.n))]
            if [(b.dtype.name, b.shape) for b in own] != wanted or (own[-1].name in array.inputs) != gemm.accumulates:
                self.decide(task.origins, f"did not use the template {array.name}", f"its buffers do not fit {gemm}")
                continue
            kernel = array.kernel.renamed(dict(zip((b.name for b in own), names)).__getitem__)
            try:
                mapped = MappedTask(task, self.architecture, [kernel], lowering, author="registered")
                Vetter(task.body).vet(mapped)
            except PlanishError as error:
                reason = str(error) if isinstance(error, RejectedError) else f"illegal: {error}"
                self.decide(task.origins, f"did not use the template {array.name}", reason)
                warnings.warn(f"the template {array.name} is not used for {task.name}: {reason}", stacklevel=2)
                continue
            self.decide(task.origins, lowering, f"the registered template {array.name} fits")
            return mapped
        return None

    def _as_product(self, body: Body, task: Task) -> tuple[list[Body], Planned] | None:
        """The nests that compute a product's factors, and the template's kernels for the product itself."""
        *factors, product = with_plain_factors(body, self._allocate)
        gemm = as_gemm(product, is_named=task.is_named_product)
        kernels = gemm and systolic_gemm(gemm, self.architecture)
        return (factors, Planned(kernels)) if kernels else None

    def _plan(self, task: Task) -> list[Piece | Planned] | None:
        """The pieces of a task, of which the products are already placed. None if counters cannot drive it."""
        plan: list[Piece | Planned] = []
        for body in distribute(task.body):
            nests, product = self._as_product(body, task) or ([body], None)
            for each in nests:
                pieces = self.planner.pieces(each, {})
                if pieces is None:
                    return None
                plan += pieces
            plan += [product] if product else []
        return plan

    def rearranged(self, task: Task) -> MappedTask | None:
        """The task cut into several kernels, reordered or copied; None if it is best mapped as it stands."""
        announce(f"Mapping {task.name}")
        self.scratch = []
        plan = self._plan(task)
        if not plan or (len(plan) == 1 and isinstance(plan[0], Piece) and plan[0].is_best_as_written):
            return None
        products = [each for each in plan if isinstance(each, Planned)]
        lowering = "counter"
        if products:
            lowering = "linalg-template" if task.is_named_product else "affine-template"
        try:
            parts = [self.planner.map(each) if isinstance(each, Piece) else each for each in plan]
            kernels = [kernel for part in parts for kernel in part.kernels]
            strategy = next(s for s in ("exact", "heuristic", "template") if any(part.strategy == s for part in parts))
            used = {node.action.buffer for kernel in kernels for node in kernel.graph.nodes}
            scratch = [buffer for buffer in self.scratch if buffer.name in used]
            proved = all(part.is_optimal for part in parts)
            mapped = MappedTask(task, self.architecture, kernels, lowering, strategy, proved=proved, scratch=scratch)
        except MappingError as error:
            self.decide(task.origins, "did not rearrange its loops", str(error))
            return None
        if len(parts) > 1:
            self.decide(task.origins, f"cut into {len(parts)} nests", "each has a lower II than they would together")
        if products:
            self.decide(task.origins, lowering, "it holds a matrix product")
        if any(part.is_reordered for part in parts):
            self.decide(task.origins, "moved a parallel loop innermost", "a sum then need not wait for itself")
        if (copies := max(part.copies for part in parts)) > 1:
            self.decide(task.origins, f"copied to {copies} blocks of the array", "each runs a part of a parallel loop")
        return mapped

    def dataflow(self, task: Task) -> MappedTask:
        try:
            mapped = map_loop(task, as_counted(task.body), self.architecture)
        except (NotAffineError, MappingError) as obstacle:
            try:
                mapped = map_loop(task, as_general(task.body), self.architecture)
            except MappingError as error:
                cause = obstacle if isinstance(obstacle, MappingError) else error
                raise MappingError(f"{self.provenance.model}: the task {task.name} does not fit: {cause}") from None
            self.decide(task.origins, "general dataflow", str(obstacle))
        else:
            self.decide(task.origins, "counter dataflow", "its loops are affine")
        return mapped

    def improved(self, mapped: MappedTask) -> MappedTask:
        improver = Improver(mapped)
        origins = mapped.task.origins
        if reason := improver.reuse():
            self.decide(origins, "did not reuse the accepted kernel", reason)
        elif improver.best is not mapped:
            self.decide(origins, "reused an accepted kernel", "it is legal, equals the interpreter, and is faster")
        for entry in PROPOSERS:
            if improver.best is mapped or entry.asks_again:
                announce(f"Asking for a faster {mapped.task.name}")
                outcome = improver.ask(entry.item, entry.attempts)
                entry.outcomes.append(outcome)
                for rejection in outcome.rejections:
                    self.decide(origins, "rejected a proposal", rejection)
                if outcome.accepted:
                    self.decide(origins, "accepted a proposal", f"{outcome.cycles} cycles, not {outcome.cycles_before}")
        return improver.best
