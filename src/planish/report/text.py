"""Reports and profiles for a terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

Entry = dict[str, Any]

_SECTION_LINES = 60
_LONGEST_SIZE = 90  # characters; a longer formula is left to the HTML and the JSON
_NAMES_SHOWN = 3
_ROWS_SHOWN = 10
_SCOPES_SHOWN = 24


def printable(text: str) -> str:
    """Names come from models, so none may move the cursor, start a line or reorder one."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _joined(lines: Iterable[str]) -> str:
    return "\n".join(printable(line).rstrip() for line in lines)


def quantity(number: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if number < 999.5 or prefix == "T":
            break
        number /= 1000
    return f"{number:.3g} {prefix}{unit}"


def headline(report: Entry) -> str:
    name = printable(report["tree"]["name"])
    operations = report["operations"]
    launches = report["launches"]
    return f"{name}: {len(operations)} ops -> {len(launches)} kernel launches"


def launch_title(launch: Entry, operations: list[Entry]) -> str:
    others = len(launch["operations"]) - 1
    return _title(operations[launch["heaviest"]]) + f" + {others} fused" * bool(others)


def _title(operation: Entry) -> str:
    return f"{operation['kind']} '{operation['name']}'"


def _place(operation: Entry) -> str:
    source = operation["source"]
    return f"  ({':'.join(str(part) for part in source.values() if part)})" if source else ""


def _some(names: Sequence[str]) -> str:
    hidden = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {hidden} more" * (hidden > 0)


def _traffic(report: Entry) -> list[str]:
    moved = report["traffic"]["intermediate_bytes"]
    formula = report["traffic"]["formula"]
    if moved is not None:
        return [f"intermediate traffic: {quantity(moved, 'B')}"]
    return [f"intermediate traffic: {formula} bytes"] if formula and len(formula) < _LONGEST_SIZE else []


def _sections(report: Entry) -> list[str]:
    lines = []
    for section in report["sections"]:
        body = section["text"].splitlines()
        hidden = len(body) - _SECTION_LINES
        if hidden > 0 and not section.get("is_whole"):
            body[_SECTION_LINES:] = [f"... {hidden} more lines are in the HTML and the JSON"]
        lines += ["", section["title"], *(f"  {line}" for line in body)]
    return lines


def format_report(report: Entry) -> str:
    operations = report["operations"]
    fates = Counter(operation["fate"] for operation in operations)
    lines = [headline(report), ", ".join(f"{count} {fate}" for fate, count in fates.most_common()), *_traffic(report)]
    lines += ["", "Launches"] * bool(report["launches"])
    for launch in report["launches"]:
        geometry = ", ".join(f"{key} {value}" for key, value in launch["geometry"].items())
        condition = f", if {' and '.join(launch['condition'])}" * bool(launch["condition"])
        results = f" -> {', '.join(launch['results'])}" * bool(launch["results"])
        shown = "".join(part for part in (results, f" ({geometry})" * bool(geometry)) if len(part) < _LONGEST_SIZE)
        lines.append(f"{launch['id']:4}  {launch['kind']}{shown}{condition}")
        for operation in (operations[id] for id in launch["operations"]):
            scopes = operation["path"][1:-1]
            within = f" in {'/'.join(scopes)}" * (not all(scope in operation["name"] for scope in scopes))
            lines.append(f"        {_title(operation)}{within}{_place(operation)}")
    alike: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    heaviest = {launch["heaviest"] for launch in report["launches"]}
    for decision in report["decisions"]:
        ids = decision["operations"]
        titles = (_title(operations[id]) for id in [id for id in ids if id in heaviest][-1:] or ids[-1:])
        alike[decision["choice"], decision["reason"]].update(dict.fromkeys(titles))
    lines += ["", "Decisions"] * bool(alike)
    for (choice, reason), names in alike.items():
        lines += [f"  {choice}: {reason}", *[f"        at {_some(list(names))}"] * bool(names)]
    return _joined(lines + _sections(report))


def format_profile(profile: Entry) -> str:
    total = profile["total_ms"]
    operations = profile["operations"]
    peak = profile["peak"]

    def header(title: str) -> list[str]:
        return ["", f"{'ms':>9} {'share':>6} {'GFLOP/s':>8} {'peak':>5} {'GB/s':>7} {'peak':>5}  {title}"]

    def row(entry: Entry, title: str) -> str:
        ms = entry["ms"]
        shares = entry.get("share_of_peak")
        flops, moved = (entry[amount] / ms / 1e6 if ms else 0 for amount in ("flops", "bytes"))
        first, second = (f"{shares[amount]:.0%}" if shares else "" for amount in ("flops", "bytes"))
        return f"{ms:9.3f} {ms / (total or 1):6.1%} {flops:8.1f} {first:>5} {moved:7.1f} {second:>5}  {title}"

    lines = [
        headline(profile),
        f"{total:.3f} ms in launches; {profile['run_ms']:.3f} ms a call unprofiled (medians of {profile['runs']})",
        *_traffic(profile),
    ]
    if peak:
        rates = quantity(peak["flops_per_second"], "FLOP/s"), quantity(peak["bytes_per_second"], "B/s")
        lines.append("this machine's peak: {} in f32, {} from memory".format(*rates))
    lines += header("scope")
    scopes = [profile["tree"]]
    for scope in scopes:
        scopes += scope["children"]
    shown = {id(scope) for scope in sorted(scopes, key=lambda scope: -scope["ms"])[:_SCOPES_SHOWN] if scope["ms"]}
    pending = [(profile["tree"], 0)]
    while pending:
        scope, depth = pending.pop()
        lines.append(row(scope, "  " * depth + scope["name"]))
        large = [child for child in scope["children"] if id(child) in shown]
        pending += [(child, depth + 1) for child in reversed(large)]
    lines += header("kind of operation")
    lines += [row(kind, f"{kind['kind']} ({kind['count']})") for kind in profile["kinds"][:_ROWS_SHOWN]]
    lines += header("slowest launches")
    for launch in sorted(profile["launches"], key=lambda launch: -launch["ms"])[:_ROWS_SHOWN]:
        calls = f", {launch['calls']} calls" * (launch["calls"] != 1)
        lines.append(row(launch, f"#{launch['id']} {launch_title(launch, operations)}{calls}"))
    memory = profile["memory"]
    if memory["live"]:
        lines += ["", f"Live tensors peak at {quantity(memory['bytes'], 'B')}, in launch #{memory['launch']}:"]
        for tensor in memory["live"][:_ROWS_SHOWN]:
            owner = tensor["tensor"] if tensor["operation"] is None else _title(operations[tensor["operation"]])
            lines.append(f"{quantity(tensor['bytes'], 'B'):>9}  {owner}")
    return _joined([*lines, *_sections(profile), "", profile["attribution"]])
