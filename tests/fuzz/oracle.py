"""What a model should give, and how far rounding may move each element of that.

A random graph can be as ill-conditioned as it likes, so no fixed tolerance serves. Where results differ by more than
a few ulps, the interpreter runs again with a rounding error added after every inexact op. An element may be off by
a few times what that moves it. So it is with the sign of a zero, and with the last bit of a 16-bit float: each must be
the interpreter's unless such a run changes it.
"""

from dataclasses import replace
from functools import cached_property, partial

import ml_dtypes
import numpy as np

import planish
from planish.base.dtypes import F64, dtype_of
from planish.interpret.graphs import interpret
from planish.ir.graph import Kind
from planish.operators import FUNCTIONS
from planish.operators.primitives.contractions import Contract
from planish.operators.primitives.scaled import ScaledProduct
from planish.rewrite import expand_composites

_NOISY_RUNS = (3, 32)  # a few explain most differences
_LOUD = 8  # times the usual error, so that what it does not move is surely far from where a 16-bit float rounds
_MOST_SPILL = 256  # in Winograd's convolution: how much more an output may round than its own window accounts for
_ROUNDED = {"mul", "div", "pow", "sqrt", "rsqrt"} | {n for n, f in FUNCTIONS.items() if f.is_approximated}


class Unstable(Exception):
    """Rounding decides a shape, or whether the model fails."""


def input_symbols(graph, arrays):
    pairs = (pair for x, array in zip(graph.inputs, arrays) for pair in zip(x.shape, array.shape))
    return {size: extent for size, extent in pairs if not isinstance(size, int)}


class Oracle:
    def __init__(self, reference, feeds):
        compiled, self.arrays = reference.compiled_for(feeds)
        self.graph = compiled.executable.graph
        self.is_portable = True
        """Whether ONNX defines every step, and onnxruntime can be held to it."""
        self.suits_a_gpu = True
        """Whether WGSL fixes every step. It may take a subnormal for 0, and turn a * b + a * c into a * (b + c)."""
        self.results = self._run(self._note_undefined)
        self._spreads = {}

    def _run(self, observe):
        seen = {}

        def on_value(value, array):
            seen[value] = array
            with np.errstate(all="ignore"):
                observe(value, array, [seen.get(x) for x in value.node.inputs] if value.node else [])

        return interpret(self.graph, self.arrays, input_symbols(self.graph, self.arrays), on_value)

    def _note_undefined(self, value, array, operands):
        name = value.node.op.name if value.node else "input"
        if value.dtype.is_float:
            is_finite = bool(np.isfinite(array.astype(np.float64)).all())
            self.suits_a_gpu &= not ((array != 0) & (np.abs(array) < np.finfo(np.float32).tiny)).any()
            if value.node and value.node.op.kind is Kind.CONTRACTION:
                self.suits_a_gpu &= not any(np.isinf(x.astype(np.float64)).any() for x in operands)
            is_padding = name == "reindex" or (name == "constant" and array.size == 1 and array < 0)
            self.is_portable &= is_finite or bool(is_padding)
        elif name == "cast" and value.source.dtype.is_float and value.dtype.is_integer:
            wide = operands[0].astype(np.float64)
            self.is_portable &= bool(((wide >= value.dtype.lowest) & (wide < value.dtype.highest)).all())
        elif name in ("div", "rem"):
            overflows = value.dtype.is_signed and (operands[0] == value.dtype.lowest).any()
            self.is_portable &= bool(operands[1].all()) and not overflows
        elif name in ("shl", "shr"):
            self.is_portable &= bool((operands[1] < value.dtype.bits).all())
        elif len(operands) == 1 and getattr(value.node.op, "combine", None) == "mul":  # it may wrap back to 0
            self.is_portable &= (value.node.op.evaluate(np.maximum(_magnitudes(operands[0]), 1)) < 2**15).all()
        is_literal = name == "sizes" or (name == "constant" and array.size == 1)
        if value.dtype.is_integer and value.dtype.bits > 16 and not is_literal and array.size:
            # onnxruntime takes many integer ops through floats, where they do not wrap.
            self.is_portable &= np.abs(array.astype(np.float64)).max() < 2**15

    @cached_property
    def _expanded(self):
        expand_composites(self.graph, tiled_attention=False)

    def _spread(self, is_peer, count, loudness=1):
        key = is_peer, count, loudness
        if key not in self._spreads:
            _ = self._expanded
            rng = np.random.default_rng(0)
            try:
                runs = [self._run(partial(_disturb, rng, is_peer, loudness)) for _ in range(count)]
                runs += [self._run(_cancel)] if count == _NOISY_RUNS[-1] else []
            except planish.PlanishError:
                raise Unstable from None
            if any(got.shape != want.shape for run in runs for got, want in zip(run, self.results)):
                raise Unstable
            self._spreads[key] = [
                np.max([_spread_of(run[n], want) for run in runs], 0) for n, want in enumerate(self.results)
            ]
        return self._spreads[key]

    def _beyond_rounding(self, excess, number, is_peer, loudness=1):
        wrong = excess > 0
        for runs in _NOISY_RUNS:
            if wrong.any():
                wrong &= excess > 6 * self._spread(is_peer, runs, loudness)[number]
        return wrong

    def mismatch(self, results, *, is_peer=False):
        """Describes the first result that is wrong, if any is."""
        for number, (name, got, want) in enumerate(zip(self.graph.output_names, results, self.results, strict=True)):
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                self._spread(is_peer, _NOISY_RUNS[-1])
                return f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
            distance = _distance(got, want, signed_zeros=not is_peer)
            wrong = self._beyond_rounding(distance - _few_ulps(want), number, is_peer)
            if _is_float(want) and want.itemsize == 2 and not is_peer:
                wrong |= self._beyond_rounding(distance, number, is_peer, _LOUD)
            if wrong.any():
                at = tuple(map(int, np.argwhere(wrong)[0]))
                return f"{name}{list(at)} is {got[at]}, not {want[at]} ({wrong.sum()} of {wrong.size} differ)"
        return None


