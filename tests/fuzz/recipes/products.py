"""Matrix products, einsum and convolutions."""

import numpy as np

from fuzz.draft import F32, FLOATS, I32, I64, fixed, is_fixed, need, volume
from fuzz.recipes.table import recipe

_BYTES = [np.dtype("uint8"), np.dtype("int8")]


@recipe(7)
def matmul(d):
    x = d.pick([*FLOATS, I32, I64], (1, 2, 2, 3, 3, 4))
    batch = [d.one_of(size, size, fixed(1)) for size in x.shape[:-2]] * d.chance(0.5)
    if x.rank > 1 and d.chance(0.25):
        return d.add("MatMul", d.operand(x.dtype, [*batch, d.size(), x.shape[-2]]), x)
    shape = x.shape[-1:] if d.chance(0.1) else [*batch, x.shape[-1], d.size()]
    return d.add("MatMul", x, d.operand(x.dtype, shape, 0.7))


@recipe(1)
def sibling_matmuls(d):
    x, columns = d.pick([F32], (2, 3)), fixed(d.extent())
    products = [d.add("MatMul", x, d.fresh(F32, [x.shape[-1], columns], 1)) for _ in range(d.one_of(2, 3))]
    return [d.add("Add", y, d.partner(y.shape, F32)) if d.chance(0.5) else y for y in products]


@recipe(1.5)
def gemm(d):
    x, turn_left, turn_right = d.pick(FLOATS, (2,)), d.one_of(0, 1), d.one_of(0, 1)
    (rows, depth), columns = x.shape[:: 1 - 2 * turn_left], d.size()
    w = d.operand(x.dtype, [depth, columns][:: 1 - 2 * turn_right], 0.7)
    bias = d.partner([rows, columns], x.dtype, may_widen=False) if d.chance(0.7) else None
    return d.add(
        "Gemm", x, w, bias, transA=turn_left, transB=turn_right, alpha=d.one_of(1.0, 0.5), beta=d.one_of(1.0, 2.0)
    )


@recipe(1.5)
def integer_matmul(d):
    x, dtype = d.cast(d.pick([*_BYTES, I32], (2, 3)), d.rng.choice(_BYTES)), d.rng.choice(_BYTES)
    need(min(x.shape[-1]))  # onnxruntime leaves the result of empty sums unwritten
    # Weights of seven bits, since onnxruntime's sums of pairs saturate on some processors.
    w = d.fresh(
        dtype, [x.shape[-1], d.size()], 0.7, lambda shape: d.numbers.integers(-63 * (dtype.kind == "i"), 64, shape)
    )
    return d.add("MatMulInteger", x, w, *(d.fresh(v.dtype, []) if d.chance(0.7) else None for v in (x, w)))


@recipe(3)
def einsum(d):
    x = d.pick([*FLOATS, I64], (1, 2, 3, 4))
    extents = dict(zip("abcd", x.shape))
    terms = ["".join(extents)]
    extents |= {label: d.size() for label in "pq"}
    for _ in range(d.one_of(0, 1, 1, 1, 2)):
        choose = d.rng.choices if d.chance(0.1) else d.rng.sample
        terms.append("".join(choose(list(extents), k=d.rng.randint(1, 3))))
    used = sorted(set("".join(terms)))
    result = d.rng.sample(used, d.rng.randint(0, min(len(used), 4)))
    need(max(volume([extents[label] for label in used])) < 500_000 and d.opset >= 12)
    operands = [x, *(d.operand(x.dtype, [extents[label] for label in term]) for term in terms[1:])]
    types = [(x.dtype, [extents[label] for label in result])]
    return d.add_all("Einsum", operands, types, equation=f"{','.join(terms)}->{''.join(result)}")


def _image(d):
    """Half are new and have enough channels for register tiles and for Winograd's method."""
    if d.chance(0.5):
        return d.pick(FLOATS, (3, 3, 4, 4, 5))
    space = [d.size() for _ in range(d.one_of(1, 2))]
    return d.fresh(F32, [d.one_of(fixed(1), (1, 0, 2)), fixed(d.one_of(3, 8, 20, 32, 48, 67)), *space], 0)


@recipe(7)
def convolution(d):
    x, transposed = _image(d), d.chance(0.25)
    need(is_fixed(x.shape[1]) and 0 not in volume(x.shape[1:]))
    channels, space = x.shape[1][0], x.shape[2:]
    groups = d.rng.choice([g for g in (1, 1, 1, 2, 3, channels) if channels % g == 0])
    features = groups * d.one_of(1, 2, 5, *[8, 24, 32, 50] * (groups < 4))
    taps = [d.one_of(1, 2, 3, 3, 3, 5, *[7, 11] * (len(space) == 1)) for _ in space]
    strides, dilations = ([d.one_of(1, 1, 1, 2, 3) for _ in space] for _ in range(2))
    reaches = [(n - 1) * dilation + 1 for n, dilation in zip(taps, dilations)]
    pads = [d.one_of(0, reach // 2, reach // 2, reach - 1) for reach in reaches * 2]
    attributes = {"strides": strides, "dilations": dilations, "pads": pads, "group": groups}
    shape = [channels, features // groups] if transposed else [features, channels // groups]
    w, bias = d.fresh(x.dtype, list(map(fixed, shape + taps)), 0.8), d.fresh(x.dtype, [fixed(features)], 0.8)
    if transposed:
        attributes["output_padding"] = [d.rng.randrange(stride) for stride in strides]
    else:
        need(all(min(n) + a + b >= reach for n, reach, a, b in zip(space, reaches, pads, pads[len(space) :])))
    y = d.add("ConvTranspose" if transposed else "Conv", x, w, bias if d.chance(0.6) else None, **attributes)
    need(0 not in volume(y.shape[1:]))
    return y


@recipe(0.7)
def recurrent(d):
    x, (op, gates) = d.pick([F32], (3,)), d.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    need(0 not in volume(x.shape) and max(x.shape[0]) < 20)
    hidden, direction = d.one_of(1, 3, 8, 17), d.one_of("forward", "reverse", "bidirectional")
    sides, rows = fixed(1 + (direction == "bidirectional")), fixed(gates * hidden)
    w, r, bias = (
        d.fresh(F32, shape, 0.8, lambda shape: d.numbers.standard_normal(shape) * 0.3)
        for shape in ([sides, rows, x.shape[2]], [sides, rows, fixed(hidden)], [sides, fixed(2 * gates * hidden)])
    )
    start = d.fresh(F32, [sides, x.shape[1], fixed(hidden)]) if d.chance(0.5) else None
    return d.add_all(op, [x, w, r, bias, None, start], 2, hidden_size=hidden, direction=direction)[::-1]
