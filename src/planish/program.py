"""A compiled model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from planish.base.dtypes import Array
from planish.base.errors import InputError, suggestion
from planish.base.files import checked_path, is_same_file
from planish.base.sequences import parts_of, with_sequences
from planish.compilation.saving import SavedCode, open_bytes, open_file
from planish.compilation.variants import Feeds, Variants
from planish.ir.declared import Declared
from planish.runtime.compiled import Compiled
from planish.runtime.state import CarriedState, without_state

if TYPE_CHECKING:
    from planish.compilation.request import CompileRequest
    from planish.frontends.convention import Call
    from planish.report.profile import Profile
    from planish.report.report import Report


class Program:
    """Made by `planish.compile` or `planish.load`. It serves every size of its inputs, and any number of threads."""

    def __init__(self, request: CompileRequest | SavedCode) -> None:
        self._variants = Variants(request)
        self._last_donated: tuple[tuple[str, ...], frozenset[str]] = (), frozenset()
        self._signature = self._variants.signature
        self._convention = self._variants.convention
        self._metadata = self._variants.metadata
        self._sequences = self._metadata.get("sequences", {})
        # A classifier's code gives positions in place of labels that are text, and a matrix in place of dicts.
        texts = self._metadata.get("texts", {})
        self._texts = {name: np.array(texts[name], object) for name in self._signature.outputs if name in texts}
        self._keys: dict[str, list[Any]] = self._metadata.get("keys", {})
        self._state = CarriedState() if "state" in self._metadata else None
        if self._state:
            self._signature = without_state(self._signature, self._metadata["state"])
        self._is_plain = not self._texts and not self._state

    @property
    def inputs(self) -> Mapping[str, Declared]:
        return MappingProxyType(self._signature.inputs)

    @property
    def outputs(self) -> Mapping[str, Declared | None]:
        return MappingProxyType(self._signature.outputs)

    @property
    def output_list(self) -> list[str]:
        """Private: the names of the outputs by position. An ONNX model may list one twice."""
        wholes = {part: name for name in self._sequences for part in parts_of(name)}
        names = dict.fromkeys(wholes.get(name, name) for name in self._signature.outputs)
        return self._metadata.get("listed_outputs") or [*names]

    def listed(self, results: Mapping[str, Array], names: Sequence[str] | None = None) -> list[Array]:
        """Private: what `run` gave, by position. An output that is listed again is copied."""
        if self._sequences:
            results = with_sequences(results, self._sequences)
            names = names or self.output_list
        names = names or self._metadata.get("listed_outputs")
        if self._keys:
            zipped = (name for name in names or results if name in self._keys)
            results = {**results, **{name: _as_dicts(results[name], self._keys[name]) for name in zipped}}
        if not names:
            return list(results.values())
        unseen = dict(results)
        return [unseen.pop(name) if name in unseen else results[name].copy() for name in names]

    @property
    def report(self) -> Report:
        """What became of each source operation. For a program that specialises, of the variant that ran last."""
        return self._variants.latest().report

    def run(
        self, feeds: Mapping[str, Any], *, seed: int | None = None, on_device: bool = False, donate: Iterable[str] = ()
    ) -> dict[str, Array]:
        """The outputs by name, in the model's order. They are the caller's.

        The feeds are never changed, but for those named in `donate`, whose memory an output may take over.
        """
        executable = self._variants.executable
        is_plain = self._is_plain and seed is None and donate == () and not on_device
        if is_plain and executable and (shortcut := executable.shortcut) and (found := shortcut(feeds)):
            return found
        donated = self._donated(donate) if donate != () else None
        if self._state:
            if on_device:
                raise InputError("on_device does not apply to a model that keeps state")
            return self._variants.serve(self._state.call, feeds, seed)
        if on_device:
            return self._variants.serve(_run_on_device, feeds, seed)
        if donated:
            results = self._variants.serve(_run_donating, feeds, (seed, donated))
        else:
            results = self._variants.serve(_run, feeds, seed)
        return self._with_texts(results) if self._texts else results

    def run_for(self, feeds: Mapping[str, Any], wanted: tuple[str, ...]) -> dict[str, Array]:
        """Private: as `run`, but gives only these outputs, and skips the work that only the others need."""
        if self._state:
            return {name: x for name, x in self.run(feeds).items() if name in wanted}
        if self._sequences:
            wanted = tuple(part for name in wanted for part in (parts_of(name) if name in self._sequences else [name]))
        results = self._variants.serve(_run_for, feeds, wanted)
        return self._with_texts(results) if self._texts else results

    def _with_texts(self, results: dict[str, Array]) -> dict[str, Array]:
        texts = self._texts
        return {name: np.asarray(texts[name][x], object) if name in texts else x for name, x in results.items()}

    def reset_state(self) -> None:
        """Gives the variables of a TFLite model their first values again. Other models have none."""
        if self._state:
            self._state.reset()

    def _donated(self, donate: Iterable[str]) -> frozenset[str]:
        inputs = self._signature.inputs
        try:
            listed = (donate,) if isinstance(donate, str) else tuple(donate)
            last, names = self._last_donated
            if listed == last:  # as at every step of a decoder
                return names
            names = frozenset(listed)
        except TypeError:
            raise InputError("donate takes the names of feeds, as in donate=['past']") from None
        if unknown := names - inputs.keys():
            name = min(unknown, key=str)
            raise InputError(f"there is no input '{name}' to donate{suggestion(str(name), inputs)}")
        self._last_donated = listed, names
        return names

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As `run`, with the arguments and the result that a Python or PyTorch model has.

        Other models take their inputs in order or by name, and give one array or a tuple of them.
        """
        if self._convention:
            call = self._convention.bind(args, kwargs)
            return self._variants.serve(_answer, call.feeds, call)
        names = self._signature.inputs
        feeds = dict(zip(names, args), **kwargs)
        if len(feeds) != len(args) + len(kwargs):
            if repeated := kwargs.keys() & list(names)[: len(args)]:
                raise InputError(f"the input '{min(repeated)}' is given twice")
            raise InputError(f"the program takes {len(names)} inputs ({', '.join(names)}), not {len(args)}")
        results = tuple(self.listed(self.run(feeds)))
        return results[0] if len(results) == 1 else results

    def profile(self, feeds: Mapping[str, Any]) -> Profile:
        """Measured time, on the report's tree."""
        from planish.profiling import profile

        return profile(*self.compiled_for(feeds))

    def compiled_for(self, feeds: Mapping[str, Any]) -> tuple[Compiled, list[Array]]:
        """Private: the compilation that serves these feeds, and what its executable is to be passed. Runs it once."""
        return self._variants.serve(_try_out, feeds, self._state)

    def whole(self) -> Compiled:
        """Private: the one compilation that serves every call, which ahead-of-time formats need."""
        return self._variants.whole()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one .planish file, which `planish.load` opens. A failure leaves what was at `path` as it was."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a program is saved to a path, not to a {type(path).__name__}")
        if any(is_same_file(checked_path(path), file) for file in self.source_files()):
            raise InputError(f"{os.fspath(path)} is part of the model itself: save to another file")
        package = self._variants.package()
        try:
            package.write(checked_path(path))
        except OSError as error:
            raise InputError(f"{os.fspath(path)}: cannot be written: {error.strerror}") from None

    def source_files(self) -> list[Path]:
        """Private: the files of the model, which nothing may replace."""
        return self._variants.request.files()

    def __reduce__(self) -> tuple[Any, ...]:
        data = b"".join(self._variants.package().pieces())
        return from_bytes, (data, self._variants.request.threads)

    def __copy__(self) -> Program:
        return self

    def __deepcopy__(self, memo: object) -> Program:
        return self

    def __repr__(self) -> str:
        return f"Program({_listing(self.inputs)}) -> ({_listing(self.outputs)})"


