"""Every tensor is written once, before it is read, by expressions that are well typed and closed."""

from collections.abc import Set

from planish.base.dtypes import I64
from planish.ir import loops, scalars
from planish.ir.graph import ValueLoad
from planish.ir.imperative.routines import Routine, Variable
from planish.ir.loops import Block, Group, Stage
from planish.ir.tensors import Tensor
from planish.ir.verify.caches import verify_caches
from planish.ir.verify.common import bound_by_caller, expect, expect_bound
from planish.ir.verify.routines import verify_routine
from planish.ir.verify.scalars import expect_well_typed
from planish.symbolic import Symbol, symbols_of


def verify_block(block: Block) -> None:
    _block(block, bound_by_caller(tensor.type for tensor in block.inputs))


def _block(block: Block, outer: Set[Symbol]) -> None:
    verify_caches(block)
    ready = set(block.inputs)
    bound = set(outer)
    overwritten = {new: old for old, new in block.heirs().items()}

    def read(tensors: list[Tensor]) -> None:
        for tensor in tensors:
            expect(tensor in ready or tensor.constant is not None, tensor, "is read where it holds nothing")
            _layout(tensor)

    def write(tensors: list[Tensor]) -> None:
        for tensor in tensors:
            expect(tensor not in ready and tensor.constant is None, tensor, "is written twice")
            _layout(tensor)
            expect_bound(symbols_of(*tensor.type.shape), bound, tensor)
            ready.add(tensor)
            if old := overwritten.get(tensor):
                expect(old in ready and old.type == tensor.type, tensor, f"cannot take over the memory of {old}")
                _row_major([old, tensor])
                ready.remove(old)

    for step in block.steps:
        if isinstance(step, Group):
            _shared_loops(step)
            for stage in step.stages:
                read(stage.reads())
                write([stage.target])
                _stage(stage, bound)
            ready -= step.local
            continue
        operands = loops.tensors_read(step)
        read(operands)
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
    ends = block.inputs + block.outputs
    _row_major(ends)
    expect(len(set(ends)) == len(ends), "a block", "has two inputs or outputs that share memory")


def _layout(tensor: Tensor) -> None:
    expect(sorted(tensor.dimensions) == list(range(tensor.type.rank)), tensor, "has no valid layout")
    if tensor.panel != 1:
        is_constant_matrix = tensor.constant is not None and tensor.dimensions == (0, 1)
        expect(is_constant_matrix and tensor.panel > 1, tensor, "lies in panels, and is no constant matrix")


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
        _contraction(core, target)
    elif isinstance(core, Routine):
        verify_routine(core, target)
    for part in scalars.walk(*stage.expressions()):
        expect(not isinstance(part, ValueLoad | Variable), target, f"has a {type(part).__name__} in an expression")
        expect_well_typed(part, target)
        if isinstance(part, scalars.Result):
            expect(core is not None and part.dtype is core.dtype, target, "has a Result of the wrong type")


def _contraction(core: loops.Contraction, target: Tensor) -> None:
    expect(core.left.symbols.isdisjoint(core.columns), target, "has a left operand that varies with the column")
    expect(core.right.symbols.isdisjoint(core.rows), target, "has a right operand that varies with the row")
    if isinstance(core, loops.ScaledContraction):
        # Some schedules read `right` and others its parts, and both must give one result.
        is_made_of_parts = set(core.parts).issubset(scalars.walk(core.right))
        expect(is_made_of_parts, target, "has weights that are not made of its words, scales and zero points")
        expect(core.word.dtype is core.format.stored, target, f"has words of {core.word.dtype}")
