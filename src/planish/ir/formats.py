"""How the weights of a product are held in memory. A new format is a value here, and no schedule changes."""

from dataclasses import dataclass, field

import numpy as np

from planish.base.dtypes import BF16, F32, I32, Array, DType
from planish.ir import scalars
from planish.ir.scalars import Scalar
from planish.symbolic import Size

_WORD_BITS = 32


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
        assert self.bits in (2, 4, 8) and self.block % 16 == 0 and len(self.levels) in (0, 1 << self.bits)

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
        """The words and the scales that come near to rows of finite weights."""
        padded = np.pad(weights.astype(np.float32), [(0, 0), (0, -weights.shape[1] % self.block)])
        blocks = padded.reshape(len(weights), -1, self.block)
        levels = np.array(self.levels or range(self.largest_code + 1), np.float32) - self.zero
        # The weight of the greatest magnitude takes the level of the greatest magnitude, whatever their signs.
        peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)
        scales = (peaks / levels[np.abs(levels).argmax()]).astype(BF16.numpy).astype(np.float32)
        wanted = np.divide(blocks, scales, out=np.zeros_like(blocks), where=scales != 0)
        if self.levels:
            order = levels.argsort()
            midpoints = (levels[order][1:] + levels[order][:-1]) / 2
            codes = order[np.searchsorted(midpoints, wanted)]
        else:
            codes = np.clip(np.rint(wanted) + self.zero, 0, self.largest_code)
        return self.pack(codes.reshape(padded.shape)), scales[..., 0]

    def level(self, word: Scalar, position: Size) -> Scalar:
        """The level of the code at this position of a word, in f32, less `zero`."""
        shift = scalars.cast(scalars.index_value(position * self.bits), I32)
        shifted = word if position == 0 else scalars.apply("shr", word, shift)
        if self.levels:
            return _looked_up(shifted, [scalars.literal(level - self.zero, F32) for level in self.levels])
        code = scalars.apply("and", shifted, scalars.literal(self.largest_code, I32))
        return scalars.cast(scalars.apply("sub", code, scalars.literal(self.zero, I32)), F32)


def _looked_up(code: Scalar, table: list[Scalar]) -> Scalar:
    """By one choice for each of the code's low bits, which vectors do without touching memory."""
    bit = 1
    while len(table) > 1:
        is_set = scalars.apply("ne", scalars.apply("and", code, scalars.literal(bit, I32)), scalars.literal(0, I32))
        table = [scalars.apply("select", is_set, odd, even) for even, odd in zip(table[::2], table[1::2])]
        bit *= 2
    return table[0]
