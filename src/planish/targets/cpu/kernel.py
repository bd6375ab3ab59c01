"""A CPU kernel while it is built: its arguments, its scratch memory, and how its work is cut into tasks."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from planish.base.dtypes import I32, I64, U8, Array, DType
from planish.codegen.builder import Builder
from planish.ir.kernel import POINTER, Function, Reg
from planish.ir.scalars import RangeCheck
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, TensorType, axis
from planish.runtime.cpu.abi import ALIGNMENT, MAX_THREADS, Cell
from planish.symbolic import (
    Expr,
    Size,
    Symbol,
    ceil_div,
    hint,
    interval,
    maximum,
    minimum,
    product,
    proves_at_most,
    remembering,
    round_up,
)
from planish.targets.cpu.machine.processor import Processor
from planish.targets.cpu.prefetching import Stream

THREADS = Symbol("threads", 1, MAX_THREADS, 1)


class Derived(Symbol):
    """Stands for a size that the host computes. The algebra sees only its bounds, and so stays quick."""

    __slots__ = ()

    @property
    def definition(self) -> Size:
        return self.fields[4]


def derived(size: Size) -> Size:
    return size if isinstance(size, (int, Symbol)) else _derived(size)


@remembering(1 << 12)
def _derived(size: Expr) -> Derived:
    low, high = (bound if isinstance(bound, int) else None for bound in interval(size))
    return Derived._intern((f"${size.digest % (1 << 32):x}", low, high, hint(size), size), "$", None)


@dataclass(eq=False, repr=False, kw_only=True)
class Packed(Tensor):
    """Constants, rearranged for one kernel at compile time."""

    sources: Sequence[Tensor]
    arrangement: Hashable
    """Equal for two packings that give the same bytes from the same sources."""
    fill: Callable[[Array, Mapping[Tensor, Array]], None]


@dataclass
class Kernel:
    function: Function
    kind: str
    arguments: list[Tensor | Size]
    checks: list[RangeCheck]
    tasks: Size
    work: Size
    """About how many vector instructions all tasks take together."""
    scratch_bytes: Size
    notes: list[tuple[str, str]]
    """Choices of strategy, and their reasons."""


@dataclass(frozen=True)
class Span:
    """The part of an axis that one task covers."""

    start: Size
    count: Size
    tile: Size
    """The largest count of any task."""


@dataclass
class KernelBuilder:
    name: str
    cpu: Processor
    precision: str
    tasks: Size = 1
    notes: list[tuple[str, str]] = field(default_factory=list)
    streams: list[Stream] = field(default_factory=list)
    """What the vector loops that are built now fetch ahead."""
    threads: Size = THREADS
    alignment: int = ALIGNMENT
    """Of each piece of scratch memory."""

    def __post_init__(self) -> None:
        self._open_function()
        self.b.resolve = self._argument
        self._arguments: dict[Tensor | Size, Reg] = {}
        self._pointers: dict[Tensor, Reg] = {}
        self._checks: list[RangeCheck] = []
        self._scratch_bytes: Size = 0
        self._most_scratch: Size = 0

    def _open_function(self) -> None:
        self.b = b = Builder(self.name, [POINTER, POINTER, I64, I64, POINTER])
        self.frame, self._cells, task, previous, self._scratch = b.parameters
        self.task: Size = b.name(task)
        self.previous_task: Size = b.name(previous, -1)

    def finish(self, kind: str, work: Size) -> Kernel:
        arguments = list(self._arguments)
        scratch = maximum(self._most_scratch, self._scratch_bytes) if self._most_scratch != 0 else self._scratch_bytes
        return Kernel(self.b.finished(), kind, arguments, self._checks, self.tasks, work, scratch, self.notes)

    def _argument(self, wanted: Tensor | Size) -> Reg:
        b = self.b
        if wanted not in self._arguments:
            with b.at(b.function.body):
                cell = b.cast(b.load(self._cells, len(self._arguments), I32), I64)
                self._arguments[wanted] = b.load(self.frame, cell, POINTER if isinstance(wanted, Tensor) else I64)
        return self._arguments[wanted]

    def pointer(self, tensor: Tensor) -> Reg:
        return self._pointers[tensor] if tensor in self._pointers else self._argument(tensor)

    def view(self, pointer: Reg, dtype: DType) -> Tensor:
        """Memory that the kernel has an address for, as a tensor that expressions can load from."""
        tensor = Tensor(f"local{len(self._pointers)}", TensorType(dtype, ()))
        self._pointers[tensor] = pointer
        return tensor

    def scratch(self, dtype: DType, elements: Size, tensor: Tensor | None = None) -> Tensor:
        """Memory of the thread's own, which keeps its contents between the tasks of one launch. The host sizes it."""
        with self.b.at(self.b.function.body):
            pointer = self.b.address(self._scratch, self._scratch_bytes, U8)
        self._scratch_bytes = derived(self._scratch_bytes + round_up(derived(elements) * dtype.bytes, self.alignment))
        if tensor is None:
            return self.view(pointer, dtype)
        self._pointers[tensor] = pointer
        return tensor

    @contextmanager
    def sharing_scratch(self) -> Iterator[None]:
        """The scratch memory that is taken within this is free again afterwards."""
        start = self._scratch_bytes
        yield
        self._most_scratch = maximum(self._most_scratch, self._scratch_bytes)
        self._scratch_bytes = start

    def fail(self, check: RangeCheck, index: Reg, extent: Size) -> None:
        b = self.b
        self._checks += [check] * (check not in self._checks)
        b.store(self.frame, int(Cell.FAILED_INDEX), index)
        b.store(self.frame, int(Cell.FAILED_EXTENT), b.size(extent))
        b.store(self.frame, int(Cell.FAILED_CHECK), b.constant(self._checks.index(check) + 1))
        b.finish()

    def spans(
        self,
        extents: Sequence[Size],
        tiles: Sequence[Size],
        units: Sequence[int] | None = None,
        task: Size | None = None,
    ) -> list[Span]:
        """Makes one task of each box of `tiles * units`, the last axis changing fastest, and gives one task's box."""
        b = self.b
        found = []
        tiles = [derived(tile) for tile in tiles]
        counts = [
            derived(ceil_div(derived(ceil_div(n, unit)), tile))
            for n, tile, unit in zip(extents, tiles, units or [1] * len(tiles))
        ]
        self.tasks = product(counts)
        position = self.task if task is None else task
        for d in reversed(range(len(extents))):
            extent = extents[d]
            unit = units[d] if units else 1
            if proves_at_most(extent, tiles[d] * unit):
                found.append(Span(0, extent, extent))
                continue
            tile = tiles[d]
            count = counts[d]
            number = b.name(
                b.size(position % count if d else position), 0, count - 1 if isinstance(count, int) else None, 0
            )
            position = b.define(position // count)
            # Whole units are counted where possible, so that the loops inside know that they have no tail.
            step = next(
                u for u in (unit, min(unit, self.cpu.vector_bytes // 4), 1) if unit % u == 0 and extent % u == 0
            )
            steps = tile * (unit // step)
            covered = 1 if steps == 1 else b.define(minimum(steps, extent // step - number * steps), 1)
            found.append(Span(number * tile * unit, covered * step, derived(minimum(tile * unit, extent))))
        return found[::-1]

    def is_new_tile(self, tasks_per_tile: Size) -> Reg:
        """Whether this thread's last task belonged to another run of that many."""
        run = derived(tasks_per_tile)
        return self.b.size(self.task // run).differs(self.b.size(self.previous_task // run))


def within(axes: Sequence[Axis], spans: Sequence[Span]) -> tuple[tuple[Axis, ...], dict[Symbol, Size]]:
    """Axes that range over a task's box, and the whole axes in terms of them."""
    inner = tuple(axis(f"{a.name}'", span.count) for a, span in zip(axes, spans, strict=True))
    return inner, {a: span.start + (0 if span.count == 1 else i) for a, span, i in zip(axes, spans, inner)}
