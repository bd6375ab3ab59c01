"""Importing this package fills the table of operators."""

from planish.frontends.tflite.converters import arithmetic, layers, pooling, shapes, softmax

__all__ = ["arithmetic", "layers", "pooling", "shapes", "softmax"]
