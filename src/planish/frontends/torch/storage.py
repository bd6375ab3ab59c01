"""A tensor's storage, for the ops that address it by strides and offsets."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.utils._sympy.printers import PythonPrinter

from planish import operators as ops
from planish.base.errors import UnsupportedError
from planish.frontends.torch.arithmetic import evaluate
from planish.ir.graph import Value
from planish.symbolic import Size, is_equal, product, select

_STRIDED = {"as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter"}
# Their results have a copy of their first operand's storage, with any gaps.
_KEEP_STORAGE = {"copy", "slice_scatter", "select_scatter", "diagonal_scatter"}


def _name(node: fx.Node) -> str:
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    return str(name).partition(".")[0]


def strided_nodes(graph: fx.Graph) -> Iterator[fx.Node]:
    return (node for node in graph.nodes if _name(node) in _STRIDED)


def _example(node: fx.Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _check_diagonals(graph: fx.Graph) -> None:
    """The trace puts an empty diagonal elsewhere in its storage than eager PyTorch does."""
    diagonals = (_example(node) for node in graph.nodes if _name(node) == "diagonal")
    if any(strided_nodes(graph)) and any(statically_known_true(x.numel() == 0) for x in diagonals):
        raise UnsupportedError("PyTorch's trace loses the offset of an empty diagonal, which as_strided may need")


def check_strides_kept(original: fx.Graph, functional: fx.Graph) -> None:
    """PyTorch turns a write in place into a new tensor, whose axes may lie in another order than `as_strided` saw."""

    def forms(graph: fx.Graph) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        for node in strided_nodes(graph):
            x = _example(node.all_input_nodes[0])
            shape = tuple(map(traced, x.shape))
            yield shape, tuple(traced(stride) for stride, extent in zip(x.stride(), shape) if extent > 1)

    _check_diagonals(original)
    known = set(forms(original))
    shapes = {shape for shape, _ in known}
    if any(form[0] in shapes and form not in known for form in forms(functional)):
        raise UnsupportedError("PyTorch's trace loses the strides that as_strided needs: call it on a contiguous copy")


def is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    returns: Any = node.target._schema.returns if isinstance(node.target, torch._ops.OpOverload) else ()
    return bool(returns) and returns[0].alias_info is not None


def source_of_storage(node: Any) -> fx.Node:
    """The node whose storage this one views, or has a copy of."""
    while is_view(node) or _name(node) in (*_KEEP_STORAGE, "as_strided_scatter"):
        node = node.args[0]
    return node


def traced(size: Any) -> int:
    """The value that a size had in the trace."""
    return size if isinstance(size, int) else size.node.hint or 0


def stride_order(example: torch.Tensor) -> list[int]:
    """The axes by their strides in the trace, largest first."""
    return sorted(range(example.ndim), key=lambda d: -traced(example.stride(d)))


def memory_order(example: torch.Tensor) -> list[int] | None:
    """The axes, outermost first, if the tensor starts its storage and has no gap and no overlap."""
    order = stride_order(example)
    filled: Any = 1
    for d in reversed(order):
        if not statically_known_true(example.shape[d] == 1):
            if not statically_known_true(example.stride(d) == filled):
                return None
            filled *= example.shape[d]
    return order if statically_known_true(example.storage_offset() == 0) else None


def may_overlap(shape: Sequence[Any], strides: Sequence[Any]) -> bool:
    """Whether two elements of a view might be one in memory, at the sizes of the trace."""
    reach = 0
    for stride, extent in sorted(zip(map(traced, strides), map(traced, shape))):
        if extent > 1 and stride <= reach:
            return True
        reach += stride * max(extent - 1, 0)
    return False


def places(storage: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> Value:
    """The place in `storage` of each element of a view."""
    require_inside(storage, shape, strides, offset)
    found = ops.full(shape, ops.sizes(offset), ops.sizes(offset).dtype)
    for axis, stride in enumerate(strides):
        found = found + ops.positions(found, axis) * stride
    return found


def require_inside(storage: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> None:
    last = sum(((extent - 1) * stride for extent, stride in zip(shape, strides)), offset)
    is_empty = is_equal(product(shape), 0)
    ops.require(select(is_empty, 0, storage.size - 1 - last), "the view reaches element {} of {}", last, storage.size)


class Storages:
    """Works out storages from the values that an importer has made so far."""

    def __init__(self, values: dict[fx.Node, Any], given: Mapping[fx.Node, Value]) -> None:
        self._values = values
        self.known = dict(given)
        """The elements in the order of memory, where the node's own value does not tell them."""

    def size(self, example: Any) -> Size:
        """A stride or an offset of the trace, in terms of this graph's sizes."""
        if isinstance(example, int):
            return example
        names: dict[str, Any] = {}
        for node, value in self._values.items():
            held: Any = node.meta.get("val")
            pairs = zip(held.shape, value.shape) if isinstance(value, Value) and hasattr(held, "shape") else ()
            for theirs, ours in (*pairs, (held, value)):
                if isinstance(theirs, torch.SymInt) and theirs.node.expr.is_Symbol:
                    names.setdefault(str(theirs.node.expr), ours)
        return evaluate(PythonPrinter().doprint(example.node.expr), names)

    def offset(self, node: Any) -> Size:
        """Where this node's tensor starts. PyTorch has no formula for that if a slice's start comes from data."""
        offset = node.meta["val"].storage_offset()
        if not free_unbacked_symbols(offset) or _name(node) not in ("slice", "select"):
            return self.size(offset)
        whole, axis, start = node.args[:3]
        x = self._values[whole]
        axis %= whole.meta["val"].ndim
        rest = ops.slice_axis(x, axis, self._values.get(start, start), None)
        return self.offset(whole) + (x.shape[axis] - rest.shape[axis]) * self.size(whole.meta["val"].stride(axis))

    def geometry(self, example: torch.Tensor) -> tuple[list[Size], Size]:
        """The strides and the offset."""
        return [self.size(stride) for stride in example.stride()], self.size(example.storage_offset())

    def of(self, node: Any) -> Value:
        """All that lies in the storage of this node's tensor, as a vector."""
        dtype = node.meta["val"].dtype
        while is_view(node):
            node = node.args[0]
        example = node.meta["val"]
        value = self._values[node]
        if example.dtype != dtype:
            raise UnsupportedError("the strides of a tensor that is viewed as another type are not supported")
        if node in self.known:
            return self.known[node]
        if _name(node) in _KEEP_STORAGE and not fills_storage(example):
            before = self.of(node.args[0])
            return ops.scatter(before, [places(before, value.shape, *self.geometry(example))], value)
        order = memory_order(example)
        if order is None:
            raise UnsupportedError("the strides of a tensor with gaps in its storage are not supported")
        return ops.reshape(ops.transpose(value, order), (value.size,))


def fills_storage(example: torch.Tensor) -> bool:
    size = example.numel() * example.element_size()
    return memory_order(example) is not None and traced(example.untyped_storage().nbytes()) == traced(size)
