"""Recurrent layers. The inputs are projected by one product ahead of the loop, and all directions share each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from planish import operators as ops
from planish.base.dtypes import I64
from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.operators.library.activations import clip, sigmoid, tanh
from planish.operators.primitives.scaled import QuantisedMatrix
from planish.symbolic import Size

Activation = Callable[[Value], Value]
Cell = Callable[[Value, list[Value]], list[Value]]


@dataclass(frozen=True)
class PackedWeights:
    input_weights: QuantisedMatrix  # [direction * gates * hidden, input]
    state_weights: Sequence[QuantisedMatrix]  # [gates * hidden, hidden] for each direction

    def of_state(self, state: Value) -> Value:
        """The products of [direction, batch, hidden] with each direction's weights."""
        parts = ops.split(state, 0, [1] * len(self.state_weights))
        return ops.concat([matrix.product(part) for matrix, part in zip(self.state_weights, parts)], 0)


@dataclass(frozen=True)
class Layer:
    """The weights of a layer. The first axis of each is the direction, and the gates follow each other on the next."""

    input_weights: Value  # [direction, gates * hidden, input]
    state_weights: Value  # [direction, gates * hidden, hidden]
    input_bias: Value | None = None
    state_bias: Value | None = None
    backward: tuple[bool, ...] = (False,)  # for each of one or two directions
    clip: float | None = None  # bounds what goes into the gates
    packed: PackedWeights | None = None  # the same weights, for an LSTM to multiply by without widening them

    def gate(self, activation: Activation, x: Value) -> Value:
        return activation(x if self.clip is None else clip(x, -self.clip, self.clip))


def rnn(
    x: Value, layer: Layer, hidden: Value | None, lengths: Value | None = None, activation: Activation = tanh
) -> list[Value]:
    """[time, batch, input] gives every state as [time, direction, batch, hidden], then the last one."""
    weights = _state_weights(layer, 1)

    def cell(given: Value, state: list[Value]) -> list[Value]:
        return [layer.gate(activation, ops.matmul(state[0], weights) + given)]

    return _run(x, layer, [layer.input_bias, layer.state_bias], [hidden], lengths, cell)


def gru(
    x: Value,
    layer: Layer,
    hidden: Value | None,
    lengths: Value | None = None,
    activations: Sequence[Activation] = (sigmoid, tanh),
    *,
    reset_after: bool,
    order: str = "zrh",
) -> list[Value]:
    """As `rnn`. `order` places the update (z) and reset (r) gates; the candidate (h) comes last."""
    weights = _state_weights(layer, 3)
    gate_activation, candidate_activation = activations
    size = weights.shape[1]

    def cell(given: Value, state: list[Value]) -> list[Value]:
        inputs = _gates(given, order)
        recurrent = ops.matmul(state[0], weights if reset_after else ops.narrow(weights, 2, 0, 2 * size))
        if reset_after and layer.state_bias is not None:
            recurrent += ops.unsqueeze(ops.widen(layer.state_bias), 1)
        own = _gates(recurrent, order if reset_after else order[:2])
        update, reset = (layer.gate(gate_activation, inputs[name] + own[name]) for name in "zr")
        past = reset * own["h"] if reset_after else ops.matmul(reset * state[0], ops.narrow(weights, 2, 2 * size, size))
        return [(1 - update) * layer.gate(candidate_activation, past + inputs["h"]) + update * state[0]]

    return _run(x, layer, [layer.input_bias, None if reset_after else layer.state_bias], [hidden], lengths, cell)


