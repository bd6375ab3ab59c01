"""Random ops."""

import numpy as np

from planish import operators as ops
from planish.base.dtypes import DType
from planish.frontends.onnx.reading import element_type
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import random


def _seed(node: OnnxNode) -> int | None:
    return None if node.get("seed") is None else int(np.float64(node["seed"]).view(np.int64))


def _dtype(node: OnnxNode, like: Value | None) -> DType:
    return like.dtype if like and not node.get("dtype") else element_type(node["dtype"])


@converter("RandomNormal", "RandomNormalLike")
def normal(node: OnnxNode, like: Value | None = None) -> Value:
    dtype = _dtype(node, like)
    drawn = random.normal(like.shape if like else node["shape"], dtype.compute, _seed(node))
    return ops.cast(drawn * node["scale"] + node["mean"], dtype)


@converter("RandomUniform", "RandomUniformLike")
def uniform(node: OnnxNode, like: Value | None = None) -> Value:
    drawn = random.uniform(like.shape if like else node["shape"], _dtype(node, like), _seed(node))
    return ops.cast(ops.widen(drawn) * (node["high"] - node["low"]) + node["low"], drawn.dtype)


@converter("Bernoulli")
def bernoulli(node: OnnxNode, probability: Value) -> Value:
    return ops.cast(random.bernoulli(probability, _seed(node)), _dtype(node, probability))


@converter("Multinomial")
def multinomial(node: OnnxNode, logits: Value) -> Value:
    drawn = random.categorical(ops.softmax(ops.widen(logits)), node["sample_size"], _seed(node))
    return ops.cast(drawn, element_type(node["dtype"]))
