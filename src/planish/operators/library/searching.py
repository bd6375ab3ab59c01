"""Ops that sort, or choose step by step: distinct elements, non-maximum suppression and determinants."""

from typing import NamedTuple

from planish.base.dtypes import I64
from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.operators.library.selection import flat_nonzero, nonzero
from planish.operators.primitives.build import iota, sizes
from planish.operators.primitives.control import loop
from planish.operators.primitives.indexing import gather, scatter, take_along
from planish.operators.primitives.pointwise import cast, elementwise, equal, maximum, minimum, where, widen
from planish.operators.primitives.reductions import arg_extreme, argsort, cumulate, positions, reduce
from planish.operators.primitives.views import (
    broadcast_to,
    concat,
    full,
    match_shape,
    move_axis,
    narrow,
    pad,
    reshape,
    squeeze,
    transpose,
    unsqueeze,
)
from planish.symbolic import Size, Symbol, product
from planish.symbolic import minimum as smaller


class Distinct(NamedTuple):
    values: Value
    firsts: Value  # where each first occurs
    inverse: Value  # for each slice of the operand, which of the values it is
    counts: Value


def unique(x: Value, axis: int, *, in_order_of_appearance: bool = False) -> Distinct:
    """The distinct slices along an axis, in ascending order by default. NaNs count as equal."""
    slices = move_axis(x, axis, 0)
    length = slices.shape[0]
    width = product(slices.shape[1:])
    rows = reshape(slices, (length, width))

    def sort_by_column(step: Size, state: list[Value]) -> tuple[list[Value], list[Value]]:
        # Stable sorts from the last column to the first leave the rows in dictionary order.
        keys = gather(squeeze(narrow(rows, 1, width - 1 - step, 1), 1), state)
        return [gather(state[0], [argsort(keys, 0)])], []

    if width == 1:
        order = argsort(squeeze(rows, 1), 0)
    else:
        (order,), _ = loop(width, [iota(length)], sort_by_column)
    ranked = gather(rows, [order])
    previous = pad(ranked, (1, 0), (-1, 0))
    differs = elementwise("ne", ranked, previous)
    if x.dtype.is_float:
        differs &= ~(elementwise("isnan", ranked) & elementwise("isnan", previous))
    is_first = reduce("max", differs, 1) | equal(iota(length), 0)
    starts = flat_nonzero(is_first)
    firsts = gather(order, [starts])
    counts = pad(starts, (-1,), (1,), sizes(length)) - starts
    inverse = scatter(full((length,), 0, I64), [order], cumulate("add", cast(is_first, I64), 0) - 1)
    if in_order_of_appearance:
        appearance = argsort(firsts, 0)
        firsts = gather(firsts, [appearance])
        counts = gather(counts, [appearance])
        inverse = gather(argsort(appearance, 0), [inverse])
    return Distinct(gather(x, [firsts], axis), firsts, inverse, counts)


def suppress_overlaps(
    low: Value, high: Value, scores: Value, is_candidate: Value, most: Size, threshold: Value
) -> Value:
    """Non-maximum suppression: [chosen, 3] rows of batch, class and box, best first within each class.

    `low` and `high` are the corners, [batch, boxes, 2]; `scores` is [batch, classes, boxes].
    """
    count = scores.shape[2]
    if 0 in (most, scores.size):
        return full((0, 3), 0, I64)
    corners = [[unsqueeze(squeeze(narrow(x, 2, d, 1), 2), 1) for d in range(2)] for x in (low, high)]
    area = (corners[1][0] - corners[0][0]) * (corners[1][1] - corners[0][1])

    def choose(step: Symbol, state: list[Value]) -> tuple[list[Value], list[Value]]:
        """Every class takes its best remaining box at once."""
        remains = state[1]
        top = reduce("max", where(remains, scores, scores.dtype.lowest), 2, keepdims=True)
        best = reduce("min", where(remains & equal(scores, top), positions(scores, 2), count), 2, keepdims=True)

        def of_best(x: Value) -> Value:
            return take_along(broadcast_to(x, scores.shape), minimum(best, count - 1), 2)

        sides = [maximum(minimum(b, of_best(b)) - maximum(a, of_best(a)), 0) for a, b in zip(*corners)]
        shared = sides[0] * sides[1]
        remains &= ~(shared / (area + of_best(area) - shared) > threshold) & ~equal(positions(scores, 2), best)
        return [reduce("max", remains), remains], [squeeze(best, 2)]

    remains = broadcast_to(is_candidate, scores.shape) & ~elementwise("isnan", scores)
    _, (chosen,) = loop(smaller(most, count), [reduce("max", remains), remains], choose, conditional=True)
    chosen = transpose(chosen, (1, 2, 0))
    places = nonzero(chosen < count)
    boxes = gather(reshape(chosen, (chosen.size,)), [flat_nonzero(chosen < count)])
    return transpose(concat([narrow(places, 0, 0, 2), unsqueeze(boxes, 0)], 0))


def determinant(x: Value) -> Value:
    """By Gaussian elimination with partial pivoting, over the last two axes."""
    if x.rank < 2:
        raise ModelError(f"{x.type} is not a matrix")
    order = x.shape[-1]
    x = match_shape(x, (*x.shape[:-2], order, order), "the matrix")
    if order == 0:
        return full(x.shape[:-2], 1, x.dtype)
    row = positions(x, -2)

    def eliminate(step: Symbol, state: list[Value]) -> tuple[list[Value], list[Value]]:
        matrix, found = state
        candidates = where(row >= step, elementwise("abs", narrow(matrix, -1, step, 1)), -1)
        best = arg_extreme("max", candidates, -2, keepdims=True)
        pivot_row = take_along(matrix, broadcast_to(best, (*x.shape[:-2], 1, order)), -2)
        matrix = where(equal(row, best), narrow(matrix, -2, step, 1), matrix)
        pivot = narrow(pivot_row, -1, step, 1)
        factor = where(equal(pivot, 0), 0, narrow(matrix, -1, step, 1) / pivot)
        return [matrix - factor * pivot_row, found * where(equal(best, step), pivot, -pivot)], []

    (_, found), _ = loop(order, [widen(x), full((*x.shape[:-2], 1, 1), 1, x.dtype.compute)], eliminate)
    return cast(squeeze(found, (-2, -1)), x.dtype)
