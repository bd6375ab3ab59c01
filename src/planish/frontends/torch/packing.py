"""Packs the weights of a captured graph ahead of time, for as long as they stay as they are.

PyTorch does not see every write to a tensor: `weight.data.mul_(2)` and a NumPy view leave its version unchanged. So
each call takes a checksum of the packed weights' bytes. That costs one read of them, which is less than packing does.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily

from planish import operators as ops
from planish.base.dtypes import U64, Array
from planish.frontends.request import Frontend, Request
from planish.frontends.torch.captured import Captured, array_of
from planish.frontends.torch.importer import draws
from planish.frontends.torch.running import Compiler, Runner
from planish.frontends.torch.storage import strided_nodes, traced
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Value
from planish.system import HOST
from planish.system.forks import Lock

WEIGHT = "planish_weight"
"""The key, in a placeholder's `meta`, of a weak reference to the parameter that it stood for in the trace."""

# For each product, the places of the operands that can be packed.
_RIGHT_OPERANDS = {
    **dict.fromkeys(("convolution", "_convolution", "mm", "linear"), (1,)),
    "addmm": (2,),
    "_native_multi_head_attention": (5, 7),
    "_transformer_encoder_layer_fwd": (3, 5, 14, 16),
}
_FEWEST_ROWS = 24  # with fewer, memory sets the pace, and the checksum costs as much as packing saves (Zen 5)
_SHARE_OF_MEMORY = 8  # a packed copy is a second copy, so one graph's takes at most an eighth of the machine's memory
_BLOCK_WORDS = 512


def packable(module: fx.GraphModule) -> dict[str, torch.Tensor]:
    """The weights that products with many rows read, by their names in the graph."""
    if any(strided_nodes(module.graph)):  # these may read around a weight
        return {}
    sources: dict[fx.Node, frozenset[fx.Node]] = {}  # for the nodes that depend on weights alone
    found: set[fx.Node] = set()
    for node in module.graph.nodes:
        operands = node.all_input_nodes
        if WEIGHT in node.meta:
            sources[node] = frozenset([node])
        elif operands and not draws(node) and all(x in sources for x in operands):
            sources[node] = frozenset().union(*(sources[x] for x in operands))
        else:
            found.update(weight for x in _packable_operands(node) for weight in sources.get(x, ()))
    weights = {node.name: node.meta[WEIGHT]() for node in sorted(found)}
    fits = sum(x.nbytes for x in weights.values()) * _SHARE_OF_MEMORY <= HOST.memory_bytes()
    return weights if fits else {}


def _packable_operands(node: Any) -> list[fx.Node]:
    name = getattr(node.target, "__name__", "").partition(".")[0]
    if name not in _RIGHT_OPERANDS:
        return []
    result = node.meta["val"]
    shape = [traced(n) for n in (result[0] if isinstance(result, tuple | list) else result).shape]
    del shape[1 if "convolution" in name else -1]
    return [node.args[place] for place in _RIGHT_OPERANDS[name]] if np.prod(shape) >= _FEWEST_ROWS else []


def _mixed(x: Value) -> Value:
    """SplitMix64's finaliser: no two words give one result, and each bit of a word reaches all of the result."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ ops.elementwise("shr", x, shift)) * ops.constant(np.uint64(factor))
    return x ^ ops.elementwise("shr", x, 31)


class _Checksums(Frontend):
    """For each of so many inputs, a sum for each block of words. A word counts differently at each place."""

    name = "the checksums of the weights"

    def __init__(self, count: int) -> None:
        self.types = {f"weight_{n}": Declared(U64, (f"blocks_{n}", _BLOCK_WORDS)) for n in range(count)}

    def build(self, request: Request) -> Graph:
        with ops.building(request.new_graph(self.name)) as graph:
            inputs = request.add_inputs(self.types)
            with ops.source_operation("checksum", "sum"):
                keys = ops.constant(np.random.default_rng(0).integers(1 << 64, size=_BLOCK_WORDS, dtype=np.uint64))
                for name, words in inputs.items():
                    graph.add_output(f"{name}.sums", ops.reduce("add", _mixed(words + keys), 1))
        return graph


class _Packed:
    """A graph with some weights compiled in, and what those were."""

    def __init__(self, module: fx.GraphModule, compiler: Compiler, weights: Mapping[str, torch.Tensor]) -> None:
        self.captured = Captured(module, weights)
        places = {name: place for place, name in enumerate(self.captured.examples)}
        self._places = {name: places[name] for name in weights}
        self._checksums = compiler.compile(_Checksums(len(weights)), threads=compiler.options.get("threads"))
        with unset_fake_temporarily():
            arrays = self._arrays(weights)
        # Copies, so that what is packed is what was summed even if another thread writes meanwhile.
        arrays = {name: array.copy() for name, array in arrays.items()}
        self._expected = self._fingerprints(arrays)
        with self.captured.given(arrays):
            self._runner = Runner(self.captured, compiler)

    def _arrays(self, weights: Mapping[str, torch.Tensor]) -> dict[str, Array]:
        layouts = self.captured.layouts
        return {name: np.require(array_of(layouts[name].to_program(x)), None, "C") for name, x in weights.items()}

    def _fingerprints(self, arrays: Mapping[str, Array]) -> list[bytes]:
        """For each weight, the sums of its whole blocks, and then the bytes that remain."""
        feeds = {}
        rests = []
        for number, array in enumerate(arrays.values()):
            data = array.reshape(-1).view(np.uint8)
            whole = len(data) - len(data) % (8 * _BLOCK_WORDS)
            feeds[f"weight_{number}"] = data[:whole].view(np.uint64).reshape(-1, _BLOCK_WORDS)
            rests.append(data[whole:].tobytes())
        return [sums.tobytes() + rest for sums, rest in zip(self._checksums.run(feeds).values(), rests)]

    def run(self, arguments: Sequence[Any]) -> list[Any] | dict[str, torch.Tensor]:
        """The results; or, if a weight has changed, those weights that have not."""
        weights = {name: arguments[place] for name, place in self._places.items()}
        arrays = self._arrays(weights)
        found = self._fingerprints(arrays)
        if found != self._expected:
            return {name: x for (name, x), now, then in zip(weights.items(), found, self._expected) if now == then}
        with self.captured.given(arrays):  # a guess about the sizes may fail, and then the graph is built again
            return self._runner(*arguments)


class PackedRunner:
    """As `Runner`, with these weights compiled in. One that changes becomes an input, and if another does, all do."""

    def __init__(self, module: fx.GraphModule, compiler: Compiler, weights: Mapping[str, torch.Tensor]) -> None:
        self._module = module
        self._compiler = compiler
        self._code: _Packed | Runner = _Packed(module, compiler, weights)
        self._has_changed = False
        self._lock = Lock()

    def __call__(self, *arguments: Any) -> list[Any]:
        while isinstance(code := self._code, _Packed):
            outcome = code.run(arguments)
            if isinstance(outcome, list):
                return outcome
            with self._lock:
                if self._code is code:  # or else another thread has replaced it
                    self._compile_again(outcome)
        return code(*arguments)

    def _compile_again(self, unchanged: Mapping[str, torch.Tensor]) -> None:
        if unchanged and not self._has_changed:
            self._code = _Packed(self._module, self._compiler, unchanged)
        else:
            self._code = Runner(Captured(self._module), self._compiler)
        self._has_changed = True
