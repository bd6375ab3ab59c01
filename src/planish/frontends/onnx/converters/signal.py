"""Fourier transforms, their windows and mel filters."""

from planish import operators as ops
from planish.frontends.onnx.reading import element_type
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Value
from planish.operators.library import fourier
from planish.symbolic import Size

_WINDOWS = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


def _length(value: Value) -> Size:
    return ops.read_shape(ops.reshape(value, (1,)))[0]


@converter("DFT")
def dft(node: OnnxNode, x: Value, length: Value | None = None, axis: Value | None = None) -> Value:
    along = node.get("axis", -2) if axis is None else ops.static_values(ops.reshape(axis, ()), "the axis")[0]
    size = None if length is None else _length(length)
    return fourier.dft(x, along, size, inverse=bool(node["inverse"]), onesided=bool(node["onesided"]))


@converter("STFT")
def stft(node: OnnxNode, signal: Value, step: Value, window: Value | None = None, length: Value | None = None) -> Value:
    signal = ops.unsqueeze(signal, -1) if signal.rank == 2 else signal
    if window is not None:
        size = window.size
        if length is not None:
            ops.require_equal(size, _length(length), "the window has {} elements, but a frame has {}")
    else:
        size = ops.count_of(signal, 1) if length is None else _length(length)
    return fourier.stft(signal, _length(step), size, window, onesided=bool(node["onesided"]))


@converter(*_WINDOWS)
def window(node: OnnxNode, size: Value) -> Value:
    dtype = element_type(node["output_datatype"])
    coefficients = (node["alpha"], -node["beta"]) if "alpha" in node.attributes else _WINDOWS[node.op_type]
    return fourier.cosine_window(_length(size), coefficients, dtype, periodic=bool(node["periodic"]))


@converter("MelWeightMatrix")
def mel_weight_matrix(node: OnnxNode, bands: Value, length: Value, rate: Value, low: Value, high: Value) -> Value:
    rate, low, high = (ops.reshape(value, ()) for value in (rate, low, high))
    return fourier.mel_weights(_length(bands), _length(length), rate, low, high, element_type(node["output_datatype"]))
