"""What every target gives back."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planish.base.dtypes import Array
from planish.base.errors import InputError, UnsupportedError
from planish.report.report import Report
from planish.runtime.signature import Signature


@dataclass(frozen=True)
class Measurement:
    nanoseconds: list[int]
    """By launch, added up over its `calls`. If `counted`, they are in its unit."""
    calls: list[int]
    sizes: dict[str, int]
    """The last value of each symbol, by name."""
    counted: tuple[str, int] | None = None
    """On an emulator or a simulator: what it counts in place of time, and how many one whole call takes."""


@dataclass(frozen=True)
class Hardware:
    """What a profile says that it was measured on."""

    processor: str | None = None
    threads: int | None = None


class Executable:
    signature: Signature
    shortcut: Callable[[Any], dict[str, Array] | None] | None = None
    """Tried before `call`, where it is quicker. It gives None for feeds that it does not take."""

    def arrays(self, feeds: Mapping[str, Any]) -> list[Array]:
        """The feeds in order, as `run` takes them. A target with its own memory also lets its own arrays through."""
        return self.signature.arrays(feeds)

    def call(self, feeds: Mapping[str, Any], seed: int | None) -> dict[str, Array]:
        """All of `Program.run`, so that a target can make it quicker."""
        return dict(zip(self.signature.outputs, self.run(self.arrays(feeds), seed)))

    def call_for(self, feeds: Mapping[str, Any], seed: int | None, wanted: tuple[str, ...]) -> dict[str, Array]:
        """As `call`, but only these outputs are given, so that a target can skip the work of the others."""
        results = self.call(feeds, seed)
        return {name: results[name] for name in wanted}

    def call_donating(self, feeds: Mapping[str, Any], seed: int | None, donated: frozenset[str]) -> dict[str, Array]:
        """As `call`, but outputs may take over the memory of the feeds with these names."""
        return self.call(feeds, seed)

    def run(self, arrays: Sequence[Array], seed: int | None = None) -> list[Array]:
        """The results share memory with nothing."""
        raise NotImplementedError

    def run_on_device(self, arrays: Sequence[Array], seed: int | None = None) -> list[Any]:
        """As `run`, but the results stay where the target computes."""
        return self.run(arrays, seed)

    def measure(self, arrays: Sequence[Array], seed: int | None = None) -> Measurement:
        """Runs once, with a clock on each launch."""
        raise UnsupportedError("this target has no launches to time")

    def hardware(self) -> Hardware:
        return Hardware()

    def adopt_report(self, report: Report) -> None:
        """Offers the finished report to a target that writes it into an output format."""

    def report_sections(self) -> dict[str, Any]:
        """What this target adds to the report."""
        return {}

    def export(self, format: str, path: Path) -> None:
        """Writes one of the target's own ahead-of-time formats."""
        raise UnsupportedError(f"this target cannot be built in the format '{format}'")


def seed_value(seed: int | None) -> int:
    """The call's seed as an i64, or a fresh one."""
    try:
        bits = os.urandom(8) if seed is None else (operator.index(seed) % (1 << 64)).to_bytes(8, "little")
    except TypeError:
        raise InputError(f"a seed is a whole number, not {seed!r}") from None
    return int.from_bytes(bits, "little", signed=True)
