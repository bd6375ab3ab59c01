"""Turns a host program into the table that the native driver steps through."""

from collections import ChainMap
from collections.abc import Callable
from functools import partial, reduce
from itertools import zip_longest
from typing import assert_never

import numpy as np

from planish.base.origins import NO_ORIGINS, Origins, Provenance
from planish.ir import host
from planish.ir.graph import SEED
from planish.ir.loops import Cache, Group, ScaledContraction
from planish.ir.scalars import Load
from planish.ir.tensors import Tensor
from planish.operators.primitives.indexing import OUT_OF_RANGE
from planish.plan.liveness import outputs_served
from planish.runtime.cpu.abi import SCRATCH_SLOT, Cell, Op
from planish.runtime.cpu.artifact import CacheCells, Fault, HostTable, Output
from planish.symbolic import FloorDiv, Max, Min, Mod, Size, Symbol, clamp, symbols_of, terms_of
from planish.symbolic.polynomial import Binary
from planish.targets.cpu.host.weights import Weights
from planish.targets.cpu.kernel import THREADS, Derived, Packed, derived
from planish.targets.cpu.schedule import Scheduled

_WORK_PER_THREAD = 6000  # vector instructions: about twice what it costs to hand work to a spinning thread
_BINARY = {FloorDiv: Op.DIVIDE, Mod: Op.MODULO, Min: Op.MINIMUM, Max: Op.MAXIMUM}
_LARGEST = (1 << 63) - 1

Row = list[int]