def lstm(
    x: Value,
    layer: Layer,
    hidden: Value | None,
    memory: Value | None,
    lengths: Value | None = None,
    activations: Sequence[Activation] = (sigmoid, tanh, tanh),
    *,
    peepholes: Value | None = None,
    coupled: bool = False,
    order: str = "iofc",
) -> list[Value]:
    """As `rnn`, and then the last cell state. `order` places the input, output, forget and cell gates."""
    weights = _state_weights(layer, 4)
    gate_activation, candidate_activation, output_activation = activations
    peephole = {}
    if peepholes is not None:
        peepholes = ops.match_shape(peepholes, (weights.shape[0], 3 * weights.shape[1]), "the peephole weights")
        peephole = _gates(ops.unsqueeze(ops.widen(peepholes), 1), "iof")

    def cell(given: Value, state: list[Value]) -> list[Value]:
        recurrent = layer.packed.of_state(state[0]) if layer.packed else ops.matmul(state[0], weights)
        gates = _gates(recurrent + given, order)

        def opening(name: str, seen: Value) -> Value:
            return layer.gate(gate_activation, gates[name] + peephole[name] * seen if peephole else gates[name])

        input_gate = opening("i", state[1])
        forget_gate = 1 - input_gate if coupled else opening("f", state[1])
        kept = forget_gate * state[1] + input_gate * layer.gate(candidate_activation, gates["c"])
        return [opening("o", kept) * output_activation(kept), kept]

    return _run(x, layer, [layer.input_bias, layer.state_bias], [hidden, memory], lengths, cell)


def _gates(x: Value, names: str) -> dict[str, Value]:
    return dict(zip(names, ops.split(x, -1, [x.shape[-1] // len(names)] * len(names))))


def _state_weights(layer: Layer, gates: int) -> Value:
    """[direction, hidden, gates * hidden]"""
    size = layer.state_weights.shape[-1] if layer.state_weights.rank else 0
    weights = ops.match_shape(layer.state_weights, (len(layer.backward), gates * size, size), "the recurrent weights")
    return ops.transpose(ops.widen(weights), (0, 2, 1))


def _run(
    x: Value, layer: Layer, biases: list[Value | None], initial: list[Value | None], lengths: Value | None, cell: Cell
) -> list[Value]:
    if x.rank != 3 or not x.dtype.is_float:
        raise ModelError(f"a recurrent layer takes floats of rank 3, not {x.type}")
    steps, batch, features = x.shape
    _, width, size = layer.state_weights.shape
    directions = len(layer.backward)
    ops.match_shape(layer.input_weights, (directions, width, features), "the input weights")
    weights = ops.transpose(ops.reshape(layer.input_weights, (directions * width, layer.input_weights.shape[2])))
    projected = layer.packed.input_weights.product(x) if layer.packed else ops.matmul(x, weights, x.dtype.compute)
    addends = [ops.widen(ops.match_shape(b, (directions, width), "the bias")) for b in biases if b is not None]
    if addends:
        projected += ops.reshape(sum(addends[1:], addends[0]), (directions * width,))
    shape = (directions, batch, size)
    start = [
        ops.full(shape, 0, projected.dtype) if s is None else ops.widen(ops.match_shape(s, shape, "the initial state"))
        for s in initial
    ]
    if lengths is not None:
        lengths = ops.unsqueeze(ops.cast(ops.match_shape(lengths, (batch,), "the list of lengths"), I64), 1)
        wrong = ops.read_size(ops.reduce("max", (lengths < 0) | (lengths > steps)), at_least_zero=True)
        ops.require(-wrong, "each sequence length must lie between 0 and {}", steps)

    def time(step: Size, direction: Size) -> Size:
        first, last = (steps - 1 - step if backward else step for backward in (layer.backward[0], layer.backward[-1]))
        return first + direction * (last - first)

    def body(step: Size, state: list[Value]) -> tuple[list[Value], list[Value]]:
        given = ops.reindex(projected, (directions, batch, width), lambda d, b, g: (time(step, d), b, d * width + g))
        after = cell(given, state)
        if lengths is None:
            return after, after[:1]
        live = ops.sizes([[[time(step, d)]] for d in range(directions)]) < lengths
        return [ops.where(live, new, old) for new, old in zip(after, state)], [ops.where(live, after[0], 0)]

    last, (states,) = ops.loop(steps, start, body)
    if lengths is not None:
        last = [ops.where(lengths > 0, state, 0) for state in last]
    if any(layer.backward):
        states = ops.reindex(states, states.shape, lambda t, d, b, h: (time(t, d), d, b, h))
    return [ops.cast(result, x.dtype) for result in (states, *last)]
