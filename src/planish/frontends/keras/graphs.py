"""Reads a Sequential or Functional model layer by layer, whatever its backend."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from planish import operators as ops
from planish.base.dtypes import dtype_of
from planish.base.errors import InputError, ModelError, NeedsValuesError, suggestion
from planish.frontends.keras import layers, recurrent, spatial  # noqa: F401  (fill the registry)
from planish.frontends.keras.registry import Apply, NotDirectError, insist, is_keras_own, read_layer
from planish.frontends.request import Frontend, Request
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value

_FLATTENED = keras.tree.flatten


@dataclass(frozen=True)
class _Step:
    """One call of a layer. Its arguments hold Keras's symbolic tensors."""

    name: str
    kind: str
    apply: "Apply | _Steps"
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    outputs: list[Any]


def functional_of(model: Any) -> Any:
    """The graph of layers behind a model, if it has one."""
    if not is_keras_own(type(model).call):
        return None
    return model if isinstance(model, keras.Function) else getattr(model, "_functional", None)


class _Steps:
    """The calls that a model makes, in order."""

    def __init__(self, model: Any) -> None:
        functional = functional_of(model)
        if functional is None:
            raise NotDirectError(f"'{model.name}' is not a graph of layers with known inputs")
        self.inputs = functional.inputs
        self.outputs = functional.outputs
        nodes = (node for _, nodes in sorted(functional._nodes_by_depth.items(), reverse=True) for node in nodes)
        self.steps = [_step(node) for node in nodes if not node.is_input]

    def run(self, inputs: list[Value], scope: tuple[str, ...], named: dict[str, Value]) -> list[Value]:
        """Adds to `named` the result of each layer."""
        values = {id(tensor): value for tensor, value in zip(self.inputs, inputs, strict=True)}
        for tensor in self.inputs:
            values[id(tensor)] = ops.cast(values[id(tensor)], dtype_of(np.dtype(tensor.dtype)))
        for step in self.steps:
            given = (step.arguments, step.keywords)
            arguments, keywords = keras.tree.map_structure(lambda x: values.get(id(x), x), given)
            if isinstance(step.apply, _Steps):
                results = step.apply.run(_FLATTENED(arguments), (*scope, step.name), named)
            else:
                results = _applied(step, step.apply, arguments, keywords, scope)
            values.update(zip(map(id, step.outputs), results, strict=True))
            named.setdefault(step.name, results[0])
        return [values[id(tensor)] for tensor in self.outputs]


def _applied(step: _Step, apply: Apply, arguments: Any, keywords: Any, scope: tuple[str, ...]) -> list[Value]:
    with ops.source_operation(step.name, step.kind, scope):
        try:
            return list(_FLATTENED(apply(*arguments, **keywords)))
        except NeedsValuesError:
            raise
        except ModelError as error:
            raise type(error)(f"{step.kind} '{step.name}': {error}") from None


def _step(node: Any) -> _Step:
    layer = node.operation
    arguments = tuple(node.arguments.args)
    keywords = {name: x for name, x in node.arguments.kwargs.items() if any(y is not None for y in _FLATTENED(x))}
    insist(layer, not keywords.pop("training", False), "is called with training=True")
    apply: Apply | _Steps
    if isinstance(layer, keras.Model):
        apply = _Steps(layer)
        insist(layer, not keywords and len(_FLATTENED(arguments)) == len(apply.inputs), "is called with keywords")
    else:
        apply = read_layer(layer)
        insist(layer, _takes(apply, arguments, keywords), "is called with a mask or another argument")
    tensors = [x for x in _FLATTENED((arguments, keywords)) if not isinstance(x, bool | int | float | None)]
    insist(layer, all(isinstance(x, keras.KerasTensor) and not x.sparse for x in tensors), "is given a constant")
    if type(layer).__name__ != "Embedding":
        insist(layer, all(x.dtype == "float32" for x in tensors), "is given something other than float32")
    if type(layer).__name__ in layers.MERGES:
        insist(layer, len({len(x.shape) for x in tensors}) == 1, "joins tensors of several ranks")
    if type(layer).__name__ == "TimeDistributed":  # it is read as one call, with the steps in the batch
        axes = _FLATTENED(getattr(layer.layer, "axis", None))
        insist(layer, 0 not in axes and 1 - len(tensors[0].shape) not in axes, "works along the batch")
    return _Step(layer.name, type(layer).__name__, apply, arguments, keywords, list(node.outputs))


def _takes(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def declared_inputs(functional: Any) -> dict[str, Declared]:
    """A first size that is left open is the batch, which all inputs share."""
    names = _keys(functional._inputs_struct) or [tensor.name for tensor in functional.inputs]
    return {
        name: Declared(
            dtype_of(np.dtype(x.dtype)), tuple("batch" if (d, n) == (0, None) else n for d, n in enumerate(x.shape))
        )
        for name, x in zip(names, functional.inputs)
    }


def output_names(functional: Any) -> list[str]:
    """The keys of a dict, or else the names of the layers that give them."""
    names = _keys(functional._outputs_struct) or list(functional.output_names)
    return [name if names.count(name) == 1 else f"{name}_{at}" for at, name in enumerate(names)]


def _keys(structure: Any) -> list[str]:
    """Those of a flat dict, in the order in which Keras lists its tensors."""
    if not isinstance(structure, dict) or len(_FLATTENED(structure)) != len(structure):
        return []
    return [str(path[0]) for path, _ in keras.tree.flatten_with_path(structure)]


class LayerGraph(Frontend):
    def __init__(self, model: Any) -> None:
        self.name = model.name
        self._steps = _Steps(model)
        self._inputs = declared_inputs(functional_of(model))
        self._outputs = output_names(functional_of(model))

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        inputs = {name: request.types.get(name, own) for name, own in self._inputs.items()}
        return {name: type for name, type in inputs.items() if name not in request.weights}, {}

    def build(self, request: Request) -> Graph:
        with ops.building(request.new_graph(self.name)) as graph:
            named: dict[str, Value] = {}
            results = self._steps.run(list(request.add_inputs(self._inputs).values()), (), named)
            named |= zip(self._outputs, results)
            for name in request.outputs or self._outputs:
                if name not in named:
                    raise InputError(f"{self.name} has no layer '{name}'{suggestion(name, named)}")
                graph.add_output(name, named[name])
        return graph
