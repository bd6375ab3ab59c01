"""Ops that only move elements."""

from itertools import pairwise

from fuzz.draft import ANY, F32, each, fixed, is_fixed, need, volume
from fuzz.recipes.table import recipe

_RANKED = (1, 2, 2, 3, 3, 4, 5)


@recipe(6)
def transpose(d):
    x = d.pick(ranks=(2, 3, 4, 5))
    return d.add("Transpose", x, perm=d.rng.sample(range(x.rank), x.rank) if d.chance(0.8) else None)


@recipe(6)
def reshape(d):
    x, factors = d.pick(ranks=_RANKED), []
    for size in x.shape:
        factor = d.rng.choice([f for f in (1, 2, 3, 4, 8) if all(n % f == 0 for n in size)])
        factors += d.rng.sample([fixed(factor), each(lambda n, f=factor: n // f, size)], 2)
    if d.chance(0.25):
        d.rng.shuffle(factors)
    cuts = sorted(d.rng.choices(range(len(factors) + 1), k=d.rng.randint(0, 3)))
    shape = [volume(factors[a:b]) for a, b in pairwise([0, *cuts, len(factors)])]
    if 0 in volume(shape):
        need(d.opset >= 14)
        return d.add("Reshape", x, d.sizes(shape), allowzero=1)
    stated = [fixed(0) if x.shape[i : i + 1] == [size] and d.chance(0.3) else size for i, size in enumerate(shape)]
    if d.chance(0.6):
        stated[d.rng.choice([i for i, size in enumerate(shape) if not is_fixed(size)] or [0])] = fixed(-1)
    return d.add("Reshape", x, d.sizes(stated))


@recipe(2)
def change_rank(d):
    x = d.pick()
    ones = [axis for axis, size in enumerate(x.shape) if size == fixed(1)]
    if ones and d.chance(0.7):
        return d.with_axes("Squeeze", x, d.rng.sample(ones, d.rng.randint(1, len(ones))), 13)
    if d.chance(0.3):
        return d.add("Flatten", x, axis=d.axis(x))
    return d.with_axes("Unsqueeze", x, [d.rng.randint(-x.rank - 1, x.rank)], 13)


@recipe(6)
def slice_(d):
    x = d.pick(ranks=_RANKED)
    axes = d.axes(x, 2)
    steps = [d.one_of(1, 1, 1, 1, 2, 3, -1, -1, -2) for _ in axes]
    starts = [fixed(d.one_of(0, 0, 1, 2, -3) if step > 0 else d.one_of(-1, -1, -2, 5, 2**31)) for step in steps]
    ends = [
        d.one_of(*map(fixed, (2**63 - 1, 2**31 - 1, -1, 3, 17)), d.size())
        if step > 0
        else fixed(d.one_of(-(2**63), -(2**63) + 1, 0, -6))
        for step in steps
    ]
    return d.add("Slice", x, d.sizes(starts), d.sizes(ends), d.constant(axes), d.sizes(list(map(fixed, steps))))


@recipe(2)
def one_row(d):
    """As when a model keeps its last token, which lets the layers before it compute less."""
    x = d.pick(ranks=_RANKED)
    axis = d.axis(x)
    if min(x.shape[axis]) and d.chance(0.5):
        return d.add("Gather", x, d.constant(d.one_of(0, -1)), axis=axis)
    start, end = d.one_of((0, 1), (1, 2), (-1, 2**63 - 1))
    return d.add("Slice", x, d.constant([start]), d.constant([end]), d.constant([axis]))


@recipe(5)
def concatenate(d):
    x = d.pick(ranks=_RANKED)
    axis, parts = d.axis(x), [x]
    for _ in range(d.one_of(1, 1, 2, 4)):
        shape = list(x.shape)
        shape[axis] = d.one_of(shape[axis], d.size())
        parts.insert(d.rng.randint(0, len(parts)), d.operand(x.dtype, shape))
    return d.add("Concat", *parts, axis=axis)


@recipe(2)
def split(d):
    x = d.pick(ranks=_RANKED)
    axis, part = d.axis(x), d.one_of(2, 2, 3)
    if d.opset >= 18 and min(x.shape[axis]) > 4 and d.chance(0.5):
        return d.add_all("Split", [x], part, axis=axis, num_outputs=part)
    lengths = [each(lambda n: n // part, x.shape[axis]), each(lambda n: n - n // part, x.shape[axis])]
    return d.add_all("Split", [x, d.sizes(lengths)], 2, axis=axis)


@recipe(4)
def pad(d):
    x, mode = d.pick(ranks=_RANKED), d.one_of("constant", "constant", "constant", "reflect", "edge", "wrap")
    need(mode != "wrap" or d.opset >= 19)
    amounts = [0] * (2 * x.rank)
    for axis in d.axes(x, 2):
        least = min(x.shape[axis])
        options = (0, 1, 2, 9, -(least > 1)) if mode == "constant" else range(min(least, 4) or 1)
        amounts[axis % x.rank], amounts[axis % x.rank + x.rank] = d.rng.choices(options, k=2)
    need(mode == "constant" or 0 not in volume(x.shape))
    fill = d.fresh(x.dtype, []) if mode == "constant" and d.chance(0.6) else None
    return d.add("Pad", x, d.sizes(list(map(fixed, amounts))), fill, mode=mode)


@recipe(2)
def expand(d):
    x = d.pick()
    shape = [d.size() if size == fixed(1) else d.one_of(size, fixed(1)) for size in x.shape]
    return d.add("Expand", x, d.sizes([d.size()] * d.chance(0.5) + shape))


@recipe(1)
def tile(d):
    x = d.pick(ranks=_RANKED)
    return d.add("Tile", x, d.sizes([fixed(d.one_of(1, 1, 2, 3)) for _ in x.shape]))


@recipe(1)
def triangle(d):
    return d.add("Trilu", d.pick(ranks=(2, 3, 4)), d.constant(d.rng.randint(-2, 2)), upper=d.one_of(0, 1))


@recipe(1)
def move_depth(d):
    x = d.pick(ranks=(4,))
    if all(n % 4 == 0 for n in x.shape[1]):
        return d.add("DepthToSpace", x, blocksize=2, mode=d.one_of("DCR", "CRD"))
    need(all(n % 2 == 0 for size in x.shape[2:] for n in size))
    return d.add("SpaceToDepth", x, blocksize=2)


@recipe(1.5)
def resize(d):
    mode = d.one_of("nearest", "nearest", "linear", "cubic")
    x = d.pick(ANY if mode == "nearest" else [F32], (4,) if mode == "cubic" else (3, 4))
    scales = [1, 1, *(d.one_of(1, 2, 2, 4, 0.5, *[3, 1.5, 0.75] * (mode == "nearest")) for _ in x.shape[2:])]
    need(d.opset >= 13 and all(min(size) * scale >= 1 for size, scale in zip(x.shape, scales)))
    rule = d.one_of(
        "half_pixel", "asymmetric", "pytorch_half_pixel", *["align_corners"] * (min(scales) == 1 and mode != "nearest")
    )
    rounding = d.one_of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    attributes = {"mode": mode, "coordinate_transformation_mode": rule, "nearest_mode": rounding}
    return d.add("Resize", x, None, d.constant(scales, F32), **attributes)