def _is_float(array):
    return dtype_of(array.dtype).is_float


def _magnitudes(array):
    return np.nan_to_num(np.abs(array.astype(np.float64)), nan=0, posinf=0)


def _floor(dtype):
    """The difference that is always allowed."""
    limits = ml_dtypes.finfo(dtype)
    return float(limits.smallest_subnormal if dtype == np.float16 else limits.tiny)


def _few_ulps(want):
    if not _is_float(want):
        return 0
    epsilon = float(ml_dtypes.finfo(want.dtype).eps)
    return _magnitudes(want) * epsilon * (8 if want.itemsize > 2 else 1) + _floor(want.dtype)


def _distance(got, want, *, signed_zeros=True):
    """The two zeros lie just too far apart."""
    if not _is_float(want):
        return np.where(got == want, 0, np.maximum(np.abs(got.astype(np.float64) - want.astype(np.float64)), 1))
    between_zeros = 2 * _floor(want.dtype) * signed_zeros
    with np.errstate(all="ignore"):
        got, want = got.astype(np.float64), want.astype(np.float64)
        apart = np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf)
        apart = np.where(got == want, (np.signbit(got) != np.signbit(want)) * between_zeros, apart)
        return np.where(np.isnan(got) & np.isnan(want), 0, apart)


def _spread_of(noisy, want):
    """An integer that rounding can move at all may be anything."""
    distance = _distance(noisy, want)
    return distance if _is_float(want) else np.where(distance > 0, np.inf, 0)


def _in_floats(op, operands):
    """A product with packed weights as a plain one. Any other stays as it is."""
    if not isinstance(op, ScaledProduct):
        return op, operands
    x, *planes = operands
    rows = tuple(range(x.ndim - 1))
    plain = Contract((*rows, x.ndim), (x.ndim - 1, x.ndim), (*rows, x.ndim - 1), F64)
    return plain, [x, op.format.decode(*planes)[:, : x.shape[-1]]]


def _round_inputs(rng, op, array, operands):
    """Each input may move by half a step of its block, and one that is not finite spoils its row's steps."""
    plain, (x, w) = _in_floats(op, operands)
    starts = np.arange(0, x.shape[-1], op.format.block)
    steps = np.repeat(np.maximum.reduceat(_magnitudes(x), starts, -1) / 127, op.format.block, -1)
    bound = plain.evaluate(steps[..., : x.shape[-1]] / 2, _magnitudes(w))
    array += rng.uniform(-1, 1, array.shape) * bound / 5  # the oracle allows six times what it sees
    array[~np.isfinite(x).all(-1)] = np.nan


