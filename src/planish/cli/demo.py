"""planish demo"""

import time
from collections.abc import Mapping
from importlib import resources
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from planish.base.dtypes import Array
from planish.base.errors import PlanishError
from planish.cli.terminal import showing_progress

if TYPE_CHECKING:
    from planish.program import Program

_FILE = "adain_snake_conv.ps1"
_CHANNELS = 128
_FRAMES = 7681
_VALID_FRAMES = 6721
_LEAST_DECIBELS = 80
_ROUNDS = 7


def command(
    target: Annotated[str, typer.Option("--target", metavar="NAME", help="cpu, webgpu or cuda.")] = "cpu",
    threads: Annotated[int | None, typer.Option("--threads", metavar="N", help="Default: all the cores.")] = None,
) -> None:
    """Compile a block of a speech model, unfused and fused, check it and time it."""
    from planish.api import compile
    from planish.base.progress import announce
    from planish.frontends.choose import Source

    text = (resources.files("planish.frontends") / "powershell" / _FILE).read_text("utf-8")
    source = Source(text, "powershell", _FILE)
    feeds, weights = _arrays()
    with showing_progress():
        programs = {
            fusion: compile(source, target=target, inputs=feeds, weights=weights, threads=threads, fusion=fusion)
            for fusion in ("none", "runs", "full")
        }
        reference = compile(source, target="reference", inputs=feeds, weights=weights)
        announce("Checking against the interpreter")
        wanted = reference(**feeds)
        accuracy = {fusion: _decibels(wanted, program(**feeds)) for fusion, program in programs.items()}
        announce("Timing")
        rounds = [[_milliseconds(program, feeds) for program in programs.values()] for _ in range(_ROUNDS)]
    times = dict(zip(programs, np.median(rounds, axis=0)))
    reports = {fusion: program.report.to_dict() for fusion, program in programs.items()}

    operations = len(reports["full"]["operations"])
    print(f"{_FILE}: AdaIN, Snake and a convolution, as {operations} operations on {reference.inputs['x']}\n")
    print(f"{'fusion':8}{'launches':>10}{'traffic':>12}{'time':>12}{'accuracy':>12}")
    for fusion, report in reports.items():
        launches = len(report["launches"])
        megabytes = report["traffic"]["intermediate_bytes"] / 1e6
        print(f"{fusion:8}{launches:10}{megabytes:9.2f} MB{times[fusion]:9.2f} ms{accuracy[fusion]:9.0f} dB")
    print("\nTraffic is what launches write and read between them. Accuracy is against the NumPy interpreter.")
    for fusion, decibels in accuracy.items():
        if not decibels >= _LEAST_DECIBELS:
            raise PlanishError(
                f"with fusion '{fusion}' the result is wrong: {decibels:.0f} dB is under {_LEAST_DECIBELS}"
            )
    print(f"The results match. Fused, the block runs {times['none'] / times['full']:.1f} times as fast as unfused.")
    print("Next, try your own model: planish profile MODEL.onnx")


def _arrays() -> tuple[dict[str, Array], dict[str, Array]]:
    """The feeds, and the weights."""
    random = np.random.default_rng(0)
    frequency = random.uniform(0.5, 2, (1, _CHANNELS, 1))
    feeds = {
        "x": random.standard_normal((1, _CHANNELS, _FRAMES)),
        "mask": (np.arange(_FRAMES) < _VALID_FRAMES)[None, None],
        "k": np.full((1, 1, 1), _FRAMES / _VALID_FRAMES),
        "styleScale": random.normal(1, 0.1, (1, _CHANNELS, 1)),
        "styleOffset": random.normal(0, 0.1, (1, _CHANNELS, 1)),
    }
    weights = {
        "tiny": 1e-6,
        "epsilon": 1e-5,
        "freq": frequency,
        "freqRecip": 1 / frequency,
        "w": random.normal(0, 0.05, (_CHANNELS, _CHANNELS, 3)),
        "bias": random.normal(0, 0.05, _CHANNELS),
    }
    return _single(feeds), _single(weights)


def _single(arrays: Mapping[str, object]) -> dict[str, Array]:
    return {name: np.asarray(array, np.float32) for name, array in arrays.items()}


def _milliseconds(program: "Program", feeds: dict[str, Array]) -> float:
    start = time.perf_counter()
    program.run(feeds)
    return 1e3 * (time.perf_counter() - start)


def _decibels(wanted: Array, found: Array) -> float:
    wide = wanted.astype(np.float64)
    return float(10 * np.log10(np.square(wide).sum() / (np.square(wide - found).sum() + 1e-30)))
