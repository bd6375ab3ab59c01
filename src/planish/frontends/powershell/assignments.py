"""Assignments to variables, to the items of arrays, and to the entries of hashtables."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from planish.frontends.powershell import constants, containers
from planish.frontends.powershell.containers import items_of
from planish.frontends.powershell.dag import Result, Tensor, holds_tensor
from planish.frontends.powershell.script import Syntax
from planish.frontends.powershell.values import Evaluator, Variable


class _Place(NamedTuple):
    """What can be assigned to. Writing gives the value as it is stored."""

    read: Callable[[], Any]
    write: Callable[[Any], Any]


class Assigner(Evaluator):
    def pipeline_value(self, node: Syntax, wanted: int = 1) -> Any:
        raise NotImplementedError

    def _assign(self, node: Syntax) -> Any:
        target, source = node.children
        if node.value == "??=":
            known = self.value_or_null(target)
            return self.assign(target, self.value(source)) if known is None else known
        if node.value != "=":
            place = self._place(target)
            value = place.write(self.operate(node.value[0], node.at, place.read(), self.value(source)))
            self._note_result((target,), [value])
            return value
        if target.kind != "list":
            value = self.assign(target, self.value(source))
            self._note_result((target,), [value])
            return value
        targets = target.children
        is_call = source.kind in ("command", "invoke", "pipeline")
        values = list(items_of(self.pipeline_value(source, len(targets)) if is_call else self.value(source)))
        if len(values) < len(targets):
            message = f"{len(targets)} variables are given {len(values)} values"
            raise self.script.error(node.at, message, "give each variable a value")
        if len(values) > len(targets):  # the last variable takes the rest
            values[len(targets) - 1 :] = [values[len(targets) - 1 :]]
        values = [self.assign(one, item) for one, item in zip(targets, values)]
        self._note_result(targets, values)
        return values

    def _note_result(self, targets: tuple[Syntax, ...], values: list[Any]) -> None:
        """A script that outputs nothing gives the last tensors that it assigned."""
        kept = [(one, value) for one, value in zip(targets, values) if str(names_of(one)[0]).lower() != "null"]
        if holds_tensor([value for _, value in kept]):
            self.frames[-1].assigned = [
                (None if isinstance(value, list) else names_of(one)[0], part)
                for one, value in kept
                for part in items_of(value)
            ]

    def _step(self, node: Syntax) -> Any:
        place = self._place(node.children[0])
        before = place.read()
        if isinstance(before, list | str):
            raise self.script.error(node.at, "an array or text cannot be counted up or down", "add to it with +=")
        after = place.write(self.operate("+" if "+" in node.value else "-", node.at, before, 1))
        return before if node.value.startswith("$") else after

    def assign(self, target: Syntax, value: Any) -> Any:
        if target.kind == "cast":
            return self._set(target.children[0], value, target.value)
        return self._place(target).write(value)

    def _place(self, target: Syntax) -> _Place:
        if target.kind not in ("index", "member") or target.children[0].kind == "type":
            return _Place(partial(self._own, target), partial(self._set, target))
        container = self.value(target.children[0])
        is_member = target.kind == "member"
        key = self.member_name(target) if is_member else self.value(target.children[1])

        def write(value: Any) -> Any:
            self.has_nested_by_assignment |= isinstance(container, list) and isinstance(value, list)
            return containers.store(container, key, value, is_member=is_member)

        return _Place(partial(containers.member if is_member else containers.item, container, key), write)

    def _own(self, target: Syntax) -> Any:
        """The value that += and ++ start from."""
        self._check_target(target)
        value = self.value(target)
        frames, name = self.scope_of(target)
        if name.lower() not in frames[-1].variables:
            hint = f"PowerShell would start it from nothing; write ${name} = ${name} + ..., or $script:{name}"
            raise self.script.error(target.at, f"${name} is not this function's own variable", hint)
        return value

    def _check_target(self, target: Syntax) -> None:
        if target.kind != "variable" or target.value.lower() in ("true", "false"):
            raise self.script.error(target.at, "this cannot be assigned to", "use a variable, or an item of one")

    def _set(self, target: Syntax, value: Any, type: str = "") -> Any:
        self._check_target(target)
        frames, name = self.scope_of(target)
        frame = frames[-1]
        variable = frame.variables.setdefault(name.lower(), Variable(name, None))
        variable.type = type or variable.type
        value = constants.convert(variable.type, value)
        variable.value = value
        variable.is_nothing = value is None and self.is_nothing
        if isinstance(value, Tensor):
            self.dag.variables["/".join((*frame.scope, name))] = value
            if not frame.scope or name.lower() not in self.frames[0].variables:
                self.dag.variables[name] = value
        if isinstance(value, Result):
            call = self.dag.calls[value.call]
            call.variable = call.variable or name
        return value


def names_of(node: Syntax) -> list[str | None]:
    """For each value that an expression lists, its variable if it is one."""
    if node.kind in ("list", "group", "array", "statements", "cast"):
        return [name for child in node.children for name in names_of(child)]
    return [node.value.rpartition(":")[2] if node.kind == "variable" else None]
