"""Reads the files that users keep arrays in. Each array is a copy, which no later change to its file reaches."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from planish.base.dtypes import Array
from planish.base.errors import InputError
from planish.base.files import checked_path


def is_archive(name: str) -> bool:
    return name.lower().endswith((".npz", ".safetensors"))


def read_arrays(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays of a .npz or .safetensors file."""
    if checked_path(path).suffix.lower() == ".safetensors":
        import ml_dtypes  # noqa: F401 (it tells NumPy of bfloat16)
        from safetensors.numpy import load_file

        with _reading(path, ".safetensors"):
            return load_file(path)
    with _reading(path, ".npz"), np.lib.npyio.NpzFile(path) as archive:  # type: ignore[arg-type]
        arrays = dict(archive)
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray):
                raise ValueError(f"its member '{name}' is not an array")
        return arrays


def read_array(path: str | os.PathLike[str]) -> Array:
    """The array of a .npy file."""
    with _reading(path, ".npy"), open(path, "rb") as stream:
        return np.lib.format.read_array(stream)


@contextmanager
def _reading(path: str | os.PathLike[str], kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # damage surfaces in zipfile, zlib, tokenize or an allocation, each with its own class
        reason = getattr(error, "strerror", None) or str(error) or "it ends too soon"
        raise InputError(f"{os.fspath(path)}: cannot be read as a {kind} file: {reason}") from None
