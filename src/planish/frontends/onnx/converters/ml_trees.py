"""The tree ensembles of ai.onnx.ml."""

from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, F64, Array
from planish.base.errors import ModelError
from planish.frontends.onnx.converters import ml_models
from planish.frontends.onnx.converters.ml_features import as_rows
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.frontends.onnx.structure import ML
from planish.ir.graph import Value
from planish.operators.library.forests import Test, Trees, Votes, forest

_LEAF = -1
_TESTS = {f"BRANCH_{name}": test for name, test in zip(("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"), Test)} | {"LEAF": _LEAF}
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}  # in the order of TreeEnsemble's numbers


def _integers(node: OnnxNode, name: str) -> Array:
    return np.array(node[name], np.int64).ravel()


def _floats(node: OnnxNode, name: str, x: Value) -> Array:
    """From either form of the attribute, in a type that holds both it and x."""
    values = node.get(f"{name}_as_tensor", node.get(name, []))
    is_double = x.dtype is F64 or getattr(values, "dtype", None) == np.float64
    return np.array(values, np.float64 if is_double else np.float32).ravel()


def _nan_passes(node: OnnxNode, count: int) -> Array:
    return np.array(node.get("nodes_missing_value_tracks_true") or [False] * count, bool)


def _aggregated(x: Value, trees: Trees, votes: Votes, outputs: int, aggregate: str) -> Value:
    total = forest(as_rows(x), trees, votes, outputs, _AGGREGATES[aggregate])
    return total / len(trees.roots) if aggregate == "AVERAGE" else total


def _listed_trees(node: OnnxNode, x: Value, prefix: str) -> tuple[Trees, Votes]:
    """From lists in which a node is known by its tree's id and its own. A tree's first node is its root."""
    tests = np.array([_TESTS[mode] for mode in node["nodes_modes"]], np.int64)
    is_branch = tests != _LEAF
    tree_ids = _integers(node, "nodes_treeids")
    by_kind = np.argsort(is_branch, kind="stable")
    numbers = np.argsort(by_kind)
    names = _names(tree_ids, _integers(node, "nodes_nodeids"))[by_kind]
    order = np.argsort(names)
    if len(tree_ids) != len(tests) or not np.diff(names[order]).all():
        raise ModelError("each node must have a mode, and an id of its own")

    def find(trees: Array, nodes: Array) -> Array:
        wanted = _names(trees, nodes)
        found = order[np.searchsorted(names[order], wanted).clip(max=len(names) - 1)]
        if (names[found] != wanted).any():
            raise ModelError("its trees name a node that does not exist")
        return found

    sides = [_integers(node, f"nodes_{side}nodeids")[is_branch] for side in ("true", "false")]
    trees = Trees(
        leaves=int((~is_branch).sum()),
        roots=numbers[np.sort(np.unique(tree_ids, return_index=True)[1])],
        tests=tests[is_branch],
        features=_integers(node, "nodes_featureids")[is_branch],
        thresholds=_floats(node, "nodes_values", x)[is_branch],
        children=np.column_stack([find(tree_ids[is_branch], side) for side in sides]),
        nan_passes=_nan_passes(node, len(tests))[is_branch],
        members={},
    )
    voters = find(_integers(node, f"{prefix}_treeids"), _integers(node, f"{prefix}_nodeids"))
    is_leaf = voters < trees.leaves  # older exporters give branches weights too, which count for nothing
    weights = _floats(node, f"{prefix}_weights", x)
    return trees, Votes(voters[is_leaf], _integers(node, f"{prefix}_ids")[is_leaf], weights[is_leaf])


def _names(trees: Array, nodes: Array) -> Array:
    if len(trees) != len(nodes) or (np.abs(trees) >> 31).any() or (np.abs(nodes) >> 31).any():
        raise ModelError("the ids of its trees and nodes must come in pairs, and fit in 32 bits")
    return (trees << 32) + nodes


def _with_base(node: OnnxNode, total: Value, x: Value) -> Value:
    base = _floats(node, "base_values", x)
    return total + ops.broadcast_to(ops.constant(base, total.dtype), total.shape[1:]) if len(base) else total


@converter("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(node: OnnxNode, x: Value) -> Value:
    trees, votes = _listed_trees(node, x, "target")
    total = _aggregated(x, trees, votes, node["n_targets"], node.choice("aggregate_function", *_AGGREGATES))
    return ops.cast(ml_models.transformed(node, _with_base(node, total, x)), F32)


@converter("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(node: OnnxNode, x: Value) -> list[Value]:
    """Exporters score only one of two classes, as a chance if no weight is negative, and else as a margin."""
    trees, votes = _listed_trees(node, x, "class")
    classes = len(ml_models.classes_of(node))
    scored = np.unique(votes.outputs).tolist()
    is_chance = bool((votes.weights >= 0).all()) and node["post_transform"] != "LOGISTIC"
    threshold = 0.5 if is_chance else 0
    if classes == 2 and scored == [0] and len(_floats(node, "base_values", x)) < 2:
        score = _with_base(node, _aggregated(x, trees, votes, 1, "SUM"), x)
        both = ml_models.of_two_classes(node, score, is_chance=is_chance)
        return [ml_models.label_at(node, score > threshold), ops.cast(both, F32)]
    total = _with_base(node, _aggregated(x, trees, votes, classes, "SUM"), x)
    if classes == 2 and len(scored) == 1:
        label = ml_models.label_at(node, ops.narrow(total, 1, scored[0], 1) > threshold)
    else:
        label = ml_models.best_label(node, total)
    return [label, ops.cast(ml_models.transformed(node, total), F32)]


def _numbered(node: OnnxNode, name: str, choices: dict[str, Any]) -> str:
    if not 0 <= node[name] < len(choices):
        raise ModelError(f"the attribute '{name}' is {node[name]}, but must lie from 0 to {len(choices) - 1}")
    return list(choices)[node[name]]


@converter("TreeEnsemble", domain=ML)
def tree_ensemble(node: OnnxNode, x: Value) -> Value:
    weights = _floats(node, "leaf_weights", x)
    leaves = len(weights)
    tests = _integers(node, "nodes_modes")

    def children(side: str) -> Array:
        """-1 for one that does not exist."""
        ids = _integers(node, f"nodes_{side}nodeids")
        is_leaf = _integers(node, f"nodes_{side}leafs") != 0
        return np.where((ids < 0) | (is_leaf & (ids >= leaves)), -1, np.where(is_leaf, ids, leaves + ids))

    listed = _floats(node, "membership_values", x)
    thresholds = _floats(node, "nodes_splits", x)
    sets = np.split(listed.astype(thresholds.dtype), np.flatnonzero(np.isnan(listed)))
    testing_sets = np.flatnonzero(tests == Test.AMONG).tolist()
    if len(sets) < len(testing_sets):
        raise ModelError(f"{len(testing_sets)} nodes test for a set, but 'membership_values' has fewer")
    roots = _integers(node, "tree_roots")
    trees = Trees(
        leaves,
        np.where(roots < 0, -1, leaves + roots),
        tests,
        _integers(node, "nodes_featureids"),
        thresholds,
        np.column_stack([children("true"), children("false")]),
        _nan_passes(node, len(tests)),
        dict(zip(testing_sets, sets)),
    )
    votes = Votes(np.arange(leaves), _integers(node, "leaf_targetids"), weights)
    total = _aggregated(x, trees, votes, node["n_targets"], _numbered(node, "aggregate_function", _AGGREGATES))
    return ops.cast(ml_models.TRANSFORMS[_numbered(node, "post_transform", ml_models.TRANSFORMS)](total), x.dtype)
