"""Transposed convolution, as ordinary convolutions that each make some phases of the result.

Output place `q * stride + p` is place q of phase p. A phase sees only some of the taps, so no zeros are put between
the inputs, and none between the taps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from planish import operators as ops
from planish.base.errors import UnsupportedError
from planish.ir.graph import Value
from planish.operators.primitives.contractions import conv_attributes
from planish.symbolic import Size, ceil_div, product

MAX_TAPS = 1 << 20


@dataclass(frozen=True)
class _Phases:
    """Neighbouring phases along one axis that read the same inputs."""

    count: int
    taps: int
    last_tap: int  # of the first phase; the next phase's is one further
    tap_step: int
    dilation: int
    reach: int  # place q reads the input from q - reach on


def _phase_runs(taps: int, stride: int, dilation: int) -> list[_Phases]:
    common = math.gcd(stride, dilation)
    seen: list[list[int]] = [[] for _ in range(stride)]
    for tap in range(taps):
        seen[tap * dilation % stride].append(tap)
    runs: list[_Phases] = []
    for own in seen:
        last = own[-1] if own else 0
        run = _Phases(1, len(own), last, stride // common, dilation // common, last * dilation // stride)
        if runs and (runs[-1].taps, runs[-1].reach) == (run.taps, run.reach):
            runs[-1] = replace(runs[-1], count=runs[-1].count + 1)
        else:
            runs.append(run)
    return runs


def spread_extent(extent: Size, taps: Size, stride: int, dilation: int) -> Size:
    """The length of the result along an axis, before any of it is cut."""
    return (extent - 1) * stride + (taps - 1) * dilation + 1


def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[tuple[Size, Size]] | None = None,
    groups: int = 1,
) -> Value:
    """Spreads [batch, in, *space] by [in, out / groups, *taps].

    `pads` are cut off the start and the end of each axis. A negative one at the end lengthens the result.
    """
    rank = x.rank - 2
    steps, gaps, pads = conv_attributes(x, w, strides, dilations, pads, groups)
    taps = [ops.static_size(extent, "the size of the kernel") for extent in w.shape[2:]]
    if max([*taps, *steps], default=0) > MAX_TAPS:
        raise UnsupportedError(f"a transposed convolution's kernel and stride may be {MAX_TAPS:,} long at most")
    ops.require_equal(x.shape[1], w.shape[0], "the input has {} channels, but the weights take {}")
    ops.require(-(w.shape[0] % groups), f"{{}} input channels do not divide into {groups} groups", w.shape[0])
    batch = x.shape[0]
    channels = w.shape[0] // groups
    features = w.shape[1]
    if bias is not None:
        bias = ops.match_shape(bias, (groups * features,), "the bias")
        bias = ops.reshape(bias, (groups, *(1,) * rank, features))

    lengths = []
    firsts = []
    counts = []
    for extent, kernel, stride, dilation, (before, after) in zip(x.shape[2:], taps, steps, gaps, pads):
        lengths.append(spread_extent(extent, kernel, stride, dilation) - before - after)
        ops.require(before, "the padding at the start cannot be {}", before)
        ops.require(lengths[-1], "padding leaves the result with {} elements along an axis", lengths[-1])
        firsts.append(before // stride)
        counts.append(ceil_div(before + lengths[-1], stride) - firsts[-1])

    def convolve(runs: Sequence[_Phases]) -> Value:
        """[batch, group, *phases, feature, *places]"""
        outputs = (groups, *(run.count for run in runs), features)
        tiled = None if bias is None else ops.reshape(ops.broadcast_to(bias, outputs), (product(outputs),))
        if any(run.taps == 0 for run in runs):
            flat = ops.constant(0, x.dtype) if tiled is None else ops.reshape(tiled, (*outputs, *(1,) * rank))
            return ops.broadcast_to(flat, (batch, *outputs, *counts))

        def source(group: Size, *rest: Size) -> list[Size]:
            phases = rest[:rank]
            feature, channel = rest[rank : rank + 2]
            places = rest[rank + 2 :]
            spread = (run.last_tap + phase - j * run.tap_step for run, phase, j in zip(runs, phases, places))
            return [group * channels + channel, feature, *spread]

        kernel = (channels, *(run.taps for run in runs))
        weights = ops.reshape(ops.reindex(w, (*outputs, *kernel), source), (product(outputs), *kernel))
        margins = [
            (run.reach - first, first + count - extent + (run.taps - 1) * run.dilation - run.reach)
            for run, first, count, extent in zip(runs, firsts, counts, x.shape[2:])
        ]
        y = ops.conv(x, weights, tiled, dilations=[run.dilation for run in runs], pads=margins, groups=groups)
        return ops.reshape(ops.assume_shape(y, (*y.shape[:2], *counts)), (batch, *outputs, *counts))

    def join(chosen: tuple[_Phases, ...]) -> Value:
        d = len(chosen)
        if d == rank:
            return convolve(chosen)
        return ops.concat([join((*chosen, run)) for run in _phase_runs(taps[d], steps[d], gaps[d])], 2 + d)

    interleaved = [axis for d in range(rank) for axis in (3 + rank + d, 2 + d)]
    y = ops.transpose(join(()), [0, 1, 2 + rank, *interleaved])
    y = ops.reshape(y, (batch, groups * features, *(count * stride for count, stride in zip(counts, steps))))
    return ops.window(y, (0, 0, *(before % s for (before, _), s in zip(pads, steps))), (*y.shape[:2], *lengths))
