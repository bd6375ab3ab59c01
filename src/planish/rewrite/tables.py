"""Tells a matrix that a formula made from one that was learned. Rounding the first changes the mathematics."""

import numpy as np

from planish.base.dtypes import Array

_LINES_SAMPLED = 9
_LONGEST_SAMPLE = 2048
_SHORTEST_SAMPLE = 64  # below which noise can look like a wave


def is_computed_table(matrix: Array) -> bool:
    """Whether its rows or columns are waves, as in a Fourier basis or a rotary table, or it is nearly all zeros, as
    a filter bank or a selection is. Learned weights look like noise."""
    if min(matrix.shape) < _SHORTEST_SAMPLE and _repeats_few_values(matrix):
        return True
    rows = _sample(matrix)
    return int(np.count_nonzero(rows)) < rows.size / 16 or _are_waves(rows) or _are_waves(_sample(matrix.T))


def _repeats_few_values(matrix: Array) -> bool:
    """As a small Fourier basis does, whose lines are too short to show their waves."""
    if max(matrix.shape) > 2 * _SHORTEST_SAMPLE:
        return False
    return len(np.unique(np.abs(matrix).astype(np.float32))) <= 2 * max(matrix.shape)


def _sample(matrix: Array) -> Array:
    chosen = np.linspace(0, len(matrix) - 1, _LINES_SAMPLED + 2)[1:-1].astype(int)
    return matrix[chosen, :_LONGEST_SAMPLE].astype(np.float64)


def _are_waves(lines: Array) -> bool:
    """Whether a few frequencies hold nearly all the energy of most of these lines."""
    length = lines.shape[1]
    if length < _SHORTEST_SAMPLE or not np.isfinite(lines).all():
        return False
    energy = np.sort(np.abs(np.fft.rfft(lines * np.hanning(length))) ** 2)
    few = max(8, length // 32)
    is_wave = energy[:, -few:].sum(1) > 0.999 * energy.sum(1)
    return bool(is_wave.mean() > 0.5)
