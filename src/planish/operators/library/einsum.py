"""Einstein summation, as two-operand contractions in the cheapest order."""

import re
from collections import Counter

from planish.base.errors import ModelError
from planish.ir.graph import Value
from planish.ir.types import Shape, typical
from planish.operators.primitives.contractions import Labels, contract
from planish.operators.primitives.reductions import reduce
from planish.operators.primitives.views import broadcast_shape, broadcast_to, reindex, transpose
from planish.symbolic import Size

Term = tuple[Value, list[str]]


def einsum(equation: str, *operands: Value) -> Value:
    """As NumPy's, with `...`, diagonals and an implied result."""
    names, result = _parse(equation, operands)
    shapes: dict[str, list[Shape]] = {}
    for x, own in zip(operands, names):
        for name, extent in zip(own, x.shape):
            shapes.setdefault(name, []).append((extent,))
    extents = {name: broadcast_shape(*each)[0] for name, each in shapes.items()}
    terms = []
    for x, own in zip(operands, names):
        shape = [1 if extent == 1 else extents[name] for name, extent in zip(own, x.shape)]
        terms.append(_take_diagonals(broadcast_to(x, shape), own))
    numbers = {name: number for number, name in enumerate(extents)}

    def labels(own: list[str]) -> Labels:
        return tuple(numbers[name] for name in own)

    for step in _cheapest_order(terms, result):
        chosen = [terms.pop(i) for i in sorted(step, reverse=True)]
        while len(chosen) > 1:
            first = chosen.pop()
            second = chosen.pop()
            needed = set(result).union(*(own for _, own in terms + chosen))
            a, left = _sum_except(first, needed | _spanned(second))
            b, right = _sum_except(second, needed | _spanned((a, left)))
            kept = [name for name in dict.fromkeys(left + right) if name in needed]
            if not terms and not chosen:
                kept = result  # with no transpose after it, rules can see what the product feeds
            if set(left) == set(right) and a.dtype is b.dtype and a.dtype.is_float:
                # Neither operand is read twice, so a plain sum is as fast, and it fuses with its neighbours.
                order = [*kept, *(name for name in left if name not in kept)]
                x, y = (transpose(z, [own.index(name) for name in order]) for z, own in ((a, left), (b, right)))
                chosen.append((reduce("add", x * y, range(len(kept), len(order))), kept))
            else:
                chosen.append((contract(a, labels(left), b, labels(right), labels(kept)), kept))
        terms += chosen
    x, own = _sum_except(terms[0], set(result))
    return transpose(x, [own.index(name) for name in result])


def _parse(equation: str, operands: tuple[Value, ...]) -> tuple[list[list[str]], list[str]]:
    """A name for every axis of the operands and of the result. Those under `...` are numbered from the right."""
    inputs, arrow, output = "".join(equation.split()).partition("->")
    texts = inputs.split(",")
    if not all(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", text) for text in [*texts, output]):
        raise ModelError(f"'{equation}' is not an einsum equation")
    if len(texts) != len(operands):
        raise ModelError(f"'{equation}' takes {len(texts)} operands, not {len(operands)}")

    def spell(text: str, hidden: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *(str(d) for d in reversed(range(hidden if dots else 0))), *after]

    hidden = [x.rank - len(text.replace("...", "")) for x, text in zip(operands, texts)]
    names = [spell(text, count) for text, count in zip(texts, hidden)]
    for x, text, own in zip(operands, texts, names):
        if len(own) != x.rank:
            raise ModelError(f"'{text}' in '{equation}' does not fit {x.type}")
    counts = Counter(name for own in names for name in own)
    implied = "..." + "".join(sorted(name for name, count in counts.items() if count == 1 and name.isalpha()))
    result = spell(output if arrow else implied, max(hidden))
    if len(set(result)) < len(result) or not set(result) <= set(counts):
        raise ModelError(f"each label of the result in '{equation}' must stand there once, and in some operand")
    return names, result


def _take_diagonals(x: Value, own: list[str]) -> Term:
    distinct = list(dict.fromkeys(own))
    if len(distinct) == len(own):
        return x, own
    shape = [next((n for other, n in zip(own, x.shape) if other == name and n != 1), 1) for name in distinct]

    def source(*at: Size) -> list[Size]:
        return [0 if extent == 1 else at[distinct.index(name)] for name, extent in zip(own, x.shape)]

    return reindex(x, shape, source), distinct


def _spanned(term: Term) -> set[str]:
    return {name for name, extent in zip(term[1], term[0].shape) if extent != 1}


def _sum_except(term: Term, needed: set[str]) -> Term:
    x, own = term
    summed = [d for d, name in enumerate(own) if name not in needed]
    return reduce("add", x, summed), [name for d, name in enumerate(own) if d not in summed]


def _cheapest_order(terms: list[Term], result: list[str]) -> list[tuple[int, ...]]:
    if len(terms) < 3:
        return [tuple(range(len(terms)))]
    import opt_einsum

    names = dict.fromkeys(name for _, own in terms for name in own)
    letters = {name: opt_einsum.get_symbol(number) for number, name in enumerate(names)}

    def spelt(own: list[str]) -> str:
        return "".join(letters[name] for name in own)

    inputs = ",".join(spelt(own) for _, own in terms)
    shapes = [tuple(map(typical, x.shape)) for x, _ in terms]
    order, _ = opt_einsum.contract_path(f"{inputs}->{spelt(result)}", *shapes, shapes=True)
    return list(order)
