"""Finds the branches and loops of a host program whose predicates the host has no need to know."""

from collections import defaultdict
from collections.abc import Iterator

from planish.base.origins import NO_ORIGINS, Origins
from planish.ir import host
from planish.ir.tensors import Tensor
from planish.symbolic import Size, Symbol, symbols_of


class Predicates:
    def __init__(self, program: host.HostProgram) -> None:
        self.input_sizes = symbols_of(*(n for tensor in program.inputs for n in tensor.type.shape))
        self._branches: dict[Symbol, list[host.If]] = defaultdict(list)
        self._needed = set(symbols_of(*(n for tensor in program.outputs for n in tensor.type.shape)))
        self._trips: dict[Symbol, Symbol] = {}
        for step in _all_steps(program.steps):
            if isinstance(step, host.If) and isinstance(step.condition, Symbol) and not _changes_sizes(*step.bodies):
                self._branches[step.condition].append(step)
            else:
                self._needed |= _symbols_used(step)
            if isinstance(step, host.Bind):
                self._trips |= {value: name for name, value in step.values.items() if isinstance(value, Symbol)}

    def device_branches(self, symbol: Symbol) -> list[host.If]:
        """The branches on a symbol, if nothing else uses it."""
        return [] if symbol in self._needed else self._branches[symbol]

    def is_counted(self, loop: host.While) -> bool:
        return self._trips.get(loop.iteration) in self._needed

    def carried(self, loop: host.While) -> list[tuple[Tensor, tuple[int, int]]] | None:
        """Each tensor of the state, with the slot of its next value and its own. None if their sizes change."""
        if _changes_sizes(loop.body):
            return None
        swaps = [step for step in loop.body if isinstance(step, host.Swap)]
        end = loop.body.index(swaps[0]) if swaps else 0
        views = [step for step in loop.body[end - len(swaps) : end] if isinstance(step, host.View)]
        return [(view.tensor, swap.slots) for view, swap in zip(views, swaps, strict=True)]

    def origins(self, step: host.If | host.While) -> Origins:
        """Of the control flow itself, and of that around it."""
        launches = (s for s in _all_steps([step]) if isinstance(s, host.Launch))
        return min((s.origins - s.group.origins or s.origins for s in launches), key=len, default=NO_ORIGINS)


def _changes_sizes(*bodies: list[host.Step]) -> bool:
    return any(isinstance(body[-1], host.Bind) and body[-1].values for body in bodies if body)


def _all_steps(steps: list[host.Step]) -> Iterator[host.Step]:
    for step in steps:
        yield step
        if isinstance(step, host.If | host.While):
            yield from _all_steps(step.body if isinstance(step, host.While) else step.bodies[0] + step.bodies[1])


def _symbols_used(step: host.Step) -> frozenset[Symbol]:
    if isinstance(step, host.Check):
        return step.requirement.symbols
    sizes: list[Size] = []
    match step:
        case host.Allocate(bytes=size) | host.View(offset=size) | host.If(condition=size) | host.While(limit=size):
            sizes.append(size)
        case host.Bind():
            sizes += step.values.values()
        case host.Launch():
            for stage in step.group.stages:
                axes = stage.axes + (stage.core.inner_axes if stage.core else ())
                sizes += [a.extent for a in axes]
                sizes += [symbol for expression in stage.expressions() for symbol in expression.symbols]
                sizes += [n for tensor in stage.reads() for n in tensor.type.shape]
    return symbols_of(*sizes)
