"""Two profiles side by side, by source operation."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from planish.report.text import Entry, joined, quantity

_ROWS_SHOWN = 15
_AMOUNTS = ("amount", "bytes", "flops")


class ProfileDiff:
    """What changed from one profile to another. Each is given as its `to_dict()`."""

    def __init__(self, before: Entry, after: Entry) -> None:
        sides = {"before": before, "after": after}
        runs = {side: _run(profile) for side, profile in sides.items()}
        is_comparable = runs["before"]["unit"] == runs["after"]["unit"]
        operations = _paired_operations(sides)
        tables = {
            "operations": operations,
            "scopes": _summed(operations, lambda row: _scopes_of(row["path"])),
            "kinds": _summed(operations, lambda row: [(row["kind"],)]),
        }
        for rows in tables.values():
            for row in rows:
                row["change"] = _change(row, runs, is_comparable)
            rows.sort(key=lambda row: -abs(row["change"]))
        self._json = json.dumps({**runs, "change_in": runs["after"]["unit"] if is_comparable else "share", **tables})

    def to_dict(self) -> dict[str, Any]:
        return json.loads(self._json)

    def to_html(self) -> str:
        """One page that needs no network."""
        from planish.report.page import diff_page

        return diff_page(self.to_dict())

    def _repr_html_(self) -> str:
        from planish.report.page import framed

        return framed(self.to_html())

    def __str__(self) -> str:
        data = self.to_dict()
        lines = [f"{side + ':':7} {_describe(data[side])}" for side in ("before", "after")]
        inputs = data["before"]["inputs"], data["after"]["inputs"]
        if None not in inputs and inputs[0] != inputs[1]:
            lines.append("They were measured with different inputs.")
        if data["change_in"] == "share":
            lines.append("Their units differ, so each change is in the share of the whole.")
        for table, heading in (("kinds", "kind of operation"), ("scopes", "scope"), ("operations", "operation")):
            if data[table]:
                lines += _table(data, data[table][:_ROWS_SHOWN], heading)
        return joined(lines)


def _run(profile: Entry) -> Entry:
    """What a profile says as a whole. One from an earlier release lacks some of it."""
    setup = profile.get("measured_with", {})
    counted = profile.get("counted")
    return {
        "model": profile["tree"]["name"],
        "target": profile["target"],
        **{key: setup.get(key) for key in ("processor", "threads", "inputs", "version")},
        "quantize": sorted({each["format"] for each in profile.get("quantize", ()) if each["reason"] is None}),
        "unit": counted["unit"] if counted else "ms",
        "total": counted["total"] if counted else profile["total_ms"],
        "launches": len(profile["launches"]),
        "footprint": profile.get("footprint"),
    }


def _paired_operations(sides: dict[str, Entry]) -> list[Entry]:
    """Ids may differ, so operations are paired by their scopes, name and kind, and equal ones in their order."""
    rows: dict[Hashable, Entry] = {}
    for side, profile in sides.items():
        seen: Counter[Hashable] = Counter()
        for operation, measures in zip(profile["operations"], _measures(profile)):
            path = operation["path"][1:]
            identity = *path, operation["kind"]
            seen[identity] += 1
            row = rows.setdefault((identity, seen[identity]), {"before": None, "after": None})
            row.update({key: operation[key] for key in ("name", "kind", "source")}, path=path)
            row[side] = measures
    for row in rows.values():
        row["notes"] = _notes(row["before"], row["after"])
    return list(rows.values())


def _measures(profile: Entry) -> list[Entry]:
    """For each operation: what it cost, and how it was compiled."""
    kinds: dict[int, set[str]] = defaultdict(set)
    for launch in profile["launches"]:
        for id in launch["operations"] if launch["calls"] else ():
            kinds[id].add(launch["kind"])
    formats: dict[int, set[str]] = defaultdict(set)
    for weights in profile.get("quantize", ()):
        for id in weights["operations"] if weights["reason"] is None else ():
            formats[id].add(weights["format"])
    return [
        {
            "amount": operation["count" if "counted" in profile else "ms"],
            "bytes": operation["bytes"],
            "flops": operation["flops"],
            "fate": operation["fate"],
            "launches": sorted(kinds[operation["id"]]),
            "weights": sorted(formats[operation["id"]]),
        }
        for operation in profile["operations"]
    ]


def _notes(before: Entry | None, after: Entry | None) -> list[str]:
    """How an operation was compiled differently."""
    if before is None or after is None:
        return ["only after" if before is None else "only before"]
    if before["fate"] != after["fate"]:
        return [f"{before['fate']} -> {after['fate']}"]
    notes = []
    for key, title, none in (("weights", "weights", "as in the model"), ("launches", "runs in", "nothing")):
        if before[key] != after[key]:
            notes.append(f"{title} {', '.join(before[key]) or none} -> {', '.join(after[key]) or none}")
    return notes


def _scopes_of(path: list[str]) -> list[tuple[str, ...]]:
    return [tuple(path[:depth]) for depth in range(1, len(path))]


def _summed(operations: list[Entry], groups_of: Callable[[Entry], list[tuple[str, ...]]]) -> list[Entry]:
    rows: dict[tuple[str, ...], Entry] = {}
    for operation in operations:
        for group in groups_of(operation):
            if group not in rows:
                rows[group] = {"name": "/".join(group), "before": None, "after": None}
            row = rows[group]
            for side in ("before", "after"):
                if operation[side]:
                    so_far = row[side] or dict.fromkeys(_AMOUNTS, 0)
                    row[side] = {amount: so_far[amount] + operation[side][amount] for amount in _AMOUNTS}
    return list(rows.values())


def _change(row: Entry, runs: dict[str, Entry], is_comparable: bool) -> float:
    before, after = (row[side]["amount"] if row[side] else 0 for side in ("before", "after"))
    if is_comparable:
        return after - before
    return after / (runs["after"]["total"] or 1) - before / (runs["before"]["total"] or 1)


def _number(amount: float, unit: str, sign: str = "") -> str:
    return format(amount, sign + {"ms": ".3f", "share": ".1%"}.get(unit, ",.0f"))


def _describe(run: Entry) -> str:
    parts = [f"{_number(run['total'], run['unit'])} {run['unit']} in {run['launches']} launches on {run['target']}"]
    parts += [run["processor"], run["threads"] and f"threads {run['threads']}"]
    parts += [f"quantize {format}" for format in run["quantize"]]
    if weights := (run["footprint"] or {}).get("weight_bytes"):
        parts.append(f"weights {quantity(weights, 'B')}")
    parts.append(run["version"] and f"Planish {run['version']}")
    return f"{run['model']}: {', '.join(filter(None, parts))}"


def _table(data: Entry, rows: list[Entry], heading: str) -> list[str]:
    lines = ["", f"{'before':>13} {'after':>13} {'change':>13}  {heading}"]
    for row in rows:
        cells = [_number(row[side]["amount"], data[side]["unit"]) if row[side] else "-" for side in ("before", "after")]
        cells.append(_number(row["change"], data["change_in"], "+"))
        title = f"{row['kind']} '{row['name']}'" if "kind" in row else row["name"]
        notes = f": {'; '.join(row['notes'])}" if row.get("notes") else ""
        lines.append(f"{' '.join(cell.rjust(13) for cell in cells)}  {title}{notes}")
    return lines
