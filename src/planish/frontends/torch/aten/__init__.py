"""Converters from ATen ops to the op table, by subject. Importing this registers them."""

from planish.frontends.torch.aten import (
    creation,
    indexing,
    layers,
    pointwise,
    recurrent,
    reductions,
    shapes,
    spatial,
    spectra,
    strided,
)

__all__ = [
    "creation",
    "indexing",
    "layers",
    "pointwise",
    "recurrent",
    "reductions",
    "shapes",
    "spatial",
    "spectra",
    "strided",
]
