"""An `onnxruntime` package for a machine that has none: the names that libraries use, and nothing that computes."""

import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from planish.session import errors, options
from planish.session.describing import ModelMetadata, NodeArg
from planish.session.providers import CPU, TARGETS

VERSION = "1.23.0"  # libraries gate features on it
_WITHOUT_EFFECT = (
    "disable_telemetry_events",
    "enable_telemetry_events",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
)


def add_package() -> None:
    """Makes `import onnxruntime` work. Its sessions, values and bindings are still to be filled in."""
    shared: dict[str, Any] = dict.fromkeys(_WITHOUT_EFFECT, _do_nothing) | {
        "ExecutionMode": options.ExecutionMode,
        "ExecutionOrder": options.ExecutionOrder,
        "GraphOptimizationLevel": options.GraphOptimizationLevel,
        "ModelMetadata": ModelMetadata,
        "NodeArg": NodeArg,
        "RunOptions": options.RunOptions,
        "SessionOptions": options.SessionOptions,
        "get_all_providers": lambda: list(TARGETS),
        "get_available_providers": lambda: [CPU],  # a library that sees a GPU binds its memory, which we cannot read
        "get_build_info": lambda: "Planish",
        "get_device": lambda: "CPU",
        "get_version_string": lambda: VERSION,
    }
    state = "onnxruntime.capi.onnxruntime_pybind11_state"
    exceptions = {name: type(name, (Exception,), {"__module__": state}) for name in errors.NAMES}
    _add_module("onnxruntime", shared | {"__version__": VERSION, "__path__": []})
    _add_module("onnxruntime.capi", {"__path__": []})
    _add_module(state, shared | exceptions)
    _add_module("onnxruntime.capi._pybind_state", shared | exceptions)
    _add_module("onnxruntime.capi.onnxruntime_inference_collection", {})
    sys.meta_path.append(_Finder())


def _do_nothing(*arguments: Any, **keywords: Any) -> None:
    pass


def _add_module(name: str, contents: dict[str, Any]) -> None:
    module = ModuleType(name)
    module.__spec__ = ModuleSpec(name, None, is_package="__path__" in contents)  # for importlib.util.find_spec
    vars(module).update(contents)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


class _Distribution(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(path)


class _Finder(metadata.DistributionFinder):
    """Answers `importlib.metadata.version`, which is how Hugging Face's libraries look for onnxruntime."""

    def find_spec(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        if getattr(context, "name", None) == "onnxruntime":
            yield _Distribution()
