"""Refuses a module whose calls depend on earlier calls, since a program keeps no state.

Many modules assign attributes harmlessly: a cached table, a weight that a hook recomputes, the last attention map. So
a module that assigns any is traced through two calls, and is refused only if the second differs from the first.
"""

import numbers
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree

from planish.base.errors import UnsupportedError
from planish.frontends.torch.frozen import outside, reachable
from planish.frontends.torch.importer import draws
from planish.frontends.torch.tensors import snapshot

State = dict[str, Any]


def keeps_state(name: str | None) -> UnsupportedError:
    return UnsupportedError(
        f"a call changes '{name}', but Planish is for inference only, and a program keeps no state: "
        "call model.eval() first, pass the state in and return it, or use torch.compile"
    )


def state_of(module: torch.nn.Module) -> State:
    """By path, each tensor that the module holds or names, and each other value in a form that can be compared."""
    state: State = {}
    for path, value in (*reachable(module), *outside(module).items()):
        if isinstance(value, torch.Tensor | numbers.Number | str | None):
            state[path] = value
        elif isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            state[path] = value.node.expr
        elif isinstance(value, np.ndarray):
            state[path] = hash(value.tobytes())
        elif isinstance(value, list | tuple | dict | set | deque):
            state[path] = len(value)
    return state


def changes(before: State, after: State) -> list[str]:
    def is_same(old: Any, new: Any) -> bool:
        return old is new or (not isinstance(old, torch.Tensor) and not isinstance(new, torch.Tensor) and old == new)

    return [path for path in before | after if not is_same(before.get(path, ()), after.get(path, ()))]


def suspects(before: State, after: State, has_read: Callable[[torch.Tensor], bool]) -> list[str]:
    """The changes of one call, but for tensors that were replaced without being read."""
    kept = {id(value) for value in after.values()}

    def is_unread(path: str) -> bool:
        old = before.get(path)
        if not isinstance(old, torch.Tensor) or not isinstance(after.get(path), torch.Tensor):
            return False
        return not has_read(old) and id(old) not in kept

    return [path for path in changes(before, after) if not is_unread(path)]


class TwoCalls(torch.nn.Module):
    """Takes the inputs of two calls. Returns what the first gives and stores, and then the same of the second."""

    def __init__(self, model: torch.nn.Module, call: Callable[[Sequence[torch.Tensor]], Sequence[Any]]) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        half = len(tensors) // 2
        first = self.call(tensors[:half])
        between = state_of(self.model)
        second = self.call(tensors[half:])
        after = state_of(self.model)
        stored = changes(between, after)
        for path in stored:
            if not all(isinstance(state.get(path), torch.Tensor) for state in (between, after)):
                raise keeps_state(path)
        if len(first) != len(second):
            raise ValueError("the second call gives other results")
        return *first, *(between[path] for path in stored), *second, *(after[path] for path in stored)


def calls_agree(program: ExportedProgram) -> bool:
    """Whether the two calls of a `TwoCalls`, traced without updates in place, compute the same from their inputs."""
    signature = program.graph_signature
    results = program.graph.output_node().args[0][-len(signature.user_outputs) :]
    names = signature.inputs_to_lifted_tensor_constants
    known = {node: snapshot(program.constants[name]).tobytes() for node, name in names.items()}
    numbers: dict[Hashable, int] = {}

    def numbered(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """Equal expressions get equal numbers, with this call's inputs known only by their places."""
        found: dict[fx.Node, int] = {}
        for node in program.graph.nodes:
            if node.name in inputs:
                key: Hashable = inputs.index(node.name)
            elif node.name in known:
                key = known[node.name], node.meta["val"].dtype, node.meta["val"].shape
            elif node.op == "get_attr":
                key = getattr(program.graph_module, node.target).code
            else:
                key = node.target, repr(fx.node.map_arg((node.args, node.kwargs), lambda x: f"%{found[x]}"))
            found[node] = numbers.setdefault(key, len(numbers))
        return [f"%{found[x]}" if isinstance(x, fx.Node) else x for x in outputs]

    first, second = _halves(results)
    if any(map(draws, _ancestors(first) & _ancestors(second))):  # the first call drew numbers, and kept them
        return False
    first_inputs, second_inputs = _halves(signature.user_inputs)
    return numbered(first_inputs, first) == numbered(second_inputs, second)


def _halves(whole: Any) -> tuple[Any, Any]:
    return whole[: len(whole) // 2], whole[len(whole) // 2 :]


def _ancestors(results: Sequence[Any]) -> set[fx.Node]:
    found: set[fx.Node] = set()
    pending = [x for x in _pytree.tree_leaves(results) if isinstance(x, fx.Node)]
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found
