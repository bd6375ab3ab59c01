"""Matrices of quantised weights: their products, and lookups of their rows. Neither ever widens a whole matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from planish.base.dtypes import F32, F64, I64, Array
from planish.base.errors import ModelError
from planish.ir import loops, scalars
from planish.ir.formats import BlockScaled
from planish.ir.graph import Kind, Node, Op, Value
from planish.ir.scalars import Scalar
from planish.ir.types import Index, TensorType, axes_in, loop_index
from planish.operators.primitives.build import constant, emit, require_equal
from planish.operators.primitives.contractions import Product
from planish.operators.primitives.indexing import Gather
from planish.operators.primitives.pointwise import cast, convert
from planish.operators.primitives.views import assume_shape, full
from planish.symbolic import Size, ceil_div

_ROWS_AT_ONCE = 4096  # that the interpreter widens
_BLOCKS = (128, 96, 64, 32)  # over which a scale for a whole row may be repeated
_BITS_BESIDE_BLOCK = 40  # a scale and a zero point


def _parts(format: BlockScaled, planes: Sequence[Value], row: Size, column: Size) -> list[Scalar]:
    """Loads of one weight's word, its scale, and its zero point if it has one."""
    words, *by_block = planes
    word = words.load([row, column // format.codes_per_word])
    return [word, *(plane.load([row, column // format.block]) for plane in by_block)]


def _weight(format: BlockScaled, column: Size, word: Scalar, scale: Scalar, zero: Scalar | None = None) -> Scalar:
    level = format.level(word, column % format.codes_per_word)
    if zero is not None:
        level = scalars.apply("sub", level, scalars.cast(zero, F32))
    return scalars.apply("mul", level, scalars.cast(scale, F32))


@dataclass(frozen=True)
class ScaledProduct(Product):
    """x[..., depth] times the transpose of a matrix [columns, depth], given as its words, scales and zero points."""

    format: BlockScaled
    may_round_inputs: bool
    """Whether a target may round each block of x to 8 bits, which is faster."""
    dtype = F32
    name = "scaled_product"

    def infer(self, x: TensorType, words: TensorType, *by_block: TensorType) -> TensorType:
        return TensorType(F32, (*x.shape[:-1], words.shape[0]))

    def evaluate(self, x: Array, *planes: Array) -> Array:
        wide = convert(x, F64)
        total = np.empty((*x.shape[:-1], len(planes[0])), np.float32)
        for first in range(0, len(planes[0]), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            weights = self.format.decode(*(plane[rows] for plane in planes))
            total[..., rows] = wide @ weights[:, : x.shape[-1]].T.astype(np.float64)
        return total

    def core(self, node: Node, index: Index) -> loops.Core:
        x, *planes = node.inputs
        *rows, column = index
        (depth,) = loop_index("k", x.shape[-1:])
        word, scale, *zero = parts = _parts(self.format, planes, column, depth)
        return loops.ScaledContraction(
            batch=(),
            rows=axes_in(rows),
            columns=axes_in([column]),
            depth=axes_in([depth]),
            windows=(),
            left=x.load([*rows, depth]),
            right=_weight(self.format, depth, *parts),
            accumulator=F32,
            format=self.format,
            word=word,
            scale=scale,
            zero=zero[0] if zero else None,
            may_round_left=self.may_round_inputs,
        )


@dataclass(frozen=True)
class ScaledRows(Op):
    """The rows of such a matrix at some indices, as an embedding is looked up."""

    format: BlockScaled
    depth: int
    kind = Kind.POINTWISE
    name = "scaled_rows"

    @property
    def cost(self) -> int:
        return 12

    @property
    def is_exact(self) -> bool:
        return True  # its result is f32, whatever the scales are

    @property
    def looks_up(self) -> bool:
        return True

    def infer(self, indices: TensorType, *planes: TensorType) -> TensorType:
        return TensorType(F32, (*indices.shape, self.depth))

    def evaluate(self, indices: Array, *planes: Array) -> Array:
        return self.format.decode(*(Gather(0).evaluate(plane, indices) for plane in planes))[..., : self.depth]

    def element(self, node: Node, index: Index) -> Scalar:
        indices, *planes = node.inputs
        *outer, column = index
        row = scalars.checked_index(indices.load(outer), planes[0].shape[0], node.origins)
        return _weight(self.format, column, *_parts(self.format, planes, row, column))


@dataclass(frozen=True)
class QuantisedMatrix:
    """A matrix [rows, depth] in a `BlockScaled` format. Every spelling of quantised weights arrives here."""

    format: BlockScaled
    depth: int
    words: Value
    """i32[rows, blocks * block / codes_per_word]"""
    scales: Value
    """[rows, blocks]"""
    zeros: Value | None = None
    """[rows, blocks], in any type. They take the place of the format's `zero`."""

    def __post_init__(self) -> None:
        format = self.format
        rows = self.words.shape[0]
        blocks = ceil_div(self.depth, format.block)
        words = TensorType(format.stored, (rows, blocks * format.block // format.codes_per_word))
        by_block = [plane.shape for plane in self._planes[1:]]
        if self.words.type != words or any(shape != (rows, blocks) for shape in by_block):
            given = " and ".join(str(plane.type) for plane in self._planes)
            raise ModelError(f"{given} do not hold {rows} rows of {self.depth} weights of {format}")

    @classmethod
    def of_codes(
        cls, format: BlockScaled, codes: Array, scales: Array, zeros: Array | None = None
    ) -> "QuantisedMatrix":
        """From constants: one code for each weight, and a scale and a zero point for each block."""
        words = constant(format.pack(codes))
        return cls(format, codes.shape[1], words, constant(scales), None if zeros is None else constant(zeros))

    @classmethod
    def of_integers(cls, integers: Array, scales: Array, zeros: Array, block: int = 0) -> "QuantisedMatrix":
        """From signed or unsigned bytes, in 4 bits if they fit. With no `block`, a row has one scale and zero point."""
        lowest = int(min(integers.min(), zeros.min()))
        highest = int(max(integers.max(), zeros.max()))
        bits = 4 if highest - lowest < 16 else 8
        # The usual ranges are kept where they fit, so that the layers of a model have one format.
        usual = -(1 << bits - 1) if lowest < 0 else 0
        start = usual if usual <= lowest and highest < usual + (1 << bits) else lowest
        rows, depth = integers.shape
        smallest = min(_BLOCKS, key=lambda length: -(-depth // length) * (length * bits + _BITS_BESIDE_BLOCK))
        format = BlockScaled(bits, block or smallest)
        shape = rows, -(-depth // format.block)
        codes = integers.view(np.uint8) - np.uint8(start % 256)
        zeros = np.broadcast_to((zeros.astype(np.int32) - start).astype(np.uint8), shape)
        return cls.of_codes(format, codes, np.broadcast_to(scales, shape).copy(), zeros.copy())

    @property
    def _planes(self) -> list[Value]:
        return [self.words, self.scales] if self.zeros is None else [self.words, self.scales, self.zeros]

    def _simplest(self) -> "QuantisedMatrix":
        """Zero points that are all one code belong in the format. Any others replace the format's."""
        if self.zeros is None:
            return self
        zeros = self.zeros.constant
        if zeros is not None and zeros.size:
            first = float(zeros.flat[0])
            if first in range(self.format.largest_code + 1) and (zeros == zeros.flat[0]).all():
                return replace(self, format=replace(self.format, zero=int(first)), zeros=None)
        return replace(self, format=replace(self.format, zero=0))

    def product(self, x: Value, *, may_round_inputs: bool = False) -> Value:
        """x[..., depth] times this matrix's transpose, in f32."""
        if not x.rank or x.dtype.compute is not F32:
            raise ModelError(f"cannot multiply {x.type} by quantised weights")
        require_equal(x.shape[-1], self.depth, "the input has {} features, but the weights take {}")
        x = assume_shape(cast(x, F32), (*x.shape[:-1], self.depth))
        if 0 in (x.size, self.words.size):
            return full((*x.shape[:-1], self.words.shape[0]), 0, F32)
        matrix = self._simplest()
        return emit(ScaledProduct(matrix.format, may_round_inputs), x, *matrix._planes)

    def rows(self, indices: Value) -> Value:
        """The rows at these indices, in f32. Each is checked, and negative ones count from the end."""
        matrix = self._simplest()
        return emit(ScaledRows(matrix.format, self.depth), cast(indices, I64), *matrix._planes)
