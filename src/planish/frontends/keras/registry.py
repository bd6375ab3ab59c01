"""The table of the Keras layers that are read directly."""

from collections.abc import Callable
from typing import Any, TypeVar

import keras
import numpy as np

from planish.base.dtypes import Array

Apply = Callable[..., Any]
"""Adds a layer to the graph being built. It takes what the layer's `call` takes, with values for tensors."""

Call = Callable[[Any, list[Any]], dict[str, Any]]
"""Calls a whole model, or a copy of it, on its inputs in order, and gives its outputs by name."""

Reader = TypeVar("Reader", bound=Callable[..., Apply])
READERS: dict[str, Callable[[Any], Apply]] = {}


class NotDirectError(Exception):
    """The model has something that only Keras's own code can say the meaning of."""


def reader(*classes: str) -> Callable[[Reader], Reader]:
    """Registers function(layer) -> `Apply`. It copies all that it needs, since the layer may change afterwards."""

    def register(function: Reader) -> Reader:
        READERS.update(dict.fromkeys(classes, function))
        return function

    return register


def is_keras_own(thing: Any) -> bool:
    """For a class or a function."""
    return getattr(thing, "__module__", "").startswith("keras.src.")


def read_layer(layer: Any) -> Apply:
    kind = type(layer)
    is_operation = not isinstance(layer, keras.Layer)
    key = f"ops.{kind.__name__}" if is_operation else kind.__name__
    if not is_keras_own(kind) or key not in READERS:
        raise NotDirectError(f"the layer '{layer.name}' is a {kind.__name__}")
    if not is_operation:
        insist(layer, layer.dtype_policy.name == "float32", f"has the policy {layer.dtype_policy.name}")
        insist(layer, "call" not in vars(layer) or is_keras_own(layer.call), "has a call of its own")
    return READERS[key](layer)


def insist(layer: Any, holds: Any, otherwise: str) -> None:
    if not holds:
        raise NotDirectError(f"the layer '{layer.name}' {otherwise}")


def array(weight: Any) -> Array:
    """A copy of a variable or a tensor."""
    return np.array(keras.ops.convert_to_numpy(weight))


def optional(weight: Any) -> Array | None:
    return None if weight is None else array(weight)
