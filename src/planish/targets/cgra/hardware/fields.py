"""Checked reading of the JSON and YAML data that kernels and configurations come from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from planish.base.errors import InputError


class ConfigurationError(InputError):
    """A placed kernel or a configuration breaks a rule of the machine."""


def field(data: Any, key: str, kind: type, default: Any = None) -> Any:
    """An entry of data from outside, which must be of this kind; without a default, it must be there."""
    if not isinstance(data, Mapping):
        raise ConfigurationError(f"expected an object with the key '{key}', not {type(data).__name__}")
    found = data.get(key, default)
    found = list(found) if isinstance(found, tuple) else found
    if type(found) is not kind:
        raise ConfigurationError(f"'{key}' is missing" if found is None else f"'{key}' must be of type {kind.__name__}")
    return found


def numbers(data: Any, key: str, default: Any = None) -> tuple[int, ...]:
    found = field(data, key, list, default)
    if not all(type(n) is int for n in found):
        raise ConfigurationError(f"'{key}' must be a list of whole numbers")
    return tuple(found)
