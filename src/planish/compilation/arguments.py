"""Checks the arguments of `compile`, and turns them into what a front end takes."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from planish.base.array_files import read_arrays
from planish.base.dtypes import dtype_of
from planish.base.errors import InputError
from planish.frontends.choose import open_model
from planish.frontends.contents import Contents
from planish.frontends.request import Frontend, Request
from planish.ir.declared import Declared
from planish.targets import target_named
from planish.targets.base import Options

Weights = Mapping[str, Any] | str | os.PathLike[str]


def open_source(model: Any, inputs: Any, request: Request, options: Options) -> Contents | Frontend:
    """The model's bytes if it has any, and otherwise its front end."""
    opened = open_model(model, inputs, copies_all=target_named(options.target).keeps_constants)
    if request.entry is not None and isinstance(opened, Frontend) and not opened.has_entries:
        raise InputError(f"{opened.name} is one function, so there is no entry '{request.entry}' to choose")
    return opened


def make_request(
    inputs: Mapping[str, Any] | None, weights: Weights | None, outputs: Iterable[str] | None, entry: str | None
) -> Request:
    """Nested or unnamed example inputs, which only Python and PyTorch models take, are left to their front ends."""
    types = _input_types(inputs)
    arrays = _weight_arrays(weights)
    if not isinstance(entry, str | None):
        raise InputError(f"entry is the name of a function, not {entry!r}")
    wanted = _output_names(outputs)
    _check_names("inputs", types)
    _check_names("weights", arrays)
    _check_names("outputs", wanted or ())
    return Request(types, arrays, wanted, entry)


def _input_types(inputs: Any) -> dict[str, Declared]:
    if not isinstance(inputs, Mapping):
        return {}
    types = {name: _declared(given) for name, given in inputs.items()}
    return {name: type for name, type in types.items() if type}


def _weight_arrays(weights: Weights | None) -> dict[str, Any]:
    if weights is None:
        return {}
    if isinstance(weights, str | os.PathLike):
        return read_arrays(weights)
    if not isinstance(weights, Mapping):
        raise InputError(f"weights must map names to arrays, or be a path, not a {type(weights).__name__}")
    return {name: _without_gradient(weight) for name, weight in weights.items()}


def _without_gradient(weight: Any) -> Any:
    return weight.detach() if getattr(weight, "requires_grad", False) else weight


def _output_names(outputs: Iterable[str] | None) -> tuple[str, ...] | None:
    if outputs is None:
        return None
    is_one_name = isinstance(outputs, str) or not isinstance(outputs, Iterable)
    names: tuple[Any, ...] = (outputs,) if is_one_name else tuple(outputs)
    if not names:
        raise InputError("outputs is empty: name some values, or leave it out for the model's own")
    return names


def _check_names(argument: str, names: Iterable[object]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"{argument} takes names as text, not {name!r}")


def _check_numbers(name: str, weight: Any) -> None:
    if isinstance(weight, np.ndarray | np.generic):
        return
    with contextlib.suppress(ValueError, TypeError, RuntimeError):
        if np.asarray(weight).dtype.kind in "biuf":
            return
    raise InputError(f"the weight '{name}' must be an array or a number, and this {type(weight).__name__} is neither")


def _declared(given: Any) -> Declared | None:
    if isinstance(given, Declared):
        return given
    if isinstance(given, str):
        return Declared.parse(given)
    if isinstance(given, np.ndarray | np.generic):
        return Declared(dtype_of(given.dtype), given.shape)
    if type(given).__module__.startswith("torch"):
        name = str(given.dtype).removeprefix("torch.")
        return Declared(dtype_of(np.dtype(name)), tuple(given.shape))
    return None


def check_all_are_data(inputs: Any, request: Request) -> None:
    """For a model from a file or text, which takes only named inputs and weights that are numbers."""
    if inputs is not None and not (isinstance(inputs, Sized) and len(inputs) == len(request.types)):
        raise InputError("inputs must map names to arrays or to types, as in inputs={'x': 'f32[1,T]'}")
    for name, weight in request.weights.items():
        _check_numbers(name, weight)
