"""A GPU kernel while it is built, and the plan that lists the kernels of one fused group."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_

from planish.base.dtypes import F64, I32, I64, U64, DType
from planish.base.errors import UnsupportedError
from planish.codegen.emitter import ScalarEmitter
from planish.ir import scalars
from planish.ir.kernel import POINTER, Function, Reg
from planish.ir.loops import Stage
from planish.ir.scalars import RangeCheck, Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, TensorType, unflatten
from planish.ir.verify import verified
from planish.symbolic import Size, Symbol, ceil_div, substitute
from planish.targets.gpu.builder import GpuBuilder
from planish.targets.gpu.commands import Control
from planish.targets.gpu.device import Device

Point = dict[Symbol, Size]


CONTROL = Tensor("control", TensorType(I32, ()))


@dataclass(eq=False)
class Kernel:
    function: Function
    kind: str
    threads: int
    groups: Size
    operands: list[Tensor]
    writes: set[Tensor]
    arguments: list[Size]
    checks: list[RangeCheck]
    steps: Size
    in_order: bool
    """Whether each workgroup has to finish before the next one starts."""
    needed: Size = 1
    """1 at the sizes for which this kernel runs, else 0."""
    flops: Size = 0
    """The arithmetic that the report counts for it."""


class KernelBuilder:
    """Every load and store here has one index: the offset in elements."""

    def __init__(self, device: Device, kind: str, threads: int, groups: Size) -> None:
        assert threads <= device.max_threads
        self.device = device
        self.kind = kind
        self.threads = threads
        self.groups = groups
        self.b = b = GpuBuilder(kind)
        self.thread = b.name(b.at_top("thread", I32), 0, threads - 1) if threads > 1 else 0
        last_group = groups - 1 if groups != 0 else None
        self.group = b.name(b.at_top("workgroup", I32), 0, last_group) if groups != 1 else 0
        self.in_order = False
        self._operands: dict[Tensor, Reg] = {}
        self._shared: dict[Tensor, Reg] = {}
        self._writes: set[Tensor] = set()
        self._checks: list[RangeCheck] = []

    def finish(self) -> Kernel:
        b = self.b
        assert b.shared_bytes <= self.device.shared_bytes
        return Kernel(
            function=verified(b.function),
            kind=self.kind,
            threads=self.threads,
            groups=self.groups,
            operands=list(self._operands),
            writes=self._writes,
            arguments=list(b.arguments),
            checks=self._checks,
            steps=b.steps,
            in_order=self.in_order,
        )

    def pointer(self, tensor: Tensor, *, write: bool = False) -> Reg:
        if tensor in self._shared:
            return self._shared[tensor]
        if tensor not in self._operands:
            self._operands[tensor] = self.b.at_top("operand", POINTER, number=len(self._operands))
        if write:
            self._writes.add(tensor)
        return self._operands[tensor]

    def shared(self, dtype: DType, length: int, tensor: Tensor | None = None) -> Tensor:
        """Workgroup memory, as a new tensor or as the home of this one."""
        tensor = tensor or Tensor(f"shared{len(self._shared)}", TensorType(dtype, (length,)))
        self._shared[tensor] = self.b.shared(dtype, length)
        return tensor

    def is_shared(self, tensor: Tensor) -> bool:
        return tensor in self._shared

    def load(self, tensor: Tensor, offset: Size | Reg) -> Reg:
        changing = tensor in self._shared or tensor in self._writes
        return self.b.load(self.pointer(tensor), offset, tensor.type.dtype, changing=changing)

    def store(self, tensor: Tensor, offset: Size | Reg, value: Reg) -> None:
        self.b.store(self.pointer(tensor, write=True), offset, value)

    def locate(self, position: Size, axes: Sequence[Axis]) -> Point:
        """The axes' values at a row-major position, which must lie inside them."""
        index = unflatten(position, [a.extent for a in axes])
        return {a: self.b.below(i, a.extent) for a, i in zip(axes, index)}

    def evaluate(self, expression: Scalar, at: Point, known: dict[Scalar, Reg] | None = None) -> Reg:
        """The expression where its axes have these values. `known` has the parts that the caller computed."""
        return Evaluator(self, known or {})(expression.substitute(at))

    def finish_element(self, stage: Stage, at: Point, result: Reg | None = None) -> None:
        """Computes and stores one element of a stage, given what its core found."""
        known: dict[Scalar, Reg] = {} if result is None else {scalars.result(result.dtype): result}
        self.store(stage.target, substitute(stage.index[0], at), self.evaluate(stage.body, at, known))

    def fail(self, check: RangeCheck, index: Reg, extent: Reg) -> None:
        """Records the first bad index of a run. The thread goes on, since others may wait for it at a barrier."""
        b = self.b
        control = self.pointer(CONTROL, write=True)
        if check not in self._checks:
            self._checks.append(check)
        with b.when(b.atomic("swap", control, Control.FAILED.value, 1).equals(0)):
            command = b.at_top("argument", I32, number=0)
            number = b.constant(self._checks.index(check))
            for place, word in enumerate([command, number, extent, b.cast(index, I32), b.cast(index >> 32, I32)]):
                b.store(control, Control.COMMAND + place, word)


