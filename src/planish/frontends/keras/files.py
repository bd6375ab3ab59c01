"""Loads .keras and .h5 files, without running any code that they bring."""

import json
import os
import sys
import zipfile
import zlib
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from planish.base.errors import ModelError, UnsupportedError
from planish.base.extras import import_optional

_BACKENDS = ("tensorflow", "torch", "jax")
_BRING_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")


def load(path: Path, name: str) -> Any:
    """The file's description is checked here too, since a program may have turned Keras's safe mode off."""
    keras = _keras()
    for kind in _class_names(_description(path, name)):
        if kind in _BRING_CODE:
            raise UnsupportedError(
                f"{name}: it has a {kind.strip('_')} layer, whose code Planish will not run: "
                "if you trust the file, load it with Keras and pass the model"
            )
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # its errors have no common base
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        raise ModelError(f"{name}: Keras cannot load it: {str(cause).strip().splitlines()[0][:300]}") from error


def _keras() -> Any:
    """Keras starts with TensorFlow unless told otherwise, and fails if that is missing."""
    installed = [backend for backend in _BACKENDS if find_spec(backend)]
    if "keras" in sys.modules or "KERAS_BACKEND" in os.environ or _configured_backend() in installed:
        return import_optional("keras")
    os.environ["KERAS_BACKEND"] = installed[0] if installed else "torch"
    try:
        return import_optional("keras")
    finally:
        del os.environ["KERAS_BACKEND"]


def _configured_backend() -> str:
    settings = Path(os.environ.get("KERAS_HOME") or Path.home() / ".keras") / "keras.json"
    try:
        return json.loads(settings.read_bytes()).get("backend", _BACKENDS[0])
    except (OSError, ValueError):
        return _BACKENDS[0]


def _description(path: Path, name: str) -> Any:
    try:
        if zipfile.is_zipfile(path) and path.suffix.lower() == ".keras":
            with zipfile.ZipFile(path) as archive:
                return json.loads(archive.read("config.json"))
        with import_optional("h5py").File(path, "r") as file:
            return json.loads(file.attrs["model_config"])
    except FileNotFoundError:
        raise ModelError(f"{name}: cannot be read: No such file or directory") from None
    except KeyError:
        raise ModelError(f"{name}: it holds no model, but perhaps only weights") from None
    except (OSError, ValueError, TypeError, RecursionError, zipfile.BadZipFile, zlib.error):
        raise ModelError(f"{name}: it is damaged, or not a Keras file") from None


def _class_names(description: Any) -> list[str]:
    """Without their modules: Keras also finds a class that is named as "layers.Lambda"."""
    found = []
    pending = [description]
    for part in pending:
        if isinstance(part, dict):
            found.append(str(part.get("class_name")).rpartition(".")[2])
            pending += part.values()
        elif isinstance(part, list):
            pending += part
    return found
