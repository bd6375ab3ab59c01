"""Lists the memory that a contraction's task will need after its products, for its microkernels to fetch meanwhile.

Otherwise a short sum waits as long for its residual, its output and the next box's rows as it takes to multiply.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from planish.base.dtypes import I64
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, axis
from planish.symbolic import Size, Symbol, ceil_div, linear_in, recombine, substitute, symbols_of
from planish.targets.cpu.gemm.operands import spread_over
from planish.targets.cpu.gemm.tiling import Tiling
from planish.targets.cpu.kernel import KernelBuilder, derived
from planish.targets.cpu.prefetching import CACHE_LINE, PREFETCHES_AT_ONCE, may_be_far

Access = tuple[Tensor, Size]

_LINES_TOGETHER = 8
_SHARE_OF_CACHE = 4  # the list may fill a quarter of L2


def _is_contiguous(offset: Size, along: Axis) -> bool:
    linear = linear_in(offset, along)
    return linear is not None and linear[0] == 1


class _PrefetchList:
    """See `PrefetchListReader` for the format."""

    def __init__(self, k: KernelBuilder) -> None:
        self.k = k
        self.most = k.cpu.l2_bytes // _SHARE_OF_CACHE // CACHE_LINE
        self.pointer = k.pointer(k.scratch(I64, self.most + max(_LINES_TOGETHER, PREFETCHES_AT_ONCE)))
        self.end = k.b.variable(1, I64)

    def add(self, accesses: Sequence[Access], axes: Sequence[Axis]) -> None:
        """Takes those that are rows of neighbouring elements."""
        b = self.k.b
        for tensor, offset in dict.fromkeys(accesses):
            dtype = tensor.type.dtype
            offset = recombine(offset)
            used = [a for a in axes if a in symbols_of(offset)]
            along = next((a for a in used if _is_contiguous(offset, a)), None)
            if along is None or len(used) < 2 or not may_be_far(tensor.type):
                continue
            lines = b.define(ceil_div(along.extent * dtype.bytes, CACHE_LINE))
            with ExitStack() as stack:
                at: dict[Symbol, Size] = {along: 0}
                for a in used:
                    if a is not along:
                        at[a] = stack.enter_context(b.loop(a.extent))
                self._add_row(b.address(self.k.pointer(tensor), substitute(offset, at), dtype), lines)

    def _add_row(self, start: Reg, lines: Size) -> None:
        b = self.k.b
        with b.loop(ceil_div(lines, _LINES_TOGETHER)) as number:
            first = number * _LINES_TOGETHER
            end = self.end.get()
            address = b.cast(start, I64) + b.size(first * CACHE_LINE)
            b.store(self.pointer, end, address + b.lane_numbers(_LINES_TOGETHER) * CACHE_LINE)
            self.end.set(b.op("min", end + b.op("min", b.size(lines - first), _LINES_TOGETHER), self.most))

    def close(self) -> Reg:
        b = self.k.b
        b.store(self.pointer, self.end.get(), b.constant(0, I64, PREFETCHES_AT_ONCE))
        b.store(self.pointer, 0, b.address(self.pointer, 1, I64))
        return self.pointer


def _reads(*expressions: Scalar) -> list[Access]:
    return [(load.tensor, load.sizes[0]) for load in scalars.loads_in(*expressions) if not load.lookups]


def list_prefetches(tiling: Tiling, epilogues: Sequence[Stage]) -> Reg | None:
    """What this task's epilogue touches; and in a box's last task, the left operand of the box that follows."""
    reads = [tensor for tensor, _ in _reads(tiling.core.left, *(stage.body for stage in epilogues))]
    if not any(may_be_far(tensor.type) for tensor in (*reads, *(stage.target for stage in epilogues))):
        return None
    k = tiling.k
    b = tiling.k.b
    prefetch_list = _PrefetchList(tiling.k)
    for number, stage in enumerate(epilogues):
        with b.when(tiling.product_number.equals(number)):
            prefetch_list.add([*_reads(stage.body), (stage.target, stage.index[0])], stage.axes)
    following = b.define(k.task + 1)
    starts_box = b.size(following % derived(tiling.tasks_per_box)).equals(0)
    exists = b.size(following) < derived(k.tasks)
    with b.when(starts_box & exists):
        at, spans = tiling.box_of(following)
        depth = axis("k", tiling.depth)
        places = []
        for number, (d, span) in enumerate(zip(tiling.dimensions, spans)):
            places.append(axis(f"p{number}", b.define(d.staged(span.count), 1)))
            at[d.window.position] = span.start * d.window.stride + places[-1]
        left = tiling.core.left.substitute(at | spread_over(tiling.core.depth, depth))
        prefetch_list.add(_reads(left), [*places, depth])
    return prefetch_list.close()
