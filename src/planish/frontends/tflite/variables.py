"""The variables of a model. Those that a call changes become an input and an output, which `Program` carries over."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from planish import operators as ops
from planish.base.dtypes import Array
from planish.base.errors import UnsupportedError
from planish.frontends.tflite.structure import Tensor
from planish.ir.graph import Value


class Variables:
    """Their values at this point of the graph being built.

    `state` has the input for each that is known to change. If `changed` turns out to name others, the graph is wrong,
    and must be built again with those.
    """

    def __init__(self, state: dict[str, Value]) -> None:
        self.values = dict(state)
        self.initial: dict[str, Array] = {}
        self.changed: dict[str, None] = {}
        self._is_initialising = False

    @contextmanager
    def initialising(self) -> Iterator[None]:
        """What is written in here is what a variable holds before the first call."""
        outer = self._is_initialising
        self._is_initialising = True
        yield
        self._is_initialising = outer

    def _start(self, name: str, like: Tensor) -> Array:
        """Unless the model says otherwise, a variable starts at zero."""
        if name not in self.initial:
            zero = np.array(like.zero if like.is_quantised else 0, like.dtype.numpy)
            self.initial[name] = np.broadcast_to(zero, like.shape)
        return self.initial[name]

    def read(self, name: str, like: Tensor) -> Value:
        start = self._start(name, like)
        if name in self.values and not self._is_initialising:
            return self.values[name]
        return ops.constant(start) if any(start.strides) else ops.broadcast_to(_element(start), start.shape)

    def write(self, name: str, value: Value, like: Tensor) -> None:
        if self._is_initialising:
            self.initial[name] = _contents(name, value)
            return
        start = self._start(name, like)
        self.changed[name] = None
        if value.dtype.numpy != start.dtype:
            raise UnsupportedError(f"the variable '{name}' changes its type")
        if name in self.values:
            self.values[name] = ops.match_shape(
                value, start.shape, f"the new value of the variable '{ops.escaped(name)}'"
            )

    def carried(self) -> list[Value]:
        """What a branch or a loop must pass on."""
        return list(self.values.values())

    def carry(self, values: Sequence[Value]) -> None:
        self.values = dict(zip(self.values, values))


def _element(repeated: Array) -> Value:
    return ops.constant(np.resize(repeated.flat[:1], ()))


def _contents(name: str, value: Value) -> Array:
    if value.operands("broadcast") and value.source.constant is not None:
        return np.broadcast_to(value.source.constant, [ops.static_size(n, "a variable's shape") for n in value.shape])
    if value.constant is None:
        raise UnsupportedError(f"the first value of the variable '{name}' is not a constant")
    return value.constant
