"""`quantize=`: stores the constant weights of products and embeddings in fewer bits.

It changes what the program computes, so it runs before any target sees the graph, and the interpreter too.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F16, F32, Array, dtype_of
from planish.base.origins import StoredWeights
from planish.ir.formats import BlockScaled, WeightFormat
from planish.ir.graph import Graph, Node, Value
from planish.ir.types import TensorType
from planish.operators.primitives.contractions import Contract, Conv
from planish.operators.primitives.indexing import Gather
from planish.operators.primitives.scaled import QuantisedMatrix
from planish.operators.primitives.view_ops import Broadcast
from planish.rewrite.engine import rewrite
from planish.rewrite.tables import is_computed_table
from planish.system.memory import release

FORMATS = {"f16": WeightFormat(F16), "int8": BlockScaled(8, 32, 128), "int4": BlockScaled(4, 32, 8)}

_LEAST_WEIGHTS = 1024  # fewer save next to nothing
_WEIGHTS_AT_ONCE = 1 << 16  # so that the encoder's arrays stay in L2
_TOLERATED_ERROR = {"f16": 2.0**-9, "int8": 2.0**-5, "int4": 2.0**-1}  # several times what rounding alone can cause


def compress_weights(graph: Graph, format_name: str) -> None:
    """Rewrites the graph in place, and records in its provenance what became of each tensor."""
    rewrite(graph, [])  # folds the arithmetic on 16-bit constants, which had to wait until it was carried in f32
    store = _Store(format_name)
    for region in graph.with_regions():
        for node in region.prune():
            use = _use_of(node)
            if use is None:
                continue
            planes = store.planes_for(use)
            if planes:
                with ops.building(region, node.origins):
                    region.replace(node.output, use.rebuilt(FORMATS[format_name], planes))
        region.prune()
    graph.provenance.stored_weights = [entry.record for entry in store.entries]


@dataclass
class _Use:
    """A node that reads constant weights, and how it sees them as a matrix [rows, depth]."""

    node: Node
    operand: Value
    array: Array
    row_axes: Sequence[int]
    obstacle: str = ""
    """Why it cannot read blocks."""

    @property
    def order(self) -> list[int]:
        return [*self.row_axes, *(axis for axis in range(self.array.ndim) if axis not in self.row_axes)]

    @property
    def depth(self) -> int:
        return math.prod(self.array.shape[axis] for axis in self.order[len(self.row_axes) :])

    def matrix(self) -> Array:
        return self.array.transpose(self.order).reshape(-1, self.depth)

    def name(self) -> str:
        weights = _behind_broadcasts(self.operand)
        return weights.name or f"the weights of {weights.graph.provenance.describe(self.node.origins)}"

    def rebuilt(self, format: WeightFormat, planes: Sequence[Array]) -> Value:
        """The node's result, from the encoded weights."""
        if isinstance(format, BlockScaled):
            words, scales = map(ops.constant, planes)
            y = self._from_blocks(QuantisedMatrix(format, self.depth, words, scales))
        else:
            y = self._from_halves(planes[0])
        return ops.rounding_cast(y, self.node.output.dtype)

    def _from_halves(self, matrix: Array) -> Value:
        shape = [self.array.shape[axis] for axis in self.order]
        weights = ops.constant(matrix.reshape(shape).transpose(np.argsort(self.order)))
        weights = ops.broadcast_to(weights, self.operand.shape)
        return ops.emit(self.node.op, *(weights if x is self.operand else x for x in self.node.inputs))

    def _from_blocks(self, matrix: QuantisedMatrix) -> Value:
        raise NotImplementedError


class _Lookup(_Use):
    def _from_blocks(self, matrix: QuantisedMatrix) -> Value:
        (axis,) = self.row_axes
        indices = self.node.inputs[1]
        others = [self.array.shape[other] for other in self.order[1:]]
        found = ops.reshape(matrix.rows(indices), (*indices.shape, *others))
        before = range(indices.rank, indices.rank + axis)
        return ops.transpose(found, [*before, *range(indices.rank), *range(before.stop, found.rank)])


class _Product(_Use):
    def _from_blocks(self, matrix: QuantisedMatrix) -> Value:
        op = self.node.op
        assert isinstance(op, Contract)
        x, x_labels, labels = _sides(self.node, self.operand)
        summed = [label for label in labels if label not in op.result]
        kept = [label for label in x_labels if label in op.result]
        x = ops.transpose(x, [x_labels.index(label) for label in kept + summed])
        y = matrix.product(ops.reshape(x, (*x.shape[: len(kept)], self.depth)), may_round_inputs=True)

        # Each axis of the result comes from x or from the weights, or else has one element before it is broadcast.
        extents = {label: n for label, n in zip(kept, x.shape) if n != 1}
        extents |= {labels[axis]: self.array.shape[axis] for axis in self.row_axes if self.array.shape[axis] != 1}
        found = list(extents)
        y = ops.reshape(y, list(extents.values()))
        y = ops.transpose(y, [found.index(label) for label in op.result if label in extents])
        y = ops.reshape(y, [extents.get(label, 1) for label in op.result])
        return ops.broadcast_to(y, self.node.output.shape)


def _sides(node: Node, weights: Value) -> tuple[Value, Sequence[int], Sequence[int]]:
    """The other operand of a contraction, its labels, and those of the weights."""
    op = node.op
    assert isinstance(op, Contract)
    left, right = node.inputs
    return (left, op.left, op.right) if weights is right else (right, op.right, op.left)


def _behind_broadcasts(x: Value) -> Value:
    while x.op(Broadcast):
        x = x.source
    return x