class Assembler:
    """What depends only on the sizes of the inputs goes into a setup part, which runs only when those change."""

    def __init__(
        self, program: host.HostProgram, provenance: Provenance, schedule: Callable[[Group], Scheduled]
    ) -> None:
        self.program = program
        self.provenance = provenance
        self.schedule = schedule
        self.weights = Weights()
        self.frame = [0] * (SCRATCH_SLOT + 2 * (program.slots + 1))
        self.setup: list[Row] = []
        self.body: list[Row] = []
        self.records: list[int] = []
        self.faults: dict[int, Fault] = {}  # by the identity of the row
        self.plain_faults: dict[Origins, Fault] = {}
        self.scheduled: dict[int, Scheduled] = {}
        self.kernel_cells: dict[str, int] = {}
        self.addresses: dict[Tensor | int, int] = {}
        self.constants: dict[int, int] = {}
        self.sizes: dict[Symbol, int] = {}
        for tensor in program.inputs:
            for symbol in sorted(symbols_of(*tensor.type.shape), key=str):  # so that every build gives the same table
                self.sizes[symbol] = self.new_cell()
        self.sizes |= {symbol: self.new_cell() for cache in program.caches for symbol in cache.symbols}
        self.symbols: dict[Symbol, int] = self.sizes | {THREADS: Cell.THREADS, SEED: Cell.SEED}
        self.early = dict.fromkeys([*self.sizes, THREADS], True)
        self.computed: ChainMap[object, int] = ChainMap()
        self.uses_seed = False
        self.origins = NO_ORIGINS

    def assemble(self) -> HostTable:
        program = self.program
        provided = [tensor for tensor in program.outputs if tensor in program.provided]
        handles = {tensor: self.new_cell() for tensor in program.inputs + provided}
        for tensor, handle in handles.items():
            self.body.append([Op.LOAD, self.address(tensor), handle, 0])
        self._place_panels()
        self.steps(program.steps)
        outputs = [
            Output(
                t.type.dtype.name,
                [self.size(n) for n in t.type.shape],
                handles.get(t, self.address(t)),
                t in program.provided,
            )
            for t in program.outputs
        ]
        rows = [*self.setup, [Op.STOP, 0, 0, 0], *self.body, [Op.STOP, 0, 0, 0]]
        start = len(self.setup) + 1
        served = outputs_served(program)
        launched = {at: self.records[row[1]] for at, row in enumerate(rows) if row[0] is Op.LAUNCH}
        for row in self.body:
            if row[0] is Op.LAUNCH:
                row[1] += 4 * len(rows)  # the records follow the instructions
            elif row[0] in (Op.JUMP_UNLESS, Op.REPEAT):
                row[2] += start  # the body follows the setup
        return HostTable(
            table=np.array([word for row in rows for word in row] + self.records, np.int32),
            frame=np.array(self.frame, np.int64),
            start=start,
            slots=program.slots + 1,
            launches=len(program.launches),
            kernels=self.kernel_cells,
            symbols={symbol.name: int(cell) for symbol, cell in [*self.symbols.items(), *self.sizes.items()]},
            inputs=[handles[tensor] for tensor in program.inputs],
            outputs=outputs,
            faults={at: self.faults[id(row)] for at, row in enumerate(rows) if id(row) in self.faults},
            uses_seed=self.uses_seed,
            caches=[self._cache_cells(cache) for cache in program.caches],
            optional={at: served[launch] for at, launch in launched.items() if launch in served},
            idle=[int(Op.MOVE), int(Cell.THREADS), int(Cell.THREADS), 0],
        )

    def _place_panels(self) -> None:
        """Puts the words of all products in the order of their use, and then their scales.

        A token then reads two long streams, and each kernel's prefetches run on into the next one's weights.
        """
        cores = (stage.core for launch in self.program.launches for stage in launch.group.stages)
        parts = [core.parts for core in cores if isinstance(core, ScaledContraction)]
        for plane in zip_longest(*parts):
            for part in plane:
                if isinstance(part, Load) and part.tensor.panel > 1:
                    self.address(part.tensor)

    def _cache_cells(self, cache: Cache) -> CacheCells:
        inputs = [self.program.inputs.index(past) for past, _ in cache.pairs]
        outputs = [self.program.outputs.index(present) for _, present in cache.pairs]
        return CacheCells(inputs, outputs, cache.axis, *(self.sizes[symbol] for symbol in cache.symbols))

    # Cells. Each method gives the number of one.

    def new_cell(self, value: int = 0) -> int:
        self.frame.append(value)
        return len(self.frame) - 1

    def constant(self, value: int) -> int:
        if value not in self.constants:
            self.constants[value] = self.new_cell(max(-_LARGEST - 1, min(value, _LARGEST)))
        return self.constants[value]

    def symbol(self, symbol: Symbol) -> int:
        self.uses_seed |= symbol is SEED
        if symbol not in self.symbols:
            self.symbols[symbol] = self.new_cell()
        return self.symbols[symbol]

    def address(self, tensor: Tensor) -> int:
        if tensor not in self.addresses:
            self.addresses[tensor] = (
                self.new_cell() if tensor.constant is None else self.weight(self.weights.place(tensor))
            )
        return self.addresses[tensor]

    def weight(self, offset: int) -> int:
        if offset not in self.addresses:
            self.addresses[offset] = self.new_cell()
            self.setup.append([Op.ADD, self.addresses[offset], Cell.WEIGHTS, self.constant(offset)])
        return self.addresses[offset]

    def section(self, *sizes: Size) -> list[Row]:
        """Nothing leaves a branch or a loop for the setup, since it may fail and may not be meant to run."""
        return self.setup if len(self.computed.maps) == 1 and all(map(self.is_early, symbols_of(*sizes))) else self.body

    def is_early(self, symbol: Symbol) -> bool:
        """Whether the setup knows it."""
        if symbol not in self.early:
            self.early[symbol] = isinstance(symbol, Derived) and all(map(self.is_early, symbols_of(symbol.definition)))
        return self.early[symbol]

    def size(self, size: Size) -> int:
        """The cell that holds a size, which is computed here unless it has been."""
        if isinstance(size, int):
            return self.constant(size)
        if isinstance(size, Symbol):
            return self.size(size.definition) if isinstance(size, Derived) else self.symbol(size)
        if size not in self.computed:
            rows = self.section(size)
            if isinstance(size, Binary):
                cell = self.calculate(rows, _BINARY[type(size)], self.size(size.left), self.size(size.right))
            else:
                cell = self.polynomial(rows, size)
            self.computed[size] = cell
        return self.computed[size]

    def polynomial(self, rows: list[Row], size: Size) -> int:
        products = []
        for monomial, coefficient in terms_of(size):
            factors = [self.size(atom) for atom in monomial]
            scale = self.constant(coefficient)
            if coefficient != 1 or not factors:
                factors.append(scale)
            products.append(factors)
        terms = [reduce(partial(self.calculate, rows, Op.MULTIPLY), factors) for factors in products]
        return reduce(partial(self.calculate, rows, Op.ADD), terms)

    def calculate(self, rows: list[Row], op: Op, left: int, right: int) -> int:
        key = rows is self.setup, op, left, right
        if key not in self.computed:
            self.computed[key] = self.new_cell()
            self.add(rows, [op, self.computed[key], left, right])
        return self.computed[key]

    def add(self, rows: list[Row], row: Row, fault: Fault | None = None) -> None:
        rows.append(row)
        if fault is None and self.origins not in self.plain_faults:
            self.plain_faults[self.origins] = Fault([self.provenance.describe(self.origins)])
        self.faults[id(row)] = fault or self.plain_faults[self.origins]

    # Steps

    def steps(self, steps: list[host.Step]) -> None:
        for step in steps:
            self.step(step)

    def step(self, step: host.Step) -> None:
        if isinstance(step, host.Check):
            self.origins = step.requirement.origins
        elif isinstance(step, host.Allocate | host.Launch):
            self.origins = step.origins
        match step:
            case host.Check():
                self._check(step)
            case host.Allocate():
                self._allocate(step)
            case host.View():
                self._view(step)
            case host.Swap():
                self._swap(step)
            case host.Bind():
                self._bind(step)
            case host.Copy():
                self._copy(step)
            case host.ReadScalar():
                self._read_scalar(step)
            case host.If():
                self._if(step)
            case host.While():
                self._while(step)
            case host.Launch():
                self._launch(step)
            case _:
                assert_never(step)

    def nested(self, steps: list[host.Step]) -> None:
        self.computed = self.computed.new_child()
        self.steps(steps)
        self.computed = self.computed.parents

    def move(self, target: int, source: int) -> None:
        self.body.append([Op.MOVE, target, source, 0])

    def _check(self, step: host.Check) -> None:
        check = step.requirement
        broadcasting = sorted(check.origins) if check.is_broadcast else []
        fault = Fault(
            [self.provenance.describe(check.origins)], check.message, [*map(self.size, check.shown)], broadcasting
        )
        self.add(self.section(check.condition, *check.shown), [Op.CHECK, self.size(check.condition), 0, 0], fault)

    def _allocate(self, step: host.Allocate) -> None:
        op = Op.EXTEND if step.keep else Op.ALLOCATE
        self.add(self.body, [op, self.address(step.tensor), _slot_cell(step.slot), self.size(step.bytes)])

    def _view(self, step: host.View) -> None:
        self.add(self.body, [Op.ADD, self.address(step.tensor), self.address(step.base), self.size(step.offset)])

    def _swap(self, step: host.Swap) -> None:
        first, second = map(_slot_cell, step.slots)
        self.assign({first + i: second + i for i in (0, 1)} | {second + i: first + i for i in (0, 1)})

    def _bind(self, step: host.Bind) -> None:
        self.assign({self.symbol(symbol): self.size(value) for symbol, value in step.values.items()})

    def assign(self, sources: dict[int, int]) -> None:
        """Gives each cell the value of its source, all at once."""
        saved = {source: self.new_cell() for source in sources.values() if source in sources}
        for source, copy in saved.items():
            self.move(copy, source)
        for target, source in sources.items():
            self.move(target, saved.get(source, source))

    def _copy(self, step: host.Copy) -> None:
        self.body.append(
            [Op.COPY, self.address(step.target), self.address(step.source), self.size(step.target.type.bytes)]
        )

    def _read_scalar(self, step: host.ReadScalar) -> None:
        self.body.append([Op.LOAD, self.symbol(step.symbol), self.address(step.source), 0])

    def jump_unless(self, cell: int) -> Row:
        self.body.append([Op.JUMP_UNLESS, cell, 0, 0])
        return self.body[-1]

    def _if(self, step: host.If) -> None:
        to_second = self.jump_unless(self.size(step.condition))
        self.nested(step.bodies[0])
        to_end = self.jump_unless(self.constant(0))
        to_second[2] = len(self.body)
        self.nested(step.bodies[1])
        to_end[2] = len(self.body)

    def _while(self, step: host.While) -> None:
        counter = self.symbol(step.iteration)
        limit = self.size(step.limit)
        test = self.new_cell()
        self.move(counter, self.constant(0))
        head = len(self.body)
        self.body += [[Op.MULTIPLY, test, counter, self.constant(-1)], [Op.ADD, test, test, limit]]
        exits = [self.jump_unless(test)]
        if step.flag:
            self.body.append([Op.LOAD_FLAG, test, self.address(step.flag), 0])
            exits.append(self.jump_unless(test))
        self.nested(step.body)
        self.body += [[Op.ADD, counter, counter, self.constant(1)], [Op.REPEAT, 0, head, 0]]
        for row in exits:
            row[2] = len(self.body)

    def _launch(self, step: host.Launch) -> None:
        scheduled = self.schedule(step.group)
        self.scheduled[step.id] = scheduled
        kernel = scheduled.kernel

        def argument(wanted: Tensor | Size) -> int:
            if isinstance(wanted, Packed):
                return self.weight(self.weights.place_packed(wanted, scheduled.tensors))
            return self.address(scheduled.tensors[wanted]) if isinstance(wanted, Tensor) else self.size(wanted)

        if kernel.function.name not in self.kernel_cells:
            self.kernel_cells[kernel.function.name] = self.new_cell()
        tasks = self.size(kernel.tasks)
        workers = self.size(clamp(derived(kernel.work) // _WORK_PER_THREAD, 1, THREADS))
        workers = self.calculate(self.section(kernel.tasks, kernel.work), Op.MINIMUM, tasks, workers)
        record = [step.id, self.kernel_cells[kernel.function.name], tasks, workers, self.size(kernel.scratch_bytes)]
        record += map(argument, kernel.arguments)
        places = [self.provenance.describe(origins) for origins in (step.origins, *scheduled.checks)]
        self.add(
            self.body,
            [Op.LAUNCH, len(self.records), 0, 0],
            Fault(places, OUT_OF_RANGE, [Cell.FAILED_INDEX, Cell.FAILED_EXTENT]),
        )
        self.records += record


def _slot_cell(slot: int) -> int:
    return SCRATCH_SLOT + 2 * (slot + 1)
