"""The command graph: a compiled GPU program as plain data, which Python and a browser run alike.

Tensors, slots and kernels are numbers. So is a size: it names a row of `CommandGraph.sizes`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from planish.base.dtypes import Array

SEED_NAME = "#seed"
CONTROL_TENSOR = 0
INDEX_LIMIT = 1 << 31
MOST_LAUNCHES = 2048
"""In one submission."""


class GateTest(IntEnum):
    """Each holds only where the region around this one runs."""

    FLAG = 0
    """The flag is not 0, and the region has run `iteration` times. This counts the run."""
    ODD = 1
    """The counted runs and `iteration` differ by an odd number. With 1, this is the other side of a branch."""
    AGAIN = 2
    """What was decided last at this depth."""


class Control(IntEnum):
    """The words of the control buffer, which kernels write and the host reads along with any result."""

    FAILED = 0
    COMMAND = 1
    CHECK = 2
    EXTENT = 3
    INDEX = 4  # and the next
    GATES = 6  # for each depth of nesting: whether that region runs, and how often it has


@dataclass
class Check:
    condition: int
    place: str
    message: str
    shown: list[int]
    broadcasting: list[int]


@dataclass
class Allocate:
    """Puts a tensor in a slot: a buffer that only ever grows. With `keep`, what it held stays."""

    tensor: int
    slot: int
    bytes: int
    place: str
    keep: bool = False


@dataclass
class View:
    tensor: int
    base: int
    offset: int


@dataclass
class Swap:
    slots: list[int]


@dataclass
class Bind:
    values: dict[str, int]


@dataclass
class Read:
    """Waits for the device, to learn a size that comes from data."""

    symbol: str
    tensor: int


@dataclass
class Compute:
    id: int
    kernel: int
    operands: list[int]
    """The tensors that it uses. The kernel says which of them it writes."""
    arguments: list[int]
    groups: int
    steps: int
    """A bound on the loop iterations of one thread."""
    places: list[str]
    """The operation to blame, followed by that of each index check."""


@dataclass
class Choose:
    """A branch on a size, which the host knows."""

    condition: int
    bodies: list[list[Command]]


@dataclass
class Branch:
    """A branch on an i64 tensor. Both sides are encoded, and a gate gives one of them empty geometry."""

    id: int
    flag: int
    bodies: list[list[Command]]


@dataclass
class Repeat:
    """Counts `iteration` up to `limit`, while the bool tensor `flag`, if any, is true.

    With `gated`, the device tests the flag, and iterations are encoded ahead of it. The state then lies in one of two
    places, and `settle` runs if that is not where the encoding left it. Without, the host reads the flag each time.
    """

    id: int
    iteration: str
    limit: int
    flag: int | None
    body: list[Command]
    gated: bool = False
    settle: list[Command] = field(default_factory=list)
    counts: bool = False
    """Whether a later size depends on how often a gated loop ran."""
    launches: int = 1
    """About how many one iteration makes."""


Command = Check | Allocate | View | Swap | Bind | Read | Compute | Choose | Branch | Repeat


@dataclass
class Shader:
    name: str
    threads: int
    bindings: list[int]
    """For each operand, its binding. Operands that share one lie in the same buffer."""
    writes: list[bool]
    """For each operand."""
    arguments: int
    in_order: bool
    code: str = ""


@dataclass
class Port:
    name: str
    dtype: str
    tensor: int
    shape: list[int]


@dataclass
class CommandGraph:
    sizes: list[list]
    """Rows of ["number", n], ["symbol", name], or an operator (+ * // % min max) and two earlier rows."""
    commands: list[Command]
    kernels: list[Shader]
    gate: int | None
    """The gate's kernel, if anything is gated."""
    inputs: list[Port]
    outputs: list[Port]
    constants: list[list[int]]
    """Rows of tensor, block of weights, and offset."""
    nodes: int
    """How many ids there are."""
    depth: int
    """Of the most deeply gated region."""
    has_checks: bool
    """Whether a kernel can find a bad index."""


@dataclass
class GpuArtifact:
    graph: CommandGraph
    weights: list[Array]


def all_commands(commands: list[Command]) -> Iterator[Command]:
    for command in commands:
        yield command
        if isinstance(command, Choose | Branch):
            yield from all_commands(command.bodies[0] + command.bodies[1])
        elif isinstance(command, Repeat):
            yield from all_commands(command.body + command.settle)
