"""Taskflow's tasks, counters and hyperblocks. Tasks run in the order written, so each is read where it stands."""

from collections.abc import Sequence
from typing import Any

from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.mlir.attributes import attribute, integers, segments
from planish.frontends.mlir.control import assign, trip_count, variables_for
from planish.frontends.mlir.emitter import Emitter, handles
from planish.frontends.tasks import SOURCE_LOOPS
from planish.ir.imperative.routines import For, Statement, integer, variables_in, variables_set
from planish.ir.scalars import Scalar, index_value, literal
from planish.operators.primitives.expressions import compute


@handles("taskflow.task")
def task(e: Emitter, op: Any, *operands: Any) -> list[Any]:
    (block,) = op.regions[0].blocks
    arguments = operands[: len(block.args)]  # in the generic form, the original memrefs follow
    loops = attribute(op, SOURCE_LOOPS)
    if loops is None:
        return e.region(op.regions[0], arguments)
    e.region(e.module.body_of(loops.string_value()), arguments)
    e.values.update(zip(block.args, arguments))
    return e.operands(block.last_op)


@handles("taskflow.channel")
def channel(e: Emitter, op: Any, source: Any) -> Any:
    return source


@handles("taskflow.counter", "neura.counter")
def counter(e: Emitter, op: Any, *operands: Scalar) -> Scalar:
    """Gives the index in terms of a loop that the hyperblock, or the kernel, will open."""
    bounds = list(operands[-3:])
    if len(bounds) < 3:  # older releases hold them as attributes
        bounds = [index_value(*integers(attribute(op, name))) for name in ("lower_bound", "upper_bound", "step")]
    start, stop, step = bounds
    if op.name == "taskflow.counter":
        _check_users(op)
    variable = e.variable(e.module.name_of(op.results[0], "i"))
    e.values[op] = variable, trip_count(start, stop, step)
    return compute("add", compute("mul", variable, step), start)


def _check_users(op: Any) -> None:
    """A counter has a value only inside its hyperblock. Outside, it may only go into the bounds of other counters."""
    pending = [op.results[0]]
    seen = set()
    hyperblocks = set()
    while pending:
        for use in pending.pop().uses:
            user = op.parent_block().find_ancestor_op_in_block(use.operation)
            if user.name == "taskflow.hyperblock":
                hyperblocks.add(user)
            elif not user.name.startswith(("arith.", "affine.apply", "affine.min", "affine.max", "taskflow.counter")):
                raise UnsupportedError(f"it is used by {user.name}, outside a hyperblock")
            elif user not in seen:
                seen.add(user)
                pending += user.results
    if len(hyperblocks) > 1:
        raise UnsupportedError("it drives several hyperblocks")


def _iterate(e: Emitter, op: Any, counters: Sequence[Any], fixed: Sequence[Any], initial: Sequence[Any]) -> list[Any]:
    """Repeats the op's region under these counter ops, the first outermost. Gives the last iteration's results."""
    (block,) = op.regions[0].blocks
    carried = variables_for(e, block.args[len(fixed) :])
    assign(e, carried, initial)
    following, final = segments(block.last_op, block.last_op.operands) if block.last_op.operands else ([], [])
    results = carried
    if final != following:
        results = variables_for(e, op.results)
        assign(e, results, [literal(0, x.dtype) for x in results])
    with e.block() as statements:
        yielded = e.region(op.regions[0], [*fixed, *carried])
        if results is carried:
            assign(e, carried, yielded[: len(carried)])
        else:
            assign(e, carried + results, yielded)
    body: tuple[Statement, ...] = tuple(statements)
    for each in reversed(counters):
        variable, count = e.values[each]
        if not variables_set(body).isdisjoint(variables_in(count)):
            raise UnsupportedError("the bounds of a counter are computed inside its own loop")
        trips = integer(count)
        body = (For(variable, count, body),) if body and (trips is None or trips > 0) else ()
    e.statements += body
    return list(results)


@handles("taskflow.hyperblock")
def hyperblock(e: Emitter, op: Any, *operands: Scalar) -> list[Scalar]:
    indices, initial = segments(op, operands)
    nest = set()
    for index in op.operands[: len(indices)]:
        owner = index.owner
        if getattr(owner, "name", "") != "taskflow.counter":
            raise ModelError("its indices must be the results of taskflow.counter")
        while getattr(owner, "name", "") == "taskflow.counter":
            nest.add(owner)
            owner = owner.operands[0].owner if len(owner.operands) in (1, 4) else None
    return _iterate(e, op, [each for each in op.parent_block().ops if each in nest], indices, initial)


@handles("neura.kernel")
def kernel(e: Emitter, op: Any, *operands: Any) -> list[Any]:
    """A kernel that still holds loops, or the body of its counters' nest. Neura's dataflow ops are not read."""
    inputs, initial = segments(op, operands)
    (block,) = op.regions[0].blocks
    counters = [each for each in block.ops if each.name == "neura.counter"]
    outside = [each for each in op.parent_block().ops if each.name == "taskflow.counter"]
    if len(outside) not in (0, len(counters)):
        raise UnsupportedError("its counters are not those of its task")
    if not counters and not initial:
        return e.region(op.regions[0], inputs)
    return _iterate(e, op, counters, inputs, initial)
