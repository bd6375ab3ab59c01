"""Where each piece of a program came from, and what the compiler decided about it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

Origins = frozenset[int]
"""Ids of source operations. Origins are no part of any hash, so equal work is shared whatever its source."""

NO_ORIGINS: Origins = frozenset()


@dataclass(frozen=True)
class Operation:
    """One operation of the user's model."""

    id: int
    name: str
    kind: str
    scope: tuple[str, ...] = ()
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file and self.line else ""
        return f"{place}{self.kind} '{self.name}'"


@dataclass(frozen=True)
class Decision:
    origins: Origins
    choice: str
    reason: str


@dataclass
class StoredWeights:
    """What `quantize=` made of one matrix."""

    names: list[str]
    """Several, if the matrix is tied."""
    type: str
    bytes: int
    format: str
    stored_bytes: int
    error: float = 0.0
    """The norm of the change, as a share of the norm of the weights."""
    reason: str | None = None
    """Why it was left as it was."""
    operations: Origins = NO_ORIGINS


@dataclass
class Provenance:
    """The record of one compilation."""

    model: str = "model"
    operations: list[Operation] = field(default_factory=list)
    decisions: dict[Decision, None] = field(default_factory=dict)
    merged: dict[int, Origins] = field(default_factory=dict)
    """Operations that were found to equal earlier ones, with those."""
    folded: set[int] = field(default_factory=set)
    views: set[int] = field(default_factory=set)
    work: dict[int, int] = field(default_factory=dict)
    """Roughly the arithmetic of each operation on its own."""
    texts: dict[str, str] = field(default_factory=dict)
    """The source of each file that operations name, where the front end has it."""
    stored_weights: list[StoredWeights] | None = None
    """None unless `quantize=` was given."""
    _interned: dict[Origins, Origins] = field(default_factory=dict)

    def add(
        self, name: str, kind: str, scope: tuple[str, ...] = (), file: str | None = None, line: int | None = None
    ) -> Origins:
        self.operations.append(Operation(len(self.operations), name, kind, scope, file, line))
        return self.union([frozenset([len(self.operations) - 1])])

    def forget_from(self, first: int) -> None:
        """Drops the operations from this id on, when the part of the model that they belong to is read again."""
        for id in range(first, len(self.operations)):
            self.merged.pop(id, None)
            self.folded.discard(id)
            self.views.discard(id)
        del self.operations[first:]
        self.decisions = {d: None for d in self.decisions if max(d.origins, default=-1) < first}

    def union(self, parts: Iterable[Origins]) -> Origins:
        origins = NO_ORIGINS.union(*parts)
        return self._interned.setdefault(origins, origins)

    def decide(self, origins: Origins, choice: str, reason: str) -> None:
        self.decisions[Decision(origins, choice, reason)] = None

    def describe(self, origins: Origins) -> str:
        """Names the last of these operations, for an error or a reason."""
        return str(self.operations[max(origins)]) if origins else self.model
