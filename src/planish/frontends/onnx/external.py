"""Tensors that are stored in files beside the model."""

import math
import posixpath
from pathlib import Path, PureWindowsPath

import onnx

from planish.base.dtypes import Array
from planish.base.errors import ModelError
from planish.base.snapshots import Snapshots
from planish.frontends import hub


class DataFiles:
    """The files of one model. `name` is how the user named it, and `folder` is None for a model in memory."""

    def __init__(self, name: str, folder: Path | None, opened: dict[str, Array], files: Snapshots) -> None:
        self._name = name
        self._folder = folder
        self._opened = opened
        self._files = files

    def bytes_of(self, tensor: onnx.TensorProto, bits: int) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        needed = (math.prod(tensor.dims) * bits + 7) // 8
        where = f"the tensor '{tensor.name}' is stored in '{location}'"
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", 0)) or needed
        except ValueError:
            raise ModelError(f"{where}, at an offset or with a length that is no number") from None
        if offset < 0 or length != needed:
            raise ModelError(f"{where} as {length} bytes from {offset} on, but its shape takes {needed} bytes")
        if location not in self._opened:
            path = self._find(location, where)
            if not path.is_file():
                raise ModelError(
                    f"{where}, but there is no file {path}; it should have {offset + needed} bytes or more"
                )
            try:
                self._opened[location] = self._files.take(path)
            except OSError as error:
                raise ModelError(f"{where}, but {path} cannot be read: {error.strerror}") from None
        data = self._opened[location]
        if offset + needed > len(data):
            path = (self._folder or Path()) / location
            raise ModelError(f"{where} up to byte {offset + needed}, but {path} has only {len(data)} bytes")
        return data[offset : offset + needed]

    def _find(self, stated: str, where: str) -> Path:
        """Where a file should lie. That of a model on the hub is fetched."""
        if self._folder is None:
            raise ModelError(f"{where}, but a model in memory has no folder: pass the model's path")
        location = posixpath.normpath(stated.replace("\\", "/"))
        if PureWindowsPath(location).anchor or location.split("/")[0] in (".", "..") or "\0" in location:
            raise ModelError(f"{where}, which is not inside the model's folder")
        if hub.is_name(self._name):
            return hub.beside(self._name, location)
        path = self._folder / location
        if path.exists() and not any(path.resolve().is_relative_to(folder) for folder in _own_folders(self._folder)):
            raise ModelError(f"{where}, which links to {path.resolve()}, outside the model's folder")
        return path


def _own_folders(folder: Path) -> list[Path]:
    """In a Hugging Face cache, a model and its data are both links into a store of blobs."""
    folder = folder.resolve()
    return [folder, *(p.parent.parent for p in folder.parents if p.name == "snapshots" and "--" in p.parent.name)]
