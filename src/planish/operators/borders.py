"""Padding that repeats the tensor's own elements."""

from collections.abc import Sequence

from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.operators.build import require
from planish.operators.views import concat, pad, reindex, replaced
from planish.symbolic import Size, clamp, maximum, minimum

MODES = ("edge", "reflect", "wrap")


def pad_repeating(x: Value, before: Sequence[Size], after: Sequence[Size], mode: str) -> Value:
    """As NumPy's `pad` in one of `MODES`. Negative amounts cut, before anything is repeated."""
    if mode not in MODES:
        raise ModelError(f"'{mode}' is not a way to pad; there are constant, {', '.join(MODES)}")
    x = pad(x, [minimum(n, 0) for n in before], [minimum(n, 0) for n in after])
    for axis, extent in enumerate(x.shape):
        ahead, behind = maximum(before[axis], 0), maximum(after[axis], 0)
        if (ahead, behind) != (0, 0):
            require(extent - minimum(ahead + behind, 1), f"axis {axis} is empty, so it cannot be padded by '{mode}'")
            # The middle stays a plain copy: only the borders pay for the index arithmetic.
            x = concat([_border(x, axis, -ahead, ahead, mode), x, _border(x, axis, extent, behind, mode)], axis)
    return x


def _border(x: Value, axis: int, start: Size, length: Size, mode: str) -> Value:
    extent = x.shape[axis]

    def source(*index: Size) -> Sequence[Size]:
        at = start + index[axis]
        if mode == "edge":
            return replaced(index, axis, clamp(at, 0, extent - 1))
        period = maximum(extent if mode == "wrap" else 2 * extent - 2, 1)
        return replaced(index, axis, at % period if mode == "wrap" else minimum(at % period, period - at % period))

    return reindex(x, replaced(x.shape, axis, length), source)
