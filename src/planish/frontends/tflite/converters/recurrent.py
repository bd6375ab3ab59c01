"""Recurrent layers. Each keeps its state in variable tensors, which last from one call to the next."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, I8, I16, I32, I64, Array
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.tflite.converters.layers import check_positive, check_rank, dense, hybrid_dense, integer_sums
from planish.frontends.tflite.quantisation import activate, real, requantised
from planish.frontends.tflite.registry import Operation, converter
from planish.ir.graph import Value
from planish.operators.library import fixed_point, interpolated
from planish.operators.library.activations import clip, sigmoid, tanh
from planish.operators.library.fixed_point import Multiplier
from planish.symbolic import Size

Step = Callable[[Value, list[Value]], list[Value]]
"""Takes one step's projected input and the state. Gives the next state, whose first part is the result."""

_TANH = 4  # among the fused activations
_GATES = "ifco"  # input, forget, cell and output
# Where an LSTM's operands begin among its inputs.
_INPUT_WEIGHTS, _STATE_WEIGHTS, _PEEPHOLES, _BIASES, _PROJECTION, _HIDDEN, _CELL, _NORMS = 1, 5, 9, 12, 16, 18, 19, 20


def _activation(op: Operation, x: Value) -> Value:
    return tanh(x) if op.get("fused_activation_function") == _TANH else activate(op, x)


def _scales(op: Operation, numbers: Sequence[int]) -> Array:
    """One for each row of these matrices, taken together."""
    return np.concatenate([np.full(op.input(n).shape[0], op.input(n).scale) for n in numbers])


def _times(op: Operation, x: Value, operands: Sequence[Value | None], numbers: Sequence[int]) -> Value:
    """Floats times the rows of these operands."""
    w = _joined(op, operands, numbers)
    if w.dtype.is_float:
        return dense(x, w)
    return hybrid_dense(x, ops.bitcast(w, I8), _scales(op, numbers), is_asymmetric=op.get("asymmetric_quantize_inputs"))


def _joined(op: Operation, operands: Sequence[Value | None], numbers: Sequence[int]) -> Value:
    parts = [operands[n] for n in numbers if op.input(n)]
    return ops.concat([part for part in parts if part is not None], 0)


def _over_time(op: Operation, projected: Value, state: list[Value], step: Step) -> tuple[Value, list[Value]]:
    """The results of all steps, and the last state."""
    if projected.rank == 2:
        last = step(projected, state)
        return last[0], last
    check_rank(3, projected)
    time = 0 if op.get("time_major") else 1

    def body(at: Size, before: list[Value]) -> tuple[list[Value], list[Value]]:
        after = step(ops.squeeze(ops.narrow(projected, time, at, 1), time), before)
        return after, after[:1]

    last, (results,) = ops.loop(projected.shape[time], state, body)
    return ops.move_axis(results, 0, time), last


