"""Finds the lowest II that the budgets allow."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from planish.targets.cgra.hardware.architecture import Architecture, MappingError
from planish.targets.cgra.mapping.exact import Formula, recurrences, windows_within
from planish.targets.cgra.mapping.heuristic import place_greedily
from planish.targets.cgra.mapping.problem import Placement, Problem
from planish.targets.cgra.mapping.routing import Routes, route

CONFLICTS = 10_000  # for one formula
_GREEDY_TRIES = 4
_REPAIRS = 8  # placements that the solver may offer after one that cannot be routed
_SMALL = 24  # nodes, few enough to ask for the links of all at once
_COSTLY = 1024  # nodes times tiles
_FIRST_CORNER = 4


@dataclass(frozen=True)
class Mapping:
    """Node i runs on tile (x, y) at `cycle`, and every `ii` cycles after it, where placement[i] = (x, y, cycle)."""

    ii: int
    placement: list[tuple[int, int, int]]
    rec_mii: int
    res_mii: int
    strategy: str
    optimal: bool

    @property
    def places(self) -> Placement:
        return [((x, y), cycle) for x, y, cycle in self.placement]


def map_problem(
    problem: Problem, architecture: Architecture, conflicts: int = CONFLICTS, *, proves: bool = True
) -> Mapping:
    """Raises a MappingError that names the short resource. `conflicts` is the solver's budget for each formula.

    With `proves`, the solver also tries to show that an II above the bounds is the lowest.
    """
    res_mii, shortage = problem.res_mii(architecture)
    bound = max(problem.rec_mii, res_mii)
    limit = architecture.max_ii
    if bound > limit:
        cause = shortage if res_mii == bound else f"a recurrence takes {bound} cycles"
        raise MappingError(
            f"the configuration memory of {architecture.name} is short: {cause}, so II must be at least {bound}, "
            f"but ctrl_mem_items is {limit}"
        )
    # A larger array only widens the search, so it starts from the best that each of its corners gives.
    search = _Search(problem, limit + 1, conflicts)
    side = _FIRST_CORNER
    while search.ii > bound and side < max(architecture.columns, architecture.rows):
        with suppress(MappingError):
            search.improve(architecture.corner(side, side))
        side += side // 2
    search.improve(architecture)
    if search.placement is None:
        raise MappingError(f"found no mapping on {architecture.name} with II up to {limit}: too few {search.shortage}")
    budget = conflicts if proves else 0
    optimal = all(_is_refuted(problem, architecture, ii, budget) for ii in range(search.ii - 1, bound - 1, -1))
    placement = [(*place, time) for place, time in search.placement]
    return Mapping(search.ii, placement, problem.rec_mii, res_mii, search.strategy, optimal)


def _is_refuted(problem: Problem, architecture: Architecture, ii: int, conflicts: int) -> bool:
    """Whether some recurrence alone has no placement, whatever its schedule and however it is routed."""
    if not conflicts:
        return False
    return any(Formula(problem, architecture, ii, w).solve(conflicts) is False for w in recurrences(problem.gaps(ii)))


class _Search:
    """Holds the best mapping so far. Until there is one, `ii` is one above the highest allowed."""

    def __init__(self, problem: Problem, ii: int, conflicts: int) -> None:
        self.problem = problem
        self.ii = ii
        self.conflicts = conflicts
        self.placement: Placement | None = None
        self.strategy = "heuristic"
        self.shortage = "links between the tiles that have the units"

    def improve(self, array: Architecture) -> None:
        bound = max(self.problem.rec_mii, self.problem.res_mii(array)[0])
        for ii in range(bound, self.ii):
            # Far above the bound, every fourth II is enough: the solver then comes down from there.
            is_worth_trying = ii - bound < 6 or (self.ii - 1 - ii) % 4 == 0
            if is_worth_trying and self._greedy(array, ii):
                break
        if not self.conflicts or self.ii <= bound or self._exact(array, bound):
            return
        if self.placement is None:
            for ii in sorted({min(bound + spare, self.ii - 1) for spare in (2, 8)}):
                if ii != bound and self._exact(array, ii):
                    break
        while self.placement and self.ii - 1 > bound:
            if not self._exact(array, self.ii - 1):
                break

    def _try(self, array: Architecture, ii: int, placement: Placement, strategy: str) -> Routes:
        """Keeps a placement if it can be routed."""
        first = min((time for _, time in placement), default=0)
        placement = [(place, time - first) for place, time in placement]
        routes = route(self.problem, array, ii, placement)
        if routes.shortage:
            self.shortage = routes.shortage
        else:
            self.ii = ii
            self.placement = placement
            self.strategy = strategy
        return routes

    def _greedy(self, array: Architecture, ii: int) -> bool:
        gaps = self.problem.gaps(ii)
        for seed in range(_GREEDY_TRIES):
            placement = place_greedily(self.problem, array, ii, gaps, seed)
            if placement is not None and not self._try(array, ii, placement, "heuristic").shortage:
                return True
        return False

    def _exact(self, array: Architecture, ii: int) -> bool:
        gaps = self.problem.gaps(ii)
        # For each formula: cycles beyond the shortest schedule, cycles that a value may wait, and cycles for detours.
        allowances = [(2, 2 * ii + 1, 1), (ii + 4, 2 * ii + 4, 1), (ii + 3, 3 * ii + 4, 0)]
        conflicts = self.conflicts
        repairs = _REPAIRS
        # A conflict costs more on a large array, so there a mapping in hand is improved only if that is easy.
        if self.placement is not None and len(array.tiles) * len(gaps) > _COSTLY and len(array.tiles) > 16:
            allowances = allowances[1:2]
            conflicts //= 8
            repairs = 1
        for slack, waiting, detour in allowances:
            formula = Formula(self.problem, array, ii, windows_within(gaps, slack), detour)
            formula.limit_waiting(gaps, waiting)
            for _ in range(1 + repairs):
                if not formula.solve(conflicts):
                    break
                placement = formula.placement()
                routes = self._try(array, ii, placement, "exact")
                if not routes.shortage:
                    return True
                is_small = routes.crowding and len(placement) <= _SMALL
                crowding = range(len(placement)) if is_small else routes.crowding
                unrouted = [n for n in crowding if n not in formula.routed]
                for n in unrouted:
                    formula.add_links(n)
                if not unrouted:
                    formula.forbid(placement, routes.culprits)
        return False
