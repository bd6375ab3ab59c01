"""A program compiled for a CPU, as plain data. Running it needs nothing of the compiler."""

from dataclasses import dataclass, field

from planish.base.dtypes import Array
from planish.runtime.cpu.abi import SCRATCH_SLOT


@dataclass
class Fault:
    """What to say when an instruction fails."""

    places: list[str]
    """The operation to blame; for a launch, followed by that of each index check in its kernel."""
    message: str = ""
    shown: list[int] = field(default_factory=list)
    broadcasting: list[int] = field(default_factory=list)


@dataclass
class Output:
    dtype: str
    shape: list[int]
    cell: int
    """If `provided`, a handle that the caller fills in. Else the address in the arena, after the call."""
    provided: bool


@dataclass
class CacheCells:
    """Inputs that outputs may take over, by their positions, and the cells of `Cache`'s symbols in the loop IR."""

    inputs: list[int]
    outputs: list[int]
    axis: int
    past_capacity: int
    capacity: int
    is_in_place: int


@dataclass
class HostTable:
    """See `abi`. Unless noted, a number here names a cell. A *handle* holds the address of a pointer to the data."""

    table: Array
    frame: Array
    start: int
    """The first instruction of a call. Those before it are the setup, to be run when the inputs' sizes change."""
    slots: int  # a count
    launches: int  # a count
    kernels: dict[str, int]
    symbols: dict[str, int]
    inputs: list[int]  # handles
    outputs: list[Output]
    faults: dict[int, Fault]  # by instruction
    uses_seed: bool
    first_slot: int = SCRATCH_SLOT
    caches: list[CacheCells] = field(default_factory=list)
    optional: dict[int, int] = field(default_factory=dict)
    """By instruction, the launches that only some outputs need: a mask with a bit for each of those."""
    idle: list[int] = field(default_factory=list)
    """The words of an instruction that does nothing, to put in their place."""


@dataclass
class Artifact:
    triple: str
    processor: str
    features: list[str]
    objects: list[bytes]
    routines: dict[str, bytes]
    """The object code of the driver, the thread pool and the microkernels."""
    host: HostTable
    weights: Array
