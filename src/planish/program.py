"""A compiled model."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from planish.base.dtypes import Array
from planish.base.errors import InputError, NeedsValuesError, UnsupportedError, suggestion
from planish.base.files import checked_path, is_same_file
from planish.base.memory import allocate_zeros
from planish.base.processes import Lock
from planish.compilation.saving import SavedCode, open_file, open_package
from planish.ir.checks import BroadcastOfOneError
from planish.ir.declared import Declared
from planish.runtime.compiled import Compiled
from planish.runtime.package import Package
from planish.runtime.signature import Signature

if TYPE_CHECKING:
    from planish.compilation.recipe import Recipe
    from planish.frontends.convention import Call
    from planish.report.profile import Profile
    from planish.report.report import Report

_MOST_VARIANTS = 64


class Program:
    """Made by `planish.compile` or `planish.load`. It serves every size of its inputs, and any number of threads."""

    def __init__(self, recipe: Recipe | SavedCode, declared: Signature | None = None) -> None:
        self._recipe = recipe
        self._lock = Lock()
        self._compiled: Compiled | None = None
        self._needs: NeedsValuesError | None = None
        self._variants: OrderedDict[Hashable, Program] = OrderedDict()
        self._fallbacks: dict[frozenset[int], Program] = {}
        try:
            self._compiled = compiled = recipe.build()
            self._signature = compiled.executable.signature
            self._convention = compiled.convention
            self._metadata = compiled.metadata
        except NeedsValuesError as needs:
            assert not isinstance(recipe, SavedCode)
            self._needs = needs.with_traceback(None)
            self._signature = declared or recipe.declared()
            self._convention, self._metadata = recipe.interface()
            if not needs.values | needs.shapes <= self._signature.inputs.keys():
                raise UnsupportedError(str(needs)) from None

    @property
    def inputs(self) -> Mapping[str, Declared]:
        return MappingProxyType(self._signature.inputs)

    @property
    def outputs(self) -> Mapping[str, Declared | None]:
        return MappingProxyType(self._signature.outputs)

    @property
    def output_list(self) -> list[str]:
        """Private: the names of the outputs by position. An ONNX model may list one twice."""
        return self._metadata.get("listed_outputs") or [*self._signature.outputs]

    def listed(self, results: Mapping[str, Array], names: Sequence[str] | None = None) -> list[Array]:
        """Private: what `run` gave, by position. An output that is listed again is copied."""
        names = names or self._metadata.get("listed_outputs")
        if not names:
            return [*results.values()]
        unseen = dict(results)
        return [unseen.pop(name) if name in unseen else results[name].copy() for name in names]

    @property
    def report(self) -> Report:
        """What became of each source operation. For a program that specialises, of the variant that ran last."""
        if self._compiled:
            return self._compiled.report
        if not self._variants:
            raise InputError(f"this program is compiled on first use, since {self._needs}: run it, or fix that input")
        return next(reversed(self._variants.values())).report

    def run(
        self, feeds: Mapping[str, Any], *, seed: int | None = None, on_device: bool = False, donate: Iterable[str] = ()
    ) -> dict[str, Array]:
        """The outputs by name, in the model's order. They are the caller's.

        The feeds are never changed, but for those named in `donate`, whose memory an output may take over.
        """
        donated = self._donated(donate) if donate != () else None
        compiled = self._compiled
        if compiled is None:
            variant, rest = self._specialised(feeds)
            return variant.run(rest, seed=seed, on_device=on_device, donate=rest.keys() & (donated or ()))
        try:
            executable = compiled.executable
            if not on_device:
                return executable.call_donating(feeds, seed, donated) if donated else executable.call(feeds, seed)
            return dict(zip(executable.signature.outputs, executable.run_on_device(executable.arrays(feeds), seed)))
        except BroadcastOfOneError as error:
            general = self._generalised(compiled, error)
        return general.run(feeds, seed=seed, on_device=on_device, donate=donated or ())

    def _donated(self, donate: Iterable[str]) -> frozenset[str]:
        inputs = self._signature.inputs
        try:
            names = frozenset([donate] if isinstance(donate, str) else donate)
        except TypeError:
            raise InputError("donate takes the names of feeds, as in donate=['past']") from None
        for name in names - inputs.keys():
            raise InputError(f"there is no input '{name}' to donate{suggestion(str(name), inputs)}")
        return names

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As `run`, with the arguments and the result that a Python or PyTorch model has.

        Other models take their inputs in order or by name, and give one array or a tuple of them.
        """
        if self._convention:
            call = self._convention.bind(args, kwargs)
            return self._answer(call, call.feeds)
        names = self._signature.inputs
        feeds = dict(zip(names, args), **kwargs)
        if len(feeds) != len(args) + len(kwargs):
            for name in kwargs.keys() & list(names)[: len(args)]:
                raise InputError(f"the input '{name}' is given twice")
            raise InputError(f"the program takes {len(names)} inputs ({', '.join(names)}), not {len(args)}")
        results = tuple(self.listed(self.run(feeds)))
        return results[0] if len(results) == 1 else results

    def _answer(self, call: Call, feeds: Mapping[str, Any]) -> Any:
        """As `run`. Each variant has its own trace, which may return another structure and change other arguments."""
        compiled = self._compiled
        if compiled is None:
            variant, rest = self._specialised(feeds)
            return variant._answer(call, rest)
        convention = compiled.convention
        assert convention is not None
        try:
            return convention.finish(call, compiled.executable.call(feeds, call.seed() if convention.draws else None))
        except BroadcastOfOneError as error:
            general = self._generalised(compiled, error)
        return general._answer(call, feeds)

    def profile(self, feeds: Mapping[str, Any]) -> Profile:
        """Measured time, on the report's tree."""
        from planish.profiling import profile

        return profile(*self.compiled_for(feeds))

    def compiled_for(self, feeds: Mapping[str, Any]) -> tuple[Compiled, list[Array]]:
        """Private: the compilation that serves these feeds, and what its executable is to be passed. Runs it once."""
        if self._compiled is None:
            variant, rest = self._specialised(feeds)
            return variant.compiled_for(rest)
        compiled = self._compiled
        try:
            compiled.executable.call(feeds, None)
        except BroadcastOfOneError as error:
            return self._generalised(compiled, error).compiled_for(feeds)
        return compiled, compiled.executable.arrays(feeds)

    def whole(self) -> Compiled:
        """Private: the one compilation that serves every call, which ahead-of-time formats need."""
        if self._needs is None:
            assert self._compiled is not None
            return self._compiled
        fixes = [f"the value of '{name}' with --weights" for name in sorted(self._needs.values)]
        fixes += [f"the shape of '{name}' with --type" for name in sorted(self._needs.shapes - self._needs.values)]
        raise UnsupportedError(f"this program is compiled on first use, since {self._needs}: fix {' and '.join(fixes)}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one .planish file, which `planish.load` opens. A failure leaves what was at `path` as it was."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a program is saved to a path, not to a {type(path).__name__}")
        if any(is_same_file(checked_path(path), file) for file in self.source_files()):
            raise InputError(f"{os.fspath(path)} is part of the model itself: save to another file")
        package = self._package()
        try:
            package.write(checked_path(path))
        except OSError as error:
            raise InputError(f"{os.fspath(path)}: cannot be written: {error.strerror}") from None

    def source_files(self) -> list[Path]:
        """Private: the files of the model, which nothing may replace."""
        return self._recipe.files()

    def _package(self) -> Package:
        with self._lock:
            return self._recipe.package(self._compiled)

    def __reduce__(self) -> tuple[Any, ...]:
        recipe = self._recipe
        threads = recipe.threads if isinstance(recipe, SavedCode) else recipe.options.threads
        return from_bytes, (b"".join(self._package().pieces()), threads)

    def __copy__(self) -> Program:
        return self

    def __deepcopy__(self, memo: object) -> Program:
        return self

    def __repr__(self) -> str:
        sides = (", ".join(f"{name}: {type}" for name, type in side.items()) for side in (self.inputs, self.outputs))
        return "Program({}) -> ({})".format(*sides)

    def _generalised(self, failed: Compiled, error: BroadcastOfOneError) -> Program:
        """The program for a call that proved a guess wrong, such as that two sizes are equal when one is 1."""
        with self._lock:
            if self._compiled is failed and error.operations not in self._fallbacks:
                general = Program(self._recipe.generalised(error))
                if general._compiled and not isinstance(self._recipe, SavedCode):
                    self._compiled = general._compiled
                    self._recipe = general._recipe
                    self._fallbacks = {}
                else:  # it would compile for each shape, so it gets only the calls that need it
                    self._fallbacks[error.operations] = general
            return self._fallbacks[error.operations] if self._compiled is failed else self

    def _specialised(self, given: Mapping[str, Any]) -> tuple[Program, dict[str, Array]]:
        """The variant for these feeds, and those of them that it still takes."""
        assert self._needs is not None and not isinstance(self._recipe, SavedCode)
        feeds = dict(zip(self._signature.inputs, self._signature.arrays(given)))
        self._signature.bind([array.shape for array in feeds.values()])
        values = {name: feeds.pop(name).copy() for name in sorted(self._needs.values)}
        types = {
            name: _narrowed(self.inputs[name], feeds[name].shape, self._needs.only_small)
            for name in sorted(self._needs.shapes - values.keys())
        }
        key = *((array.shape, array.tobytes()) for array in values.values()), *types.values()
        with self._lock:
            if key not in self._variants:
                if not values and types.items() <= self._recipe.request.types.items():
                    raise UnsupportedError(str(self._needs))
                inputs = {name: types.get(name, self.inputs[name]) for name in feeds}
                recipe = self._recipe.specialised(values, types)
                self._variants[key] = Program(recipe, Signature(inputs, self._signature.outputs))
                if len(self._variants) > _MOST_VARIANTS:
                    self._variants.popitem(last=False)
            self._variants.move_to_end(key)
            return self._variants[key], feeds


def _narrowed(type: Declared, shape: tuple[int, ...], only_small: bool) -> Declared:
    if only_small and type.shape is not None:
        return Declared(type.dtype, tuple(size if size < 2 else stated for size, stated in zip(shape, type.shape)))
    return Declared(type.dtype, shape)


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Program:
    """Opens a .planish file. It holds machine code, so trust it as you would a shared library."""
    return Program(open_file(path, int(threads) if isinstance(threads, np.integer) else threads))


def from_bytes(data: bytes, threads: int | None) -> Program:
    """Opens the bytes of a .planish file. Pickles name this function, so it keeps its name and place."""
    aligned = allocate_zeros(len(data))
    aligned[:] = np.frombuffer(data, np.uint8)
    return Program(open_package(Package.parse(aligned, "the program"), "the program", threads))
