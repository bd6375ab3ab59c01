"""Calls and pipelines. Functions and script blocks are inlined, and items pass down a pipeline one at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from planish.frontends.powershell import constants
from planish.frontends.powershell.arguments import NO_VALUE, Argument
from planish.frontends.powershell.check import FOR_EACH, SILENT, WHERE, WRITE_OUTPUT, unknown_command
from planish.frontends.powershell.commands import commands
from planish.frontends.powershell.containers import Table, collected, items_of
from planish.frontends.powershell.dag import spell
from planish.frontends.powershell.parameters import Parameter, bind_function, read_parameters, usage
from planish.frontends.powershell.script import Syntax
from planish.frontends.powershell.statements import Jump, Runner, Sink, discard
from planish.frontends.powershell.values import Frame, Variable

MAX_CALL_DEPTH = 40


class _Call(NamedTuple):
    node: Syntax
    name: str
    body: Syntax | None
    """That of a function or a script block."""
    arguments: list[Argument]


class Caller(Runner):
    def pipeline_value(self, node: Syntax, wanted: int = 1) -> Any:
        output = self.output_of(node.at, lambda sink: self.run_pipeline(node, sink, wanted))
        self.is_nothing = not output
        return collected(value for _, value in output)

    _command = _invoke = _pipeline = pipeline_value

    def run_pipeline(self, node: Syntax, sink: Sink, wanted: int = 1) -> None:
        """`wanted` is the number of variables that wait for its results."""
        self.count_steps(node)
        self._run_stages(node.children if node.kind == "pipeline" else (node,), sink, wanted)

    def _run_stages(self, stages: tuple[Syntax, ...], sink: Sink, wanted: int = 1) -> None:
        *earlier, last = stages
        if last.kind not in ("command", "invoke"):
            for item in self.items_output_by(last):
                sink(None, item)
            return
        name, body = self._callee(last)
        if not earlier:
            self._call(_Call(last, name, body, self._arguments(last, name, body)), [], sink, wanted)
        elif self._takes_each_item(last, name, body):
            take = self._taker(_Call(last, name, body, self._arguments(last, name, body)), sink)
            self._run_stages(tuple(earlier), self._in_this_scope(take))
        else:
            output = self.output_of(last.at, lambda inner: self._run_stages(tuple(earlier), inner))
            if len(output) > 1 or (output and isinstance(output[0][1], list)):
                hint = "pass an array as an argument, or pipe it to ForEach-Object { }"
                raise self.script.error(last.at, "a pipeline carries one value to this, not an array", hint)
            piped = [Argument(last.at, collected(value for _, value in output))]
            self._call(_Call(last, name, body, self._arguments(last, name, body)), piped, sink, wanted)

    def _in_this_scope(self, take: Callable[[Any], None]) -> Sink:
        """A stage does not see the variables of the function that hands it an item."""
        own = list(self.frames)

        def sink(_: str | None, item: Any) -> None:
            theirs = self.frames
            self.frames = list(own)
            try:
                take(item)
            finally:
                self.frames = theirs

        return sink

    def _callee(self, node: Syntax) -> tuple[str, Syntax | None]:
        name = node.value
        if node.kind == "invoke":
            target = node.children[0]
            name = self.value(target)
            if isinstance(name, Syntax):
                return target.value if target.kind == "variable" else "block", name.children[0]
            if not isinstance(name, str):
                hint = "& takes a script block, or the name of a command"
                raise self.script.error(target.at, f"{spell(name)[:60]} cannot be called", hint)
        for frame in reversed(self.frames):
            if function := frame.functions.get(name.lower()):
                return function.value, function.children[0]
        if name.lower() in (*FOR_EACH, *WHERE, *SILENT, WRITE_OUTPUT) or name.lower() in commands():
            return name.lower(), None
        if node.kind == "invoke":
            raise unknown_command(self.script, node.at, name, [])
        raise self.script.error(node.at, f"{name} cannot be called here", "define a function before its first call")

    def _arguments(self, call: Syntax, name: str, body: Syntax | None) -> list[Argument]:
        nodes = call.children[1:] if call.kind == "invoke" else call.children
        if body is None and name in SILENT:
            for node in nodes:
                self.message(node.children[0] if node.kind in ("flag", "splat") and node.children else node)
            return []
        return [argument for node in nodes for argument in self._argument(node)]

    def _argument(self, node: Syntax) -> list[Argument]:
        if node.kind == "flag":
            value = self.value(node.children[0]) if node.children else NO_VALUE
            return [Argument(node.at, value, node.value)]
        if node.kind != "splat":
            return [Argument(node.at, self.value(node))]
        value = self.value(node.children[0])
        if isinstance(value, Table) and value.kind != "pscustomobject":
            return [Argument(node.at, item, str(key)) for key, item in value.items()]
        return [Argument(node.at, item) for item in items_of(value)]

    def _takes_each_item(self, call: Syntax, name: str, body: Syntax | None) -> bool:
        if body is not None:
            return body.value.is_process and (
                _reads_its_item(body) or any(p.from_pipeline for p in read_parameters(self, body))
            )
        is_filter = name == "where" and any(child.kind == "script" for child in call.children)
        return is_filter or name in (*FOR_EACH, *WHERE, *SILENT)

    def _taker(self, call: _Call, sink: Sink) -> Callable[[Any], None]:
        """What takes each item, for a stage that has one call for them all."""
        if call.body is not None:
            frame = self._new_frame(call)
            return lambda item: self._process(call, frame, item, sink)
        if call.name in SILENT:
            return partial(discard, None)
        blocks = [each.value for each in call.arguments if (each.flag or "").lower() not in ("process", "filterscript")]
        if len(blocks) != 1 or not isinstance(blocks[0], Syntax):
            raise self.script.error(call.node.at, "this takes one script block", "as in ForEach-Object { $x * $_ }")

        def take(item: Any) -> None:
            with self.current_item(item):
                if call.name in FOR_EACH:
                    self.run_block(blocks[0], sink)
                    return
                is_kept = self.block_holds(blocks[0])
            if is_kept:
                sink(None, item)

        return take

    def _call(self, call: _Call, piped: list[Argument], sink: Sink, wanted: int) -> None:
        node = call.node
        if call.body is not None:
            self._inline(call, piped, sink)
        elif call.name in (*FOR_EACH, *WHERE):
            raise self.script.error(node.at, "this needs a pipeline", "as in 1..3 | ForEach-Object { $x * $_ }")
        elif call.name == WRITE_OUTPUT:
            if any(argument.flag for argument in call.arguments):
                raise self.script.error(node.at, "Write-Output takes no flags", "remove them")
            self.write(node, [item for each in piped + call.arguments for item in items_of(each.value)], sink)
        elif call.name not in SILENT:
            self.write(node, items_of(self.record(call.name, node.at, piped + call.arguments, wanted)), sink)

    def _new_frame(self, call: _Call) -> Frame:
        if len(self.frames) > MAX_CALL_DEPTH:
            raise self.script.error(call.node.at, f"calls are nested more than {MAX_CALL_DEPTH} deep", "use a loop")
        caller = self.frames[-1]
        caller.calls[call.name] += 1
        count = caller.calls[call.name]
        return Frame((*caller.scope, call.name if count == 1 else f"{call.name}#{count}"))

    def _inline(self, call: _Call, piped: list[Argument], sink: Sink) -> None:
        assert call.body is not None
        frame = self._new_frame(call)
        self._enter(call, frame, piped)
        count = 0

        def counted(_: str | None, value: Any) -> None:
            nonlocal count
            count += value is not None
            sink(None, value)

        self.run_body(call.body, counted)
        if not count and frame.assigned:
            raise self.script.error(
                call.body.value.named_at, f"{call.name} outputs nothing", "end it with a result, as in: return $y"
            )
        self.frames.pop()

    def _process(self, call: _Call, frame: Frame, item: Any, sink: Sink) -> None:
        """One item's turn in a filter or a process block, whose variables last from one item to the next."""
        assert call.body is not None
        receivers = [p for p in read_parameters(self, call.body) if p.from_pipeline]
        if "_" not in frame.variables:
            self._enter(call, frame, [Argument(call.node.at, item)] if receivers else [])
        else:
            self.frames.append(frame)
            for parameter in receivers[:1]:
                self.declare(parameter, item, call.node.at)
        frame.variables["_"] = Variable("_", item)
        self.count_steps(call.node)
        self.run_body(call.body, lambda _, value: sink(None, value))
        self.frames.pop()

    def _enter(self, call: _Call, frame: Frame, piped: list[Argument]) -> None:
        assert call.body is not None
        parameters = read_parameters(self, call.body)
        named = bind_function(self.script, call.name, call.node, parameters, piped, call.arguments)
        self.frames.append(frame)
        # Those that are given come first, since a default may use them.
        for parameter in sorted(parameters, key=lambda p: p.name not in named):
            if argument := named.get(parameter.name):
                self.declare(parameter, argument.value, argument.at)
            elif parameter.mandatory:
                message = f"{call.name} lacks its argument ${parameter.name}"
                raise self.script.error(call.node.at, message, usage(call.name, parameters))
            else:
                self.declare(parameter, self.value(parameter.default) if parameter.default else None)

    def declare(self, parameter: Parameter, value: Any, at: int | None = None) -> None:
        try:
            value = parameter.accept(value)
        except constants.NotConstantError as error:
            raise self.script.error(parameter.at if at is None else at, *error.args) from None
        self.frames[-1].variables[parameter.name.lower()] = Variable(parameter.name, value, parameter.type)

    def run_body(self, body: Syntax, sink: Sink) -> None:
        try:
            self.run(body.children[1], sink)
        except Jump as jump:
            if jump.node.kind != "return":
                raise self.script.error(jump.node.at, f"this {jump.node.kind} is in no loop", "use return") from None


def _reads_its_item(body: Syntax) -> bool:
    parts = body.walk(without=("script", "function"))
    return any(part.kind == "variable" and part.value.lower() in ("_", "psitem") for part in parts)
