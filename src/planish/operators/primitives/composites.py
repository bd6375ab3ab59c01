"""Ops that stay whole while the graph is rewritten. The body of each is its meaning and its lowering."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planish.base.dtypes import F32
from planish.base.errors import ModelError
from planish.ir import loops, scalars
from planish.ir.graph import Kind, Node, Op, Value
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, Index, TensorType, axes_in, axis, broadcast_index
from planish.operators.primitives.build import emit
from planish.operators.primitives.contractions import matmul
from planish.operators.primitives.pointwise import cast, common_shape, elementwise, where, widen
from planish.operators.primitives.reductions import Axes, count_of, reduce
from planish.operators.primitives.views import concat, normalise_axes, reindex, squeeze
from planish.symbolic import Size


class Composite(Op):
    kind = Kind.COMPOSITE

    def infer(self, x: TensorType) -> TensorType:
        if not x.dtype.is_float:
            raise ModelError(f"{self.name} cannot take {x}")
        return x


@dataclass(frozen=True)
class Mean(Composite):
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, tuple(1 if d in self.axes else extent for d, extent in enumerate(x.shape)))

    def expand(self, x: Value) -> Value:
        return cast(reduce("add", widen(x), self.axes, keepdims=True) / count_of(x, self.axes), x.dtype)


@dataclass(frozen=True)
class Softmax(Composite):
    """A row of all -inf gives NaN."""

    axes: tuple[int, ...]

    def expand(self, x: Value) -> Value:
        # exp overflows f32 near 88.7; subtracting the maximum leaves the quotient unchanged.
        e = elementwise("exp", widen(x) - reduce("max", widen(x), self.axes, keepdims=True))
        return cast(e * (1 / reduce("add", e, self.axes, keepdims=True)), x.dtype)


@dataclass(frozen=True)
class Normalise(Composite):
    """Zero mean and unit variance along `axes`: the heart of layer, instance and group normalisation."""

    axes: tuple[int, ...]
    epsilon: float

    def expand(self, x: Value) -> Value:
        centred = widen(x) - Mean(self.axes).expand(widen(x))
        return cast(centred * elementwise("rsqrt", Mean(self.axes).expand(centred * centred) + self.epsilon), x.dtype)


@dataclass(frozen=True)
class Gelu(Composite):
    approximate: bool

    def expand(self, x: Value) -> Value:
        wide = widen(x)
        if not self.approximate:
            return cast(wide * elementwise("normal_cdf", wide), x.dtype)
        # (1 + tanh(u)) / 2 = sigmoid(2u)
        scale = 2 * math.sqrt(2 / math.pi)
        return cast(wide * elementwise("sigmoid", wide * (wide * wide * (0.044715 * scale) + scale)), x.dtype)


@dataclass(frozen=True)
class ScoreStep:
    """One elementwise function on the way from query @ key to the softmax."""

    function: str
    arity: int
    position: int  # of the score among the operands; the others are further operands of the attention


@dataclass(frozen=True)
class Attention(Op):
    """softmax(steps(query @ key)) @ value, on operands of one rank. With `zero_undefined`, a NaN weight counts as 0."""

    steps: tuple[ScoreStep, ...]
    zero_undefined: bool
    band: range = range(0)
    """After its features, a row also gives the weights of the keys at these distances from its query, or else 0."""
    kind = Kind.COMPOSITE

    def infer(self, query: TensorType, key: TensorType, value: TensorType, *others: TensorType) -> TensorType:
        batch = common_shape(query.shape[:-2], key.shape[:-2], value.shape[:-2])
        return TensorType(query.dtype, (*batch, query.shape[-2], value.shape[-1] + len(self.band)))

    def attributes(self) -> dict[str, Any]:
        return {name: value for name, value in super().attributes().items() if name != "band" or self.band}

    def _score(self, apply: Any, score: Any, others: Sequence[Any]) -> Any:
        remaining = iter(others)
        for step in self.steps:
            score = apply(step.function, *(score if i == step.position else next(remaining) for i in range(step.arity)))
        return score

    def expand(self, query: Value, key: Value, value: Value, *others: Value) -> Value:
        weights = Softmax((query.rank - 1,)).expand(self._score(elementwise, matmul(query, key), others))
        if self.zero_undefined:
            weights = where(elementwise("isnan", weights), 0, weights)
        if not self.band:
            return matmul(weights, value)
        shape = (*weights.shape[:-1], len(self.band))
        band = reindex(weights, shape, lambda *i: [*i[:-1], i[-2] + i[-1] + self.band[0]], 0)
        return concat([matmul(weights, value), band], -1)

    def can_be_tiled(self, node: Node) -> bool:
        query, key, value = node.inputs[:3]
        return query.dtype is F32 and 1 not in (query.shape[-1], key.shape[-1], value.shape[-1])

    def core(self, node: Node, index: Index) -> loops.Core:
        query, key, value, *others = node.inputs
        *batch, queries, features = index
        queries = axis("q", 1) if queries == 0 else queries
        assert isinstance(queries, Axis) and isinstance(features, Axis)
        keys = axis("j", key.shape[-1])
        depth = axis("k", key.shape[-2])

        def read(x: Value, row: Size, column: Size) -> Scalar:
            return x.load(broadcast_index((*batch, row, column), x.shape))

        score = self._score(scalars.apply, scalars.result(F32, "product"), [read(x, queries, keys) for x in others])
        values = read(value, keys, features)
        if self.band:
            values = scalars.guard([value.shape[-1] - 1 - features], values, scalars.literal(0, F32))
        operands = read(query, queries, depth), read(key, depth, keys), values, score
        return loops.Attention(
            axes_in(batch), queries, keys, depth, features, *operands, self.zero_undefined, self.band
        )

    def element(self, node: Node, index: Index) -> Scalar:
        return scalars.result(F32)

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        scores = node.output.size * node.inputs[1].shape[-1], node.output.shape[-1] * operand.size
        return scores if operand in node.inputs[3:] else (1, 1)


def _composite(op: Op, x: Value) -> Value:
    """On constants a composite is spelt out at once, so that it folds."""
    op.infer(x.type)
    return emit(op, x) if x.constant is None else op.expand(x)


def mean(x: Value, axes: Axes = None, *, keepdims: bool = False) -> Value:
    reduced = normalise_axes(axes, x.rank)
    found = _composite(Mean(reduced), x) if reduced else x
    return found if keepdims else squeeze(found, reduced)


def softmax(x: Value, axes: Axes = -1) -> Value:
    return _composite(Softmax(normalise_axes(axes, x.rank)), x)


def log_softmax(x: Value, axes: Axes = -1) -> Value:
    shifted = widen(x) - reduce("max", widen(x), axes, keepdims=True)
    # The maxima's ones are counted apart, so that a tiny remainder is not lost by adding it to 1.
    is_greatest = elementwise("eq", shifted, 0)
    rest = reduce("add", where(is_greatest, 0, elementwise("exp", shifted)), axes, keepdims=True)
    ties = reduce("add", cast(is_greatest, shifted.dtype), axes, keepdims=True) - 1
    return cast(shifted - elementwise("log1p", rest + ties), x.dtype)


def normalise(x: Value, axes: Axes, epsilon: float) -> Value:
    """Zero mean and unit variance along `axes`. `epsilon` is added to the variance."""
    return _composite(Normalise(normalise_axes(axes, x.rank), float(epsilon)), x)


def layer_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, axes: Axes = -1, epsilon: float = 1e-5
) -> Value:
    """`normalise`, then a scale and a bias that broadcast with x. The result has the type of x."""
    y = normalise(widen(x), axes, epsilon)
    if scale is not None:
        y *= cast(scale, y.dtype)
    if bias is not None:
        y += cast(bias, y.dtype)
    return cast(y, x.dtype)


def gelu(x: Value, *, approximate: bool = False) -> Value:
    """Exact, unless `approximate` asks for the form with tanh."""
    return _composite(Gelu(approximate), x)
