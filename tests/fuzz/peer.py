"""onnxruntime, on a model in which 16-bit floats are carried in f32 as Planish carries them."""

import os

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fuzz.draft import BF16, F16

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

_NARROW = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _wide(array):
    return array.astype(np.float32) if array.dtype in (F16, BF16) else array


def _widen(graph):
    """Only the graph's own casts still round. Left to itself, onnxruntime rounds wherever it has a 16-bit kernel."""
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type in _NARROW:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for tensor in (*graph.initializer, *(a.t for node in graph.node for a in node.attribute)):
        if tensor.data_type in _NARROW:
            tensor.CopyFrom(numpy_helper.from_array(_wide(numpy_helper.to_array(tensor)), tensor.name))
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _widen(attribute.g)
        if node.op_type == "Cast" and (narrow := node.attribute[0].i) in _NARROW:
            rounded = f"{node.output[0]} rounded"
            nodes.append(helper.make_node("Cast", node.input, [rounded], to=narrow))
            nodes.append(helper.make_node("Cast", [rounded], node.output, to=TensorProto.FLOAT))
        else:
            nodes.append(node)
    widened = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    graph.CopyFrom(widened)


def peer(model):
    """A function of feeds. It gives None for what onnxruntime cannot run: some types, many ops on empty tensors."""
    declared = [output.type.tensor_type.elem_type for output in model.graph.output]
    model = onnx.load_from_string(model.SerializeToString())
    _widen(model.graph)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception:
        return lambda feeds: None

    def run(feeds):
        try:
            results = session.run(None, {name: _wide(x) for name, x in feeds.items()})
        except Exception:
            return None
        with np.errstate(over="ignore"):
            return [
                y.astype(helper.tensor_dtype_to_np_dtype(t)) if t in _NARROW else y for y, t in zip(results, declared)
            ]

    return run
