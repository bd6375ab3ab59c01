"""Importing this package fills the table of operators."""

from planish.frontends.tflite.converters import (
    activations,
    arithmetic,
    control,
    indexing,
    layers,
    lists,
    pooling,
    recurrent,
    reductions,
    resizing,
    shapes,
)

__all__ = [
    "activations",
    "arithmetic",
    "control",
    "indexing",
    "layers",
    "lists",
    "pooling",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
]
