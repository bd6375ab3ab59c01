"""Keeps stored sums and products exact where a later stage rounds or compares them, as it may a count in floats."""

from planish.base.dtypes import F32, I32
from planish.ir import loops, scalars
from planish.ir.loops import Block, Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor

_ROUNDED = frozenset({"add", "sub", "mul"})
_KEEPS_WHOLE = _ROUNDED | {"neg", "abs", "min", "max", "select", "cast", "after"}
_STEPS = frozenset({"floor", "ceil", "trunc", "round", "eq", "ne", "lt", "le", "rem"})


def keep_counts_exact(block: Block) -> None:
    """Such a stage reads the bits of its own result, which is what makes `exact.py` compute it."""
    wanted: set[Tensor] = set()
    for stage in reversed([stage for group in block.groups() for stage in group.stages]):
        parts = [part for part in scalars.walk(*stage.expressions()) if isinstance(part, scalars.Apply)]
        roots = [x for part in parts if _is_step(part) for x in part.args]
        on_floats = {part.function for part in parts if part.dtype is F32}
        if stage.target in wanted and on_floats <= _KEEPS_WHOLE and isinstance(stage.core, loops.Reduction | None):
            roots += stage.expressions()
            if stage.body.dtype is F32 and (stage.core or on_floats & _ROUNDED):
                stage.body = scalars.bitcast(scalars.bitcast(stage.body, I32), F32)
        wanted |= _loaded(roots)


def _is_step(part: scalars.Apply) -> bool:
    if part.args[0].dtype is not F32:
        return False
    is_sign = part.function in ("lt", "le") and any(isinstance(x, scalars.Literal) and x.value == 0 for x in part.args)
    return (part.function in _STEPS and not is_sign) or (part.function == "cast" and not part.dtype.is_float)


def _loaded(pending: list[Scalar]) -> set[Tensor]:
    """The tensors of floats that these expressions follow from, by arithmetic that keeps whole numbers whole."""
    seen: set[Scalar] = set()
    while pending:
        part = pending.pop()
        if part not in seen and part.dtype is F32:
            seen.add(part)
            if not isinstance(part, scalars.Apply) or part.function in _KEEPS_WHOLE:
                pending += part.args
    return {part.tensor for part in seen if isinstance(part, scalars.Load)}


def has_counting_filter(stage: Stage) -> bool:
    """Whether it is a convolution whose weights count, shift or mask, so that a model may rely on exact sums."""
    core = stage.core
    right = core.right if isinstance(core, loops.Contraction) else None
    if isinstance(right, scalars.Literal):
        return right.dtype.is_float and float(right.value).is_integer()
    return isinstance(right, scalars.Load) and right.tensor.traits.is_exact_filter
