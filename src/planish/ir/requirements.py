"""What a program requires of its sizes."""

from dataclasses import dataclass, field

from planish.base.origins import NO_ORIGINS, Origins
from planish.symbolic import Size, Symbol, symbols_of


@dataclass(frozen=True)
class Requirement:
    """A check made at run time, as soon as its symbols have values: `condition` must not be negative."""

    condition: Size
    message: str = field(compare=False)  # with a {} for each of `shown`
    shown: tuple[Size, ...] = field(compare=False, default=())
    origins: Origins = field(compare=False, default=NO_ORIGINS)
    is_broadcast: bool = field(compare=False, default=False)
    """The two sizes shown were assumed equal. If one turns out to be 1, other code is needed, and no error."""

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(self.condition, *self.shown)
