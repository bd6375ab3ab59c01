"""Tries a kernel that the compiler did not write against the interpreter. This is testing, not proof."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import numpy as np

from planish.base.dtypes import BOOL, Array, DType
from planish.base.errors import InputError
from planish.ir import scalars
from planish.ir.imperative.routines import Body, Buffer, buffers_of, expressions_of, statements
from planish.operators.primitives.routines import Interpreter
from planish.targets.cgra.mapping.mapped import MappedTask

_FEWEST_TRIALS = 3
_STEPS = 2_000_000  # statements; random data may keep a loop going for ever
_CYCLES_A_STEP = 1000


class RejectedError(InputError):
    """Says why a kernel is not accepted."""


@dataclass(frozen=True)
class _Trial:
    title: str
    before: dict[Buffer, Array]
    after: dict[Buffer, Array]
    steps: float

    def memory(self) -> dict[str, list[object]]:
        return {buffer.name: array.tolist() for buffer, array in self.before.items()}


def _contents(kind: str, dtype: DType, size: int, literals: list[float], rng: np.random.Generator) -> Array:
    """Test values of one kind for a buffer. `literals` are the program's constants."""
    if dtype is BOOL or kind in ("zeros", "bits"):
        return rng.integers(0, 1 if kind == "zeros" else 2, size)
    if kind in ("small", "sorted"):  # such as indices and row pointers must be
        values = rng.integers(0, 6, size)
        return np.sort(values) if kind == "sorted" else values
    if kind == "signed":
        return rng.normal(0, 4, size) if dtype.is_float else rng.integers(-20, 21, size)
    if kind == "wide" and dtype.is_float:
        return rng.normal(0, 1, size) * 10.0 ** rng.integers(-6, 7, size)
    if kind == "wide":
        return rng.integers(int(dtype.lowest), int(dtype.highest), size, dtype.numpy, endpoint=True)
    if kind == "constant":
        choices = [n + step for n in (*literals, 0) for step in (-1, 0, 1)]
    else:
        choices = [dtype.lowest, dtype.highest, 0, 1, -1]
        if dtype.is_float:
            choices += [np.nan, -0.0, 1e-40, 3e38]
    if dtype.is_float:
        return rng.choice(np.array(choices, np.float64), size)
    wrapped = [int(n) % (1 << 64) for n in choices if np.isfinite(float(n))]
    return rng.choice(np.array(wrapped, np.uint64), size)


def _trials(body: Body) -> Iterator[_Trial]:
    parts = scalars.walk(*(e for s in statements(body) for e in expressions_of(s)))
    literals = [part.value.item() for part in parts if isinstance(part, scalars.Literal)]
    rng = np.random.default_rng(0)
    longest = 0.0
    for kind in ("small", "signed", "zeros", "bits", "sorted", "wide", "edge", "constant", "signed", "edge", "small"):
        with np.errstate(all="ignore"):
            before = {
                b: _contents(kind, b.dtype, b.size, literals, rng).astype(b.dtype.numpy) for b in buffers_of(body)
            }
        after = {buffer: array.copy() for buffer, array in before.items()}
        budget = min(_STEPS, 20 * longest + 10_000) if longest else _STEPS
        interpreter = Interpreter(after, budget)
        try:
            interpreter.run(body)
        except (IndexError, TimeoutError):
            continue
        longest = max(longest, budget - interpreter.steps)
        yield _Trial(f"{kind} values", before, after, budget - interpreter.steps)


class Vetter:
    """With a `baseline`, a kernel must also take fewer cycles than that, over all trials together."""

    def __init__(self, body: Body, baseline: MappedTask | None = None) -> None:
        self.trials = list(_trials(body))
        self.to_beat = sum(baseline.run(trial.memory()) for trial in self.trials) if baseline else inf

    def vet(self, candidate: MappedTask) -> None:
        """Raises a RejectedError that gives the reason, unless the candidate passes."""
        if len(self.trials) < _FEWEST_TRIALS:
            raise RejectedError("the task cannot be tested: it fails, or runs too long, on generated inputs")
        cycles = 0
        for trial in self.trials:
            memory = trial.memory()
            try:
                cycles += candidate.run(memory, min(self.to_beat, _CYCLES_A_STEP * trial.steps))
            except TimeoutError:
                raise RejectedError(f"not faster: on {trial.title} it was stopped for running too long") from None
            except InputError as error:
                raise RejectedError(f"wrong: on {trial.title}, {error}") from None
            for buffer, expected in trial.after.items():
                found = np.array(memory[buffer.name], buffer.dtype.numpy)
                bits = f"u{buffer.dtype.bytes}"
                both_nan = (found != found) & (expected != expected)
                wrong = np.flatnonzero((found.view(bits) != expected.view(bits)) & ~both_nan)
                if wrong.size:
                    at = wrong[0]
                    raise RejectedError(
                        f"wrong: on {trial.title}, {buffer.name}[{at}] is {found[at]}, not {expected[at]}"
                    )
        if cycles >= self.to_beat:
            count = len(self.trials)
            raise RejectedError(f"not faster: {cycles / count:g} cycles on average, against {self.to_beat / count:g}")
        if self.to_beat < inf:
            self.to_beat = cycles
