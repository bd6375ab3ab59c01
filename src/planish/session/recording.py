"""Subclasses of onnxruntime's options, which remember what its own cannot be asked for afterwards.

One object then serves Planish, a session that falls back, and onnxruntime's tools.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from planish.session.values import OrtValue

_NOT_IMPLEMENTED = (
    "add_external_initializers_from_files_in_memory",
    "add_free_dimension_override_by_denotation",
    "add_provider",
    "add_provider_for_devices",
)


def theirs(item: Any, their_value: Any) -> Any:
    """The item with onnxruntime's values, of the class `their_value`, in place of ours. They share their memory."""
    if isinstance(item, OrtValue):
        item.data_ptr()  # makes it dense
        return their_value.ortvalue_from_numpy_with_onnx_type(item.numpy(), item.element_type())
    if isinstance(item, Mapping):
        return {name: theirs(value, their_value) for name, value in item.items()}
    if isinstance(item, list) and item and isinstance(item[0], OrtValue):
        return [theirs(value, their_value) for value in item]
    return item


def session_options(base: Any, their_value: Any) -> type:
    class SessionOptions(base):
        def __init__(self) -> None:
            super().__init__()
            self._sizes: dict[str, int] = {}
            self._initializers: dict[str, Any] = {}
            self._not_implemented: list[str] = []

        def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
            super().add_free_dimension_override_by_name(name, size)
            self._sizes[name] = size

        def add_initializer(self, name: str, value: Any) -> None:
            kept = theirs(value, their_value)
            super().add_initializer(name, kept)
            self._initializers[name] = kept

        def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
            kept = [theirs(value, their_value) for value in values]
            super().add_external_initializers(names, kept)
            self._initializers.update(zip(names, kept))

    def noted(name: str) -> Callable[..., Any]:
        def method(self: SessionOptions, *arguments: Any, **keywords: Any) -> Any:
            self._not_implemented.append(name)
            return getattr(base, name)(self, *arguments, **keywords)

        return method

    for name in _NOT_IMPLEMENTED:
        if hasattr(base, name):
            setattr(SessionOptions, name, noted(name))
    return SessionOptions


def run_options(base: Any) -> type:
    class RunOptions(base):
        _has_adapter = False

        def add_active_adapter(self, adapter: Any) -> None:
            super().add_active_adapter(adapter)
            self._has_adapter = True

    return RunOptions