def _cancel(value, array, operands):
    """Terms of a product that cancel may swallow the rest, and leave exactly 0. Noise would almost never give that."""
    if value.node and value.node.op.kind is Kind.CONTRACTION and value.dtype.is_float and array.flags.writeable:
        op, operands = _in_floats(value.node.op, operands)
        terms = replace(op, dtype=F64).evaluate(*map(_magnitudes, operands))
        array[np.abs(array.astype(np.float64)) < terms * np.finfo(value.dtype.compute.numpy).eps] = 0


def _product_error(op, result, operands):
    """What each element's rounding error is in proportion to. Terms that it does not sum have next to no say."""
    wide = replace(op, dtype=F64)
    left, right = map(_magnitudes, operands)
    if all((x == np.rint(x)).all() for x in (left, right)) and (wide.evaluate(left, right) < 2**24).all():
        return 0  # sums of small whole numbers are exact in any order
    terms = wide.evaluate(np.ones(left.shape), np.ones(right.shape))
    # A few large terms may cancel, and a direct sum in f32 is typically off by sqrt(terms) / 7 epsilons.
    direct = (_magnitudes(result) + np.sqrt(wide.evaluate(left**2, right**2))) * np.sqrt(np.maximum(terms / 25, 1))
    if op.name != "conv":
        return direct
    # In Winograd's method, the largest element of a tile sets the error of all. Two axes magnify a long sum's.
    tile = 3 * np.sqrt(np.maximum(terms / 50, 1)) if op.strides == (1, 1) else 3
    window = np.sqrt(wide.evaluate(left**2, np.ones(right.shape)) * np.sum(right**2) / max(right.size, 1))
    return np.maximum(direct, np.minimum(tile * np.max(_magnitudes(result) + window), _MOST_SPILL * window))


def _disturb(rng, is_peer, loudness, value, array, operands):
    """Changes a result in place, by as much as another correct way to compute it might."""
    op = value.node.op if value.node else None
    if op is None or not value.dtype.is_float or op.kind in (Kind.SOURCE, Kind.VIEW, Kind.HOST) or not array.size:
        return
    if not array.flags.writeable or any(np.may_share_memory(array, x) for x in operands):
        return
    function = getattr(op, "combine", None) or op.name
    if function in ("min", "max") or op.kind is not Kind.POINTWISE:
        is_negative = rng.random(array.shape) < rng.choice([0, 0.5, 1])
        array[...] = np.where(array == 0, np.where(is_negative, -0.0, 0.0), array)
    if function in ("exp", "sigmoid"):  # these may give 0 in place of a subnormal number
        array[...] = np.where((array < np.finfo(np.float32).tiny * 2) & (rng.random() < 0.5), 0, array)
    if op.name == "cumulate" and function == "add" and array.itemsize == 4 and rng.random() < 0.5:
        array[...] = np.cumsum(operands[0], op.axis)  # engines add in f32, where equal terms make the sum drift
    scale = _magnitudes(array)
    if op.kind is Kind.CONTRACTION:
        plain, factors = _in_floats(op, operands)
        scale = _product_error(plain, array, factors)
        if isinstance(op, ScaledProduct) and op.may_round_inputs:
            _round_inputs(rng, op, array, operands)
    elif op.kind is not Kind.POINTWISE and function == "add":
        scale = scale + _magnitudes(op.evaluate(*(np.abs(x) if _is_float(x) else x for x in operands)))
    elif op.kind is not Kind.POINTWISE and function == "mul":
        scale = scale * 8
        if op.kind is Kind.REDUCTION:  # in some order, the large factors overflow before the small ones come
            large = op.evaluate(np.maximum(_magnitudes(operands[0]), 1))
            array[large > np.finfo(value.dtype.compute.numpy).max] = np.nan
    elif not _may_round_otherwise(value, function, is_peer):
        return
    elif is_peer and function in ("add", "sub"):  # its batch norm scales both sides, and only then subtracts
        scale = sum(map(_magnitudes, operands))
    elif function == "normal_cdf" or (is_peer and FUNCTIONS.get(function, FUNCTIONS["add"]).is_approximated):
        scale = scale + 1  # their error is absolute
    epsilon = float(np.finfo(value.dtype.compute.numpy).eps) * 2
    noise = rng.uniform(-1, 1, array.shape) * scale * epsilon * loudness * (4 if is_peer else 1)
    array[...] = np.where(noise == 0, array, (array.astype(np.float64) + noise).astype(array.dtype))


def _may_round_otherwise(value, function, is_peer):
    if function in ("add", "sub"):  # as part of a fused multiply-add
        return is_peer or any(x.operands("mul") for x in value.node.inputs)
    return function in _ROUNDED
