"""Shares memory between tensors that are never alive together."""

from collections import defaultdict

from planish.ir.types import typical
from planish.symbolic import Size


class Arena:
    """A slot is reused only for tensors of about its size, so that a small one never pins a large block."""

    def __init__(self) -> None:
        self.classes: list[int] = []
        self._free: dict[int, list[int]] = defaultdict(list)

    def take(self, size: Size) -> int:
        """The number of a slot for a tensor of so many bytes, which is its own until `give_back`."""
        wanted = max(typical(size), 64).bit_length()
        for near in (wanted, wanted + 1, wanted - 1, wanted + 2, wanted - 2):
            if self._free[near]:
                slot = self._free[near].pop()  # the one freed last is the likeliest to be in the cache
                self.classes[slot] = max(near, wanted)
                return slot
        self.classes.append(wanted)
        return len(self.classes) - 1

    def give_back(self, slot: int) -> None:
        self._free[self.classes[slot]].append(slot)
