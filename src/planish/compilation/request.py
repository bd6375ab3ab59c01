"""All that a compilation depends on, and the way from there to code: through the cache, or else the pipeline."""

import contextlib
import json
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planish.base.collector import collecting_rarely
from planish.base.digests import digest
from planish.base.dtypes import Array
from planish.base.errors import InputError, ModelError, NeedsValuesError, UnsupportedError
from planish.base.files import checked_path
from planish.base.snapshots import Snapshots
from planish.compilation import cache
from planish.compilation.held_model import HeldModel
from planish.compilation.loose_sizes import loose_size_facts, untied_types
from planish.compilation.renaming import renamed
from planish.compilation.shared_weights import difference
from planish.compilation.stored_request import describe_request, store_request
from planish.compilation.stretching import SampledTest, TooManySizesError, differ_in_call
from planish.frontends.contents import Contents, metadata_of
from planish.frontends.convention import Convention
from planish.frontends.request import Frontend, Request
from planish.frontends.weights import KeptWeights
from planish.ir.checks import BroadcastOfOneError
from planish.ir.declared import Declared
from planish.runtime.compiled import Compiled
from planish.runtime.cpu.stored import artifact_of, restore, store
from planish.runtime.package import Package
from planish.runtime.signature import Signature
from planish.symbolic import Size, forget_arithmetic
from planish.targets import target_named, targets_that
from planish.targets.base import Options

if TYPE_CHECKING:
    from planish.ir.graph import Graph

_SMALL_MODEL = 32 << 20  # bytes of source and weights together


