"""Sparse matrices times dense vectors, as gathers and sums, which every target runs in parallel.

Padding always reads a zero of its own, so a NaN or an infinity reaches only the rows that use it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import I32, Array, DType, dtype_of
from planish.base.errors import ModelError
from planish.frontends.convention import is_sparse, sparse_parts
from planish.frontends.trace import indexing
from planish.frontends.trace.promotion import common_type, lift
from planish.frontends.trace.recording import active, operation, scope
from planish.frontends.trace.tracer import LIBRARY, SparseTracer, Tracer
from planish.ir.graph import Value
from planish.ir.types import TensorType
from planish.symbolic import ceil_div

FREE_PADDING = 2048  # entries that take about as long as launching one more kernel
BLOCK = 8


class Matrix:
    """A sparse matrix, laid out for multiplying. Making one is the work that a solver does only once."""

    shape: tuple[int, int]
    dtype: DType
    strategy: str
    reason: str

    def times(self, x: Any) -> Tracer:
        with scope("SpMV"), operation("spmv"):
            value = ops.cast(lift(x).value, self.dtype)
            if value.rank not in (1, 2):
                raise ModelError(f"a sparse matrix multiplies a vector or a matrix, not {value.type}")
            value = ops.match_shape(value, (self.shape[1], *value.shape[1:]), "the vector")
            ops.current().provenance.decide(ops.current().origins, self.strategy, self.reason)
            return Tracer(ops.cast(self._times(ops.widen(value)), self.dtype))

    def _times(self, x: Value) -> Value:
        raise NotImplementedError

    def diagonal(self) -> Tracer:
        raise NotImplementedError


def _spread(per_entry: Value, like: Value) -> Value:
    """With trailing axes of size 1, so that it broadcasts over the columns of a dense matrix."""
    return ops.reshape(per_entry, (*per_entry.shape, *(1,) * (like.rank - per_entry.rank)))


def _with_zero_row(x: Value) -> Value:
    return ops.pad(x, (0,) * x.rank, ops.replaced((0,) * x.rank, 0, 1))


@dataclass(frozen=True)
class _Bucket:
    """Rows padded to one length, as [position, row] if they are many, so that neighbours read side by side."""

    columns: Array
    values: Array
    axis: int


class KnownMatrix(Matrix):
    """A matrix that the function closes over, whose row lengths choose the layout."""

    def __init__(self, matrix: Any, dtype: DType) -> None:
        self.shape = (int(matrix.shape[0]), int(matrix.shape[1]))
        self.dtype = dtype
        data, columns, starts = map(active().copy_of, sparse_parts(matrix))
        data = data.astype(dtype.compute.numpy)
        lengths = np.diff(starts)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        self._diagonal = np.zeros(self.shape[0], data.dtype)
        self._diagonal[rows[rows == columns]] = data[rows == columns]
        groups = _rows_by_length(lengths)
        data = np.append(data, data.dtype.type(0))
        columns = np.append(columns, np.int32(self.shape[1]))
        self._buckets = [_bucket(data, columns, starts[group], lengths[group]) for group in groups]
        self._order = np.argsort(np.concatenate(groups)).astype(np.int32)
        longest = int(lengths.max(initial=0))
        entries = int(lengths.sum())
        padded = sum(bucket.values.size for bucket in self._buckets)
        self.reason = f"rows have {lengths.min(initial=longest)} to {longest} entries, {entries} in all; "
        if len(groups) == 1:
            self.strategy = "padded rows"
            self.reason += f"padding each to the longest makes only {padded}"
        else:
            self.strategy = "rows bucketed by length"
            self.reason += f"{len(groups)} buckets pad them to {padded}, where one would need {longest * len(lengths)}"

    def _times(self, x: Value) -> Value:
        sums = []
        for bucket in self._buckets:
            chosen = ops.gather(_with_zero_row(x), [ops.constant(bucket.columns)])
            sums.append(ops.reduce("add", chosen * _spread(ops.constant(bucket.values), chosen), bucket.axis))
        return sums[0] if len(sums) == 1 else ops.gather(ops.concat(sums, 0), [ops.constant(self._order)])

    def diagonal(self) -> Tracer:
        return lift(self._diagonal.astype(self.dtype.numpy))


def _rows_by_length(lengths: Array) -> list[Array]:
    """From the longest down, rows join a bucket for as long as that is cheaper than starting another."""
    groups: list[Array] = []
    rest = np.arange(len(lengths))
    while True:
        longest = int(lengths[rest].max(initial=0))
        if longest * len(rest) <= 1.5 * lengths[rest].sum() + FREE_PADDING:
            return [*groups, rest]
        is_long = 2 * lengths[rest] > longest
        if is_long.all():
            return [*groups, rest]
        groups.append(rest[is_long])
        rest = rest[~is_long]


def _bucket(data: Array, columns: Array, starts: Array, lengths: Array) -> _Bucket:
    """The last of `data` and `columns` is the padding."""
    positions = np.arange(lengths.max(initial=0))
    entries = np.where(positions < lengths[:, None], starts[:, None] + positions, -1)
    if len(positions) > len(starts):
        return _Bucket(columns[entries], data[entries], axis=1)
    entries = np.ascontiguousarray(entries.T)
    return _Bucket(columns[entries], data[entries], axis=0)


@dataclass(frozen=True)
class _Level:
    """Each row sums two ranges of at most BLOCK values here, and leaves whole blocks to the next level."""

    head: tuple[Value, Value]
    tail: tuple[Value, Value]
    is_long: Value
    any_long: Value


class PassedMatrix(Matrix):
    """A matrix that arrives at run time. Its work grows with its rows and entries, however those are spread."""

    strategy = "rows summed by blocks"
    reason = (
        f"the row lengths are not known until run time; rows of up to {2 * BLOCK} entries take one pass, "
        f"and longer ones add sums of {BLOCK}, {BLOCK**2}, ... entries in passes that run only if they are needed"
    )

    def __init__(self, matrix: SparseTracer, dtype: DType) -> None:
        self.shape = matrix.shape
        self.dtype = dtype
        self._matrix = matrix
        self._levels: list[_Level] = []
        with scope("SpMV"), operation("row_ranges"):
            self._data = ops.cast(matrix.data.value, dtype.compute)
            starts = ops.cast(matrix.indptr.value, I32)
            low = ops.narrow(starts, 0, 0, self.shape[0])
            high = ops.narrow(starts, 0, 1, self.shape[0])
            while not self._levels or 2 * BLOCK ** len(self._levels) < self.shape[1]:
                is_long = high - low > 2 * BLOCK
                first = (low + (BLOCK - 1)) / BLOCK
                last = high / BLOCK
                head_end = ops.where(is_long, first * BLOCK, ops.minimum(low + BLOCK, high))
                tail_start = ops.where(is_long, last * BLOCK, head_end)
                self._levels.append(_Level((low, head_end), (tail_start, high), is_long, ops.reduce("max", is_long)))
                low = ops.where(is_long, first, 0)
                high = ops.where(is_long, last, 0)

    def _times(self, x: Value) -> Value:
        chosen = ops.gather(x, [self._matrix.indices.value])
        return self._row_sums(chosen * _spread(self._data, chosen), 0)

    def _row_sums(self, values: Value, depth: int) -> Value:
        level = self._levels[depth]
        count = values.shape[0]
        steps = ops.unsqueeze(ops.cast(ops.iota(BLOCK), I32), 1)
        head, tail = (
            ops.gather(_with_zero_row(values), [ops.where(start + steps < end, start + steps, count)])
            for start, end in (level.head, level.tail)
        )
        sums = ops.reduce("add", head + tail, 0)
        if depth + 1 == len(self._levels):
            # Only repeated entries, fed past SciPy, make a row longer than the matrix is wide.
            return ops.where(_spread(level.is_long, sums), np.nan, sums) if sums.dtype.is_float else sums

        def with_blocks() -> list[Value]:
            blocks = ceil_div(count, BLOCK)
            none = (0,) * values.rank
            whole = ops.pad(values, none, ops.replaced(none, 0, blocks * BLOCK - count))
            block_sums = ops.reduce("add", ops.reshape(whole, (blocks, BLOCK, *values.shape[1:])), 1)
            return [sums + self._row_sums(block_sums, depth + 1)]

        return ops.cond(level.any_long, with_blocks, lambda: [sums])[0]

    def diagonal(self) -> Tracer:
        with operation("diagonal"):
            entries = ops.cast(ops.iota(self._data.shape[0]), I32)
            rows = ops.cast(indexing.searchsorted(self._matrix.indptr, entries, "right").value - 1, I32)
            on_diagonal = ops.where(ops.equal(rows, self._matrix.indices.value), self._data, 0)
            return Tracer(ops.cast(self._row_sums(on_diagonal, 0), self.dtype))


def matrix_for(A: Any, x: Any, *, inexact: bool = False) -> Matrix:
    """`A` in the type that it has in common with x."""
    if not (isinstance(A, SparseTracer) or is_sparse(A)) or len(A.shape) != 2:
        raise ModelError(
            f"A must be a SciPy sparse matrix, not {type(A).__name__}: make one with scipy.sparse.csr_array"
        )
    element = Tracer(Value(ops.current(), TensorType(dtype_of(A.dtype), ())))
    dtype = common_type([element, lift(x)], inexact=inexact)[0]
    return PassedMatrix(A, dtype) if isinstance(A, SparseTracer) else KnownMatrix(A, dtype)


def spmv(A: Any, x: Any) -> Tracer:
    return matrix_for(A, x).times(x)


LIBRARY["spmv"] = spmv
