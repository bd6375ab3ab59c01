"""Finds the symbolic sizes for which a trace does not hold at 0 or 1.

PyTorch traces as if each were at least 2, and records nothing where that alone decides a question. Most traces serve
0 and 1 all the same, so each such question is asked again for those values.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

_SYMBOLIC = (torch.SymInt, torch.SymFloat)
_MOST_SMALL_AT_ONCE = 3


@dataclass(frozen=True)
class Assumption:
    """The trace relies on `question(*operands) == answer`."""

    question: Callable[..., Any]
    operands: Sequence[Any]
    answer: Any


def slices_in(graph: fx.Graph) -> Iterator[Assumption]:
    """The length of x[:2] is taken to be 2, and that of x[1:] to be one less than that of x."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.slice.Tensor):
        given: Any = fx.node.map_arg(node.args, lambda x: x.meta["val"])
        x, axis, *bounds = list(given) + [None, 0, None, None, 1][len(given) :]
        yield Assumption(_slice_length, (x.shape[axis], *bounds), node.meta["val"].shape[axis])


def _slice_length(extent: int, *bounds: int | None) -> int:
    return len(range(extent)[slice(*bounds)])


def squeezes_in(graph: fx.Graph) -> Iterator[Assumption]:
    """No symbolic axis is taken to be squeezed."""
    for node in graph.nodes:
        if getattr(node.target, "overloadpacket", None) in (torch.ops.aten.squeeze, torch.ops.aten.squeeze_copy):
            shape = node.all_input_nodes[0].meta["val"].shape
            axes: Any = node.args[1] if len(node.args) > 1 else range(len(shape))
            if not shape:
                continue
            listed = [axes] if isinstance(axes, int) else axes
            for axis in listed:
                yield Assumption(lambda extent: extent == 1, (shape[axis],), False)


def least_sizes(assumptions: Iterable[Assumption]) -> dict[Any, int]:
    """For the symbols that need one, the least value that the trace serves: 1 or 2."""
    least: dict[Any, int] = {}
    seen = set()
    for assumption in assumptions:
        numbers = (*assumption.operands, assumption.answer)
        terms = tuple(x.node.expr if isinstance(x, _SYMBOLIC) else x for x in numbers)
        symbols = sorted({symbol for term in terms for symbol in getattr(term, "free_symbols", ())}, key=str)
        if not symbols or (assumption.question, terms) in seen:
            continue
        seen.add((assumption.question, terms))
        traced = next(x for x in numbers if isinstance(x, _SYMBOLIC)).node.shape_env.backed_var_to_val
        if not all(symbol in traced for symbol in symbols):  # a size that depends on data is not taken to be large
            continue
        for small in _small_values(symbols):
            is_served = all(value >= least.get(symbol, 0) for symbol, value in small.items())
            if is_served and not _holds(assumption.question, terms, {s: small.get(s, traced[s]) for s in symbols}):
                least |= {symbol: value + 1 for symbol, value in small.items()}
    return least


def _small_values(symbols: Sequence[Any]) -> Iterator[dict[Any, int]]:
    for count in range(1, _MOST_SMALL_AT_ONCE + 1):
        for chosen in itertools.combinations(symbols, count):
            yield from (dict(zip(chosen, values)) for values in itertools.product((1, 0), repeat=count))


def _holds(question: Callable[..., Any], terms: Sequence[Any], values: dict[Any, Any]) -> bool:
    def number(term: Any) -> Any:
        if not hasattr(term, "free_symbols"):
            return term
        found = term.subs(values)
        return int(found) if found.is_integer else float(found)

    try:
        *operands, answer = map(number, terms)
        return question(*operands) == answer
    except (ArithmeticError, AssertionError, TypeError, ValueError):  # such as a division by a size of 0
        return False
