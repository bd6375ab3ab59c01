"""Runs a chain of layers stripe by stripe, so that the tensors between them are never whole in memory.

Neighbouring stripes each compute the rows that a window takes from both. So layers are chained only at the places that
set the size of the arena.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from planish.base.origins import Provenance
from planish.codegen.axes import substituted
from planish.ir import loops, scalars
from planish.ir.loops import Block, Group, Stage, Window
from planish.ir.scalars import Load, Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, TensorType, axis, typical, volume
from planish.operators.primitives.sources import numbers
from planish.symbolic import Size, Symbol, clamp, linear_in, symbols_of
from planish.targets.cpu.cortex_m.bands import open_blocks
from planish.targets.cpu.gemm.task import contraction_of
from planish.targets.cpu.kernel import KernelBuilder

_LONGEST_CHAIN = 4
_MOST_REPEATED = 0.1  # of the work of one chain
_MOST_REPEATED_IN_ALL = 0.04  # of the work of the model, unless the saving is large
_LARGE_SAVING = 0.4
_LEAST_SAVING = 0.1  # of the bytes that are alive
_FEWEST_BYTES = 4096  # less than this is not worth saving


@dataclass(frozen=True)
class _Link:
    """How a layer's rows read the layer before: along one `dimension` of its tensor, at scale * position + offset."""

    window: Window
    dimension: int
    scale: int
    offset: int


def _window_of(stage: Stage, row: Axis) -> Window:
    return next((w for w in contraction_of(stage).windows if w.row is row), Window(row, 0, row, 1, 1))


def _link(producer: Stage, reader: Stage, row: Axis) -> _Link | None:
    loads = [load for load in reader.loads() if load.tensor is producer.target]
    if len(loads) != 1 or loads[0].lookups or loads[0] in scalars.loads_in(reader.body):
        return None
    window = _window_of(reader, row)
    moving = [d for d, index in enumerate(loads[0].sizes) if window.position in symbols_of(index)]
    linear = linear_in(loads[0].sizes[moving[0]], window.position) if len(moving) == 1 else None
    if linear is None or not isinstance(linear[0], int) or not isinstance(linear[1], int) or linear[0] < 1:
        return None
    along = producer.index[moving[0]]
    is_row = along in contraction_of(producer).rows and sum(along in symbols_of(i) for i in producer.index) == 1
    return _Link(window, moving[0], linear[0], linear[1]) if is_row else None


def _work(stage: Stage) -> int:
    """In multiply-adds of a dense layer. Those of a depthwise one, and the epilogue, take more instructions."""
    core = contraction_of(stage)
    return typical(volume(stage.axes)) * (typical(volume(core.inner_axes)) * (1 if core.columns else 4) + 16)


