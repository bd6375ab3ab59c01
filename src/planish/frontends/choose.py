"""Finds the front end for whatever was passed as a model. Each is imported only when it is needed."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planish.base.errors import InputError, ModelError, suggestion
from planish.base.extras import import_optional
from planish.frontends import hub
from planish.frontends.request import Frontend

_LANGUAGES = {".ps1": "powershell", ".mlir": "mlir"}


@dataclass(frozen=True)
class Source:
    """A model's text, in "powershell" or "mlir". `name` stands for its file in errors and reports."""

    text: str
    language: str
    name: str = "<source>"

    def __post_init__(self) -> None:
        if self.language not in _LANGUAGES.values():
            known = suggestion(str(self.language), _LANGUAGES.values())
            raise InputError(f"there is no source language '{self.language}'{known}")


def frontend_for(model: Any, inputs: Any = None) -> Frontend:
    """`inputs` is the argument of `compile`, which gives a Python or PyTorch model its examples."""
    if isinstance(model, Frontend):
        return model
    if isinstance(model, Source):
        return _frontend(model.language, model.text, model.name)
    if isinstance(model, str | os.PathLike):
        return _for_file(hub.local_path(model), os.fspath(model))
    if isinstance(model, bytes | bytearray | memoryview):
        from planish.frontends.onnx import OnnxModel, reading

        return OnnxModel(reading.from_bytes(model))
    if _is_instance(model, "onnx", "ModelProto"):
        from planish.frontends.onnx import OnnxModel, reading

        return OnnxModel(reading.ModelFile(model.graph.name or "the model", model))
    if _is_instance(model, "torch.nn", "Module") or _is_instance(model, "torch.export", "ExportedProgram"):
        return _frontend("torch", model, inputs)
    if _is_instance(model, "xdsl.ir", "Operation") or _is_instance(model, "planish.cgra", "TileArray"):
        return _frontend("mlir", model, "<module>")
    if callable(model):
        return _frontend("trace", model, inputs)
    raise InputError(
        f"cannot compile a {type(model).__name__}: pass a path, an hf:// name, an ONNX model or its bytes, "
        "a PyTorch module, a Python function or a planish.Source"
    )


def _is_instance(model: object, module: str, name: str) -> bool:
    """Without importing the module: if nobody has, the model is none of its classes."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


def _frontend(language: str, *arguments: Any) -> Frontend:
    return import_optional(f"planish.frontends.{language}").frontend(*arguments)


def _for_file(path: Path, name: str) -> Frontend:
    if language := _LANGUAGES.get(path.suffix.lower()):
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ModelError(f"{name}: cannot be read: {error.strerror}") from None
        return _frontend(language, data, name)
    from planish.frontends.onnx import OnnxModel, reading

    return OnnxModel(reading.read_path(path, name))
