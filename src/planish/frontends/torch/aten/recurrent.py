"""Recurrent layers. PyTorch would unroll them for one length, so they are traced as an op of our own."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from planish import operators as ops
from planish.frontends.torch.registry import Call, converter
from planish.ir.graph import Value
from planish.operators.library.activations import relu, tanh
from planish.operators.library.recurrent import Layer, gru, lstm, rnn

_KINDS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}


@torch.library.custom_op("planish::recurrent", mutates_args=())
def _layer(kind: str, x: Tensor, state: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
    """[time, batch, input] gives [time, batch, directions * hidden] and the last state. It is only ever traced."""
    raise NotImplementedError


@_layer.register_fake
def _shapes(kind: str, x: Tensor, state: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
    directions, _, hidden = state[0].shape
    return [x.new_empty((*x.shape[:2], directions * hidden)), *(part.new_empty(part.shape) for part in state)]


class WholeRecurrentLayers(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in _KINDS or len(args) != 9 or not isinstance(args[3], bool):
            return function(*args, **(kwargs or {}))
        x, state, weights, _, layers, dropout, training, bidirectional, batch_first = args
        state = list(state) if function is torch.lstm else [state]
        directions = 2 if bidirectional else 1
        if (dropout and training) or state[0].shape[-1] != state[-1].shape[-1]:  # the second is a projection
            return function(*args)
        x = x.transpose(0, 1) if batch_first else x
        each = len(weights) // layers
        ends = []
        for number in range(layers):
            start = [part[number * directions : (number + 1) * directions] for part in state]
            x, *end = _layer(_KINDS[function], x, start, list(weights[number * each : (number + 1) * each]))
            ends.append(end)
        return x.transpose(0, 1) if batch_first else x, *(torch.cat(parts) for parts in zip(*ends))


@converter("planish::recurrent")
def recurrent(call: Call, kind: str, x: Value, state: list[Value], weights: list[Value]) -> list[Value]:
    is_bidirectional = ops.static_size(state[0].shape[0], "the number of directions") == 2
    backward = (False, True) if is_bidirectional else (False,)
    each = len(weights) // len(backward)
    w, r, *biases = (ops.stack(weights[i::each], 0) for i in range(each))
    layer = Layer(w, r, biases[0] if biases else None, biases[1] if biases else None, backward)
    if kind == "lstm":
        states, *last = lstm(x, layer, state[0], state[1], order="ifco")
    elif kind == "gru":
        states, *last = gru(x, layer, state[0], reset_after=True, order="rzh")
    else:
        states, *last = rnn(x, layer, state[0], activation=tanh if kind == "tanh" else relu)
    steps, directions, batch, hidden = states.shape
    return [ops.reshape(ops.transpose(states, (0, 2, 1, 3)), (steps, batch, directions * hidden)), *last]
