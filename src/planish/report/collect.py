"""Gathers the record of a compilation into a report, which keeps nothing of the compiler alive."""

import linecache
from collections.abc import Mapping, Sequence
from typing import Any

from planish.base.origins import Operation, Origins, Provenance
from planish.ir.host import HostProgram, Launch, Step
from planish.ir.text import format_group
from planish.report.conditions import Deciders, condition_text, decided_by, most_trips
from planish.report.dataflow import Dataflow
from planish.report.footprint import planned_footprint
from planish.report.formulas import formula
from planish.report.records import Command, LaunchRecord
from planish.report.report import FORMAT, Report, pack
from planish.report.weights import weights_entries, weights_section

_LONGEST_LINE = 300


def collect(
    provenance: Provenance,
    records: Sequence[LaunchRecord],
    target: str,
    program: HostProgram | None,
    sections: Mapping[str, Any],
    deciders: Deciders,
    steps: list[Step] | None = None,
) -> Report:
    """`program` is None for a target that does without the host IR. `sections` are the target's own entries.

    `steps` take the place of the program's, for a target whose launches are not those of the host IR.
    """
    # Only the copy of an input or a weight that the model returns as it is can lack an operation.
    origins = [r.launch.origins or provenance.add(_result_name(r.launch), "Output") for r in records]
    flow = Dataflow(program.steps, program.outputs, {}) if program else None
    traffic = flow.intermediate_traffic if flow else None
    if program and steps is not None:
        flow = Dataflow(steps, program.outputs, {r.launch.id: r.access for r in records if r.access})
    positions = {record.launch.id: position for position, record in enumerate(records)}
    data: dict[str, Any] = {
        "format": FORMAT,
        "target": target,
        "operations": _operations(provenance, set().union(*origins)),
        "tree": _tree(provenance),
        "groups": [
            {"id": id, "operations": sorted(origins[position]), "body": _body(records[position].launch)}
            for id, position in positions.items()
        ],
        "launches": [
            _launch(n, record, origins[n], provenance.work, flow, positions) | _gating(record, deciders, provenance)
            for n, record in enumerate(records)
        ],
        "decisions": [
            {"operations": sorted(d.origins), "choice": d.choice, "reason": d.reason} for d in provenance.decisions
        ],
        "traffic": {
            "intermediate_bytes": traffic if isinstance(traffic, int) else None,
            "formula": None if traffic is None else str(traffic),
        },
        "sections": [],
    }
    costs = _costs(provenance, records, flow, positions) | {"traffic": None if traffic is None else formula(traffic)}
    kernels = {record.kernel: record.code for record in records if record.code}
    texts = {name: text if isinstance(text, str) else text() for name, text in kernels.items()}
    code = {name: pack(text) for name, text in texts.items()}
    data.update(sections)
    data["footprint"] = planned_footprint(program, sum(map(len, texts.values()))) | sections.get("footprint", {})
    if provenance.stored_weights is not None:
        data["quantize"] = weights_entries(provenance.stored_weights)
        data["sections"] = [weights_section(provenance.stored_weights), *data["sections"]]
    return Report(data, costs, code)


def _result_name(launch: Launch | Command) -> str:
    return launch.group.stages[-1].target.name if isinstance(launch, Launch) else "result"


def _body(launch: Launch | Command) -> str:
    return launch.body if isinstance(launch, Command) else format_group(launch.group)


def _operations(provenance: Provenance, launched: set[int]) -> list[dict[str, Any]]:
    fates: dict[int, str] = {}
    for fate, ids in (
        ("view", provenance.views),
        ("folded", provenance.folded),
        ("merged", provenance.merged),
        ("launched", launched),
    ):
        fates.update(dict.fromkeys(ids, fate))

    files = {operation.file for operation in provenance.operations if operation.file}
    lines = {file: _lines(file, provenance) for file in files}

    def describe(operation: Operation) -> dict[str, Any]:
        entry = {
            "id": operation.id,
            "name": operation.name,
            "kind": operation.kind,
            "path": [provenance.model, *operation.scope, operation.name],
            "source": {"file": operation.file, "line": operation.line} if operation.file else None,
            "fate": fates.get(operation.id, "dead"),
        }
        if operation.file and operation.line and 0 < operation.line <= len(lines[operation.file]):
            entry["text"] = lines[operation.file][operation.line - 1].strip()[:_LONGEST_LINE]
        if entry["fate"] == "merged":
            entry["merged_into"] = sorted(provenance.merged[operation.id])
        return entry

    return [describe(operation) for operation in provenance.operations]


def _lines(file: str, provenance: Provenance) -> list[str]:
    if file in provenance.texts:
        return provenance.texts[file].split("\n")
    linecache.checkcache(file)
    return linecache.getlines(file) if file.endswith(".py") else []


def _tree(provenance: Provenance) -> dict[str, Any]:
    scopes: dict[tuple[str, ...], dict[str, Any]] = {(): {"name": provenance.model, "operations": [], "children": []}}
    for operation in provenance.operations:
        if operation.scope not in scopes:
            for depth in range(1, len(operation.scope) + 1):
                path = operation.scope[:depth]
                if path not in scopes:
                    scopes[path] = {"name": path[-1], "operations": [], "children": []}
                    scopes[path[:-1]]["children"].append(scopes[path])
        scopes[operation.scope]["operations"].append(operation.id)
    return scopes[()]


def _launch(
    id: int,
    record: LaunchRecord,
    origins: Origins,
    work: dict[int, int],
    flow: Dataflow | None,
    positions: dict[int, int],
) -> dict[str, Any]:
    launch = record.launch
    producers: Sequence[int]
    if isinstance(launch, Command):
        producers = launch.reads_from
        results = []
    else:
        producers = flow.producers.get(launch.id, ()) if flow else ()
        results = list(record.access.writes) if record.access else launch.group.writes()
    return {
        "id": id,
        "kind": record.kind,
        "group": launch.id,
        "kernel": record.kernel,
        "language": record.language,
        "operations": sorted(origins),
        "heaviest": max(origins, key=lambda id: (work.get(id, 0), id)),
        "results": [str(tensor.type) for tensor in results],
        "geometry": record.geometry,
        "reads_from": [positions[producer] for producer in producers if producer in positions],
    }


def _gating(record: LaunchRecord, deciders: Deciders, provenance: Provenance) -> dict[str, Any]:
    conditions = record.launch.conditions
    return {
        "condition": [condition_text(each, deciders, provenance) for each in conditions],
        "decided_by": decided_by(conditions, deciders),
        "trips": most_trips(conditions),
    }


def _costs(
    provenance: Provenance, records: Sequence[LaunchRecord], flow: Dataflow | None, positions: dict[int, int]
) -> dict[str, Any]:
    """What a profile needs beside its times."""
    launches = [(0, 0)] * len(records)
    for id, position in positions.items():
        launch = records[position].launch
        if flow and isinstance(launch, Launch):
            launches[position] = formula(flow.bytes.get(id, 0)), formula(flow.flops.get(id, 0))
    last = len(records) - 1
    buffers = []
    for b in flow.buffers if flow else ():
        if b.first in positions:
            life = positions[b.first], positions.get(b.last, last)
            later_writers = [positions[id] for id in b.later_writers]
            buffers.append((b.tensor.name, b.operation, *life, formula(b.tensor.type.bytes), *later_writers))
    return {
        "launches": launches,
        "buffers": buffers,
        "work": [provenance.work.get(operation.id, 0) for operation in provenance.operations],
    }
