"""Follows statements: branches are chosen and loops unrolled, by conditions that are constants."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from planish.frontends.powershell import constants
from planish.frontends.powershell.assignments import Assigner, names_of
from planish.frontends.powershell.containers import collected, items_of
from planish.frontends.powershell.dag import Tensor
from planish.frontends.powershell.script import Syntax
from planish.frontends.powershell.values import Variable

Sink = Callable[[str | None, Any], None]
"""Takes each item that a statement outputs, with the name of its variable if it had one."""
Output = list[tuple[str | None, Any]]


class Jump(Exception):
    """A return, break or continue, on its way to the function or loop that it ends."""

    def __init__(self, node: Syntax) -> None:
        self.node = node


def discard(name: str | None, value: Any) -> None:
    """The sink for output that goes nowhere."""


class Runner(Assigner):
    def run_pipeline(self, node: Syntax, sink: Sink, wanted: int = 1) -> None:
        raise NotImplementedError

    def run(self, node: Syntax, sink: Sink) -> None:
        match node.kind:
            case "statements":
                for statement in node.children:
                    self.run(statement, sink)
            case "function":
                self.frames[-1].functions[node.value.lower()] = node
            case "assign" | "step":
                self.value(node)
            case "return" | "break" | "continue":
                for result in node.children:
                    self.run(result, sink)
                raise Jump(node)
            case "throw":
                said = " ".join(self.message(child) for child in node.children) or "the script throws an error"
                raise self.script.error(node.at, said, "the script itself says so")
            case "if":
                self._if_statement(node, sink)
            case "switch":
                self._switch_statement(node, sink)
            case "foreach":
                self._foreach_loop(node, sink)
            case "for" | "while" | "do":
                self._conditional_loop(node, sink)
            case "command" | "invoke" | "pipeline":
                self.run_pipeline(node, sink)
            case _:
                self.write(node, self.items_output_by(node), sink)

    def items_output_by(self, expression: Syntax) -> list[Any]:
        value = self.value(expression)
        return [None] if value is None and not self.is_nothing else items_of(value)

    def write(self, node: Syntax, items: list[Any], sink: Sink) -> None:
        names = names_of(node)
        self.count_steps(node, len(items) // constants.ITEMS_PER_STEP)
        for name, item in zip(names if len(names) == len(items) else [None] * len(items), items):
            sink(name, item)

    def output_of(self, at: int, produce: Callable[[Sink], None]) -> Output:
        output: Output = []

        def keep(name: str | None, value: Any) -> None:
            output.append((name, value))
            if len(output) > constants.MAX_NESTED_ITEMS:
                message = f"more than {constants.MAX_NESTED_ITEMS} values are output"
                raise self.script.error(at, message, "whatever is not assigned to a variable is output")

        produce(keep)
        return output

    def statement_value(self, node: Syntax) -> Any:
        for inner in node.walk(without=("function", "script")):
            if inner.kind == "return" and inner.children:
                raise self.script.error(inner.at, "return cannot stand inside a value", "write the value alone")
        statement = node.children[0] if node.kind in ("array", "block") else node
        values = [value for _, value in self.output_of(node.at, lambda sink: self.run(statement, sink))]
        self.is_nothing = not values
        return values if node.kind == "array" else collected(values)

    def _if_statement(self, node: Syntax, sink: Sink) -> None:
        """Its children are tests and blocks in turn, and then perhaps the block of an else."""
        for test, block in zip(node.children[::2], node.children[1::2]):
            if self._holds(test):
                self.run(block, sink)
                return
        if len(node.children) % 2:
            self.run(node.children[-1], sink)

    def _holds(self, test: Syntax) -> bool:
        value = self.value(test)
        with self.blaming(test):
            return test.kind == "statements" or constants.truth(value)

    def _switch_statement(self, node: Syntax, sink: Sink) -> None:
        """Its children are the subject, labels and blocks in turn, and then perhaps the default's block."""
        subject, *clauses = node.children
        for item in self.items_output_by(subject):
            self.count_steps(node)
            with self.current_item(item):
                if not self._goes_on(partial(self._run_clauses, item, clauses, sink)):
                    break

    def _run_clauses(self, item: Any, clauses: list[Syntax], sink: Sink) -> None:
        has_matched = False
        for label, block in zip(clauses[::2], clauses[1::2]):
            with self.blaming(label):
                if label.kind == "script":
                    matches = self.block_holds(label)
                elif (wanted := self.value(label)) is None:
                    matches = item is None
                else:
                    matches = constants.text(wanted).lower() == constants.text(item).lower()
            if matches:
                has_matched = True
                self.run(block, sink)
        if len(clauses) % 2 and not has_matched:
            self.run(clauses[-1], sink)

    @contextmanager
    def current_item(self, item: Any) -> Iterator[None]:
        """Sets $_."""
        variables = self.frames[-1].variables
        before = variables.get("_")
        variables["_"] = Variable("_", item)
        try:
            yield
        finally:
            del variables["_"]
            variables |= {"_": before} if before else {}

    def run_block(self, block: Syntax, sink: Sink) -> None:
        """Runs a script block in the present scope, as ForEach-Object does. A return ends only the block."""
        self.count_steps(block)
        parameters, statements = block.children[0].children
        if parameters.children:
            raise self.script.error(block.at, "this block cannot have parameters", "it gets each item as $_")
        try:
            self.run(statements, sink)
        except Jump as jump:
            if jump.node.kind != "return":
                raise

    def block_holds(self, block: Syntax) -> bool:
        output = self.output_of(block.at, lambda sink: self.run_block(block, sink))
        with self.blaming(block):
            return constants.truth(collected(value for _, value in output))

    def _foreach_loop(self, node: Syntax, sink: Sink) -> None:
        variable, source, block = node.children
        items = self.value(source)
        if isinstance(items, Tensor):
            hint = "loop over positions, as in foreach ($i in 0..2) { $w[$i] }"
            raise self.script.error(source.at, "foreach cannot loop over a tensor", hint)
        for item in items_of(items):
            self.is_nothing = False
            with self.blaming(variable):
                self.assign(variable, item)
            self.count_steps(variable)  # so that empty loops end too
            if not self._goes_on(lambda: self.run(block, sink)):
                break

    def _conditional_loop(self, node: Syntax, sink: Sink) -> None:
        def trip() -> bool:
            return self._goes_on(lambda: self.run(block, sink))

        if node.kind == "for":
            start, test, step, block = node.children
            self.run(start, discard)
            while self._holds(test) and trip():
                self.run(step, discard)
        elif node.kind == "while":
            test, block = node.children
            while self._holds(test) and trip():
                pass
        else:
            block, test = node.children
            while trip() and self._holds(test) == (node.value == "while"):
                pass

    def _goes_on(self, trip: Callable[[], None]) -> bool:
        """Runs one trip of a loop, and says whether the loop goes on."""
        try:
            trip()
        except Jump as jump:
            if jump.node.kind == "return":
                raise
            return jump.node.kind == "continue"
        return True
