"""Finds the front end for whatever was passed as a model. Each is imported only when it is needed."""

import os
import sys
from pathlib import Path
from typing import Any

from planish.base.errors import InputError
from planish.frontends import hub
from planish.frontends.request import Frontend


def frontend_for(model: Any) -> Frontend:
    if isinstance(model, Frontend):
        return model
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        return _for_file(hub.download(name) if name.startswith(hub.PREFIX) else Path(name), name)
    if isinstance(model, bytes | bytearray | memoryview):
        from planish.frontends.onnx import OnnxModel, reading

        return OnnxModel(reading.from_bytes(model))
    if "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto):
        from planish.frontends.onnx import OnnxModel, reading

        return OnnxModel(reading.ModelFile(model.graph.name or "the model", model))
    raise InputError(
        f"cannot compile a {type(model).__name__}: pass a path, an hf:// name, or an ONNX model or its bytes"
    )


def _for_file(path: Path, name: str) -> Frontend:
    from planish.frontends.onnx import OnnxModel, reading

    return OnnxModel(reading.read_path(path, name))
