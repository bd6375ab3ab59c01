"""What classical classifiers do to their scores, and the lookup of labels in a table."""

import math

import numpy as np

from planish.base.dtypes import BOOL, I64, Array
from planish.ir.graph import Value
from planish.operators.primitives.build import constant, iota
from planish.operators.primitives.composites import softmax
from planish.operators.primitives.control import loop
from planish.operators.primitives.indexing import gather
from planish.operators.primitives.pointwise import elementwise, equal, maximum, minimum, where
from planish.operators.primitives.reductions import reduce
from planish.operators.primitives.views import broadcast_to, full, narrow, transpose, unsqueeze
from planish.symbolic import Symbol

_ZERO_SCORE = 1e-7
_WINITZKI = 0.147
_COUPLING_ROUNDS = 100
_COUPLING_ERROR = 0.005


def softmax_of_nonzero(x: Value) -> Value:
    """Along the last axis. A score of 0 stays 0."""
    return softmax(where(elementwise("abs", x) > _ZERO_SCORE, x, -math.inf), -1)


def probit(p: Value) -> Value:
    """The inverse of the normal distribution, by Winitzki's formula for that of erf. It has three good digits."""
    x = p * 2 - 1
    log = elementwise("log", (1 - x) * (1 + x))
    middle = log * 0.5 + 2 / (math.pi * _WINITZKI)
    square = elementwise("sqrt", middle * middle - log / _WINITZKI) - middle
    return elementwise("sign", x) * elementwise("sqrt", maximum(square, 0) * 2)


def couple_pairs(wins: Value) -> Value:
    """The probability of each class [rows, classes], from the chance that i beats j [rows, i, j], which is 0 for i = j.

    This is the second method of Wu, Lin and Weng (2004). It stops when LIBSVM does, since that is far from converged.
    """
    rows, classes, _ = wins.shape
    losses = transpose(wins, (0, 2, 1))
    diagonal = reduce("add", losses * losses, 2)
    q = where(equal(unsqueeze(iota(classes), 1), iota(classes)), unsqueeze(diagonal, 2), -wins * losses)

    def residuals(p: Value) -> Value:
        qp = reduce("add", q * unsqueeze(p, 1), 2)
        return qp - reduce("add", p * qp, 1, keepdims=True)

    def improve(number: Symbol, state: list[Value]) -> tuple[list[Value], list[Value]]:
        (p,) = state
        change = -narrow(residuals(p) / diagonal, 1, number, 1)
        return [where(equal(iota(classes), number), p + change, p) / (1 + change)], []

    def sweep(_: Symbol, state: list[Value]) -> tuple[list[Value], list[Value]]:
        p = state[1]
        error = reduce("max", elementwise("abs", residuals(p)), 1, keepdims=True)
        is_close = error * classes < _COUPLING_ERROR
        (better,), _items = loop(classes, [p], improve)
        return [~reduce("min", is_close | elementwise("isnan", error)), where(is_close, p, better)], []

    start = full((rows, classes), 1, wins.dtype) / classes
    return loop(_COUPLING_ROUNDS, [constant(True, BOOL), start], sweep, conditional=True)[0][1]


def look_up(x: Value, keys: Array, values: Array, default: Array) -> Value:
    """For each element, the value of the first key that equals it, or else the default. NaN equals no key."""
    keys, firsts = np.unique(keys, return_index=True)
    is_number = keys == keys
    keys = keys[is_number]
    if not len(keys):
        return broadcast_to(constant(default), x.shape)
    table = constant(keys, x.dtype)
    place = full(x.shape, 0, I64)
    for bit in reversed(range((len(keys) - 1).bit_length())):
        further = minimum(place + (1 << bit), len(keys) - 1)
        place = where(gather(table, [further]) <= x, further, place)
    found = gather(constant(values[firsts[is_number]]), [place])
    return where(equal(gather(table, [place]), x), found, constant(default))
