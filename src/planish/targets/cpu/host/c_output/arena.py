"""Works out at build time all the memory that a program of fixed sizes needs, by following its table."""

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from planish.base.errors import UnsupportedError
from planish.runtime.cpu.abi import ALIGNMENT, Cell, Op, Record
from planish.runtime.cpu.artifact import HostTable

_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: lambda a, b: a // max(b, 1),
    Op.MODULO: lambda a, b: a % max(b, 1),
    Op.MINIMUM: min,
    Op.MAXIMUM: max,
}
_FROM_DATA = (Op.LOAD, Op.LOAD_FLAG, Op.ALLOCATE, Op.EXTEND)


@dataclass(frozen=True)
class Arena:
    """The frame comes first, and then each slot."""

    size: int
    slots: list[tuple[int, int]]
    """The offset and the capacity of each."""
    known: list[int | None]
    """The value of each cell, or None if it depends on the call."""


def plan_arena(host: HostTable) -> Arena:
    words = host.table.tolist()
    rows = _instructions(words, host.start)
    writes = Counter(row[1] for row in rows if row[0] in (*_ARITHMETIC, *_FROM_DATA, Op.MOVE))
    known: list[int | None] = [None if cell in writes else value for cell, value in enumerate(host.frame.tolist())]
    known[Cell.THREADS] = 1
    known[Cell.SEED] = None
    needs = dict.fromkeys(range(host.first_slot, host.first_slot + 2 * host.slots, 2), 0)
    for at, (op, a, b, c) in enumerate(rows):
        if op in _ARITHMETIC or op == Op.MOVE:
            left = known[b]
            right = known[c]
            if writes[a] == 1 and left is not None and (op == Op.MOVE or right is not None):
                known[a] = left if op == Op.MOVE else _ARITHMETIC[op](left, right or 0)
        elif op in (Op.ALLOCATE, Op.EXTEND, Op.LAUNCH):
            slot, cell = (host.first_slot, words[a + Record.SCRATCH_BYTES]) if op == Op.LAUNCH else (b, c)
            if (size := known[cell]) is None:
                raise UnsupportedError(
                    f"{host.faults[at].places[0]}: its size is found only at run time, so --static cannot be used"
                )
            needs[slot] = max(needs[slot], size)
    exchanged = needs.keys() & writes.keys()  # a loop swaps these, so each must hold what any does
    needs |= dict.fromkeys(exchanged, max((needs[slot] for slot in exchanged), default=0))
    end = _aligned(host.frame.nbytes)
    slots = []
    for size in needs.values():
        slots.append((end, size))
        end += _aligned(size)
    return Arena(end, slots, known)


def _instructions(words: list[int], start: int) -> list[list[int]]:
    last = words[::4].index(Op.STOP, start)
    return [words[4 * at : 4 * at + 4] for at in range(last)]


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT
