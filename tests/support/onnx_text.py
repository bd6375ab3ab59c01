"""Models written in ONNX's text syntax, and their comparison with onnxruntime."""

import numpy as np
import onnx

import planish
from support.graphs import assert_close
from support.onnx_peer import session


def parse(signature, body, *, opset=21, functions="", **weights):
    """`weights` become initializers; Python integers are i64, and floats f32."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} main {signature} {{ {body} }} {functions}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(as_array(x), name) for name, x in weights.items())
    return model


def as_array(x):
    array = np.asarray(x)
    return array.astype(np.float32) if array.dtype == np.float64 and not isinstance(x, np.ndarray) else array


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def matches_peer(model, *calls, tolerance=2e-5):
    """Compiles once, and compares each call, a tuple of inputs, with onnxruntime."""
    program, peer = planish.compile(model, threads=2), session(model)
    for call in calls:
        feeds = dict(zip((x.name for x in model.graph.input), map(as_array, call), strict=True))
        for got, want in zip(program.run(feeds).values(), peer.run(None, feeds), strict=True):
            assert_close(got, want, tolerance)
    return program


def launch_count(program):
    return len(program.report.to_dict()["launches"])
