"""Measures how convolutions round. `python -m support.winograd` prints the table in docs/numerics.md."""

from functools import cache

import numpy as np

import planish
from planish import operators as ops
from support.graphs import Built, choices, random_feeds, weights


def _model(taps):
    def function(x):
        return ops.conv(x, weights(64, 64, *taps), pads=[(n // 2, n // 2) for n in taps])

    return Built(function, ["f32[1,64,256]" if len(taps) == 1 else "f32[1,64,32,32]"])


@cache
def convolution(taps, precision):
    return planish.compile(_model(taps), precision=precision, threads=1)


def relative_errors(taps):
    """The algorithm that `default` chooses, its root-mean-square error, and that of `strict`."""
    default, strict = (convolution(taps, precision) for precision in ("default", "strict"))
    feeds = random_feeds(default, {})
    want = planish.compile(_model(taps), target="reference")(**feeds)
    algorithm = next(choice for choice in choices(default) if choice.startswith("convolution: "))
    errors = (np.linalg.norm(program(**feeds) - want) / np.linalg.norm(want) for program in (default, strict))
    return algorithm.removeprefix("convolution: "), *errors


if __name__ == "__main__":
    print("| Taps | `default` chooses | Its error | Error of `strict` | Ratio |\n|---|---|---|---|---|")
    for taps in ((3,), (5,), (7,), (11,), (3, 3), (5, 5), (7, 7)):
        algorithm, default, strict = relative_errors(taps)
        print(f"| {' x '.join(map(str, taps))} | {algorithm} | {default:.1e} | {strict:.1e} | {default / strict:.1f} |")
