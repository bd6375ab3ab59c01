"""A profile in the Trace Event format, which Perfetto and chrome://tracing open."""

from typing import Any

from planish.report.text import launch_title


def trace(profile: dict[str, Any]) -> dict[str, Any]:
    """The launches end to end, each under the scopes of the operation that takes most of its time."""
    operations = profile["operations"]
    events: list[dict[str, Any]] = []
    open_scopes: list[dict[str, Any]] = []
    now = 0  # in whole nanoseconds, so that no rounding makes a slice outlast its parent

    def begin(name: str, category: str, **details: Any) -> dict[str, Any]:
        events.append({"name": name, "cat": category, "ph": "X", "pid": 1, "tid": 1, "ts": now, "args": details})
        return events[-1]

    for launch in profile["launches"]:
        if not launch["calls"]:
            continue
        path = operations[launch["heaviest"]]["path"][:-1]
        kept = 0
        while kept < min(len(path), len(open_scopes)) and open_scopes[kept]["name"] == path[kept]:
            kept += 1
        open_scopes[kept:] = [begin(name, "scope") for name in path[kept:]]
        details = {key: launch[key] for key in ("id", "kind", "calls", "bytes", "flops")}
        paths = [" > ".join(operations[id]["path"]) for id in launch["operations"]]
        own = begin(launch_title(launch, operations), "launch", **details, operations=paths)
        now += round(launch["ms"] * 1e6)
        for event in (*open_scopes, own):
            event["dur"] = now - event["ts"]
    for event in events:
        event.update(ts=event["ts"] / 1e3, dur=event["dur"] / 1e3)
    title = {"name": "process_name", "ph": "M", "pid": 1, "args": {"name": f"Planish on {profile['target']}"}}
    return {"traceEvents": [title, *events], "displayTimeUnit": "ms"}
