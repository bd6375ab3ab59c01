"""Reports and profiles for a terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

Entry = dict[str, Any]

_SECTION_LINES = 60
_LONGEST_SIZE = 90  # characters; a longer formula is left to the HTML and the JSON
_NAMES_SHOWN = 3
_ROWS_SHOWN = 10
_SCOPES_SHOWN = 24


def printable(text: str) -> str:
    """Names come from models, so none may move the cursor, start a line or reorder one."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def joined(lines: Iterable[str]) -> str:
    return "\n".join(printable(line).rstrip() for line in lines)


def quantity(number: float, unit: str) -> str:
    """To three digits, as in 1.25 MB."""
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
    title = _title(operations[launch["heaviest"]])
    return f"{title} + {others} fused" if others else title


def _title(operation: Entry) -> str:
    return f"{operation['kind']} '{operation['name']}'"


def _place(operation: Entry) -> str:
    source = operation["source"]
    return f"  ({':'.join(str(part) for part in source.values() if part)})" if source else ""


def _some(names: Sequence[str]) -> str:
    hidden = len(names) - _NAMES_SHOWN
    shown = ", ".join(names[:_NAMES_SHOWN])
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def _traffic(report: Entry) -> list[str]:
    moved = report["traffic"]["intermediate_bytes"]
    formula = report["traffic"]["formula"]
    if moved is not None:
        return [f"intermediate traffic: {quantity(moved, 'B')}"]
    return [f"intermediate traffic: {formula} bytes"] if formula and len(formula) < _LONGEST_SIZE else []


def _footprint(report: Entry) -> list[str]:
    sizes = report.get("footprint", {})  # a stored report may be older than this key
    parts = {"weights": sizes.get("weight_bytes"), "code": sizes.get("code_bytes"), "arena": sizes.get("arena_bytes")}
    known = [f"{part} {quantity(size, 'B')}" for part, size in parts.items() if size]
    return [f"footprint: {', '.join(known)}"] if known and report["launches"] else []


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
    lines += _footprint(report)
    if report["launches"]:
        lines += ["", "Launches"]
    for launch in report["launches"]:
        lines.append(_launch_line(launch))
        lines += [_operation_line(operations[id]) for id in launch["operations"]]
    return joined([*lines, *_decisions(report), *_sections(report)])


def _launch_line(launch: Entry) -> str:
    details = []
    if launch["results"]:
        details.append(f" -> {', '.join(launch['results'])}")
    if launch["geometry"]:
        geometry = ", ".join(f"{key} {value}" for key, value in launch["geometry"].items())
        details.append(f" ({geometry})")
    line = f"{launch['id']:4}  {launch['kind']}"
    line += "".join(detail for detail in details if len(detail) < _LONGEST_SIZE)
    if launch["condition"]:
        line += f", if {' and '.join(launch['condition'])}"
    trips = launch.get("trips", 1)  # a stored report may be older than this key
    if trips not in (1, None) and len(str(trips)) < _LONGEST_SIZE:
        line += f", at most {trips} times"
    return line


def _operation_line(operation: Entry) -> str:
    scopes = operation["path"][1:-1]
    is_said_by_name = all(scope in operation["name"] for scope in scopes)
    within = "" if is_said_by_name else f" in {'/'.join(scopes)}"
    return f"        {_title(operation)}{within}{_place(operation)}"


def _decisions(report: Entry) -> list[str]:
    """Each once, with some of the places where it was made."""
    heaviest = {launch["heaviest"] for launch in report["launches"]}
    places: dict[tuple[str, str], list[str]] = {}
    for decision in report["decisions"]:
        titles = places.setdefault((decision["choice"], decision["reason"]), [])
        ids = decision["operations"]
        candidates = [id for id in ids if id in heaviest] or ids
        if candidates:
            titles.append(_title(report["operations"][candidates[-1]]))
    lines = ["", "Decisions"] if places else []
    for (choice, reason), titles in places.items():
        lines.append(f"  {choice}: {reason}")
        if titles:
            distinct = list(dict.fromkeys(titles))
            lines.append(f"        at {_some(distinct)}")
    return lines


def count_of(entry: Entry) -> int:
    """In a counted profile, where each nanosecond stands for one unit."""
    return round(entry["ms"] * 1e6)


def setup_lines(profile: Entry) -> list[str]:
    """What a profile was measured with."""
    setup = profile["measured_with"]
    machine = [profile["target"], setup.get("processor")]
    if threads := setup.get("threads"):
        machine.append("1 thread" if threads == 1 else f"{threads} threads")
    inputs = [f"{name} {type}" for name, type in setup.get("inputs", {}).items()]
    return [f"on {', '.join(filter(None, machine))}", *([f"inputs: {_some(inputs)}"] if inputs else [])]


