"""All that a compilation depends on. It is the cache's key, and what a file holds where it cannot hold code."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES, Array, dtype_of
from planish.base.errors import InputError, UnsupportedError
from planish.base.memory import map_file
from planish.frontends.contents import Contents, metadata_of
from planish.frontends.convention import Convention
from planish.frontends.request import Frontend, Request
from planish.ir.checks import BroadcastOfOneError
from planish.ir.declared import Declared
from planish.runtime import cache
from planish.runtime.compiled import Compiled
from planish.runtime.package import Package, digest
from planish.runtime.signature import Signature
from planish.runtime.stored import artifact_of, restore, store, type_from_data, type_to_data
from planish.targets.base import Options

_SMALL_MODEL = 32 << 20  # bytes of source and weights together


class Model:
    """A model that is parsed only when a compilation needs it, and then once."""

    def __init__(self, opened: Contents | Frontend) -> None:
        self._opened, self.name = opened, opened.name
        self.contents = opened if isinstance(opened, Contents) else None
        self.temporary: object = None
        """Files that must last as long as the model."""

    @cached_property
    def frontend(self) -> Frontend:
        return self._opened.frontend() if isinstance(self._opened, Contents) else self._opened

    def check_unchanged(self) -> None:
        if self.contents:
            self.contents.check_unchanged()


@dataclass(frozen=True)
class Recipe:
    model: Model
    request: Request
    options: Options
    is_cached: bool = True

    def build(self) -> Compiled:
        contents = self.model.contents
        self.model.check_unchanged()
        if not (self.is_cached and contents and self.options.target == "cpu"):
            return self._compile()
        key = cache.key_for(self._question(contents))
        entry = cache.fetch(key)
        if entry and all(_external(contents, name) == was for name, was in entry.description["external"].items()):
            return restore(entry.description["program"], entry, self.options.threads)
        compiled, entry = self._compile(), Package()
        entry.description["program"] = store(compiled, entry)
        entry.description["external"] = {name: digest([data]) for name, data in contents.external.items()}
        cache.keep(key, entry)
        return compiled

    def _compile(self) -> Compiled:
        from planish.pipeline import compile_model

        built = compile_model(self.model.frontend, self.request, self.options)
        self.model.check_unchanged()
        return Compiled(built.executable, built.report, *self.interface())

    def interface(self) -> tuple[Convention | None, dict[str, Any]]:
        """The calling convention and the metadata. They are known once a build has been tried."""
        return getattr(self.model.frontend, "convention", None), metadata_of(self.model.frontend)

    def declared(self) -> Signature:
        return Signature(*self.model.frontend.declared(self.request))

    def generalised(self, error: BroadcastOfOneError) -> "Recipe":
        if error.operations <= self.request.general_broadcasts:
            raise InputError(str(error)) from None
        return self._asking(general_broadcasts=self.request.general_broadcasts | error.operations)

    def specialised(self, values: Mapping[str, Array], types: Mapping[str, Declared]) -> "Recipe":
        return self._asking(weights={**self.request.weights, **values}, types={**self.request.types, **types})

    def _asking(self, **changes: Any) -> "Recipe":
        return replace(self, request=replace(self.request, **changes))

    def package(self, compiled: Compiled | None) -> Package:
        """What `save` writes. `compiled` is None for a program that is compiled on first use."""
        contents = self.model.contents
        if compiled and self.options.target == "cpu":
            # Code may rest on a guess, such as that a size is not 1. A call that proves it wrong needs the source.
            guesses = any(fault.broadcasting for fault in artifact_of(compiled).host.faults.values())
            keeps_source = (
                guesses and contents and len(contents.data) + len(artifact_of(compiled).weights) <= _SMALL_MODEL
            )
            package = self._source(contents) if contents and keeps_source else Package()
            package.description["program"] = store(compiled, package)
            return package
        if not contents:
            when = "for the cpu target" if compiled else "once the inputs that shape it are fixed"
            raise UnsupportedError(
                f"{self.model.name} did not come from a file or text, so it can be saved only {when}"
            )
        return self._source(contents)

    def _source(self, contents: Contents) -> Package:
        self.model.check_unchanged()
        if contents.language == "onnx":
            self.model.frontend.file.open_external()  # type: ignore[attr-defined]
        package = self._question(contents)
        package.description["source"]["external"] = {name: package.add(d) for name, d in contents.external.items()}
        if self.options.architecture:
            package.description["architecture"] = package.add(Path(self.options.architecture).read_bytes())
        return package

    def _question(self, contents: Contents) -> Package:
        package, request, options = Package(), self.request, self.options
        package.description = {
            "source": {
                "language": contents.language,
                "name": contents.name,
                "data": package.add(contents.data),
                "is_text": contents.is_text,
            },
            "request": {
                "types": {name: type_to_data(type) for name, type in request.types.items()},
                "weights": {name: _weight_to_data(value, package) for name, value in request.weights.items()},
                "outputs": request.outputs,
                "entry": request.entry,
                "general_broadcasts": sorted(request.general_broadcasts),
            },
            "options": {name: getattr(options, name) for name in ("target", "fusion", "precision", "cpu", "triple")},
        }
        return package

    @classmethod
    def from_package(cls, package: Package, threads: int | None) -> "Recipe":
        """The numbers of operations may differ between releases, so general broadcasts are found again."""
        blobs, source, asked = package.blobs, package.description["source"], package.description["request"]
        external = {name: blobs[number] for name, number in source["external"].items()}
        model = Model(
            Contents(source["language"], source["name"], blobs[source["data"]], source["is_text"], None, external)
        )
        request = Request(
            {name: type_from_data(type) for name, type in asked["types"].items()},
            {name: _weight_from_data(value, package) for name, value in asked["weights"].items()},
            None if asked["outputs"] is None else tuple(asked["outputs"]),
            asked["entry"],
        )
        options = Options(threads=threads, **package.description["options"])
        if "architecture" in package.description:
            model.temporary = folder = tempfile.TemporaryDirectory()
            path = Path(folder.name, "architecture.yaml")
            path.write_bytes(blobs[package.description["architecture"]].tobytes())
            options = replace(options, architecture=str(path))
        return cls(model, request, options)


def _external(contents: Contents, location: str) -> str | None:
    """The digest of the file that the model would read."""
    if location in contents.external:
        return digest([contents.external[location]])
    try:
        return digest([map_file(contents.path.parent / location)]) if contents.path else None
    except OSError:
        return None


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
