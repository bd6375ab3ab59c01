"""A Keras model with code of its own, such as a subclass or a custom layer. Its backend traces that code."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from planish.base.dtypes import dtype_of
from planish.base.errors import InputError, UnsupportedError, suggestion
from planish.frontends.keras.graphs import declared_inputs, functional_of, output_names
from planish.frontends.keras.registry import Call
from planish.frontends.request import Frontend
from planish.ir.declared import Declared


def traced(model: Any, inputs: Any, reason: str) -> Frontend:
    """`reason` says why the model is not read directly."""
    backend = keras.backend.backend()
    types = _input_types(model, inputs)
    if backend == "torch":
        from planish.frontends.keras.through_torch import TorchTrace

        return TorchTrace(model, types, _call_of(model))
    if backend == "tensorflow":
        from planish.frontends.keras.through_tensorflow import TensorflowTrace

        return TensorflowTrace(model, types, _call_of(model))
    raise UnsupportedError(
        f"{model.name}: {reason}, so its backend must trace it, which {backend} cannot do for Planish: "
        "set KERAS_BACKEND to torch or tensorflow"
    )


def _input_types(model: Any, inputs: Any) -> dict[str, Declared]:
    given = {name: _declared(x) for name, x in inputs.items()} if isinstance(inputs, Mapping) else {}
    functional = functional_of(model)
    if functional is None:
        if not given:
            raise InputError(f"{model.name} does not state its inputs: give them, as in inputs={{'x': 'f32[B,28,28]'}}")
        return given
    own = declared_inputs(functional)
    for name in given.keys() - own.keys():
        raise InputError(f"{model.name} has no input '{name}'{suggestion(name, own)}")
    return own | given


def _declared(x: Any) -> Declared:
    if isinstance(x, str | Declared):
        return Declared.parse(x) if isinstance(x, str) else x
    return Declared(dtype_of(np.asarray(x).dtype), np.shape(x))


def _call_of(model: Any) -> Call:
    functional = functional_of(model)
    names = output_names(functional) if functional else []
    structure = keras.tree.map_structure(lambda _: 0, functional._inputs_struct) if functional else None

    def call(model: Any, tensors: list[Any]) -> dict[str, Any]:
        if structure is not None:
            given = keras.tree.pack_sequence_as(structure, tensors)
        else:
            given = tensors[0] if len(tensors) == 1 else tensors
        result = model(given, training=False)
        leaves = keras.tree.flatten(result)
        if not names and isinstance(result, dict) and len(result) == len(leaves):
            return {str(key): x for key, x in result.items()}
        return dict(zip(names or (f"output_{at}" for at in range(len(leaves))), leaves))

    return call
