"""Runs a model on one engine in a process of its own, so that its time to start and its memory are its own too."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any

from planish.base.errors import PlanishError
from planish.base.extras import import_optional
from planish.cli.feeds import feeds_for
from planish.cli.model import Model

_ROUND_SECONDS = 0.2

_call: Callable[[], list[Any]]  # in an engine's process, runs its model once


@dataclass(frozen=True)
class FirstResult:
    seconds: float
    """From before the engine was imported."""
    feeds: dict[str, Any]
    outputs: dict[str, Any]


@contextmanager
def engine_process(name: str) -> Iterator[Callable[..., Any]]:
    """Gives `ask(function, *arguments)`, which calls a function of this module in a new process, always the same."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def ask(function: Callable[..., Any], *arguments: Any) -> Any:
            try:
                return pool.submit(_with_plain_errors, name, function, *arguments).result()
            except BrokenExecutor:
                raise PlanishError(f"the process that ran {name} died, perhaps for lack of memory") from None

        yield ask


def _with_plain_errors(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except PlanishError as error:
        raise PlanishError(str(error)) from None
    except Exception as error:  # onnxruntime's share no other base, and cannot be pickled
        raise PlanishError(f"{name} cannot run the model: {type(error).__name__}: {error}") from None


def start_planish(model: Model, files: list[str] | None, cache: str) -> FirstResult:
    """`cache` is the folder of the compile cache."""
    global _call
    os.environ["PLANISH_CACHE_DIR"] = cache
    start = time.perf_counter()
    program = model.program()
    loading = time.perf_counter() - start
    feeds = feeds_for(program.inputs, files)

    def _call() -> list[Any]:
        return program.listed(program.run(feeds))

    start = time.perf_counter()
    outputs = dict(zip(program.output_list, _call()))
    return FirstResult(loading + time.perf_counter() - start, feeds, outputs)


def start_onnxruntime(path: str, feeds: dict[str, Any], threads: int) -> FirstResult:
    global _call
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    start = time.perf_counter()
    runtime = import_optional("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def _call() -> list[Any]:
        return session.run(None, feeds)

    outputs = session.run(None, feeds)
    seconds = time.perf_counter() - start
    return FirstResult(seconds, {}, {output.name: x for output, x in zip(session.get_outputs(), outputs)})


def time_round() -> float:
    """The median seconds of a call, over a fraction of a second, or of one call if that takes longer."""
    times: list[float] = []
    end = time.perf_counter() + _ROUND_SECONDS
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        _call()
        times.append(time.perf_counter() - start)
    return median(times)
