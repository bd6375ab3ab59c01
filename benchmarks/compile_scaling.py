"""Compile time, in CPU seconds, of long chains of nodes. Ten times the nodes must take under 15 times as long."""

import argparse
import gc
import sys
import time
from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import planish

LIMIT = 15


class Chain:
    """A model that grows by one link at a time. Every link takes and gives f32[T,8]."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.outputs: list[str] = []
        self.rng = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, contents: object) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(contents), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(self.rng.standard_normal(shape, np.float32))

    def returned(self, name: str) -> str:
        self.outputs.append(name)
        return name

    def model(self, link: Callable[["Chain", str], str], length: int) -> onnx.ModelProto:
        last = "x"
        while len(self.nodes) < length:
            last = link(self, last)
        names = dict.fromkeys(["x", *self.outputs, last])
        x, *outputs = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["T", 8]) for name in names)
        graph = helper.make_graph(self.nodes, "chain", [x], outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def _branch(c: Chain, x: str) -> str:
    def side(op: str) -> onnx.GraphProto:
        name = f"{op}{len(c.nodes)}"
        return helper.make_graph(
            [helper.make_node(op, [x], [name])], name, [], [helper.make_empty_tensor_value_info(name)]
        )

    flag = c.add("Greater", c.add("ReduceSum", x, keepdims=0), c.constant(np.float32(0)))
    return c.add("If", flag, then_branch=side("Neg"), else_branch=side("Abs"))


def _shift(c: Chain, x: str) -> str:
    rest = c.add("Slice", x, c.constant([1]), c.constant([8]), c.constant([1]))
    return c.add("Concat", rest, c.add("Slice", "x", c.constant([0]), c.constant([1]), c.constant([1])), axis=1)


def _ragged(c: Chain, x: str) -> str:
    shorter = c.add("Slice", x, c.constant([1]), c.constant([2**62]))
    return c.add("Pad", shorter, c.constant([0, 0, 1, 0]))


def _sized_by_data(c: Chain, x: str) -> str:
    positive = c.add("Greater", c.add("ReduceMax", x, axes=[1], keepdims=0), c.constant(np.float32(0)))
    return c.add("Neg", c.add("Compress", x, positive, axis=0))


LINKS: dict[str, Callable[[Chain, str], str]] = {
    "pointwise": lambda c, x: c.add("Relu", c.add("Add", x, c.weight(8))),
    "scalars": lambda c, x: c.add("Add", c.add("Mul", x, c.weight()), c.weight()),
    "diamonds": lambda c, x: c.add("Add", c.add("Abs", x), c.add("Neg", x)),
    "one_input": lambda c, x: c.add("Max", c.add("Neg", x), "x"),
    "identities": lambda c, x: c.add("Mul", x, c.constant(np.float32(1))),
    "transposes": lambda c, x: c.add("Transpose", c.add("Transpose", x)),
    "shapes": lambda c, x: c.add("Reshape", c.add("Reshape", c.add("Neg", x), c.constant([-1])), c.add("Shape", x)),
    "shifts": _shift,
    "ragged": _ragged,
    "shrinking": lambda c, x: c.add("Neg", c.add("Slice", x, c.constant([1]), c.constant([2**62]))),
    "matmuls": lambda c, x: c.add("Relu", c.add("MatMul", x, c.weight(8, 8))),
    "shared_input": lambda c, x: c.add("Add", x, c.add("MatMul", "x", c.weight(8, 8))),
    "softmaxes": lambda c, x: c.add("Softmax", c.add("Add", x, "x")),
    "outputs": lambda c, x: c.returned(c.add("Add", x, "x")),
    "data_sizes": _sized_by_data,
    "branches": _branch,
}


def seconds(model: onnx.ModelProto) -> float:
    gc.collect()
    start = time.process_time()
    planish.compile(model, cache=False, threads=1)
    return time.process_time() - start


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(LINKS), help=", ".join(LINKS))
    parser.add_argument("--nodes", type=int, default=1000, help="in the shorter chain")
    arguments = parser.parse_args()
    print(f"| Chain | {arguments.nodes:,} nodes | {10 * arguments.nodes:,} nodes | Ratio |\n|---|---|---|---|")
    worst = 0.0
    for kind in arguments.kinds:
        # The first compile loads what all later ones share.
        _, short, long = (seconds(Chain().model(LINKS[kind], n)) for n in (10, arguments.nodes, 10 * arguments.nodes))
        print(f"| {kind} | {short:.2f} s | {long:.2f} s | {long / short:.1f} |", flush=True)
        worst = max(worst, long / short)
    return worst >= LIMIT


if __name__ == "__main__":
    sys.exit(main())
