"""Turns a host program into a command graph, and moves its control flow to the device where sizes allow."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import count, groupby

from planish.base.errors import UnsupportedError
from planish.base.origins import NO_ORIGINS, Origins, Provenance
from planish.ir import host, scalars
from planish.ir.loops import Group, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import TensorType, axis, typical
from planish.report.records import Access
from planish.runtime.signature import Signature
from planish.symbolic import Size, Symbol, round_up, symbols_of
from planish.targets.gpu import commands
from planish.targets.gpu.accesses import GroupAccesses, copying, on_stand_ins
from planish.targets.gpu.commands import Command, CommandGraph, Port, Shader
from planish.targets.gpu.gate import gate_kernel
from planish.targets.gpu.kernel import CONTROL, Kernel
from planish.targets.gpu.predicates import Predicates
from planish.targets.gpu.schedule import Scheduler
from planish.targets.gpu.sizes import SizeTable, symbol_name
from planish.targets.gpu.weights import Weights


@dataclass
class Node:
    """What the report says about one command that reaches the device."""

    launch: host.Launch
    kind: str
    kernel: int
    groups: Size
    reads: list[str]
    writes: list[str]
    is_gated: bool
    access: Access


class Assembler:
    """`assemble` gives the command graph. Afterwards `kernels` has the code to render, and `nodes` what to report."""

    def __init__(
        self, program: host.HostProgram, signature: Signature, provenance: Provenance, schedule: Scheduler
    ) -> None:
        device = schedule.device
        self.program = program
        self.signature = signature
        self.provenance = provenance
        self.device = device
        self.schedule = schedule
        self.weights = Weights(device.binding_bytes)
        self.predicates = Predicates(program)
        self.kernels: list[Kernel] = []
        """The source of each of the graph's shaders."""
        self.nodes: list[Node] = []
        self.reported: list[host.Step] = []
        """The nodes' launches, with the views and loops by which the report follows tensors between them."""
        self._shaders: dict[Hashable, tuple[int, Shader]] = {}
        self._sizes = SizeTable()
        self._tensors: dict[Hashable, int] = {CONTROL: commands.CONTROL_TENSOR}
        self._constants: dict[int, tuple[int, int]] = {}
        self._slots = count(program.slots)
        self._scratch_slots: dict[Hashable, int] = {}
        self._flags: dict[Symbol, Tensor] = {}
        self._gate: Kernel | None = None
        self._origins = NO_ORIGINS
        self._conditions: tuple[host.Condition | str, ...] = ()
        self._depth = 0  # of the gated regions that are open
        self._deepest = 0

    def assemble(self) -> CommandGraph:
        program = self.program
        checks = next((n for n, step in enumerate(program.steps) if not isinstance(step, host.Check)), 0)
        provided = [t for t in program.outputs if t in program.provided]
        outputs = [host.Allocate(t, next(self._slots), t.type.bytes, NO_ORIGINS) for t in provided]
        body = self.steps([*program.steps[:checks], *outputs, *program.steps[checks:]])
        input_ports = list(map(self._port, self.signature.inputs, program.inputs))
        output_ports = list(map(self._port, self.signature.outputs, program.outputs))
        return CommandGraph(
            gate=self._gate_number() if self._gate else None,
            sizes=self._sizes.rows(),
            commands=body,
            kernels=[shader for _, shader in self._shaders.values()],
            inputs=input_ports,
            outputs=output_ports,
            constants=[[tensor, *place] for tensor, place in self._constants.items()],
            nodes=len(self.nodes),
            depth=self._deepest,
            has_checks=any(kernel.checks for kernel in self.kernels),
        )

    def _port(self, name: str, tensor: Tensor) -> Port:
        return Port(name, tensor.type.dtype.name, self.tensor(tensor), [self.size(n) for n in tensor.type.shape])

    # Numbering

    def size(self, size: Size) -> int:
        return self._sizes.add(size)

    def tensor(self, tensor: Tensor, order: tuple[int, ...] | None = None) -> int:
        if tensor.constant is None:
            return self._tensors.setdefault(tensor, len(self._tensors))
        place = self.weights.place(tensor.constant, order or tensor.dimensions)
        number = self._tensors.setdefault(place, len(self._tensors))
        self._constants[number] = place
        return number

    def _scratch(self, tensor: Tensor, key: Hashable, size: Size) -> Command:
        if key not in self._scratch_slots:
            self._scratch_slots[key] = next(self._slots)
        return self._allocate(host.Allocate(tensor, self._scratch_slots[key], size, self._origins))[0]

    def _shader(self, kernel: Kernel, bindings: list[int]) -> int:
        key = kernel, tuple(bindings)
        if key not in self._shaders:
            name = f"{kernel.kind.replace(' ', '_')}_{len(self.kernels)}"
            writes = [operand in kernel.writes for operand in kernel.operands]
            shader = Shader(name, kernel.threads, bindings, writes, len(kernel.arguments), kernel.in_order)
            self._shaders[key] = len(self.kernels), shader
            self.kernels.append(kernel)
        return self._shaders[key][0]

    def _gate_number(self) -> int:
        self._gate = self._gate or gate_kernel(self.device)
        return self._shader(self._gate, list(range(len(self._gate.operands))))

    # Steps

    def steps(self, steps: list[host.Step]) -> list[Command]:
        found: list[Command] = []
        for step, following in zip(steps, [*steps[1:], None]):
            if isinstance(step, host.Allocate | host.Launch):
                self._origins = step.origins
            found += self._step(step, following)
        return found

    def _step(self, step: host.Step, following: host.Step | None) -> list[Command]:
        match step:
            case host.Check():
                return self._check(step)
            case host.Allocate():
                return self._allocate(step)
            case host.View():
                return self._view(step)
            case host.Swap():
                return [commands.Swap(list(step.slots))]
            case host.Bind():
                return self._bind(step)
            case host.Copy():
                return self._copy(step)
            case host.Launch():
                return self._launch(step)
            case host.ReadScalar():
                return self._read(step, following)
            case host.If():
                return self._if(step)
            case host.While():
                return self._while(step)

    def _check(self, step: host.Check) -> list[Command]:
        check = step.requirement
        place = self.provenance.describe(check.origins)
        shown = [*map(self.size, check.shown)]
        broadcasting = sorted(check.origins) if check.is_broadcast else []
        return [commands.Check(self.size(check.condition), place, check.message, shown, broadcasting)]

    def _allocate(self, step: host.Allocate) -> list[Command]:
        place = self.provenance.describe(step.origins)
        return [commands.Allocate(self.tensor(step.tensor), step.slot, self.size(step.bytes), place, step.keep)]

    def _view(self, step: host.View) -> list[Command]:
        self.reported.append(step)
        return [commands.View(self.tensor(step.tensor), self.tensor(step.base), self.size(step.offset))]

    def _bind(self, step: host.Bind) -> list[Command]:
        values = {symbol_name(symbol): self.size(value) for symbol, value in step.values.items()}
        return [commands.Bind(values)] if values else []

    def _copy(self, step: host.Copy, access: Access | None = None) -> list[Command]:
        """A kernel, since a gate can switch off nothing else."""
        flat = TensorType(step.source.type.dtype, (step.source.type.size,))
        along = axis("i", step.source.type.size)
        target = Tensor(step.target.name, flat)
        source = Tensor(step.source.name, flat)
        group = Group([Stage(target, (along,), (along,), scalars.load(source, [along]))], [(along,)])
        launch = host.Launch(0, group, self._origins, self._conditions)
        actual = {target: step.target, source: step.source}
        return self._launch(launch, "copy", actual, access or copying(step.target, step.source))

    # Launches

    def _launch(
        self,
        step: host.Launch,
        kind: str = "",
        actual: dict[Tensor, Tensor] | None = None,
        access: Access | None = None,
    ) -> list[Command]:
        try:
            plan, canonical = self.schedule(step.group)
        except UnsupportedError as error:
            raise UnsupportedError(f"{self.provenance.describe(step.group.origins or step.origins)}: {error}") from None
        for choice, reason in plan.notes:
            self.provenance.decide(step.group.origins, choice, reason)
        real = {stand_in: (actual or {}).get(t, t) for stand_in, t in canonical.tensors.items()}
        found = [self._scratch(real.get(t, t), n, size) for n, (t, size) in enumerate(plan.temporaries.items())]
        accesses = GroupAccesses(step.group, [real.get(t, t) for t in plan.temporaries])
        for needed, kernels in groupby(plan.kernels, lambda kernel: kernel.needed):
            body: list[Command] = []
            launch = step if needed == 1 else replace(step, conditions=(*step.conditions, f"{needed} != 0"))
            for kernel in kernels:
                if kernel.groups != 0:
                    tensors = [real.get(t, t) for t in kernel.operands]
                    orders = [plan.orders.get(t) for t in kernel.operands]
                    blamed = [step.origins, *(canonical.checks[check] for check in kernel.checks)]
                    moved = access or accesses.of(kernel, tensors)
                    body += self._compute(launch, kind or kernel.kind, kernel, tensors, orders, blamed, moved)
            found += body if needed == 1 else [commands.Choose(self.size(needed), [body, []])]
        return found

    def _compute(
        self,
        launch: host.Launch,
        kind: str,
        kernel: Kernel,
        tensors: list[Tensor],
        orders: list[tuple[int, ...] | None],
        blamed: list[Origins],
        access: Access,
    ) -> Iterator[Command]:
        numbers = [*map(self.tensor, tensors, orders)]
        buffers: list[Hashable] = [("block", self._constants[n][0]) if n in self._constants else n for n in numbers]
        written = [operand in kernel.writes for operand in kernel.operands]
        pooled = self._pool(launch, tensors, buffers, written)
        if pooled:
            pool = Tensor("pool", CONTROL.type)
            offset: Size = 0
            views = []
            for at, member in pooled.items():
                views += self._view(host.View(member, pool, offset))
                offset += round_up(member.type.bytes, 16)
                numbers[at] = self.tensor(member)
                buffers[at] = "pool"
            yield from (self._scratch(pool, "pool", offset), *views)
            for at, member in pooled.items():
                yield from self._copy(host.Copy(member, tensors[at]))
            access = on_stand_ins(access, {tensors[at]: member for at, member in pooled.items()})
        distinct = list(dict.fromkeys(buffers))
        shader = self._shader(kernel, [*map(distinct.index, buffers)])
        reads = [tensor.name for tensor, is_written in zip(tensors, written) if not is_written]
        writes = [tensor.name for tensor, is_written in zip(tensors, written) if is_written]
        id = self._node(launch, kind, shader, kernel.groups, reads, writes, access)
        arguments = [*map(self.size, kernel.arguments)]
        places = [*map(self.provenance.describe, blamed)]
        yield commands.Compute(
            id, shader, numbers, arguments, self.size(kernel.groups), self.size(kernel.steps), places
        )
        for at, member in pooled.items():
            if written[at]:
                yield from self._copy(host.Copy(tensors[at], member))

    def _pool(
        self, launch: host.Launch, tensors: list[Tensor], buffers: list[Hashable], written: list[bool]
    ) -> dict[int, Tensor]:
        """The operands that have to be copied into one buffer, since there are too many; and a stand-in for each."""
        needed = len(set(buffers))
        most = self.device.max_bindings
        if most is None or needed <= most:
            return {}
        movable = [at for at, t in enumerate(tensors) if t.constant is None and t is not CONTROL]
        movable.sort(key=lambda at: (written[at], typical(tensors[at].type.bytes)))
        chosen = movable[: needed - most + 1]
        if len(chosen) < needed - most + 1:
            place = self.provenance.describe(launch.origins)
            raise UnsupportedError(f"{place}: its weights lie in more buffers than one kernel may use")
        reason = f"a kernel may use {most} buffers, and this one has {needed}"
        self.provenance.decide(launch.group.origins, f"copied {len(chosen)} operands into one buffer", reason)
        return {at: Tensor(tensors[at].name, tensors[at].type) for at in chosen}

    def _node(
        self,
        launch: host.Launch,
        kind: str,
        shader: int,
        groups: Size,
        reads: list[str],
        writes: list[str],
        access: Access,
    ) -> int:
        id = len(self.nodes)
        self.nodes.append(Node(replace(launch, id=id), kind, shader, groups, reads, writes, self._depth > 0, access))
        self.reported.append(self.nodes[-1].launch)
        return id

    # Control flow

    def _read(self, step: host.ReadScalar, following: host.Step | None) -> list[Command]:
        branches = self.predicates.device_branches(step.symbol)
        if not branches:
            return [commands.Read(symbol_name(step.symbol), self.tensor(step.source))]
        if branches == [following]:
            self._flags[step.symbol] = step.source
            return []
        kept = self._flags[step.symbol] = Tensor(step.source.name, step.source.type)  # the source's slot is reused
        return [self._scratch(kept, step.symbol, kept.type.bytes), *self._copy(host.Copy(kept, step.source))]

    def _region(self, steps: list[host.Step], condition: host.Condition | str, *, gated: bool) -> list[Command]:
        outer_conditions = self._conditions
        outer_depth = self._depth
        outer_origins = self._origins
        self._conditions = (*self._conditions, condition)
        if gated:
            self._depth += 1
        self._deepest = max(self._deepest, self._depth)
        found = self.steps(steps)
        self._depth = outer_depth
        self._conditions = outer_conditions
        self._origins = outer_origins
        return found

    def _gate_node(self, step: host.If | host.While, flag: Tensor) -> int:
        origins = self.predicates.origins(step)
        launch = host.Launch(0, Group([], []), origins, self._conditions)
        return self._node(
            launch, "gate", self._gate_number(), 1, [flag.name], ["indirect arguments"], Access({flag: flag.type.bytes})
        )

    def _if(self, step: host.If) -> list[Command]:
        flag = self._flags.get(step.condition) if isinstance(step.condition, Symbol) else None
        id = self._gate_node(step, flag) if flag else 0
        sides = [host.Condition(step.condition, step.origins, holds) for holds in (True, False)]
        bodies = [self._region(body, side, gated=bool(flag)) for body, side in zip(step.bodies, sides)]
        if flag:
            return [commands.Branch(id, self.tensor(flag), bodies)]
        if not symbols_of(step.condition) <= self.predicates.input_sizes:
            reason = "a size depends on which side runs, or on the predicate"
            self.provenance.decide(self.predicates.origins(step), "the host reads the predicate", reason)
        return [commands.Choose(self.size(step.condition), bodies)]

    def _while(self, step: host.While) -> list[Command]:
        carried = self.predicates.carried(step)
        origins = self.predicates.origins(step)
        self._origins = origins
        flag = self.tensor(step.flag) if step.flag else None
        repeat = commands.Repeat(0, symbol_name(step.iteration), self.size(step.limit), flag, [])
        if step.flag is None or carried is None:
            if step.flag:
                reason = "the sizes of the state change from one iteration to the next"
                self.provenance.decide(origins, "the host reads the predicate", reason)
            repeat.body = self._loop_body(step, gated=False)
            return [repeat]
        found: list[Command] = []
        settle: list[host.Step] = []
        spares: list[host.Step] = []
        for state, (spare, current) in carried:
            first = Tensor(state.name, state.type)
            last = Tensor(state.name, state.type)
            found += self._allocate(host.Allocate(first, current, state.type.bytes, origins))
            found += self._copy(host.Copy(first, state), copying(state, state))
            found += self._view(host.View(state, first))
            spares.append(host.View(last, state))
            settle += [host.Allocate(last, spare, state.type.bytes, origins), host.Copy(state, last)]
        start = len(self.nodes)
        repeat.id = self._gate_node(step, step.flag)
        repeat.gated = True
        repeat.body = self._loop_body(step, gated=True)
        repeat.launches = len(self.nodes) - start
        repeat.counts = self.predicates.is_counted(step)
        self.reported += spares
        repeat.settle = self._region(settle, "the loop stopped an odd number of iterations early", gated=True)
        return [*found, repeat]

    def _loop_body(self, step: host.While, *, gated: bool) -> list[Command]:
        start = len(self.reported)
        found = self._region(step.body, host.Condition(step.iteration, step.origins, limit=step.limit), gated=gated)
        self.reported[start:] = [replace(step, body=self.reported[start:])]
        return found
