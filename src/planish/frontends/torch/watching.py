"""Watches a model's Python code while it is traced, for what torch.export does not record."""

import operator
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from planish.frontends.torch.small_sizes import Assumption

_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_VIEWS_IF_CONTIGUOUS = {"contiguous", "reshape", "reshape_as", "flatten", "ravel"}


class Watcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.assumptions: list[Assumption] = []
        """Questions about sizes that PyTorch answered without a guard, since it takes each size to be at least 2."""
        self._read: set[int] = set()
        self._reshaped: set[StorageWeakRef] = set()

    def has_read(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._read

    def has_reshaped(self, tensor: torch.Tensor) -> bool:
        """Whether the model took what is a view of this tensor only if that is contiguous."""
        return StorageWeakRef(tensor.untyped_storage()) in self._reshaped

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._read.update(id(x) for x in _pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor))
        if getattr(function, "__name__", None) in _VIEWS_IF_CONTIGUOUS and args and isinstance(args[0], torch.Tensor):
            self._reshaped.add(StorageWeakRef(args[0].untyped_storage()))
        result = function(*args, **(kwargs or {}))
        if function in (torch.sym_max, torch.sym_min):
            self.assumptions.append(Assumption(max if function is torch.sym_max else min, args, result))
        return result

    @contextmanager
    def comparisons(self) -> Iterator[None]:
        """PyTorch has no hook for these, so its classes of symbolic numbers are patched meanwhile."""
        with ExitStack() as patches:
            for kind in (torch.SymInt, torch.SymFloat):
                for method in (*_COMPARISONS, "__bool__"):
                    patches.enter_context(patch.object(kind, method, self._watched(method, getattr(kind, method))))
            yield

    def _watched(self, method: str, original: Callable[..., Any]) -> Callable[..., Any]:
        thread = threading.get_ident()
        question = bool if method == "__bool__" else getattr(operator, method)

        def compare(*operands: Any) -> Any:
            result = original(*operands)
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            if threading.get_ident() != thread or caller in ("torch", "planish") or result is NotImplemented:
                return result
            if statically_known_true(result) or statically_known_true(torch.sym_not(result)):
                self.assumptions.append(Assumption(question, operands, statically_known_true(result)))
            return result

        return compare
