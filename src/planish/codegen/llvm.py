"""Kernel IR as LLVM text."""

import struct
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count

import numpy as np

from planish.base.digests import digest
from planish.base.dtypes import BF16, BOOL, F16, F32, F64, DType
from planish.ir.kernel import POINTER, Block, Conditional, Function, Instruction, Loop, Reg

_FLOAT_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_FLOAT_INTRINSICS = {"abs": "fabs", "round": "roundeven"} | {n: n for n in ("fma", "sqrt", "floor", "ceil", "trunc")}
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}
_ATTRIBUTES = 'nounwind "no-builtins" "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'


@cache
def element_type(dtype: DType) -> str:
    """16-bit floats travel as integers, so that LLVM does no arithmetic on them."""
    return {BOOL: "i1", F32: "float", F64: "double", POINTER: "ptr"}.get(dtype) or f"i{dtype.bits}"


def _vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def _type(dtype: DType, lanes: int) -> str:
    return _vector(element_type(dtype), lanes)


def type_of(value: Reg) -> str:
    return _type(value.dtype, value.lanes)


def _suffix(value: Reg) -> str:
    element = {F32: "f32", F64: "f64", POINTER: "p0"}.get(value.dtype) or element_type(value.dtype)
    return element if value.lanes == 1 else f"v{value.lanes}{element}"


def _number(value: float, dtype: DType) -> str:
    if dtype.is_integer:
        return str(int(value) % (1 << dtype.bits))
    if dtype.is_half:
        return str(np.array(value, dtype.numpy).view(np.int16))
    if dtype.is_float:
        return "0x" + struct.pack(">d", dtype.numpy.type(value)).hex()
    if dtype is BOOL:
        return "true" if value else "false"
    return "null"


def name_of(value: Reg) -> str:
    if value.constant is None:
        return f"%v{value.number}"
    element = element_type(value.dtype)
    if isinstance(value.constant, tuple):
        return f"<{', '.join(f'{element} {_number(lane, value.dtype)}' for lane in value.constant)}>"
    text = _number(value.constant, value.dtype)
    return text if value.lanes == 1 else f"splat ({element} {text})"


def typed(value: Reg) -> str:
    return f"{_type(value.dtype, value.lanes)} {name_of(value)}"


def render(functions: Sequence[Function], vector_bits: int, module: "Module | None" = None) -> str:
    """A module that defines these functions, for a processor whose vectors are so wide."""
    module = module or Module()
    for function in functions:
        module.define(function)
    return module.text(vector_bits)