@dataclass(frozen=True)
class Chain:
    stages: Sequence[Stage]
    rows: list[Axis]
    """The axis that is cut, for each stage."""
    links: list[_Link]
    counts: list[int]
    """The rows of one stripe, for each stage."""

    @classmethod
    def of(cls, stages: Sequence[Stage]) -> "Chain | None":
        """With stripes as thin as they can be without repeating much."""
        rows = list(contraction_of(stages[-1]).rows[:1])
        links: list[_Link] = []
        for reader, producer in pairwise(reversed(stages)):
            link = _link(producer, reader, rows[0]) if rows else None
            if link is None:
                return None
            along = producer.index[link.dimension]
            assert isinstance(along, Axis)
            rows.insert(0, along)
            links.insert(0, link)
        extents = numbers(row.extent for row in rows)
        for height in range(1, extents[-1] + 1):
            counts = [height]
            for link, extent in zip(reversed(links), reversed(extents[:-1])):
                counts.insert(0, min(link.scale * (typical(link.window.footprint(counts[0])) - 1) + 1, extent))
            chain = cls(stages, rows, links, counts)
            if chain.repeated_work <= _MOST_REPEATED * sum(map(_work, stages)):
                break
        return chain

    @property
    def repeated_work(self) -> float:
        extents = numbers(row.extent for row in self.rows)
        stripes = -(-extents[-1] // self.counts[-1])
        return sum(_work(s) * (stripes * n / extent - 1) for s, n, extent in zip(self.stages, self.counts, extents))

    def buffer(self, number: int) -> Tensor:
        """What holds one stripe of a stage's result."""
        whole = self.stages[number].target
        shape = list(whole.type.shape)
        shape[self.links[number].dimension] = self.counts[number]
        return replace(whole, type=TensorType(whole.type.dtype, tuple(shape)))

    @property
    def buffer_bytes(self) -> int:
        return sum(typical(self.buffer(number).type.bytes) for number in range(len(self.links)))

    def emit(self, k: KernelBuilder, emit_layer: Callable[[Stage], None]) -> None:
        buffers = [self.buffer(number) for number in range(len(self.links))]
        for buffer in buffers:
            k.scratch(buffer.type.dtype, buffer.type.size, buffer)
        with ExitStack() as stack:
            starts = [open_blocks(stack, k.b, typical(self.rows[-1].extent), self.counts[-1])[1]]
            for link, row, count in reversed(list(zip(self.links, self.rows, self.counts))):
                first = starts[0] * link.window.stride * link.scale + link.offset
                starts.insert(0, k.b.define(clamp(first, 0, row.extent - count)))
            for number, stage in enumerate(self.stages):
                stage = _stripe(stage, self.rows[number], starts[number], self.counts[number])
                if number:
                    moved = self.links[number - 1].dimension, starts[number - 1]
                    stage = _reading(stage, self.stages[number - 1].target, buffers[number - 1], *moved)
                if number < len(buffers):
                    index = _shifted(stage.index, self.links[number].dimension, starts[number])
                    stage = replace(stage, target=buffers[number], index=index)
                emit_layer(stage)


def _shifted(index: tuple[Size, ...], dimension: int, start: Size) -> tuple[Size, ...]:
    return tuple(i - start if d == dimension else i for d, i in enumerate(index))


def _reading(stage: Stage, whole: Tensor, buffer: Tensor, dimension: int, start: Size) -> Stage:
    def redirect(_: Scalar, part: Scalar) -> Scalar:
        if isinstance(part, Load) and part.tensor is whole:
            return scalars.load(buffer, _shifted(part.sizes, dimension, start))
        return part

    return stage.map(lambda expression: scalars.transform(expression, redirect))


def _stripe(stage: Stage, row: Axis, start: Size, count: int) -> Stage:
    """The stage over so many of its rows."""
    core = contraction_of(stage)
    window = _window_of(stage, row)
    own = axis(f"{row.name}s", count)
    position = axis(f"{window.position.name}s", window.footprint(count))
    mapping: dict[Symbol, Size] = {window.position: start * window.stride + position}
    mapping[row] = start + own
    windows = tuple(replace(w, row=own, position=position) if w is window else w for w in core.windows)
    core = replace(core, rows=tuple(own if a is row else a for a in core.rows), windows=windows)
    return substituted(replace(stage, core=core), tuple(own if a is row else a for a in stage.axes), mapping)


def chain_layers(block: Block, provenance: Provenance, is_layer: Callable[[Stage], bool]) -> None:
    """Joins layers where most memory is alive, for as long as that lowers the peak."""
    steps = block.steps
    alive, last_use = _bytes_alive(block)
    layers = [s.stages[0] if isinstance(s, Group) and len(s.stages) == 1 else None for s in steps]
    budget = _MOST_REPEATED_IN_ALL * sum(_work(s) for s in layers if s and isinstance(s.core, loops.Contraction))

    def best_chain(at: int) -> tuple[int, int, Chain] | None:
        """The bytes that are alive in it, its first step, and the chain."""
        found = []
        for first in range(max(at - _LONGEST_CHAIN + 1, 0), at + 1):
            stages: list[Stage] = []
            for step, stage in enumerate(layers[first : first + _LONGEST_CHAIN], first):
                if stage is None or not is_layer(stage) or (stages and last_use[stages[-1].target] != step):
                    break
                stages.append(stage)
                chain = Chain.of(list(stages)) if step >= at and step > first else None
                if chain:
                    ends = typical(stage.target.type.bytes) - typical(stages[0].target.type.bytes)
                    size = alive[first] + ends + chain.buffer_bytes
                    if chain.repeated_work <= budget or size <= (1 - _LARGE_SAVING) * alive[at]:
                        found.append((size, first, chain))
        return min(found, key=lambda option: option[0], default=None)

    chosen: list[tuple[int, Chain]] = []
    peak = 0
    for at in sorted(range(len(steps)), key=lambda at: -alive[at]):
        if any(first <= at < first + len(chain.stages) for first, chain in chosen):
            continue
        best = best_chain(at) if alive[at] > peak else None
        if best is None or alive[at] - best[0] < max(_LEAST_SAVING * alive[at], _FEWEST_BYTES):
            peak = max(peak, alive[at])
            break
        size, first, chain = best
        peak = max(peak, size)
        budget -= chain.repeated_work
        layers[first : first + len(chain.stages)] = [None] * len(chain.stages)
        chosen.append((first, chain))
    for first, chain in sorted(chosen, key=lambda pair: -pair[0]):
        stages = list(chain.stages)
        if (1 - _LEAST_SAVING / 2) * max(alive[first : first + len(stages)]) > peak:  # else another place sets it
            group = Group(stages, [()] * len(stages), {stage.target for stage in stages[:-1]})
            steps[first : first + len(stages)] = [group]
            reason = "the tensors between them would set the size of the arena"
            provenance.decide(group.origins, f"{len(stages)} layers run in stripes of {chain.counts[-1]} rows", reason)


def _bytes_alive(block: Block) -> tuple[list[int], dict[Tensor, int]]:
    """At each step; and the last step that needs each tensor."""
    first_use = dict.fromkeys(block.inputs, 0)
    for at, step in enumerate(block.steps):
        results = step.writes() if isinstance(step, Group) else [] if isinstance(step, loops.ReadSize) else step.results
        first_use |= dict.fromkeys(results, at)
    last_use = first_use | {tensor: at for at, step in enumerate(block.steps) for tensor in loops.tensors_read(step)}
    last_use |= dict.fromkeys(block.outputs, len(block.steps))
    changes = [0] * (len(block.steps) + 2)
    for tensor, at in first_use.items():
        changes[at] += typical(tensor.type.bytes)
        changes[last_use[tensor] + 1] -= typical(tensor.type.bytes)
    return list(accumulate(changes))[: len(block.steps)], last_use
