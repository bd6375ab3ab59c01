"""Converters from ATen ops to the op table, by subject. Importing this registers them."""

from planish.frontends.torch.aten import (
    complexes,
    creation,
    indexing,
    layers,
    matrices,
    pointwise,
    recurrent,
    reductions,
    shapes,
    spatial,
    special,
    spectra,
    statistics,
    strided,
)

__all__ = [
    "complexes",
    "creation",
    "indexing",
    "layers",
    "matrices",
    "pointwise",
    "recurrent",
    "reductions",
    "shapes",
    "spatial",
    "special",
    "spectra",
    "statistics",
    "strided",
]
