"""Attention for one query at a time, as a step of a decoder needs it. Memory sets its pace.

Keys and values are read where they lie, once for each group of heads that share them.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from planish.base.dtypes import F32
from planish.codegen.axes import find_split, flatten_stage, sizes_in, substituted
from planish.codegen.builder import Builder
from planish.codegen.evaluate import Evaluator, lane_axis, lanes_below
from planish.codegen.maths import Maths
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Attention, Reduction, Stage
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, axis, volume
from planish.operators.primitives.sources import numbers
from planish.symbolic import Size, Symbol, ceil_div, minimum, round_up, substitute
from planish.targets.cpu.kernel import KernelBuilder
from planish.targets.cpu.loops.nests import emit_stage
from planish.targets.cpu.loops.transposing import unconditional_loads
from planish.targets.cpu.loops.vectors import scattered
from planish.targets.cpu.prefetching import CACHE_LINE

_MOST_HEADS = 8  # in a group: each has its own sums
_MOST_UNROLLED = 256  # elements of a key or a value
_ROWS_AHEAD = 32  # that are prefetched
_PRODUCT = scalars.result(F32, "product")


def _attention(stage: Stage) -> Attention:
    assert isinstance(stage.core, Attention)
    return stage.core


def _split(stage: Stage, whole: Axis, high: Axis, low: Axis) -> Stage:
    def parts(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(part for a in axes for part in ((high, low) if a is whole else (a,)))

    stage = substituted(stage, parts(stage.axes), {whole: high * low.extent + low})
    return replace(stage, core=replace(_attention(stage), batch=parts(_attention(stage).batch)))


def _with_group(stage: Stage) -> tuple[Stage, Axis]:
    """The stage with an axis along which heads share their keys and values, and that axis."""
    core = _attention(stage)
    while split := find_split(core.batch, sizes_in(core.key, core.value)):
        stage = _split(stage, *split)
        core = _attention(stage)
    for a in reversed(core.batch):
        if isinstance(a.extent, int) and a not in core.key.symbols | core.value.symbols:
            heads = max(n for n in range(1, _MOST_HEADS + 1) if a.extent % n == 0)
            group = axis("group", heads)
            return _split(stage, a, axis("groups", a.extent // heads), group), group
    return stage, axis("group", 1)


def _sum_of_each(b: Builder, vectors: list[Reg]) -> Reg:
    """Lane i is the sum of the lanes of vector i. There are as many vectors as lanes."""
    lanes = len(vectors)
    run = 1
    while run < lanes:
        # Each pass halves the vectors. The first two shuffle within 128 bits, which is the cheapest.
        piece = 1 if run < 4 else 4
        group = 4 if run < 4 else lanes
        starts = [
            source + first + at
            for first in range(0, lanes, group)
            for source in (0, lanes)
            for at in range(0, group, 2 * piece)
        ]
        evens = [start + i for start in starts for i in range(piece)]
        odds = [lane + piece for lane in evens]
        vectors = [b.shuffle(x, y, evens) + b.shuffle(x, y, odds) for x, y in zip(vectors[::2], vectors[1::2])]
        run *= 2
    return vectors[0]


class RowAttention:
    """A task makes one query's result for a group of heads: first their scores, then weights, then weighted sums."""

    def __init__(self, k: KernelBuilder, stage: Stage) -> None:
        self.k = k
        self.b = k.b
        self.lanes = k.cpu.lanes(F32)
        stage, self.group = _with_group(flatten_stage(stage))
        whole = _attention(stage)
        outer = [a for a in (*whole.batch, whole.queries) if a is not self.group]
        spans = k.spans([a.extent for a in outer], [1] * len(outer))
        self.stage = substituted(stage, (self.group, whole.features), {a: s.start for a, s in zip(outer, spans)})
        core = self.core = _attention(self.stage)
        self.work = volume((*outer, core.keys)) * (core.depth.extent + core.features.extent) // 4

        (self.heads,) = numbers([self.group.extent])
        self.keys = core.keys.extent
        self.pitch = self.b.define(round_up(self.keys, self.lanes))
        self.queries = k.scratch(F32, self.heads * core.depth.extent)
        self.scores = k.scratch(F32, self.heads * round_up(self.keys, self.lanes))
        self.sums = k.scratch(F32, self.heads * core.features.extent)
        self.factors = k.scratch(F32, self.heads)

    def emit(self) -> Size:
        """Gives the work of all tasks."""
        k = self.k
        core = self.core
        group = self.group
        emit_stage(k, Stage(self.queries, (group, core.depth), (self._in_row(core.depth),), core.query))
        if self._is_read_by_rows(core.key, core.depth):
            self._multiply_rows_of_keys()
        else:
            term = scalars.apply("mul", scalars.load(self.queries, [self._in_row(core.depth)]), core.key)
            products = Reduction("add", (core.depth,), term)
            place = group * self.pitch + core.keys
            emit_stage(k, Stage(self.scores, (group, core.keys), (place,), scalars.result(F32), products))

        with self.b.loop(self.heads) as head:
            self._softmax(head)

        place = self._in_row(core.features)
        if self._is_read_by_rows(core.value, core.features):
            self._add_rows_of_values()
        else:
            term = scalars.apply("mul", scalars.load(self.scores, [group * self.pitch + core.keys]), core.value)
            weighted = Reduction("add", (core.keys,), term)
            emit_stage(k, Stage(self.sums, (group, core.features), (place,), scalars.result(F32), weighted))
        result = scalars.apply("mul", scalars.load(self.sums, [place]), scalars.load(self.factors, [group]))
        body = scalars.replace_parts(self.stage.body, {scalars.result(F32): result})
        emit_stage(k, replace(self.stage, body=body, core=None))
        reason = f"with few queries, keys and values are read in place, once for {self.heads} head"
        k.notes.append(("attention by rows", reason + "s" * (self.heads > 1)))
        return self.work

    def _in_row(self, along: Axis) -> Size:
        return self.group * along.extent + along

    def _is_read_by_rows(self, operand: Scalar, along: Axis) -> bool:
        offsets = [load.sizes[0] for load in scalars.loads_in(operand)]
        is_short = isinstance(along.extent, int) and 0 < along.extent <= _MOST_UNROLLED
        return is_short and not scattered(offsets, along, self.lanes)

    def _vectors(self, along: Axis) -> list[tuple[int, Reg | None]]:
        """Where each vector of a row starts, and the mask of a last one that is short."""
        assert isinstance(along.extent, int)
        left = [(start, along.extent - start) for start in range(0, along.extent, self.lanes)]
        return [(at, lanes_below(self.b, self.b.size(n), self.lanes) if n < self.lanes else None) for at, n in left]

    def _read(self, operand: Scalar, key: Size, along: Axis, start: int, mask: Reg | None) -> Reg:
        """One vector of a key or a value, with zeros where it is short. The same of a later row is prefetched."""
        b = self.b
        for load in unconditional_loads(operand):
            if {along, self.core.keys} <= load.symbols and start * load.dtype.bytes % CACHE_LINE == 0:
                ahead = substitute(load.sizes[0], {self.core.keys: key + _ROWS_AHEAD, along: start})
                b.prefetch(b.address(self.k.pointer(load.tensor), ahead, load.dtype), [0])
        at: dict[Symbol, Size] = {self.core.keys: key, along: start + lane_axis(self.lanes)}
        vector = Evaluator(self.k, self.lanes, mask).vector(operand.substitute(at))
        return vector if mask is None else b.select(mask, vector, 0)

    def _multiply_rows_of_keys(self) -> None:
        """Each key gives a vector of partial sums. As many of them as there are lanes are finished together."""
        k = self.k
        b = self.b
        core = self.core
        lanes = self.lanes
        vectors = self._vectors(core.depth)
        partials = k.pointer(k.scratch(F32, self.heads * lanes * lanes))
        starts = [b.address(k.pointer(self.queries), head * core.depth.extent, F32) for head in range(self.heads)]
        queries = [[b.load(start, at, F32, lanes, mask, changing=True) for at, mask in vectors] for start in starts]
        with b.loop(self.pitch // lanes) as block:
            with b.loop(b.define(minimum(lanes, self.keys - block * lanes), 1)) as number:
                key = [self._read(core.key, block * lanes + number, core.depth, *vector) for vector in vectors]
                for head, query in enumerate(queries):
                    total = query[0] * key[0]
                    for x, y in zip(query[1:], key[1:]):
                        total = b.fma(x, y, total)
                    b.store(partials, (head * lanes + number) * lanes, total)
            with b.loop(self.heads) as each:
                rows = [b.load(partials, (each * lanes + n) * lanes, F32, lanes, changing=True) for n in range(lanes)]
                b.store(k.pointer(self.scores), each * self.pitch + block * lanes, _sum_of_each(b, rows))

    @contextmanager
    def _each_vector_of_keys(self) -> Iterator[Size]:
        with self.b.loop(ceil_div(self.keys, self.lanes)) as block:
            yield block * self.lanes

    def _softmax(self, head: Size) -> None:
        """Turns one head's products into weights. They are left unnormalised, and their factor is stored."""
        k = self.k
        b = self.b
        core = self.core
        lanes = self.lanes
        scores = b.address(k.pointer(self.scores), head * self.pitch, F32)
        peaks = b.variable(-math.inf, F32, lanes)
        with self._each_vector_of_keys() as first:
            real = lanes_below(b, b.size(self.keys - first), lanes)
            product = b.load(scores, first, F32, lanes, changing=True)
            score = core.score.substitute({self.group: head, core.keys: first + lane_axis(lanes)})
            vector = b.select(real, Evaluator(k, lanes, real, {_PRODUCT: product}).vector(score), -math.inf)
            b.store(scores, first, vector)
            peaks.set(b.op("max", vector, peaks.get()))
        peak = b.across_lanes("max", peaks.get())
        shift = b.select(peak > -math.inf, peak, 0)  # if every score is -inf, each weight is 0 and not NaN
        totals = b.variable(0, F32, lanes)
        with self._each_vector_of_keys() as first:
            weights = Maths(b, F32).weight(b.load(scores, first, F32, lanes, changing=True) - shift)
            b.store(scores, first, weights)
            totals.set(totals.get() + weights)
        total = b.across_lanes("add", totals.get())
        is_defined = total > 0 if core.zero_undefined else b.size(self.keys) > 0
        b.store(k.pointer(self.factors), head, b.select(is_defined, 1 / total, 1))
        if core.zero_undefined:
            with b.when(~is_defined, rare=True), self._each_vector_of_keys() as first:
                b.store(scores, first, b.constant(0, F32, lanes))

    def _add_rows_of_values(self) -> None:
        k = self.k
        b = self.b
        core = self.core
        vectors = self._vectors(core.features)
        at_once = max(1, k.cpu.registers * 3 // 4 // self.heads)
        for piece in (vectors[first : first + at_once] for first in range(0, len(vectors), at_once)):
            sums = [[b.variable(0, F32, self.lanes) for _ in piece] for _ in range(self.heads)]
            with b.loop(self.keys) as key:
                value = [self._read(core.value, key, core.features, *vector) for vector in piece]
                for head, totals in enumerate(sums):
                    weight = b.load(k.pointer(self.scores), head * self.pitch + key, F32, changing=True)
                    for part, total in zip(value, totals):
                        total.set(b.fma(part, weight, total.get()))
            for head, totals in enumerate(sums):
                for (at, mask), total in zip(piece, totals):
                    b.store(k.pointer(self.sums), head * core.features.extent + at, total.get(), mask)
