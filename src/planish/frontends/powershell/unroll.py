"""Recovers the DAG from the tree: functions are inlined, loops unrolled and branches chosen. Nothing is run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from planish.frontends.powershell import constants
from planish.frontends.powershell.arguments import NO_VALUE, Argument
from planish.frontends.powershell.check import WRITE_OUTPUT
from planish.frontends.powershell.commands import commands
from planish.frontends.powershell.dag import Dag, Result, Tensor, holds_tensor, spell
from planish.frontends.powershell.entry import definitions, entry_function
from planish.frontends.powershell.parameters import Parameter, bind_function, read_parameters, usage
from planish.frontends.powershell.script import Script, Syntax
from planish.frontends.powershell.values import Evaluator, Frame, Variable
from planish.frontends.request import Request

MAX_CALL_DEPTH = 40
Output = list[tuple[str | None, Any]]
"""What statements wrote, each item with the name of its variable if it had one."""


class _Jump(Exception):
    """A return, break or continue, on its way to the function or loop that it ends."""

    def __init__(self, node: Syntax) -> None:
        self.node = node


def unroll(script: Script, tree: Syntax, request: Request) -> Dag:
    """The request says which function is the model, and which parameters are constants."""
    try:
        return _Unroller(script, request).model(tree)
    except RecursionError:
        raise script.error(0, "calls and expressions are nested too deeply", "use a loop") from None


class _Unroller(Evaluator):
    def __init__(self, script: Script, request: Request) -> None:
        super().__init__(script)
        self.request = request

    def model(self, tree: Syntax) -> Dag:
        entry = entry_function(self.script, tree, self.request.entry)
        if entry is None:
            output = self._as_model(tree)
        else:
            self._set_up(tree)
            self.frames.append(Frame((entry.value,)))
            output = self._as_model(entry.children[0])
        end = len(self.script.text.rstrip())
        if not output and not self.request.outputs:
            raise self.script.error(end, "the script gives no tensor", "end it with a result, as in: return $y")
        for number, (name, value) in enumerate(output):
            if not isinstance(value, Tensor):
                hint = "whatever is not assigned to a variable is output"
                raise self.script.error(end, f"the script outputs {spell(value)[:60]}, which is not a tensor", hint)
            if not name or name in self.dag.outputs:
                name = f"output_{number}"
            if name in self.dag.outputs:
                name += "_"
            self.dag.outputs[name] = value
        return self.dag

    def _set_up(self, tree: Syntax) -> None:
        """For an entry: the script's functions and constants, without what the script itself computes."""
        self.declares_inputs = True
        for parameter in read_parameters(self, tree):
            if parameter.default:
                self._declare(parameter, self._given(parameter))
        for node in definitions(tree):
            self.run(node, [])

    def _as_model(self, body: Syntax) -> Output:
        self.declares_inputs |= body.value
        for parameter in read_parameters(self, body):
            self._declare(parameter, self._given(parameter))
        return self._body(body) or self.frames[-1].assigned

    def _given(self, parameter: Parameter) -> Any:
        """A parameter of the model is a constant if it has a default or is given a plain number, else an input."""
        name = parameter.name
        scalar = constants.SCALAR_TYPES.get(parameter.type)
        if name in self.request.weights:
            given = np.asarray(self.request.weights[name])
            is_array = isinstance(self.request.weights[name], np.ndarray | np.generic)
            is_plain = not is_array and name not in self.request.types
            is_setting = given.ndim == 0 and (is_plain or scalar or parameter.default)
            is_list_of_settings = given.ndim == 1 and given.dtype.kind in "iu" and (is_plain or parameter.default)
            if is_setting or is_list_of_settings:
                self.dag.constants.add(name)
                return tuple(given.tolist()) if given.ndim else given.item()
        elif name not in self.request.types and (parameter.default or parameter.type == "switch"):
            return self.value(parameter.default) if parameter.default else False
        return self.input(name, scalar)

    def _declare(self, parameter: Parameter, value: Any, at: int | None = None) -> None:
        try:
            value = parameter.accept(value)
        except constants.NotConstantError as error:
            raise self.script.error(parameter.at if at is None else at, *error.args) from None
        self.frames[-1].variables[parameter.name.lower()] = Variable(parameter.name, value, parameter.type)

    def _body(self, body: Syntax) -> Output:
        output: Output = []
        try:
            self.run(body.children[1], output)
        except _Jump as jump:
            if jump.node.kind != "return":
                raise self.script.error(jump.node.at, f"this {jump.node.kind} is in no loop", "use return") from None
        return output

    def run(self, node: Syntax, output: Output) -> None:
        """Follows a statement, and adds what it writes to `output`."""
        match node.kind:
            case "statements":
                for statement in node.children:
                    self.run(statement, output)
            case "function":
                self.frames[-1].functions[node.value.lower()] = node
            case "assign" | "step":
                self.value(node)
            case "return" | "break" | "continue":
                for result in node.children:
                    self.run(result, output)
                raise _Jump(node)
            case "if":
                self._if_statement(node, output)
            case "foreach":
                self._foreach_loop(node, output)
            case "for":
                start, test, step, block = node.children
                self.run(start, [])
                while self._holds(test) and self._iterate(block, output):
                    self.run(step, [])
            case _:
                value = self.value(node)
                items = _items(value)
                names = _names(node)
                output += zip(names if len(names) == len(items) else [None] * len(items), items)
                if len(output) > constants.MAX_NESTED_ITEMS:
                    message = f"more than {constants.MAX_NESTED_ITEMS} values are output"
                    raise self.script.error(node.at, message, "whatever is not assigned to a variable is output")

    def _if_statement(self, node: Syntax, output: Output) -> None:
        """Its children are tests and blocks in turn, and then perhaps the block of an else."""
        for test, block in zip(node.children[::2], node.children[1::2]):
            if self._holds(test):
                self.run(block, output)
                return
        if len(node.children) % 2:
            self.run(node.children[-1], output)

    def _holds(self, test: Syntax) -> bool:
        try:
            value = self.value(test)
            return test.kind == "statements" or constants.truth(value)
        except constants.NotConstantError as error:
            raise self.script.error(test.at, *error.args) from None

    def _foreach_loop(self, node: Syntax, output: Output) -> None:
        variable, source, block = node.children
        items = self.value(source)
        if isinstance(items, Tensor):
            hint = "loop over positions, as in foreach ($i in 0..2) { $w[$i] }"
            raise self.script.error(source.at, "foreach cannot loop over a tensor", hint)
        for item in _items(items):
            self._set(variable, item)
            self.value(variable)  # counts as a step, so that empty loops end too
            if not self._iterate(block, output):
                break

    def _iterate(self, block: Syntax, output: Output) -> bool:
        """Runs a loop's block once, and says whether the loop goes on."""
        try:
            self.run(block, output)
        except _Jump as jump:
            if jump.node.kind == "return":
                raise
            return jump.node.kind == "continue"
        return True

    def statement_value(self, node: Syntax) -> Any:
        if node.kind != "function":
            for inner in node.walk():
                if inner.kind == "return" and inner.children:
                    raise self.script.error(inner.at, "return cannot stand inside a value", "write the value alone")
        output: Output = []
        self.run(node.children[0] if node.kind in ("array", "block") else node, output)
        return tuple(value for _, value in output) if node.kind == "array" else _collected(output)

    def _assign(self, node: Syntax) -> Any:
        target, source = node.children
        if node.value != "=":
            value = self.operate(node.value[0], node.at, self._own(target), self.value(source))
        elif target.kind == "list" and source.kind in ("command", "pipeline"):
            value = self._pipeline(source, len(target.children))
        else:
            value = self.value(source)
        targets = target.children if target.kind == "list" else (target,)
        values = _items(value) if target.kind == "list" else (value,)
        if len(values) < len(targets):
            message = f"{len(targets)} variables are given {len(values)} values"
            raise self.script.error(node.at, message, "give each variable a value")
        if len(values) > len(targets):  # the last variable takes the rest
            values = (*values[: len(targets) - 1], values[len(targets) - 1 :])
        values = tuple([self._set(one, item) for one, item in zip(targets, values)])
        if holds_tensor(values):
            self.frames[-1].assigned = [
                (None if isinstance(item, tuple) else _names(one)[0], part)
                for one, item in zip(targets, values)
                for part in _items(item)
            ]
        return values if target.kind == "list" else values[0]

    def _step(self, node: Syntax) -> Any:
        before = self._own(node.children[0])
        if isinstance(before, tuple):
            raise self.script.error(node.at, "an array cannot be counted up or down", "add an item with +=")
        after = self._set(node.children[0], self.operate("+" if "+" in node.value else "-", node.at, before, 1))
        return before if node.value.startswith("$") else after

    def _own(self, target: Syntax) -> Any:
        """The value that += and ++ start from."""
        self._check_target(target)
        value = self.value(target)
        if target.value.lower() not in self.frames[-1].variables:
            hint = f"PowerShell would start it from nothing; write ${target.value} = ${target.value} + ..."
            raise self.script.error(target.at, f"${target.value} is not this function's own variable", hint)
        return value

    def _check_target(self, target: Syntax) -> None:
        if target.kind != "variable" or target.value.lower() in ("true", "false"):
            raise self.script.error(target.at, "only a variable can be assigned to", "build arrays with +=")

    def _set(self, target: Syntax, value: Any) -> Any:
        type = ""
        if target.kind == "cast":
            type = target.value
            target = target.children[0]
        self._check_target(target)
        frame = self.frames[-1]
        name = target.value
        variable = frame.variables.setdefault(name.lower(), Variable(name, None))
        variable.type = type or variable.type
        value = constants.convert(variable.type, value)
        variable.value = value
        if isinstance(value, Tensor):
            self.dag.variables["/".join((*frame.scope, name))] = value
            if not frame.scope or name.lower() not in self.frames[0].variables:
                self.dag.variables[name] = value
        if isinstance(value, Result):
            call = self.dag.calls[value.call]
            call.variable = call.variable or name
        return value

    def _pipeline(self, node: Syntax, wanted: int = 1) -> Any:
        first, *rest = node.children if node.kind == "pipeline" else (node,)
        wanted_of_first = 1 if rest else wanted
        value = self._call(first, [], wanted_of_first) if first.kind == "command" else self.value(first)
        for stage in rest:
            if isinstance(value, tuple):
                hint = "pass an array as an argument, or loop with foreach"
                raise self.script.error(stage.at, "a pipeline carries one value, not an array", hint)
            value = self._call(stage, [Argument(stage.at, value)], wanted if stage is rest[-1] else 1)
        return value

    _command = _pipeline

    def _call(self, node: Syntax, piped: list[Argument], wanted: int) -> Any:
        name = node.value.lower()
        arguments = [one for child in node.children for one in self._arguments(child)]
        for frame in reversed(self.frames):
            if name in frame.functions:
                return self._inline(frame.functions[name], node, piped, arguments)
        if name == WRITE_OUTPUT and not any(argument.flag for argument in arguments):
            return _collected([(None, item) for argument in piped + arguments for item in _items(argument.value)])
        if name not in commands():
            hint = "define a function before its first call; Write-Output takes no flags"
            raise self.script.error(node.at, f"{node.value} cannot be called here", hint)
        return self.record(name, node.at, piped + arguments, wanted)

    def _arguments(self, node: Syntax) -> list[Argument]:
        if node.kind == "flag":
            value = self.value(node.children[0]) if node.children else NO_VALUE
            return [Argument(node.at, value, node.value)]
        if node.kind != "splat":
            return [Argument(node.at, self.value(node))]
        value = self.value(node.children[0])
        if isinstance(value, Mapping):
            return [Argument(node.at, item, key) for key, item in value.items()]
        return [Argument(node.at, item) for item in _items(value)]

    def _inline(self, function: Syntax, call: Syntax, piped: list[Argument], arguments: list[Argument]) -> Any:
        if len(self.frames) > MAX_CALL_DEPTH:
            raise self.script.error(call.at, f"calls are nested more than {MAX_CALL_DEPTH} deep", "use a loop")
        name = function.value
        body = function.children[0]
        caller = self.frames[-1]
        parameters = read_parameters(self, body)
        named = bind_function(self.script, name, call, parameters, piped, arguments)
        caller.calls[name] += 1
        title = name if caller.calls[name] == 1 else f"{name}#{caller.calls[name]}"
        self.frames.append(Frame((*caller.scope, title)))
        # Those that are given come first, since a default may use them.
        for parameter in sorted(parameters, key=lambda p: p.name not in named):
            if argument := named.get(parameter.name):
                self._declare(parameter, argument.value, argument.at)
            elif parameter.mandatory:
                raise self.script.error(
                    call.at, f"{name} lacks its argument ${parameter.name}", usage(name, parameters)
                )
            else:
                self._declare(parameter, self.value(parameter.default) if parameter.default else None)
        output = self._body(body)
        if not output and self.frames[-1].assigned:
            raise self.script.error(function.at, f"{name} outputs nothing", "end it with a result, as in: return $y")
        self.frames.pop()
        return _collected(output)


def _items(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return value if isinstance(value, tuple) else (value,)


def _collected(output: Output) -> Any:
    """As PowerShell collects output: nothing is $null, one item is itself, and several are an array."""
    values = tuple(value for _, value in output)
    if not values:
        return None
    return values[0] if len(values) == 1 else values


def _names(node: Syntax) -> list[str | None]:
    if node.kind in ("list", "group", "array", "statements", "cast"):
        return [name for child in node.children for name in _names(child)]
    return [node.value if node.kind == "variable" else None]
