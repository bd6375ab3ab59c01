"""Reads a function into tasks: one for each top-level linalg op, loop nest or branch."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from planish.base.dtypes import BOOL, I64
from planish.base.errors import ModelError, PlanishError, UnsupportedError
from planish.base.origins import Origins, Provenance
from planish.frontends.mlir import arithmetic, constants, control, linalg, memory, taskflow, tensors  # noqa: F401
from planish.frontends.mlir.attributes import attribute, dtype_of, integers, is_shaped, text_of
from planish.frontends.mlir.emitter import HANDLERS, TASK_OPS, Emitter, Memref
from planish.frontends.mlir.module import Module
from planish.frontends.mlir.parsing import reason_for
from planish.frontends.mlir.unsupported import TERMINATORS, unsupported
from planish.ir.imperative.routines import Buffer, For, If, Read, While, Write, variables_set, variables_used
from planish.ir.imperative.tasks import Assertion, Task, TaskGraph
from planish.ir.scalars import Literal, Scalar, index_value, literal
from planish.operators.primitives.expressions import TRUE, cast, compute

# xDSL verifies little of the ops whose syntax is added here, so wrong operands show up as these.
_WRONG_OPERANDS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
_DEEPEST = 60
_MOST_OPERATIONS = 100_000  # a few functions that each call the next twice would never be read to the end


def _is_on_tensors(op: Any) -> bool:
    return op.name.startswith(("arith.", "math.")) and any(is_shaped(x.type) for x in op.operands)


def _scalar_function(op: Any) -> Callable[..., Scalar] | None:
    if op.name in ("arith.cmpi", "arith.cmpf"):
        compare = arithmetic.compare_integers if op.name == "arith.cmpi" else arithmetic.compare_floats
        return partial(compare, integers(attribute(op, "predicate"))[0])
    if op.name in arithmetic.CASTS:
        return lambda x: arithmetic.CASTS[op.name](x, dtype_of(op.results[0].type))
    return arithmetic.FUNCTIONS.get(op.name)


class Reader(Emitter):
    def __init__(self, module: Module, provenance: Provenance) -> None:
        super().__init__(module)
        self.graph = TaskGraph(provenance)
        self.top = self.statements
        """The statements that no task has taken yet."""
        self.pending: list[Origins] = []
        """The operations that those came from."""
        self.latest: Origins = frozenset()
        self.scope: list[str] = []
        self.printed: list[Buffer] = []
        self.cells: dict[Scalar, Buffer] = {}
        """Where a scalar is kept for the tasks that did not compute it."""
        self.located: PlanishError | None = None
        """The error that is on its way out, once the innermost operation has added its line."""

    def read(self, function: Any, buffers: list[Buffer], sizes: Collection[int] = ()) -> TaskGraph:
        """`buffers` are the function's arguments. Those numbered in `sizes` become constants, if they are fixed.

        Its outputs are what it returns, the arguments that it writes, and what it prints.
        """
        self.names.update(buffer.name for buffer in (*buffers, *self.resources.values()))
        arguments: list[Any] = [Memref.of(buffer) for buffer in buffers]
        for n, (x, buffer) in enumerate(zip(function.regions[0].blocks[0].args, buffers)):
            if n in sizes and buffer.initial is not None:
                arguments[n] = literal(buffer.initial, buffer.dtype)
            elif not is_shaped(x.type):
                arguments[n] = self.variable(buffer.name, buffer.dtype)
                self.cells[arguments[n]] = buffer
        for n, result in enumerate(self.region(function.regions[0], arguments)):
            self.graph.outputs[f"output_{n}"] = self._returned(f"output_{n}", result, function)
        self._end_loose_statements()
        self._pass_scalars()
        self.graph.outputs |= {buffer.name: buffer for buffer in buffers if buffer in self.written}
        self.graph.outputs |= {f"printed_{n}": buffer for n, buffer in enumerate(self.printed)}
        self.graph.assertions = self.assertions
        return self.graph

    def _returned(self, name: str, result: Memref | Scalar, function: Any) -> Buffer:
        if isinstance(result, Memref) and result == Memref.of(result.buffer):
            return result.buffer
        if isinstance(result, Scalar):
            kept = self.allocate(name, result.dtype, ())
            self.store(kept, (), result)
        else:
            self._end_loose_statements()
            kept = self.copy(result, self.allocate(name, result.buffer.dtype, result.shape))
            self.end_task(function.regions[0].blocks[0].last_op)
        return kept.buffer

    def region(self, region: Any, arguments: Sequence[Any]) -> list[Any]:
        if len(region.blocks) > 1:
            raise UnsupportedError("regions of several blocks are not supported; use scf for control flow")
        for block in region.blocks:
            given = [x.dtype if isinstance(x, Scalar) else x.buffer.dtype for x in arguments]
            if [dtype_of(x.type) for x in block.args] != given:
                raise ModelError(f"the region must take ({', '.join(map(str, given))})")
            self.values.update(zip(block.args, arguments))
            for op in block.ops:
                if op.name.split(".")[-1] in TERMINATORS and op.name != "linalg.reduce":
                    return self.operands(op)
                self._operation(op)
        return []

    def _operation(self, op: Any) -> None:
        line = self.module.line(op)
        name = f"%{self.module.name_of(op.results[0], op.name)}" if op.results else f"{op.name}@{line or 0}"
        origins = self.graph.provenance.add(name, op.name, tuple(self.scope), self.module.name, line)
        is_task = self.statements is self.top and (op.name in TASK_OPS or _is_on_tensors(op))
        if is_task:
            self._end_loose_statements()
        self.scope.append(name)
        waiting = len(self.pending)
        written = len(self.statements)
        self.pending.append(origins)
        self.latest = origins
        try:
            if len(self.scope) > _DEEPEST:
                raise UnsupportedError(f"calls and regions nest more than {_DEEPEST} deep; is a function recursive?")
            if len(self.graph.provenance.operations) > _MOST_OPERATIONS:
                raise UnsupportedError(f"with its calls inlined, the function has over {_MOST_OPERATIONS} operations")
            results = self._translate(op, self.operands(op))
        except (PlanishError, RecursionError, MemoryError, *_WRONG_OPERANDS) as error:
            if error is not self.located:
                self.located = self._locate(op, error)
            raise self.located from error.__cause__
        self.scope.pop()
        self.values.update(zip(op.results, results))
        is_work = is_task and op.name.startswith(("linalg.", "memref."))  # even if its sizes leave nothing to do
        if len(self.statements) == written and len(self.pending) == waiting + 1 and not is_work:
            # It needs no statement, so no task will account for it.
            if all(isinstance(x, Literal) for x in results):
                self.graph.provenance.folded.update(self.pending.pop())
            elif all(isinstance(x, Literal | Memref) for x in results):
                self.graph.provenance.views.update(self.pending.pop())
        elif is_task or (self.top and isinstance(self.top[-1], For | While | If)):
            self.end_task(op)
        self.is_named_product = False
        self.convolution = None

    def _locate(self, op: Any, error: Exception) -> PlanishError:
        if isinstance(error, _WRONG_OPERANDS):
            message = f"{op.name} has the wrong operands or attributes ({error})"
        elif isinstance(error, PlanishError):
            message = f"{op.name}: {error}"
        else:
            message = f"{op.name}: {reason_for(error)}"
        kind = UnsupportedError if isinstance(error, UnsupportedError) else ModelError
        return kind(self.module.locate(self.module.position(op), message))

    def _translate(self, op: Any, operands: list[Any]) -> list[Any]:
        if op.name in HANDLERS:
            found = HANDLERS[op.name](self, op, *operands)
            if found is None:
                return []
            return found if isinstance(found, list) else [found]
        if op.name == "func.call":
            return self._call(op, operands)
        if op.name == "cf.assert":
            self._assert(op, *operands)
            return []
        function = _scalar_function(op)
        if function is None:
            self.located = unsupported(self.module, op.name, self.module.position(op))
            raise self.located
        if all(isinstance(x, Scalar) for x in operands):
            return [function(*operands)]
        return [tensors.elementwise(self, op, operands, function)]

    def _call(self, op: Any, operands: list[Any]) -> list[Any]:
        """The functions with which LLVM's runner prints a memref give an output."""
        name = attribute(op, "callee").string_value()
        callee = self.module.symbols("func.func").get(name)
        if callee is None or callee.regions[0].blocks or not name.startswith("printMemref"):
            return self.region(self.module.body_of(name), operands)
        if self.statements is not self.top:
            raise UnsupportedError(f"@{name} cannot be called inside a loop or a branch")
        (shown,) = operands
        self._end_loose_statements()
        kept = self.allocate(f"printed_{len(self.printed)}", shown.buffer.dtype, shown.shape)
        self.printed.append(self.copy(shown, kept).buffer)
        self.end_task(op)
        return []

    def _assert(self, op: Any, condition: Scalar) -> None:
        """Notes a failure in memory, which needs no branch. An assertion after one that failed notes nothing."""
        if condition is TRUE:
            return
        flags = self.allocate("assertion", BOOL, [index_value(2)]).buffer
        self.assertions.append(Assertion(flags, text_of(attribute(op, "msg")), self.latest))
        passes = compute("or", condition, compute("not", self.asserted))
        self.statements.append(Write(flags, cast(passes, I64), TRUE))
        if self.statements is self.top:
            self._end_loose_statements()
        else:
            self.asserted = compute("and", self.asserted, condition)

    def _take(self, name: str) -> Task:
        task = Task(name, tuple(self.top), self.graph.provenance.union(self.pending or [self.latest]))
        self.top.clear()
        self.pending.clear()
        return task

    def end_task(self, op: Any) -> None:
        if self.statements is self.top and self.top:
            task = self._take(f"{op.name}@{self.module.line(op) or len(self.graph.tasks)}")
            task.is_named_product = self.is_named_product
            task.convolution = self.convolution
            self.graph.tasks.append(task)

    def _end_loose_statements(self) -> None:
        """Statements outside any loop join the task whose results they use, or else make one of their own."""
        if self.top:
            task = self._take("statements")
            tasks = self.graph.tasks
            if tasks and variables_set(tasks[-1].body).intersection(variables_used(task.body)):
                tasks[-1].body += task.body
                tasks[-1].origins |= task.origins
            else:
                tasks.append(task)

    def _pass_scalars(self) -> None:
        """Tasks share only memory, so a scalar that another task needs gets a buffer."""
        owners = {variable: task for task in self.graph.tasks for variable in variables_set(task.body)}
        for task in self.graph.tasks:
            for variable in variables_used(task.body):
                owner = owners.get(variable)
                if owner is not task:
                    if variable not in self.cells:
                        self.cells[variable] = self.allocate(variable.name, variable.dtype, ()).buffer
                        assert owner is not None
                        owner.body += (Write(self.cells[variable], index_value(0), variable),)
                    task.body = (Read(variable, self.cells[variable], index_value(0)), *task.body)
