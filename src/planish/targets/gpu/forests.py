"""The kernel of a tree ensemble: each thread takes one element through all its trees."""

from planish.codegen.forests import emit_walks, placed
from planish.codegen.functions import apply_function
from planish.ir import loops
from planish.ir.loops import Stage
from planish.ir.types import volume
from planish.operators.primitives.reductions import identity_of
from planish.targets.gpu.kernel import Plan


def schedule_forest(plan: Plan, stage: Stage) -> None:
    """For a flat stage."""
    core = stage.core
    assert isinstance(core, loops.Forest)
    with plan.each("forest", volume(stage.axes)) as (k, position):
        b = k.b
        at = k.locate(position, stage.axes)
        total = b.variable(identity_of(core.combine, core.dtype), core.dtype)
        with b.loop(loops.extent_of(core.places.tree)) as tree:
            start = at | placed(core.places.tree, tree)
            (end,) = emit_walks(b, core, lambda expression: k.evaluate(expression, {}), [start])
            total.set(apply_function(b, core.combine, total.get(), k.evaluate(core.weight, end)))
        b.steps += loops.extent_of(core.places.tree) * core.depth
        k.finish_element(stage, at, total.get())
