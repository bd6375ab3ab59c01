"""`planish.compile`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from planish.base.errors import InputError
from planish.compilation.arguments import Weights, check_all_are_data, make_request, open_source
from planish.compilation.request import CompileRequest
from planish.frontends.contents import Contents
from planish.program import Program
from planish.targets import check_options
from planish.targets.base import Options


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
    quantize: str | None = None,
    cpu: str | None = None,
    architecture: str | os.PathLike[str] | None = None,
    croutons: Mapping[str, int] | None = None,
    local_memory: int | None = None,
    cache: bool = True,
) -> Program:
    """Compiles a model into a `Program`. docs/api.md describes each argument."""
    if not isinstance(architecture, str | os.PathLike | None):
        raise InputError(f"architecture is the path of a YAML file, not a {type(architecture).__name__}")
    threads = int(threads) if isinstance(threads, np.integer) else threads
    architecture = os.fspath(architecture) if architecture else None
    options = Options(target, threads, fusion, precision, cpu, architecture, quantize=quantize)
    options = replace(options, croutons=croutons, local_memory=local_memory)  # type: ignore[arg-type]
    check_options(options)
    if isinstance(model, str | os.PathLike) and os.fspath(model).endswith(".planish"):
        raise InputError(f"{os.fspath(model)} is compiled already: open it with planish.load")
    request = make_request(inputs, weights, outputs, entry)
    opened = open_source(model, inputs, request, options)
    if isinstance(opened, Contents):
        check_all_are_data(inputs, request)
    return Program(CompileRequest.of(opened, request, options, cache))
