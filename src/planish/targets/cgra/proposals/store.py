"""Accepted kernels on disk: one JSON file for each task and array. docs/cgra.md describes the format."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import platformdirs

from planish.base.errors import InputError
from planish.ir import scalars
from planish.ir.imperative.routines import Body, Buffer, buffers_of
from planish.targets.cgra.hardware.fields import ConfigurationError, field
from planish.targets.cgra.mapping.mapped import MappedTask
from planish.targets.cgra.mapping.placed import PlacedKernel

FORMAT = 1


def folder() -> Path:
    if chosen := os.environ.get("PLANISH_KERNEL_DIR"):
        return Path(chosen)
    return Path(os.environ.get("PLANISH_CACHE_DIR") or platformdirs.user_data_dir("planish")) / "cgra-kernels"


def _canonical(body: Body) -> list[Any]:
    """A task without its names. Stored files are found by this, so a change to it needs a new format."""
    entries: list[Any] = []
    numbers: dict[Any, int] = {}

    def number(item: Any, entry: list[Any]) -> int:
        if item not in numbers:
            numbers[item] = len(entries)
            entries.append(entry)
        return numbers[item]

    def visit(item: Any) -> Any:
        if isinstance(item, Buffer):
            return number(item, ["buffer", item.dtype.name, item.size])
        if isinstance(item, scalars.Scalar):
            for part in scalars.walk(item):
                label = "variable"
                if isinstance(part, scalars.Apply):
                    label = part.function
                elif isinstance(part, scalars.Literal):
                    label = part.bits.hex()
                number(part, [label, part.dtype.name, *(numbers[x] for x in part.args)])
            return numbers[item]
        if isinstance(item, tuple):
            return [visit(part) for part in item]
        return [type(item).__name__, *map(visit, vars(item).values())]

    return [visit(body), entries]


def path_for(mapped: MappedTask, *, unsized: bool = False) -> Path:
    body = mapped.task.unsized if unsized else mapped.task.body
    identity = json.dumps([_canonical(body), mapped.architecture.to_dict()], sort_keys=True)
    return folder() / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"


def save(mapped: MappedTask) -> Path:
    path = path_for(mapped)
    kernels = [kernel.to_dict() for kernel in mapped.kernels]
    data = {"format": FORMAT, "task": mapped.task.name, "buffers": list(mapped.buffers), "kernels": kernels}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".part", delete=False) as file:
            json.dump(data, file, indent=1)
        os.replace(file.name, path)
    except OSError as error:
        raise InputError(f"{path}: the accepted kernel cannot be stored: {error.strerror}") from None
    return path


class NewerFormatError(ConfigurationError):
    """The file must be left as it is."""


def load(mapped: MappedTask, *, unsized: bool = False) -> list[PlacedKernel] | None:
    """The kernels that were accepted for this task, or for its `unsized` form, on its own buffers."""
    try:
        data = json.loads(path_for(mapped, unsized=unsized).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"it cannot be read: {error}") from None
    if field(data, "format", int) > FORMAT:
        raise NewerFormatError(f"it has format {data['format']}, from a newer Planish")
    own = [buffer.name for buffer in buffers_of(mapped.task.unsized)] if unsized else mapped.buffers
    names = dict(zip(map(str, field(data, "buffers", list)), own))
    return [PlacedKernel.from_dict(k).renamed(lambda name: names.get(name, name)) for k in field(data, "kernels", list)]
