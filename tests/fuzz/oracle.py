"""What a model should give, and how far rounding may move each element of that.

A random graph can be as ill-conditioned as it likes, so no fixed tolerance serves. Where results differ by more than
a few ulps, the interpreter runs again with a rounding error added after every inexact op. An element may be off by
a few times what that moves it.
"""

from dataclasses import replace
from functools import cached_property

import ml_dtypes
import numpy as np

import planish
from planish.base.dtypes import F64, dtype_of
from planish.interpret.graphs import interpret
from planish.ir.graph import Kind
from planish.operators import FUNCTIONS
from planish.rewrite import expand_composites

_NOISY_RUNS = (3, 32)  # a few explain most differences
_ROUNDED = {"mul", "div", "pow", "sqrt", "rsqrt"} | {n for n, f in FUNCTIONS.items() if f.cost == 16}


class Unstable(Exception):
    """Rounding decides a shape, or whether the model fails."""


def input_symbols(graph, arrays):
    pairs = (pair for x, array in zip(graph.inputs, arrays) for pair in zip(x.shape, array.shape))
    return {size: extent for size, extent in pairs if not isinstance(size, int)}


class Oracle:
    def __init__(self, reference, feeds):
        compiled, self.arrays = reference.compiled_for(feeds)
        self.graph = compiled.executable.graph
        self.is_finite = self.is_portable = True
        """Whether ONNX defines every step, and onnxruntime can be held to it."""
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
            self.is_finite &= is_finite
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

    def _spread(self, is_peer, count):
        if (is_peer, count) not in self._spreads:
            _ = self._expanded
            rng = np.random.default_rng(0)
            try:
                runs = [self._run(lambda *step: _disturb(rng, is_peer, *step)) for _ in range(count)]
                runs += [self._run(_cancel)] if count == _NOISY_RUNS[-1] else []
            except planish.PlanishError:
                raise Unstable from None
            if any(got.shape != want.shape for run in runs for got, want in zip(run, self.results)):
                raise Unstable
            self._spreads[is_peer, count] = [
                np.max([_spread_of(run[n], want) for run in runs], 0) for n, want in enumerate(self.results)
            ]
        return self._spreads[is_peer, count]

    def mismatch(self, results, *, is_peer=False):
        """Describes the first result that is wrong, if any is."""
        for number, (name, got, want) in enumerate(zip(self.graph.output_names, results, self.results, strict=True)):
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                self._spread(is_peer, _NOISY_RUNS[-1])
                return f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
            excess = _distance(got, want) - _few_ulps(want)
            wrong = excess > 0
            for runs in _NOISY_RUNS:
                if wrong.any():
                    wrong &= excess > 6 * self._spread(is_peer, runs)[number]
            if wrong.any():
                at = tuple(map(int, np.argwhere(wrong)[0]))
                return f"{name}{list(at)} is {got[at]}, not {want[at]} ({wrong.sum()} of {wrong.size} differ)"
        return None


def _is_float(array):
    return dtype_of(array.dtype).is_float


def _magnitudes(array):
    return np.nan_to_num(np.abs(array.astype(np.float64)), nan=0, posinf=0)


def _few_ulps(want):
    if not _is_float(want):
        return 0
    limits = ml_dtypes.finfo(want.dtype)
    return _magnitudes(want) * float(limits.eps) * (8 if want.itemsize > 2 else 1) + float(limits.tiny)


def _distance(got, want):
    if not _is_float(want):
        return np.where(got == want, 0, np.maximum(np.abs(got.astype(np.float64) - want.astype(np.float64)), 1))
    with np.errstate(all="ignore"):
        got, want = got.astype(np.float64), want.astype(np.float64)
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        return np.where(same, 0, np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf))


def _spread_of(noisy, want):
    """An integer that rounding can move at all may be anything."""
    distance = _distance(noisy, want)
    return distance if _is_float(want) else np.where(distance > 0, np.inf, 0)


def _cancel(value, array, operands):
    """Terms of a product that cancel may swallow the rest, and leave exactly 0. Noise would almost never give that."""
    if value.node and value.node.op.kind is Kind.CONTRACTION and value.dtype.is_float and array.flags.writeable:
        terms = replace(value.node.op, dtype=F64).evaluate(*map(_magnitudes, operands))
        array[np.abs(array.astype(np.float64)) < terms * np.finfo(value.dtype.compute.numpy).eps] = 0


def _disturb(rng, is_peer, value, array, operands):
    """Changes a result in place, by as much as another correct way to compute it might."""
    op = value.node.op if value.node else None
    if op is None or not value.dtype.is_float or op.kind in (Kind.SOURCE, Kind.VIEW, Kind.HOST) or not array.size:
        return
    if not array.flags.writeable or any(np.may_share_memory(array, x) for x in operands):
        return
    function = getattr(op, "combine", None) or op.name
    if function in ("min", "max") or op.kind is not Kind.POINTWISE:
        array[...] = np.where((array == 0) & (rng.random(array.shape) < 0.5), -array, array)
    if function in ("exp", "sigmoid"):  # these may give 0 in place of a subnormal number
        array[...] = np.where((array < np.finfo(np.float32).tiny * 2) & (rng.random() < 0.5), 0, array)
    if op.name == "cumulate" and function == "add" and array.itemsize == 4 and rng.random() < 0.5:
        array[...] = np.cumsum(operands[0], op.axis)  # engines add in f32, where equal terms make the sum drift
    scale = _magnitudes(array)
    if op.kind is Kind.CONTRACTION:
        wide = replace(op, dtype=F64)
        terms = wide.evaluate(*(np.ones(x.shape) for x in operands)) if array.itemsize > 2 else 1
        # In Winograd's method, the largest element of a tile sets the error of all. Two axes magnify a long sum's.
        tile = 3 * np.sqrt(np.maximum(terms / 50, 1)) if getattr(op, "strides", ()) == (1, 1) else 3
        typical = [np.sqrt(np.sum(_magnitudes(x) ** 2) / max(x.size, 1)) for x in operands]
        scale = scale + typical[0] * typical[1] * 2 + (tile * scale.max() if op.name == "conv" else scale.mean())
        # A few large terms may cancel, and a direct sum in f32 is typically off by sqrt(terms) / 7 epsilons.
        squares = wide.evaluate(*(_magnitudes(x) ** 2 for x in operands))
        scale = np.maximum(scale, np.sqrt(squares * np.maximum(terms / 25, 1)))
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
    elif function == "normal_cdf" or (is_peer and FUNCTIONS.get(function, FUNCTIONS["add"]).cost == 16):
        scale = scale + 1  # their error is absolute
    # Planish rounds 16-bit floats once, from f32. onnxruntime keeps f32 from one op to the next.
    epsilon = float(ml_dtypes.finfo(array.dtype).eps) * (2 if array.itemsize > 2 else 1)
    noise = rng.uniform(-1, 1, array.shape) * scale * epsilon * (4 if is_peer and array.itemsize > 2 else 1)
    array[...] = np.where(noise == 0, array, (array.astype(np.float64) + noise).astype(array.dtype))


def _may_round_otherwise(value, function, is_peer):
    if function in ("add", "sub"):  # as part of a fused multiply-add
        return is_peer or any(x.operands("mul") for x in value.node.inputs)
    if function == "cast" and value.dtype.bits == 16:  # a norm that is computed whole keeps its mean in f32
        is_mean = any(x.node and x.node.op.kind is Kind.REDUCTION for x in value.source.operands("div"))
        return is_peer or (is_mean and any(user.op.name == "sub" for user in value.users))
    return function in _ROUNDED
