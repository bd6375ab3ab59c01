"""Arrays, hashtables and objects. As in PowerShell, a variable holds a reference to one, so a change is seen by all."""

from collections.abc import Iterable
from typing import Any

from planish.frontends.powershell.constants import NotConstantError, TypedArray, bounded, convert, number, whole
from planish.frontends.powershell.dag import spell


class MissingError(NotConstantError):
    """Where PowerShell would give $null. Only `??` takes it so, since it is mostly a slip."""


class _View(list[Any]):
    """The keys or the values of a table, which only the table changes."""


class Table(dict[str | int, Any]):
    """A `hashtable`, an `ordered` one, or a `pscustomobject`. Its keys are in lower case."""

    def __init__(self, kind: str = "hashtable") -> None:
        self.kind = kind
        self.positions: dict[str | int, int] = {}
        self.spellings = _View()
        self.in_order = _View()
        """These two are its .Keys and .Values, which show later changes too."""

    def key(self, given: Any) -> str | int:
        if isinstance(given, str):
            return given.lower()
        if type(given) is not int or self.kind != "hashtable":
            raise NotConstantError(f"{spell(given)[:60]} cannot be a key here", 'use text, as in "layer$i"')
        return given

    def put(self, given: Any, value: Any) -> None:
        key = self.key(given)
        if key not in self:
            self.positions[key] = len(self)
            self.spellings.append(given)
            self.in_order.append(value)
        self[key] = value
        self.in_order[self.positions[key]] = value

    def entry(self, given: Any) -> Any:
        if self.key(given) not in self:
            owner = "object" if self.kind == "pscustomobject" else "hashtable"
            raise MissingError(f"the {owner} has no entry {spell(given)}", f"it has {', '.join(map(str, self))}")
        return self[self.key(given)]

    def as_kind(self, kind: str) -> "Table":
        found = Table(kind)
        for key, value in zip(self.spellings, self.values()):
            found.put(key, value)
        return found


def frozen(value: Any) -> Any:
    """The value as a command keeps it, which no later change reaches."""
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def items_of(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def collected(values: Iterable[Any]) -> Any:
    """As PowerShell collects output: nothing is $null, one item is itself, and several are an array."""
    found = list(values)
    if not found:
        return None
    return found[0] if len(found) == 1 else found


def item(container: Any, key: Any) -> Any:
    """container[key]. A single number counts as an array of one item."""
    if isinstance(key, list):
        return [item(container, one) for one in key]
    if isinstance(container, Table) and container.kind != "pscustomobject":
        return container.entry(key)
    items = container if isinstance(container, list) else [number(container)]
    return items[_position(items, key)]


def _position(items: list[Any], key: Any) -> int:
    if not -len(items) <= whole(key) < len(items):
        raise MissingError(f"index {key} is out of range", f"the array has {len(items)} items, counted from 0")
    return whole(key)


def member(container: Any, name: str) -> Any:
    wanted = name.lower()
    if isinstance(container, Table):
        if wanted in container or container.kind == "pscustomobject" or wanted not in ("count", "keys", "values"):
            return container.entry(name)
        if wanted == "count":
            return len(container)
        if container.kind != "ordered":
            raise NotConstantError(f"the .{name} of a hashtable have no fixed order", "make it [ordered]@{ ... }")
        return container.spellings if wanted == "keys" else container.in_order
    if wanted in ("count", "length") and isinstance(container, list | int | float):
        return len(container) if isinstance(container, list) else 1
    raise NotConstantError(f"{spell(container)[:60]} has no .{name}", "arrays have .Count; for a tensor use Shape")


def store(container: Any, key: Any, value: Any, *, is_member: bool) -> Any:
    """container[key] = value, or container.key = value. Gives the value as it is stored."""
    if isinstance(container, Table) and (is_member or container.kind != "pscustomobject"):
        if container.kind == "pscustomobject":
            container.entry(key)  # an object gets no new properties in this way
        container.put(key, value)
        if isinstance(value, list):
            bounded(value)  # it may now hold itself, through .Values
        return value
    if not isinstance(container, list) or isinstance(container, _View) or is_member:
        hint = "only arrays and hashtables can be changed; for a tensor use ScatterND, Where or Concat"
        raise NotConstantError(f"cannot assign to a part of {spell(container)[:60]}", hint)
    stored = convert(container.element_type, value) if isinstance(container, TypedArray) else value
    container[_position(container, key)] = stored
    if isinstance(stored, list):
        bounded(container)  # it may now hold itself
    return stored
