"""Writes the host program of a block."""

from collections import defaultdict
from dataclasses import dataclass

from planish.base.origins import NO_ORIGINS, Origins
from planish.ir import host, loops
from planish.ir.graph import SEED
from planish.ir.loops import Block, Group
from planish.ir.tensors import Tensor
from planish.plan.arena import Arena
from planish.symbolic import Size, Symbol, symbols_of

Home = int | tuple[Tensor, Size]  # a slot, or a place inside another tensor


@dataclass(frozen=True)
class _Context:
    origins: Origins = NO_ORIGINS
    conditions: tuple[host.Condition, ...] = ()

    def inside(self, condition: host.Condition) -> "_Context":
        return _Context(self.origins | condition.origins, (*self.conditions, condition))


def plan(block: Block) -> host.HostProgram:
    """Places the block's checks, launches and memory. The caller provides each output whose size the inputs decide."""
    known = symbols_of(*(extent for tensor in block.inputs for extent in tensor.type.shape))
    provided = {tensor for tensor in block.outputs if symbols_of(*tensor.type.shape) <= known}
    planner = _Planner({tensor: (tensor, 0) for tensor in provided}, {*known, SEED})
    steps = planner.block(block, _Context())
    slots = len(planner.arena.classes)
    return host.HostProgram(block.inputs, block.outputs, provided, steps, slots, planner.launches, block.caches)


