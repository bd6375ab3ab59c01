"""The part of a report that says what `quantize=` did to each tensor."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from planish.base.origins import StoredWeights
from planish.report.records import section
from planish.report.text import printable, quantity


def weights_entries(weights: Sequence[StoredWeights]) -> list[dict[str, Any]]:
    return [asdict(each) | {"operations": sorted(each.operations)} for each in weights]


def weights_section(weights: Sequence[StoredWeights]) -> dict[str, Any]:
    """A table with the largest errors first, and then the tensors that were left."""
    changed = sorted((each for each in weights if each.reason is None), key=lambda each: -each.error)
    before = quantity(sum(each.bytes for each in changed), "B")
    after = quantity(sum(each.stored_bytes for each in changed), "B")
    lines = [f"{len(changed)} of {len(weights)} tensors were quantised, from {before} to {after}."]
    if changed:
        lines.append("An error is the norm of the change, as a share of the norm of the weights.")
    lines += [f"{each.error:8.3%}  {each.format:4}  {_title(each)}" for each in changed]
    lines += [f"{'left':>8}  {each.format:4}  {_title(each)}: {each.reason}" for each in weights if each.reason]
    return section("Quantised weights", "\n".join(map(printable, lines))) | {"is_whole": True}


def _title(weights: StoredWeights) -> str:
    return f"{' = '.join(weights.names)}  {weights.type}"
