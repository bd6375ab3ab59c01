"""Recovers the DAG from the tree: functions are inlined, loops unrolled and branches chosen. Nothing is run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from planish.base.errors import InputError
from planish.frontends.powershell import constants
from planish.frontends.powershell.arguments import ONE_ARRAY, Argument, bind_flags, nearest
from planish.frontends.powershell.check import WRITE_OUTPUT
from planish.frontends.powershell.commands import commands
from planish.frontends.powershell.dag import Dag, Result, Tensor, holds_tensor, spell
from planish.frontends.powershell.parameters import Parameter, read_parameters
from planish.frontends.powershell.script import Script, Syntax
from planish.frontends.powershell.values import Evaluator, Frame, Variable
from planish.frontends.request import Request

MAX_CALL_DEPTH = 40
Output = list[tuple[str | None, Any]]
"""What statements wrote, each item with the name of its variable if it had one."""


class _Jump(Exception):
    def __init__(self, node: Syntax) -> None:
        self.node = node


def unroll(script: Script, tree: Syntax, request: Request) -> Dag:
    try:
        return _Unroller(script, request).model(tree)
    except RecursionError:
        raise script.error(0, "calls and expressions are nested too deeply", "use a loop") from None


class _Unroller(Evaluator):
    def __init__(self, script: Script, request: Request) -> None:
        super().__init__(script)
        self.request = request

    def model(self, tree: Syntax) -> Dag:
        entry = self._entry(tree)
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
            name = name if name and name not in self.dag.outputs else f"output_{number}"
            self.dag.outputs[name if name not in self.dag.outputs else f"{name}_"] = value
        return self.dag

    def _entry(self, tree: Syntax) -> Syntax | None:
        """The function that is asked for, or in a script that calls none, the one that no other calls."""
        statements = tree.children[1].children
        functions = {node.value.lower(): node for node in statements if node.kind == "function"}
        if self.request.entry is not None:
            if self.request.entry.lower() not in functions:
                hint = nearest(self.request.entry, [node.value for node in functions.values()])
                raise InputError(f"{self.script.name} has no function '{self.request.entry}'{hint and '; '}{hint}")
            return functions[self.request.entry.lower()]
        if not functions or len(_definitions(tree)) < len(statements):
            return None
        used = {n.value.lower() for f in functions.values() for n in f.walk() if _calls_other(n, f)}
        roots = [node for name, node in functions.items() if name not in used] or list(functions.values())
        if len(roots) > 1:
            names = ", ".join(node.value for node in roots)
            raise InputError(f"{self.script.name} has several functions ({names}): choose one with entry= or --entry")
        return roots[0]

    def _set_up(self, tree: Syntax) -> None:
        """For an entry: the script's functions and constants, without what the script itself computes."""
        self.declares_inputs = True
        for parameter in read_parameters(self, tree):
            if parameter.default:
                self._declare(parameter, self._given(parameter))
        for node in _definitions(tree):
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
            is_plain = (
                not isinstance(self.request.weights[name], np.ndarray | np.generic) and name not in self.request.types
            )
            is_setting = given.ndim == 0 and (is_plain or scalar or parameter.default)
            if is_setting or (given.ndim == 1 and given.dtype.kind in "iu" and (parameter.default or is_plain)):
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
                tests = node.children[:-1:2]
                blocks = node.children[1::2]
                chosen = next((block for test, block in zip(tests, blocks) if self._holds(test)), None)
                if chosen or len(node.children) % 2:
                    self.run(chosen or node.children[-1], output)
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
        try:
            self.run(block, output)
        except _Jump as jump:
            if jump.node.kind == "return":
                raise
            return jump.node.kind == "continue"
        return True

    def statement_value(self, node: Syntax) -> Any:
        for inner in node.walk() if node.kind != "function" else ():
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
        targets, values = (target.children, _items(value)) if target.kind == "list" else ((target,), (value,))
        if len(values) < len(targets):
            message = f"{len(targets)} variables are given {len(values)} values"
            raise self.script.error(node.at, message, "give each variable a value")
        if len(values) > len(targets):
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
        type, target = (target.value, target.children[0]) if target.kind == "cast" else ("", target)
        self._check_target(target)
        frame = self.frames[-1]
        name = target.value
        variable = frame.variables.setdefault(name.lower(), Variable(name, None))
        variable.type = type or variable.type
        variable.value = value = constants.convert(variable.type, value)
        if isinstance(value, Tensor):
            self.dag.variables["/".join((*frame.scope, name))] = value
            if not frame.scope or name.lower() not in self.frames[0].variables:
                self.dag.variables[name] = value
        if isinstance(value, Result):
            self.dag.calls[value.call].variable = self.dag.calls[value.call].variable or name
        return value

    def _pipeline(self, node: Syntax, wanted: int = 1) -> Any:
        first, *rest = node.children if node.kind == "pipeline" else (node,)
        value = self._call(first, [], 1 if rest else wanted) if first.kind == "command" else self.value(first)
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
            return [Argument(node.at, *map(self.value, node.children), flag=node.value)]  # type: ignore[misc]
        value = self.value(node.children[0] if node.kind == "splat" else node)
        if node.kind == "splat" and isinstance(value, Mapping):
            return [Argument(node.at, item, key) for key, item in value.items()]
        return [Argument(node.at, item) for item in (_items(value) if node.kind == "splat" else (value,))]

    def _inline(self, function: Syntax, call: Syntax, piped: list[Argument], arguments: list[Argument]) -> Any:
        if len(self.frames) > MAX_CALL_DEPTH:
            raise self.script.error(call.at, f"calls are nested more than {MAX_CALL_DEPTH} deep", "use a loop")
        name = function.value
        body = function.children[0]
        caller = self.frames[-1]
        parameters = read_parameters(self, body)
        switches = {p.name for p in parameters if p.type == "switch"}
        named, rest = bind_flags(self.script, name, arguments, {p.name: p.spellings for p in parameters}, switches)
        if receiver := next((p.name for p in parameters if p.from_pipeline and piped and p.name not in named), None):
            named[receiver] = piped[0]
            piped = []
        free = sorted((p for p in parameters if p.name not in {*named, *switches}), key=lambda p: p.position)
        rest = piped + rest
        usage = " ".join(["usage:", name, *(f"${p.name}" for p in parameters)])
        if len(rest) > len(free):
            raise self.script.error(rest[len(free)].at, f"{name} is given too many arguments", usage)
        named |= {parameter.name: argument for parameter, argument in zip(free, rest)}
        as_array = len(rest) == 1 < len(free) and isinstance(rest[0].value, tuple) and not free[1].default
        if as_array and self.script.text[call.at + len(call.value) :].startswith("("):
            raise self.script.error(call.at, f"{name} is given one array, not {len(free)} arguments", ONE_ARRAY)
        caller.calls[name] += 1
        self.frames.append(Frame((*caller.scope, name if caller.calls[name] == 1 else f"{name}#{caller.calls[name]}")))
        for parameter in sorted(parameters, key=lambda p: p.name not in named):
            if argument := named.get(parameter.name):
                self._declare(parameter, argument.value, argument.at)
            elif parameter.mandatory:
                raise self.script.error(call.at, f"{name} lacks its argument ${parameter.name}", usage)
            else:
                self._declare(parameter, parameter.default and self.value(parameter.default))
        output = self._body(body)
        if not output and self.frames[-1].assigned:
            raise self.script.error(function.at, f"{name} outputs nothing", "end it with a result, as in: return $y")
        self.frames.pop()
        return _collected(output)


def _items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else () if value is None else (value,)


def _collected(output: Output) -> Any:
    return None if not output else output[0][1] if len(output) == 1 else tuple(value for _, value in output)


def _names(node: Syntax) -> list[str | None]:
    if node.kind in ("list", "group", "array", "statements", "cast"):
        return [name for child in node.children for name in _names(child)]
    return [node.value if node.kind == "variable" else None]


def _calls_other(node: Syntax, function: Syntax) -> bool:
    return node.kind == "command" and node.value.lower() != function.value.lower()


def _definitions(tree: Syntax) -> list[Syntax]:
    """The statements of a script that define a function or a constant."""
    parameters, statements = (part.children for part in tree.children)
    known = {
        *constants.AUTOMATIC,
        *(p.value.lower() for p in parameters if any(c.kind == "default" for c in p.children)),
    }
    found = []
    for node in statements:
        if node.kind == "assign":
            targets, used = ({n.value.lower() for n in side.walk() if n.kind == "variable"} for side in node.children)
            if (
                used <= known
                and all(n.kind != "command" for n in node.walk())
                and (node.value == "=" or targets <= known)
            ):
                known |= targets
                found.append(node)
        elif node.kind == "function":
            found.append(node)
    return found
