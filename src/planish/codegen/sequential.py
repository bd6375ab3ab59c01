"""Scans, rankings and scatters: stages whose inner loop runs one element at a time."""

from contextlib import ExitStack
from typing import Protocol

from planish.base.dtypes import F32, F64, I64, DType
from planish.codegen.builder import Builder
from planish.codegen.evaluate import Evaluator, Memory
from planish.codegen.functions import apply_function, convert
from planish.ir import loops, scalars
from planish.ir.kernel import Reg
from planish.ir.loops import Stage
from planish.ir.tensors import Tensor
from planish.ir.types import Axis
from planish.operators.primitives.reductions import identity_of
from planish.symbolic import Size, Symbol, substitute

SUM_BLOCK = 4096


class Workspace(Memory, Protocol):
    def scratch(self, dtype: DType, elements: Size) -> Tensor: ...


def open_loops(
    stack: ExitStack, b: Builder, axes: tuple[Axis, ...], *, hoist_loads: bool = False
) -> dict[Symbol, Size]:
    """Opens a loop for each axis until `stack` closes, and gives the counter of each."""
    return {a: stack.enter_context(b.loop(a.extent, hoist_loads=hoist_loads)) for a in axes}


def _finish(k: Memory, stage: Stage, at: dict[Symbol, Size], result: Reg) -> None:
    evaluate = Evaluator(k, known={scalars.result(result.dtype): result})
    evaluate.store(stage.target, substitute(stage.index[0], at), evaluate(stage.body.substitute(at)))


def _emit_running_sum(k: Memory, stage: Stage, core: loops.Scan) -> None:
    """Within a block it rounds as NumPy and onnxruntime do, since models take sines of long sums of phase.

    The blocks are added in f64, so that the error does not grow with the length.
    """
    b = k.b
    with ExitStack() as stack:
        at = open_loops(stack, b, tuple(a for a in stage.axes if a is not core.along))
        earlier = b.variable(-0.0, F64)
        part = b.variable(-0.0, F32)
        at |= open_loops(stack, b, (core.along,))
        part.set(b.op("add", part.get(), Evaluator(k)(core.term.substitute(at))))
        total = b.op("add", earlier.get(), b.cast(part.get(), F64))
        _finish(k, stage, at, b.cast(total, F32))
        with b.when(b.op("eq", b.size((at[core.along] + 1) % SUM_BLOCK), 0), rare=True):
            earlier.set(total)
            part.set(-0.0)


def emit_scan(k: Memory, stage: Stage, core: loops.Scan) -> None:
    if (core.combine, core.dtype) == ("add", F32):
        _emit_running_sum(k, stage, core)
        return
    b = k.b
    wide = F64 if core.dtype.is_float else core.dtype
    with ExitStack() as stack:
        at = open_loops(stack, b, tuple(a for a in stage.axes if a is not core.along))
        is_float_sum = wide is F64 and core.combine == "add"
        total = b.variable(-0.0 if is_float_sum else identity_of(core.combine, wide), wide)
        at |= open_loops(stack, b, (core.along,))
        total.set(apply_function(b, core.combine, total.get(), b.cast(Evaluator(k)(core.term.substitute(at)), wide)))
        _finish(k, stage, at, b.cast(total.get(), core.dtype))


def emit_scatter(k: Memory, stage: Stage, core: loops.Scatter) -> None:
    """The target already holds the stage's body."""
    b = k.b
    with ExitStack() as stack:
        at = open_loops(stack, b, core.axes)
        evaluate = Evaluator(k)
        value = evaluate(core.update.substitute(at))
        offset = evaluate.size(core.place.substitute(at).sizes[0])
        if core.combine:
            old = b.load(k.pointer(stage.target), offset, core.dtype, changing=True)
            wide = (convert(b, x, core.dtype.compute) for x in (old, value))
            value = convert(b, apply_function(b, core.combine, *wide), core.dtype)
        b.store(k.pointer(stage.target), offset, value)


def emit_ranking(k: Workspace, stage: Stage, core: loops.Ranking) -> None:
    """A heap of all candidates, from which as many are taken as are wanted."""
    b = k.b
    count = core.candidates.extent
    keys = k.pointer(k.scratch(core.key.dtype, count))
    heap = k.pointer(k.scratch(I64, count))

    def entry(place: Reg | Size) -> tuple[Reg, Reg]:
        position = b.load(heap, place, I64, changing=True)
        return b.load(keys, position, core.key.dtype, changing=True), position

    def precedes(x: tuple[Reg, Reg], y: tuple[Reg, Reg]) -> Reg:
        return (x[0] < y[0]) | (x[0].equals(y[0]) & (x[1] < y[1]))

    def sink(start: Size, moving: tuple[Reg, Reg], size: Size) -> None:
        hole = b.variable(b.size(start))
        with b.forever():
            left = hole.get() * 2 + 1
            b.leave_if(left >= size)
            right = b.op("min", left + 1, size - 1)
            child = b.select(precedes(entry(right), entry(left)), right, left)
            b.leave_if(precedes(moving, entry(child)))
            b.store(heap, hole.get(), entry(child)[1])
            hole.set(child)
        b.store(heap, hole.get(), moving[1])

    with ExitStack() as stack:
        at = open_loops(stack, b, tuple(a for a in stage.axes if a is not core.along))
        with b.loop(count) as j:
            b.store(keys, j, Evaluator(k)(core.key.substitute(at | {core.candidates: j})))
            b.store(heap, j, b.size(j))
        with b.loop(count // 2) as j:
            sink(count // 2 - 1 - j, entry(count // 2 - 1 - j), count)
        if isinstance(core.along, Axis):
            at |= open_loops(stack, b, (core.along,))
        left = count - 1 - substitute(core.along, at)
        _finish(k, stage, at, entry(0)[1])
        sink(0, entry(left), left)
