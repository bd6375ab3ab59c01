"""All that a compilation depends on, and the way from there to code: through the cache, or else the pipeline."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from planish.base.dtypes import Array
from planish.base.errors import InputError, NeedsValuesError, UnsupportedError
from planish.base.files import checked_path
from planish.base.snapshots import Snapshots
from planish.compilation import cache
from planish.compilation.held_model import HeldModel
from planish.compilation.stored_request import describe_request, store_request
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
from planish.targets import target_named, targets_that
from planish.targets.base import Options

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

    def build(self) -> Compiled:
        """From the cache if it is there. Raises NeedsValuesError for a model that must wait for its first call."""
        contents = self.model.contents
        self.model.check_unchanged()
        if not (self.use_cache and contents and self._stores_code):
            return self._compile()
        model_digest = contents.files.digest_of(contents.data).encode()
        key = cache.key_for(describe_request(contents, model_digest, self.graph_request, self.options))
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
            with self.model.architecture_file(self.options.architecture) as path:
                built = compile_model(self.model.frontend, self.graph_request, replace(self.options, architecture=path))
        except NeedsValuesError:  # it is compiled on first use, so its files are read for as long as it lives
            files.detach()
            raise
        files.check_unchanged(trusts_times=True)
        return Compiled(built.executable, built.report, *self.interface())

    def files(self) -> list[Path]:
        """Those of the model, with its external data."""
        return list(self.model.contents.files.taken) if self.model.contents else []

    def interface(self) -> tuple[Convention | None, dict[str, Any]]:
        """The calling convention and the metadata. They are known once a build has been tried."""
        return self.model.frontend.convention, metadata_of(self.model.frontend)

    def declared(self) -> Signature:
        """The inputs and outputs as the model states them."""
        return Signature(*self.model.frontend.declared(self.graph_request))

    def generalised(self, error: BroadcastOfOneError) -> "CompileRequest":
        """The same request without the guess that a call proved wrong."""
        general = self.graph_request.general_broadcasts
        if error.operations <= general:
            raise InputError(str(error)) from None
        return self._asking(general_broadcasts=general | error.operations)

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
            package = self._source() if self._keeps_source(compiled) else Package()
            package.description["program"] = store(compiled, package)
            return package
        if not self.model.contents:
            storing = " or ".join(targets_that(lambda target: target.stores_code))
            when = f"for the {storing} target" if compiled else "once the inputs that shape it are fixed"
            raise UnsupportedError(
                f"{self.model.name} did not come from a file or text, so it can be saved only {when}"
            )
        return self._source()

    def _keeps_source(self, compiled: Compiled) -> bool:
        """Code may rest on a guess, such as that a size is not 1. A call that proves it wrong needs the source."""
        artifact = artifact_of(compiled)
        contents = self.model.contents
        if not contents or len(contents.data) + len(artifact.weights) > _SMALL_MODEL:
            return False
        return any(fault.broadcasting for fault in artifact.host.faults.values())

    def _source(self) -> Package:
        return store_request(self.model, self.graph_request, self.options)
