"""Coarse-grained reconfigurable arrays: the mapper alone, hand-placed kernels, and proposers. See docs/cgra.md."""

import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any

from planish.api import compile
from planish.base.errors import InputError, suggestion
from planish.targets.cgra.hardware.architecture import UNITS, Architecture
from planish.targets.cgra.hardware.architecture_file import load_architecture
from planish.targets.cgra.lowering.dataflow import Edge
from planish.targets.cgra.mapping.problem import Problem
from planish.targets.cgra.mapping.search import CONFLICTS, Mapping, map_problem
from planish.targets.cgra.mapping.tile_array import TileArray
from planish.targets.cgra.proposals.improver import Outcome, Proposer
from planish.targets.cgra.proposals.proposers import CommandProposer, OpenAIProposer, SearchProposer
from planish.targets.cgra.proposals.registry import Gemm, register_proposer, register_template

__all__ = [
    "Architecture",
    "CommandProposer",
    "Gemm",
    "Mapping",
    "OpenAIProposer",
    "Outcome",
    "SearchProposer",
    "TileArray",
    "improve",
    "load_architecture",
    "map_graph",
    "register_proposer",
    "register_template",
]


def map_graph(
    units: Sequence[str],
    edges: Iterable[Sequence[int]],
    architecture: Architecture | str | os.PathLike[str] | None = None,
    *,
    conflicts: int = CONFLICTS,
) -> Mapping:
    """Schedules, places and routes a graph. Node i needs `units[i]`; an edge is (source, target, iteration distance).

    `conflicts` is the SAT solver's budget for each formula. With 0, only the heuristic runs.
    """
    for n, unit in enumerate(units):
        if unit not in UNITS:
            raise InputError(f"node {n} has the unknown unit '{unit}'{suggestion(str(unit), UNITS)}")
    checked: dict[Edge, None] = {}
    for given in edges:
        try:
            edge = Edge(*map(operator.index, given))
        except TypeError:
            raise InputError(f"the edge {given!r} must be three whole numbers: source, target and distance") from None
        if min(edge) < 0 or max(edge.source, edge.target) >= len(units):
            raise InputError(f"the edge {given!r} needs nodes from 0 to {len(units) - 1}, and a distance of at least 0")
        checked[edge] = None
    problem = Problem([frozenset([unit]) for unit in units], list(checked), [])
    return map_problem(problem, load_architecture(architecture), conflicts)


def improve(
    model: Any, proposer: Proposer | str | list[str] | None = None, *, attempts: int = 3, **options: Any
) -> list[Outcome]:
    """Asks a proposer about each task, and stores what is accepted for later use. `options` are `compile`'s."""
    with register_proposer(SearchProposer() if proposer is None else proposer, attempts=attempts) as registration:
        registration.asks_again = True
        options["target"] = "cgra"
        compile(model, **options).report  # noqa: B018 (it refuses sizes that are still open)
        return registration.outcomes
