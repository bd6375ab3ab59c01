"""What a comparison found."""

from dataclasses import dataclass

from planish.base.origins import Operation
from planish.comparing.difference import Difference
from planish.report.text import printable


@dataclass(frozen=True)
class Finding:
    operation: Operation | None
    """None where only the outputs could be seen, and no operation computes this one."""
    value: str
    difference: Difference | None
    fused_with: tuple[Operation, ...] = ()
    """The operations of its kernel, if the value is right once they are kept apart."""

    def lines(self, title: str) -> list[str]:
        operation = self.operation
        culprit = operation or f"the output {self.value!r}"
        lines = [f"{title}: {culprit}"]
        if operation and operation.scope:
            lines.append(f"  in {' > '.join(operation.scope)}")
        if self.difference:
            lines.append(f"  {self.difference.description}")
        if self.fused_with:
            lines += ["  It shows only in the fused kernel of:", *(f"    {member}" for member in self.fused_with)]
        return lines


@dataclass(frozen=True)
class Comparison:
    target: str
    against: str
    tolerance: float
    inner_values: int
    outputs: dict[str, Difference]
    departure: Finding | None
    first_nan: Finding | None
    inputs_with_nan: tuple[str, ...]

    def __str__(self) -> str:
        lines = [
            f"{self.target} against {self.against}: compared {len(self.outputs)} outputs and {self.inner_values} "
            f"inner values, with a tolerance of {self.tolerance:g}",
            *(f"  {name}: {difference.description}" for name, difference in self.outputs.items()),
            *(self.departure.lines("First to differ") if self.departure else ["All agree, within rounding."]),
            *(f"The input '{name}' holds a NaN." for name in self.inputs_with_nan),
            *(self.first_nan.lines("First to give a NaN") if self.first_nan else []),
        ]
        return "\n".join(map(printable, lines))
