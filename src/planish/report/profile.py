"""Puts measured times on a report."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import accumulate
from typing import Any

from planish.base.errors import InputError
from planish.report.diff import ProfileDiff
from planish.report.formulas import value_of
from planish.report.report import Report, private_parts
from planish.report.text import all_scopes, count_of, format_profile
from planish.report.trace import trace

ATTRIBUTION = (
    "A launch's time is measured. Its division among the operations fused into it is an estimate: "
    "each gets a share in proportion to the arithmetic that it would do alone."
)
_AMOUNTS = ("ms", "bytes", "flops")


@dataclass(frozen=True)
class Peak:
    """What the machine can do on the program's threads."""

    flops_per_second: float
    bytes_per_second: float


@dataclass(frozen=True)
class Timing:
    launch_ms: Sequence[float]
    calls: Sequence[int]
    sizes: Mapping[str, int]
    run_ms: float
    """Of a whole call with no clock on its launches."""
    runs: int
    counted: tuple[str, int] | None = None
    """A unit and the total of a call, where there are counts and no times. `launch_ms` has a nanosecond for each."""
    measured_with: Mapping[str, Any] = field(default_factory=dict)


class Profile(Report):
    """A report with measured times. docs/profiling.md describes each figure."""

    __slots__ = ()

    def __str__(self) -> str:
        return format_profile(self.to_dict())

    def to_trace(self) -> dict[str, Any]:
        """The launches in the Trace Event format. Perfetto opens it once it is written as JSON."""
        return trace(self.to_dict())

    def diff(self, other: "Profile") -> ProfileDiff:
        """This profile beside a later one, by source operation."""
        if not isinstance(other, Profile):
            raise InputError(f"a profile is set beside another profile, not beside a {type(other).__name__}")
        return ProfileDiff(self.to_dict(), other.to_dict())


def profile_of(report: Report, timing: Timing, peak: Peak | None) -> Profile:
    data = report.to_dict()
    costs, code = private_parts(report)
    for launch, ms, calls, formulas in zip(
        data["launches"], timing.launch_ms, timing.calls, costs["launches"], strict=True
    ):
        moved, flops = (calls * max(0, value_of(each, timing.sizes)) for each in formulas)
        launch.update(ms=ms, calls=calls, bytes=moved, flops=flops)
    _divide(data, costs["work"])
    scopes = _roll_up(data)
    kinds = _kinds(data["operations"])
    for entry in (*data["launches"], *scopes, *kinds):
        entry["share_of_peak"] = _share_of_peak(entry, peak)
    if costs["traffic"] is not None:
        data["traffic"]["intermediate_bytes"] = value_of(costs["traffic"], timing.sizes)
    data.update(
        total_ms=sum(timing.launch_ms),
        run_ms=timing.run_ms,
        runs=timing.runs,
        measured_with=dict(timing.measured_with),
        kinds=kinds,
        peak=asdict(peak) if peak else None,
        memory=_high_point(costs["buffers"], timing),
        attribution=ATTRIBUTION,
    )
    if timing.counted:
        unit, total = timing.counted
        data["counted"] = {"unit": unit, "total": total}
        data["attribution"] = ATTRIBUTION.replace("time is measured", f"{unit} are counted").replace("Its", "Their")
        for entry in (*data["launches"], *scopes, *data["operations"]):
            entry["count"] = count_of(entry)
    return Profile(data, costs, code)


def _divide(data: dict[str, Any], work: list[int]) -> None:
    """Shares the amounts of each launch among its operations, as `ATTRIBUTION` says."""
    operations = data["operations"]
    appearances = Counter(id for launch in data["launches"] for id in launch["operations"])
    for operation in operations:
        operation.update(dict.fromkeys(_AMOUNTS, 0.0))
    for launch in data["launches"]:
        weights = [work[id] / appearances[id] for id in launch["operations"]]
        if not any(weights):
            weights = [1] * len(weights)
        total = sum(weights)
        for id, weight in zip(launch["operations"], weights):
            for amount in _AMOUNTS:
                operations[id][amount] += launch[amount] * weight / total


def _roll_up(data: dict[str, Any]) -> list[dict[str, Any]]:
    """Gives each scope the sums of what it holds, and lists the scopes."""
    scopes = all_scopes(data["tree"])
    for scope in reversed(scopes):
        parts = scope["children"] + [data["operations"][id] for id in scope["operations"]]
        scope.update({amount: sum(part[amount] for part in parts) for amount in _AMOUNTS})
    return scopes


def _kinds(operations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    by_kind: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for operation in operations:
        if operation["fate"] == "launched":
            by_kind[operation["kind"]].append(operation)
    kinds: list[dict[str, Any]] = [
        {"kind": kind, "count": len(members), **{amount: sum(m[amount] for m in members) for amount in _AMOUNTS}}
        for kind, members in by_kind.items()
    ]
    return sorted(kinds, key=lambda entry: -entry["ms"])


def _share_of_peak(entry: dict[str, Any], peak: Peak | None) -> dict[str, float] | None:
    if peak is None or not entry["ms"]:
        return None
    seconds = entry["ms"] / 1e3
    return {
        "flops": entry["flops"] / seconds / peak.flops_per_second,
        "bytes": entry["bytes"] / seconds / peak.bytes_per_second,
    }


def _high_point(buffers: list[Any], timing: Timing) -> dict[str, Any]:
    """The launch at which the most memory is live, with the tensors that make it up."""
    made = [
        (name, owner, first, last, max(0, value_of(size, timing.sizes)))
        for name, owner, first, last, size, *later_writers in buffers
        if any(timing.calls[writer] for writer in (first, *later_writers))
    ]
    changes = [0] * (len(timing.calls) + 1)
    for _, _, first, last, size in made:
        changes[first] += size
        changes[last + 1] -= size
    live = list(accumulate(changes))
    top = live.index(max(live))
    tensors = [
        {"tensor": name, "operation": owner, "bytes": size}
        for name, owner, first, last, size in made
        if first <= top <= last
    ]
    return {"bytes": live[top], "launch": top if made else None, "live": sorted(tensors, key=lambda t: -t["bytes"])}
