"""Padding and tiling that repeat the tensor's own elements."""

from collections.abc import Sequence

from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.operators.primitives.build import require
from planish.operators.primitives.view_ops import replaced
from planish.operators.primitives.views import broadcast_to, concat, reindex, reshape, unsqueeze
from planish.symbolic import Size, clamp, maximum, minimum

MODES = ("edge", "reflect", "wrap")


def pad_repeating(x: Value, before: Sequence[Size], after: Sequence[Size], mode: str) -> Value:
    """As NumPy's `pad` in one of `MODES`. Negative amounts cut, before anything is repeated."""
    if mode not in MODES:
        raise ModelError(f"'{mode}' is not a way to pad; there are constant, {', '.join(MODES)}")
    amounts = list(zip(before, x.shape, after, strict=True))
    for axis, (ahead, extent, behind) in enumerate(amounts):
        kept = extent + minimum(ahead, 0) + minimum(behind, 0)
        needed = clamp(maximum(ahead, behind), 0, 1)
        require(kept - needed, f"axis {axis} is left with {{}} elements, so it cannot be padded by '{mode}'", kept)
    if not all(isinstance(n, int) and n >= 0 for n in (*before, *after)):
        shape = [ahead + extent + behind for ahead, extent, behind in amounts]
        return reindex(x, shape, lambda *index: [_source(i, *along, mode) for i, along in zip(index, amounts)])
    for axis, (ahead, extent, behind) in enumerate(amounts):
        # The middle stays a plain copy: only the borders pay for the index arithmetic.
        x = concat([_border(x, axis, -ahead, ahead, mode), x, _border(x, axis, extent, behind, mode)], axis)
    return x


def _border(x: Value, axis: int, start: Size, length: Size, mode: str) -> Value:
    return reindex(
        x,
        replaced(x.shape, axis, length),
        lambda *index: replaced(index, axis, _repeated(start + index[axis], x.shape[axis], mode)),
    )


def _source(at: Size, ahead: Size, extent: Size, behind: Size, mode: str) -> Size:
    if (ahead, behind) == (0, 0):
        return at
    return _repeated(at - maximum(ahead, 0), extent + minimum(ahead, 0) + minimum(behind, 0), mode) - minimum(ahead, 0)


def _repeated(at: Size, extent: Size, mode: str) -> Size:
    """The element that stands at a position which may lie outside the axis."""
    if mode == "edge":
        return clamp(at, 0, extent - 1)
    period = maximum(extent if mode == "wrap" else 2 * extent - 2, 1)
    return at % period if mode == "wrap" else minimum(at % period, period - at % period)


def tile(x: Value, counts: Sequence[Size]) -> Value:
    """So many copies of x along each of its axes."""
    spaced = unsqueeze(x, range(0, 2 * x.rank, 2))
    repeated = broadcast_to(spaced, [extent for pair in zip(counts, x.shape) for extent in pair])
    return reshape(repeated, [count * extent for count, extent in zip(counts, x.shape)])
