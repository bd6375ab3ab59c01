"""Finds the front end for whatever was passed as a model. Each is imported only when it is needed."""

import os
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from planish.base.errors import InputError, suggestion
from planish.base.extras import import_optional
from planish.base.snapshots import Snapshots
from planish.frontends import hub
from planish.frontends.contents import LANGUAGES, Contents, binary_language
from planish.frontends.request import Frontend

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")


@dataclass(frozen=True)
class Source:
    """A model's text, in "powershell" or "mlir". `name` stands for its file in errors and reports."""

    text: str
    language: str
    name: str = "<source>"

    def __post_init__(self) -> None:
        if self.language not in LANGUAGES.values():
            known = suggestion(str(self.language), LANGUAGES.values())
            raise InputError(f"there is no source language '{self.language}'{known}")
        if not isinstance(self.text, str | bytes):
            raise InputError(f"a source is text, not a {type(self.text).__name__}")


def frontend_for(model: Any, inputs: Any = None) -> Frontend:
    """`inputs` is the argument of `compile`, which gives a Python or PyTorch model its examples."""
    opened = open_model(model, inputs)
    return opened.frontend() if isinstance(opened, Contents) else opened


def open_model(model: Any, inputs: Any = None, *, copies_all: bool = False) -> Contents | Frontend:
    """The model's bytes if it has any, since its compilation may be in the cache. Otherwise its front end.

    `copies_all` reads even large files into memory.
    """
    if isinstance(model, Frontend):
        return model
    if isinstance(model, Source):
        is_text = isinstance(model.text, str)
        data = model.text.encode(errors="surrogatepass") if is_text else model.text
        return Contents(model.language, model.name, _array(data), is_text)
    if isinstance(model, str | os.PathLike):
        path = hub.local_path(model)
        if path.suffix.lower() in _KERAS_SUFFIXES or os.path.isfile(path / "saved_model.pb"):
            return import_optional("planish.frontends.keras").file_frontend(path, os.fspath(model), inputs)
        return Contents.of_file(path, os.fspath(model), Snapshots(copies_all=copies_all))
    if isinstance(model, bytes | bytearray | memoryview):
        data = _array(model)
        return Contents(binary_language(data), "the model", data)
    if _is_instance(model, "onnx", "ModelProto"):
        return _open_proto(model)
    if _is_instance(model, "keras", "Model"):  # which may be a PyTorch module too
        return _frontend("keras", model, inputs)
    if _is_instance(model, "torch.nn", "Module") or _is_instance(model, "torch.export", "ExportedProgram"):
        return _frontend("torch", model, inputs)
    if _is_instance(model, "xdsl.ir", "Operation"):
        return _frontend("mlir", model, "<module>")
    if callable(model):
        return _frontend("trace", model, inputs)
    raise InputError(
        f"cannot compile a {type(model).__name__}: pass a path, an hf:// name, an ONNX model or its bytes, "
        "a PyTorch module, a Keras model, a Python function or a planish.Source"
    )


def _open_proto(model: Any) -> Contents | Frontend:
    from google.protobuf.message import EncodeError

    name = str(model.graph.name or "the model")  # it is bytes if it is not UTF-8
    try:
        return Contents("onnx", name, _array(model.SerializeToString()))
    except (EncodeError, ValueError):  # protobuf writes no more than 2 GiB
        from planish.frontends.onnx import OnnxModel, reading

        return OnnxModel(reading.ModelFile(name, model))


def _array(data: Any) -> Any:
    return np.frombuffer(bytes(data), np.uint8)


def _is_instance(model: object, module: str, name: str) -> bool:
    """Without importing the module: if nobody has, the model is none of its classes."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


def _frontend(language: str, *arguments: Any) -> Frontend:
    return import_optional(f"planish.frontends.{language}").frontend(*arguments)
