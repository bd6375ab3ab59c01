"""Opens .planish files. For one that holds code, nothing of the compiler is imported."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from planish.base.errors import InputError, ModelError, UnsupportedError
from planish.compilation.shared_weights import rebuilt
from planish.frontends import hub
from planish.ir.checks import BroadcastOfOneError
from planish.runtime.compiled import Compiled
from planish.runtime.cpu.linker import check_can_run
from planish.runtime.cpu.resources import check_threads
from planish.runtime.cpu.stored import artifact_of, restore
from planish.runtime.package import Package, described_well
from planish.system.memory import allocate_zeros, read_file

if TYPE_CHECKING:
    from planish.compilation.request import CompileRequest


@dataclass(frozen=True)
class SavedCode:
    """Stands in for the `CompileRequest` of a program whose code came from a file."""

    contents: Package
    name: str
    threads: int | None

    def build(self) -> Compiled:
        with described_well(self.name):
            compiled = restore(self.contents.description["program"], self.contents, self.threads)
        try:
            check_can_run(artifact_of(compiled))
        except UnsupportedError as error:
            raise UnsupportedError(f"{self.name}: {error}") from None
        return compiled

    @property
    def has_general_code(self) -> bool:
        return "general" in self.contents.description or "source" in self.contents.description

    def general(self) -> SavedCode | CompileRequest:
        """What serves the calls that its own code cannot: see `CompileRequest.package`."""
        description = self.contents.description
        if "general" not in description:
            return _compile_request(self.contents, self.threads)
        with described_well(self.name):
            program = dict(description["general"])
            blobs = self.contents.blobs
            offsets = blobs[program["shared_pages"]].view(np.int64)
            weights = rebuilt(offsets, blobs[program["weights"]], blobs[description["program"]["weights"]])
        package = Package({"program": program}, list(blobs))
        program["weights"] = package.add(weights)
        return SavedCode(package, self.name, self.threads)

    def refusal(self, error: BroadcastOfOneError) -> InputError:
        advice = "run such a call before you save the program"
        return InputError(f"{error}; {self.name} holds no code for a size of 1 there: {advice}")

    def files(self) -> list[Path]:
        """None that it needs: it may be saved over the file that it came from."""
        return []


def open_package(package: Package, name: str, threads: int | None) -> SavedCode | CompileRequest:
    """Its code if it has any, and otherwise the request to compile it from."""
    check_threads(threads)
    if "program" in package.description:
        return SavedCode(package, name, threads)
    with described_well(name):
        return _compile_request(package, threads)


def _compile_request(package: Package, threads: int | None) -> CompileRequest:
    from planish.compilation.request import CompileRequest
    from planish.compilation.stored_request import restore_request

    return CompileRequest(*restore_request(package, threads))


def open_file(path: str | os.PathLike[str], threads: int | None) -> SavedCode | CompileRequest:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a saved program is named by its path, not by a {type(path).__name__}")
    name = os.fspath(path)
    try:
        data = read_file(hub.local_path(path))  # a mapping would show whatever is later written into the file
    except OSError as error:
        raise ModelError(f"{name}: cannot be read: {error.strerror}") from None
    return open_package(Package.parse(data, name), name, threads)


def open_bytes(data: bytes, threads: int | None) -> SavedCode | CompileRequest:
    aligned = allocate_zeros(len(data))
    aligned[:] = np.frombuffer(data, np.uint8)
    return open_package(Package.parse(aligned, "the program"), "the program", threads)
