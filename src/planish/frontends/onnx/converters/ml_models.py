"""The linear models and support vector machines of ai.onnx.ml, and what all its models do with their scores."""

from collections.abc import Callable
from itertools import accumulate, combinations

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I64
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.converters.ml_features import as_rows
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.frontends.onnx.structure import ML
from planish.ir.graph import Value
from planish.operators.library import activations, scores

MAX_PAIR_WEIGHTS = 1 << 28  # support vectors times pairs of classes
_LEAST_CHANCE = 1e-7

TRANSFORMS: dict[str, Callable[[Value], Value]] = {  # in the order of TreeEnsemble's numbers for them
    "NONE": lambda x: x,
    "SOFTMAX": lambda x: ops.softmax(x, -1),
    "LOGISTIC": activations.sigmoid,
    "SOFTMAX_ZERO": scores.softmax_of_nonzero,
    "PROBIT": scores.probit,
}


def transformed(node: OnnxNode, x: Value) -> Value:
    return TRANSFORMS[node.choice("post_transform", *TRANSFORMS)](x)


def of_two_classes(node: OnnxNode, score: Value, *, is_chance: bool) -> Value:
    """The scores of two classes, from that of the second. As in onnxruntime, a single score takes no softmax."""
    transform = node.choice("post_transform", *TRANSFORMS)
    both = ops.concat([1 - score if is_chance and transform != "LOGISTIC" else -score, score], 1)
    return both if transform.startswith("SOFTMAX") else TRANSFORMS[transform](both)


def classes_of(node: OnnxNode) -> list[int]:
    """The labels. Numbers have taken the place of any that are text: see `labels`."""
    return node.get("classlabels_int64s") or node["classlabels_ints"]


def label_at(node: OnnxNode, places: Value) -> Value:
    return ops.gather(ops.constant(classes_of(node), I64), [ops.reshape(ops.cast(places, I64), places.shape[:1])])


def best_label(node: OnnxNode, x: Value) -> Value:
    return label_at(node, ops.arg_extreme("max", x, 1))


def _matrix(node: OnnxNode, name: str, rows: int, x: Value) -> Value:
    """An attribute that holds so many rows of x's features."""
    matrix = np.array(node[name], np.float32).reshape(rows, -1)
    ops.require_equal(x.shape[1], matrix.shape[1], "a row has {} features, but the model takes {}")
    return ops.assume_shape(ops.constant(matrix), (rows, x.shape[1]))


def _products(node: OnnxNode, name: str, rows: int, x: Value) -> Value:
    matrix = _matrix(node, name, rows, x)
    return ops.matmul(x, ops.transpose(matrix))


def _linear(node: OnnxNode, x: Value, count: int) -> Value:
    y = _products(node, "coefficients", count, ops.cast(as_rows(x), F32))
    if not node.get("intercepts"):
        return y
    return y + ops.match_shape(ops.constant(node["intercepts"], F32), (count,), "the intercepts")


@converter("LinearRegressor", domain=ML)
def linear_regressor(node: OnnxNode, x: Value) -> Value:
    return transformed(node, _linear(node, x, node["targets"]))


@converter("LinearClassifier", domain=ML)
def linear_classifier(node: OnnxNode, x: Value) -> list[Value]:
    classes = len(classes_of(node))
    count = len(node.get("intercepts", ())) or classes
    y = _linear(node, x, count)
    if (count, classes) == (1, 2):
        return [label_at(node, y > 0), of_two_classes(node, y, is_chance=True)]
    if count != classes:
        raise ModelError(f"it has {classes} labels, but {count} intercepts")
    label = best_label(node, y) if count > 1 else ops.cast(ops.squeeze(y, 1) > 0, I64)
    return [label, transformed(node, y)]


def _kernel(node: OnnxNode, x: Value, count: int) -> Value:
    """Of each row with each of so many support vectors."""
    kind = node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, offset, degree = node.get("kernel_params") or (0, 0, 0)
    if kind == "RBF":  # by differences: |x|^2 - 2xy + |y|^2 would cancel
        columns = ops.transpose(_matrix(node, "support_vectors", count, x))
        gaps = ops.unsqueeze(x, 2) - columns
        return ops.elementwise("exp", ops.reduce("add", gaps * gaps, 1) * -gamma)
    products = _products(node, "support_vectors", count, x)
    if kind == "LINEAR":
        return products
    products = products * gamma + offset
    return ops.power(products, degree) if kind == "POLY" else activations.tanh(products)


@converter("SVMRegressor", domain=ML)
def svm_regressor(node: OnnxNode, x: Value) -> Value:
    x = ops.cast(as_rows(x), F32)
    terms = _kernel(node, x, node["n_supports"]) if node["n_supports"] else x
    y = _products(node, "coefficients", 1, terms) + node["rho"][0]
    return transformed(node, ops.cast(y > 0, F32) * 2 - 1 if node["one_class"] else y)


@converter("SVMClassifier", domain=ML)
def svm_classifier(node: OnnxNode, x: Value) -> list[Value]:
    x = ops.cast(as_rows(x), F32)
    classes = len(classes_of(node))
    counts = node.get("vectors_per_class", [])
    if not sum(counts):
        y = _products(node, "coefficients", classes, x) + node["rho"][0]
        return [best_label(node, y), transformed(node, y)]
    if len(counts) != classes or len(node["rho"]) != classes * (classes - 1) // 2:
        raise ModelError(f"'vectors_per_class' and 'rho' do not fit {classes} classes")
    if sum(counts) * len(node["rho"]) > MAX_PAIR_WEIGHTS:
        raise UnsupportedError(f"its support vectors times its pairs of classes are more than {MAX_PAIR_WEIGHTS:,}")
    margins = ops.matmul(_kernel(node, x, sum(counts)), _pair_weights(node, counts)) + ops.constant(node["rho"], F32)
    label = best_label(node, ops.reduce("add", _tournament(ops.cast(margins > 0, F32), classes), 2))
    if node.get("prob_a"):
        chances = activations.sigmoid(
            -(margins * ops.constant(node["prob_a"], F32) + ops.constant(node["prob_b"], F32))
        )
        chances = activations.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE)
        return [label, transformed(node, scores.couple_pairs(_tournament(chances, classes)))]
    if classes == 2:
        return [label, of_two_classes(node, margins, is_chance=node["post_transform"] != "NONE")]
    return [label, transformed(node, margins)]


def _pair_weights(node: OnnxNode, counts: list[int]) -> Value:
    """[vectors, pairs of classes]. The file has, for each vector, a coefficient against each class but its own."""
    coefficients = np.array(node["coefficients"], np.float32).reshape(len(counts) - 1, sum(counts))
    own = [slice(end - count, end) for count, end in zip(counts, accumulate(counts))]
    weights = np.zeros((sum(counts), len(node["rho"])), np.float32)
    for pair, (i, j) in enumerate(combinations(range(len(counts)), 2)):
        weights[own[i], pair] = coefficients[j - 1, own[i]]
        weights[own[j], pair] = coefficients[i, own[j]]
    return ops.constant(weights)


def _tournament(first_wins: Value, classes: int) -> Value:
    """How far i beats j [rows, i, j], from how far the first of each pair does [rows, pairs]."""
    upper = np.triu(np.ones((classes, classes), bool), 1)
    pairs = np.zeros((classes, classes), np.int64)
    pairs[upper] = range(upper.sum())
    wins = ops.gather(first_wins, [ops.constant(pairs + pairs.T)], 1)
    return ops.where(ops.constant(upper), wins, ops.where(ops.constant(upper.T), 1 - wins, 0))
