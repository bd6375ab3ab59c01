"""Calls of a TorchDynamo graph that write an argument whose memory is also reached in another way.

After a graph break, a tensor and its views arrive as separate arguments. PyTorch does not check that a later call
shares memory as the traced one did. So the usual code takes all arguments to be apart, and any other call gets code
for its own arrangement, in which the arguments are views of their storages.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._C._dynamo.guards import compute_overlapping_tensors

from planish.base.errors import UnsupportedError
from planish.frontends.torch.storage import fills_storage, may_overlap

Groups = tuple[tuple[int, ...], ...]
"""The places of the arguments that share each storage."""


def whole_storage(x: torch.Tensor) -> torch.Tensor:
    return x.detach().as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)


def aliased(arguments: Sequence[Any], written: Sequence[int], *, uses_strides: bool) -> Groups:
    """The groups in which a write cannot be made by computing an argument's new value alone."""
    sharers = defaultdict(list)
    for place, x in enumerate(arguments):
        if isinstance(x, torch.Tensor) and x.numel():
            sharers[x.untyped_storage().data_ptr()].append(place)
    groups: dict[tuple[int, ...], None] = {}
    for place in (place for place in written if arguments[place].numel()):
        x = arguments[place]
        group = sharers[x.untyped_storage().data_ptr()]
        others = [arguments[other] for other in group if other != place]
        if uses_strides:
            is_aliased = bool(others) or not fills_storage(x)
        else:
            is_aliased = any(y.dtype != x.dtype or compute_overlapping_tensors([x, y], False) for y in others)
        if is_aliased or may_overlap(x.shape, x.stride()):
            groups[tuple(group)] = None
    return tuple(groups)


@dataclass(frozen=True)
class _Tensor:
    dtype: torch.dtype
    device: torch.device
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    stored: int
    """The number of elements in its storage."""

    @staticmethod
    def of(x: torch.Tensor) -> "_Tensor":
        stored = x.untyped_storage().nbytes() // x.element_size()
        return _Tensor(x.dtype, x.device, tuple(x.shape), x.stride(), int(x.storage_offset()), stored)

    def storage(self) -> torch.Tensor:
        return torch.empty(self.stored, dtype=self.dtype, device=self.device)

    def within(self, storage: torch.Tensor) -> torch.Tensor:
        return storage.as_strided(self.shape, self.strides, self.offset)


@dataclass(frozen=True)
class Arrangement:
    """All that the code for such a call depends on."""

    groups: Groups
    arguments: tuple[Any, ...]
    """The form of each tensor, and the value of each number."""

    @staticmethod
    def of(groups: Groups, arguments: Sequence[Any]) -> "Arrangement":
        if any(len({arguments[place].dtype for place in group}) > 1 for group in groups):
            raise UnsupportedError("it writes a tensor whose memory is also an argument of another type")
        return Arrangement(groups, tuple(_Tensor.of(x) if isinstance(x, torch.Tensor) else x for x in arguments))

    def _apart(self) -> list[int]:
        shared = {place for group in self.groups for place in group}
        return [place for place, x in enumerate(self.arguments) if isinstance(x, _Tensor) and place not in shared]

    def inputs(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        """The shared storages, and then the other tensors."""
        storages = [whole_storage(arguments[group[0]]) for group in self.groups]
        return [*storages, *(arguments[place] for place in self._apart())]

    def examples(self) -> list[torch.Tensor]:
        """As `inputs`, with no particular values."""
        apart = (self.arguments[place] for place in self._apart())
        storages = [self.arguments[group[0]].storage() for group in self.groups]
        return [*storages, *(x.within(x.storage()).detach() for x in apart)]

    def function(self, module: fx.GraphModule) -> Callable[..., Any]:
        """The graph as a function of `inputs`."""

        def call(*inputs: torch.Tensor) -> Any:
            arguments = list(self.arguments)
            for group, storage in zip(self.groups, inputs):
                for place in group:
                    arguments[place] = self.arguments[place].within(storage)
            for place, x in zip(self._apart(), inputs[len(self.groups) :]):
                arguments[place] = x
            with fx.traceback.preserve_node_meta():  # for the source lines
                return fx.Interpreter(module).run(*arguments)

        return call
