"""How the weights of a product are held in memory. A new format is a value here, and no schedule changes."""

from dataclasses import dataclass, field

import numpy as np

from planish.base.dtypes import BF16, F32, I32, Array, DType
from planish.ir import scalars
from planish.ir.scalars import Scalar
from planish.symbolic import Size

_WORD_BITS = 32
_PEAK_OFFSETS = (0, -0.5, 0.5, 1)  # from the lowest level


@dataclass(frozen=True)
class WeightFormat:
    """Each weight is one element of the type `stored`. A kernel converts it as it loads it."""

    stored: DType

    def pack(self, weights: Array) -> Array:
        return weights.astype(self.stored.numpy, copy=False)


@dataclass(frozen=True)
class BlockScaled(WeightFormat):
    """Each weight is a code of `bits` bits, and stands for (level - zero) * scale.

    A row's codes are packed into 32-bit words, the lowest bits first. Each `block` of them has a scale, and may have
    a zero point of its own. A code's level is the code itself, unless the format lists `levels`.
    """

    stored: DType = field(default=I32, init=False, repr=False)
    bits: int
    block: int
    zero: int = 0
    """For the blocks of a matrix that has no zero points."""
    levels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        assert self.bits in (2, 4, 8), f"a code has 2, 4 or 8 bits, not {self.bits}"
        assert self.block % 16 == 0, f"a block has a multiple of 16 codes, not {self.block}"
        assert len(self.levels) in (0, 1 << self.bits), f"`levels` must have one entry for each {self.bits}-bit code"

    def __str__(self) -> str:
        return f"{self.bits} bits in blocks of {self.block}"

    @property
    def codes_per_word(self) -> int:
        return _WORD_BITS // self.bits

    @property
    def largest_code(self) -> int:
        return (1 << self.bits) - 1

    def pack(self, weights: Array) -> Array:
        """The words for rows of codes. A last block that is short is filled up."""
        padding = [(0, 0)] * (weights.ndim - 1) + [(0, -weights.shape[-1] % self.block)]
        codes = np.pad(weights.astype(np.uint8, copy=False), padding)
        per_byte = 8 // self.bits
        packed = np.ascontiguousarray(codes[..., ::per_byte])
        for position in range(1, per_byte):
            packed |= codes[..., position::per_byte] << position * self.bits
        return packed.view("<i4")

    def unpack(self, words: Array) -> Array:
        """The codes in rows of words."""
        shifts = np.arange(0, 8, self.bits, dtype=np.uint8)
        codes = np.ascontiguousarray(words).view(np.uint8)[..., None] >> shifts & np.uint8(self.largest_code)
        return codes.reshape(*words.shape[:-1], words.shape[-1] * self.codes_per_word)

    def decode(self, words: Array, scales: Array, zeros: Array | None = None) -> Array:
        """The weights in f32, in whole blocks."""
        codes = self.unpack(words).reshape(*scales.shape, self.block)
        levels = np.array(self.levels, np.float32)[codes] if self.levels else codes.astype(np.float32)
        levels -= self.zero if zeros is None else zeros.astype(np.float32)[..., None]
        levels *= scales.astype(np.float32)[..., None]
        return levels.reshape(*scales.shape[:-1], scales.shape[-1] * self.block)

    def encode(self, weights: Array) -> tuple[Array, Array]:
        """The words and the scales that come near to rows of finite weights. The levels must be evenly spaced.

        The scales are f32 that bf16 holds exactly, so a target may store them in 16 bits.
        """
        assert not self.levels
        padded = np.pad(weights.astype(np.float32, copy=False), [(0, 0), (0, -weights.shape[1] % self.block)])
        blocks = np.ascontiguousarray(padded.reshape(-1, self.block).T)  # one in each column, which NumPy sums faster
        lowest = blocks.min(0)
        highest = blocks.max(0)
        # There is one more level below zero than above. So the peak goes there, if need be by a negative scale.
        peaks = np.where(highest > -lowest, highest, lowest)
        steps = self._best_steps(_divided(blocks, peaks)) if self.bits < 8 else np.float32(-1 / (self.zero - 1))
        scales = (peaks * steps).astype(BF16.numpy).astype(np.float32)
        codes = (self._nearest_levels(_divided(blocks, scales)) + self.zero).astype(np.uint8)
        return self.pack(codes.T.reshape(padded.shape)), scales.reshape(len(weights), -1)

    def _nearest_levels(self, wanted: Array) -> Array:
        """It overwrites `wanted`."""
        return np.clip(np.rint(wanted, out=wanted), -self.zero, self.largest_code - self.zero, out=wanted)

    def _best_steps(self, blocks: Array) -> Array:
        """For columns whose peak is 1: tries a few levels for the peak, and fits a step to each by least squares."""
        best_steps = np.zeros(blocks.shape[1], np.float32)
        best_gains = np.zeros_like(best_steps)
        for offset in _PEAK_OFFSETS:
            levels = self._nearest_levels(blocks * np.float32(offset - self.zero))
            agreement = np.einsum("ij,ij->j", blocks, levels)
            steps = _divided(agreement, np.einsum("ij,ij->j", levels, levels))
            gains = steps * agreement  # by so much the squared error lies below that of all zeros
            best_steps = np.where(gains > best_gains, steps, best_steps)
            best_gains = np.maximum(gains, best_gains)
        return best_steps

    def level(self, word: Scalar, position: Size) -> Scalar:
        """The level of the code at this position of a word, in f32, less `zero`."""
        shift = scalars.cast(scalars.index_value(position * self.bits), I32)
        shifted = word if position == 0 else scalars.apply("shr", word, shift)
        if self.levels:
            return _looked_up(shifted, [scalars.literal(level - self.zero, F32) for level in self.levels])
        code = scalars.apply("and", shifted, scalars.literal(self.largest_code, I32))
        return scalars.cast(scalars.apply("sub", code, scalars.literal(self.zero, I32)), F32)


def _divided(x: Array, divisors: Array) -> Array:
    """Gives 0 where a divisor is 0."""
    return x / np.where(divisors == 0, np.float32(np.inf), divisors)


def _looked_up(code: Scalar, table: list[Scalar]) -> Scalar:
    """By one choice for each of the code's low bits, which vectors do without touching memory."""
    bit = 1
    while len(table) > 1:
        is_set = scalars.apply("ne", scalars.apply("and", code, scalars.literal(bit, I32)), scalars.literal(0, I32))
        table = [scalars.apply("select", is_set, odd, even) for even, odd in zip(table[::2], table[1::2])]
        bit *= 2
    return table[0]
