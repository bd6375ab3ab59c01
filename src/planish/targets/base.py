"""The class that every target derives from, and what the pipeline gives it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from planish.base.errors import InputError, suggestion
from planish.fusion.partition import FUSION_MODES
from planish.runtime.cpu.resources import check_threads

if TYPE_CHECKING:
    from planish.base.origins import Provenance
    from planish.frontends.request import Frontend, Request
    from planish.ir.graph import Graph
    from planish.ir.host import HostProgram, Step
    from planish.ir.loops import Block
    from planish.report.profile import Peak
    from planish.report.records import LaunchRecord
    from planish.runtime.compiled import Compiled
    from planish.runtime.executable import Executable
    from planish.runtime.signature import Signature

Observer = Callable[[str, Callable[[], str]], None]
"""Hears the name of each stage as it is reached, with a function that gives its text."""

PRECISIONS = ("strict", "default", "fast")
QUANTIZE_FORMATS = ("f16", "int8", "int4")
PIPELINE_STAGES = ("import", "graph", "loops", "host")
SPECIFIC_OPTIONS = ("cpu", "triple", "architecture", "croutons", "local_memory")
"""The fields of `Options` that are an error for a target that does not list them."""


@dataclass(frozen=True)
class Options:
    """The arguments of `compile` that shape the code."""

    target: str = "cpu"
    threads: int | None = None
    fusion: str = "full"
    precision: str = "default"
    cpu: str | None = None
    architecture: str | None = None
    triple: str | None = None
    """Set only by `planish build`, to compile for another machine."""
    quantize: str | None = None
    croutons: tuple[tuple[str, int], ...] | None = None
    """Inputs and outputs by name, each with the axis of its channels."""
    local_memory: int | None = None

    def __post_init__(self) -> None:
        if self.croutons is not None:
            object.__setattr__(self, "croutons", _checked_croutons(self.croutons))
        if self.local_memory is not None and not (type(self.local_memory) is int and 0 < self.local_memory < 1 << 30):
            raise InputError(f"local_memory is a number of bytes, such as 262144, not {self.local_memory!r}")
        _check_choice("fusion", self.fusion, FUSION_MODES)
        _check_choice("precision", self.precision, PRECISIONS)
        if self.quantize is not None:
            _check_choice("quantize", self.quantize, QUANTIZE_FORMATS)
        check_threads(self.threads)


def _checked_croutons(given: Sequence[tuple[str, int]]) -> tuple[tuple[str, int], ...]:
    """Takes a mapping too, or the lists that a saved program has."""
    try:
        return tuple((str(name), operator.index(axis)) for name, axis in dict(given).items())
    except (TypeError, ValueError):
        raise InputError(f"croutons maps names to the axes of channels, as in {{'x': 1}}, not {given!r}") from None


def _check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{option} cannot be '{value}'{suggestion(str(value), choices)}")


@dataclass(frozen=True)
class Built:
    """What a target makes of a model."""

    executable: Executable
    launches: list[LaunchRecord]
    provenance: Provenance
    footprint: Mapping[str, int | None] = field(default_factory=dict)
    """Those of the report's figures that it knows better than the host program does."""
    steps: list[Step] | None = None
    """The views, launches and loops that it really makes, if its launches are not the host program's."""


@dataclass(frozen=True)
class OutputFormat:
    """A choice for `planish build --format`. It is written as a folder."""

    name: str
    flags: tuple[str, ...] = ()
    """The fields of `ExportFlags` that it reads."""
    file_suffixes: tuple[str, ...] = ()
    """An output with one of these suffixes names the main file, and the others go beside it."""
    readers: str = ""
    """Which tools accept it, where its look could mislead. The command prints this."""


@dataclass(frozen=True)
class ExportFlags:
    """The flags of `planish build` that only some formats take."""

    name: str = "model"
    static: bool = False


class Target:
    """A kind of machine to compile for. Derive from this, write `status` and `build`, and add a line to `TARGETS`.

    The pipeline calls `compile_source`, `compile_graph`, `rewrite`, `regroup` and `build`, in that order. The class
    is loaded even when nothing is compiled, as on a cache hit, so a method imports its compiler when it is called.
    """

    stages: tuple[str, ...] = PIPELINE_STAGES
    """What `planish explain --stage` can print: the pipeline's stages, then those that `build` passes to `observe`."""
    options: tuple[str, ...] = ()
    """Those of `SPECIFIC_OPTIONS` that it reads."""
    formats: tuple[OutputFormat, ...] = ()

    tiled_attention = True
    """Whether it has a kernel for attention. If not, attention is expanded into contractions."""
    single_query_attention = False
    """Whether that kernel also suits a single query, as when a decoder makes one token."""
    grows_caches = False
    """Whether it can append to a donated cache in place."""
    updates_in_place = False
    """Whether it can overwrite a part of a tensor. Long loops in traced Python are then not unrolled."""
    runs_routines = True
    """Whether it can run scalar loops in order. If not, small float tasks of MLIR do not round as written."""

    stores_code = False
    """Whether it builds a `NativeExecutable`, whose code is saved and cached. Other programs are saved as source."""
    keeps_constants = False
    """Whether a program reads the model's own arrays as it runs, and not a packed copy."""
    takes_cuda_arrays = False
    """Whether a program takes and gives arrays in the memory of an NVIDIA GPU."""

    @property
    def fuses(self) -> bool:
        """Whether operations become fused kernels, so that only some of their values are ever stored."""
        return "loops" in self.stages

    def status(self) -> str:
        """One line for `planish targets`. It starts with "ready" exactly when programs can run here."""
        raise NotImplementedError

    def is_emulated(self) -> bool:
        """For a target that is ready: whether software stands in for its hardware here."""
        return False

    def compile_source(self, frontend: Frontend, request: Request, options: Options, observe: Observer) -> Built | None:
        """Takes a model straight from its front end. With None, the pipeline builds its graph."""
        return None

    def compile_graph(self, graph: Graph, signature: Signature) -> Built | None:
        """Takes the graph as it was imported. With None, the pipeline goes on to rewrite and fuse it."""
        return None

    def rewrite(self, graph: Graph, options: Options) -> None:
        """Applies its own rules, after the shared ones and before composites are expanded."""

    def regroup(self, block: Block, provenance: Provenance, options: Options) -> None:
        """Changes the groups that fusion has made."""

    def build(
        self, program: HostProgram, signature: Signature, provenance: Provenance, options: Options, observe: Observer
    ) -> Built:
        """Generates the code of a host program, with a record of each launch for the report."""
        raise NotImplementedError

    def check_triple(self, triple: str, format: OutputFormat | None) -> None:
        """Refuses a triple that it cannot build this format for. None stands for a .planish file."""

    def export(self, compiled: Compiled, format: OutputFormat, path: Path, flags: ExportFlags) -> None:
        """Writes a program in one of `formats`."""
        compiled.executable.export(format.name, path)

    def peak(self, executable: Executable) -> Peak | None:
        """The most that the hardware can compute and move, which a profile compares each launch with."""
        return None
