"""Takes tests out of inner loops, as when a filter reads its past inputs and then one new one, and stores them so."""

from dataclasses import replace

from planish.codegen.axes import find_split, substituted
from planish.ir import scalars
from planish.ir.loops import Block, Reduction, Stage
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, axis


def peel_loops(block: Block) -> None:
    for group in block.groups():
        group.stages[:] = [_peeled(_split(stage, shared)) for stage, shared in zip(group.stages, group.shared)]


def _split(stage: Stage, shared: tuple[Axis, ...]) -> Stage:
    """Makes two axes of one whose remainder a guard tests, so that a loop can be cut at that guard."""
    if stage.core or stage.kept or not isinstance(stage.body, scalars.Guard):
        return stage
    split = find_split(tuple(a for a in stage.axes if a not in shared), list(stage.body.sizes))
    if split is None:
        return stage
    whole, high, low = split
    axes = tuple(part for a in stage.axes for part in ((high, low) if a is whole else (a,)))
    return substituted(stage, axes, {whole: high * low.extent + low})


def _guards(expression: Scalar) -> int:
    return sum(isinstance(part, scalars.Guard) for part in scalars.walk(expression))


def _peeled(stage: Stage) -> Stage:
    """The stage with its first or its last term apart, if the others then have less to test. Only for integers."""
    core = stage.core
    if not isinstance(core, Reduction) or core.combine != "add" or not core.dtype.is_integer or len(core.axes) != 1:
        return stage
    (whole,) = core.axes
    if not isinstance(whole.extent, int) or whole.extent < 3 or not _guards(core.term):
        return stage
    rest = axis(whole.name, whole.extent - 1)
    for apart, start in ((whole.extent - 1, 0), (0, 1)):
        term = core.term.substitute({whole: start + rest})
        if _guards(term) < _guards(core.term):
            result = scalars.result(core.dtype)
            total = scalars.apply("add", result, core.term.substitute({whole: apart}))
            body = scalars.replace_parts(stage.body, {result: total})
            return replace(stage, core=Reduction("add", (rest,), term), body=body)
    return stage
