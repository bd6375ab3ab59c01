"""Small ONNX models with named nodes."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def model(nodes, inputs, outputs, weights=None):
    """A node is (name, op, inputs, output), perhaps with attributes. `inputs` maps names to f32 shapes."""
    graph = helper.make_graph(
        [helper.make_node(op, ins.split(), [out], name, **dict(*rest)) for name, op, ins, out, *rest in nodes],
        "small",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def two_layers(activation_name="/first/Tanh", rows="N"):
    """Has an operation of each fate."""
    random = np.random.default_rng(0)
    nodes = [
        ("/first/MatMul", "MatMul", "x w1", "a"),
        ("/first/Add", "Add", "a b1", "b"),
        (activation_name, "Tanh", "b", "c"),
        ("/first/again", "Tanh", "b", "c2"),
        ("/first/Mul", "Mul", "c c2", "d"),
        ("/second/Transpose", "Transpose", "w2", "w2t"),
        ("/second/Identity", "Identity", "d", "e"),
        ("/second/MatMul", "MatMul", "e w2t", "f"),
        ("/second/Sigmoid", "Sigmoid", "f", "y"),
        ("/unused", "Exp", "x", "unused"),
    ]
    shapes = {"w1": (32, 64), "b1": (64,), "w2": (48, 64)}
    weights = {name: random.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    return model(nodes, {"x": [rows, 32]}, ["y"], weights)


def rows(count=16):
    return {"x": np.random.default_rng(1).standard_normal((count, 32), np.float32)}
