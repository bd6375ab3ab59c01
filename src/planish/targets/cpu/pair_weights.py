"""Balances packed weights for Winograd's inner product, and finds the panels in which it would not be accurate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from planish.base.dtypes import F32, Array
from planish.ir.loops import Tensor
from planish.ir.types import TensorType
from planish.operators.sources import numbers
from planish.targets.cpu import pairs
from planish.targets.cpu.kernel import Packed
from planish.targets.cpu.pairs import COLUMN_SCALES, COLUMN_SUMS, HEADER_ROWS, IS_DENSE, PAIRS, SEGMENT, TILE, Blocks

_ELEMENTS_AT_ONCE = 1 << 16
_RANGE = 2.0**40  # of scales, either way, within which their products stay normal


@dataclass(frozen=True)
class Layout:
    """The weights as they are always packed, then a header for each block, then a scale for each term."""

    batch: int
    panels: int
    points: int
    blocks: Blocks

    @property
    def terms(self) -> int:
        return self.blocks.segments * SEGMENT

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        each = self.batch, self.panels, self.points
        weights, headers = (*each, self.terms, TILE.columns), (*each, self.blocks.count, HEADER_ROWS, TILE.columns)
        return [weights, headers, (self.batch, self.points, self.terms)]

    @property
    def ends(self) -> list[int]:
        return np.cumsum([prod(shape) for shape in self.shapes]).tolist()


def balanced(plain: Packed, layout: Layout) -> Packed:
    def fill(packed: Array, arrays: Mapping[Tensor, Array]) -> None:
        weights, headers, scales = map(np.reshape, np.split(packed, layout.ends[:-1]), layout.shapes)
        plain.fill(weights.reshape(numbers(plain.type.shape)), arrays)
        for number, point in np.ndindex(layout.batch, layout.points):
            for block in range(layout.blocks.count):
                terms = slice(*(n * layout.blocks.length * SEGMENT for n in (block, block + 1)))
                _balance(
                    weights[number, :, point, terms], headers[number, :, point, block], scales[number, point, terms]
                )

    return replace(plain, type=TensorType(F32, (layout.ends[-1],)), arrangement=(plain.arrangement, layout), fill=fill)


def _balance(weights: Array, headers: Array, term_scales: Array) -> None:
    """Divides [panel, term, column] by a scale for each term and for each column. Zeros alone get a scale of 0."""
    at_once = max(1, _ELEMENTS_AT_ONCE // weights[0].size)
    parts = [slice(first, first + at_once) for first in range(0, len(weights), at_once)]
    loudness = np.sum([np.einsum("ptc->t", np.abs(weights[part])) for part in parts], 0)
    if not 0 < np.max(loudness) < _RANGE:
        term_scales[:], headers[:, COLUMN_SCALES], headers[:, IS_DENSE] = 1, 1, False
        return
    term_scales[:] = _power_of_two(loudness) / _power_of_two(np.max(loudness))
    used = term_scales > 0
    for part in parts:
        panels, header = weights[part], headers[part]
        panels *= _reciprocal(term_scales)[:, None]
        magnitudes = np.abs(panels if used.all() else panels[:, used])
        typical = np.sqrt(np.einsum("ptc,ptc->pc", magnitudes, magnitudes) / used.sum())
        if not typical.all():  # squares may vanish
            typical = np.where(typical > 0, typical, magnitudes.max(1))
        header[:, COLUMN_SCALES] = scales = _power_of_two(typical)
        panels *= _reciprocal(scales)[:, None]
        header[:, IS_DENSE] = (_are_dense(magnitudes, scales) | (scales == 0)).all(1, keepdims=True)
        header[:, COLUMN_SUMS] = sum(
            sign
            * np.einsum("psc,psc->pc", panels[:, first::SEGMENT], panels[:, first + 1 :: SEGMENT], dtype=np.float64)
            for first, sign in PAIRS.items()
        )


def _are_dense(magnitudes: Array, scales: Array) -> Array:
    verdicts = [
        np.einsum("ptc->pc", (magnitudes < share * scales[:, None]).view(np.uint8), dtype=np.uint16) <= most
        for share, most in pairs.most_small(magnitudes.shape[1]).items()
    ]
    return np.all(verdicts, 0)


def _power_of_two(magnitude: Array) -> Array:
    return np.where(magnitude > 0, np.exp2(np.round(np.log2(np.maximum(magnitude, 1 / _RANGE)))), 0)


def _reciprocal(scales: Array) -> Array:
    return np.where(scales > 0, 1 / scales, 0)
