"""Attention by tiles, with an online softmax: only one block of scores ever exists.

Scores are held with the queries along the lanes, so that the softmax never has to reduce across a vector.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add

from planish.base.dtypes import F32, I64
from planish.codegen.axes import flatten_stage, substituted
from planish.codegen.evaluate import Evaluator, lane_axis, lanes_below
from planish.codegen.maths import Maths
from planish.ir import scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Attention, Reduction, Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import axis, volume
from planish.symbolic import Size, Symbol, ceil_div, clamp, interval, minimum, round_up
from planish.targets.cpu.gemm.microkernel import Microkernel
from planish.targets.cpu.kernel import THREADS, KernelBuilder
from planish.targets.cpu.loops.nests import emit_stage
from planish.targets.cpu.machine.instructions import FLOAT_MULTIPLY_ADD

Scorer = Callable[[Size, Reg], Reg]  # the scores of one key of a block, given its products
_MOST_QUERIES = 128
_MANY_QUERIES = 256
_VECTORS_TOGETHER = 6
_PRODUCT = scalars.result(F32, "product")
_NEGLIGIBLE = 200  # below the largest score: its weight is exactly 0
_SLAB = 16  # values are staged a cache line of features at a time, so that reading along the keys is sequential


def _never_falls(score: Scalar) -> bool:
    """Whether the score is made from the product only by adding to it and choosing it, as masks do."""
    while score is not _PRODUCT:
        inner = [argument for argument in score.args if _PRODUCT in scalars.walk(argument)]
        if not scalars.applies(score, "add", "select") or len(inner) != 1 or inner[0].dtype is not F32:
            return False
        score = inner[0]
    return True


def _beside_product(score: Scalar) -> list[Scalar]:
    """The largest parts of a score that do not depend on the product, such as a mask or a bias."""
    dependent: set[Scalar] = {_PRODUCT}
    found = []
    for part in scalars.walk(score):
        if any(argument in dependent for argument in part.args):
            dependent.add(part)
            found += [argument for argument in part.args if argument not in dependent]
    return list(dict.fromkeys(found))


class TiledAttention:
    """A task makes some panels of queries for one head, whose keys and values are staged once for each thread."""

    def __init__(self, k: KernelBuilder, stage: Stage) -> None:
        self.k = k
        self.b = k.b
        self.stage = flatten_stage(stage)
        assert isinstance(self.stage.core, Attention)
        self.core = self.stage.core
        core = self.core
        # A wider tile loads less for each product, but pads the queries further.
        is_wide = k.cpu.outruns_l2 and interval(core.queries.extent)[0] >= _MANY_QUERIES
        self.tile = Microkernel.choose(k.cpu, FLOAT_MULTIPLY_ADD, (4 if is_wide else 2) * k.cpu.lanes(F32))
        self.keys_together = math.ceil(_VECTORS_TOGETHER / self.tile.vectors)
        self.width = self.tile.columns
        width = self.width
        self.keys_at_once = k.cpu.l1_bytes // 2 // (4 * width)
        self.depth = core.depth.extent
        self.results = core.features.extent  # of one query: its features, and then its band
        self.features = self.results - len(core.band)
        self.keys = core.keys.extent

        panels = ceil_div(core.queries.extent, width)
        most = max(1, _MOST_QUERIES // width)
        # Tasks are small enough for each thread to get about four, and then made as equal as they can be.
        wanted = clamp(volume(core.batch) * panels // (4 * THREADS - 3), 1, most)
        panels_per_task = clamp(ceil_div(panels, ceil_div(panels, wanted)), 1, most)
        extents = [a.extent for a in (*core.batch, core.queries)]
        ones = [1] * len(core.batch)
        *heads, self.queries = k.spans(extents, [*ones, panels_per_task], [*ones, width])
        self.head: dict[Symbol, Size] = {a: span.start for a, span in zip(core.batch, heads)}
        self.most_panels = most
        self.tasks_per_head = ceil_div(panels, panels_per_task)
        self.panels = self.b.define(ceil_div(self.queries.count, width), 1)

        self.key = k.scratch(F32, self.keys * self.depth)
        self.value = k.scratch(F32, self.keys * round_up(self.features, _SLAB))
        self.query = k.scratch(F32, most * self.depth * width)
        self.output = k.scratch(F32, most * self.results * width)
        self.scores = k.scratch(F32, (self.keys_at_once + self.keys_together) * width)
        self.peaks = k.scratch(F32, most * width)
        self.totals = k.scratch(F32, most * width)
        self.key_rows = k.pointer(k.scratch(I64, self.keys_at_once))
        self.feature_rows = k.pointer(k.scratch(I64, self.features))
        self.skips = core.queries in core.score.symbols and _never_falls(core.score)
        self.magnitudes = k.pointer(k.scratch(F32, most + 1))  # for each panel of queries, and last for the head

    def emit(self) -> Size:
        """Gives the work of all tasks."""
        k = self.k
        b = self.b
        core = self.core
        with b.when(k.is_new_tile(self.tasks_per_head)):
            self._start_head()
        with b.loop(self.panels) as panel:
            self._start_panel(panel)
        with b.loop(ceil_div(self.keys, self.keys_at_once)) as block:
            first = block * self.keys_at_once
            count = b.define(minimum(self.keys_at_once, self.keys - first), 1)
            with b.loop(self.panels) as panel:
                self._add_block(panel, first, count)
        with b.loop(self.panels) as panel:
            self._finish_panel(panel)
        k.notes.append(("tiled attention", f"scores are made {self.keys_at_once} keys at a time, and never stored"))
        if self.skips:
            k.notes.append(("masked keys skipped", "where the mask leaves them no weight, as a causal one does"))
        return volume((*core.batch, core.queries, core.keys)) * (self.depth + self.features + 20) // self.tile.lanes

    def _in_slabs(self, key: Size, feature: Size) -> Size:
        return (feature // _SLAB * self.keys + key) * _SLAB + feature % _SLAB

    def _start_head(self) -> None:
        """Stages the head's keys and values, and the tables of their rows that the microkernel reads."""
        k = self.k
        b = self.b
        core = self.core
        feature = axis("f", round_up(self.features, _SLAB) if self.skips else self.features)
        value = scalars.guard(
            [self.features - 1 - feature], core.value.substitute({core.features: feature}), scalars.literal(0, F32)
        )
        place = core.keys * self.depth + core.depth
        emit_stage(k, Stage(self.key, (core.keys, core.depth), (place,), core.key.substitute(self.head)))
        place = self._in_slabs(core.keys, feature)
        emit_stage(k, Stage(self.value, (core.keys, feature), (place,), value.substitute(self.head)))
        if self.skips:
            keys = self._sum_of_squares(self.key, 0, self.keys * self.depth)
            values = self._sum_of_squares(self.value, 0, self.keys * round_up(self.features, _SLAB))
            b.store(self.magnitudes, self.most_panels, b.fma(values, 0, keys))  # not finite if any value is not
        with b.loop(self.keys_at_once) as key:
            b.store(self.key_rows, key, b.size(key * self.depth))
        with b.loop(self.features) as row:
            b.store(self.feature_rows, row, b.size(self._in_slabs(0, row)))

    def _sum_of_squares(self, staged: Tensor, start: Size, count: Size) -> Reg:
        place = axis("e", count)
        total = self.k.view(self.b.array(F32, 1), F32)
        element = scalars.load(staged, [start + place])
        summed = Reduction("add", (place,), scalars.apply("mul", element, element))
        emit_stage(self.k, Stage(total, (), (0,), scalars.result(F32), summed))
        return self.b.load(self.k.pointer(total), 0, F32, changing=True)

    def _for_queries(self, panel: Size, value: Scalar, column: Size) -> Scalar:
        """An expression at one column of a panel, which is 0 past the last query."""
        at = self.queries.start + panel * self.width + column
        queries = self.core.queries
        value = value.substitute(self.head | {queries: at})
        inside = [] if queries.extent % self.width == 0 else [queries.extent - 1 - at]
        return scalars.guard(inside, value, scalars.literal(0, value.dtype))

    def _start_panel(self, panel: Size) -> None:
        """Stages a panel of queries, and clears its running maximum, sum and output."""
        k = self.k
        b = self.b
        core = self.core
        column = axis("c", self.width)
        place = (panel * self.depth + core.depth) * self.width + column
        emit_stage(k, Stage(self.query, (core.depth, column), (place,), self._for_queries(panel, core.query, column)))
        if self.skips:
            size = self.depth * self.width
            b.store(self.magnitudes, panel, self._sum_of_squares(self.query, panel * size, size))
        b.store(k.pointer(self.peaks), panel * self.width, b.constant(-math.inf, F32, self.width))
        b.store(k.pointer(self.totals), panel * self.width, b.constant(0, F32, self.width))
        with b.loop(self.features) as feature:
            row = panel * self.results + feature
            b.store(k.pointer(self.output), row * self.width, b.constant(0, F32, self.width))
        if core.band:
            with b.loop(len(core.band)) as row:
                b.store(self._band(panel), row * self.width, b.constant(-math.inf, F32, self.width))

    def _band(self, panel: Size) -> Reg:
        """It holds scores until the panel is finished."""
        return self.b.address(self.k.pointer(self.output), (panel * self.results + self.features) * self.width, F32)

    def _keep_band(self, panel: Size, first: Size, count: Size) -> None:
        """Copies the scores of this block that lie in the band."""
        b = self.b
        band = self.core.band
        with b.loop(len(band)) as row:
            first_key = b.define(self.queries.start + panel * self.width + band[0] + row - first, None)
            start = b.define(clamp(-first_key, 0, self.width))
            with b.loop(b.define(clamp(count - first_key, start, self.width) - start)) as number:
                column = start + number
                place = (first_key + column) * self.width + column
                score = b.load(self.k.pointer(self.scores), place, F32, changing=True)
                b.store(self._band(panel), row * self.width + column, score)

    def _scorer(self, panel: Size, first: Size, count: Size) -> Scorer:
        """Stages what varies with the query, as a mask may, for one block of keys."""
        core = self.core
        key = axis("key", count)
        column = axis("c", self.width)
        staged: dict[Scalar, Scalar] = {}
        for part in _beside_product(core.score):
            if core.queries in part.symbols:
                buffer = self.k.scratch(part.dtype, self.keys_at_once * self.width)
                value = self._for_queries(panel, part.substitute({core.keys: first + key}), column)
                emit_stage(self.k, Stage(buffer, (key, column), (key * self.width + column,), value))
                staged[part] = scalars.load(buffer, [(core.keys - first) * self.width + lane_axis(self.width)])
        score = scalars.replace_parts(core.score, staged)

        def scorer(number: Size, product: Reg) -> Reg:
            evaluate = Evaluator(self.k, self.width, known={_PRODUCT: product})
            return evaluate.vector(score.substitute(self.head | {core.keys: first + number}))

        return scorer

    def _keys_that_matter(self, panel: Size, count: Size, score: Scorer) -> Size:
        """Leaves out the last keys of a block, if the mask gives them no weight whatever the products are."""
        b = self.b
        width = self.width
        queries = b.load(self.magnitudes, panel, F32, changing=True)
        head = b.load(self.magnitudes, self.most_panels, F32, changing=True)
        bound = b.splat(b.op("sqrt", queries * head) * 2, width)  # Cauchy and Schwarz, with room for rounding
        least_peak = b.variable(b.load(self.k.pointer(self.peaks), panel * width, F32, width, changing=True))
        with b.loop(count) as key:
            least_peak.set(b.op("max", score(key, -bound), least_peak.get()))
        floor = b.select(bound < math.inf, least_peak.get() - _NEGLIGIBLE, math.nan)
        real = lanes_below(b, b.size(self.queries.count - panel * width), width)
        left = b.variable(b.size(count))
        with b.loop(count) as dropped:
            b.leave_if(b.any(real & ~(score(count - 1 - dropped, bound) < floor)))
            left.set(b.size(count - 1 - dropped))
        return b.name(left.get())

    def _add_block(self, panel: Size, first: Size, count: Size) -> None:
        score = self._scorer(panel, first, count)
        if self.skips:
            count = self._keys_that_matter(panel, count, score)
        with self.b.unless_empty(count):
            self._multiply_keys(panel, first, count)
            fading = self._update_softmax(panel, first, count, score)
            self._add_values(panel, first, count, fading)

    def _read(self, pointer: Reg, row: Size) -> Reg:
        return self.b.load(pointer, row * self.width, F32, self.width, changing=True)

    def _multiply_keys(self, panel: Size, first: Size, count: Size) -> None:
        """Fills `scores` with the products of a block of keys and a panel of queries."""
        k = self.k
        b = self.b
        width = self.width
        scores = k.pointer(self.scores)
        left = b.address(k.pointer(self.key), first * self.depth, F32)
        with b.unless_empty(self.depth) as has_terms:
            right = b.address(k.pointer(self.query), panel * self.depth * width, F32)
            self.tile.call(
                b,
                left=left,
                rows=(self.key_rows, count),
                steps=self.depth,
                right=right,
                out=scores,
                out_stride=width,
            )
        if has_terms.condition.constant is None:
            with b.otherwise(has_terms), b.loop(count) as key:
                b.store(scores, key * width, b.constant(0, F32, width))

    def _update_softmax(self, panel: Size, first: Size, count: Size, score: Scorer) -> Reg:
        """Turns the products into weights. Gives the factor by which a higher maximum scales all earlier weights."""
        k = self.k
        b = self.b
        width = self.width
        scores = k.pointer(self.scores)
        old_peak = self._read(k.pointer(self.peaks), panel)
        peak = b.variable(old_peak)
        with b.loop(count) as key:
            value = score(key, self._read(scores, key))
            if self.core.score is not _PRODUCT:
                b.store(scores, key * width, value)
            peak.set(b.op("max", value, peak.get()))
        b.store(k.pointer(self.peaks), panel * width, peak.get())
        if self.core.band:
            self._keep_band(panel, first, count)
        # While every score is -inf, each weight must come out as 0 and not as NaN.
        shift = b.select(peak.get() > -math.inf, peak.get(), 0)
        total = self._exponentiate(count, shift)
        fading = Maths(b, F32).weight(old_peak - shift)
        b.store(k.pointer(self.totals), panel * width, b.fma(self._read(k.pointer(self.totals), panel), fading, total))
        return fading

    def _add_values(self, panel: Size, first: Size, count: Size, fading: Reg) -> None:
        """output = output * fading + weights @ values"""
        k = self.k
        b = self.b
        width = self.width
        scores = k.pointer(self.scores)
        output = b.address(k.pointer(self.output), panel * self.results * width, F32)
        with b.when(b.any(fading.differs(1)) & (b.size(first) > 0)), b.loop(self.features) as feature:
            b.store(output, feature * width, self._read(output, feature) * fading)
        with b.unless_empty(self.features):
            replace(self.tile, stride=_SLAB).call(
                b,
                left=b.address(k.pointer(self.value), first * _SLAB, F32),
                rows=(self.feature_rows, self.features),
                steps=count,
                right=scores,
                out=output,
                out_stride=width,
                accumulate=1,
            )

    def _exponentiate(self, count: Size, shift: Reg) -> Reg:
        """Turns the scores into weights, and gives their sums. Keys go side by side, to hide the latency."""
        b = self.b
        scores = self.k.pointer(self.scores)
        width = self.width
        together = self.keys_together * width
        for spare in range(self.keys_together - 1):
            b.store(scores, (count + spare) * width, b.constant(-math.inf, F32, width))
        shifts = b.shuffle(shift, shift, [*range(width)] * self.keys_together)
        total = b.variable(0, F32, width)
        with b.loop(ceil_div(count, self.keys_together)) as i:
            weights = Maths(b, F32).weight(b.load(scores, i * together, F32, together, changing=True) - shifts)
            b.store(scores, i * together, weights)
            total.set(total.get() + reduce(add, (b.part(weights, at, width) for at in range(0, together, width))))
        return total.get()

    def _finish_panel(self, panel: Size) -> None:
        """Divides by the sum of the weights, and runs the epilogue."""
        k = self.k
        b = self.b
        core = self.core
        width = self.width
        total = b.load(k.pointer(self.totals), panel * width, F32, width, changing=True)
        is_defined = total > 0 if core.zero_undefined else b.size(self.keys) > 0
        if core.band:
            peak = self._read(k.pointer(self.peaks), panel)
            with b.loop(len(core.band)) as row:
                weight = Maths(b, F32).weight(self._read(self._band(panel), row) - peak)
                b.store(self._band(panel), row * width, weight * (1 / total))
        with b.loop(self.features) as feature:
            place = (panel * self.results + feature) * width
            summed = b.load(k.pointer(self.output), place, F32, width, changing=True)
            # Weights that are all 0 still let a value that is not finite through.
            weightless = b.variable(b.select(total.equals(0), summed, 0))
            if core.zero_undefined:
                with b.when(b.any(total.differs(total)), rare=True), b.loop(self.keys) as key:
                    value = b.load(k.pointer(self.value), self._in_slabs(key, feature), F32, changing=True)
                    weightless.set(b.fma(value, 0, weightless.get()))
            b.store(k.pointer(self.output), place, b.select(is_defined, summed * (1 / total), weightless.get()))
        is_whole = core.queries.extent % width == 0
        column = axis("c", width if is_whole else b.define(minimum(width, self.queries.count - panel * width), 1))
        at = self.head | {core.queries: self.queries.start + panel * width + column}
        stage = substituted(replace(self.stage, core=None), (column, core.features), at)
        result = scalars.load(self.output, [(panel * self.results + core.features) * width + column])
        emit_stage(k, replace(stage, body=scalars.replace_parts(stage.body, {scalars.result(F32): result})))
