"""Counting n-grams of token ids."""

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I64
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.symbolic import maximum

MAX_SKIPS = 1024  # each gets code of its own


@converter("TfIdfVectorizer")
def tf_idf_vectorizer(node: OnnxNode, x: Value) -> Value:
    if x.rank not in (1, 2):
        raise ModelError(f"the input is {x.type}, but must have rank 1 or 2")
    if node["max_skip_count"] > MAX_SKIPS:
        raise UnsupportedError(f"the attribute 'max_skip_count' may be {MAX_SKIPS:,} at most")
    rows = ops.with_rank(ops.cast(x, I64), 2)
    pool = node["pool_int64s"]
    starts = node["ngram_counts"]
    counts = []
    for n, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)]), 1):
        grams = np.array(pool[start:end], np.int64).reshape(-1, n)
        counts.append(ops.full((rows.shape[0], len(grams)), 0, F32))
        if node["min_gram_length"] <= n <= node["max_gram_length"]:
            most_skips = node["max_skip_count"] if n > 1 else 0
            for skips in range(most_skips + 1):
                counts[-1] += _occurrences(rows, ops.constant(grams), n, skips + 1)
    places = node["ngram_indexes"]
    mode = node.choice("mode", "TF", "IDF", "TFIDF")
    found = ops.full((rows.shape[0], max(places) + 1), 0, F32)
    found = ops.scatter(found, [ops.constant(places, I64)], ops.concat(counts, 1), 1, "add")
    found = ops.minimum(found, 1) if mode == "IDF" else found
    if mode != "TF" and node.get("weights"):
        found *= ops.constant(node["weights"], F32)
    return found if x.rank == 2 else ops.squeeze(found, 0)


def _occurrences(rows: Value, grams: Value, n: int, stride: int) -> Value:
    shape = rows.shape[0], 1, maximum(rows.shape[1] - (n - 1) * stride, 0), n
    windows = ops.reindex(rows, shape, lambda row, _, start, i: (row, start + i * stride))
    return ops.reduce("add", ops.cast(ops.reduce("min", ops.equal(windows, ops.unsqueeze(grams, 1)), 3), F32), 2)
