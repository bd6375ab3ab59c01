"""The variables of a model that keeps state from one call to the next, as a streaming TFLite model does.

Compiled code has no memory of its own. It takes each variable as an input, and gives its new value as an output.
"""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from planish.base.dtypes import DTYPES, Array
from planish.base.errors import InputError
from planish.runtime.compiled import Compiled
from planish.runtime.signature import Signature
from planish.system.forks import Lock


class CarriedState:
    """Feeds each call what the last one left. The model's metadata lists the variables under "state"."""

    def __init__(self) -> None:
        self._values: dict[str, Array] = {}
        self._lock = Lock()

    def reset(self) -> None:
        with self._lock:
            self._values = {}

    def added_to(self, compiled: Compiled, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The feeds, and the variables as they are now."""
        variables = compiled.metadata["state"]
        if not isinstance(feeds, Mapping):
            raise InputError(f"feeds must map names to arrays, and cannot be a {type(feeds).__name__}")
        if own := variables.keys() & feeds.keys():
            raise InputError(f"'{min(own)}' is a variable of the model, which the program keeps: it cannot be fed")
        values = self._values or {name: _first_value(variable) for name, variable in variables.items()}
        return {**feeds, **values}

    def call(self, compiled: Compiled, feeds: Mapping[str, Any], seed: int | None) -> dict[str, Array]:
        """Calls take turns. One that fails leaves the variables as they were."""
        with self._lock:
            results = compiled.executable.call(self.added_to(compiled, feeds), seed)
            self._values = {name: results.pop(each["output"]) for name, each in compiled.metadata["state"].items()}
        return results


def without_state(signature: Signature, variables: Mapping[str, Any]) -> Signature:
    """What the caller sees."""
    carried = {variable["output"] for variable in variables.values()}
    inputs = {name: type for name, type in signature.inputs.items() if name not in variables}
    return Signature(inputs, {name: type for name, type in signature.outputs.items() if name not in carried})


def first_elements(variable: Mapping[str, Any]) -> Array:
    """What a variable holds before the first call: all its elements, or one that is repeated."""
    return np.frombuffer(base64.b64decode(variable["first"]), DTYPES[variable["dtype"]].numpy)


def _first_value(variable: Mapping[str, Any]) -> Array:
    elements = first_elements(variable)
    return np.full(variable["shape"], elements[0]) if elements.size == 1 else elements.reshape(variable["shape"])
