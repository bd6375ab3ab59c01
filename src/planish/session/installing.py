"""`planish.install`."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

from planish.session import absent, recording, standing_in
from planish.session.standing_in import installation

_COLLECTION = "onnxruntime.capi.onnxruntime_inference_collection"


def install(*, fallback: bool = True) -> None:
    """From here on, this process's `onnxruntime` makes Planish sessions, whether or not it is installed or imported.

    A model that Planish refuses goes whole to the real onnxruntime, with one warning. `fallback=False` raises instead.
    """
    installation.fallback = fallback
    if installation.exceptions is not None:
        return
    ours = {name: getattr(standing_in, name) for name in ("InferenceSession", "IOBinding", "OrtValue")}
    if find_spec("onnxruntime") is None:
        absent.add_package()
        for module in ("onnxruntime", _COLLECTION):
            vars(sys.modules[module]).update(ours)
    else:
        _take_over(ours)
    installation.exceptions = import_module("onnxruntime.capi.onnxruntime_pybind11_state")


def _take_over(ours: dict[str, Any]) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    real = SimpleNamespace(**vars(import_module("onnxruntime")))
    real.recording_options = recording.session_options(real.SessionOptions, real.OrtValue)
    installation.real = real
    ours = ours | {"SessionOptions": real.recording_options, "RunOptions": recording.run_options(real.RunOptions)}
    replacements = {id(getattr(real, name)): replacement for name, replacement in ours.items()}
    # Any module may have said `from onnxruntime import InferenceSession` already.
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # a lazy module is not to load because of this
            for name, value in list(names.items()):
                if id(value) in replacements and _is_replaced(names.get("__name__", ""), name):
                    names[name] = replacements[id(value)]


def _is_replaced(module: str, name: str) -> bool:
    """onnxruntime's own sessions go on making its own values and bindings, by these names."""
    return not module.startswith("onnxruntime.capi") or (module, name) == (_COLLECTION, "InferenceSession")