class Evaluator(ScalarEmitter[GpuBuilder]):
    """Emits expressions for one thread."""

    def __init__(self, k: KernelBuilder, known: dict[Scalar, Reg] | None = None) -> None:
        super().__init__(k.b, known)
        self.k = k

    def emit(self, expression: Scalar) -> Reg:
        if expression.dtype is F64 and not self.k.device.has_f64:
            raise UnsupportedError(f"{self.k.device.name} has no 64-bit floats; use f32, or the cpu target")
        return super().emit(expression)

    def emit_function(self, name: str, operands: list[Reg]) -> Reg:
        return self.k.device.apply(self.b, name, *operands)

    def emit_index(self, size: Size) -> Reg:
        return self.b.wide_argument(size) if self.b.is_host(size) else self.b.cast(self.size(size), I64)

    def emit_load(self, load: scalars.Load) -> Reg:
        return self.k.load(load.tensor, self.size(load.sizes[0]))

    def emit_guard(self, guard: scalars.Guard) -> Reg:
        b = self.b
        conditions = [self.size(size) >= 0 for size in guard.sizes]
        condition = reduce(and_, conditions)
        inside, outside = guard.args
        is_constant_outside = isinstance(outside, scalars.Literal)
        found = b.variable(self(outside) if is_constant_outside else 0, guard.dtype)
        with b.when(condition) as statement:
            found.set(self.for_branch()(inside))
        if not is_constant_outside:
            with b.otherwise(statement):
                found.set(self.for_branch()(outside))
        return found.get()

    def emit_checked(self, checked: scalars.Checked) -> Reg:
        """An i32, which is 0 in place of a bad index."""
        b = self.b
        extent = self.size(checked.sizes[0])
        source = checked.args[0]
        is_narrow = scalars.applies(source, "cast") and source.args[0].dtype is I32
        given = self(source.args[0] if is_narrow else source)
        narrow = b.cast(given, I32)
        index = b.select(narrow < 0, narrow + extent, narrow)
        wrong = (index < 0) | (index >= extent)
        if not is_narrow:
            wrong = wrong | b.bitcast(b.cast(narrow, I64), U64).differs(b.bitcast(given, U64))
        with b.when(wrong, rare=True):
            self.k.fail(checked.check, b.cast(given, I64), extent)
        return b.select(wrong, 0, index)


@dataclass
class Plan:
    """The kernels of one group, in order. Some may serve only certain sizes."""

    device: Device
    precision: str
    kernels: list[Kernel] = field(default_factory=list)
    temporaries: dict[Tensor, Size] = field(default_factory=dict)
    """Tensors that live only between these kernels, with the bytes of each."""
    orders: dict[Tensor, tuple[int, ...]] = field(default_factory=dict)
    """Constants that the kernels expect with their dimensions in another order."""
    notes: list[tuple[str, str]] = field(default_factory=list)
    needed: Size = 1

    @contextmanager
    def kernel(self, kind: str, threads: int, groups: Size) -> Iterator[KernelBuilder]:
        k = KernelBuilder(self.device, kind, threads, groups)
        yield k
        self.kernels.append(replace(k.finish(), needed=self.needed))

    @contextmanager
    def each(self, kind: str, count: Size) -> Iterator[tuple[KernelBuilder, Size]]:
        """A kernel with a thread for each of `count` positions."""
        most = self.device.max_threads
        threads = min(most, power_of_two(count)) if isinstance(count, int) else most
        with self.kernel(kind, threads, ceil_div(count, threads)) as k:
            position = k.group * threads + k.thread
            with k.b.when(k.b.holds(count - 1 - position)):
                yield k, k.b.below(position, count)

    def temporary(self, dtype: DType, elements: Size) -> Tensor:
        return self.keep(Tensor(f"temporary{len(self.temporaries)}", TensorType(dtype, (elements,))))

    def keep(self, tensor: Tensor) -> Tensor:
        self.temporaries[tensor] = self.temporaries.get(tensor, 0) + self.needed * tensor.type.bytes
        return tensor

    def when(self, condition: Size) -> Iterator[None]:
        """A loop of one pass, or of none where `condition` is always 0. Its kernels run where that is 1."""
        if condition != 0:
            outer = self.needed
            self.needed = self.needed * condition
            yield
            self.needed = outer


def power_of_two(number: int) -> int:
    """The least one that is not below `number`."""
    return 1 << max(number - 1, 0).bit_length()
