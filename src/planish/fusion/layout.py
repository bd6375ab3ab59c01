"""Chooses the order in which each stored tensor's dimensions lie in memory. No copy is ever made to change it."""

from planish.base.origins import Provenance
from planish.ir import loops
from planish.ir.loops import Stage
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, typical
from planish.symbolic import Atom, Size, Symbol, evaluate, substitute, symbols_of


def choose_layout(stage: Stage, provenance: Provenance) -> None:
    """A contraction writes its columns innermost, which makes activations channels-last. Others follow their input."""
    rank: dict[Symbol, int] = {axis: number for number, axis in enumerate(loop_order(stage))}

    def depth(d: int) -> tuple[int, bool]:
        """A dimension lies where its outermost axis does. Of two parts of one axis, the quicker is inner."""
        index = stage.index[d]
        outermost = min(symbols_of(index).intersection(rank), key=rank.__getitem__, default=None)
        if outermost is None:
            return -1, False
        return rank[outermost], substitute(index, {outermost: 0}) != substitute(index, {outermost: 1})

    stage.target.order = tuple(sorted(range(stage.target.type.rank), key=depth))
    order = [d for d in stage.target.order if stage.target.type.shape[d] != 1]
    if order != sorted(order):
        is_tiled = isinstance(stage.core, loops.Contraction | loops.Attention)
        reason = "its kernel writes features side by side" if is_tiled else "its largest input lies that way"
        provenance.decide(stage.origins, f"stored with its axes in the order {order}", reason)


def loop_order(stage: Stage) -> tuple[Axis, ...]:
    """The stage's axes, from the one that should be outermost in memory to the innermost."""
    core = stage.core
    if isinstance(core, loops.Contraction):
        outer = core.rows + core.batch if core.windows else core.batch + core.rows
        return outer + core.columns
    if isinstance(core, loops.Attention):
        return (*core.batch[:-1], core.queries, *core.batch[-1:], core.features)  # heads side by side, as they are read
    offsets = [(load.tensor, load.tensor.offset(load.sizes)) for load in stage.loads() if not load.lookups]
    if not offsets:
        return stage.axes

    def importance(access: tuple[Tensor, Size]) -> tuple[int, int]:
        tensor, offset = access
        return len(symbols_of(offset).intersection(stage.axes)), typical(tensor.type.size)

    _, offset = max(offsets, key=importance)
    strides = {axis: typical_stride(offset, axis) for axis in stage.axes if axis in symbols_of(offset)}
    moving = iter(sorted(strides, key=lambda axis: -strides[axis]))
    return tuple(next(moving) if axis in strides else axis for axis in stage.axes)


def typical_stride(offset: Size, axis: Axis) -> float:
    """About how far an offset moves for one step along an axis; 0 only if it does not depend on it."""
    if axis not in symbols_of(offset):
        return 0

    def at(position: int) -> int:
        def leaf(atom: Atom) -> int:
            if atom is axis or not isinstance(atom, Symbol):
                return position if axis in atom.symbols else 0
            return 0 if isinstance(atom, Axis) else max(atom.hint, 2)

        return evaluate(offset, leaf)

    far = max(typical(axis.extent) - 1, 1)
    first_step = abs(at(1) - at(0))
    mean_step = abs(at(far) - at(0)) / far
    return min((step for step in (first_step, mean_step) if step), default=1)
