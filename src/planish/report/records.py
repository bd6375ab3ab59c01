"""What a target tells the report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from planish.base.origins import Origins
from planish.ir.host import Launch


@dataclass(frozen=True)
class Command:
    """A launch of a target that compiles its source without the host IR."""

    id: int
    origins: Origins
    body: str = ""
    conditions: tuple[str, ...] = ()


@dataclass(frozen=True)
class LaunchRecord:
    launch: Launch | Command
    kind: str
    kernel: str
    geometry: dict[str, str]
    code: str | Callable[[], str] | None = None
    """The kernel's generated code. A function is called once for each `kernel`, while the report is made."""
    language: str = ""


def llvm_functions(module: str) -> dict[str, str]:
    """The text of each function that a module defines, by name."""
    parts = module.split("\ndefine ")[1:]
    return {part[part.index("@") + 1 : part.index("(")]: "define " + part[: part.index("\n}") + 2] for part in parts}


def section(title: str, text: str) -> dict[str, Any]:
    """An entry of the list "sections" in `Executable.report_sections`: fixed-width text for the reader."""
    return {"title": title, "text": text}