def format_profile(profile: Entry) -> str:
    total = profile["total_ms"]
    summary = f"{total:.3f} ms in launches; {profile['run_ms']:.3f} ms a call unprofiled (medians of {profile['runs']})"
    table = _time_table
    if counted := profile.get("counted"):
        summary = f"{counted['total']:,} {counted['unit']} a call: a count in software, not a time on hardware"
        table = partial(_count_table, counted["unit"])
    lines = [headline(profile), summary, *setup_lines(profile), *_traffic(profile), *_footprint(profile)]
    if peak := profile["peak"]:
        arithmetic = quantity(peak["flops_per_second"], "FLOP/s")
        memory = quantity(peak["bytes_per_second"], "B/s")
        lines.append(f"this machine's peak: {arithmetic} in f32, {memory} from memory")
    kinds = [(kind, f"{kind['kind']} ({kind['count']})") for kind in profile["kinds"][:_ROWS_SHOWN]]
    lines += table("scope", _slowest_scopes(profile["tree"]), total)
    lines += table("kind of operation", kinds, total)
    lines += table("slowest launches", _slowest_launches(profile), total)
    return joined([*lines, *_live_tensors(profile), *_sections(profile), "", profile["attribution"]])


def _time_table(heading: str, rows: list[tuple[Entry, str]], total_ms: float) -> list[str]:
    """Each row is an entry with times, and its title."""
    lines = ["", f"{'ms':>9} {'share':>6} {'GFLOP/s':>8} {'peak':>5} {'GB/s':>7} {'peak':>5}  {heading}"]
    for entry, title in rows:
        ms = entry["ms"]
        share = ms / (total_ms or 1)
        lines.append(f"{ms:9.3f} {share:6.1%} {_rate(entry, 'flops', 8)} {_rate(entry, 'bytes', 7)}  {title}")
    return lines


def _count_table(unit: str, heading: str, rows: list[tuple[Entry, str]], total_ms: float) -> list[str]:
    lines = ["", f"{unit:>14} {'share':>6}  {heading}"]
    return lines + [f"{count_of(entry):14,} {entry['ms'] / (total_ms or 1):6.1%}  {title}" for entry, title in rows]


def _rate(entry: Entry, amount: str, width: int) -> str:
    """Two columns: billions a second, and the share of the machine's peak."""
    rate = entry[amount] / entry["ms"] / 1e6 if entry["ms"] else 0
    shares = entry.get("share_of_peak")
    share = f"{shares[amount]:.0%}" if shares else ""
    return f"{rate:{width}.1f} {share:>5}"


def all_scopes(tree: Entry) -> list[Entry]:
    """Each before its children."""
    scopes = [tree]
    for scope in scopes:  # the list grows as it is walked
        scopes.extend(scope["children"])
    return scopes


def _slowest_scopes(tree: Entry) -> list[tuple[Entry, str]]:
    """In the order of the tree, and indented by their depth."""
    slowest = sorted(all_scopes(tree), key=lambda scope: -scope["ms"])[:_SCOPES_SHOWN]
    shown = {id(scope) for scope in slowest if scope["ms"]}
    rows = []
    pending = [(tree, 0)]
    while pending:
        scope, depth = pending.pop()
        rows.append((scope, "  " * depth + scope["name"]))
        pending += [(child, depth + 1) for child in reversed(scope["children"]) if id(child) in shown]
    return rows


def _slowest_launches(profile: Entry) -> list[tuple[Entry, str]]:
    rows = []
    for launch in sorted(profile["launches"], key=lambda launch: -launch["ms"])[:_ROWS_SHOWN]:
        title = f"#{launch['id']} {launch_title(launch, profile['operations'])}"
        if launch["calls"] != 1:
            title += f", {launch['calls']} calls"
        rows.append((launch, title))
    return rows


def _live_tensors(profile: Entry) -> list[str]:
    memory = profile["memory"]
    if not memory["live"]:
        return []
    lines = ["", f"Live tensors peak at {quantity(memory['bytes'], 'B')}, in launch #{memory['launch']}:"]
    for tensor in memory["live"][:_ROWS_SHOWN]:
        operation = tensor["operation"]
        owner = tensor["tensor"] if operation is None else _title(profile["operations"][operation])
        lines.append(f"{quantity(tensor['bytes'], 'B'):>9}  {owner}")
    return lines
