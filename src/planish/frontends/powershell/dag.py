"""What a script computes, before anything is known of types."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from planish.frontends.powershell.script import Syntax

if TYPE_CHECKING:
    from planish.frontends.powershell.signatures import Command


@dataclass(frozen=True)
class Input:
    name: str

    def __str__(self) -> str:
        return f"${self.name}"


@dataclass(frozen=True)
class Result:
    """One result of the call of this number."""

    call: int
    position: int = 0

    def __str__(self) -> str:
        return f"%{self.call}.{self.position}" if self.position else f"%{self.call}"


Tensor = Input | Result


@dataclass
class Call:
    """An operation. An operand is a `Tensor`, a number, a tuple of numbers, or None where it is left out."""

    number: int
    command: "Command"
    operands: tuple[Any, ...]
    attributes: dict[str, Any]
    results: int
    scope: tuple[str, ...]
    at: int
    variable: str | None = None


@dataclass
class Dag:
    inputs: dict[str, str | None] = field(default_factory=dict)
    """With the element type of those that are declared as scalars."""
    constants: set[str] = field(default_factory=set)
    """The parameters that were settled at compile time."""
    calls: list[Call] = field(default_factory=list)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    variables: dict[str, Tensor] = field(default_factory=dict)
    """The last tensor that each name held; those inside functions also by path, as in `Step/y`."""


def holds_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, tuple | list) and any(map(holds_tensor, value)))


def spell(value: Any) -> str:
    """A value, as a script would write it."""
    if isinstance(value, tuple | list):
        return f"@({','.join(map(spell, value))})"
    if value is None:
        return "$null"
    if isinstance(value, bool):
        return "$true" if value else "$false"
    if isinstance(value, dict):
        return "a hashtable"
    if isinstance(value, Syntax):
        return "a script block"
    return repr(value) if isinstance(value, str) else str(value)
