"""Keras 3 models and their files, and TensorFlow's SavedModels. Keras itself is imported only when it is needed."""

import os
from pathlib import Path
from typing import Any

from planish.base.extras import import_optional
from planish.frontends.request import Frontend


def frontend(model: Any, inputs: Any) -> Frontend:
    """A graph of Keras's own layers is read directly. Any other model is traced by its backend."""
    from planish.frontends.keras.graphs import LayerGraph
    from planish.frontends.keras.registry import NotDirectError
    from planish.frontends.keras.traced import traced

    try:
        return LayerGraph(model)
    except NotDirectError as reason:
        return traced(model, inputs, str(reason))


def file_frontend(path: Path, name: str, inputs: Any) -> Frontend:
    """Of a .keras file, an .h5 file or a SavedModel's folder."""
    if os.path.isfile(path / "saved_model.pb"):
        found = import_optional("planish.frontends.keras.saved_model").saved_model(path, name)
        found.files = [*path.glob("*.pb"), *path.glob("variables/*")]
        return found
    from planish.frontends.keras.files import load

    found = frontend(load(path, name), inputs)
    found.name = name
    found.files = [path.absolute()]
    return found
