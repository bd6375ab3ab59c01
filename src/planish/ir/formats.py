"""How the weights of a product are held in memory."""

from dataclasses import dataclass

from planish.base.dtypes import Array, DType


@dataclass(frozen=True)
class WeightFormat:
    """Each weight is one element of the type `stored`. A kernel converts it as it loads it."""

    stored: DType

    def pack(self, weights: Array) -> Array:
        return weights.astype(self.stored.numpy, copy=False)
