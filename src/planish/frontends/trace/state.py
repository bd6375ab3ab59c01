"""Catches a function that keeps state between calls, which a program that was traced once would drop."""

import inspect
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np

from planish.base.errors import ModelError
from planish.frontends.trace.recording import Trace
from planish.frontends.trace.tracer import Tracer


class OuterVariables:
    """The numbers and arrays in a function's object, closure and globals, as they are before it is traced."""

    def __init__(self, function: Callable[..., Any]) -> None:
        function = inspect.unwrap(function)
        owner = getattr(function, "__self__", function)
        code = getattr(function, "__code__", None)
        self._spaces: list[tuple[Any, str, Any]] = []
        attributes = getattr(owner, "__dict__", {})
        if isinstance(attributes, MutableMapping):
            self._spaces += [(attributes, name, value) for name, value in attributes.items()]
        self._cells = []
        if code is not None:
            module = function.__globals__
            self._spaces += [(module, name, module[name]) for name in code.co_names if name in module]
            self._cells = [
                (cell, name, _contents(cell)) for name, cell in zip(code.co_freevars, function.__closure__ or ())
            ]

    def check_unchanged(self, trace: Trace, function: str) -> None:
        """State is a variable that held a number, or an array that the function read, and now holds a tracer."""

        def is_state(old: Any, new: Any) -> bool:
            return isinstance(new, Tracer) and (isinstance(old, int | float | np.generic) or id(old) in trace.weights)

        changed = []
        for space, name, old in self._spaces:
            if is_state(old, space.get(name)):
                space[name] = old
                changed.append(name)
        for cell, name, old in self._cells:
            if is_state(old, _contents(cell)):
                cell.cell_contents = old
                changed.append(name)
        if changed:
            raise ModelError(
                f"{function} keeps state in '{changed[0]}', which later calls would not update: "
                "pass it as an argument, and return its new value or change it in place"
            )


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is not assigned yet
        return None
