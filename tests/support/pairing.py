"""Winograd's inner product on any processor. `python -m support.pairing` prints its table in docs/numerics.md."""

from dataclasses import replace
from unittest import mock

import numpy as np

import planish
from planish import operators as ops
from planish.targets import cpu as cpu_target
from planish.targets.cpu.processor import Processor, this_processor
from support.graphs import Built, choices

METHOD = "Winograd's inner product"
TERMS, COLUMNS, ROWS = 768, 96, 64


class _Pairing(Processor):
    """This processor, scheduled as Zen 4 is. LLVM splits the vectors if it must."""

    vector_bytes, has_idle_adders, has_slow_caches = 64, True, False


def pairing():
    cpu = _Pairing(**vars(replace(this_processor(), second_cache=1 << 20)))
    return mock.patch.object(cpu_target, "processor_named", lambda *_: cpu)


def product_with(weights, **options):
    model = Built(lambda x: ops.matmul(x, ops.constant(weights.astype(np.float32))), [f"f32[M,{len(weights)}]"])
    with pairing():
        return planish.compile(model, **options)


def _normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def _scales(*shape, seed=2):
    return 10 ** np.random.default_rng(seed).uniform(-6, 6, shape)


def _loud(gain, *terms):
    gains = np.ones(TERMS)
    gains[list(terms)] = gain
    return gains


X, W = _normal(ROWS, TERMS), _normal(TERMS, COLUMNS, seed=1)
_ONE_TINY = W.copy()
_ONE_TINY[100, 0] = 1e-6
OPERANDS = {
    "Normally distributed": (X, W),
    "Inputs after a ReLU": (np.maximum(X, 0), W),
    "Inputs and weights with a large mean": (X + 10, W + 10),
    "Rows and columns of 12 orders of magnitude": (X * _scales(ROWS, 1), W * _scales(COLUMNS)),
    "Inputs of 12 orders of magnitude, which the weights undo": (X * _scales(TERMS), W / _scales(TERMS, 1)),
    "One input 50 times the others": (X * _loud(50, 100), W),
    "Both inputs of a pair 30 times the others": (X * _loud(30, 99, 100), W),
    "One input 1,000 times the others, with a tiny weight": (
        X * _loud(1000, 100),
        _ONE_TINY,
    ),
}


def relative_errors(x, weights):
    """The root-mean-square error in each column, for `default` and `strict`, against the size of the terms."""
    x, weights = x.astype(np.float32), weights.astype(np.float32)
    default, strict = product_with(weights), product_with(weights, precision="strict")
    assert METHOD in choices(default) and METHOD not in choices(strict)
    exact, scale = x.astype(np.float64) @ weights, np.abs(x).astype(np.float64) @ np.abs(weights)
    return [np.sqrt(np.mean(((program(x) - exact) / scale) ** 2, 0)) for program in (default, strict)]


if __name__ == "__main__":
    print("| Operands | Median column | Worst column |\n|---|--:|--:|")
    for name, operands in OPERANDS.items():
        ratios = np.divide(*relative_errors(*operands))
        print(f"| {name} | {np.median(ratios):.1f} | {ratios.max():.1f} |")
