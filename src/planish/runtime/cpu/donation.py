"""A call that donates its caches.

A decoder has dozens of them, and each step streams its weights through every level of the processor's cache. Python
then runs from memory, so all that can be is worked out once, and nothing loops over the tensors of a cache.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from planish.base.dtypes import Array
from planish.runtime.cpu.artifact import HostTable
from planish.runtime.cpu.caches import DonatedCache, Store
from planish.runtime.cpu.frame import DATA_POINTER, Frame
from planish.runtime.signature import Signature


@dataclass(frozen=True)
class _Remainder:
    """The inputs that are left once some caches have come back in their stores."""

    inputs: Signature
    handles: list[int]
    sized: Signature
    """Those inputs, and then one of each of those caches: all that gives sizes."""


class Donation:
    """For one set of donated names. `caches` are those that are donated whole."""

    def __init__(
        self, names: frozenset[str], caches: Sequence[DonatedCache], host: HostTable, signature: Signature
    ) -> None:
        self.names = names
        self.caches = [cache for cache in caches if cache.names <= names]
        self._host = host
        self._signature = signature
        self._remainders: dict[tuple[DonatedCache, ...], _Remainder] = {}
        cached = {position for cache in self.caches for position in cache.cells.outputs}
        self._other_outputs = [at for at, output in enumerate(host.outputs) if output.provided and at not in cached]

    def run(
        self, frame: Frame, feeds: Mapping[str, Any], results: dict[str, Array], seed: int | None
    ) -> dict[str, Array]:
        try:
            returned = {cache: store for cache in self.caches if (store := cache.take_back(feeds))}
            remainder = self._remainder(tuple(returned))
            others = {name: feeds[name] for name in remainder.inputs.inputs}
        except (KeyError, TypeError, IndexError):
            raise self._signature.wrong_names(feeds) from None
        if len(feeds) != len(self._signature.inputs):
            raise self._signature.wrong_names(feeds)

        arrays = remainder.inputs.arrays(others)
        for handle, array in zip(remainder.handles, arrays):
            frame.cells[handle] = id(array) + DATA_POINTER
        shapes = [array.shape for array in arrays] + [store.shape for store in returned.values()]
        for cache, store in self._set_up(frame, remainder.sized.bind(shapes), returned).items():
            results.update(zip(cache.outputs, cache.lend(store)))
        for position in self._other_outputs:
            frame.provide(position)
        frame.run(results, seed)
        for cache in self.caches:
            _lay_out(frame, cache, 0, 0, is_in_place=False)  # as any other call needs it
        return results

    def _remainder(self, returned: tuple[DonatedCache, ...]) -> _Remainder:
        if returned not in self._remainders:
            types = self._signature.inputs
            others = {name: types[name] for name in types if not any(name in cache.names for cache in returned)}
            handles = [handle for name, handle in zip(types, self._host.inputs) if name in others]
            sized = others | {cache.inputs[0]: types[cache.inputs[0]] for cache in returned}
            self._remainders[returned] = _Remainder(Signature(others, {}), handles, Signature(sized, {}))
        return self._remainders[returned]

    def _set_up(
        self, frame: Frame, sizes: dict[str, int], returned: dict[DonatedCache, Store]
    ) -> dict[DonatedCache, Store]:
        """Runs the setup, and gives the store of each cache's outputs: the inputs' own, if that has room."""
        for cache, store in returned.items():
            frame.array[cache.input_handles] = store.handles
            _lay_out(frame, cache, store.capacity, store.capacity, is_in_place=True)
        frame.set_up(sizes)
        stores = {}
        for cache in self.caches:
            axis = cache.cells.axis
            shape = tuple([frame.cells[cell] for cell in cache.shape_cells])
            old = own = returned.get(cache)
            if own is None or shape[axis] > own.capacity:
                own = Store(len(cache.outputs), shape, axis, cache.dtype, grows=cache.grows)
                _lay_out(frame, cache, old.capacity if old else 0, own.capacity, is_in_place=False)
            own.shape = shape
            frame.array[cache.output_handles] = own.handles
            stores[cache] = own
        if stores != returned:
            frame.set_up(sizes)
        return stores


def _lay_out(frame: Frame, cache: DonatedCache, past_capacity: int, capacity: int, *, is_in_place: bool) -> None:
    frame.cells[cache.cells.past_capacity] = past_capacity
    frame.cells[cache.cells.capacity] = capacity
    frame.cells[cache.cells.is_in_place] = is_in_place
