"""Gives each fused group its kernels."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from planish.base.errors import UnsupportedError
from planish.codegen.axes import flatten_stage
from planish.fusion.canonical import Canonical, Canonicaliser
from planish.ir import loops
from planish.ir.loops import Group, Stage
from planish.ir.types import volume
from planish.report.costs import flops, stage_flops
from planish.symbolic import Size
from planish.targets.gpu.attention import schedule_attention
from planish.targets.gpu.contraction import schedule_contraction
from planish.targets.gpu.device import Device
from planish.targets.gpu.forests import schedule_forest
from planish.targets.gpu.kernel import Kernel, Plan
from planish.targets.gpu.ranking import schedule_ranking
from planish.targets.gpu.rows import schedule_pointwise, schedule_reduction, schedule_rows
from planish.targets.gpu.scan import schedule_scan
from planish.targets.gpu.scatter import schedule_scatter

SpecialSchedule = Callable[[Plan, Stage], bool]
"""Adds kernels for a contraction or an attention and returns True, or adds nothing and returns False."""


class Scheduler:
    """Layers that do the same work share one plan."""

    def __init__(self, device: Device, precision: str, special: Sequence[SpecialSchedule] = ()) -> None:
        """`special` are tried in order before the portable schedules: the place for matrix instructions."""
        self.special = special
        self.device = device
        self.precision = precision
        self._plans: dict[Hashable, Plan] = {}
        self._canonicalise = Canonicaliser()

    def __call__(self, group: Group) -> tuple[Plan, Canonical]:
        canonical = self._canonicalise(group)
        if canonical.key not in self._plans:
            plan = Plan(self.device, self.precision)
            _schedule_group(plan, canonical.group, self.special)
            self._plans[canonical.key] = plan
        return self._plans[canonical.key], canonical


def _schedule_group(plan: Plan, group: Group, special: Sequence[SpecialSchedule]) -> None:
    stages = group.stages
    for tensor, readers in Counter(tensor for stage in stages for tensor in stage.reads()).items():
        if readers > 1 and tensor.constant is not None:  # so that no stage reorders it under another
            plan.orders[tensor] = tensor.dimensions
    can_fuse = len(stages) > 1 and all(isinstance(stage.core, loops.Reduction | None) for stage in stages)
    fused = schedule_rows(plan, group) if can_fuse else 0
    _credit(plan.kernels, flops(group), fused)
    for _ in plan.when(1 - fused):
        for stage in stages:
            if stage.target in group.local:
                plan.keep(stage.target)
            if volume(stage.axes) != 0:
                first = len(plan.kernels)
                _schedule_stage(plan, stage, special, long=can_fuse)
                _credit(plan.kernels[first:], stage_flops(stage), 1 - fused)
    if len(stages) > 1 and fused == 0:
        reason = "a row is too long for one workgroup" if can_fuse else "a stage needs the whole device for itself"
        plan.notes.append(("a kernel for each stage", reason))


def _credit(kernels: list[Kernel], arithmetic: Size, needed: Size) -> None:
    """Counts some work once, whichever of its kernels run: on the first of them. `needed` says when any do."""
    first_of: dict[Size, Kernel] = {}
    for kernel in kernels:
        first_of.setdefault(kernel.needed, kernel)
    for kernel in [first_of[needed]] if needed in first_of else first_of.values():
        kernel.flops = arithmetic


def _schedule_stage(plan: Plan, stage: Stage, special: Sequence[SpecialSchedule], *, long: bool) -> None:
    core = stage.core
    if isinstance(core, loops.Contraction | loops.Attention):
        for schedule in special:
            if schedule(plan, stage):
                return
    if isinstance(core, loops.Contraction):
        schedule_contraction(plan, stage)
    elif isinstance(core, loops.Attention):
        schedule_attention(plan, stage)
    elif isinstance(core, loops.Reduction):
        schedule_reduction(plan, flatten_stage(stage), long=long)
    elif core is None:
        schedule_pointwise(plan, flatten_stage(stage))
    elif isinstance(core, loops.Scan):
        schedule_scan(plan, flatten_stage(stage))
    elif isinstance(core, loops.Ranking):
        schedule_ranking(plan, flatten_stage(stage))
    elif isinstance(core, loops.Forest):
        schedule_forest(plan, flatten_stage(stage))
    elif isinstance(core, loops.Scatter):
        schedule_scatter(plan, flatten_stage(stage))
    else:
        raise UnsupportedError("a loop nest whose iterations must run in order needs the cpu target")
