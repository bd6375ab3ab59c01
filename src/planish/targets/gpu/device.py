"""A kind of GPU, as data. The schedules derive every size that they use from this."""

from collections.abc import Callable
from dataclasses import dataclass

from planish.codegen.functions import apply_function
from planish.ir.kernel import Reg


@dataclass(frozen=True)
class Device:
    """The defaults are what every browser grants."""

    name: str
    max_threads: int = 256
    """In one workgroup."""
    shared_bytes: int = 16 << 10
    max_bindings: int | None = 8
    """The buffers that one kernel may use; None where operands are plain pointers."""
    binding_bytes: int = 128 << 20
    has_f64: bool = False
    wave: int = 32
    """How many neighbouring threads should touch neighbouring memory. Only speed depends on it."""
    tile_registers: tuple[int, int] = (16, 4)
    """The rows and columns of sums that each thread of a contraction keeps."""
    tile_depth: int = 16
    unrolled: int = 2
    """Terms of a tile in one iteration of the innermost loop."""
    apply: Callable[..., Reg] = apply_function
    """(builder, name, *operands): emits one of the loop IR's scalar functions."""
