"""Measures how convolutions round. `python -m support.winograd` prints the table in docs/numerics.md."""

from functools import cache

import numpy as np

import planish
from planish import operators as ops
from support.graphs import Built, choices, random_array, random_feeds


def _weights(taps):
    return random_array(np.random.default_rng(1), (64, 64, *taps), np.dtype(np.float32))


def _model(taps):
    def function(x):
        return ops.conv(x, ops.constant(_weights(taps)), pads=[(n // 2, n // 2) for n in taps])

    return Built(function, ["f32[1,64,256]" if len(taps) == 1 else "f32[1,64,32,32]"])


@cache
def convolution(taps, precision):
    return planish.compile(_model(taps), precision=precision, threads=1)


def _running_sum(x, taps):
    """The direct form in f32, term after term. Unlike `strict`, it rounds alike on every processor."""
    weights, total = _weights(taps), np.zeros_like(x)
    padded = np.pad(x[0], [(0, 0), *((n // 2, n // 2) for n in taps)])
    for channel, *tap in np.ndindex(64, *taps):
        window = padded[channel][tuple(slice(first, first + n) for first, n in zip(tap, x.shape[2:]))]
        total += np.multiply.outer(weights[:, channel, *tap], window)
    return total


def relative_errors(taps):
    """The algorithm that `default` chooses, its root-mean-square error, that of `strict`, and that of a running sum."""
    default, strict = (convolution(taps, precision) for precision in ("default", "strict"))
    (x,) = random_feeds(default, {}).values()
    want = planish.compile(_model(taps), target="reference")(x)
    algorithm = next(choice for choice in choices(default) if choice.startswith("convolution: "))
    errors = (np.linalg.norm(y - want) / np.linalg.norm(want) for y in (default(x), strict(x), _running_sum(x, taps)))
    return algorithm.removeprefix("convolution: "), *errors


if __name__ == "__main__":
    print("| Taps | `default` chooses | Its error | `strict`'s | A running sum's |\n|---|---|---|---|---|")
    for taps in ((3,), (5,), (7,), (11,), (3, 3), (5, 5), (7, 7)):
        algorithm, *errors = relative_errors(taps)
        print(f"| {' x '.join(map(str, taps))} | {algorithm} | {' | '.join(f'{error:.1e}' for error in errors)} |")
