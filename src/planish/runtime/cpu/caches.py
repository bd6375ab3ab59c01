"""Memory for donated caches, which have room to grow in place. See `Cache` in the loop IR."""

import math
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from operator import call, is_, itemgetter
from typing import Any

import numpy as np

from planish.base.dtypes import Array
from planish.base.errors import InputError
from planish.runtime.cpu.abi import ALIGNMENT
from planish.runtime.cpu.artifact import CacheCells, HostTable
from planish.runtime.cpu.resources import total_memory
from planish.runtime.signature import Signature
from planish.system.memory import allocate_zeros

_LEAST_SPARE_ROWS = 64


class Store:
    """The tensors of one cache in one block. Each has room for `capacity` elements along the axis that grows."""

    def __init__(self, count: int, shape: tuple[int, ...], axis: int, dtype: np.dtype[Any], *, grows: bool) -> None:
        self.capacity = shape[axis] + (max(shape[axis] // 2, _LEAST_SPARE_ROWS) if grows else 0)
        room = (*shape[:axis], self.capacity, *shape[axis + 1 :])
        size = math.prod(room) * dtype.itemsize
        size += -size % ALIGNMENT
        if count * size > total_memory():
            raise InputError(f"a cache of {count} tensors of {list(shape)} does not fit in memory")
        self._block = allocate_zeros(count * size)
        self._dtype = dtype
        self._strides = (size, *(math.prod(room[d + 1 :]) * dtype.itemsize for d in range(len(room))))
        self._pointers = self._block.ctypes.data + size * np.arange(count, dtype=np.int64)
        self.handles = self._pointers.ctypes.data + self._pointers.itemsize * np.arange(count)
        self.shape = shape

    def views(self) -> list[Array]:
        return list(np.ndarray((len(self.handles), *self.shape), self._dtype, self._block, 0, self._strides))


@dataclass
class _Loan:
    store: Store
    views: list[weakref.ref[Array]]


class DonatedCache:
    """Knows which arrays this program has handed out for one cache, so that it can tell when they come back.

    Only those very arrays grow in place, and only once. A slice of one, or one that is donated a second time, is
    copied, so rows that some other array shows are never written.
    """

    def __init__(self, cells: CacheCells, host: HostTable, signature: Signature) -> None:
        inputs = list(signature.inputs)
        outputs = list(signature.outputs)
        self.cells = cells
        self.inputs = [inputs[position] for position in cells.inputs]
        self.outputs = [outputs[position] for position in cells.outputs]
        self.names = frozenset(self.inputs)
        self.input_handles = np.array([host.inputs[position] for position in cells.inputs])
        self.output_handles = np.array([host.outputs[position].cell for position in cells.outputs])
        self.shape_cells = host.outputs[cells.outputs[0]].shape
        self.dtype = signature.inputs[self.inputs[0]].dtype.numpy
        past = signature.inputs[self.inputs[0]].shape
        self.grows = past is not None and not isinstance(past[cells.axis], int)
        self._pick = itemgetter(*self.inputs, self.inputs[0])  # with two names or more, it always gives a tuple
        self._loans: dict[int, _Loan] = {}

    def take_back(self, feeds: Mapping[str, Any]) -> Store | None:
        """The store behind these feeds, if they are what `lend` last gave for it."""
        arrays = self._pick(feeds)
        loan = self._loans.pop(id(arrays[0]), None)
        return loan.store if loan and all(map(is_, map(call, loan.views), arrays)) else None

    def lend(self, store: Store) -> list[Array]:
        views = store.views()
        owner = weakref.ref(self)
        key = id(views[0])

        def forget(_: object) -> None:
            if cache := owner():
                cache._loans.pop(key, None)

        self._loans[key] = _Loan(store, [weakref.ref(views[0], forget), *map(weakref.ref, views[1:])])
        return views
