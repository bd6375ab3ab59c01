"""Every scalar function on its hard inputs, as (model, feeds, the name of each output)."""

import numpy as np

from planish import operators as ops
from planish.base.dtypes import DTYPES
from planish.operators.primitives.pointwise import FUNCTIONS
from support.graphs import Built

_EDGES = [
    0,
    1e-30,
    1e-7,
    0.3,
    0.5,
    0.99999,
    1,
    1.5,
    2,
    2.5,
    3,
    10,
    40.5,
    88.7,
    89,
    100,
    8191,
    1e5,
    2**31,
    1e12,
    1e30,
    np.inf,
]
_CASTS = ["bool", "u8", "i16", "i32", "u32", "i64", "u64", "f16", "bf16", "f32"]
_EXACT = {"cast", "rem", "floor", "ceil", "trunc", "round", "neg", "abs", "min", "max", "sign", "identity"}


def _case(dtype, values, arity, extra):
    letter = "f" if dtype == "f32" else "i"
    names = [name for name, f in FUNCTIONS.items() if letter in f.domain and f.arity in arity]
    pairs = np.meshgrid(values, values) if 2 in arity else [values, values]

    def function(*xs):
        return [ops.elementwise(name, *xs[: FUNCTIONS[name].arity]) for name in names] + [f(xs[0]) for _, f in extra]

    feeds = {f"x{n}": x.ravel() for n, x in enumerate(pairs)}
    return Built(function, [f"{dtype}[N]"] * 2), feeds, names + [name for name, _ in extra]


def _casts(dtype):
    return [("cast", lambda x, to=to: ops.cast(x, DTYPES[to])) for to in _CASTS if to != dtype]


def float_cases(arity):
    rng = np.random.default_rng(0)
    count = 3000 if arity == 1 else 30
    spread = np.concatenate([_EDGES, np.exp(rng.uniform(-20, 30, count)), rng.uniform(0, 9, count)])
    values = np.concatenate([spread, -spread, [np.nan]]).astype(np.float32)
    identities = [("identity", f) for f in (lambda x: x * 0, lambda x: x - x, lambda x: ops.equal(x, x))]
    return _case("f32", values, [arity], _casts("f32") + identities if arity == 1 else [])


def integer_cases(dtype):
    kind = DTYPES[dtype].numpy
    limits = np.iinfo(kind)
    edges = np.array([0, 1, 2, 7, 31, 32, 33, 63, 64, -1, -2, -7, 2**24 + 1, 2**32, 2**40 + 2**16 + 1]).astype(kind)
    drawn = np.random.default_rng(0).integers(limits.min, limits.max, 12, kind)
    values = np.concatenate([edges, drawn, drawn >> kind.itemsize * 4, np.array([limits.min, limits.max], kind)])
    return _case(dtype, values, [1, 2], _casts(dtype))


def assert_same_numbers(name, got, want, feeds):
    """Within a few ulps. GPUs may flush subnormals, and the normal distribution's tail is accurate only absolutely."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "iub":
        wrong = got != want
    else:
        ulps = 4 + np.fmin(abs(feeds["x1"]), 1000) / 2 if name == "pow" else 4
        relative = 0 if name in _EXACT else ulps * 2.0**-23
        absolute = {"normal_cdf": 3e-7, "cast": 0}.get(name, 2e-38)
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(got.astype(np.float64), want.astype(np.float64), relative, absolute, equal_nan=True)
    cases = [([x[at] for x in feeds.values()], got[at], want[at]) for at in np.flatnonzero(wrong)[:4]]
    assert not cases, f"{name} to {want.dtype} is wrong {wrong.sum()} times; (operands, got, wanted): {cases}"
