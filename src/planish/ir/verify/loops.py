"""Every tensor is written once, before it is read, by expressions that are well typed and closed."""

from collections.abc import Set

from planish.base.dtypes import BOOL, I64
from planish.ir import loops, scalars
from planish.ir.loops import Block, Group, Stage, Tensor
from planish.ir.scalars import Scalar
from planish.ir.verify.common import bound_by_caller, expect, expect_bound
from planish.symbolic import Symbol, symbols_of


def verify_block(block: Block) -> None:
    _block(block, bound_by_caller(tensor.type for tensor in block.inputs))


def _block(block: Block, outer: Set[Symbol]) -> None:
    ready = set(block.inputs)
    bound = set(outer)

    def read(tensors: list[Tensor]) -> None:
        for tensor in tensors:
            expect(tensor in ready or tensor.constant is not None, tensor, "is read where it holds nothing")

    def write(tensors: list[Tensor]) -> None:
        for tensor in tensors:
            expect(tensor not in ready and tensor.constant is None, tensor, "is written twice")
            expect(sorted(tensor.dimensions) == list(range(tensor.type.rank)), tensor, "has no valid layout")
            expect_bound(symbols_of(*tensor.type.shape), bound, tensor)
            ready.add(tensor)

    for step in block.steps:
        if isinstance(step, Group):
            _shared_loops(step)
            for stage in step.stages:
                read(stage.reads())
                write([stage.target])
                _stage(stage, bound)
            ready -= step.local
            continue
        read(operands := loops.tensors_read(step))
        _row_major(operands)
        if isinstance(step, loops.ReadSize):
            expect(step.source.type.dtype is I64 and step.source.type.size == 1, step.source, "is not one i64")
            bound.add(step.symbol)
            continue
        bound.update(step.binds)
        for body in loops.bodies_of(step):
            _block(body, bound | {step.iteration} if isinstance(step, loops.Repeat) else bound)
        write(step.results)
    read(block.outputs)
    _row_major(ends := block.inputs + block.outputs)
    expect(len(set(ends)) == len(ends), "a block", "has two inputs or outputs that share memory")


def _row_major(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        expect(list(tensor.dimensions) == sorted(tensor.dimensions), tensor, "must be row-major")


def _shared_loops(group: Group) -> None:
    for stage, own in zip(group.stages, group.shared, strict=True):
        expect(len(set(own) & set(stage.axes)) == len(own), stage.target, "shares a loop that it does not have")
        extents = [[axis.extent for axis in axes] for axes in (own, group.shared[0])]
        expect(extents[0] == extents[1], stage.target, "shares loops of other extents")


def _stage(stage: Stage, bound: Set[Symbol]) -> None:
    target = stage.target
    core = stage.core
    expect(len(stage.index) == target.type.rank, target, "is written at an index of another rank")
    expect(stage.body.dtype is target.type.dtype, target, f"is given {stage.body.dtype}")
    inner = core.operand_axes if core else ()
    expect_bound(symbols_of(*(axis.extent for axis in (*stage.axes, *inner))), bound, target)
    expect_bound((stage.body.symbols | symbols_of(*stage.index)).difference(stage.axes), bound, target)
    for operand in core.operands().values() if core else ():
        expect_bound(operand.symbols.difference(stage.axes, inner), bound, target)
    if isinstance(core, loops.Contraction):
        expect(core.left.symbols.isdisjoint(core.columns), target, "has a left operand that varies with the column")
        expect(core.right.symbols.isdisjoint(core.rows), target, "has a right operand that varies with the row")
    for part in scalars.walk(*stage.expressions()):
        kind = f"Apply '{part.function}'" if isinstance(part, scalars.Apply) else type(part).__name__
        expect(_is_well_typed(part, core), target, f"has a {kind} of the wrong type")


def _is_well_typed(part: Scalar, core: loops.Core | None) -> bool:
    types = [argument.dtype for argument in part.args]
    if isinstance(part, scalars.Load):
        return part.dtype is part.tensor.type.dtype and len(part.sizes) == part.tensor.type.rank
    if isinstance(part, scalars.Result):
        return core is not None and part.dtype is core.dtype
    if isinstance(part, scalars.Checked):
        return types == [I64]
    if not isinstance(part, scalars.Apply):
        return isinstance(part, scalars.Literal | scalars.IndexValue | scalars.Guard) and all(
            t is part.dtype for t in types
        )
    if part.function == "cast":
        return len(types) == 1
    if part.function == "bitcast":
        return types[0].bits == part.dtype.bits
    if part.function == "after":
        return types[1] is part.dtype
    if part.function == "select":
        return types == [BOOL, part.dtype, part.dtype]
    if part.function in scalars.PREDICATES:
        return part.dtype is BOOL and len(set(types)) == 1
    return all(dtype is part.dtype for dtype in types)
