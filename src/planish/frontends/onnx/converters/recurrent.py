"""RNN, GRU and LSTM."""

from collections.abc import Callable
from dataclasses import dataclass

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.onnx.microsoft import MICROSOFT
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import activations as functions
from planish.operators.library.recurrent import Layer, gru, lstm, rnn
from planish.operators.primitives.quantisation import dequantise

_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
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
) -> list[Value]:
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
        hidden, memory = (state and ops.move_axis(state, 0, 1) for state in (hidden, memory))

    def run(first: int, count: int) -> list[Value]:
        def part(value: Value) -> Value:
            return value if count == len(backward) else ops.narrow(value, 0, first, count)

        halves = [None, None] if bias is None else ops.split(part(bias), -1, [bias.shape[-1] // 2] * 2)
        layer = Layer(part(w), part(r), halves[0], halves[1], backward[first : first + count], node.get("clip"))
        h, c, p = (value and part(value) for value in (hidden, memory, peepholes))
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
    """The weights are restored to floats, and the states are never rounded to bytes."""

    def restored(weights: Value, scale: Value, zero: Value) -> Value:
        scale, zero = (ops.reshape(each, (weights.shape[0], 1, -1)) for each in (scale, zero))
        return ops.transpose(dequantise(weights, scale, zero), (0, 2, 1))

    w = restored(w, w_scale, w_zero)
    r = restored(r, r_scale, r_zero)
    return recurrent(node, x, w, r, bias, lengths, hidden, memory, peepholes)