def _float_array(x: Value) -> Array | None:
    """The constant that x is or repeats, with the rank of x."""
    array = _behind_broadcasts(x).constant
    if array is None or not x.dtype.is_float or x.rank < 2 or not array.size:
        return None
    return array.reshape((1,) * (x.rank - array.ndim) + array.shape)


def _use_of(node: Node) -> _Use | None:
    op = node.op
    if isinstance(op, Contract):
        return _product_use(node, op)
    if isinstance(op, Conv) and (array := _float_array(node.inputs[1])) is not None:
        return _Use(node, node.inputs[1], array, (0, 1), "a convolution's weights can be narrowed only to f16")
    if isinstance(op, Gather) and len(node.inputs) == 2 and node.inputs[0].constant is not None:
        array = _float_array(node.inputs[0])
        return None if array is None else _Lookup(node, node.inputs[0], array, [op.axis])
    return None


def _product_use(node: Node, op: Contract) -> _Use | None:
    for weights in reversed(node.inputs):
        array = _float_array(weights)
        if array is None:
            continue
        x, x_labels, labels = _sides(node, weights)
        use = _Product(node, weights, array, [axis for axis, label in enumerate(labels) if label in op.result])
        x_extents = dict(zip(x_labels, x.shape))
        for label, extent in zip(labels, array.shape):
            if label not in op.result and extent != x_extents[label]:
                use.obstacle = "the product repeats an operand along its sum"
            elif label in op.result and extent != 1 and x_extents.get(label, 1) != 1:
                use.obstacle = "it is a batch of matrices, each for another input"
        return use
    return None


@dataclass
class _Entry:
    matrix: Array
    record: StoredWeights
    planes: list[Array] = field(default_factory=list)
    """Empty where the weights stay as they are."""


class _Store:
    """Encodes each distinct matrix once. Exporters write a tied matrix twice, so it compares their contents."""

    def __init__(self, format_name: str) -> None:
        self.name = format_name
        self.format = FORMATS[format_name]
        self.entries: list[_Entry] = []
        self._alike: dict[object, list[_Entry]] = defaultdict(list)

    def planes_for(self, use: _Use) -> list[Array]:
        matrix = use.matrix()
        obstacle = self._obstacle(use, matrix)
        alike = self._alike[matrix.shape, matrix.dtype, matrix[-1, -64:].tobytes(), obstacle]
        entry = next((entry for entry in alike if _are_equal(entry.matrix, matrix)), None)
        if entry is None:
            entry = self._entry(matrix, obstacle)
            alike.append(entry)
            self.entries.append(entry)
        if use.name() not in entry.record.names:
            entry.record.names.append(use.name())
        entry.record.operations |= use.node.origins
        release(matrix)
        return entry.planes

    def _obstacle(self, use: _Use, matrix: Array) -> str:
        dtype = use.operand.dtype
        if dtype.compute is not F32 or use.node.output.dtype.compute is not F32:
            return "it is computed in f64"
        if matrix.size < _LEAST_WEIGHTS:
            return "it is small"
        if not isinstance(self.format, BlockScaled):
            return "it has 16 bits already" if dtype.is_half else ""
        if use.obstacle:
            return use.obstacle
        return "its rows are shorter than a block" if use.depth < self.format.block else ""

    def _entry(self, matrix: Array, obstacle: str) -> _Entry:
        type = TensorType(dtype_of(matrix.dtype), matrix.shape)
        record = StoredWeights([], str(type), matrix.nbytes, type.dtype.name, matrix.nbytes)
        if obstacle or is_computed_table(matrix):
            record.reason = obstacle or "it is a basis or a table of a function, not learned weights"
            return _Entry(matrix, record)
        with np.errstate(all="ignore"):
            planes, error = _encoded(matrix, self.format)
        if not error <= _TOLERATED_ERROR[self.name]:
            is_finite = all(np.isfinite(matrix[rows]).all() for rows in _pieces(matrix))
            record.reason = f"its values leave the range of {self.name}" if is_finite else "it holds NaN or infinity"
            return _Entry(matrix, record)
        record.format = self.name
        record.stored_bytes = sum(plane.nbytes for plane in planes)
        record.error = error
        return _Entry(matrix, record, planes)


def _pieces(matrix: Array) -> Iterator[slice]:
    step = max(_WEIGHTS_AT_ONCE // matrix.shape[1], 16)
    return (slice(first, first + step) for first in range(0, len(matrix), step))


def _are_equal(a: Array, b: Array) -> bool:
    if (a.ctypes.data, a.strides) == (b.ctypes.data, b.strides):
        return True
    return all(np.array_equal(a[rows], b[rows]) for rows in _pieces(a))


def _encoded(matrix: Array, format: WeightFormat) -> tuple[list[Array], float]:
    """The planes, and the norm of their error as a share of the weights' norm."""
    planes: list[Array] = []
    squared_error = 0.0
    squared_weights = 0.0
    for rows in _pieces(matrix):
        weights = np.ascontiguousarray(matrix[rows], np.float32)
        if isinstance(format, BlockScaled):
            words, scales = format.encode(weights)
            parts = [words, scales]
            restored = format.decode(words, scales)[:, : matrix.shape[1]]
        else:
            parts = [format.pack(weights)]
            restored = parts[0].astype(np.float32)
        planes = planes or [np.empty((len(matrix), part.shape[1]), part.dtype) for part in parts]
        for plane, part in zip(planes, parts):
            plane[rows] = part
        squared_error += _sum_of_squares(restored - weights)
        squared_weights += _sum_of_squares(weights)
    return planes, math.sqrt(squared_error / (squared_weights or 1))


def _sum_of_squares(x: Array) -> float:
    return float(np.einsum("ij,ij->", x, x, dtype=np.float64))