@dataclass(frozen=True)
class CompileRequest:
    model: HeldModel
    graph_request: Request
    """What the front end is asked for."""
    options: Options
    use_cache: bool = True

    @classmethod
    def of(cls, opened: Contents | Frontend, request: Request, options: Options, use_cache: bool) -> "CompileRequest":
        """Holds on to the weights and the architecture as they are now."""
        weights = KeptWeights(request.weights, copies_all=target_named(options.target).keeps_constants)
        try:
            architecture = checked_path(options.architecture).read_bytes() if options.architecture else None
        except OSError as error:
            raise InputError(f"{options.architecture}: cannot be read: {error.strerror}") from None
        model = HeldModel(opened, weights, architecture)
        return cls(model, replace(request, weights=weights.values), options, use_cache)

    @property
    def threads(self) -> int | None:
        return self.options.threads

    @property
    def _stores_code(self) -> bool:
        return target_named(self.options.target).stores_code

    @collecting_rarely()
    def build(self) -> Compiled:
        """From the cache if it is there. Raises NeedsValuesError for a model that must wait for its first call."""
        contents = self.model.contents
        self.model.check_unchanged()
        if not (self.use_cache and contents and self._stores_code):
            return self._compile()
        model_digest = contents.files.digest_of(contents.data).encode()
        nameless = replace(contents, name="")
        key = cache.key_for(describe_request(nameless, model_digest, self.graph_request, self.options))
        entry = cache.fetch(key)
        external = None
        if entry and "external" in entry.description:
            external = contents.read_external(entry.description["external"])
            entry = cache.fetch(_with_external(key, external, contents.files)) if external else None
        if entry:
            contents.external |= external or {}
            cached = restore(entry.description["program"], entry, self.options.threads)
            return renamed(cached, entry.description["name"], contents.name)
        compiled = self._compile()
        entry = _package_of(compiled, Package({"name": contents.name}))
        if contents.external:
            # Fine-tunes of one model differ only in these files, and each is to have its own entry.
            cache.keep(key, Package({"external": list(contents.external)}))
            key = _with_external(key, contents.external, contents.files)
        cache.keep(key, entry)
        return compiled

    def _compile(self) -> Compiled:
        from planish.compilation.pipeline import compile_model

        files = self.model.contents.files if self.model.contents else Snapshots()
        try:
            with self.model.architecture_file(self.options.architecture) as path:
                built = compile_model(self.model.frontend, self.graph_request, replace(self.options, architecture=path))
        except NeedsValuesError:  # it is compiled on first use, so its files are read for as long as it lives
            files.detach()
            raise
        finally:
            forget_arithmetic()
        files.check_unchanged(trusts_times=True)
        return Compiled(built.executable, built.report, *self.interface())

    def files(self) -> list[Path]:
        """Those of the model, with its external data."""
        return list(self.model.contents.files.taken) if self.model.contents else list(self.model.frontend.files)

    def interface(self) -> tuple[Convention | None, dict[str, Any]]:
        """The calling convention and the metadata. They are known once a build has been tried."""
        frontend = self.model.frontend
        return frontend.convention, metadata_of(frontend) | loose_size_facts(frontend)

    def declared(self) -> Signature:
        """The inputs and outputs as the model states them."""
        return Signature(*self.model.frontend.declared(self.graph_request))

    def generalised(self, error: BroadcastOfOneError, sizes: Mapping[str, int]) -> "CompileRequest":
        """The same request without the guess that a call proved wrong, nor any other that its `sizes` would."""
        general = self.graph_request.general_broadcasts
        if error.operations <= general:
            raise InputError(str(error)) from None
        request = self._asking(general_broadcasts=general | error.operations)
        if not general or not self.model.contents:  # to trace a Python model again costs as much as to compile it
            return request
        # A second wrong guess may be one of many, as where each layer adds the same row. One more import finds all.
        try:
            return request._surveyed(partial(differ_in_call, sizes))[0]
        except ModelError:
            return request

    def _surveyed(self, may_differ: Callable[[Sequence[Size]], bool]) -> tuple["CompileRequest", "Graph"]:
        """The request with the general form of each broadcast whose sizes may differ, and its graph."""
        self.model.check_unchanged()
        graph = self.model.frontend.build(replace(self.graph_request, may_differ=may_differ))
        return self._asking(general_broadcasts=graph.general_broadcasts), graph

    def specialised(self, values: Mapping[str, Array], types: Mapping[str, Declared]) -> "CompileRequest":
        """The same request with these inputs fixed, and those narrowed."""
        asked = self.graph_request
        return self._asking(weights={**asked.weights, **values}, types={**asked.types, **types})

    def without_weights(self, names: Collection[str]) -> "CompileRequest":
        weights = {name: weight for name, weight in self.graph_request.weights.items() if name not in names}
        return self._asking(weights=weights)

    def _asking(self, **changes: Any) -> "CompileRequest":
        return replace(self, graph_request=replace(self.graph_request, **changes))

    def package(self, compiled: Compiled | None) -> Package:
        """What `save` writes. `compiled` is None for a program that is compiled on first use."""
        if compiled and self._stores_code:
            return self._with_general_code(compiled) if self.model.contents else _package_of(compiled, Package())
        if not self.model.contents:
            storing = " or ".join(targets_that(lambda target: target.stores_code))
            when = f"for the {storing} target" if compiled else "once the inputs that shape it are fixed"
            raise UnsupportedError(
                f"{self.model.name} did not come from a file or text, so it can be saved only {when}"
            )
        return self._source()

    def _with_general_code(self, compiled: Compiled) -> Package:
        """`compiled`, and code for the calls that it cannot serve. The two share their weights."""
        try:
            general = self._general(compiled)
        except ModelError:  # such calls must then compile
            try:
                return _package_of(compiled, self._source())
            except ModelError:  # its files have changed since, and the code is still worth saving
                general = None
        package = _package_of(compiled, Package())
        if general:
            described = store(general, package)
            offsets, rest = difference(artifact_of(general).weights, artifact_of(compiled).weights)
            package.blobs[described["weights"]] = rest
            package.description["general"] = described | {"shared_pages": package.add(offsets)}
        return package

    def _general(self, compiled: Compiled) -> Compiled | None:
        """The model in which any size may be 1, and no two are equal by name alone. None if `compiled` is that already.

        Raises ModelError if it is better to keep the source.
        """
        from planish.operators.primitives.control import RANK_GUESSED

        host = artifact_of(compiled).host
        inputs = compiled.executable.signature.inputs
        names = list(inputs)
        families: dict[str, Hashable] = {
            name: (*branch, inputs.get(name)) for name, branch in compiled.metadata.get("read_only_if", {}).items()
        }
        families |= {names[at]: number for number, cells in enumerate(host.caches) for at in cells.inputs}
        types = untied_types(inputs, compiled.metadata.get("loose_sizes", ()), families)
        if types == inputs and not any(fault.broadcasting for fault in host.faults.values()):
            return None
        untied = self.specialised({}, types if types != inputs else {})
        try:
            request, graph = untied._surveyed(SampledTest())
        except TooManySizesError:  # then sizes of one name may differ, but are not broadcast
            with contextlib.suppress(TooManySizesError):
                untied = untied._asking(general_broadcasts=self._surveyed(SampledTest())[1].general_broadcasts)
            request, graph = untied._surveyed(lambda extents: False)
        if any(decision.choice == RANK_GUESSED for decision in graph.provenance.decisions):
            raise UnsupportedError("a rank depends on the sizes, so no one code serves every call")
        still_guesses = any(check.is_broadcast for region in graph.with_regions() for check in region.requirements)
        assert self.model.contents is not None
        if still_guesses and len(self.model.contents.data) + len(artifact_of(compiled).weights) <= _SMALL_MODEL:
            raise UnsupportedError("a guess is left, as that a tensor is not empty, and the source is small")
        if types == inputs and graph.general_broadcasts == self.graph_request.general_broadcasts:
            return None
        return replace(request, use_cache=False).build()

    def _source(self) -> Package:
        return store_request(self.model, self.graph_request, self.options)


def _package_of(compiled: Compiled, package: Package) -> Package:
    package.description["program"] = store(compiled, package)
    return package


def _with_external(key: str, external: Mapping[str, Array], files: Snapshots) -> str:
    digests = {location: files.digest_of(data) for location, data in external.items()}
    return digest([json.dumps([key, digests], sort_keys=True).encode()])
