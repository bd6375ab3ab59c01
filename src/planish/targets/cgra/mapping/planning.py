"""Chooses the kernels for a nest of affine loops: where to cut it, how to order its loops, and how often to copy it.

Forms are compared by the cycles that they would take at their lowest II. Only the most promising are mapped.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, prod

from planish.ir.imperative.nests import Loops
from planish.ir.imperative.routines import Body, buffers_written, has_loop, nest
from planish.ir.scalars import Scalar
from planish.operators.imperative.distribution import groups
from planish.operators.imperative.factors import Allocator
from planish.operators.primitives.expressions import Variables
from planish.targets.cgra.hardware.architecture import Architecture, MappingError
from planish.targets.cgra.hardware.limits import work_of
from planish.targets.cgra.lowering.chains import NotAffineError
from planish.targets.cgra.lowering.dataflow import Dataflow
from planish.targets.cgra.lowering.laps import steers
from planish.targets.cgra.lowering.nests import Box, has_neighbours, through_memory
from planish.targets.cgra.lowering.predication import as_counted
from planish.targets.cgra.lowering.selection import select_ops
from planish.targets.cgra.lowering.triangles import with_limits
from planish.targets.cgra.mapping.bounds import source_mii
from planish.targets.cgra.mapping.copies import Tiling, copied, shares, shifted, tilings, with_share
from planish.targets.cgra.mapping.emission import routes_of
from planish.targets.cgra.mapping.placed import PlacedKernel
from planish.targets.cgra.mapping.problem import Problem
from planish.targets.cgra.mapping.search import Mapping, map_problem

_WORTH_REARRANGING = 64  # iterations; with fewer, filling the pipeline takes as long as they do
_MOST_TILINGS_TRIED = 3


@dataclass
class Form:
    """One way to run a nest as one kernel, or as copies of one."""

    graph: Dataflow
    cycles: float
    """The estimate."""
    source: Body
    """The loops whose bound on II applies."""
    is_as_written: bool = True
    tiling: Tiling | None = None


@dataclass
class Piece:
    """A nest inside the launch loops `outer`. It shares the first `shared` of those with the piece before it."""

    body: Body
    outer: Loops
    forms: list[Form]
    """The most promising first."""
    shared: int = 0

    @property
    def is_best_as_written(self) -> bool:
        return not self.outer and self.forms[0].is_as_written and self.forms[0].tiling is None


@dataclass
class Planned:
    """The kernels of a piece, and what the report says of them."""

    kernels: list[PlacedKernel] = field(default_factory=list)
    strategy: str = "template"
    is_optimal: bool = True
    copies: int = 1
    is_reordered: bool = False


def _length(graph: Dataflow) -> float:
    """The fewest cycles that one iteration can take."""
    problem = Problem.of(graph)
    return problem.gaps(problem.rec_mii).max(initial=0) + 1


def _cycles(graph: Dataflow, ii: int, length: float) -> float:
    launches, iterations = work_of(graph.loops, graph.launches, graph.limits)
    return (iterations - launches) * ii + launches * length


def _total(pieces: list[Piece] | None) -> float:
    return inf if pieces is None else sum(piece.forms[0].cycles for piece in pieces)


class Planner:
    def __init__(self, architecture: Architecture, allocate: Allocator) -> None:
        self.architecture = architecture
        self.allocate = allocate
        self.variable = Variables("~")
        self.mappings: dict[object, Mapping] = {}
        """A stencil has like nests for each of its buffers."""

    @cached_property
    def tilings(self) -> list[Tiling]:
        return tilings(self.architecture)

    def pieces(self, body: Body, outer: Loops) -> list[Piece] | None:
        """The fastest way to cut a body that takes no variable from outside; None if counters cannot drive it."""
        if not buffers_written(body):
            return []
        forms = sorted(self._forms(body, outer), key=lambda form: form.cycles)
        whole = [Piece(body, outer, forms)] if forms else None
        return min(whole, self._cut(body, outer), key=_total)

    def _cut(self, body: Body, outer: Loops) -> list[Piece] | None:
        """The outermost loop becomes a launch loop, around a kernel for each of the loops inside it."""
        box = Box.of(body, outer, depth=1)
        if box.loops:
            inner = Box.of(box.inner, outer | box.loops).inner
            is_divisible = len(groups(inner)) > 1 or has_neighbours(inner)
            is_triangular = any(steers(counter, box.inner) for counter in box.loops)
            return self._in_turn(box, box.inner, outer | box.loops) if is_divisible or is_triangular else None
        spilled = through_memory(box.inner, self.allocate, self.variable) if has_neighbours(box.inner) else None
        return self._in_turn(box, spilled, outer) if spilled and len(groups(spilled)) > 1 else None

    def _in_turn(self, box: Box, body: Body, outer: Loops) -> list[Piece] | None:
        found: list[Piece] = []
        for group in groups(body):
            pieces = self.pieces(box.guarded(group), outer)
            if pieces is None:
                return None
            if found and pieces:
                pieces[0].shared = sum(extent > 1 for extent in outer.values())
            found += pieces
        return found

    def _graph(self, body: Body, outer: Loops, copied: Scalar | None = None) -> Dataflow:
        flat = as_counted(nest(outer.items(), body), branches=True)
        launches = sum(extent > 1 for extent in outer.values())
        flat = with_limits(replace(flat, launches=launches, is_controlled=True), whole=copied)
        return select_ops(flat, self.architecture)

    def _forms(self, body: Body, outer: Loops) -> Iterator[Form]:
        with suppress(NotAffineError, MappingError):
            graph = self._graph(body, outer)
            yield from self._estimated(Form(graph, 0, body), [None])
            if prod(graph.loops) < _WORTH_REARRANGING:
                return
            box = Box.of(body, outer)
            # With a parallel loop innermost, a sum no longer waits for its own last step.
            waits = Problem.of(graph).rec_mii > 1 and not has_loop(box.inner)
            parallel = box.parallel(outer) if waits or self.tilings else []
            for last in [None, *(parallel[:2] if waits else ())]:
                firsts = [counter for counter in parallel if counter is not last][:2] if self.tilings else []
                for first in firsts if last is None else [None, *firsts]:
                    ordered = box.reordered(first, last)
                    source = body if last is None else nest(ordered.loops.items(), box.inner)
                    form = Form(self._graph(ordered.body(), outer, first), 0, source, is_as_written=last is None)
                    yield from self._estimated(form, [None] if first is None else [*self.tilings])

    def _estimated(self, form: Form, options: list[Tiling | None]) -> Iterator[Form]:
        """The form on the whole array or on each of these tilings, wherever it could fit."""
        problem = Problem.of(form.graph if options == [None] else shifted(form.graph, 0))
        length = _length(form.graph)
        for tiling in sorted(options, key=lambda tiling: -len(tiling.block.tiles) if tiling else 0):
            with suppress(MappingError):
                ii = max(problem.rec_mii, problem.res_mii(tiling.block if tiling else self.architecture)[0])
                if ii <= self.architecture.max_ii:
                    graphs = [form.graph]
                    if tiling:
                        extent = form.graph.loops[form.graph.launches]
                        graphs = [with_share(form.graph, share) for _, share in shares(extent, len(tiling.images))]
                    yield replace(form, cycles=sum(_cycles(graph, ii, length) for graph in graphs), tiling=tiling)

    def map(self, piece: Piece) -> Planned:
        """Maps forms until none is left that could beat the best. Raises a MappingError if none fits."""
        best: Planned | None = None
        fewest = inf
        failure = MappingError("no form of the nest fits")
        on_blocks = [form for form in piece.forms if form.tiling][:_MOST_TILINGS_TRIED]
        on_array = [form for form in piece.forms if not form.tiling][:2]
        for form in sorted(on_array + on_blocks, key=lambda form: form.cycles):
            if best is not None and form.cycles >= fewest:
                break
            try:
                planned = self._map(piece, form)
            except MappingError as error:
                failure = error
                continue
            length = _length(form.graph)  # not the placement's, so that it compares with the estimates
            cycles = sum(_cycles(kernel.graph, kernel.ii, length) for kernel in planned.kernels)
            if cycles < fewest:
                best = planned
                fewest = cycles
        if best is None:
            raise failure
        return best

    def _map(self, piece: Piece, form: Form) -> Planned:
        graph = replace(form.graph, shared=piece.shared)
        tiling = form.tiling
        problem = Problem.of(shifted(graph, 0) if tiling else graph)
        key = id(tiling), tuple(problem.units), tuple(problem.edges), tuple(problem.orders)
        if key not in self.mappings:
            self.mappings[key] = map_problem(problem, tiling.block if tiling else self.architecture, proves=False)
        mapping = self.mappings[key]
        is_optimal = mapping.ii <= source_mii(form.source, piece.outer, self.architecture)
        planned = Planned([], mapping.strategy, is_optimal, is_reordered=not form.is_as_written)
        if tiling is None:
            return replace(planned, kernels=[PlacedKernel(graph, mapping.ii, mapping.places)])
        kernels = copied(graph, mapping.ii, mapping.places, tiling)
        for kernel in kernels:
            routes_of(kernel, self.architecture)  # each copy fits its block, but the router may not find that again
        return replace(planned, kernels=kernels, copies=min(len(tiling.images), graph.loops[graph.launches]))
