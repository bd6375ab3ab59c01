"""Gathers the record of a compilation into the report's plain data."""

from collections.abc import Sequence
from typing import Any

from planish.base.origins import Operation, Provenance
from planish.ir.host import Launch
from planish.ir.text import format_group
from planish.report.records import Command, LaunchRecord

FORMAT = 1


def collect(provenance: Provenance, records: Sequence[LaunchRecord], target: str) -> dict[str, Any]:
    launched = {id for record in records for id in record.launch.origins}

    def fate(id: int) -> str:
        fates = {
            "launched": launched,
            "merged": provenance.merged,
            "folded": provenance.folded,
            "view": provenance.views,
        }
        return next((name for name, ids in fates.items() if id in ids), "dead")

    def describe(operation: Operation) -> dict[str, Any]:
        source = {"file": operation.file, "line": operation.line} if operation.file else None
        path = [provenance.model, *operation.scope, operation.name]
        return {
            "id": operation.id,
            "name": operation.name,
            "kind": operation.kind,
            "path": path,
            "source": source,
            "fate": fate(operation.id),
        }

    return {
        "format": FORMAT,
        "target": target,
        "operations": [describe(operation) for operation in provenance.operations],
        "tree": _tree(provenance),
        "groups": [
            {"id": r.launch.id, "operations": sorted(r.launch.origins), "body": _body(r.launch)} for r in records
        ],
        "launches": [
            {
                "id": r.launch.id,
                "kind": r.kind,
                "group": r.launch.id,
                "kernel": r.kernel,
                "operations": sorted(r.launch.origins),
                "geometry": r.geometry,
                "condition": list(r.launch.conditions),
            }
            for r in records
        ],
        "decisions": [
            {"operations": sorted(d.origins), "choice": d.choice, "reason": d.reason} for d in provenance.decisions
        ],
    }


def _body(launch: Launch | Command) -> str:
    return launch.body if isinstance(launch, Command) else format_group(launch.group)


def _tree(provenance: Provenance) -> dict[str, Any]:
    scopes: dict[tuple[str, ...], dict[str, Any]] = {(): {"name": provenance.model, "operations": [], "children": []}}
    for operation in provenance.operations:
        for depth in range(1, len(operation.scope) + 1):
            path = operation.scope[:depth]
            if path not in scopes:
                scopes[path] = {"name": path[-1], "operations": [], "children": []}
                scopes[path[:-1]]["children"].append(scopes[path])
        scopes[operation.scope]["operations"].append(operation.id)
    return scopes[()]
