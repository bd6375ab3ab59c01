"""What a target tells the report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from planish.base.origins import Origins
from planish.ir.host import Launch
from planish.ir.tensors import Tensor
from planish.symbolic import Size


@dataclass(frozen=True)
class Command:
    """A launch of a target that compiles its source without the host IR."""

    id: int
    origins: Origins
    body: str = ""
    conditions: tuple[str, ...] = ()
    reads_from: tuple[int, ...] = ()
    """The ids of the commands whose results it reads."""


@dataclass(frozen=True)
class Access:
    """What one run of a launch does: the bytes that it moves of each tensor, and its arithmetic."""

    reads: dict[Tensor, Size]
    writes: dict[Tensor, Size] = field(default_factory=dict)
    flops: Size = 0
    originals: dict[Tensor, Tensor] = field(default_factory=dict)
    """For a tensor that it writes as a copy of another or in its place, that one. Both have the same owner."""


@dataclass(frozen=True)
class LaunchRecord:
    launch: Launch | Command
    kind: str
    kernel: str
    geometry: dict[str, str]
    code: str | Callable[[], str] | None = None
    """The kernel's generated code. A function is called once for each `kernel`, while the report is made."""
    language: str = ""
    access: Access | None = None
    """For a launch that does not simply compute its whole group."""


def llvm_functions(module: str) -> dict[str, str]:
    """The text of each function that a module defines, by name."""
    parts = module.split("\ndefine ")[1:]
    return {part[part.index("@") + 1 : part.index("(")]: "define " + part[: part.index("\n}") + 2] for part in parts}


def section(title: str, text: str) -> dict[str, Any]:
    """An entry of the list "sections" in `Executable.report_sections`: fixed-width text for the reader."""
    return {"title": title, "text": text}
