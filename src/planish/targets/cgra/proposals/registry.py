"""The templates and proposers that users have registered."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from planish.base.errors import InputError
from planish.targets.cgra.hardware.architecture import Architecture
from planish.targets.cgra.mapping.tile_array import TileArray
from planish.targets.cgra.proposals.improver import Outcome, Proposer
from planish.targets.cgra.proposals.proposers import CommandProposer

PATTERNS = ("gemm",)


@dataclass(frozen=True)
class Gemm:
    """C[m, n] = A[m, k] @ B[k, n], all row-major and of `type`. If it `accumulates`, the product is added to C."""

    m: int
    n: int
    k: int
    type: str
    accumulates: bool


Template = TileArray | Callable[[Gemm, Architecture], TileArray | None]


class Registration:
    """Lasts until `remove` is called, or until the `with` block that it opens ends."""

    def __init__(self, entries: list[Any], item: Any, attempts: int = 0) -> None:
        self._entries = entries
        self.item = item
        self.attempts = attempts
        self.asks_again = False
        self.outcomes: list[Outcome] = []
        """For a proposer: one for each task that it was asked about."""
        entries.append(self)

    def remove(self) -> None:
        with suppress(ValueError):
            self._entries.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


TEMPLATES: list[Registration] = []
PROPOSERS: list[Registration] = []


def register_template(template: Template, pattern: str | None = None) -> Registration:
    """Makes a `TileArray`, or a function (Gemm, Architecture) that may give one, the replacement for a pattern."""
    if not (isinstance(template, TileArray) or callable(template)):
        raise InputError(f"a template is a TileArray or a function that makes one, not a {type(template).__name__}")
    pattern = pattern or (template.template if isinstance(template, TileArray) else "gemm")
    if pattern not in PATTERNS:
        raise InputError(f"a template must name its pattern, one of {', '.join(PATTERNS)}; not {pattern!r}")
    return Registration(TEMPLATES, template)


def register_proposer(proposer: Proposer | str | list[str], *, attempts: int = 3) -> Registration:
    """Has each compilation ask about every task that has no accepted kernel yet. Text or a list is a command."""
    return Registration(PROPOSERS, proposer if callable(proposer) else CommandProposer(proposer), attempts)
