"""Names a group's tensors by position, so that layers which do the same work share one kernel."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from planish.base.dtypes import I8, Array
from planish.base.origins import NO_ORIGINS, Origins
from planish.ir import scalars
from planish.ir.loops import Group, Tensor
from planish.ir.scalars import RangeCheck, Scalar


@dataclass
class Canonical:
    group: Group
    """Its tensors and its range checks are stand-ins. A constant's stand-in holds only its `_summary`."""
    key: Hashable
    tensors: dict[Tensor, Tensor]
    """The real tensor for each stand-in."""
    checks: dict[RangeCheck, Origins]


def _summary(constant: Array) -> Array:
    """What a choice of algorithm may know of the values: see `byte_limit`."""
    if constant.dtype == np.int8 and constant.size:
        return np.array([64 if constant.min() >= -64 and constant.max() <= 64 else 128])
    return np.empty(0)


def byte_limit(stand_in: Tensor) -> int:
    """No element of this tensor of bytes has a greater magnitude."""
    summary = stand_in.constant
    return int(summary[0]) if stand_in.type.dtype is I8 and summary is not None and summary.size else 256


class Canonicaliser:
    def __init__(self) -> None:
        self._stand_ins: dict[Hashable, Tensor] = {}

    def __call__(self, group: Group) -> Canonical:
        tensors: dict[Tensor, Tensor] = {}
        checks: dict[RangeCheck, RangeCheck] = {}

        def stand_in(real: Tensor) -> Tensor:
            if real not in tensors:
                constant = None if real.constant is None else _summary(real.constant)
                key = len(tensors), real.type, real.dimensions, constant is not None and tuple(constant)
                tensors[real] = self._stand_ins.setdefault(key, Tensor(f"a{key[0]}", real.type, real.order, constant))
            return tensors[real]

        def rename(_: Scalar, part: Scalar) -> Scalar:
            if isinstance(part, scalars.Checked):
                check = checks.setdefault(part.tag, RangeCheck(frozenset([len(checks)])))
                return part.make(part.dtype, check, part.args, part.sizes)
            return scalars.load(stand_in(part.tag), part.sizes) if isinstance(part, scalars.Load) else part

        stages = [
            replace(
                stage.map(lambda e: scalars.transform(e, rename)), target=stand_in(stage.target), origins=NO_ORIGINS
            )
            for stage in group.stages
        ]
        local = frozenset(map(stand_in, group.local))
        key = tuple((s.target, s.axes, s.index, s.body, s.core) for s in stages), tuple(group.shared), local
        real_checks = {numbered: check.origins for check, numbered in checks.items()}
        return Canonical(Group(stages, group.shared, set(local)), key, {b: a for a, b in tensors.items()}, real_checks)
