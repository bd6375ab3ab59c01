"""Branches and loops on traced values, with the arguments of jax.lax."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from planish import operators as ops
from planish.base.dtypes import DType
from planish.base.errors import ModelError
from planish.frontends.convention import Tree, describe, is_sparse
from planish.frontends.trace.memory import View
from planish.frontends.trace.promotion import array, common_type, converted, lift, truth
from planish.frontends.trace.recording import is_tracing, operation
from planish.frontends.trace.tracer import Tracer
from planish.ir.graph import Value
from planish.ir.types import TensorType


class _RetypeError(Exception):
    """A Python number has met the type that it should have had from the start."""


class _State:
    """The nested value that branches give, or that a loop carries: its structure, and the type of each leaf."""

    def __init__(self, example: Any) -> None:
        self.tree, leaves = describe(example, "state")
        self.types: dict[str, tuple[DType, bool]] = {
            name: (array(leaf).dtype, lift(leaf).weak) for name, leaf in leaves.items()
        }

    def flatten(self, nested: Any, mismatch: str) -> list[Value]:
        """`mismatch` has a {} for what was expected, and one for what was found."""
        tree, leaves = describe(nested, "state")
        if _structure(tree) != _structure(self.tree):
            raise ModelError(mismatch.format(_spelt(self.tree), _spelt(tree)))
        before = dict(self.types)
        lifted = {name: lift(leaves[name]) for name in self.types}
        for name, (dtype, weak) in before.items():
            stand_in = Tracer(Value(ops.current(), TensorType(dtype, ())), weak)
            given = lifted[name]
            joined, is_weak = common_type([stand_in, given])
            # Only a Python number may take on another type.
            changes_state = not weak and joined is not dtype
            changes_given = not given.weak and joined is not given.value.dtype
            if changes_state or changes_given:
                message = mismatch.format(dtype, given.value.dtype)
                place = name.removeprefix("state").lstrip(".")
                raise ModelError(f"{message} at '{place}'" if place else message)
            self.types[name] = joined, is_weak
        if [dtype for dtype, _ in before.values()] != [dtype for dtype, _ in self.types.values()]:
            raise _RetypeError
        return [converted(lifted[name], dtype) for name, (dtype, _) in self.types.items()]

    def start(self, nested: Any) -> list[Value]:
        leaves = describe(nested, "state")[1]
        return [converted(lift(leaves[name]), dtype) for name, (dtype, _) in self.types.items()]

    def nest(self, values: list[Value]) -> Any:
        """The reverse of `flatten`."""
        leaves = {}
        for (name, (_, weak)), value in zip(self.types.items(), values):
            leaves[name] = Tracer(View(value, is_ordered=True), weak)
        return self.tree.put_together(leaves)


def _structure(tree: Tree) -> Tree:
    """Without what may differ: the order of a dict, and whether a sequence is a list or a tuple."""
    children = tuple(map(_structure, tree.children))
    if tree.kind == "dict":
        entries = sorted(zip(map(repr, tree.keys), children), key=lambda entry: entry[0])
        return Tree("dict", None, tuple(key for key, _ in entries), tuple(child for _, child in entries))
    return replace(tree, kind="tuple" if tree.kind == "list" else tree.kind, children=children)


def _spelt(tree: Tree) -> str:
    return repr(tree.put_together(dict.fromkeys(tree.names(), ...))).replace("Ellipsis", "array")


def _copied(nested: Any) -> Any:
    """So that no write in a branch or a loop is seen outside it."""
    tree, leaves = describe(nested, "")
    kind = Tracer if is_tracing() else np.ndarray
    copies = {name: leaf.copy() for name, leaf in leaves.items() if type(leaf) is kind}
    return tree.put_together(leaves | copies) if copies and not is_sparse(nested) else nested


def _predicate(x: Any) -> Value:
    value = truth(x)
    if value.size != 1:
        raise ModelError(
            f"a condition is one value, not {value.type}: use any or all, or ops.where to choose by element"
        )
    return ops.reshape(value, ())


def _until_typed(build: Callable[[], list[Value]]) -> list[Value]:
    """Traces again for as long as a Python number in the state learns a wider type."""
    provenance = ops.current().provenance
    recorded = len(provenance.operations)
    while True:
        try:
            return build()
        except _RetypeError:
            provenance.forget_from(recorded)


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """true_fun(*operands) if pred, else false_fun(*operands). Both are traced, and only one runs.

    The operands and the results are copies.
    """
    if not is_tracing():
        return _copied((true_fun if pred else false_fun)(*map(_copied, operands)))
    states: list[_State] = []

    def branch(function: Callable[..., Any]) -> list[Value]:
        result = function(*map(_copied, operands))
        if not states:
            states.append(_State(result))
        return states[0].flatten(result, "one branch gives {}, and the other {}")

    with operation("cond", has_body=True):
        test = _predicate(pred)
        results = _until_typed(lambda: ops.cond(test, lambda: branch(true_fun), lambda: branch(false_fun)))
        return states[0].nest(results)


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Replaces the state by body_fun(state) for as long as cond_fun(state) holds, and gives the last one.

    Each is given a copy of the state.
    """
    if not is_tracing():
        while cond_fun(_copied(init_val)):
            init_val = body_fun(_copied(init_val))
        return _copied(init_val)
    with operation("while_loop", has_body=True):
        state = _State(init_val)

        def body(_: Any, carried: list[Value]) -> tuple[list[Value], list[Value]]:
            after = state.flatten(body_fun(state.nest(carried[1:])), "the loop starts with {}, but its body gives {}")
            return [_predicate(cond_fun(state.nest(after))), *after], []

        def build() -> list[Value]:
            first = state.start(init_val)
            goes_on = _predicate(cond_fun(state.nest(first)))
            last, _ = ops.loop(None, [goes_on, *first], body, conditional=True)
            return last[1:]

        return state.nest(_until_typed(build))
