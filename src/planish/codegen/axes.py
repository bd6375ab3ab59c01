"""Reshapes the loops of a stage without changing what it computes. Here every index is one flat offset."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce

from planish.ir import loops, scalars
from planish.ir.loops import Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, Index, axis
from planish.symbolic import FloorDiv, Mod, Size, Symbol, atoms_of, linear_in, recombine, substitute

Addressing = Callable[[Tensor, Index], Size]


def flatten_loads(expression: Scalar, offset: Addressing = Tensor.offset) -> Scalar:
    def flatten(old: Scalar, part: Scalar) -> Scalar:
        # A choice between two loads that are now the same has become that load, which is flat already.
        if not isinstance(old, scalars.Load):
            return part
        return scalars.load(old.tensor, [offset(old.tensor, part.sizes)])

    return scalars.transform(expression, flatten)


def flatten_stage(stage: Stage, offset: Addressing = Tensor.offset) -> Stage:
    """The stage with one index for each load and for its store: the offset that `offset` gives."""
    return replace(stage.map(lambda e: flatten_loads(e, offset)), index=(offset(stage.target, stage.index),))


def substituted(stage: Stage, axes: tuple[Axis, ...], mapping: Mapping[Symbol, Size]) -> Stage:
    """The stage over other outer axes, given old axes in terms of new ones."""
    changed = stage.map(lambda e: e.substitute(mapping))
    return replace(changed, axes=axes, index=tuple(substitute(i, mapping) for i in stage.index))


def sizes_in(*expressions: Scalar) -> list[Size]:
    return list(dict.fromkeys(size for part in scalars.walk(*expressions) for size in part.sizes))


def stage_sizes(stage: Stage) -> list[Size]:
    return [*stage.index, *sizes_in(*stage.expressions())]


def find_split(axes: tuple[Axis, ...], sizes: list[Size]) -> tuple[Axis, Axis, Axis] | None:
    """An axis that some index divides by a factor of its extent, and the two axes that would need no division."""
    for size in sizes:
        for atom in atoms_of(size, nested=True):
            if isinstance(atom, FloorDiv | Mod):
                for a in axes:
                    linear = linear_in(atom.left, a)
                    if linear and linear[0] == 1 and linear[1] % atom.right == 0 and a.extent % atom.right == 0:
                        high = axis(f"{a.name}h", a.extent // atom.right)
                        low = axis(f"{a.name}l", atom.right)
                        # Where the algebra cannot see the division vanish, splitting would never end.
                        if (high * atom.right + low + linear[1]) % atom.right == low:
                            return a, high, low
    return None


def find_merge(axes: tuple[Axis, ...], sizes: list[Size]) -> tuple[Axis, Axis] | None:
    """Two axes that every index sees only as outer * inner.extent + inner."""
    slopes = {a: [linear_in(size, a) for size in sizes] for a in axes}
    usable = {a: [pair[0] for pair in found if pair] for a, found in slopes.items() if all(found)}
    for outer, coarse in usable.items():
        for inner, fine in usable.items():
            if outer is not inner and all(c == f * inner.extent for c, f in zip(coarse, fine)):
                return outer, inner
    return None


def simplified_axes(axes: tuple[Axis, ...], sizes: list[Size]) -> tuple[tuple[Axis, ...], list[dict[Symbol, Size]]]:
    """As few axes as will do, with no needless division; and the substitutions that lead to them.

    These must be made one after another: a merge runs an axis past its extent, which is right only once the
    divisions that a split removes are gone.
    """
    steps: list[dict[Symbol, Size]] = []

    def change(step: dict[Symbol, Size], new: tuple[Axis, ...]) -> None:
        nonlocal axes, sizes
        at = max(axes.index(a) for a in axes if a in step)
        axes = tuple(a for a in (*axes[:at], *new, *axes[at:]) if a not in step)
        sizes = [recombine(substitute(size, step)) for size in sizes]
        steps.append(step)

    while True:
        if single := [a for a in axes if a.extent == 1]:
            change(dict.fromkeys(single, 0), ())
        elif split := find_split(axes, sizes):
            whole, high, low = split
            change({whole: high * low.extent + low}, (high, low))
        else:
            break
    while merge := find_merge(axes, sizes):
        outer, inner = merge
        joined = axis(f"{outer.name}{inner.name}", outer.extent * inner.extent)
        change({outer: 0, inner: joined}, (joined,))
    return axes, steps


def simplify(stage: Stage) -> Stage:
    """For a stage with no core, or with a reduction."""
    outer, steps = simplified_axes(stage.axes, stage_sizes(stage))
    for step in steps:
        stage = substituted(stage, outer, step)
    if isinstance(stage.core, loops.Reduction):
        inner, steps = simplified_axes(stage.core.axes, sizes_in(stage.core.term))
        term = reduce(Scalar.substitute, steps, stage.core.term)
        stage = replace(stage, core=replace(stage.core, axes=inner, term=term))
    return stage
