"""Functions of one matrix, which between them need every kind of loop nest."""

import numpy as np

from planish import operators as ops
from planish.base.dtypes import I64
from support.graphs import weights


def _indices(x):
    return [ops.cast(ops.elementwise("tanh", x) * 4, I64)]


CASES = {
    "pointwise": lambda x: x * x + 1,
    "transpose": lambda x: ops.transpose(x) * 2,
    "mixed layouts": lambda x: ops.transpose(x) + ops.reshape(x, x.shape[::-1]),
    "flip": lambda x: ops.flip(x, [0, 1]),
    "stride": lambda x: ops.slice_axis(x, 1, 1, None, 3) + 1,
    "pad": lambda x: ops.pad(x + 1, (1, 2), (0, 5), 7),
    "pad inside": lambda x: ops.pad(x, (1, 2), (0, 5), 7) * 3,
    "concat": lambda x: ops.concat([x, x * 2, ops.slice_axis(x, 1, 0, 3)], 1),
    "concat inside": lambda x: ops.elementwise("exp", ops.concat([x, -x], 1)),
    "ragged reshape": lambda x: ops.reshape(ops.pad(x, (0, 0), (0, 1)), (x.shape[1] + 1, x.shape[0])) * 2,
    "flattened slice": lambda x: ops.slice_axis(ops.reshape(ops.pad(x, (0, 2), (0, 1)), (-1,)), 0, 3, None) + 1,
    "repeat": lambda x: ops.reindex(x, (x.shape[0], x.shape[1] * 37), lambda i, j: (i, j // 37)),
    "sum of rows": lambda x: ops.reduce("add", x * x, 1),
    "sum of columns": lambda x: ops.reduce("add", x * x, 0),
    "sum of all": lambda x: ops.reduce("add", x * x),
    "maxima": lambda x: [ops.reduce("max", x, 1), ops.reduce("min", x, 0)],
    "softmax of rows": lambda x: ops.softmax(x, 1),
    "softmax of columns": lambda x: ops.softmax(x, 0),
    "norm": lambda x: ops.layer_norm(x),
    "running sum": lambda x: [ops.cumulate("add", x, 0), ops.cumulate("max", x, 1)],
    "sort": lambda x: [ops.argsort(x, 1), ops.argsort(x, 0, descending=True)],
    "gather": lambda x: ops.take_along(x, ops.argsort(x, 1), 1),
    "lookup": lambda x: ops.gather(weights(5, 19), _indices(x)),
    "scatter": lambda x: ops.scatter(weights(5), _indices(x), x),
    "scatter of maxima": lambda x: ops.scatter(weights(5), _indices(x), x * x, 0, "max"),
    "scatter of i64": lambda x: ops.scatter(weights(5, dtype=np.int64), _indices(x), _indices(x * 2)[0], 0, "add"),
}
