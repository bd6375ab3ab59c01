"""Walks over graphs and expressions."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Part = TypeVar("_Part", bound=Hashable)


def operands_first(roots: Iterable[_Part], operands: Callable[[_Part], Iterable[_Part]]) -> list[_Part]:
    """Each distinct part of an acyclic graph, after its operands. It does not recurse, so any depth will do."""
    order: dict[_Part, None] = {}
    path: list[_Part] = []
    pending = [iter(roots)]
    while pending:
        for part in pending[-1]:
            if part not in order:
                path.append(part)
                pending.append(iter(operands(part)))
                break
        else:
            pending.pop()
            if path:
                order[path.pop()] = None
    return list(order)
