"""All that a compilation depends on. It is the cache's key, and what a file holds where it cannot hold code."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES, Array, dtype_of
from planish.base.errors import InputError, NeedsValuesError, UnsupportedError
from planish.base.files import checked_path
from planish.base.snapshots import Snapshots
from planish.frontends.contents import Contents, metadata_of
from planish.frontends.convention import Convention
from planish.frontends.request import Frontend, Request
from planish.frontends.weights import KeptWeights
from planish.ir.checks import BroadcastOfOneError
from planish.ir.declared import Declared
from planish.runtime import cache
from planish.runtime.compiled import Compiled
from planish.runtime.cpu.stored import artifact_of, restore, store, type_from_data, type_to_data
from planish.runtime.package import Package
from planish.runtime.signature import Signature
from planish.targets import target_named, targets_that
from planish.targets.base import Options

_SMALL_MODEL = 32 << 20  # bytes of source and weights together


class Model:
    """A model that is parsed only when a compilation needs it, and then once. Every compilation sees the same one."""

    def __init__(self, opened: Contents | Frontend, weights: KeptWeights | None, architecture: bytes | None) -> None:
        self._opened = opened
        self._weights = weights
        self._is_fresh = True
        self.name = opened.name
        self.contents = opened if isinstance(opened, Contents) else None
        self.architecture = architecture

    @property
    def frontend(self) -> Frontend:
        if isinstance(self._opened, Contents):
            self._opened = self._opened.frontend()
        return self._opened

    def check_unchanged(self) -> None:
        """Before each use of what was too large to copy. The first comes straight after it was read."""
        if not self._is_fresh:
            if self.contents:
                self.contents.files.check_unchanged()
            if self._weights:
                self._weights.check_unchanged()
        self._is_fresh = False


@dataclass(frozen=True)
class Recipe:
    model: Model
    request: Request
    options: Options
    is_cached: bool = True

    @classmethod
    def of(cls, opened: Contents | Frontend, request: Request, options: Options, is_cached: bool) -> "Recipe":
        """Holds on to the weights and the architecture as they are now."""
        weights = KeptWeights(request.weights, copies_all=target_named(options.target).keeps_constants)
        try:
            architecture = checked_path(options.architecture).read_bytes() if options.architecture else None
        except OSError as error:
            raise InputError(f"{options.architecture}: cannot be read: {error.strerror}") from None
        return cls(Model(opened, weights, architecture), replace(request, weights=weights.values), options, is_cached)

    def build(self) -> Compiled:
        contents = self.model.contents
        self.model.check_unchanged()
        if not (self.is_cached and contents and target_named(self.options.target).stores_code):
            return self._compile()
        key = cache.key_for(self._question(contents, contents.files.digest_of(contents.data).encode()))
        entry = cache.fetch(key)
        if entry and contents.adopt_external(entry.description["external"]):
            return restore(entry.description["program"], entry, self.options.threads)
        compiled = self._compile()
        entry = Package()
        entry.description["program"] = store(compiled, entry)
        entry.description["external"] = contents.external_digests()
        cache.keep(key, entry)
        return compiled

    def _compile(self) -> Compiled:
        from planish.compilation.pipeline import compile_model

        files = self.model.contents.files if self.model.contents else Snapshots()
        try:
            with self._architecture_file() as path:
                built = compile_model(self.model.frontend, self.request, replace(self.options, architecture=path))
        except NeedsValuesError:  # it is compiled on first use, so its files are read for as long as it lives
            files.detach()
            raise
        files.check_unchanged(trusts_times=True)
        return Compiled(built.executable, built.report, *self.interface())

    @contextmanager
    def _architecture_file(self) -> Iterator[str | None]:
        """The user's own file while it is unchanged, since messages name it. Otherwise a copy of what it held."""
        path = self.options.architecture
        kept = self.model.architecture
        now = None
        with suppress(OSError):
            now = Path(path).read_bytes() if path else None
        if kept is None or now == kept:
            yield path
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "architecture.yaml")
            copy.write_bytes(kept)
            yield str(copy)

    def files(self) -> list[Path]:
        """Those of the model, with its external data."""
        return list(self.model.contents.files.taken) if self.model.contents else []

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
        if compiled and target_named(self.options.target).stores_code:
            # Code may rest on a guess, such as that a size is not 1. A call that proves it wrong needs the source.
            guesses = any(fault.broadcasting for fault in artifact_of(compiled).host.faults.values())
            keeps_source = (
                guesses and contents and len(contents.data) + len(artifact_of(compiled).weights) <= _SMALL_MODEL
            )
            package = self._source(contents) if contents and keeps_source else Package()
            package.description["program"] = store(compiled, package)
            return package
        if not contents:
            storing = " or ".join(targets_that(lambda target: target.stores_code))
            when = f"for the {storing} target" if compiled else "once the inputs that shape it are fixed"
            raise UnsupportedError(
                f"{self.model.name} did not come from a file or text, so it can be saved only {when}"
            )
        return self._source(contents)

    def _source(self, contents: Contents) -> Package:
        self.model.check_unchanged()
        if contents.language == "onnx":
            self.model.frontend.file.open_external()  # type: ignore[attr-defined]
        package = self._question(contents, contents.data)
        package.description["source"]["external"] = {name: package.add(d) for name, d in contents.external.items()}
        if self.model.architecture is not None:
            package.description["architecture"] = package.add(self.model.architecture)
        return package

    def _question(self, contents: Contents, data: bytes | Array) -> Package:
        """`data` is the model's bytes, or their digest."""
        package = Package()
        request = self.request
        options = self.options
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
            "options": {name: getattr(options, name) for name in ("target", "fusion", "precision", "cpu", "triple")},
        }
        return package

    @classmethod
    def from_package(cls, package: Package, threads: int | None) -> "Recipe":
        """The numbers of operations may differ between releases, so general broadcasts are found again."""
        blobs = package.blobs
        source = package.description["source"]
        asked = package.description["request"]
        external = {name: blobs[number] for name, number in source["external"].items()}
        contents = Contents(
            source["language"], source["name"], blobs[source["data"]], source["is_text"], None, external
        )
        request = Request(
            {name: type_from_data(type) for name, type in asked["types"].items()},
            {name: _weight_from_data(value, package) for name, value in asked["weights"].items()},
            None if asked["outputs"] is None else tuple(asked["outputs"]),
            asked["entry"],
        )
        options = Options(threads=threads, **package.description["options"])
        number = package.description.get("architecture")
        return cls(Model(contents, None, None if number is None else blobs[number].tobytes()), request, options)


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
