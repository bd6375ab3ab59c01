"""Finds the integer arguments that are sizes, as in C, where `void f(int n, float *x)` loops up to n."""

from collections.abc import Iterator
from typing import Any

from xdsl.dialects.builtin import IndexType, IntegerType

from planish.frontends.mlir.attributes import attribute
from planish.frontends.mlir.module import Module

_LOOPS = ("affine.for", "affine.parallel", "scf.for", "scf.parallel", "taskflow.counter", "neura.counter")
_ALLOCATIONS = ("memref.alloc", "memref.alloca", "tensor.empty", "bufferization.alloc_tensor")
_ARITHMETIC = ("arith.", "affine.apply", "affine.min", "affine.max")
_ISOLATED = ("taskflow.task", "neura.kernel")


def _uses(module: Module, value: Any) -> Iterator[tuple[Any, int]]:
    """Each op that takes this value, or one computed from it, with the number of the operand."""
    pending = [value]
    seen = {value}
    while pending:
        for use in pending.pop().uses:
            op = use.operation
            yield op, use.index
            reached: Any = ()
            if op.name.startswith(_ARITHMETIC):
                reached = op.results
            elif op.name in _ISOLATED or op.name == "func.call":
                callee = attribute(op, "callee")
                owner = op if callee is None else module.symbols("func.func").get(callee.string_value())
                blocks = owner.regions[0].blocks if owner else ()
                reached = [x for block in blocks for x in block.args[use.index : use.index + 1]]
            pending += [x for x in reached if x not in seen]
            seen.update(reached)


def _integers(module: Module, function: Any) -> dict[int, list[tuple[Any, int]]]:
    arguments = enumerate(function.regions[0].blocks[0].args)
    return {n: list(_uses(module, x)) for n, x in arguments if isinstance(x.type, IntegerType | IndexType)}


def _is_bound(op: Any, operand: int) -> bool:
    carried = len(op.results) if op.name.endswith((".for", "scf.parallel")) else 0
    return op.name in _LOOPS and operand < len(op.operands) - carried


def _is_affine_index(op: Any, operand: int) -> bool:
    return op.name in ("affine.load", "affine.if") or (op.name == "affine.store" and operand > 0)


def allocation_sizes(module: Module, function: Any) -> set[int]:
    """The numbers of the arguments that decide how much is allocated."""
    return {n for n, uses in _integers(module, function).items() if any(op.name in _ALLOCATIONS for op, _ in uses)}


def loop_sizes(module: Module, function: Any) -> set[int]:
    """The numbers of the arguments that bound loops; and if there are any, of those that are strides or offsets."""
    arguments = _integers(module, function)
    bounds = {n for n, uses in arguments.items() if any(_is_bound(*use) for use in uses)}
    return bounds and bounds | {n for n, uses in arguments.items() if any(_is_affine_index(*use) for use in uses)}
