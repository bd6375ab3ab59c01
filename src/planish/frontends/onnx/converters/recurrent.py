"""RNN, GRU and LSTM."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, Array
from planish.base.errors import ModelError
from planish.frontends.onnx.microsoft import MICROSOFT
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import activations as functions
from planish.operators.library.recurrent import Layer, PackedWeights, gru, lstm, rnn
from planish.operators.primitives.quantisation import dequantise, named
from planish.operators.primitives.scaled import QuantisedMatrix
from planish.operators.primitives.sources import numbers

_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# Recurrent weights of one direction. Fewer stay in the cache as floats, and unpacking them is slower (on x86-64).
_LEAST_PACKED = 1 << 17
_DEFAULT_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}

# Each with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "sigmoid": (functions.sigmoid, ()),
    "tanh": (functions.tanh, ()),
    "relu": (functions.relu, ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "leakyrelu": (functions.leaky_relu, (0.01,)),
    "thresholdedrelu": (functions.thresholded_relu, (1,)),
    "scaledtanh": (lambda x, alpha, beta: functions.tanh(x * beta) * alpha, (1, 1)),
    "hardsigmoid": (functions.hard_sigmoid, (0.2, 0.5)),
    "elu": (functions.elu, (1,)),
    "softsign": (functions.softsign, ()),
    "softplus": (functions.softplus, ()),
}


@dataclass(frozen=True)
class _Activation:
    name: str
    parameters: tuple[float, ...]

    def __call__(self, x: Value) -> Value:
        return _ACTIVATIONS[self.name][0](x, *self.parameters)


def _activations(node: OnnxNode, kind: str, directions: int) -> list[list[_Activation]]:
    """For each direction. The alphas and betas go in turn to the functions that take one."""
    each = len(_DEFAULT_ACTIVATIONS[kind])
    names = [name.lower() for name in node.get("activations") or _DEFAULT_ACTIVATIONS[kind] * directions]
    if len(names) < each * directions or not _ACTIVATIONS.keys() >= set(names):
        raise ModelError(f"{kind} takes {each} of {', '.join(_ACTIVATIONS)} for each direction, not {names}")
    supplies = iter(node.get("activation_alpha", ())), iter(node.get("activation_beta", ()))
    found = [
        _Activation(name, tuple(next(supply, default) for supply, default in zip(supplies, _ACTIVATIONS[name][1])))
        for name in names
    ]
    return [found[d * each : (d + 1) * each] for d in range(directions)]


@converter("RNN", "GRU", "LSTM")
def recurrent(
    node: OnnxNode,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    pack: Callable[[range], PackedWeights] | None = None,
) -> list[Value]:
    """`pack` gives the weights of some directions in bytes, where the model has them so."""
    kind = node.op_type.removeprefix("DynamicQuantize")
    direction = node.get("direction", "forward")
    if direction not in _DIRECTIONS:
        raise ModelError(f"the direction '{direction}' is none of {', '.join(_DIRECTIONS)}")
    if node.get("clip", 1) <= 0:  # some runtimes take that for no limit, and others for a limit
        raise ModelError(f"the attribute 'clip' is {node['clip']}, but must be above 0")
    backward = _DIRECTIONS[direction]
    node.confirm("hidden_size", r.shape[-1], "the recurrent weights")
    activations = _activations(node, kind, len(backward))
    if node.get("layout"):
        x = ops.move_axis(x, 0, 1)
        hidden, memory = (None if state is None else ops.move_axis(state, 0, 1) for state in (hidden, memory))

    def run(first: int, count: int) -> list[Value]:
        def part(value: Value) -> Value:
            return value if count == len(backward) else ops.narrow(value, 0, first, count)

        halves = [None, None] if bias is None else ops.split(part(bias), -1, [bias.shape[-1] // 2] * 2)
        packed = pack(range(first, first + count)) if pack else None
        sides = backward[first : first + count]
        layer = Layer(part(w), part(r), halves[0], halves[1], sides, node.get("clip"), packed)
        h, c, p = (None if value is None else part(value) for value in (hidden, memory, peepholes))
        if kind == "RNN":
            return rnn(x, layer, h, lengths, activations[first][0])
        if kind == "GRU":
            return gru(x, layer, h, lengths, activations[first], reset_after=bool(node["linear_before_reset"]))
        return lstm(x, layer, h, c, lengths, activations[first], peepholes=p, coupled=bool(node.get("input_forget")))

    if activations[0] == activations[-1]:
        results = run(0, len(backward))
    else:
        results = [ops.concat(pair, -3) for pair in zip(run(0, 1), run(1, 1))]
    return [ops.move_axis(result, -2, 0) for result in results] if node.get("layout") else results


@converter("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantised_lstm(
    node: OnnxNode,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    memory: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
) -> list[Value]:
    """The states are never rounded to bytes."""
    by_input = _ByteWeights.of(w, w_scale, w_zero)
    by_state = _ByteWeights.of(r, r_scale, r_zero)

    def pack(directions: range) -> PackedWeights:
        return PackedWeights(by_input.matrix(directions), [by_state.matrix([each]) for each in directions])

    can_pack = by_input.is_constant and by_state.is_constant and x.dtype is F32
    is_worth_it = can_pack and math.prod(numbers(r.shape[1:])) >= _LEAST_PACKED
    operands = by_input.restored(), by_state.restored(), bias, lengths, hidden, memory, peepholes
    return recurrent(node, x, *operands, pack=pack if is_worth_it else None)


@dataclass(frozen=True)
class _ByteWeights:
    codes: Value  # [direction, depth, gates * hidden]
    scales: Value  # [direction, 1, gates * hidden or 1]
    zeros: Value  # likewise

    @classmethod
    def of(cls, codes: Value, scales: Value, zeros: Value) -> "_ByteWeights":
        def by_column(parameter: Value) -> Value:
            directions, _, columns = codes.shape
            name = named(parameter, "the scale or zero point")
            if parameter.size != directions:
                parameter = ops.match_shape(parameter, (directions, columns), name)
            return ops.reshape(parameter, (directions, 1, -1))

        return cls(codes, by_column(scales), by_column(zeros))

    @property
    def is_constant(self) -> bool:
        return self.codes.size != 0 and all(x.constant is not None for x in (self.codes, self.scales, self.zeros))

    def restored(self) -> Value:
        return ops.transpose(dequantise(self.codes, self.scales, self.zeros), (0, 2, 1))

    def matrix(self, directions: Sequence[int]) -> QuantisedMatrix:
        """[directions * gates * hidden, depth]"""

        def rows(x: Value) -> Array:
            assert x.constant is not None
            spread = np.broadcast_to(x.constant, (*x.constant.shape[:2], *numbers(self.codes.shape[2:])))
            return np.concatenate([spread[direction].T for direction in directions])

        return QuantisedMatrix.of_integers(rows(self.codes), rows(self.scales), rows(self.zeros))
