"""Joins contractions that multiply one operand by different weights, as attention's Q, K and V do."""

from collections.abc import Hashable
from dataclasses import replace

from planish.base.origins import Provenance
from planish.ir import loops
from planish.ir.loops import Block, Contraction, Group, ScaledContraction
from planish.ir.tensors import Tensor
from planish.targets.cpu.gemm.scaled import has_packed_weights
from planish.targets.cpu.gemm.strategy import has_constant_right, reason_not_to_tile

_MOST_FUSED = 4
_FARTHEST = 8  # steps by which a contraction may move up, since its result then waits in memory


def fuse_horizontally(block: Block, provenance: Provenance) -> None:
    """The joined group stages the shared operand once, and is one launch."""
    steps: list[Group | loops.HostStep] = []
    written: dict[Tensor, int] = {}  # the position in `steps` of each tensor's writer
    latest: dict[Hashable, tuple[int, Group]] = {}  # for each key, the group that others may join, and its position
    for step in block.steps:
        position = len(steps)
        if not isinstance(step, Group):
            latest.clear()
            for body in loops.bodies_of(step):
                fuse_horizontally(body, provenance)
            steps.append(step)
            continue
        key = _fusion_key(step)
        if key in latest:
            at, first = latest[key]
            is_ready = all(written.get(tensor, -1) < at for tensor in step.reads())
            if is_ready and position - at <= _FARTHEST and len(first.stages) < _MOST_FUSED:
                first.stages += step.stages
                first.shared += step.shared
                reason = "they multiply the same operand by different weights"
                provenance.decide(first.origins, "one contraction", reason)
                written.update(dict.fromkeys(step.writes(), at))
                continue
        if key is not None:
            latest[key] = position, step
        written.update(dict.fromkeys(step.writes(), position))
        steps.append(step)
    block.steps = steps


def _fusion_key(group: Group) -> Hashable | None:
    """Equal for the contractions that differ only in their weights."""
    core = group.stages[0].core
    if isinstance(core, ScaledContraction) and has_packed_weights(core):
        return core.map(lambda _: core.left), *(part.dtype for part in core.parts)
    if not isinstance(core, Contraction) or not has_constant_right(core) or reason_not_to_tile(core):
        return None
    return replace(core, right=core.left), core.right.dtype
