"""The arrays that a command runs a model on."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from planish.base.array_files import is_archive, read_array, read_arrays
from planish.base.dtypes import Array
from planish.base.errors import InputError
from planish.cli.terminal import note

if TYPE_CHECKING:
    from planish.ir.declared import Declared

FeedFiles = Annotated[
    list[str] | None,
    typer.Option(
        "-i", "--input", metavar="FILE", help="inputs.npz, or NAME=file.npy; repeatable. Default: seeded inputs."
    ),
]
_MADE_UP_SIZE = 128
_MOST_SETTINGS = 3


def feeds_for(inputs: Mapping[str, "Declared"], files: list[str] | None) -> dict[str, Any]:
    """The arrays in these files. With no files, seeded ones, and the user is told."""
    if files:
        return {name: array for file in files for name, array in _read(file, inputs).items()}
    feeds = seeded_feeds(inputs)
    if feeds:
        note("No -i was given, so the inputs are seeded: " + ", ".join(map(describe, feeds, feeds.values())))
    return feeds


def named_feeds(files: list[str]) -> dict[str, Any]:
    """Those whose names are known before the model's inputs are."""
    named = [file for file in files if is_archive(file) or "=" in file]
    return {name: array for file in named for name, array in _read(file, {}).items()}


def describe(name: str, array: Array) -> str:
    return f"{name} {describe_type(array)}"


def describe_type(array: Array) -> str:
    from planish.base.dtypes import dtype_of

    return f"{dtype_of(array.dtype)}[{','.join(map(str, array.shape))}]"


def feed_paths(files: list[str] | None) -> list[Path]:
    return [Path(file if is_archive(file) else file.split("=", 1)[-1]) for file in files or ()]


def _read(file: str, inputs: Mapping[str, "Declared"]) -> dict[str, Any]:
    if is_archive(file):
        return read_arrays(file)
    name, equals, path = file.partition("=")
    if not equals:
        if len(inputs) != 1:
            raise InputError(f"{file}: say which input it is, as in -i {next(iter(inputs), 'NAME')}={file}")
        name = next(iter(inputs))
        path = file
    return {name: read_array(path)}


def seeded_feeds(inputs: Mapping[str, "Declared"]) -> dict[str, Array]:
    """A batch is 1, and other open sizes are 128."""
    random = np.random.default_rng(0)
    feeds = {}
    sizes: dict[str, int] = {}
    for name, type in inputs.items():
        if type.shape is None:
            raise InputError(f"the input '{name}' has no stated rank: pass it with -i, or give it a --type")
        shape = []
        for axis, size in enumerate(type.shape):
            is_batch = axis == 0 and (len(type.shape) > 1 or "batch" in str(size).lower())
            usual = 1 if is_batch else _MADE_UP_SIZE
            if size is None:
                shape.append(usual)
            elif isinstance(size, str):
                shape.append(sizes.setdefault(size, usual))
            else:
                shape.append(size)
        if type.dtype.is_float and (len(shape) > 1 or math.prod(shape) > _MOST_SETTINGS):
            values = random.standard_normal(shape)
        else:  # 1 suits an index, a mask, a count, and a setting such as a speed
            is_length = type.dtype.is_integer and len(shape) == 1 and "length" in name.lower()
            values = np.full(shape, _MADE_UP_SIZE if is_length else 1)
        feeds[name] = values.astype(type.dtype.numpy)
    return feeds
