"""Gives expressions their values: a constant at once, and a tensor as a call in the DAG."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from planish.frontends.powershell import constants, containers
from planish.frontends.powershell.arguments import Argument, bind_command, nearest
from planish.frontends.powershell.commands import commands
from planish.frontends.powershell.containers import MissingError, Table
from planish.frontends.powershell.dag import Call, Dag, Input, Result, Tensor, holds_tensor, spell
from planish.frontends.powershell.script import Script, Syntax

MAX_CALLS = 50_000
MAX_STEPS = 1_000_000
_INFIX = {"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "mod", "-and": "and", "-or": "or", "-xor": "xor"}
_INFIX |= {"-eq": "equal", "-ne": "notequal", "-lt": "less", "-le": "lessorequal"}
_INFIX |= {"-gt": "greater", "-ge": "greaterorequal"}
_INFIX |= {"-band": "bitwiseand", "-bor": "bitwiseor", "-bxor": "bitwisexor"}
_CASTS = {"bool": "bool", "double": "f64", "float": "f32", "single": "f32"}
_RESERVED = ("_", "args", "psscriptroot", "psboundparameters", "pscmdlet", "?")


@dataclass
class Variable:
    name: str
    value: Any
    type: str = ""
    is_nothing: bool = False


@dataclass
class Frame:
    """The variables and functions of the script, or of one call of a function."""

    scope: tuple[str, ...] = ()
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Syntax] = field(default_factory=dict)
    calls: Counter[str] = field(default_factory=Counter)
    assigned: list[tuple[str | None, Any]] = field(default_factory=list)
    """What the last assignment that involved a tensor set."""


class Evaluator:
    """A value is a `Tensor`, a number, text, None, a script block's `Syntax`, or a list or a `Table` of values."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.dag = Dag()
        self.frames = [Frame()]
        self.declares_inputs = False
        self.steps = 0
        self.has_nested_by_assignment = False
        """From then on, an array may have grown too large to walk since it was made."""
        self.is_nothing = False
        """Whether the last value was no output at all. It equals $null, but is not piped, output or appended."""
        self._is_in_message = False

    def value(self, node: Syntax) -> Any:
        """Evaluates a node with the method that is named after its kind, as `_binary` is; else as a statement."""
        self.count_steps(node)
        self.is_nothing = False
        try:
            found = getattr(self, f"_{node.kind}", self.statement_value)(node)
            self.is_nothing &= found is None
            return found if node.kind == "variable" and not self.has_nested_by_assignment else constants.bounded(found)
        except constants.NotConstantError as error:
            raise self.script.error(node.at, *error.args) from None

    def count_steps(self, node: Syntax, count: int = 1) -> None:
        self.steps += count
        if self.steps > MAX_STEPS:
            raise self.script.error(node.at, "the script does not come to an end", "check the conditions of its loops")

    @contextmanager
    def blaming(self, node: Syntax) -> Iterator[None]:
        """Gives an error about a constant the place of this node."""
        try:
            yield
        except constants.NotConstantError as error:
            raise self.script.error(node.at, *error.args) from None

    def value_or_null(self, node: Syntax) -> Any:
        """For the left side of ??, where a missing entry is $null."""
        if node.kind not in ("index", "member"):
            return self.value(node)
        try:
            return self._index(node) if node.kind == "index" else self._member(node)
        except MissingError:
            return None

    def message(self, node: Syntax) -> str:
        """The text of a message, which may mention tensors since nothing depends on it."""
        before = self._is_in_message
        self._is_in_message = True
        try:
            return "" if node.kind == "flag" else self._text_of(node)
        finally:
            self._is_in_message = before

    def _text_of(self, node: Syntax) -> str:
        value = self.value(node)
        try:
            return constants.text(value)
        except constants.NotConstantError as error:
            if self._is_in_message:
                return spell(value)
            raise self.script.error(node.at, *error.args) from None

    def statement_value(self, node: Syntax) -> Any:
        raise NotImplementedError

    def record(self, name: str, at: int, arguments: list[Argument], wanted: int = 1) -> Any:
        """Adds a call of a command. `wanted` is the number of variables that wait for its results."""
        command = commands()[name]
        number = len(self.dag.calls)
        if number == MAX_CALLS:
            raise self.script.error(at, f"the script has more than {MAX_CALLS} operations", "check its loops")
        arguments = [replace(argument, value=containers.frozen(argument.value)) for argument in arguments]
        operands, attributes = bind_command(self.script, at, command, arguments)
        if name == "split" and len(operands) > 1:
            wanted = len(operands[1]) if isinstance(operands[1], tuple) else wanted
        elif name == "split":
            wanted = attributes.setdefault("num_outputs", wanted)
        count = min(max(wanted, command.results[0]), command.results[1], constants.MAX_ITEMS)
        self.dag.calls.append(Call(number, command, operands, attributes, count, self.frames[-1].scope, at))
        return Result(number) if count == 1 else [Result(number, position) for position in range(count)]

    def operate(self, symbol: str, at: int, a: Any, b: Any) -> Any:
        """The value of `a symbol b`: a constant, or with a tensor on either side, a call."""
        appends = isinstance(a, list) and symbol == "+"
        if appends and b is None and self.is_nothing:
            b = []
        tests_null = symbol in ("-eq", "-ne") and (a is None or b is None)
        if appends or tests_null or symbol not in _INFIX or not (isinstance(a, Tensor) or isinstance(b, Tensor)):
            self.steps += sum(len(side) for side in (a, b) if isinstance(side, list)) // constants.ITEMS_PER_STEP
            return constants.bounded(constants.binary(symbol, a, b))
        for side in (a, b):
            if isinstance(side, list) and holds_tensor(side):
                constants.number(side)  # raises the error that explains commas
        sign_of_dividend = [Argument(at, 1, "fmod")] if symbol == "%" else []
        return self.record(_INFIX[symbol], at, [Argument(at, a), Argument(at, b), *sign_of_dividend])

    def _constant(self, node: Syntax) -> Any:
        return node.value

    _word = _constant

    def _script(self, node: Syntax) -> Any:
        return node

    def _text(self, node: Syntax) -> Any:
        return constants.joined([self._text_of(part) for part in node.children])

    def _ternary(self, node: Syntax) -> Any:
        test, if_true, if_false = node.children
        return self.value(if_true if constants.truth(self.value(test)) else if_false)

    def scope_of(self, variable: Syntax) -> tuple[list[Frame], str]:
        """The frames in which a variable is looked for, and its name without `script:`. The last is assigned to."""
        scope, _, name = variable.value.rpartition(":")
        return self.frames[:1] if scope else self.frames, name

    def _variable(self, node: Syntax) -> Any:
        frames, name = self.scope_of(node)
        key = "_" if name.lower() == "psitem" else name.lower()
        if key in constants.AUTOMATIC:
            return constants.AUTOMATIC[key]
        for frame in reversed(frames):
            if key in frame.variables:
                self.is_nothing = frame.variables[key].is_nothing
                return frame.variables[key].value
        if key in _RESERVED:
            hint = "it is set only in ForEach-Object, a filter or a switch" if key == "_" else "declare a parameter"
            raise self.script.error(node.at, f"${node.value} is not supported here", hint)
        if self.declares_inputs:
            known = [f"${variable.name}" for frame in self.frames for variable in frame.variables.values()]
            hint = nearest(f"${node.value}", known) or "set it first, or add it to param(...)"
            raise self.script.error(node.at, f"there is no variable ${node.value}", hint)
        self.frames[0].variables[key] = Variable(name, self.input(name))
        return self.frames[0].variables[key].value

    def input(self, name: str, element_type: str | None = None) -> Any:
        self.dag.inputs[name] = element_type
        return Input(name)

    def _group(self, node: Syntax) -> Any:
        return self.value(node.children[0])

    def _list(self, node: Syntax) -> Any:
        return [self.value(child) for child in node.children]

    def _table(self, node: Syntax) -> Any:
        entries = Table()
        for entry in node.children:
            if entries.key(entry.value) in entries:
                raise self.script.error(entry.at, f"the key {entry.value} is given twice", "remove one")
            entries.put(entry.value, self.value(entry.children[0]))
        return entries

    def _binary(self, node: Syntax) -> Any:
        chain = []
        while node.kind == "binary":  # a long sum is a deep tree
            chain.append(node)
            node = node.children[0]
        left = self.value_or_null(node) if chain[-1].value == "??" else self.value(node)
        if node.kind == "list" and holds_tensor(left):
            raise self.script.error(chain[-1].at, "',' binds tighter than this operator", "add parentheses")
        for link in reversed(chain):
            try:
                may_short_circuit = link.value in ("-and", "-or") and not isinstance(left, Tensor)
                if link.value == "??":
                    right = link.children[1]
                    left = (self.value if link is chain[0] else self.value_or_null)(right) if left is None else left
                elif may_short_circuit and constants.truth(left) == (link.value == "-or"):
                    left = constants.truth(left)
                else:
                    left = self.operate(link.value, link.at, left, self.value(link.children[1]))
            except constants.NotConstantError as error:
                raise self.script.error(link.at, *error.args) from None
        return left

    def _unary(self, node: Syntax) -> Any:
        operand = self.value(node.children[0])
        if isinstance(operand, Tensor):
            name = {"-": "neg", "-not": "not", "-bnot": "bitwisenot"}.get(node.value)
            return self.record(name, node.at, [Argument(node.at, operand)]) if name else operand
        if node.value == "-not":
            return not constants.truth(operand)
        if node.value == "-bnot":
            return ~constants.whole(operand)
        return -constants.number(operand) if node.value == "-" else constants.number(operand)

    def _cast(self, node: Syntax) -> Any:
        operand = self.value(node.children[0])
        type = node.value.removeprefix("system.")
        if type == "void":
            self.is_nothing = True
            return None
        if isinstance(operand, Table) and type in ("ordered", "pscustomobject", "hashtable"):
            return operand if operand.kind == type else operand.as_kind(type)
        if isinstance(operand, Tensor) and type in _CASTS:
            return self.record("cast", node.at, [Argument(node.at, operand), Argument(node.at, _CASTS[type], "to")])
        known = type.removesuffix("[]") in (*constants.SCALAR_TYPES, "array", "object", "string")
        if isinstance(operand, Tensor) or not known:
            raise self.script.error(node.at, f"cannot convert this to [{node.value}]", "for a tensor: Cast $x -To i32")
        return constants.convert(type, operand)

    def _type(self, node: Syntax) -> Any:
        raise self.script.error(node.at, "a type is not a value", "follow it with what it converts")

    def _index(self, node: Syntax) -> Any:
        container, key = map(self.value, node.children)
        if isinstance(container, Tensor):
            return self.record("gather", node.at, [Argument(node.at, container), Argument(node.at, key)])
        return containers.item(container, key)

    def _member(self, node: Syntax) -> Any:
        owner = node.children[0]
        if owner.kind == "type":
            return constants.static_member(owner.value, node.value, called=False)
        return containers.member(self.value(owner), self.member_name(node))

    def member_name(self, node: Syntax) -> str:
        return node.value or self._text_of(node.children[1])

    def _method(self, node: Syntax) -> Any:
        owner, *arguments = node.children
        if owner.kind == "type":
            return constants.call_static(owner.value, node.value, [self.value(x) for x in arguments])
        table = self.value(owner)
        if not isinstance(table, Table) or len(arguments) != 1:
            raise self.script.error(
                node.at, f".{node.value}() takes a hashtable and one key", "for an array use -contains"
            )
        return table.key(self.value(arguments[0])) in table
