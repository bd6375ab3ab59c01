"""Imports that need one of the package's extras."""

from importlib import import_module
from typing import Any

from planish.base.errors import PlanishError

_EXTRA_OF = {
    "cuda": "cuda",
    "flatbuffers": "tflite",
    "h5py": "keras",
    "keras": "keras",
    "onnxruntime": "onnxruntime",
    "pysat": "cgra",
    "scipy": "sparse",
    "tensorflow": "tensorflow",
    "tflite": "tflite",
    "torch": "torch",
    "wgpu": "webgpu",
    "xdsl": "mlir",
    "yaml": "cgra",
}


class MissingExtraError(PlanishError, ImportError):
    """An optional dependency is not installed."""


def import_optional(name: str) -> Any:
    """Imports a module. If it is, or needs, a missing optional dependency, the error names the extra."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _EXTRA_OF:
            raise
        extra = _EXTRA_OF[package]
        raise MissingExtraError(f"{package} is not installed: pip install 'planish[{extra}]'") from None
