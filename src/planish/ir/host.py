"""The host IR: checks, memory, launches and control flow, in the order in which they happen.

Sizes stay expressions; a target computes each where it is first needed. Memory comes from numbered slots, each of
which holds one tensor at a time and only ever grows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from planish.base.origins import Origins
from planish.ir.loops import Cache, Group
from planish.ir.requirements import Requirement
from planish.ir.tensors import Tensor
from planish.symbolic import Size, Symbol


@dataclass(eq=False)
class Check:
    requirement: Requirement


@dataclass(eq=False)
class Allocate:
    """Puts a tensor in a slot. With `keep`, what the slot held stays at its start."""

    tensor: Tensor
    slot: int
    bytes: Size
    origins: Origins
    keep: bool = False


@dataclass(eq=False)
class View:
    """Puts a tensor `offset` bytes into another."""

    tensor: Tensor
    base: Tensor
    offset: Size = 0


@dataclass(eq=False)
class Swap:
    """Exchanges the memory of two slots. Tensors stay where they are."""

    slots: tuple[int, int]


@dataclass(eq=False)
class Copy:
    target: Tensor
    source: Tensor


@dataclass(frozen=True)
class Condition:
    """What must be so for a side of a branch, or the body of a loop, to run."""

    test: Size
    """The branch's condition, or the loop's counter."""
    origins: Origins
    holds: bool = True
    limit: Size | None = None
    """Of a loop."""


@dataclass(eq=False)
class Launch:
    id: int
    group: Group
    origins: Origins
    """The group's, and those of the branches and loops around it."""
    conditions: tuple[Condition | str, ...]
    """A target states its own as text."""


@dataclass(eq=False)
class ReadScalar:
    symbol: Symbol
    source: Tensor


@dataclass(eq=False)
class Bind:
    """Gives symbols new values, all at once."""

    values: dict[Symbol, Size]


@dataclass(eq=False)
class If:
    condition: Size
    bodies: tuple[list[Step], list[Step]]
    origins: Origins


@dataclass(eq=False)
class While:
    """Counts `iteration` from 0, while it is below `limit` and the one-element `flag`, if any, is true."""

    iteration: Symbol
    limit: Size
    flag: Tensor | None
    body: list[Step]
    origins: Origins


Step = Check | Allocate | View | Swap | Copy | Launch | ReadScalar | Bind | If | While


@dataclass(eq=False)
class HostProgram:
    inputs: list[Tensor]
    outputs: list[Tensor]
    provided: set[Tensor]
    """The outputs whose sizes follow from the inputs', so that the caller allocates them."""
    steps: list[Step]
    slots: int
    launches: list[Launch]
    caches: list[Cache]


def nested_steps(step: Step) -> Iterator[Step]:
    """The step, and all that it holds."""
    yield step
    bodies = step.bodies if isinstance(step, If) else [step.body] if isinstance(step, While) else []
    for body in bodies:
        for inner in body:
            yield from nested_steps(inner)