@converter("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(op: Operation, x: Value, w: Value, state_w: Value, bias: Value, hidden: Value) -> Value:
    if x.dtype is not F32:
        raise op.unsupported_types()
    operands = (x, w, state_w)

    def step(given: Value, state: list[Value]) -> list[Value]:
        return [_activation(op, given + _times(op, state[0], operands, [2]))]

    results, last = _over_time(op, _times(op, x, operands, [1]) + bias, [hidden], step)
    op.updates[4] = last[0]
    return results


@dataclass
class _Lstm:
    op: Operation
    operands: list[Value | None]
    gates: str
    """Without an input gate, that is one less the forget gate."""

    def numbers(self, first: int) -> list[int]:
        return [first + _GATES.index(gate) for gate in self.gates]

    def split(self, x: Value) -> dict[str, Value]:
        return dict(zip(self.gates, ops.split(x, -1, [x.shape[-1] // len(self.gates)] * len(self.gates))))

    def in_floats(self, x: Value) -> tuple[Value, Step]:
        op = self.op
        operands = self.operands
        biases = self.split(_joined(op, operands, self.numbers(_BIASES)))
        projected = _times(op, x, operands, self.numbers(_INPUT_WEIGHTS))

        def opened(gate: str, total: Value, cell: Value) -> Value:
            if gate != "c" and (peephole := operands[number := _PEEPHOLES + "ifo".index(gate)]) is not None:
                total += real(peephole, op.input(number)) * cell
            if (gain := operands[_NORMS + _GATES.index(gate)]) is not None:
                total = ops.layer_norm(total, gain, epsilon=1e-30)
            return _activation(op, total + biases[gate]) if gate == "c" else sigmoid(total + biases[gate])

        def step(given: Value, state: list[Value]) -> list[Value]:
            hidden, cell = state
            totals = self.split(given + _times(op, hidden, operands, self.numbers(_STATE_WEIGHTS)))
            forget = opened("f", totals["f"], cell)
            admit = opened("i", totals["i"], cell) if "i" in totals else 1 - forget
            cell = _clipped(forget * cell + admit * opened("c", totals["c"], cell), op.get("cell_clip"))
            hidden = opened("o", totals["o"], cell) * _activation(op, cell)
            if operands[_PROJECTION] is None:
                return [hidden, cell]
            hidden = _times(op, hidden, operands, [_PROJECTION])
            bias = operands[_PROJECTION + 1]
            return [_clipped(hidden if bias is None else hidden + bias, op.get("proj_clip")), cell]

        return projected, step

    def _gate_inputs(self, x: Value, source: int, first: int, bias: Value | None) -> Value:
        """In steps of 2 ** -12."""
        op = self.op
        numbers = self.numbers(first)
        if bias is None and x.dtype is I16:
            bias = ops.constant(0, I64)
        total = integer_sums(dense, x, op.input(source).zero, _joined(op, self.operands, numbers), np.zeros(1), bias)
        factors = (_scales(op, numbers) * op.input(source).scale).astype(np.float64) * 2**12
        return _halves(Multiplier.of(factors).times(total))

    def in_integers(self, x: Value) -> tuple[Value, Step]:
        op = self.op
        extras = self.operands[_PEEPHOLES:_BIASES] + self.operands[_PROJECTION:_HIDDEN] + self.operands[_NORMS:]
        if any(extras) or self.gates != _GATES or op.get("fused_activation_function") != _TANH:
            raise UnsupportedError("in integers, only a plain LSTM is supported: no peepholes, projection or norms")
        if op.input(_CELL).dtype is not I16 or x.dtype not in (I8, I16):
            raise op.unsupported_types()
        cell_scale = float(op.input(_CELL).scale)
        power = min(max(round(math.log2(cell_scale)) + 12, -30), 14)
        limit = int(min(max(op.get("cell_clip"), 0) / cell_scale, 32767))
        bias = _joined(op, self.operands, self.numbers(_BIASES))
        projected = ops.cast(self._gate_inputs(x, 0, _INPUT_WEIGHTS, bias), I16)

        def step(given: Value, state: list[Value]) -> list[Value]:
            recurrent = self._gate_inputs(state[0], _HIDDEN, _STATE_WEIGHTS, None)
            totals = self.split(_halves(ops.cast(given, I32) + recurrent) * 3)
            kept = Multiplier.of(2.0**-15).times(interpolated.sigmoid(totals["f"]) * ops.cast(state[1], I32))
            admitted = interpolated.sigmoid(totals["i"]) * interpolated.tanh(totals["c"])
            cell = _halves(_halves(kept) + _halves(Multiplier.of(2.0**-30 / cell_scale).times(admitted)))
            if op.get("cell_clip") > 0:
                cell = clip(cell, -limit, limit)
            squashed = interpolated.tanh(interpolated.in_sigmoid_steps(cell, 3 << max(power, 0), max(-power, 0)))
            hidden = op.input(_HIDDEN)
            shown = requantised(squashed * interpolated.sigmoid(totals["o"]), 2.0**-30 / float(hidden.scale), hidden)
            return [shown, ops.cast(cell, I16)]

        return projected, step


def _halves(x: Value) -> Value:
    return fixed_point.clamp(x, -32768, 32767, I32)


def _clipped(x: Value, limit: float) -> Value:
    return clip(x, -limit, limit) if limit > 0 else x


@converter("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(op: Operation, x: Value, *others: Value | None) -> Value:
    op.refuse("kernel_type", "diagonal_recurrent_tensors")
    operands = [x, *others, *[None] * 24][:24]
    hidden = operands[_HIDDEN]
    cell = operands[_CELL]
    if hidden is None or cell is None:
        raise ModelError("its state is missing")
    layer = _Lstm(op, operands, _GATES if operands[_INPUT_WEIGHTS] else _GATES[1:])
    for first in (_INPUT_WEIGHTS, _STATE_WEIGHTS):
        check_rank(2, _joined(op, operands, layer.numbers(first)))
    check_rank(2, hidden, cell)
    projected, step = layer.in_floats(x) if x.dtype is F32 else layer.in_integers(x)
    results, (op.updates[_HIDDEN], op.updates[_CELL]) = _over_time(op, projected, [hidden, cell], step)
    return results


@converter("SVDF")
def svdf(op: Operation, x: Value, features: Value, times: Value, bias: Value | None, memory: Value) -> Value:
    """Each filter keeps its last responses, and weighs them. `rank` filters add up to one unit."""
    check_rank(2, x, features, times)
    check_positive([op["rank"]], "the rank")
    batch = x.shape[0]
    filters, length = times.shape
    state = op.input(4)
    if x.dtype is F32:
        response = _times(op, x, (x, features), [1])
        weights = real(times, op.input(2))
    else:
        total = integer_sums(dense, x, op.input(0).zero, features, np.zeros(1), None)
        response = requantised(total, op.input(0).scale * op.input(1).scale / state.scale, state)
        weights = ops.cast(times, I32)
    history = ops.narrow(ops.reshape(memory, (batch, filters, length)), 2, 1, length - 1)
    history = ops.concat([history, ops.unsqueeze(response, 2)], 2)
    op.updates[4] = ops.reshape(history, memory.shape)
    terms = (history if x.dtype is F32 else ops.cast(history, I32) - state.zero) * weights
    y = ops.reduce("add", ops.reshape(terms, (batch, filters // op["rank"], op["rank"] * length)), 2)
    y = y if bias is None else y + bias
    if x.dtype is F32:
        return _activation(op, y)
    # In integers, TFLite leaves the activation to the range of the result.
    return requantised(y, state.scale * op.input(2).scale / op.output.scale, op.output)
