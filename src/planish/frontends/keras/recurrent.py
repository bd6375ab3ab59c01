"""Keras's recurrent layers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from planish import operators as ops
from planish.frontends.keras.layers import activation_of, weight
from planish.frontends.keras.registry import Apply, array, insist, optional, read_layer, reader
from planish.ir.graph import Value
from planish.operators.library import recurrent

States = Sequence[Value] | Value | None


@reader("LSTM", "GRU", "SimpleRNN")
def recurrent_layer(layer: Any) -> Apply:
    insist(layer, not layer.stateful, "keeps its state between calls")
    kind = type(layer).__name__
    cell = layer.cell
    kernel = partial(weight, array(cell.kernel).T[None], layer.name)
    state_kernel = partial(weight, array(cell.recurrent_kernel).T[None], layer.name, "recurrent_kernel")
    bias = optional(cell.bias)
    biases = [] if bias is None else list(bias.reshape(-1, 1, bias.shape[-1]))  # a GRU may have two
    activate = activation_of(cell)
    gate = activate if kind == "SimpleRNN" else activation_of(cell, "recurrent_activation")
    resets_after = kind == "GRU" and cell.reset_after
    goes_backwards = layer.go_backwards
    returns_sequences = layer.return_sequences
    returns_state = layer.return_state

    def apply(sequences: Value, initial_state: States = None) -> Value | list[Value]:
        given = [initial_state] if isinstance(initial_state, Value) else initial_state or []
        hidden, memory, *_ = [*(ops.unsqueeze(state, 0) for state in given), None, None]
        x = ops.move_axis(sequences, 1, 0)
        x = ops.flip(x, 0) if goes_backwards else x
        input_bias, state_bias, *_ = [*map(ops.constant, biases), None, None]
        weights = recurrent.Layer(kernel(), state_kernel(), input_bias, state_bias)
        if kind == "LSTM":
            steps, *last = recurrent.lstm(x, weights, hidden, memory, None, (gate, activate, activate), order="ifco")
        elif kind == "GRU":
            steps, *last = recurrent.gru(x, weights, hidden, None, (gate, activate), reset_after=resets_after)
        else:
            steps, *last = recurrent.rnn(x, weights, hidden, None, activate)
        states = [ops.squeeze(state, 0) for state in last]
        y = ops.move_axis(ops.squeeze(steps, 1), 0, 1) if returns_sequences else states[0]
        return [y, *states] if returns_state else y

    return apply


@reader("Bidirectional")
def bidirectional(layer: Any) -> Apply:
    mode = layer.merge_mode
    insist(layer, mode in ("concat", "sum", "mul", "ave") and not layer.return_state, "has several results")
    forward = read_layer(layer.forward_layer)
    backward = read_layer(layer.backward_layer)
    returns_sequences = layer.return_sequences

    def apply(sequences: Value) -> Value:
        a = forward(sequences)
        b = ops.flip(backward(sequences), 1) if returns_sequences else backward(sequences)
        if mode == "concat":
            return ops.concat([a, b], -1)
        return a * b if mode == "mul" else (a + b) / (2 if mode == "ave" else 1)

    return apply
