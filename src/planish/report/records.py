"""What a target tells the report."""

from dataclasses import dataclass

from planish.ir.host import Launch


@dataclass(frozen=True)
class LaunchRecord:
    launch: Launch
    kind: str
    kernel: str
    geometry: dict[str, str]
