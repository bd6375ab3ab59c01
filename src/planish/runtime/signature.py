"""Checks what a call passes against what a program takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from planish.base.dtypes import Array
from planish.base.errors import InputError, suggestion
from planish.ir.checks import SizesDifferError
from planish.ir.declared import Declared

if TYPE_CHECKING:
    from planish.ir.graph import Graph

# Alignment is not asked for: x86-64 and AArch64 read any address, and a mapped safetensors file may have none.
_DENSE = 0x1


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, Declared]
    outputs: Mapping[str, Declared | None]

    @classmethod
    def of(cls, graph: "Graph") -> "Signature":
        outputs = {name: Declared.of(value.type) for name, value in zip(graph.output_names, graph.outputs)}
        return cls({value.name: Declared.of(value.type) for value in graph.inputs}, outputs)

    @cached_property
    def _dtypes(self) -> list[tuple[str, np.dtype[Any]]]:
        return [(name, type.dtype.numpy) for name, type in self.inputs.items()]

    @cached_property
    def _scalars(self) -> list[int]:
        return [position for position, type in enumerate(self.inputs.values()) if type.shape == ()]

    def arrays(self, feeds: Mapping[str, Any]) -> list[Array]:
        """The feeds in order: dense, and of the right element type. Most need no copy."""
        found = []
        try:
            for name, dtype in self._dtypes:
                array = feeds[name]
                is_ready = (
                    type(array) is np.ndarray
                    and (array.dtype is dtype or array.dtype == dtype)
                    and array.flags.num & _DENSE
                )
                found.append(array if is_ready else self._converted(name, array))
            for position in self._scalars:
                if found[position].shape == (1,):  # onnxruntime takes that for a scalar, so programs pass it
                    found[position] = found[position].reshape(())
            if len(feeds) == len(found):
                return found
        except (KeyError, TypeError, IndexError):
            if isinstance(feeds, Mapping) and feeds.keys() >= self.inputs.keys():
                raise
        raise self.wrong_names(feeds)

    def wrong_names(self, feeds: object) -> InputError:
        if not isinstance(feeds, Mapping):
            return InputError(f"the feeds must map the names of inputs to arrays, not be a {type(feeds).__name__}")
        for name in feeds:
            if name not in self.inputs:
                return InputError(f"there is no input '{name}'{suggestion(str(name), self.inputs)}")
        missing = [f"'{name}' ({type})" for name, type in self.inputs.items() if name not in feeds]
        noun = "inputs" if len(missing) > 1 else "input"
        return InputError(f"missing {noun}: {', '.join(missing)}")

    def _converted(self, name: str, given: Any) -> Array:
        """Arrays must have the right element type. Python numbers and lists take it, if they lose nothing by that."""
        wanted = self.inputs[name]
        try:
            array = np.asarray(given)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"the input '{name}' must be {wanted}, but is not an array: {error}") from None
        if (
            isinstance(given, list | tuple | int | float)
            and not isinstance(given, np.generic)
            and array.dtype.kind in "biuf"
        ):
            with np.errstate(all="ignore"):
                typed = array.astype(wanted.dtype.numpy)
            array = typed if wanted.dtype.is_float or np.array_equal(typed, array) else array
        if array.dtype != wanted.dtype.numpy and array.dtype.newbyteorder("=") != wanted.dtype.numpy:
            raise InputError(f"the input '{name}' must be {wanted}, but its elements are {array.dtype.name}")
        return np.require(array, wanted.dtype.numpy, ["C", "A", "E"])

    def bind(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """The value of each named size."""
        sizes: dict[str, int] = {}
        for (name, wanted), shape in zip(self.inputs.items(), shapes):
            expected = shape if wanted.shape is None else wanted.shape
            if len(expected) != len(shape):
                raise InputError(f"the input '{name}' must be {wanted}, but has rank {len(shape)}: {list(shape)}")
            for axis, (size, extent) in enumerate(zip(expected, shape)):
                needed = sizes.setdefault(size, extent) if isinstance(size, str) else size
                if needed is not None and needed != extent:
                    source = next(other for other, type in self.inputs.items() if size in (type.shape or ()))
                    why = f", as {size} is in '{source}'" if isinstance(size, str) else ""
                    problem = f"but is {list(shape)}: axis {axis} must be {needed}{why}"
                    message = f"the input '{name}' must be {wanted}, {problem}"
                    raise SizesDifferError(message, size) if isinstance(size, str) else InputError(message)
        return sizes
