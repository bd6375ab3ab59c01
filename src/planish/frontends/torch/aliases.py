"""Gives the results of a TorchDynamo graph the memory that they have in eager PyTorch.

The code after a graph may write through a result, or read its strides. So the compiled code computes only the tensors
that own memory, and each result that is a view is taken of its owner afterwards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, free_symbols
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree
from torch.utils._sympy.printers import PythonPrinter

from planish.frontends.torch.storage import fills_storage, memory_order


def example_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def _is_plain(example: Any) -> bool:
    is_strided = isinstance(example, torch._subclasses.FakeTensor) and example.layout is torch.strided
    return is_strided and not (example.is_conj() or example.is_neg())


def owner_of(node: fx.Node) -> fx.Node:
    """The first tensor of the graph that has this one's memory.

    It follows the operands, since two inputs that shared memory in the trace need not do so in a later call.
    """
    storage = StorageWeakRef(example_of(node).untyped_storage())

    def shares(other: fx.Node) -> bool:
        parts = filter(_is_plain, _pytree.tree_leaves(example_of(other)))
        return any(StorageWeakRef(part.untyped_storage()) == storage for part in parts)

    owner = node
    while operands := list(filter(shares, node.all_input_nodes)):
        node = next((x for x in operands if example_of(x) is example_of(node)), operands[0])
        owner = node if _is_plain(example_of(node)) else owner
    return owner


def _symbol(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol else None


def _text(size: Any) -> str:
    return PythonPrinter().doprint(size.node.expr) if isinstance(size, torch.SymInt) else str(size)


class _View:
    """How a result lies in the memory of its owner."""

    def __init__(self, example: torch.Tensor, owner: torch.Tensor) -> None:
        self._dtype = example.dtype
        self._is_detached = not example.requires_grad
        self._sizes = {str(_symbol(size)): axis for axis, size in enumerate(owner.shape) if _symbol(size)}
        shape, strides = (", ".join(map(_text, sizes)) for sizes in (example.shape, example.stride()))
        offsets = f"{_text(example.storage_offset())}, {_text(owner.storage_offset())}"
        self._geometry = compile(f"[{shape}], [{strides}], {offsets}", "<view>", "eval")

    def of(self, owner: torch.Tensor, symbols: Mapping[str, int]) -> torch.Tensor:
        sizes = {name: owner.shape[axis] for name, axis in self._sizes.items()}
        shape, strides, offset, traced_start = eval(self._geometry, SYMPY_INTERP, {**sizes, **symbols})
        # An input may start elsewhere in its storage than it did in the trace.
        offset += (owner.storage_offset() - traced_start) * owner.element_size() // self._dtype.itemsize
        if self._dtype != owner.dtype:
            return owner.new_empty(0, dtype=self._dtype).set_(owner.untyped_storage(), offset, shape, strides)
        return (owner.detach() if self._is_detached else owner).as_strided(shape, strides, offset)


@dataclass(frozen=True)
class _Result:
    owner: int
    """Its place among the arguments, followed by the computed results."""
    view: _View | None


class Aliases:
    """Changes the graph to return only owners, and restores its results from them."""

    def __init__(self, module: fx.GraphModule) -> None:
        inputs = list(module.graph.find_nodes(op="placeholder"))
        symbols = [_symbol(example_of(node)) for node in inputs]
        self._symbols = {str(symbol): place for place, symbol in enumerate(symbols) if symbol}
        output = module.graph.output_node()
        owners: list[Any] = list(inputs)
        self._results = []
        for node in output.args[0]:  # type: ignore[union-attr]
            owner = self._usable_owner(node)
            if owner not in owners:
                owners.append(owner)
            is_owner = example_of(owner) is example_of(node)
            view = None if is_owner else _View(example_of(node), example_of(owner))
            self._results.append(_Result(owners.index(owner), view))
        computed = owners[len(inputs) :]
        self._orders = [memory_order(x) if _is_plain(x) else None for x in map(example_of, computed)]
        output.args = (tuple(computed),)
        module.recompile()

    def _usable_owner(self, node: Any) -> Any:
        """A result stands for itself where no tensor of the graph holds all its memory."""
        example = example_of(node)
        if not _is_plain(example):
            return node
        owner = owner_of(node)
        whole = example_of(owner)
        known = {*self._symbols, *(str(_symbol(size)) for size in whole.shape)}
        can_view = owner.op == "placeholder" or (fills_storage(whole) and not whole.is_complex())
        return owner if can_view and known.issuperset(map(str, free_symbols(example))) else node

    def restored(self, arguments: Sequence[Any], computed: Sequence[Any]) -> list[Any]:
        owners = [*arguments, *map(_laid_out, computed, self._orders)]
        symbols = {name: arguments[place] for name, place in self._symbols.items()}
        return [x.view.of(owners[x.owner], symbols) if x.view else owners[x.owner] for x in self._results]


def _laid_out(result: Any, order: list[int] | None) -> Any:
    """With its axes in this order in memory."""
    if order is None or result.permute(order).is_contiguous():
        return result
    return torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device).copy_(result)
