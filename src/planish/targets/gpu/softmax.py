"""The arithmetic of attention's running softmax, whichever threads hold a row."""

import math

from planish.ir import loops
from planish.ir.kernel import Reg
from planish.targets.gpu.kernel import KernelBuilder


def score_of(k: KernelBuilder, core: loops.Attention, score: Reg) -> Reg:
    """A score of NaN or +inf leaves a row's softmax undefined. As +inf, either becomes the peak that threads share."""
    return k.b.select(score.equals(score), score, math.inf) if core.zero_undefined else score


def weight_of(k: KernelBuilder, core: loops.Attention, score: Reg, peak: Reg) -> Reg:
    """exp(score - peak). For the previous peak, this is the factor by which the sums so far fade."""
    b = k.b
    shift = b.select(peak > -math.inf, peak, 0)  # while every score is -inf, each weight must be 0 and not NaN
    weight = k.device.apply(b, "exp_of_nonpositive", score - shift)
    return b.select(peak < math.inf, weight, 0) if core.zero_undefined else weight


def divisor_of(k: KernelBuilder, core: loops.Attention, total: Reg) -> Reg:
    """A row without weights keeps its sums: they are 0, or NaN where a value is not finite."""
    has_weights = total > 0 if core.zero_undefined else k.b.holds(core.keys.extent - 1)
    return k.b.select(has_weights, total, 1)
