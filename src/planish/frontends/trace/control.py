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
from planish.frontends.trace.promotion import array, common_type, converted, lift, size, truth
from planish.frontends.trace.recording import is_tracing, operation
from planish.frontends.trace.tracer import Tracer, length
from planish.ir.graph import Value
from planish.ir.types import TensorType
from planish.symbolic import Size, Symbol, ceil_div, maximum

_BODY_DIFFERS = "the loop starts with {}, but its body gives {}"


class _RetypeError(Exception):
    """A Python number has met the type that it should have had from the start."""


class State:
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

    def nest(self, values: list[Value], *, is_ordered: bool = True) -> Any:
        """The reverse of `flatten`."""
        leaves = {}
        for (name, (_, weak)), value in zip(self.types.items(), values):
            leaves[name] = Tracer(View(value, is_ordered=is_ordered), weak)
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


def until_typed(build: Callable[[], list[Value]]) -> list[Value]:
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
    states: list[State] = []

    def branch(function: Callable[..., Any]) -> list[Value]:
        result = function(*map(_copied, operands))
        if not states:
            states.append(State(result))
        return states[0].flatten(result, "one branch gives {}, and the other {}")

    with operation("cond", has_body=True):
        test = _predicate(pred)
        results = until_typed(lambda: ops.cond(test, lambda: branch(true_fun), lambda: branch(false_fun)))
        return states[0].nest(results)


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Replaces the state by body_fun(state) for as long as cond_fun(state) holds, and gives the last one.

    Each is given a copy of the state.
    """
    if not is_tracing():
        while cond_fun(_copied(init_val)):
            init_val = body_fun(_copied(init_val))
        return _copied(init_val)
    return bounded_while_loop(cond_fun, body_fun, init_val, None)


def bounded_while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any, limit: int | None
) -> Any:
    """Traces a `while_loop` that also ends after `limit` trips, so that a GPU can be given all of them ahead."""
    with operation("while_loop", has_body=True):
        state = State(init_val)

        def body(_: Any, carried: list[Value]) -> tuple[list[Value], list[Value]]:
            after = state.flatten(body_fun(state.nest(carried[1:])), _BODY_DIFFERS)
            return [_predicate(cond_fun(state.nest(after))), *after], []

        def build() -> list[Value]:
            first = state.start(init_val)
            goes_on = _predicate(cond_fun(state.nest(first)))
            last, _ = ops.loop(limit, [goes_on, *first], body, conditional=True)
            return last[1:]

        return state.nest(until_typed(build))


def trip_count(start: Size, stop: Size, step: int = 1) -> Size:
    """The length of range(start, stop, step)."""
    span = stop - start if step > 0 else start - stop
    return ceil_div(span if ops.is_known_nonnegative(span) else maximum(span, 0), abs(step))


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any, *, unroll: Any = None) -> Any:
    """Replaces the state by body_fun(i, state) for each i from `lower` up to `upper`, and gives the last one.

    The body is given a copy of the state. `unroll` is accepted as in JAX, and has no effect.
    """
    if not is_tracing():
        for i in range(lower, upper):
            init_val = body_fun(i, _copied(init_val))
        return _copied(init_val)
    with operation("fori_loop", has_body=True):
        state = State(init_val)
        first = size(lower)
        count = trip_count(first, size(upper))

        def body(iteration: Symbol, carried: list[Value]) -> tuple[list[Value], list[Value]]:
            return state.flatten(body_fun(length(first + iteration), state.nest(carried)), _BODY_DIFFERS), []

        return state.nest(until_typed(lambda: ops.loop(count, state.start(init_val), body)[0]))


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
    unroll: Any = 1,
) -> tuple[Any, Any]:
    """Runs `state, y = f(state, x)` for each x along the first axis of `xs`. Gives the last state, and the ys stacked.

    `xs` and y may be nested, or None. `unroll` is accepted as in JAX, and has no effect.
    """
    tree, leaves = describe(xs, "xs")
    counts = [np.shape(x)[0] for x in leaves.values() if np.ndim(x)] + ([] if length is None else [length])
    if not counts or not all(map(np.ndim, leaves.values())):
        raise ModelError("scan takes arrays with a first axis as `xs`, or else a `length`")
    if not is_tracing():
        return _scan_now(f, init, xs, counts, reverse)
    with operation("scan", has_body=True):
        state = State(init)
        count = size(counts[0])
        ops.require(count, "a length cannot be {}", count)
        for other in counts[1:]:
            ops.require_equal(count, size(other), "the lengths to scan over are {} and {}")
        rows = {
            name: ops.assume_shape(x, (count, *x.shape[1:])) for name, x in zip(leaves, map(array, leaves.values()))
        }
        results: list[Tree] = []

        def body(iteration: Symbol, carried: list[Value]) -> tuple[list[Value], list[Value]]:
            at = count - 1 - iteration if reverse else iteration
            row = {name: Tracer(View(_row(x, at), is_ordered=True)) for name, x in rows.items()}
            after, y = _pair(f(state.nest(carried), tree.put_together(row)))
            result, items = describe(y, "y")
            results.append(result)
            return state.flatten(after, _BODY_DIFFERS), [array(item) for item in items.values()]

        def build() -> list[Value]:
            last, stacked = ops.loop(count, state.start(init), body)
            return last + [ops.flip(x, 0) if reverse else x for x in stacked]

        values = until_typed(build)
        ys = (Tracer(View(x, is_ordered=True)) for x in values[len(state.types) :])
        return state.nest(values), results[-1].put_together(dict(zip(results[-1].names(), ys)))


def _row(x: Value, at: Size) -> Value:
    return ops.reshape(ops.window(x, ops.replaced((0,) * x.rank, 0, at), (1, *x.shape[1:])), x.shape[1:])


def _pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ModelError("the function of a scan must return a pair: the state, and what to stack or None")
    return result[0], result[1]


def _scan_now(f: Callable[..., Any], state: Any, xs: Any, counts: list[int], reverse: bool) -> tuple[Any, Any]:
    if len(set(counts)) > 1:
        raise ModelError(f"the lengths to scan over are {' and '.join(map(str, dict.fromkeys(counts)))}")
    tree, leaves = describe(xs, "xs")
    ys = []
    for at in range(counts[0])[:: -1 if reverse else 1]:
        state, y = _pair(f(_copied(state), _copied(tree.put_together({name: x[at] for name, x in leaves.items()}))))
        ys.append(y)
    if not ys:  # one trip on zeros shows the types of what would have been stacked
        zeros = {name: np.zeros(np.shape(x)[1:], np.asarray(x).dtype) for name, x in leaves.items()}
        with np.errstate(all="ignore"):
            ys.append(_pair(f(_copied(state), tree.put_together(zeros)))[1])
    result = describe(ys[0], "y")[0]
    items = [describe(y, "y")[1] for y in (ys[::-1] if reverse else ys)]
    stacked = {name: np.stack([item[name] for item in items])[: counts[0]] for name in result.names()}
    return _copied(state), result.put_together(stacked)
