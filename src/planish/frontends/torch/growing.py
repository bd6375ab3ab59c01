"""Tells TorchDynamo at once which inputs are caches that grow.

It takes a size to be fixed until it has seen two values. So the first step of a decoder would be compiled for one
length of its cache, and never run again.
"""

import torch
from torch import fx
from torch._dynamo import config, pgo
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import InstructionTranslator

from planish.frontends.torch.aliases import example_of

_JOINS = (torch.cat, torch.concat, torch.concatenate)


def _caches(module: fx.GraphModule) -> dict[fx.Node, int]:
    """The inputs of a fixed length that the graph returns with more rows at their end, and the axis of those."""
    found = {}
    for result in module.graph.output_node().all_input_nodes:
        if result.target not in _JOINS or not result.args or not isinstance(result.args[0], list | tuple):
            continue
        first = result.args[0][0]
        before, after = example_of(first), example_of(result)
        if not isinstance(first, fx.Node) or first.op != "placeholder" or before.ndim != after.ndim:
            continue
        axis = result.args[1] if len(result.args) > 1 else result.kwargs.get("dim", result.kwargs.get("axis", 0))
        if isinstance(axis, int) and before.ndim > 2 and isinstance(before.shape[axis], int) and before.shape[axis] > 1:
            found[first] = axis % before.ndim
    return found


def trace_again_if_caches_grow(module: fx.GraphModule) -> None:
    """Has TorchDynamo start over, as if it had also seen the caches one row longer."""
    caches = _caches(module) if config.automatic_dynamic_shapes else {}
    if not caches or torch._guards.TracingContext.try_get() is None:
        return
    tracer = InstructionTranslator.current_tx()
    seen = pgo.get_code_state()[pgo.CodeId.make(tracer.f_code, tracer.closure)].automatic_dynamic
    has_news = False
    for node, axis in caches.items():
        entry = seen.get(node.meta["grapharg"].source.name)
        if entry is not None and isinstance(entry.size, tuple) and isinstance(entry.size[axis], int):
            entry.size = (*entry.size[:axis], pgo.auto_dynamic, *entry.size[axis + 1 :])
            has_news = True
    if has_news:
        tracer.speculation_log.clear()  # the next trace may break elsewhere
        # This is the only request to start over that TorchDynamo lets a backend make.
        raise TensorifyScalarRestartAnalysis(restart_reason="the lengths of caches will change")
