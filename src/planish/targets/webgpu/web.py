"""Writes a program as static files for a browser."""

import json
from dataclasses import fields, is_dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from planish.targets.gpu.commands import GpuArtifact

_RUNTIME = ("planish.js", "walk.js", "index.html")


def write_site(artifact: GpuArtifact, folder: Path) -> None:
    graph = _plain(artifact.graph)
    graph["sizes"] = [["number", str(row[1])] if row[0] == "number" else row for row in graph["sizes"]]  # beyond 2^53
    graph["weights"] = [block.nbytes for block in artifact.weights]
    (folder / "shaders").mkdir(parents=True, exist_ok=True)
    for kernel in graph["kernels"]:
        (folder / "shaders" / f"{kernel['name']}.wgsl").write_text(kernel.pop("code"), "utf-8")
    for number, block in enumerate(artifact.weights):
        (folder / f"weights-{number}.bin").write_bytes(block.data)
    (folder / "program.json").write_text(json.dumps(graph, separators=(",", ":")))
    for name in _RUNTIME:
        (folder / name).write_bytes(files(__package__).joinpath(name).read_bytes())


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {"is": type(value).__name__} | {f.name: _plain(getattr(value, f.name)) for f in fields(value)}
    return [*map(_plain, value)] if isinstance(value, list) else value
