"""Measures the error of the compiled functions. `python -m support.ulps` prints the table in docs/numerics.md."""

from functools import cache

import mpmath
import numpy as np

import planish
from planish import operators as ops
from support.graphs import Built

_EXACT = {
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "normal_cdf": mpmath.ncdf,
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "pow": mpmath.power,
    "exp2": lambda x: mpmath.power(2, x),
    "log2": lambda x: mpmath.log(x, 2),
}
_EDGES = [1e-3, 0.3466, 0.4142, 0.5, 0.7071, 1, 1.4142, 2, 2.4142, 4, 6, 14, 20, 40, 87.33, 88.72, 89.41, 103.97]
_EDGES += [708.39, 709.78, 710.47, 745.13, 2**17, 2**30, 2**40]
# Among the floats of each type, these lie closest to a multiple of pi / 2.
_WORST_ANGLES = [16367173 * 2.0**72, 6381956970095103 * 2.0**797, 252.89820861816406]
UNARY = [name for name, function in ops.FUNCTIONS.items() if function.is_approximated] + ["sqrt", "rsqrt"]


@cache
def compiled(name, dtype, cpu=None):
    types = [f"f{np.dtype(dtype).itemsize * 8}[T]"] * ops.FUNCTIONS[name].arity
    return planish.compile(Built(lambda *x: ops.elementwise(name, *x), types), cpu=cpu, threads=1)


def specials(dtype):
    limits = np.finfo(dtype)
    positive = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 3, limits.max, np.inf]
    return np.array([np.nan, *positive, *(-float(x) for x in positive)], dtype)


def arguments(dtype, count):
    """Every binade alike; the range that models use; and the neighbours of each place where the method changes."""
    rng = np.random.default_rng(0)
    everywhere = rng.integers(0, 256, count // 4 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    usual = rng.standard_normal(count // 2) * rng.choice([0.1, 0.5, 2, 10, 300], count // 2)
    edges = rng.choice(_EDGES, count // 8) * (
        1 + rng.standard_normal(count // 8) * 10 ** rng.uniform(-8, -2, count // 8)
    )
    turns = np.rint(2 ** rng.uniform(0, 44, count // 8)) * (np.pi / 2)
    with np.errstate(all="ignore"):
        chosen = np.concatenate([usual, edges, turns, _WORST_ANGLES]).astype(dtype)
        return np.concatenate([everywhere, chosen * rng.choice([-1, 1], len(chosen)).astype(dtype), specials(dtype)])


def power_arguments(dtype, count):
    """Pairs whose results cover the whole range."""
    rng, reach = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    logarithms = rng.uniform(-reach, reach, count) * 10 ** rng.uniform(-4, 0, count)
    return np.exp(logarithms).astype(dtype), (rng.uniform(-reach, reach, count) / logarithms).astype(dtype)


def errors(name, *operands, cpu=None):
    """The error at each argument in ulps, and the true values. A wrong NaN or infinity is infinitely far off."""
    dtype = operands[0].dtype
    got = compiled(name, dtype.name, cpu)(*operands)
    with np.errstate(all="ignore"):
        want = ops.FUNCTIONS[name].meaning(*(x.astype(np.float64) for x in operands))
        difference = np.abs(got - want)
        ordinary = np.isfinite(want.astype(dtype)) & np.isfinite(got)
        if dtype == np.float64:  # there is no wider hardware type to judge it by
            function = _EXACT.get(name) or getattr(mpmath, name)
            with mpmath.workprec(120):
                for i in np.flatnonzero(ordinary & (difference > 0) | ordinary & (np.abs(operands[0]) < 1e3)):
                    difference[i] = abs(function(*(mpmath.mpf(x[i]) for x in operands)) - mpmath.mpf(got[i]))
        ulps = difference / np.spacing(np.minimum(np.abs(want), np.finfo(dtype).max / 2).astype(dtype))
        same = (got == want.astype(dtype)) | (np.isnan(got) & np.isnan(want))
        return np.where(ordinary, ulps, np.where(same, 0, np.inf)), want


def worst(name, dtype, count, cpu=None):
    """The greatest error and where it is, over the range in which docs/numerics.md gives the error in ulps."""
    operands = power_arguments(dtype, count) if name == "pow" else [arguments(dtype, count)]
    ulps, want = errors(name, *operands, cpu=cpu)
    if name == "sigmoid":
        ulps[want < np.finfo(dtype).tiny] = 0
    if name == "normal_cdf":
        ulps *= np.where(want < 0.5, np.spacing(want.astype(dtype)) / np.spacing(dtype(0.5)), 1)
    return float(ulps.max()), [x[ulps.argmax()].item() for x in operands]


if __name__ == "__main__":
    print("| Function | f32 | f64 |\n|---|---|---|")
    for name in [*UNARY, "pow"]:
        single, double = worst(name, np.float32, 2_000_000), worst(name, np.float64, 20_000)
        print(f"| `{name}` | {single[0]:.2f} | {double[0]:.2f} |", flush=True)
