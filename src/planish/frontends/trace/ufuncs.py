"""The methods of NumPy's ufuncs, as in `np.add.reduce` and `np.multiply.outer`, and other names for what we have."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from planish import operators as ops
from planish.frontends.trace import arithmetic, products, reductions, shapes  # noqa: F401 (they fill LIBRARY)
from planish.frontends.trace.calls import traced
from planish.frontends.trace.promotion import array, lift
from planish.frontends.trace.tracer import LIBRARY

_REDUCED_BY: dict[str, Callable[..., Any]] = {
    "add": reductions.sum,
    "multiply": reductions.prod,
    "maximum": reductions.max,
    "minimum": reductions.min,
    "logical_and": reductions.all,
    "logical_or": reductions.any,
    "logaddexp": reductions.logsumexp,
}
_ALIASES = {
    "amax": "max",
    "amin": "min",
    "around": "round",
    "degrees": "rad2deg",
    "radians": "deg2rad",
    "fix": "trunc",
    "conjugate": "positive",
    "linalg.matmul": "matmul",
    "linalg.norm": "norm",
    "linalg.outer": "outer",
    "linalg.tensordot": "tensordot",
}


def _reduce(total: Callable[..., Any], x: Any, axis: Any = 0, **keywords: Any) -> Any:
    return total(x, axis, **keywords)


def _running_extreme(combine: str, x: Any, axis: int = 0) -> Any:
    return ops.cumulate(combine, *shapes.along(x, axis))


def _outer(name: str, a: Any, b: Any) -> Any:
    left = array(a)
    return LIBRARY[name](ops.reshape(left, (*left.shape, *(1,) * lift(b).ndim)), array(b))


for _name, _total in _REDUCED_BY.items():
    LIBRARY[f"{_name}.reduce"] = partial(_reduce, _total)
for _name, _total in (("add", reductions.cumsum), ("multiply", reductions.cumprod)):
    LIBRARY[f"{_name}.accumulate"] = partial(_reduce, _total)
for _name in ("maximum", "minimum"):
    traced(partial(_running_extreme, _name[:3]), f"{_name}.accumulate")
for _name in list(LIBRARY):
    if getattr(getattr(np, _name, None), "nin", 0) == 2 and _name != "matmul":
        traced(partial(_outer, _name), f"{_name}.outer")
LIBRARY.update({alias: LIBRARY[name] for alias, name in _ALIASES.items()})
LIBRARY["linalg.diagonal"] = lambda x, offset=0: shapes.diagonal(x, offset, -2, -1)
LIBRARY["linalg.trace"] = lambda x, offset=0: reductions.trace(x, offset, -2, -1)
