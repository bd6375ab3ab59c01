"""Triangular loops: the controller may end a loop early, at a count that follows from the launch counters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from operator import mul
from typing import Any

import numpy as np

from planish.targets.cgra.hardware.fields import field, numbers

MOST_LIMITED_LAUNCHES = 1 << 20  # their cycles are added up one by one


@dataclass(frozen=True)
class Limit:
    """Counter number `loop` stays below `offset` plus the launch counters times `strides`."""

    loop: int
    offset: int
    strides: tuple[int, ...]

    def to_dict(self) -> dict[str, Any]:
        return {"loop": self.loop, "offset": self.offset, "strides": list(self.strides)}

    @classmethod
    def listed_in(cls, data: Any) -> tuple[Limit, ...]:
        entries = field(data, "limits", list, [])
        return tuple(cls(field(x, "loop", int), field(x, "offset", int), numbers(x, "strides")) for x in entries)


def extents_in(launch: Sequence[Any], loops: Sequence[int], limits: Sequence[Limit]) -> tuple[list[Any], Any]:
    """The extents of the loops inside a launch, and its iterations, if any. The counters may be arrays."""
    extents: list[Any] = list(loops[len(launch) :])
    is_launched: Any = True
    for limit in limits:
        count = limit.offset + sum(map(mul, limit.strides, launch))
        if limit.loop < len(launch):
            is_launched = is_launched & (launch[limit.loop] < count)
        else:
            extents[limit.loop - len(launch)] = np.clip(count, 0, extents[limit.loop - len(launch)])
    return extents, prod(extents) * is_launched


def work_of(loops: Sequence[int], launches: int, limits: Sequence[Limit]) -> tuple[int, int]:
    """How many launches a kernel has, and how many iterations in all."""
    if not limits:
        return prod(loops[:launches]), prod(loops)
    _, iterations = extents_in(np.indices(loops[:launches], sparse=True), loops, limits)
    iterations = np.broadcast_to(iterations, loops[:launches])
    return int(np.count_nonzero(iterations)), int(iterations.sum())
