"""What the rewrite rules recognise, in the pieces that exporters ship. Half of them are slightly wrong."""

import math

import numpy as np

from fuzz.draft import BOOL, F32, FLOATS, fixed, need, volume
from fuzz.recipes.reductions import reduced
from fuzz.recipes.table import recipe


def _slip(d, right, *wrong):
    return d.rng.choice(wrong) if d.chance(0.12) else right


def _square(d):
    """With equal sizes, a wrong axis or a missing keepdims still broadcasts."""
    return d.pick(FLOATS, (1, 2, 3, 4)) if d.chance(0.6) else d.fresh(F32, [d.size()] * d.one_of(2, 3), 0)


def _either_order(d, op, a, b):
    return d.add(op, *d.rng.sample([a, b], 2))


def _with_a_leak(d, y, *inner):
    return [d.rng.choice(inner), y] if d.chance(0.15) else y


@recipe(2)
def beside_its_own_transpose(d):
    """Each element needs two of a product or a reduction, so this is no epilogue."""
    size, depth = d.size(), d.size()
    if d.chance(0.5):
        y = d.add("MatMul", d.operand(F32, [size, depth]), d.operand(F32, [depth, size]))
    else:
        y = reduced(d, "Sum", d.operand(F32, [size, depth, size]), [1], 0)
    return _either_order(d, "Sub", d.add("Relu", y) if d.chance(0.5) else y, d.add("Transpose", y))


@recipe(2.5)
def layer_norm(d):
    x = _square(d)
    axes = d.one_of([-1], d.axes(x))
    mean = reduced(d, "Mean", x, _slip(d, axes, d.axes(x)), _slip(d, 1, 0))
    centred = d.add("Sub", *_slip(d, (x, mean), (mean, x)))
    two = d.constant(_slip(d, 2, 4), x.dtype)
    square = d.add("Pow", centred, two) if d.chance(0.5) else d.add("Mul", centred, centred)
    variance = reduced(d, _slip(d, "Mean", "Sum"), square, _slip(d, axes, d.axes(x)), _slip(d, 1, 0))
    epsilon = d.constant(np.full((1,) * _slip(d, 0, x.rank + 1), d.one_of(1e-3, 0.1)), x.dtype)
    spread = d.add("Sqrt", _either_order(d, "Add", variance, epsilon))
    y = (
        d.add("Mul", centred, d.add("Reciprocal", spread))
        if d.chance(0.3)
        else d.add(_slip(d, "Div", "Mul"), centred, spread)
    )
    return _with_a_leak(d, y, mean, centred, variance, spread)


@recipe(1.5)
def softmax(d):
    x = _square(d)
    axes = d.one_of([-1], d.axes(x))
    peak = reduced(d, _slip(d, "Max", "Min"), x, _slip(d, axes, d.axes(x)), _slip(d, 1, 0))
    e = d.add("Exp", d.add("Sub", x, peak))
    total = reduced(d, _slip(d, "Sum", "Max"), e, _slip(d, axes, d.axes(x)), _slip(d, 1, 0))
    return _with_a_leak(d, d.add("Div", *_slip(d, (e, total), (total, e))), peak, e, total)


@recipe(1.5)
def gelu(d):
    x = d.pick(FLOATS)

    def number(value):
        return d.constant(np.full((1,) * _slip(d, 0, 1), value * _slip(d, 1, 1.01, -1)), x.dtype)

    if d.chance(0.5):
        curve = d.add("Erf", d.add("Div", x, number(math.sqrt(2))))
    else:
        cubic = d.add("Add", x, _either_order(d, "Mul", d.add("Pow", x, d.constant(3, x.dtype)), number(0.044715)))
        curve = d.add("Tanh", _either_order(d, "Mul", cubic, number(math.sqrt(2 / math.pi))))
    gate = _either_order(d, "Add", curve, number(1))
    a, b, c = d.rng.sample([_slip(d, x, curve), gate, number(0.5)], 3)
    return _with_a_leak(d, _either_order(d, "Mul", d.add("Mul", a, b), c), curve, gate)


@recipe(3)
def attention(d):
    query = d.pick([F32] * 9 + FLOATS, (2, 3, 4, 4))
    *batch, queries, depth = query.shape
    keys, dtype = d.one_of(queries, d.size()), query.dtype
    shared = [d.one_of(size, size, fixed(1)) for size in batch]
    order = [*range(len(batch)), query.rank - 1, query.rank - 2]
    score = d.add("MatMul", query, d.add("Transpose", d.operand(dtype, [*shared, keys, depth], 0.1), perm=order))
    raw = score
    for step in d.rng.choices(("Div", "Mul", "Add", "Where", "Tanh", "causal"), k=d.rng.randint(0, 3)):
        if step == "causal":
            (ones,) = d.add_all("Expand", [d.constant(True, BOOL), d.sizes([queries, keys])], [(BOOL, [queries, keys])])
            hidden = d.constant(d.one_of(-np.inf, -1e4, -100), dtype)
            score = d.add("Where", d.add("Trilu", ones, upper=d.one_of(0, 0, 1)), score, hidden)
        elif step == "Where":
            hidden = d.constant(d.one_of(-np.inf, -1e4, -65504), dtype)
            score = d.add(step, d.partner(score.shape, BOOL, may_widen=False), *d.rng.sample([score, hidden], 2))
        elif step == "Add":
            score = _either_order(d, step, score, d.partner(score.shape, dtype, may_widen=d.chance(0.1)))
        else:
            score = d.add(step, score, *[d.constant(d.one_of(0.3, 4), dtype)] * (step != "Tanh"))
    weights = d.add("Softmax", score, axis=_slip(d, -1, -2))
    if d.chance(0.3):
        weights = d.add("Where", d.add("IsNaN", weights), d.constant(_slip(d, 0, 1), dtype), weights)
    need(max(volume(weights.shape)) < 20_000)
    y = d.add("MatMul", weights, d.operand(dtype, [*shared, keys, d.one_of(depth, d.size())], 0.1))
    return _with_a_leak(d, y, raw, weights)
