"""Turns the output of `speed.py --json` into the table and the chart of docs/performance.md."""

import argparse
import json
from dataclasses import astuple
from pathlib import Path

from workloads import WORKLOADS

import planish
from planish.report.profile import Peak
from planish.targets.cpu.peak import cpu_peak

PEAK_TRIES = 60
LEFT = 150
ROW = 30
COLOURS = "#1f6fb2", "#8dbfe6"


def best_peak() -> Peak:
    """On one thread. A neighbour on a shared machine can halve it for seconds, so this takes the best of many."""
    peaks = [astuple(cpu_peak.__wrapped__(1)) for _ in range(PEAK_TRIES)]
    return Peak(*map(max, zip(*peaks)))


def share_of_peak(name: str, ms: float, peak: Peak) -> str:
    """Of the FMA peak or of the copy bandwidth, whichever is nearer."""
    workload = WORKLOADS[name]
    launches = planish.compile(workload.model(), threads=1).profile(workload.feeds()).to_dict()["launches"]
    flops, moved = (sum(launch[key] for launch in launches) / (ms / 1e3) for key in ("flops", "bytes"))
    shares = {"FMA": flops / peak.flops_per_second, "memory": moved / peak.bytes_per_second}
    limit = max(shares, key=shares.__getitem__)
    return f"{shares[limit]:.0%} {limit}"


def table(rows: dict[str, list[dict]], peak: Peak) -> str:
    threads = [record["threads"] for record in next(iter(rows.values()))]
    titles = [title for n in threads for title in (f"ms on {n}", "Best peer's", "Ratio")]
    lines = [["Workload", *titles, "Ready, s", "Memory, MB", "Share of peak"], ["---"] + ["--:"] * (len(titles) + 3)]
    for name, records in rows.items():
        cells = [f"`{name}`"]
        for record in records:
            peers = [figures["ms"] for engine, figures in record["engines"].items() if engine != "planish"]
            times = record["engines"]["planish"]["ms"], min(peers)
            cells += [*(f"{ms:.0f}" if ms >= 100 else f"{ms:.3g}" for ms in times), f"**{record['ratio']:.2f}**"]
        ours, theirs = (records[0]["engines"][engine] for engine in ("planish", "onnxruntime"))
        cells += [
            f"{ours['ready_s']:.1f} ({theirs['ready_s']:.1f})",
            f"{ours['peak_mb']:.0f} ({theirs['peak_mb']:.0f})",
        ]
        lines.append([*cells, share_of_peak(name, ours["ms"], peak)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(rows: dict[str, list[dict]]) -> str:
    unit = 560 / max(record["ratio"] for records in rows.values() for record in records)
    bottom = 40 + ROW * len(rows)
    parts = []
    for row, (name, records) in enumerate(rows.items()):
        top = 36 + ROW * row
        height = (ROW - 6) / len(records)
        parts.append(f'<text x="{LEFT - 8}" y="{top + 16}" text-anchor="end">{name}</text>')
        for n, (record, colour) in enumerate(zip(records, COLOURS)):
            y = top + n * height
            width = unit * record["ratio"]
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="{height - 1}" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + width + 4:.0f}" y="{y + 10}" font-size="11">{record["ratio"]:.2f}</text>')
    for n, (record, colour) in enumerate(zip(next(iter(rows.values())), COLOURS)):
        label = f"{record['threads']} thread{'s' * (record['threads'] > 1)}"
        parts.append(f'<rect x="{560 + 100 * n}" y="11" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{576 + 100 * n}" y="22">{label}</text>')
    parts.append(f'<path d="M{LEFT + unit:.0f} 32V{bottom}" stroke="#222" stroke-dasharray="3"/>')
    parts.append(f'<text x="{LEFT + unit:.0f}" y="{bottom + 14}" text-anchor="middle">the fastest peer</text>')
    parts.append(f'<text x="{LEFT}" y="22" font-weight="bold">Times as fast as the fastest peer</text>')
    size = f'width="760" height="{bottom + 24}"'
    header = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([header, f'<rect {size} fill="white"/>', *parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    rows: dict[str, list[dict]] = {}
    for record in json.loads(args.figures.read_text()):
        rows.setdefault(record["workload"], []).append(record)
    if args.chart:
        args.chart.write_text(chart(rows))
    peak = best_peak()
    print(table(rows, peak))
    print(f"\nPeaks: {peak.flops_per_second / 1e9:.0f} GFLOP/s and {peak.bytes_per_second / 1e9:.0f} GB/s")


if __name__ == "__main__":
    main()
