"""Ready-made proposers: a search, a command, and a language model."""

from __future__ import annotations

import http.client
import json
import os
import shlex
import subprocess
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from planish.base.errors import InputError
from planish.ir import scalars
from planish.ir.imperative.routines import Body, For, If, Statement, has_loop
from planish.operators.primitives.expressions import compute
from planish.targets.cgra.hardware.architecture import MappingError
from planish.targets.cgra.hardware.opcodes import OPCODES
from planish.targets.cgra.lowering.chains import NotAffineError, with_counter
from planish.targets.cgra.lowering.predication import as_counted, as_general
from planish.targets.cgra.mapping.mapped import MappedTask, map_loop
from planish.targets.cgra.proposals.improver import Question


def _unrolled(body: Body, factor: int) -> Body:
    """Each innermost loop whose count `factor` divides does that many iterations at a time."""
    found: list[Statement] = []
    for s in body:
        if isinstance(s, For) and not has_loop(s.body) and s.trips and s.trips % factor == 0:
            copies: Body = ()
            for n in range(factor):
                copies += with_counter(s, compute("add", compute("mul", s.counter, factor), n))
            s = For(s.counter, scalars.index_value(s.trips // factor), copies)
        elif isinstance(s, For | If):
            s = replace(s, body=_unrolled(s.body, factor))
        found.append(s)
    return tuple(found)


@dataclass(frozen=True)
class SearchProposer:
    """Tries unrolling, and counters for loops with branches, and offers the variant that maps to the fewest cycles."""

    factors: Sequence[int] = (1, 2, 3, 4, 5, 7, 8)
    conflicts: int = 2000

    def __call__(self, task: dict[str, Any], architecture: dict[str, Any]) -> dict[str, Any] | None:
        if not isinstance(task, Question) or task["rejections"]:
            return None
        best = min(self._variants(task.current), key=lambda mapped: mapped.summary["cycles"], default=None)
        if best is None or best.summary["cycles"] >= task["cycles"]:
            return None
        return {"kernels": [kernel.to_dict() for kernel in best.kernels]}

    def _variants(self, current: MappedTask) -> Iterator[MappedTask]:
        for body in dict.fromkeys(_unrolled(current.task.body, factor) for factor in self.factors):
            try:
                flat = as_counted(body, branches=True)
            except NotAffineError:
                flat = as_general(body)
            with suppress(MappingError):
                yield map_loop(replace(current.task, body=body), flat, current.architecture, self.conflicts)


@dataclass(frozen=True)
class CommandProposer:
    """Runs a command with {"task": ..., "architecture": ...} on its input. It prints a proposal, or nothing."""

    command: str | Sequence[str | os.PathLike[str]]
    timeout: float = 600

    def __call__(self, task: dict[str, Any], architecture: dict[str, Any]) -> bytes | None:
        words = shlex.split(self.command) if isinstance(self.command, str) else [os.fspath(w) for w in self.command]
        if not words:
            raise InputError("the proposer's command is empty")
        question = json.dumps({"task": task, "architecture": architecture}).encode()
        try:
            done = subprocess.run(words, input=question, capture_output=True, timeout=self.timeout, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"the proposer {words[0]} failed: {error}") from None
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").strip()[-500:]
            raise InputError(f"the proposer {words[0]} ended with status {done.returncode}: {complaint}")
        return None if done.stdout.strip() in (b"", b"null") else done.stdout


_INSTRUCTIONS = f"""You place loop kernels on a coarse-grained reconfigurable array. You get a task, with its program
and the kernels that run it now, and the array. Answer with one JSON object, {{"kernels": [...]}}, in the format of
the task's kernels, that leaves memory exactly as the program does and takes fewer cycles; or with null.
An operation runs for iteration i on its tile in cycle time + i * ii. No two operations of a tile may have equal
time modulo ii. A result can be used one cycle later on the same tile or a neighbour; each further hop takes a cycle.
Routing is done for you. Operands are names of operations, name@1 for the previous iteration, constants such as #5, and
the loop counters i0, i1, ... A memory op's address is offset plus its last operands times strides; a store's first
operand is the value. PHI_START gives its first operand every `period` iterations, else its second.
A kernel takes (iterations - 1) * ii + its last time + 1 cycles. Do not reorder float sums.
Earlier answers that were refused are under "rejections", with the reasons. Opcodes: {", ".join(OPCODES)}."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The key and the task go only to the address that the user named."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


@dataclass(frozen=True)
class OpenAIProposer:
    """Asks a model behind an OpenAI-compatible endpoint, such as http://localhost:8000/v1. It sends the task there."""

    base_url: str
    model: str
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 600

    def __call__(self, task: dict[str, Any], architecture: dict[str, Any]) -> str | None:
        if not self.base_url.startswith(("http://", "https://")):
            raise InputError(f"the endpoint '{self.base_url}' must start with http:// or https://")
        url = self.base_url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        question = json.dumps({"task": task, "architecture": architecture})
        messages = [{"role": "system", "content": _INSTRUCTIONS}, {"role": "user", "content": question}]
        headers = {"Content-Type": "application/json"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        request = urllib.request.Request(url, json.dumps({"model": self.model, "messages": messages}).encode(), headers)
        try:
            with urllib.request.build_opener(_NoRedirects).open(request, timeout=self.timeout) as response:
                text = json.load(response)["choices"][0]["message"]["content"].strip()
        except (OSError, http.client.HTTPException) as error:
            raise InputError(f"{url}: {error}") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{url} did not answer with a chat completion") from None
        if "{" in text:  # models wrap their JSON in prose and code fences
            return text[text.index("{") : text.rfind("}") + 1]
        return None if "null" in text else text