def _listing(types: Mapping[str, Declared | None]) -> str:
    return ", ".join(f"{name}: {type}" for name, type in types.items())


def _as_dicts(matrix: Array, keys: list[Any]) -> Any:
    if keys != sorted(keys):  # onnxruntime's are in order, and callers read their values by position
        matrix = matrix[:, sorted(range(len(keys)), key=keys.__getitem__)]
        keys = sorted(keys)
    if len(matrix) < 16:
        return [dict(zip(keys, row)) for row in matrix.tolist()]
    rows: list[dict[Any, float]] = [{} for _ in range(len(matrix))]
    for key, column in zip(keys, matrix.T.tolist()):  # over twice as fast as `dict` for each of many rows
        for row, value in zip(rows, column):
            row[key] = value
    return rows


def _run(compiled: Compiled, feeds: Feeds, seed: int | None) -> dict[str, Array]:
    return compiled.executable.call(feeds, seed)


def _run_for(compiled: Compiled, feeds: Feeds, wanted: tuple[str, ...]) -> dict[str, Array]:
    return compiled.executable.call_for(feeds, None, wanted)


def _run_donating(compiled: Compiled, feeds: Feeds, settings: tuple[int | None, frozenset[str]]) -> dict[str, Array]:
    seed, donated = settings
    return compiled.executable.call_donating(feeds, seed, donated)


def _run_on_device(compiled: Compiled, feeds: Feeds, seed: int | None) -> dict[str, Array]:
    executable = compiled.executable
    results = executable.run_on_device(executable.arrays(feeds), seed)
    return dict(zip(executable.signature.outputs, results))


def _answer(compiled: Compiled, feeds: Feeds, call: Call) -> Any:
    """Each variant has its own trace, which may return another structure and change other arguments."""
    convention = compiled.convention
    assert convention is not None
    seed = call.seed() if convention.draws else None
    return convention.finish(call, compiled.executable.call(feeds, seed))


def _try_out(compiled: Compiled, feeds: Feeds, state: CarriedState | None) -> tuple[Compiled, list[Array]]:
    """Only a run shows whether the compilation's guesses hold for these feeds. It leaves the state as it was."""
    feeds = state.added_to(compiled, feeds) if state else feeds
    compiled.executable.call(feeds, None)
    return compiled, compiled.executable.arrays(feeds)


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Program:
    """Opens a .planish file. It holds machine code, so trust it as you would a shared library."""
    return Program(open_file(path, int(threads) if isinstance(threads, np.integer) else threads))


def from_bytes(data: bytes, threads: int | None) -> Program:
    """Opens the bytes of a .planish file. Pickles name this function, so it keeps its name and place."""
    return Program(open_bytes(data, threads))
