"""Attention with grouped heads, as exporters spell it."""

import numpy as np

from planish import operators as ops


def repeated(x, times):
    """Each head so many times, as exporters spell it."""
    batch, heads, *rest = x.shape
    wide = ops.broadcast_to(ops.unsqueeze(x, 2), (batch, heads, times, *rest))
    return ops.reshape(wide, (batch, heads * times, *rest))


def attend(q, k, v, keep=None, *, zero_undefined=False):
    times = q.shape[1] // k.shape[1]
    scores = ops.matmul(q, ops.transpose(repeated(k, times), (0, 1, 3, 2))) * 0.3
    weights = ops.softmax(scores if keep is None else ops.where(keep, scores, -np.inf))
    weights = ops.where(ops.elementwise("isnan", weights), 0, weights) if zero_undefined else weights
    return ops.matmul(weights, repeated(v, times))