class Module:
    """The lines of a module while it is written. The op `name` is rendered by the method `_name`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.tables: dict[str, str] = {}
        self.serials = count()
        self.exits: list[str] = []
        self.defined: set[str] = set()

    def text(self, vector_bits: int) -> str:
        declarations = [text for name, text in self.declarations.items() if name not in self.defined]
        footer = [
            f"attributes #0 = {{ {_ATTRIBUTES.format(bits=vector_bits)} }}",
            '!0 = !{!"branch_weights", i32 1, i32 100000}',
        ]
        return "\n".join([*self.lines, *self.tables.values(), *declarations, *footer, ""])

    def define(self, function: Function) -> None:
        self.defined.add(function.name)
        self.serials = count()
        returns = element_type(function.returns) if function.returns else "void"
        self.lines += [
            f"define {returns} @{function.name}({', '.join(map(typed, function.parameters))}) #0 {{",
            "entry:",
        ]
        self.block(function.body)
        self.lines += ["  unreachable" if function.returns else "  ret void", "}", ""]

    def emit(self, *lines: str) -> None:
        self.lines += [line if line[-1] == ":" else f"  {line}" for line in lines]

    def temporary(self, text: str) -> str:
        """Emits an instruction that has no register in the kernel IR, and gives the name of its result."""
        name = f"%t{next(self.serials)}"
        self.emit(f"{name} = {text}")
        return name

    @classmethod
    @cache
    def _method_for(cls, op: str) -> Callable[..., str | None]:
        return getattr(cls, f"_{op}", cls._arithmetic)

    def block(self, block: Block) -> None:
        for statement in block.statements:
            if isinstance(statement, Instruction):
                text = self._method_for(statement.op)(self, statement, *statement.operands)
                if text:
                    result = statement.result
                    self.lines.append(f"  {text}" if result is None else f"  %v{result.number} = {text}")
            elif isinstance(statement, Loop):
                self.loop(statement)
            else:
                self.conditional(statement)

    def loop(self, loop: Loop) -> None:
        label = f"loop{next(self.serials)}"
        counter = name_of(loop.counter)
        kind = type_of(loop.counter)
        if loop.count is not None and loop.may_be_empty:
            enters = self.temporary(f"icmp slt {kind} 0, {name_of(loop.count)}")
            self.emit(f"br i1 {enters}, label %{label}.before, label %{label}.done")
        else:
            self.emit(f"br label %{label}.before")
        self.emit(f"{label}.before:", f"br label %{label}")
        self.emit(f"{label}:", f"{counter} = phi {kind} [0, %{label}.before], [{counter}.next, %{label}.next]")
        self.exits.append(f"{label}.done")
        self.block(loop.body)
        self.emit(f"br label %{label}.next", f"{label}.next:", f"{counter}.next = add nuw nsw {kind} {counter}, 1")
        again = "true" if loop.count is None else self.temporary(f"icmp ne {typed(loop.count)}, {counter}.next")
        self.emit(f"br i1 {again}, label %{label}, label %{label}.done", f"{self.exits.pop()}:")

    def conditional(self, statement: Conditional) -> None:
        if statement.condition.constant:
            return self.block(statement.bodies[0])
        label = f"if{next(self.serials)}"
        weights = ", !prof !0" if statement.rare else ""
        self.emit(f"br {typed(statement.condition)}, label %{label}.0, label %{label}.1{weights}")
        for side, body in enumerate(statement.bodies):
            self.emit(f"{label}.{side}:")
            self.block(body)
            self.emit(f"br label %{label}.{len(statement.bodies)}")
        self.emit(f"{label}.{len(statement.bodies)}:")

    def call(self, returns: str, name: str, *arguments: str) -> str:
        """The text of a call. It also declares the callee, with the types that the arguments start with."""
        if name not in self.declarations:
            types = (a[: a.index(">") + 1] if a[0] == "<" else a.split()[0] for a in arguments)
            self.declarations[name] = f"declare {returns} @{name}({', '.join(types)})"
        return f"call {returns} @{name}({', '.join(arguments)})"

    # One method for each op that is not plain arithmetic.

    def _arithmetic(self, i: Instruction, x: Reg, *others: Reg) -> str:
        op = i.op
        dtype = x.dtype
        kind = type_of(x)
        operands = f"{kind} {', '.join(map(name_of, i.operands))}"
        if op in ("add", "sub", "mul") and not dtype.is_float:
            return f"{op} {operands}"
        sign = "s" if dtype.is_signed else "u"
        if dtype.is_float:
            if op in _FLOAT_INTRINSICS:
                return self.call(kind, f"llvm.{_FLOAT_INTRINSICS[op]}.{_suffix(x)}", *map(typed, i.operands))
            if op in ("min", "max"):
                first = self.temporary(f"fcmp {'olt' if op == 'min' else 'ogt'} {operands}")
                return f"select {_vector('i1', x.lanes)} {first}, {typed(x)}, {typed(others[0])}"
            if op in _FLOAT_PREDICATES:
                return f"fcmp {_FLOAT_PREDICATES[op]} {operands}"
            return f"{_FLOAT_OPS[op]} {operands}"
        if op in ("min", "max"):
            return self.call(kind, f"llvm.{sign}{op}.{_suffix(x)}", *map(typed, i.operands))
        if op == "abs":
            return self.call(kind, f"llvm.abs.{_suffix(x)}", typed(x), "i1 false")
        if op == "neg":
            return f"sub {kind} zeroinitializer, {name_of(x)}"
        if op in ("eq", "ne"):
            return f"icmp {op} {operands}"
        if op in ("lt", "le"):
            return f"icmp {sign}{op} {operands}"
        signed = {"div": f"{sign}div", "rem": f"{sign}rem", "shr": "ashr" if dtype.is_signed else "lshr"}
        return f"{signed.get(op, op)} {operands}"

    def _mulhi(self, i: Instruction, x: Reg, y: Reg) -> str:
        left, right = (self.temporary(f"zext {typed(value)} to i128") for value in (x, y))
        product = self.temporary(f"mul i128 {left}, {right}")
        high = self.temporary(f"lshr i128 {product}, 64")
        return f"trunc i128 {high} to i64"

    def _overflows(self, i: Instruction, x: Reg, y: Reg) -> str:
        pair = self.temporary(self.call("{i64, i1}", f"llvm.s{i.operation}.with.overflow.i64", typed(x), typed(y)))
        return f"extractvalue {{i64, i1}} {pair}, 1"

    def _select(self, i: Instruction, *operands: Reg) -> str:
        return f"select {', '.join(map(typed, operands))}"

    def _any(self, i: Instruction, mask: Reg) -> str:
        return self.call("i1", f"llvm.vector.reduce.or.{_suffix(mask)}", typed(mask))

    def _cast(self, i: Instruction, x: Reg) -> str:
        assert i.result is not None
        source = x.dtype
        target = i.result.dtype
        half = _vector("half", x.lanes)
        if source is F16:
            return f"fpext {half} {self.temporary(f'bitcast {typed(x)} to {half}')} to {type_of(i.result)}"
        if target is F16:
            return f"bitcast {half} {self.temporary(f'fptrunc {typed(x)} to {half}')} to {type_of(i.result)}"
        if POINTER in (source, target):
            op = "ptrtoint" if source is POINTER else "inttoptr"
        elif source.is_float and target.is_float:
            op = "fpext" if target is F64 else "fptrunc"
        elif source.is_float:
            op = "fptosi" if target.is_signed else "fptoui"
        elif target.is_float:
            op = "sitofp" if source.is_signed else "uitofp"
        elif source is BOOL or source.bits < target.bits:
            op = "sext" if source.is_signed else "zext"
        else:
            op = "trunc" if source.bits > target.bits else "bitcast"
        return f"{op} {typed(x)} to {type_of(i.result)}"

    def _bitcast(self, i: Instruction, x: Reg) -> str:
        assert i.result is not None
        return f"bitcast {typed(x)} to {type_of(i.result)}"

    def _splat(self, i: Instruction, x: Reg) -> str:
        assert i.result is not None
        kind = type_of(i.result)
        first = self.temporary(f"insertelement {kind} poison, {typed(x)}, i64 0")
        return f"shufflevector {kind} {first}, {kind} poison, <{i.result.lanes} x i32> zeroinitializer"

    def _extract(self, i: Instruction, x: Reg, lane: Reg) -> str:
        return f"extractelement {typed(x)}, {typed(lane)}"

    def _shuffle(self, i: Instruction, x: Reg, y: Reg) -> str:
        lanes = ", ".join(f"i32 {lane}" for lane in i.order)
        return f"shufflevector {typed(x)}, {typed(y)}, <{len(i.order)} x i32> <{lanes}>"

    def _address(self, i: Instruction, pointer: Reg, offset: Reg) -> str:
        assert i.element is not None
        return f"getelementptr {element_type(i.element)}, {typed(pointer)}, {typed(offset)}"

    def _masked(
        self, pointer: Reg, value: Reg, masks: tuple[Reg, ...], plain: str, indexed: str
    ) -> tuple[str, str, str]:
        name = f"llvm.masked.{plain if pointer.lanes == 1 else indexed}.{_suffix(value)}.{_suffix(pointer)}"
        mask = typed(masks[0]) if masks else f"<{value.lanes} x i1> splat (i1 true)"
        return name, f"{type_of(pointer)} align {value.dtype.bytes} {name_of(pointer)}", mask

    def _load(self, i: Instruction, pointer: Reg, *masks: Reg) -> str:
        assert i.result is not None
        kind = type_of(i.result)
        if pointer.lanes == 1 and not masks:
            return f"load {kind}, {typed(pointer)}, align {i.result.dtype.bytes}"
        return self.call(kind, *self._masked(pointer, i.result, masks, "load", "gather"), f"{kind} zeroinitializer")

    def _store(self, i: Instruction, pointer: Reg, value: Reg, *masks: Reg) -> str:
        if pointer.lanes == 1 and not masks:
            return f"store {typed(value)}, {typed(pointer)}, align {value.dtype.bytes}"
        name, place, mask = self._masked(pointer, value, masks, "store", "scatter")
        return self.call("void", name, typed(value), place, mask)

    def _variable(self, i: Instruction) -> str:
        assert i.result is not None
        return f"alloca {type_of(i.result)}"

    def _get(self, i: Instruction, cell: Reg) -> str:
        return f"load {type_of(cell)}, ptr {name_of(cell)}"

    def _set(self, i: Instruction, cell: Reg, value: Reg) -> str:
        return f"store {typed(value)}, ptr {name_of(cell)}"

    def _array(self, i: Instruction) -> str:
        return f"alloca [{i.length} x i8], align 64"

    def _table(self, i: Instruction) -> str:
        name = f"@table_{digest([i.contents])}"  # so that functions of one text do the same, in any module
        contents = "".join(f"\\{byte:02X}" for byte in i.contents)
        self.tables[name] = f'{name} = private constant [{len(i.contents)} x i8] c"{contents}", align 64'
        return f"getelementptr i8, ptr {name}, i64 0"

    def _function(self, i: Instruction) -> str:
        self.declarations.setdefault(i.callee, f"declare void @{i.callee}()")
        return f"getelementptr i8, ptr @{i.callee}, i64 0"

    def _call(self, i: Instruction, *operands: Reg) -> str:
        returns = "void" if i.result is None else type_of(i.result)
        if not i.callee:
            return f"call {returns} {name_of(operands[0])}({', '.join(map(typed, operands[1:]))})"
        return self.call(returns, i.callee, *map(self._passed, operands))

    def _passed(self, x: Reg) -> str:
        """An argument of a call. Intrinsics take bf16 as what it is, not as an integer."""
        if x.dtype is not BF16:
            return typed(x)
        kind = _vector("bfloat", x.lanes)
        return f"{kind} {self.temporary(f'bitcast {typed(x)} to {kind}')}"

    def _atomic(self, i: Instruction, pointer: Reg, *operands: Reg) -> str:
        if i.operation == "load":
            return f"load atomic i64, {typed(pointer)} seq_cst, align 8"
        if i.operation == "store":
            return f"store atomic {typed(operands[0])}, {typed(pointer)} seq_cst, align 8"
        return f"atomicrmw {'xchg' if i.operation == 'swap' else 'add'} {typed(pointer)}, {typed(operands[0])} seq_cst"

    def _prefetch(self, i: Instruction, pointer: Reg) -> str:
        return self.call("void", "llvm.prefetch.p0", typed(pointer), "i32 0", f"i32 {i.locality}", "i32 1")

    def _break(self, i: Instruction) -> None:
        self.emit(f"br label %{self.exits[-1]}", f"unreached{next(self.serials)}:")

    def _return(self, i: Instruction, *values: Reg) -> None:
        self.emit(f"ret {typed(values[0]) if values else 'void'}", f"unreached{next(self.serials)}:")
