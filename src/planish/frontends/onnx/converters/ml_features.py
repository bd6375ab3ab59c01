"""The ops of ai.onnx.ml that prepare features, and map labels."""

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I64, Array
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.frontends.onnx.structure import ML
from planish.ir.graph import Value
from planish.operators.library.scores import look_up
from planish.symbolic import maximum, minimum, product


def as_rows(x: Value) -> Value:
    """A vector is one row."""
    if x.rank not in (1, 2):
        raise ModelError(f"the input is {x.type}, but must have rank 1 or 2")
    return ops.with_rank(x, 2)


def _by_feature(node: OnnxNode, name: str, x: Value) -> Value:
    """An attribute that has one number, or one for each feature."""
    values = ops.constant(node[name], x.dtype)
    if values.size == 1:
        return ops.reshape(values, ())
    return ops.match_shape(values, x.shape[-1:], f"the attribute '{name}'")


@converter("Scaler", domain=ML)
def scaler(node: OnnxNode, x: Value) -> Value:
    x = x if x.dtype.is_float else ops.cast(x, F32)
    x = x - _by_feature(node, "offset", x) if node.get("offset") else x
    x = x * _by_feature(node, "scale", x) if node.get("scale") else x
    return ops.cast(x, F32)


@converter("Normalizer", domain=ML)
def normalizer(node: OnnxNode, x: Value) -> Value:
    rows = ops.cast(as_rows(x), F32)
    kind = node.choice("norm", "MAX", "L1", "L2")
    if kind == "MAX":
        norm = ops.reduce("max", rows, 1, keepdims=True)
    else:
        norm = ops.norm(rows, int(kind[1]), [1], keepdims=True)
    return ops.reshape(rows / ops.where(ops.equal(norm, 0), 1, norm), x.shape)


@converter("Binarizer", domain=ML)
def binarizer(node: OnnxNode, x: Value) -> Value:
    return ops.cast((x if x.dtype.is_float else ops.cast(x, F32)) > node["threshold"], x.dtype)


@converter("Imputer", domain=ML)
def imputer(node: OnnxNode, x: Value) -> Value:
    kind = "float" if x.dtype.is_float else "int64"
    missing = node[f"replaced_value_{kind}"]
    is_missing = ops.elementwise("isnan", x) if np.isnan(missing) else ops.equal(x, missing)
    return ops.where(is_missing, _by_feature(node, f"imputed_value_{kind}s", x), x)


@converter("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(node: OnnxNode, x: Value, indices: Value) -> Value:
    return ops.gather(ops.with_rank(x, max(x.rank, 2)), [ops.reshape(indices, (indices.size,))], -1)


@converter("FeatureVectorizer", domain=ML)
def feature_vectorizer(node: OnnxNode, *inputs: Value) -> Value:
    """Each input is cut, or filled up with zeros, to its stated width."""
    parts = []
    for x, width in zip(inputs, node["inputdimensions"], strict=True):
        rows = ops.with_rank(x, 2) if x.rank < 2 else ops.reshape(x, (x.shape[0], product(x.shape[1:])))
        kept = ops.narrow(ops.cast(rows, F32), 1, 0, minimum(width, rows.shape[1]))
        parts.append(ops.pad(kept, (0, 0), (0, maximum(width - rows.shape[1], 0))))
    return ops.concat(parts, 1)


@converter("OneHotEncoder", domain=ML)
def one_hot_encoder(node: OnnxNode, x: Value) -> Value:
    hits = ops.equal(ops.unsqueeze(ops.cast(x, I64), -1), ops.constant(node["cats_int64s"], I64))
    if not node["zeros"]:
        are_known = ops.read_size(ops.reduce("min", ops.reduce("max", hits, -1)), at_least_zero=True)
        ops.require(are_known - 1, "a value is in none of the categories")
    return ops.cast(hits, F32)


def _listed(node: OnnxNode, name: str) -> Array:
    for kind, dtype in (("tensor", None), ("int64s", np.int64), ("floats", np.float32)):
        if f"{name}_{kind}" in node.attributes:
            return np.asarray(node[f"{name}_{kind}"], dtype).ravel()
    raise UnsupportedError(f"its {name} must be numbers")


@converter("LabelEncoder", domain=ML)
def label_encoder(node: OnnxNode, x: Value) -> Value:
    keys = _listed(node, "keys")
    values = _listed(node, "values")
    if len(keys) != len(values) or keys.dtype != x.dtype.numpy:
        raise ModelError(f"{len(keys)} keys of {keys.dtype} and {len(values)} values cannot encode {x.type}")
    stated = node.get("default_tensor", node["default_float" if values.dtype.kind == "f" else "default_int64"])
    default = np.asarray(stated).astype(values.dtype).reshape(())
    if node.opset < 4:
        return look_up(x, keys, values, default)
    found = look_up(x, keys[::-1], values[::-1], default)  # the last of equal keys counts, and NaN is a key too
    for_nan = values[np.isnan(keys)]
    return ops.where(ops.elementwise("isnan", x), ops.constant(for_nan[-1]), found) if len(for_nan) else found


@converter("ZipMap", domain=ML)
def zip_map(node: OnnxNode, x: Value) -> Value:
    """The rows become dicts only once they leave the program: see `labels`."""
    rows = as_rows(x)
    labels = node.get("classlabels_strings") or node["classlabels_int64s"]
    ops.require_equal(rows.shape[1], len(labels), "a row has {} values, but there are {} labels")
    return rows
