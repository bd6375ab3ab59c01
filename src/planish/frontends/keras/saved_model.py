"""TensorFlow's SavedModels. Loading one runs its initialisers, so they are checked first."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import op_def_registry

from planish.base.dtypes import dtype_of
from planish.base.errors import InputError, ModelError, UnsupportedError, suggestion
from planish.frontends.keras.through_tensorflow import Converting, converter_of
from planish.frontends.request import Frontend, Request
from planish.ir.declared import Declared
from planish.ir.graph import Graph

_DEFAULT_SIGNATURE = "serving_default"
# Of the ops that have state or effects, these touch nothing outside the model.
_HARMLESS: tuple[str, ...] = ("Assert", "Assign", "Case", "DisableCopyOnRead", "If", "Random", "ReadVariableOp")
_HARMLESS += ("Resource", "RestoreV2", "StatefulPartitionedCall", "TensorArray", "TruncatedNormal", "Var", "While")
_REACH_OUTSIDE = ("File", "PyFunc", "Dataset", "Debug", "Save", "Checkpoints", "Summary", "Rpc", "ImmutableConst")


def saved_model(folder: Path, name: str) -> Frontend:
    try:
        proto = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    except (OSError, DecodeError):
        raise ModelError(f"{name}: its saved_model.pb cannot be read") from None
    if refused := sorted({op for graph in proto.meta_graphs for op in _ops_that_may_run(graph) if _has_effects(op)}):
        raise UnsupportedError(f"{name}: it has ops with effects, which Planish never runs: {', '.join(refused)}")
    try:
        return _SavedModel(tf.saved_model.load(str(folder)), name)
    except Exception as error:  # its errors have no common base
        raise ModelError(f"{name}: TensorFlow cannot load it: {str(error).strip().splitlines()[0]}") from error


def _has_effects(op: str) -> bool:
    definition = op_def_registry.get(op)
    if definition is None:  # one of the model's own functions, or an op that TensorFlow will refuse
        return False
    return any(part in op for part in _REACH_OUTSIDE) or (definition.is_stateful and not op.startswith(_HARMLESS))


def _ops_that_may_run(graph: Any) -> set[str]:
    """Every SavedModel can write a checkpoint. The ops that only that would run are left out."""
    functions = {function.signature.name: function.node_def for function in graph.graph_def.library.function}
    nodes = {node.name: node for node in graph.graph_def.node}

    def contents(name: str) -> list[Any]:
        return [*([nodes[name]] if name in nodes else []), *functions.get(name, [])]

    def reached(names: Iterable[str]) -> set[str]:
        found = set(names)
        pending = list(found)
        for name in pending:
            needed = [_node_name(each) for each in nodes[name].input] if name in nodes else []
            for node in contents(name):
                needed.append(node.op)
                needed += [called.name for attr in node.attr.values() for called in (attr.func, *attr.list.func)]
            pending += set(needed) - found
            found.update(needed)
        return found

    saving = reached([_node_name(graph.saver_def.save_tensor_name)])
    roots = [name for name in (*nodes, *functions) if name not in saving]
    roots += [*graph.object_graph_def.concrete_functions, _node_name(graph.saver_def.restore_op_name)]
    roots += [_node_name(port.name) for each in graph.signature_def.values() for port in each.outputs.values()]
    roots += [_node_name(name) for each in graph.collection_def.values() for name in each.node_list.value]
    return {node.op for name in reached(roots) for node in contents(name)}


def _node_name(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


class _SavedModel(Frontend):
    has_entries = True

    def __init__(self, loaded: Any, name: str) -> None:
        self.name = name
        self._loaded = loaded
        self._entries: dict[str, Converting] = {}
        self.metadata: dict[str, Any] = {}

    def _entry(self, request: Request) -> Converting:
        keys = list(self._loaded.signatures)
        key = request.entry or (keys[0] if len(keys) == 1 else _DEFAULT_SIGNATURE)
        if not keys:
            raise ModelError(f"{self.name}: it was saved without a signature")
        if key not in keys:
            raise InputError(f"{self.name} has no signature '{key}'{suggestion(key, keys)}")
        if key not in self._entries:
            function = self._loaded.signatures[key]
            types = {name: _declared(name, each) for name, each in function.structured_input_signature[1].items()}

            def trace(specifications: dict[str, Any]) -> Any:
                return converter_of(lambda **tensors: function(**tensors), specifications, self._loaded)

            self._entries[key] = Converting(self.name, types, trace)
        return self._entries[key]

    def declared(self, request: Request) -> tuple[dict[str, Declared], dict[str, Declared | None]]:
        return self._entry(request).declared(request)

    def build(self, request: Request) -> Graph:
        entry = self._entry(request)
        try:
            return entry.build(request)
        finally:
            self.metadata = entry.metadata


def _declared(name: str, specification: Any) -> Declared:
    if specification.shape.rank is None:
        raise UnsupportedError(f"the input '{name}' has no rank")
    shape = tuple("batch" if (axis, extent) == (0, None) else extent for axis, extent in enumerate(specification.shape))
    return Declared(dtype_of(np.dtype(specification.dtype.as_numpy_dtype)), shape)
