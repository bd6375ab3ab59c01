"""An output that is a sequence of tensors leaves a program as two tensors: all the elements, and each one's shape."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from planish.base.dtypes import Array


def parts_of(name: str) -> tuple[str, str]:
    """The names of the two outputs."""
    return f"{name}.values", f"{name}.shapes"


def with_sequences(results: Mapping[str, Array], sequences: Iterable[str]) -> dict[str, Any]:
    """The results, with a list of arrays for each of these sequences whose parts are among them."""
    joined: dict[str, Any] = dict(results)
    for name in sequences:
        values, shapes = (joined.pop(part, None) for part in parts_of(name))
        if values is not None:
            ends = np.cumsum([math.prod(shape) for shape in shapes.tolist()], dtype=np.int64)
            joined[name] = [piece.reshape(shape) for piece, shape in zip(np.split(values, ends), shapes.tolist())]
    return joined
