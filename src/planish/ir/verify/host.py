"""Every symbol has a value when it is used, and no tensor is used after its slot went to another."""

from __future__ import annotations

from dataclasses import dataclass, field

from planish.ir import host
from planish.ir.tensors import Tensor
from planish.ir.verify.common import bound_by_caller, expect, expect_bound
from planish.symbolic import Size, Symbol, symbols_of


@dataclass
class _State:
    """Memory is known by a token, which is spent when its slot is allocated again."""

    bound: set[Symbol]
    memory: dict[Tensor, frozenset[object]]
    slots: dict[int, frozenset[object]] = field(default_factory=dict)
    spent: set[object] = field(default_factory=set)

    def copy(self) -> _State:
        return _State(set(self.bound), dict(self.memory), dict(self.slots), set(self.spent))

    def join(self, other: _State) -> None:
        """What holds whichever of the two ways was taken."""
        self.bound &= other.bound
        self.memory = {t: own | other.memory[t] for t, own in self.memory.items() if t in other.memory}
        self.slots |= {slot: tokens | self.slots.get(slot, tokens) for slot, tokens in other.slots.items()}
        self.spent |= other.spent

    def needs(self, step: host.Step, *sizes: Size) -> None:
        expect_bound(symbols_of(*sizes), self.bound, f"a host step ({type(step).__name__})")

    def uses(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if tensor.constant is None:
                expect(tensor in self.memory, tensor, "is used before it has memory")
                expect(self.spent.isdisjoint(self.memory[tensor]), tensor, "is used after its slot went to another")


def verify_host(program: host.HostProgram) -> None:
    given = [*program.inputs, *program.provided]
    state = _State(set(bound_by_caller(t.type for t in program.inputs)), dict.fromkeys(given, frozenset()))
    _follow(program.steps, state)
    state.uses(*program.outputs)
    expect(all(0 <= slot < program.slots for slot in state.slots), "a host program", "uses a slot that it lacks")
    expect(all(n == launch.id for n, launch in enumerate(program.launches)), "a host program", "misnumbers a launch")


def _follow(steps: list[host.Step], state: _State) -> None:
    for step in steps:
        match step:
            case host.Check(requirement):
                state.needs(step, *requirement.symbols)
            case host.Allocate(tensor, slot, size):
                state.needs(step, size)
                state.spent |= state.slots.get(slot, frozenset())
                state.memory[tensor] = state.slots[slot] = frozenset([object()])
            case host.View(tensor, base, offset):
                state.needs(step, offset)
                state.uses(base)
                state.memory[tensor] = state.memory.get(base, frozenset())
            case host.Swap((a, b)):
                state.slots[a], state.slots[b] = state.slots.get(b, frozenset()), state.slots.get(a, frozenset())
            case host.Copy(target, source):
                state.needs(step, target.type.bytes)
                state.uses(target, source)
            case host.Launch(_, group):
                tensors = group.reads() + group.writes()
                state.needs(step, *(extent for tensor in tensors for extent in tensor.type.shape))
                state.uses(*tensors)
            case host.ReadScalar(symbol, source):
                state.uses(source)
                state.bound.add(symbol)
            case host.Bind(values):
                state.needs(step, *values.values())
                state.bound.update(values)
            case host.If(condition, bodies):
                state.needs(step, condition)
                other = state.copy()
                _follow(bodies[0], state)
                _follow(bodies[1], other)
                state.join(other)
            case host.While():
                _follow_loop(step, state)


def _follow_loop(step: host.While, state: _State) -> None:
    state.needs(step, step.limit)
    state.bound.add(step.iteration)
    skipped = state.copy()
    is_innermost = not any(isinstance(inner, host.While | host.If) for inner in step.body)
    # A second round sees what the first overwrote. Giving one to every level would double the work with each.
    for _ in range(2 if is_innermost else 1):
        if step.flag:
            state.uses(step.flag)
        _follow(step.body, state)
    state.bound = skipped.bound
    state.memory = {tensor: state.memory[tensor] for tensor in skipped.memory}
