"""Names a group's tensors by position, so that layers which do the same work share one kernel."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from planish.base.origins import NO_ORIGINS, Origins
from planish.fusion.traits import traits_of
from planish.ir import scalars
from planish.ir.loops import Group
from planish.ir.scalars import RangeCheck, Scalar
from planish.ir.tensors import Tensor


@dataclass
class Canonical:
    group: Group
    """Its tensors and its range checks are stand-ins. A constant's stand-in holds only its traits."""
    key: Hashable
    tensors: dict[Tensor, Tensor]
    """The real tensor for each stand-in."""
    checks: dict[RangeCheck, Origins]


class Canonicaliser:
    """Call it with each group of a program. Groups that one kernel can serve get equal keys."""

    def __init__(self) -> None:
        self._stand_ins: dict[Hashable, Tensor] = {}

    def _stand_in(self, real: Tensor, position: int) -> Tensor:
        is_constant = real.constant is not None
        traits = real.traits if real.constant is None else traits_of(real.constant)
        key = position, real.type, real.dimensions, real.panel, real.room, is_constant, traits
        if key not in self._stand_ins:
            constant = np.empty(0) if is_constant else None
            self._stand_ins[key] = replace(real, name=f"a{position}", constant=constant, traits=traits)
        return self._stand_ins[key]

    def __call__(self, group: Group) -> Canonical:
        tensors: dict[Tensor, Tensor] = {}
        checks: dict[RangeCheck, RangeCheck] = {}

        def stand_in(real: Tensor) -> Tensor:
            if real not in tensors:
                tensors[real] = self._stand_in(real, len(tensors))
            return tensors[real]

        def rename(_: Scalar, part: Scalar) -> Scalar:
            if isinstance(part, scalars.Checked):
                check = checks.setdefault(part.check, RangeCheck(frozenset([len(checks)])))
                return scalars.Checked.make(check, part.args[0], part.sizes[0])
            return scalars.load(stand_in(part.tensor), part.sizes) if isinstance(part, scalars.Load) else part

        stages = []
        for stage in group.stages:
            renamed = stage.map(lambda e: scalars.transform(e, rename))
            stages.append(replace(renamed, target=stand_in(stage.target), origins=NO_ORIGINS))
        local = frozenset(map(stand_in, group.local))
        parts = tuple((s.target, s.axes, s.index, s.body, s.core, s.kept, s.is_in_place) for s in stages)
        key = parts, tuple(group.shared), local
        real_checks = {numbered: check.origins for check, numbered in checks.items()}
        real_tensors = {numbered: real for real, numbered in tensors.items()}
        return Canonical(Group(stages, group.shared, set(local)), key, real_tensors, real_checks)
