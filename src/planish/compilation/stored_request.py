"""A compile request as a package: the cache key is its digest, and a file holds it where it cannot hold code.

These keys are a file format: add to them, and never change one.
"""

from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES, Array, dtype_of
from planish.compilation.held_model import HeldModel
from planish.frontends.contents import Contents
from planish.frontends.request import Request
from planish.runtime.cpu.stored import type_from_data, type_to_data
from planish.runtime.package import Package
from planish.targets.base import Options

_STORED_OPTIONS = ("target", "fusion", "precision", "cpu", "triple")
"""Those that shape the code. `threads` is chosen again when a program is opened."""


def describe_request(contents: Contents, data: bytes | Array, request: Request, options: Options) -> Package:
    """`data` is the model's bytes, or their digest."""
    package = Package()
    package.description = {
        "source": {
            "language": contents.language,
            "name": contents.name,
            "data": package.add(data),
            "is_text": contents.is_text,
        },
        "request": {
            "types": {name: type_to_data(type) for name, type in request.types.items()},
            "weights": {name: _weight_to_data(value, package) for name, value in request.weights.items()},
            "outputs": request.outputs,
            "entry": request.entry,
            "general_broadcasts": sorted(request.general_broadcasts),
        },
        "options": {name: getattr(options, name) for name in _STORED_OPTIONS},
    }
    for name in ("quantize", "croutons", "local_memory"):
        if value := getattr(options, name):
            package.description["options"][name] = value
    return package


def store_request(model: HeldModel, request: Request, options: Options) -> Package:
    """With every file that it takes to compile the model again."""
    contents = model.contents
    assert contents is not None
    model.check_unchanged()
    if contents.language == "onnx":
        model.frontend.file.open_external()  # type: ignore[attr-defined]
    package = describe_request(contents, contents.data, request, options)
    external = {location: package.add(data) for location, data in contents.external.items()}
    package.description["source"]["external"] = external
    if model.architecture is not None:
        package.description["architecture"] = package.add(model.architecture)
    return package


def restore_request(package: Package, threads: int | None) -> tuple[HeldModel, Request, Options]:
    """The numbers of operations may differ between releases, so general broadcasts are found again."""
    blobs = package.blobs
    source = package.description["source"]
    asked = package.description["request"]
    external = {name: blobs[number] for name, number in source["external"].items()}
    contents = Contents(source["language"], source["name"], blobs[source["data"]], source["is_text"], None, external)
    request = Request(
        {name: type_from_data(type) for name, type in asked["types"].items()},
        {name: _weight_from_data(value, package) for name, value in asked["weights"].items()},
        None if asked["outputs"] is None else tuple(asked["outputs"]),
        asked["entry"],
    )
    options = Options(threads=threads, **package.description["options"])
    number = package.description.get("architecture")
    architecture = None if number is None else blobs[number].tobytes()
    return HeldModel(contents, None, architecture), request, options


def _weight_to_data(value: Any, package: Package) -> dict[str, Any]:
    """An array keeps its type, and anything else takes its input's."""
    array = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic):
        dtype = dtype_of(array.dtype)
        return {"dtype": dtype.name, "shape": array.shape, "data": package.add(array.astype(dtype.numpy, copy=False))}
    return {"value": array.tolist()}


def _weight_from_data(data: dict[str, Any], package: Package) -> Any:
    if "value" in data:
        return data["value"]
    return package.blobs[data["data"]].view(DTYPES[data["dtype"]].numpy).reshape(data["shape"])
