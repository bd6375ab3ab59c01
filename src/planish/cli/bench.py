"""planish bench"""

import json
import math
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from statistics import median
from typing import Annotated, Any

import numpy as np
import typer

from planish.base.errors import InputError
from planish.cli import engines
from planish.cli.explain import AsJson
from planish.cli.feeds import FeedFiles
from planish.cli.model import Model, takes_model
from planish.cli.terminal import note
from planish.system import HOST
from planish.system.usage import peak_bytes

_PEER = "onnxruntime"
_ROUNDS = 7
_SETTLING_SECONDS = 0.06  # lets the other engine's idle threads stop spinning
_NOISE = 1.05  # a smaller ratio of times is no difference
_MOST_ERROR = 1e-3


@takes_model
def command(
    model: Model,
    files: FeedFiles = None,
    against: Annotated[
        str | None, typer.Option(metavar="NAME", help="onnxruntime: the default for a .onnx file, if it is installed.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure start-up, latency, memory and agreement, beside onnxruntime."""
    model = replace(model, threads=HOST.cores() if model.threads is None else model.threads)
    path = _path_for_peer(model, against)
    with tempfile.TemporaryDirectory() as cache, ExitStack() as stack:
        processes = {"planish": stack.enter_context(engines.engine_process("planish"))}
        first = {"planish": processes["planish"](engines.start_planish, model, files, cache)}
        if path:
            processes[_PEER] = stack.enter_context(engines.engine_process(_PEER))
            first[_PEER] = processes[_PEER](engines.start_onnxruntime, path, first["planish"].feeds, model.threads)
        seconds = _latencies(processes)
        measured = {
            name: {"ms": 1e3 * seconds[name], "ready_s": first[name].seconds, "peak_mb": ask(peak_bytes) / 1e6}
            for name, ask in processes.items()
        }
    figures: dict[str, Any] = {"threads": model.threads, "engines": measured}
    if path:
        errors = _errors(first["planish"].outputs, first[_PEER].outputs)
        figures["ratio"] = seconds[_PEER] / seconds["planish"]
        figures["errors"] = {name: error if math.isfinite(error) else None for name, error in errors.items()}
        figures["agrees"] = max(errors.values()) <= _MOST_ERROR
    print(json.dumps(figures, indent=2) if as_json else _text(figures))


def _path_for_peer(model: Model, against: str | None) -> str | None:
    """The file that onnxruntime is to run, if it is to. A model on the hub is downloaded before any clock starts."""
    from planish.frontends.hub import local_path

    if against not in (None, _PEER):
        raise InputError(f"bench runs beside {_PEER}, not '{against}'")
    path = None if model.python_file else local_path(model.name)
    if path is None or path.suffix.lower() != ".onnx":
        obstacle = f"{_PEER} takes only .onnx files"
    elif model.weights or model.outputs:
        obstacle = f"--weights and --outputs would give Planish another model than {_PEER}'s"
    elif not find_spec(_PEER):
        obstacle = f"{_PEER} is not installed: pip install 'planish[{_PEER}]'"
    else:
        return str(path)
    if against:
        raise InputError(obstacle)
    note(f"Planish is measured alone, since {obstacle}")
    return None


def _latencies(processes: dict[str, Callable[..., Any]]) -> dict[str, float]:
    """The engines take turns, so that whatever else the machine does slows both."""
    rounds: dict[str, list[float]] = {name: [] for name in processes}
    for _ in range(_ROUNDS):
        for name, ask in processes.items():
            time.sleep(_SETTLING_SECONDS)
            rounds[name].append(ask(engines.time_round))
    return {name: median(times) for name, times in rounds.items()}


def _errors(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, float]:
    """For each output, the norm of the differences over that of the peer's values. Infinite for a plain mismatch."""
    from planish.comparing.difference import difference

    errors = {}
    for name, want in theirs.items():
        got = ours[name]
        if isinstance(want, list):
            got, want = _in_a_row(got), _in_a_row(want)
        if want.dtype == object:
            errors[name] = 0.0 if np.array_equal(got, want) else math.inf
        else:
            found = difference(got, want)
            errors[name] = found.overall if found.overall and math.isfinite(found.error) else found.error
    return errors


def _in_a_row(sequence: list[Any]) -> Any:
    """The elements of its tensors, or the values of its dicts."""
    pieces = [np.fromiter(x.values(), np.float32) if isinstance(x, dict) else x.ravel() for x in sequence]
    return np.concatenate(pieces) if pieces else np.zeros(0, np.float32)


def _text(figures: dict[str, Any]) -> str:
    threads = f"{figures['threads']} thread{'s' * (figures['threads'] > 1)}"
    lines = [f"{threads:14}{'first result':>14}{'each call':>14}{'peak memory':>14}"]
    for name, each in figures["engines"].items():
        lines.append(f"{name:14}{each['ready_s']:12.2f} s{each['ms']:11.3f} ms{each['peak_mb']:11.0f} MB")
    lines.append("\nPlanish's first result and memory include compiling, which its cache saves the next time.")
    if "ratio" not in figures:
        return "\n".join(lines)
    ratio = figures["ratio"]
    if 1 / _NOISE < ratio < _NOISE:
        lines.append(f"Planish is about as fast as {_PEER}.")
    else:
        faster, slower = ("Planish", _PEER) if ratio > 1 else (_PEER, "Planish")
        lines.append(f"{faster} is {max(ratio, 1 / ratio):.2f} times as fast as {slower}.")
    errors = {name: math.inf if error is None else error for name, error in figures["errors"].items()}
    worst = max(errors, key=errors.__getitem__)
    if figures["agrees"]:
        lines.append(f"The outputs agree, to a relative error of {errors[worst]:.1g}.")
    else:
        size = f" by a relative error of {errors[worst]:.2g}" if math.isfinite(errors[worst]) else ""
        lines.append(f"The output '{worst}' differs{size}. `planish compare --against {_PEER}` finds the cause.")
    return "\n".join(lines)
