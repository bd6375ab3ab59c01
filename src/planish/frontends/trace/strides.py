"""The strides that NumPy would give a view, in elements. They decide whether a reshape shares memory or copies."""

from planish.ir.graph import Node
from planish.ir.types import Shape
from planish.operators.primitives.indexing import Gather
from planish.operators.primitives.view_ops import Reshape, Slice, Transpose
from planish.symbolic import Size, Symbol, product

Strides = tuple[Size, ...]


def row_major(shape: Shape, step: Size = 1) -> Strides:
    return tuple(product(shape[axis + 1 :]) * step for axis in range(len(shape)))


def unknown(rank: int) -> Strides:
    """Symbols, from which only what holds for every layout can be proved."""
    return tuple(Symbol(f"stride {axis}", None) for axis in range(rank))


def after(node: Node, strides: Strides) -> Strides | None:
    """Given the strides of a view's source, its own. None for a reshape that is not proved to be a view."""
    op = node.op
    if isinstance(op, Reshape):
        return _reshaped(node.inputs[0].shape, strides, op.shape)
    if isinstance(op, Transpose):
        return tuple(strides[axis] for axis in op.order)
    if isinstance(op, Slice):
        return tuple(stride * step for stride, step in zip(strides, op.steps))
    if isinstance(op, Gather):  # with one traced position
        return strides[: op.axis] + strides[op.axis + 1 :]
    return unknown(node.output.rank)


def is_contiguous(shape: Shape, strides: Strides) -> bool:
    return [stride for _, stride in _runs(shape, strides)] in ([], [1])


def _runs(shape: Shape, strides: Strides) -> list[tuple[Size, Size]]:
    """The extent and the stride of each group of neighbouring axes that can be walked as one."""
    runs: list[tuple[Size, Size]] = []
    for extent, stride in zip(shape, strides):
        if extent == 1:
            continue
        if runs and runs[-1][1] == extent * stride:
            extent *= runs.pop()[0]
        runs.append((extent, stride))
    return runs


def _reshaped(shape: Shape, strides: Strides, wanted: Shape) -> Strides | None:
    """A reshape is a view if it only splits runs."""
    runs = _runs(shape, strides)
    if len(runs) == 1:
        return row_major(wanted, runs[0][1])
    found: list[Size] = []
    taken: Size = 1
    for extent in reversed(wanted):
        found.append(runs[-1][1] * taken if runs else 1)
        taken *= extent
        if runs and taken == runs[-1][0]:
            runs.pop()
            taken = 1
    return None if runs else tuple(reversed(found))
