"""`planish.compile`."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from planish.base.array_files import read_arrays
from planish.base.dtypes import dtype_of
from planish.base.errors import InputError
from planish.compilation.recipe import Recipe
from planish.frontends.choose import open_model
from planish.frontends.contents import Contents
from planish.frontends.request import Frontend, Request
from planish.ir.declared import Declared
from planish.program import Program
from planish.targets import check_options, target_named
from planish.targets.base import Options

Weights = Mapping[str, Any] | str | os.PathLike[str]


def compile(
    model: Any,
    *,
    target: str = "cpu",
    inputs: Mapping[str, Any] | None = None,
    weights: Weights | None = None,
    outputs: Iterable[str] | None = None,
    entry: str | None = None,
    threads: int | None = None,
    fusion: str = "full",
    precision: str = "default",
    cpu: str | None = None,
    architecture: str | os.PathLike[str] | None = None,
    cache: bool = True,
) -> Program:
    """Compiles a model into a `Program`. docs/api.md describes each argument."""
    if not isinstance(architecture, str | os.PathLike | None):
        raise InputError(f"architecture is the path of a YAML file, not a {type(architecture).__name__}")
    threads = int(threads) if isinstance(threads, np.integer) else threads
    options = Options(target, threads, fusion, precision, cpu, os.fspath(architecture) if architecture else None)
    check_options(options)
    if isinstance(model, str | os.PathLike) and os.fspath(model).endswith(".planish"):
        raise InputError(f"{os.fspath(model)} is compiled already: open it with planish.load")
    request = make_request(inputs, weights, outputs, entry)
    opened = open_source(model, inputs, request, options)
    if isinstance(opened, Contents):
        if inputs is not None and not (isinstance(inputs, Sized) and len(inputs) == len(request.types)):
            raise InputError("inputs must map names to arrays or to types, as in inputs={'x': 'f32[1,T]'}")
        for name, weight in request.weights.items():
            _check_numbers(name, weight)
    return Program(Recipe.of(opened, request, options, cache))


def open_source(model: Any, inputs: Any, request: Request, options: Options) -> Contents | Frontend:
    opened = open_model(model, inputs, copies_all=target_named(options.target).keeps_constants)
    if request.entry is not None and isinstance(opened, Frontend) and not opened.has_entries:
        raise InputError(f"{opened.name} is one function, so there is no entry '{request.entry}' to choose")
    return opened


def make_request(
    inputs: Mapping[str, Any] | None, weights: Weights | None, outputs: Iterable[str] | None, entry: str | None
) -> Request:
    """Nested or unnamed example inputs, which only Python and PyTorch models take, are left to their front ends."""
    named = inputs.items() if isinstance(inputs, Mapping) else ()
    types = {name: declared for name, given in named if (declared := _declared(given))}
    if not isinstance(weights, Mapping | str | os.PathLike | None):
        raise InputError(f"weights must map names to arrays, or be a path, not a {type(weights).__name__}")
    arrays: dict[str, Any] = read_arrays(weights) if isinstance(weights, str | os.PathLike) else dict(weights or {})
    arrays = {
        name: weight.detach() if getattr(weight, "requires_grad", False) else weight for name, weight in arrays.items()
    }
    if not isinstance(entry, str | None):
        raise InputError(f"entry is the name of a function, not {entry!r}")
    wanted = None
    if outputs is not None:
        wanted = tuple(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, str) else (outputs,)
        if not wanted:
            raise InputError("outputs is empty: name some values, or leave it out for the model's own")
    for argument, names in (("inputs", types), ("weights", arrays), ("outputs", wanted or ())):
        for name in (name for name in names if not isinstance(name, str)):
            raise InputError(f"{argument} takes names as text, not {name!r}")
    return Request(types, arrays, wanted, entry)


def _check_numbers(name: str, weight: Any) -> None:
    if isinstance(weight, np.ndarray | np.generic):
        return
    with contextlib.suppress(ValueError, TypeError, RuntimeError):
        if np.asarray(weight).dtype.kind in "biuf":
            return
    raise InputError(f"the weight '{name}' must be an array or a number, and this {type(weight).__name__} is neither")


def _declared(given: Any) -> Declared | None:
    if isinstance(given, Declared | str):
        return Declared.parse(given) if isinstance(given, str) else given
    if isinstance(given, np.ndarray | np.generic):
        return Declared(dtype_of(given.dtype), given.shape)
    if type(given).__module__.startswith("torch"):
        name = str(given.dtype).removeprefix("torch.")
        return Declared(dtype_of(np.dtype(name)), tuple(given.shape))
    return None
