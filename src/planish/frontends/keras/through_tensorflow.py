"""Traces a Keras model whose backend is TensorFlow, and reads the trace through TensorFlow's converter to TFLite."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from planish.base.digests import digest
from planish.base.errors import InputError, NeedsValuesError, UnsupportedError
from planish.frontends.keras.registry import Call
from planish.frontends.request import Frontend, Request
from planish.frontends.tflite import TfliteModel
from planish.ir.declared import Declared
from planish.ir.graph import Graph


def converted(converter: Any, name: str) -> TfliteModel:
    """What TFLite has no operator for stays TensorFlow's own, so that one error lists all that are missing."""
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter.allow_custom_ops = True
    converter._experimental_lower_tensor_list_ops = False  # that would need the sizes of a recurrent layer fixed
    try:
        data = converter.convert()
    except Exception as error:  # its errors have no common base
        lines = [line for line in str(error).splitlines() if "error:" in line] or [str(error)]
        cause = lines[0].rpartition("error:")[2].strip()[:300]
        raise UnsupportedError(f"{name}: TensorFlow's converter cannot read it: {cause}") from error
    return TfliteModel(np.frombuffer(data, np.uint8), name, keeps_batch=True)


class Converting(Frontend):
    """A model that cannot be converted with open sizes is converted for each shape that it is called with."""

    def __init__(self, name: str, types: Mapping[str, Declared], trace: Callable[[dict[str, Any]], Any]) -> None:
        """`trace` gives the converter for these specifications of the inputs."""
        self.name = name
        self._types = types
        self._trace = trace
        self._first: tuple[dict[str, Declared], TfliteModel] | None = None
        self.metadata: dict[str, Any] = {}

    def _asked(self, request: Request) -> dict[str, Declared]:
        return {name: request.types.get(name, own) for name, own in self._types.items()}

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        return {name: type for name, type in self._asked(request).items() if name not in request.weights}, {}

    def build(self, request: Request) -> Graph:
        types = self._asked(request)
        open_inputs = frozenset(name for name, type in types.items() if None in _shape(type))
        specifications = {name: tf.TensorSpec(_shape(type), type.dtype.numpy, name) for name, type in types.items()}
        try:
            if self._first is None or self._first[0] != types:
                model = converted(self._trace(specifications), self.name)
                self._first = self._first or (types, model)
            else:
                model = self._first[1]
            graph = model.build(replace(request, types={**types, **request.types}, entry=None))
        except UnsupportedError as error:
            if not open_inputs or isinstance(error, NeedsValuesError):
                raise
            self.metadata = {"state": {}}
            raise NeedsValuesError("TensorFlow's converter needs fixed sizes", frozenset(), open_inputs) from None
        self.metadata = model.metadata
        return graph


def _shape(type: Declared) -> list[int | None]:
    return [extent if isinstance(extent, int) else None for extent in type.shape or ()]


def converter_of(function: Callable[..., Any], specifications: dict[str, Any], owner: Any) -> Any:
    """`function` takes the inputs by name. `owner` holds the variables that it reads."""
    return tf.lite.TFLiteConverter.from_concrete_functions(
        [tf.function(function).get_concrete_function(**specifications)], owner
    )


class TensorflowTrace(Converting):
    def __init__(self, model: Any, types: dict[str, Declared], call: Call) -> None:
        self._model = model
        self._digest = self._weights_digest()

        def trace(specifications: dict[str, Any]) -> Any:
            if self._weights_digest() != self._digest:
                raise InputError(f"these sizes need a new trace, but {model.name} has changed since: compile it again")
            owner = tf.Module()
            owner.held = [variable.value for variable in model.variables]
            return converter_of(lambda **tensors: call(model, [tensors[name] for name in types]), specifications, owner)

        super().__init__(model.name, types, trace)

    def _weights_digest(self) -> str:
        return digest(weight.tobytes() for weight in self._model.get_weights())
