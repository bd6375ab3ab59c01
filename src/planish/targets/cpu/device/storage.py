"""Stores each tensor in the narrowest type that its stage passes through, since memory is what a device lacks."""

from dataclasses import replace

from planish.base.origins import Provenance
from planish.ir import loops, scalars
from planish.ir.loops import Block, Group, Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import TensorType

_MOST_STEPS = 8  # that readers are asked to repeat


def store_narrow(block: Block, provenance: Provenance) -> None:
    """t = f(i8(x))  ->  t = i8(x), and each reader of t applies f."""
    groups = [step for step in block.steps if isinstance(step, Group)]
    pinned = set(block.outputs)
    for step in block.steps:
        if not isinstance(step, Group):
            pinned.update(loops.tensors_read(step))
            for body in loops.bodies_of(step):
                store_narrow(body, provenance)
    for stage in (stage for group in groups for stage in group.stages):
        if not isinstance(stage.core, loops.Contraction | loops.Reduction | None):
            pinned.update([stage.target, *stage.reads()])
    narrowed: dict[Tensor, tuple[Tensor, Scalar, Scalar]] = {}

    def widen(_: Scalar, part: Scalar) -> Scalar:
        if not (isinstance(part, scalars.Load) and part.tensor in narrowed):
            return part
        tensor, whole, narrow = narrowed[part.tensor]
        return scalars.replace_parts(whole, {narrow: scalars.load(tensor, part.sizes)})

    for group in groups:
        for number, stage in enumerate(group.stages):
            if not narrowed.keys().isdisjoint(stage.reads()):
                stage = group.stages[number] = stage.map(lambda e: scalars.transform(e, widen))
            if stage.target not in pinned and stage.target not in group.local and (narrow := _narrowest(stage)):
                tensor = replace(stage.target, type=TensorType(narrow.dtype, stage.target.type.shape))
                narrowed[stage.target] = tensor, stage.body, narrow
                group.stages[number] = replace(stage, target=tensor, body=narrow)
                provenance.decide(stage.origins, f"stored as {narrow.dtype}", "its readers widen it, to save memory")


def _narrowest(stage: Stage) -> Scalar | None:
    """A narrower part of the body from which all of it follows, with the help of literals alone."""
    part = stage.body
    for _ in range(_MOST_STEPS):
        inputs = {arg for arg in part.args if not isinstance(arg, scalars.Literal)}
        if not isinstance(part, scalars.Apply) or len(inputs) != 1:
            return None
        (part,) = inputs
        if part.dtype.bytes < stage.body.dtype.bytes:
            return part
    return None
