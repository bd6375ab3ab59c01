"""The `weights` of `compile`, as they were when it was called."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from planish.base import snapshots
from planish.base.digests import digest
from planish.base.dtypes import Array
from planish.base.errors import InputError
from planish.frontends.convention import describe


class KeptWeights:
    """Small weights are copied. Large ones stay the caller's: call `check_unchanged` before they are read again."""

    def __init__(self, given: Mapping[str, Any], *, copies_all: bool = False) -> None:
        described = {name: describe(weight, name) for name, weight in given.items()}
        size = sum(leaf.nbytes for _, leaves in described.values() for leaf in leaves.values() if _is_array(leaf))
        is_copied = copies_all or size <= snapshots.COPIED_BYTES
        self.values: dict[str, Any] = {}
        self._shared: list[tuple[str, Any, str]] = []
        for name, (tree, leaves) in described.items():
            arrays = {path: leaf for path, leaf in leaves.items() if _is_array(leaf)}
            if is_copied:
                leaves |= {path: _copy(array) for path, array in arrays.items()}
            else:
                self._shared += [(path, array, _digest(array)) for path, array in arrays.items()]
            self.values[name] = tree.put_together(leaves)

    def check_unchanged(self) -> None:
        for name, array, was in self._shared:
            if _digest(array) != was:
                raise InputError(f"the weight '{name}' was changed while its program still needed it: compile again")


def _is_array(leaf: Any) -> bool:
    """NumPy's or PyTorch's."""
    return not leaf.dtype.hasobject if isinstance(leaf, np.ndarray) else hasattr(leaf, "detach")


def _copy(array: Any) -> Any:
    return array.copy("K") if isinstance(array, np.ndarray) else array.detach().clone()


def _digest(array: Any) -> str:
    return digest([repr((array.dtype, array.shape)).encode(), _bytes_of(array)])


def _bytes_of(array: Any) -> Array:
    if isinstance(array, np.ndarray):
        return np.asarray(array).ravel("K").view(np.uint8)
    import torch

    return array.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
