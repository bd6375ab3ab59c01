"""Writes a task's loops as a function in the scf, arith, math and memref dialects."""

from collections.abc import Sequence
from math import sqrt

from planish.base.dtypes import BOOL, F32, I64, DType
from planish.base.errors import UnsupportedError
from planish.ir import scalars
from planish.ir.imperative.routines import Assign, Body, Buffer, For, If, Read, While, Write, variables_set
from planish.ir.scalars import Scalar, literal
from planish.operators.primitives.expressions import cast, compute
from planish.operators.primitives.pointwise import FUNCTIONS
from planish.targets.cgra.taskflow.spelling import (
    Names,
    element_type,
    indented,
    is_unsigned,
    memref_type,
    number,
    scalar_type,
)

_FLOAT_OPS = {name: f"arith.{name}f" for name in ("add", "sub", "mul", "div", "rem", "neg")} | {
    "min": "arith.minimumf",
    "max": "arith.maximumf",
    "abs": "math.absf",
    "pow": "math.powf",
    "round": "math.roundeven",
}
_INTEGER_OPS = {name: f"arith.{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "shl")} | {
    "abs": "math.absi",
    "pow": "math.ipowi",
}
_BY_SIGNEDNESS = ("div", "rem", "min", "max", "shr")
_COMPARISONS = ("eq", "ne", "lt", "le")


def _in_other_terms(part: scalars.Apply) -> Scalar | None:
    """For a function that MLIR has no op for."""
    x = part.args[0]
    match part.function:
        case "sigmoid":
            return compute("div", 1, compute("add", compute("exp", compute("neg", x)), 1))
        case "normal_cdf":
            return compute("mul", compute("add", compute("erf", compute("mul", x, sqrt(0.5))), 1), 0.5)
        case "sign":
            below = x if is_unsigned(x.dtype) else compute("select", compute("lt", x, 0), -1, x)
            return compute("select", compute("lt", 0, x), 1, below)
        case "isnan":
            return compute("ne", x, x)
        case "not":
            return compute("xor", x, compute("not", literal(0, x.dtype)))
        case "neg" if not x.dtype.is_float:
            return compute("sub", 0, x)
        case "abs" if is_unsigned(x.dtype):
            return x
        case "cast" if part.dtype is BOOL:
            return compute("ne", x, 0)
        case "cast" if part.dtype.is_half and x.dtype.is_half:
            return cast(cast(x, F32), part.dtype)
    return None


def _conversion(source: DType, target: DType) -> str:
    if source.is_float and target.is_float:
        return "extf" if source.bits < target.bits else "truncf"
    if source.is_float:
        return "fptoui" if is_unsigned(target) else "fptosi"
    if target.is_float:
        return "uitofp" if is_unsigned(source) else "sitofp"
    if source is not BOOL and source.bits > target.bits:
        return "trunci"
    return "extui" if is_unsigned(source) else "extsi"


def _operation(function: str, dtype: DType) -> str:
    """The op's name, with its predicate if it compares."""
    sign = "u" if is_unsigned(dtype) else "s"
    if function == "select":
        return "arith.select"
    if function in _COMPARISONS and dtype.is_float:
        return f"arith.cmpf {'u' if function == 'ne' else 'o'}{function},"
    if function in _COMPARISONS:
        return f"arith.cmpi {sign if function.startswith('l') else ''}{function},"
    if dtype.is_float and (function in _FLOAT_OPS or FUNCTIONS[function].arity == 1):
        return _FLOAT_OPS.get(function, f"math.{function}")
    if function in _BY_SIGNEDNESS:
        return f"arith.{function}{sign}i"
    if function not in _INTEGER_OPS:
        raise UnsupportedError(f"MLIR has no op for {function}, so this program cannot be written as Taskflow IR")
    return _INTEGER_OPS[function]


def _types(variables: Sequence[Scalar]) -> str:
    return ", ".join(scalar_type(variable.dtype) for variable in variables)


