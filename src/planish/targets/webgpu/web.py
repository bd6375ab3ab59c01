"""Writes a program as static files for a browser."""

import json
from dataclasses import fields, is_dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from planish.base.version import __version__
from planish.report.profile import ATTRIBUTION
from planish.report.published import folder_remover, published
from planish.report.report import Report, private_parts
from planish.targets.gpu.commands import GpuArtifact

_RUNTIME = ("planish.js", "walk.js", "profile.js", "index.html")


def write_site(artifact: GpuArtifact, report: Report, folder: Path) -> None:
    graph = _plain(artifact.graph)
    graph["sizes"] = [["number", str(row[1])] if row[0] == "number" else row for row in graph["sizes"]]  # beyond 2^53
    graph["weights"] = [block.nbytes for block in artifact.weights]
    (folder / "shaders").mkdir(parents=True, exist_ok=True)
    for kernel in graph["kernels"]:
        (folder / "shaders" / f"{kernel['name']}.wgsl").write_text(kernel.pop("code"), "utf-8")
    for number, block in enumerate(artifact.weights):
        (folder / f"weights-{number}.bin").write_bytes(block.data)
    graph["commands"] = folder_remover(report)(graph["commands"])  # their errors name source files
    _write_json(folder / "program.json", graph)
    _write_report(published(report), folder)
    for name in _RUNTIME:
        (folder / name).write_bytes(files(__package__).joinpath(name).read_bytes())


def _write_report(report: Report, folder: Path) -> None:
    """A page fetches these only when it asks for the report or a profile."""
    costs, _ = private_parts(report)
    _write_json(folder / "report.json", report.to_dict())
    _write_json(folder / "costs.json", costs | {"attribution": ATTRIBUTION, "version": __version__})
    (folder / "inspector.html").write_bytes(report.to_html().encode())


def _write_json(path: Path, data: Any) -> None:
    path.write_text(json.dumps(data, separators=(",", ":")), "utf-8")


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {"is": type(value).__name__} | {f.name: _plain(getattr(value, f.name)) for f in fields(value)}
    return [*map(_plain, value)] if isinstance(value, list) else value
