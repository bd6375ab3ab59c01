"""Which variables a `for` loop carries from one trip to the next, or hands on to the code after it."""

import ast
from collections.abc import Iterable


def names_in(nodes: Iterable[ast.AST], *contexts: type[ast.expr_context]) -> set[str]:
    """The variables that are loaded, stored or deleted anywhere in these nodes."""
    parts = (part for node in nodes for part in ast.walk(node))
    return {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, contexts)}


def augmented_in(nodes: Iterable[ast.AST]) -> list[ast.Name]:
    """The x of each `x += y`."""
    parts = (part for node in nodes for part in ast.walk(node))
    return [part.target for part in parts if isinstance(part, ast.AugAssign) and isinstance(part.target, ast.Name)]


def _needed_by(*nodes: ast.AST) -> set[str]:
    return names_in(nodes, ast.Load, ast.Del) | {name.id for name in augmented_in(nodes)}


class Liveness:
    """A variable is live where its value may yet be read. In doubt, it is."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.between_trips: dict[ast.For, set[str]] = {}
        """Has no entry for a loop inside a `try` or a `match`."""
        self._everything = _needed_by(*function.body)
        self._before_all(function.body, set())

    def _before_all(self, statements: list[ast.stmt], after: set[str]) -> set[str]:
        for statement in reversed(statements):
            after = self._before(statement, after)
        return after

    def _before(self, statement: ast.stmt, after: set[str]) -> set[str]:
        match statement:
            case ast.Assign(targets):
                return after - names_in(targets, ast.Store) | _needed_by(statement)
            case ast.If(test, body, orelse):
                return _needed_by(test) | self._before_all(body, after) | self._before_all(orelse, after)
            case ast.With(items, body):
                return _needed_by(*items) | self._before_all(body, after)
            case ast.While(test, body, orelse):
                head = _needed_by(test) | self._before_all(body, set()) | self._before_all(orelse, after)
                self._before_all(body, head)
                return head
            case ast.For(target, values, body, orelse):
                read_first = self._before_all(body, set()) - names_in([target], ast.Store)
                head = read_first | _needed_by(target) | self._before_all(orelse, after)
                self.between_trips[statement] = head
                self._before_all(body, head)
                return head | _needed_by(values)
        jumps = any(isinstance(part, ast.Break | ast.Continue) for part in ast.walk(statement))
        return self._everything if jumps else after | _needed_by(statement)
