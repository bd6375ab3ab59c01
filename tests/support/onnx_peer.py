"""Runs a model of one ONNX node, or a few, through Planish and through onnxruntime."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

import planish
from support import needs
from support.graphs import assert_close, random_array


@dataclass
class Fed:
    """An input of the model. A name in `shape` is a symbolic size; with no `value`, it is drawn at random."""

    shape: tuple = ()
    dtype: type = np.float32
    value: object = None


def fed(*shape, dtype=np.float32):
    return Fed(shape, dtype)


def given(array):
    return Fed(array.shape, array.dtype, array)


def drawn(*shape, dtype=np.float32, scale=None):
    array = random_array(np.random.default_rng(sum(shape)), shape, np.dtype(dtype))
    return array if scale is None else array * dtype(scale)


def one_node(op, *operands, outputs=1, opset=21, **attributes):
    """An operand is a `Fed`, an array (a weight) or None."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    domain, _, op = op.rpartition(".")
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], domain=domain, **attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), x.shape)
        for name, x in zip(names, operands)
        if isinstance(x, Fed)
    ]
    weights = [
        numpy_helper.from_array(np.asarray(x), name)
        for name, x in zip(names, operands)
        if name and not isinstance(x, Fed)
    ]
    graph = helper.make_graph([node], op, inputs, [onnx.ValueInfoProto(name=name) for name in node.output], weights)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    opsets += [helper.make_opsetid(domain, 3)] if domain == "ai.onnx.ml" else []
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def session(model):
    onnxruntime = needs.module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model if isinstance(model, str) else model.SerializeToString(), options)


def feeds_of(operands, sizes):
    rng = np.random.default_rng(0)
    return {
        f"x{i}": random_array(rng, [sizes.get(n, n) for n in x.shape], np.dtype(x.dtype))
        if x.value is None
        else x.value
        for i, x in enumerate(operands)
        if isinstance(x, Fed)
    }


def agree(op, *operands, sizes=({},), tolerance=2e-5, steps=0, target="cpu", **attributes):
    """Compiles once and compares at each of `sizes`. Integers may lie `steps` apart where floats were rounded."""
    model = one_node(op, *operands, **attributes)
    program, peer = planish.compile(model, target=target, threads=2), session(model)
    for each in sizes:
        feeds = feeds_of(operands, each)
        for got, want in zip(program.run(feeds).values(), peer.run(None, feeds), strict=True):
            if steps:
                assert (got.dtype, got.shape) == (want.dtype, want.shape)
                assert np.abs(got.astype(int) - want).max() <= steps and np.mean(got != want) < 0.02
            else:
                assert_close(got, want, tolerance)
    return program
