"""TFLite files, as graphs. Each module under `converters` registers the operators of one subject."""

from planish.frontends.tflite.importer import TfliteModel

__all__ = ["TfliteModel"]
