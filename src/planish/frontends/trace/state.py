"""Finds where a function keeps traced values between calls, which a program that was traced once would not do."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from planish.frontends.trace.tracer import Tracer

_DEEPEST = 8
_Container = dict[Any, Any] | list[Any] | deque[Any] | CellType


class OuterVariables:
    """What a function can reach through its object, closure, globals and static arguments, before it is traced."""

    def __init__(self, function: Callable[..., Any], static: Iterable[Any]) -> None:
        self._before: list[tuple[str, _Container, dict[Any, Any]]] = []
        """Each container, with the name of its variable and its items."""
        self._modules: set[int] = set()
        seen: set[int] = set()
        level = [("", x) for x in (function, *static)]
        for _ in range(_DEEPEST):
            fresh = {id(x): (name, x) for name, x in level if type(x) not in (int, float, str) and id(x) not in seen}
            seen |= fresh.keys()
            level = [inner for name, x in fresh.values() for inner in self._visit(name, x)]

    def _visit(self, name: str, x: Any) -> Iterator[tuple[str, Any]]:
        """Notes what x holds, and gives that with the names of its variables."""
        if isinstance(x, MethodType):
            yield from ((name, x.__self__), (name, x.__func__))
        elif type(x).__module__.startswith("planish."):
            # Of our own objects, only a jitted function leads to the user's.
            yield name, getattr(x, "__wrapped__", None)
        elif isinstance(x, FunctionType):
            if not str(x.__module__).startswith("planish."):
                if id(x.__globals__) not in self._modules:
                    self._modules.add(id(x.__globals__))
                    self._before.append((name, x.__globals__, _items(x.__globals__)))
                yield from ((used, x.__globals__[used]) for used in x.__code__.co_names if used in x.__globals__)
            yield from zip(x.__code__.co_freevars, x.__closure__ or ())
        elif isinstance(x, tuple):
            yield from ((name, item) for item in x)
        elif isinstance(x, dict | list | deque | CellType):
            items = _items(x)
            self._before.append((name, x, items))
            yield from ((key if isinstance(key, str) else name, item) for key, item in items.items())
        elif not isinstance(x, ModuleType | type) and type(x).__dictoffset__:
            yield name, vars(x)

    def holding_traced_values(self) -> list[str]:
        """The names of the variables that have been given one."""
        return [
            key if isinstance(key, str) else name
            for name, container, before in self._before
            for key in _traced_keys(container, before)
        ]

    def restore(self) -> None:
        for _, container, before in self._before:
            if not _traced_keys(container, before):
                continue
            if isinstance(container, CellType):
                container.cell_contents = before.get(0)
            elif isinstance(container, dict):
                for key in set(_traced_keys(container, before)) - before.keys():
                    del container[key]
                container.update(before)
            else:
                container.clear()
                container.extend(before.values())


def _items(container: _Container) -> dict[Any, Any]:
    if not isinstance(container, CellType):
        return dict(container) if isinstance(container, dict) else dict(enumerate(container))
    try:
        return {0: container.cell_contents}
    except ValueError:  # it is not assigned yet
        return {}


def _traced_keys(container: _Container, before: dict[Any, Any]) -> list[Any]:
    return [key for key, item in _items(container).items() if item is not before.get(key) and _is_traced(item)]


def _is_traced(x: Any, depth: int = _DEEPEST) -> bool:
    if depth and isinstance(x, dict | list | tuple):
        return any(_is_traced(item, depth - 1) for item in (x.values() if isinstance(x, dict) else x))
    return type(x) is Tracer