class _Block:
    """One block of SSA. It starts with all that the block around it knows."""

    def __init__(self, names: Names, outer: "_Block | None" = None) -> None:
        self.names = names
        self.lines: list[str] = []
        self.variables: dict[Scalar, str] = dict(outer.variables) if outer else {}
        self.computed: dict[str, str] = dict(outer.computed) if outer else {}
        self.memory: dict[Buffer, str] = outer.memory if outer else {}

    def pure(self, text: str) -> str:
        if text not in self.computed:
            self.computed[text] = self.names("v")
            self.lines.append(f"{self.computed[text]} = {text}")
        return self.computed[text]

    def value(self, expression: Scalar) -> str:
        done: dict[Scalar, str] = {}
        for part in scalars.walk(expression):
            if isinstance(part, scalars.Literal):
                done[part] = self.pure(f"arith.constant {number(part.value, part.dtype)}")
            elif isinstance(part, scalars.Apply):
                other = _in_other_terms(part)
                done[part] = self.value(other) if other else self._apply(part, [done[x] for x in part.args])
            else:
                done[part] = self.variables[part]
        return done[expression]

    def _apply(self, part: scalars.Apply, operands: list[str]) -> str:
        dtype = part.args[-1].dtype
        source = scalar_type(dtype)
        if part.function not in ("cast", "bitcast"):
            return self.pure(f"{_operation(part.function, dtype)} {', '.join(operands)} : {source}")
        target = scalar_type(part.dtype)
        name = "bitcast" if part.function == "bitcast" else _conversion(dtype, part.dtype)
        return operands[0] if source == target else self.pure(f"arith.{name} {operands[0]} : {source} to {target}")

    def index(self, expression: Scalar) -> str:
        if isinstance(expression, scalars.Literal):
            return self.pure(f"arith.constant {expression.value} : index")
        return self.pure(f"arith.index_cast {self.value(expression)} : i64 to index")

    def element(self, access: Read | Write) -> str:
        """Offsets are flat, so a memref has one dimension here."""
        buffer = access.buffer
        return f"{self.memory[buffer]}[{self.index(access.offset)}] : {memref_type(buffer, [buffer.size])}"

    def retyped(self, name: str, source: str, target: str) -> str:
        return (
            name if source == target else self.pure(f"builtin.unrealized_conversion_cast {name} : {source} to {target}")
        )

    def write(self, body: Body) -> "_Block":
        for s in body:
            if isinstance(s, Read):
                loaded = self.names(s.buffer.name)
                self.lines.append(f"{loaded} = memref.load {self.element(s)}")
                self.variables[s.variable] = self.retyped(loaded, element_type(s.buffer.dtype), _types([s.variable]))
            elif isinstance(s, Write):
                value = self.retyped(self.value(s.value), _types([s.value]), element_type(s.buffer.dtype))
                self.lines.append(f"memref.store {value}, {self.element(s)}")
            elif isinstance(s, Assign):
                self.variables.update(zip(s.variables, [self.value(x) for x in s.values]))
            elif isinstance(s, For):
                self._for(s)
            elif isinstance(s, If):
                self._if(s)
            else:
                self._while(s)
        return self

    def _changed_by(self, body: Body) -> list[Scalar]:
        changed = variables_set(body)
        return [variable for variable in self.variables if variable in changed]

    def _inner(self, arguments: Sequence[Scalar]) -> "tuple[_Block, list[str]]":
        """A block that takes these variables as its arguments, and their names there."""
        inner = _Block(self.names, self)
        names = [self.names("carried") for _ in arguments]
        inner.variables.update(zip(arguments, names))
        return inner, names

    def _ended(self, terminator: str, variables: Sequence[Scalar]) -> list[str]:
        operands = f" {', '.join(self.variables[v] for v in variables)} : {_types(variables)}" if variables else ""
        return indented([*self.lines, terminator + operands])

    def _results(self, variables: Sequence[Scalar]) -> str:
        """The start of an op that gives these variables their new values."""
        names = [self.names("v") for _ in variables]
        self.variables.update(zip(variables, names))
        return f"{', '.join(names)} = " if names else ""

    def _starts(self, names: list[str], variables: Sequence[Scalar]) -> str:
        return ", ".join(f"{name} = {self.variables[variable]}" for name, variable in zip(names, variables))

    def _for(self, s: For) -> None:
        carried = self._changed_by(s.body)
        counter = self.names("i")
        zero, one = (self.index(literal(n, I64)) for n in (0, 1))
        head = f"scf.for {counter} = {zero} to {self.index(s.count)} step {one}"
        inner, names = self._inner(carried)
        if carried:
            head += f" iter_args({self._starts(names, carried)}) -> ({_types(carried)})"
        inner.variables[s.counter] = inner.pure(f"arith.index_cast {counter} : index to i64")
        self.lines += [f"{self._results(carried)}{head} {{", *inner.write(s.body)._ended("scf.yield", carried), "}"]

    def _if(self, s: If) -> None:
        head = f"scf.if {self.value(s.condition)}"
        taken, other = (_Block(self.names, self).write(side) for side in (s.body, s.otherwise))
        results = [v for v, name in taken.variables.items() if other.variables.get(v, name) != name]
        if results:
            head += f" -> ({_types(results)})"
        lines = [f"{self._results(results)}{head} {{", *taken._ended("scf.yield", results)]
        self.variables |= {v: name for v, name in taken.variables.items() if other.variables.get(v) == name}
        self.lines += [*lines, "} else {", *other._ended("scf.yield", results), "}"]

    def _while(self, s: While) -> None:
        carried = self._changed_by(s.before + s.body)
        before, names = self._inner(carried)
        head = f"scf.while ({self._starts(names, carried)}) : ({_types(carried)})"
        condition = before.write(s.before).value(s.condition)
        passed = before._changed_by(s.before + s.body)
        body, names = self._inner(passed)
        arguments = ", ".join(f"{name}: {_types([variable])}" for name, variable in zip(names, passed))
        self.lines += [
            f"{self._results(passed)}{head} -> ({_types(passed)}) {{",
            *before._ended(f"scf.condition({condition})", passed),
            "} do {",
            f"^bb0({arguments}):",
            *body.write(s.body)._ended("scf.yield", carried),
            "}",
        ]


def _flattened(block: _Block, name: str, buffer: Buffer) -> str:
    rank = len(buffer.shape)
    types = f"{memref_type(buffer)} into {memref_type(buffer, [buffer.size])}"
    if rank == 0:
        return block.pure(f"memref.expand_shape {name} [] output_shape [1] : {types}")
    return name if rank == 1 else block.pure(f"memref.collapse_shape {name} [{list(range(rank))}] : {types}")


def loops_function(name: str, body: Body, buffers: Sequence[Buffer]) -> list[str]:
    """The lines of a private function that takes these buffers. One may be listed twice."""
    block = _Block(Names("%"))
    arguments = [block.names(buffer.name) for buffer in buffers]
    for buffer, argument in dict(zip(buffers, arguments)).items():
        block.memory[buffer] = _flattened(block, argument, buffer)
    signature = ", ".join(f"{argument}: {memref_type(buffer)}" for argument, buffer in zip(arguments, buffers))
    return [f"func.func private {name}({signature}) {{", *block.write(body)._ended("return", []), "}"]