class _Planner:
    def __init__(self, homes: dict[Tensor, Home], bound: set[Symbol]) -> None:
        self.homes = homes
        self.bound = bound
        self.arena = Arena()
        self.launches: list[host.Launch] = []
        self.overwritten: dict[Tensor, Tensor] = {}
        """For each tensor that takes over the memory of another, that one."""
        self.last_heirs: dict[Tensor, Tensor] = {}
        """Tensors that follow each other in one memory have the home of the last, which may be an output."""

    def block(self, block: Block, context: _Context) -> list[host.Step]:
        heirs = block.heirs()
        self.overwritten |= {new: old for old, new in heirs.items()}
        self.last_heirs |= block.last_heirs()
        last_use = {t: step for step in block.steps for t in (*_results(step), *loops.tensors_read(step))}
        own = {tensor for step in block.steps for tensor in _results(step)}.difference(block.outputs, heirs)
        dying: dict[object, list[Tensor]] = defaultdict(list)
        for tensor, reader in last_use.items():
            if tensor in own:
                dying[reader].append(tensor)
        checks = self._checks_by_step(block)
        steps = list(checks[None])
        for step in block.steps:
            if isinstance(step, Group):
                steps += [placed for tensor in step.writes() for placed in self._place(tensor, step.origins)]
                launch = host.Launch(len(self.launches), step, step.origins | context.origins, context.conditions)
                self.launches.append(launch)
                steps.append(launch)
            else:
                steps += self._host_step(step, context)
                self.bound.update(loops.symbols_bound(step))
                steps += checks[step]
            for tensor in dying[step]:
                self.arena.give_back(self._slot(tensor))
        return steps

    def _checks_by_step(self, block: Block) -> dict[object, list[host.Step]]:
        """Each requirement follows the step that binds the last of its symbols; with None, it comes first."""
        position = {symbol: n for n, step in enumerate(block.steps) for symbol in loops.symbols_bound(step)}
        found: dict[object, list[host.Step]] = defaultdict(list)
        for check in block.requirements:
            later = [position[symbol] for symbol in check.symbols if symbol not in self.bound]
            found[block.steps[max(later)] if later else None].append(host.Check(check))
        return found

    def _home(self, tensor: Tensor) -> Home:
        tensor = self.last_heirs.get(tensor, tensor)
        if tensor not in self.homes:
            self.homes[tensor] = self.arena.take(tensor.type.bytes)
        return self.homes[tensor]

    def _slot(self, tensor: Tensor) -> int:
        home = self._home(tensor)
        assert isinstance(home, int)
        return home

    def _place(self, tensor: Tensor, origins: Origins) -> list[host.Step]:
        if tensor in self.overwritten:
            return [host.View(tensor, self.overwritten[tensor])]
        home = self._home(tensor)
        if isinstance(home, int):
            return [host.Allocate(tensor, home, tensor.type.bytes, origins)]
        return [] if home[0] is tensor else [host.View(tensor, *home)]

    def _host_step(self, step: loops.HostStep, context: _Context) -> list[host.Step]:
        if isinstance(step, loops.ReadSize):
            return [host.ReadScalar(step.symbol, step.source)]
        return self._branch(step, context) if isinstance(step, loops.Branch) else self._repeat(step, context)

    def _branch(self, step: loops.Branch, context: _Context) -> list[host.Step]:
        """Each side writes its results where the branch's belong."""
        homes = [self._home(result) for result in step.results]
        bodies: list[list[host.Step]] = []
        for body, holds in zip(step.bodies, (True, False)):
            self.homes.update(zip(body.outputs, homes))
            steps: list[host.Step] = [*map(host.View, body.inputs, step.operands)]
            steps += self.block(body, context.inside(host.Condition(step.condition, step.origins, holds)))
            steps += map(host.View, step.results, body.outputs)
            bodies.append([*steps, _bind_sizes(step.binds, step.results, body.outputs)])
        return [host.If(step.condition, (bodies[0], bodies[1]), step.origins)]

    def _repeat(self, step: loops.Repeat, context: _Context) -> list[host.Step]:
        """Stacked items, and state that is updated in place, lie in their results. The rest has two slots by turns."""
        body = step.body
        carried = step.carried
        origins = step.origins
        in_place = step.updated_in_place()
        alternating = [n for n in range(carried) if n not in in_place]
        state = [body.inputs[n] for n in alternating]
        updated = [body.outputs[n] for n in alternating]
        before: list[host.Step] = [
            *map(host.View, body.inputs, step.operands),
            _bind_sizes(step.binds, body.inputs[:carried], step.operands),
        ]
        for n in in_place:
            before += self._place(step.results[n], origins)
            if n not in step.consumed:
                before.append(host.Copy(step.results[n], step.operands[n]))
            before.append(host.View(body.inputs[n], step.results[n]))
        inside: list[host.Step] = []
        after: list[host.Step] = []
        if step.conditional and isinstance(step.trips, Symbol):
            after.append(host.Bind({step.trips: step.iteration}))
        for item, stacked in zip(body.outputs[carried:], step.results[carried:]):
            self.homes[item] = stacked, step.iteration * item.type.bytes
            if step.conditional:
                slot = self._slot(stacked)
                inside.append(host.Allocate(stacked, slot, (step.iteration + 1) * item.type.bytes, origins, keep=True))
                after.append(host.Allocate(stacked, slot, stacked.type.bytes, origins, keep=True))
            else:
                before += self._place(stacked, origins)
        pairs = [(self._slot(tensor), self.arena.take(tensor.type.bytes)) for tensor in updated]
        self.bound.update([step.iteration], step.binds)
        inside += self.block(body, context.inside(host.Condition(step.iteration, origins, limit=step.limit)))
        inside += [*map(host.View, state, updated), *map(host.Swap, pairs), _bind_sizes(step.binds, state, updated)]
        for result, last in zip((step.results[n] for n in alternating), state):
            after += [*self._place(result, origins), host.Copy(result, last)]
        for pair in pairs:
            for slot in pair:
                self.arena.give_back(slot)
        flag = body.inputs[0] if step.conditional else None
        return [*before, host.While(step.iteration, step.limit, flag, inside, origins), *after]


def _results(step: Group | loops.HostStep) -> list[Tensor]:
    if isinstance(step, Group):
        return step.writes()
    return [] if isinstance(step, loops.ReadSize) else step.results


def _bind_sizes(fresh: tuple[Symbol, ...], named: list[Tensor], actual: list[Tensor]) -> host.Bind:
    pairs = (pair for a, b in zip(named, actual) for pair in zip(a.type.shape, b.type.shape))
    return host.Bind({name: size for name, size in pairs if isinstance(name, Symbol) and name in fresh})
