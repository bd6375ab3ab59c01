"""Names a group's tensors by position, so that layers which do the same work share one kernel."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from planish.base.dtypes import I8, Array, dtype_of
from planish.base.origins import NO_ORIGINS, Origins
from planish.ir import scalars
from planish.ir.loops import Group, Tensor
from planish.ir.scalars import RangeCheck, Scalar

_FINEST_FRACTION = 256


@dataclass
class Canonical:
    group: Group
    """Its tensors and its range checks are stand-ins. A constant's stand-in holds only its `_summary`."""
    key: Hashable
    tensors: dict[Tensor, Tensor]
    """The real tensor for each stand-in."""
    checks: dict[RangeCheck, Origins]


def _summary(constant: Array) -> Array:
    """What a choice of algorithm may know of the values: see `byte_limit` and `is_exact_filter`."""
    if constant.dtype == np.int8 and constant.size:
        return np.array([64 if constant.min() >= -64 and constant.max() <= 64 else 128])
    if constant.ndim > 3 and constant.size and dtype_of(constant.dtype).is_float:
        return np.array([_has_a_counting_filter(constant) or _has_an_unused_tap(constant)])
    return np.empty(0)


def _has_a_counting_filter(weights: Array) -> bool:
    """Whether some output channel of [group, out, in, *taps] has only whole weights, or fractions such as 1/4."""

    def is_simple(part: Array) -> Array:
        scaled = part.astype(np.float64) * _FINEST_FRACTION
        return (scaled == np.trunc(scaled)).all(tuple(range(2, part.ndim)))

    # The first input channel rules out nearly every filter, so trained weights are not read through.
    candidates = (weights[group, out] for group, out in np.argwhere(is_simple(weights[:, :, :1])))
    return any(each.any() and is_simple(each[None, None]).item() for each in candidates)


def _has_an_unused_tap(weights: Array) -> bool:
    """Whether a tap is 0 in every filter, as in a causal convolution that is made by a mask."""
    return any(not weights[..., *tap].any() for tap in np.argwhere(weights[0, 0, 0] == 0))


def is_exact_filter(stand_in: Tensor) -> bool:
    """Whether a model may rely on exact sums from these weights of a convolution."""
    return stand_in.constant is not None and bool(stand_in.constant.any())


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
