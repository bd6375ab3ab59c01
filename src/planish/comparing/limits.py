"""How far rounding alone may move each value."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from math import inf

from planish.base.dtypes import BF16, F16, DType
from planish.comparing.difference import Difference
from planish.comparing.taps import Rounding, Tap

_TOLERANCE = 5e-4
_NARROW_TOLERANCES = {F16: 0.01, BF16: 0.03}
# Rounding errors grow from layer to layer, and a fault is a leap. In Piper they reach 0.006, by small steps.
_GROWTH = 20
_MOST_DRIFT = 0.02
_MOST_NARROW_DRIFT = 0.05
# Drift is worst in a few elements. It excuses no value that is off by this much as a whole.
_MOST_OVERALL = 0.015
# Rounding a run of 32 inputs to 8 bits moves it by up to 1.3%, and each layer adds as much again.
NOISE_TOLERANCE = 0.02
_NOISE_GROWTH = 5
_MOST_NOISE = 0.25


@dataclass(frozen=True)
class Limit:
    error: float
    overall: float = inf

    def is_exceeded_by(self, found: Difference) -> bool:
        return found.error > self.error or found.overall > self.overall


@dataclass(frozen=True)
class NoiseLimit:
    """For a value that was rounded to about 8 bits on its way. Two right engines then differ in any one element."""

    noise: float

    def is_exceeded_by(self, found: Difference) -> bool:
        return found.noise > self.noise and not found.is_one_step


def tolerance_for(dtypes: Iterable[DType], *, is_fast: bool) -> float:
    """For a value that has passed through these types. With `is_fast`, it keeps as many digits as f16."""
    least = _NARROW_TOLERANCES[F16] if is_fast else _TOLERANCE
    return max([least, *(_NARROW_TOLERANCES.get(dtype, 0) for dtype in dtypes)])


def default_limits(taps: Iterable[Tap], errors: Mapping[str, float], *, is_fast: bool) -> dict[str, Limit]:
    """Only what a value is computed from excuses it: the narrow types there, and the `errors` that were seen."""
    tolerances: dict[str, float] = {}
    drifts: dict[str, float] = {}
    limits = {}
    for tap in sorted(taps, key=lambda tap: tap.number):
        tolerance = max([tolerance_for([tap.dtype], is_fast=is_fast), *(tolerances[name] for name in tap.needs)])
        drift = max((drifts[name] for name in tap.needs), default=0.0)
        most = _MOST_DRIFT if tolerance == _TOLERANCE else _MOST_NARROW_DRIFT
        limits[tap.name] = Limit(max(tolerance, min(_GROWTH * drift, most)), _MOST_OVERALL)
        tolerances[tap.name] = tolerance
        drifts[tap.name] = max(drift, errors.get(tap.name, 0.0))
    return limits


def noise_limits(
    taps: Iterable[Tap], noises: Mapping[str, float], roundings: Collection[Rounding]
) -> dict[str, NoiseLimit]:
    """For the values that come from an operation with one of these `roundings`. `noises` are those that were seen."""
    drifts: dict[str, float] = {}
    limits = {}
    for tap in sorted(taps, key=lambda tap: tap.number):
        before = [drifts[name] for name in tap.needs if name in drifts]
        if before or tap.rounding in roundings:
            drift = max(before, default=0.0)
            limits[tap.name] = NoiseLimit(max(NOISE_TOLERANCE, min(_NOISE_GROWTH * drift, _MOST_NOISE)))
            drifts[tap.name] = max(drift, noises.get(tap.name, 0.0))
    return limits
