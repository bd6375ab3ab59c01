"""What the pipeline gives a target."""

from collections.abc import Callable
from dataclasses import dataclass

from planish.base.errors import InputError, suggestion
from planish.fusion.partition import FUSION_MODES
from planish.runtime.system import check_threads

Observer = Callable[[str, Callable[[], str]], None]
"""Hears the name of each stage as it is reached, with a function that gives its text."""

PRECISIONS = ("strict", "default", "fast")
_READ_ONLY_BY = {"cpu": "cpu", "triple": "cpu", "architecture": "cgra"}


@dataclass(frozen=True)
class Options:
    """The arguments of `compile` that shape the code."""

    target: str = "cpu"
    threads: int | None = None
    fusion: str = "full"
    precision: str = "default"
    cpu: str | None = None
    architecture: str | None = None
    triple: str | None = None
    """Set only by `planish build`, to compile for another machine."""

    def __post_init__(self) -> None:
        for name, choices in (("fusion", FUSION_MODES), ("precision", PRECISIONS)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} cannot be '{value}'{suggestion(str(value), choices)}")
        check_threads(self.threads)

    @property
    def keeps_constants(self) -> bool:
        """Whether the program reads the model's own arrays as it runs. The other targets pack a copy."""
        return self.target in ("reference", "cgra")

    def check_all_are_read(self, *other_targets: str) -> None:
        """Refuses an option that neither `target` nor any of the others would read."""
        for name, reader in _READ_ONLY_BY.items():
            if getattr(self, name) is not None and reader not in (self.target, *other_targets):
                raise InputError(f"the option {name} is for the target {reader}, not {self.target}")
