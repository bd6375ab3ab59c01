"""Finds a limit for a loop whose condition counts its trips, as `(i < 40) & (error > 1e-5)` does."""

from collections.abc import Sequence

from planish.ir.graph import Value


def most_trips(first: Sequence[Value], before: Sequence[Value], after: Sequence[Value]) -> int | None:
    """Takes a conditional loop's state as it starts, and before and after its body. The condition comes first."""
    starts = {
        stepped: start
        for given, current, stepped in zip(first, before, after)
        if (start := _integer(given)) is not None and _is_successor(stepped, current)
    }
    limits = []
    for test in _conjuncts(after[0]):
        operands = test.operands("lt")
        if operands and operands[0] in starts and (end := _integer(operands[1])) is not None:
            start = starts[operands[0]]
            if start < end:  # so that the counter meets the end before it can wrap
                limits.append(end - start)
    return min(limits, default=None)


def _integer(x: Value) -> int | None:
    known = x.constant
    return int(known) if known is not None and x.rank == 0 and known.dtype.kind in "iu" else None


def _is_successor(x: Value, of: Value) -> bool:
    operands = x.operands("add")
    return of in operands and any(_integer(operand) == 1 for operand in operands)


def _conjuncts(condition: Value) -> set[Value]:
    found = set()
    pending = [condition]
    while pending:
        part = pending.pop()
        if part not in found:
            found.add(part)
            pending += part.operands("min")  # the "and" of booleans
    return found
