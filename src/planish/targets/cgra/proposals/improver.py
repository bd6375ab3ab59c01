"""Asks a proposer for a faster kernel. What it returns is data, and is kept only if it is legal, right and faster."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from planish.base.errors import PlanishError
from planish.ir.imperative.routines import buffers_of
from planish.ir.imperative.text import format_body
from planish.targets.cgra.hardware import fields
from planish.targets.cgra.mapping.mapped import MappedTask
from planish.targets.cgra.mapping.placed import PlacedKernel
from planish.targets.cgra.proposals import store
from planish.targets.cgra.proposals.vetting import RejectedError, Vetter

Proposer = Callable[[dict[str, Any], dict[str, Any]], Any]


class Question(dict[str, Any]):
    """A task as JSON data. The built-in proposer reads `current` instead."""

    def __init__(self, current: MappedTask, rejections: list[dict[str, Any]]) -> None:
        super().__init__(
            name=current.task.name,
            buffers=[{"name": b.name, "type": b.dtype.name, "shape": list(b.shape)} for b in current.buffers.values()],
            program="\n".join(format_body(current.task.body)),
            cycles=current.summary["cycles"],
            kernels=[kernel.to_dict() for kernel in current.kernels],
            rejections=list(rejections),
        )
        self.current = current


@dataclass
class Outcome:
    """What came of asking about one task. `path` is where the accepted kernel is stored, if there is one."""

    task: str
    cycles_before: int
    cycles: int
    rejections: list[str] = field(default_factory=list)
    path: Path | None = None

    @property
    def accepted(self) -> bool:
        return self.path is not None


class Improver:
    """Holds the best kernels known for one task."""

    def __init__(self, mapped: MappedTask) -> None:
        self.best = mapped
        self.may_store = True

    @cached_property
    def vetter(self) -> Vetter:
        return Vetter(self.best.task.body, self.best)

    def _adopt(self, kernels: list[PlacedKernel]) -> None:
        if not kernels:
            raise RejectedError("illegal: there is no kernel")
        # A kernel for the task's unsized form loads the sizes, which are constants.
        sizes = {b.name: b for b in buffers_of(self.best.task.unsized) if b.initial is not None and not b.shape}
        buffers = self.best.buffers | {name: b for name, b in sizes.items() if name not in self.best.buffers}
        try:
            candidate = replace(
                self.best, kernels=kernels, buffers=buffers, strategy="template", author="accepted", proved=False
            )
        except PlanishError as error:
            raise RejectedError(f"illegal: {error}") from None
        self.vetter.vet(candidate)
        self.best = candidate

    def reuse(self) -> str | None:
        """A file may have been edited, so it is vetted again. Gives the reason if one is passed over."""
        reason = self._reuse(unsized=False)
        if self.best.task.unsized and self.best.author != "accepted":
            other = self._reuse(unsized=True)
            return None if self.best.author == "accepted" else reason or other
        return reason

    def _reuse(self, *, unsized: bool) -> str | None:
        try:
            kernels = store.load(self.best, unsized=unsized)
            if kernels is not None:
                self._adopt(kernels)
        except PlanishError as error:
            self.may_store &= unsized or not isinstance(error, store.NewerFormatError)
            if not str(error).startswith("not faster"):
                warnings.warn(f"{store.path_for(self.best, unsized=unsized)} is not used: {error}", stacklevel=2)
            return str(error)
        return None

    def ask(self, proposer: Proposer, attempts: int) -> Outcome:
        """Until one answer is accepted, or the proposer gives None."""
        cycles = self.best.summary["cycles"]
        outcome = Outcome(self.best.task.name, cycles, cycles)
        rejections: list[dict[str, Any]] = []
        if not self.may_store:
            return outcome
        for _ in range(attempts):
            answer = proposer(Question(self.best, rejections), self.best.architecture.to_dict())
            if answer is None:
                break
            try:
                self._adopt(_kernels(answer))
            except RejectedError as error:
                rejections.append({"proposal": _as_text(answer), "reason": str(error)})
                outcome.rejections.append(str(error))
            else:
                return replace(outcome, cycles=self.best.summary["cycles"], path=store.save(self.best))
        return outcome


def _as_text(answer: Any) -> str:
    if isinstance(answer, bytes):
        return answer.decode(errors="replace")
    return answer if isinstance(answer, str) else json.dumps(answer, default=repr, skipkeys=True)


def _kernels(answer: Any) -> list[PlacedKernel]:
    try:
        data = json.loads(answer) if isinstance(answer, str | bytes) else answer
        is_single = isinstance(data, dict) and "operations" in data
        kernels = [data] if is_single else fields.field(data, "kernels", list)
        return [PlacedKernel.from_dict(each) for each in kernels]
    except (ValueError, RecursionError) as error:
        raise RejectedError(f"malformed: it is not JSON: {error}") from None
    except PlanishError as error:
        raise RejectedError(f"malformed: {error}") from None
