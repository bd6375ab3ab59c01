"""Attention in tiles of queries and keys, with a running softmax, so that the scores never reach memory."""

import math
from functools import reduce

from planish.base.dtypes import F32
from planish.codegen.axes import flatten_stage
from planish.ir import loops, scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.types import axis, volume
from planish.symbolic import Size, ceil_div
from planish.targets.gpu.kernel import KernelBuilder, Plan, Point
from planish.targets.gpu.softmax import divisor_of, score_of, weight_of
from planish.targets.gpu.tiles import Side, Sums, fill_tile, new_tile, tile_reader

_THREADS = (8, 8)
_SCORES = (4, 4)  # of one thread
_MOST_FEATURES = 8  # of one thread; wider heads take several workgroups, each of which computes the scores
_QUERIES, _KEYS = (threads * scores for threads, scores in zip(_THREADS, _SCORES))
_DEPTH = 16


def schedule_attention(plan: Plan, stage: Stage) -> None:
    stage = flatten_stage(stage)
    core = stage.core
    assert isinstance(core, loops.Attention)
    spread = ceil_div(core.features.extent, _THREADS[1])
    per_thread = min(spread, _MOST_FEATURES) if isinstance(spread, int) and spread else _MOST_FEATURES
    width = per_thread * _THREADS[1]
    down = axis("down", ceil_div(core.queries.extent, _QUERIES))
    along = axis("along", ceil_div(core.features.extent, width))
    grid = [*core.batch, down, along]
    with plan.kernel("attention", math.prod(_THREADS), volume(grid)) as k:
        b = k.b
        at = k.locate(k.group, grid)
        queries = Side([core.queries], at.pop(down) * _QUERIES, _QUERIES)
        features = Side([core.features], at.pop(along) * width, width)
        output = Sums(k, F32, _THREADS, (_SCORES[0], per_thread))
        softmax = _RunningSoftmax(k, core, output)
        values = new_tile(k, F32, _DEPTH, width)
        with b.loop(ceil_div(core.keys.extent, _KEYS)) as step:
            softmax.take(_scores(k, core, at, queries, Side([core.keys], step * _KEYS, _KEYS)))
            with b.loop(_KEYS // _DEPTH) as part:
                keys = _PartOfKeys([core.keys], step * _KEYS + part * _DEPTH, _DEPTH)
                fill_tile(k, values, core.value, at, keys, features)
                b.barrier()
                output.add_product(tile_reader(k, softmax.weights, part * _DEPTH), tile_reader(k, values), _DEPTH)
                b.barrier()
        softmax.divide()
        for place, total in output.results(queries, features):
            k.finish_element(stage, at | place, total)


class _PartOfKeys(Side):
    """Unlike a whole tile, it may start past the end."""

    def room(self, offset: Size) -> Size:
        return 0 if volume(self.axes) % _KEYS == 0 else volume(self.axes) - 1 - self.start - offset


def _scores(k: KernelBuilder, core: loops.Attention, at: Point, queries: Side, keys: Side) -> Sums:
    """Past the last key they are -inf."""
    b = k.b
    scores = Sums(k, F32, _THREADS, _SCORES)
    tiles = new_tile(k, F32, _DEPTH, _QUERIES), new_tile(k, F32, _DEPTH, _KEYS)
    with b.loop(ceil_div(core.depth.extent, _DEPTH)) as step:
        depth = Side([core.depth], step * _DEPTH, _DEPTH)
        fill_tile(k, tiles[0], core.query, at, depth, queries)
        fill_tile(k, tiles[1], core.key, at, depth, keys)
        b.barrier()
        scores.add_product(tile_reader(k, tiles[0]), tile_reader(k, tiles[1]), _DEPTH)
        b.barrier()
    key_at = [k.locate(keys.start + column, keys.axes) for column in scores.columns]
    for row, values in zip(scores.rows, scores.values):
        query_at = at | k.locate(queries.start + row, queries.axes)
        for column, place, value in zip(scores.columns, key_at, values):
            known: dict[scalars.Scalar, Reg] = {scalars.result(F32, "product"): value.get()}
            value.set(-math.inf)
            with b.when(b.holds(queries.room(row), keys.room(column))):
                value.set(score_of(k, core, k.evaluate(core.score, query_at | place, known)))
    return scores


class _RunningSoftmax:
    """The threads of a row agree on its peak after each tile of keys, but add up their totals only at the end."""

    def __init__(self, k: KernelBuilder, core: loops.Attention, output: Sums) -> None:
        self.k = k
        self.b = k.b
        self.core = core
        self.output = output
        self.peaks = [k.b.variable(-math.inf, F32) for _ in output.rows]
        self.totals = [k.b.variable(0, F32) for _ in output.rows]
        self.weights = new_tile(k, F32, _KEYS, _QUERIES)
        self.exchange = k.shared(F32, _QUERIES * _THREADS[1])

    def _across_row(self, combine: str, values: list[Reg]) -> list[Reg]:
        k = self.k
        starts = [row * _THREADS[1] for row in self.output.rows]
        for start, value in zip(starts, values):
            k.store(self.exchange, start + self.output.first_column, value)
        k.b.barrier()
        return [self._fold(combine, [k.load(self.exchange, start + n) for n in range(_THREADS[1])]) for start in starts]

    def _fold(self, combine: str, values: list[Reg]) -> Reg:
        # A NaN may or may not become the peak; either way it reaches the total through its own weight.
        return reduce(lambda x, y: self.b.op(combine, x, y), values)

    def take(self, scores: Sums) -> None:
        k = self.k
        b = self.b
        rows = [[value.get() for value in row] for row in scores.values]
        highest = self._across_row("max", [self._fold("max", row) for row in rows])
        factors = []
        for row, values, top, peak, total in zip(scores.rows, rows, highest, self.peaks, self.totals):
            new = b.op("max", top, peak.get())
            factors.append(weight_of(k, self.core, peak.get(), new))
            weights = [weight_of(k, self.core, value, new) for value in values]
            for column, weight in zip(scores.columns, weights):
                k.store(self.weights.memory, column * self.weights.pitch + row, weight)
            total.set(b.fma(total.get(), factors[-1], self._fold("add", weights)))
            peak.set(new)
        self.output.update(lambda row, value: value * factors[row])

    def divide(self) -> None:
        totals = self._across_row("add", [total.get() for total in self.totals])
        self.output.update(lambda row, value: value / divisor_of(self.k, self.core, totals[row]))
