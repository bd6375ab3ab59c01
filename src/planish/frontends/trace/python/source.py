"""Compiles a function's source again, with hooks at its calls, its writes and its `for` loops over a range.

| Written | Becomes |
|---|---|
| `f(x)` | `hooks.callee(f)(x)` |
| `x[i] = y` | `hooks.changed(x)[i] = y` |
| `x += y` | `hooks.changed(x); x += y` |
| `for i in range(n): ...` | `loop = hooks.loop(7, range, n); for i in loop: ...` |

After such a loop, its variables are taken from `loop.results`.

Every line keeps its number. A function whose source is missing, or has been edited since, is traced as it is.
"""

import ast
import linecache
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from planish.frontends.trace.python.liveness import Liveness, augmented_in, names_in

_HOOKS = "the hooks of planish"  # stands for them in the source, until the code's constants are replaced
_INTROSPECTIVE = {"locals", "vars", "eval", "exec", "dir"}
_PLAIN_STATEMENTS = (ast.Assign, ast.AugAssign, ast.Expr, ast.For, ast.If, ast.Pass, ast.With, ast.Assert, ast.Raise)
_HAS_A_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NOT_PLAIN = (*_HAS_A_SCOPE, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


@dataclass(eq=False)
class LoopSite:
    """A `for` over a range, whose body is plain enough to be run on its own."""

    counter: str
    reads: set[str]
    assigned: set[str]
    only_augmented: set[str]
    """Of `assigned`, those that stay the same array if they are one."""
    live: set[str]
    operations: int
    """Roughly how many a trip records."""
    has_inner_loop: bool
    assigns_items: bool
    body: CodeType = field(init=False)


MakeHooks = Callable[[list[LoopSite]], Any]


def with_hooks(function: FunctionType, make_hooks: MakeHooks) -> FunctionType | None:
    """The same function, with the same globals and closure. None if its source is not to be had."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    for keeps_imports in (True, False):  # a notebook compiles each statement alone, which gives other bytecode
        found = _hooked_code(source, code.co_filename, make_hooks, keeps_imports).get(code)
        if found is not None:
            hooked = FunctionType(found, function.__globals__, None, function.__defaults__, function.__closure__)
            hooked.__kwdefaults__ = function.__kwdefaults__
            hooked.__qualname__ = function.__qualname__
            return hooked
    return None


@lru_cache(maxsize=64)
def _hooked_code(source: str, file: str, make_hooks: MakeHooks, keeps_imports: bool) -> dict[CodeType, CodeType]:
    """For the code of each function in a file, that with hooks."""
    rewriter = _Rewriter()
    hooks = make_hooks(rewriter.sites)

    def compiled(statements: list[ast.stmt]) -> CodeType:
        with warnings.catch_warnings(action="ignore"):  # the user has seen them
            return compile(ast.fix_missing_locations(ast.Module(statements, [])), file, "exec", dont_inherit=True)

    try:
        statements = [s for s in ast.parse(source).body if keeps_imports or not isinstance(s, ast.Import)]
        plain = compiled(statements)
        hooked = _linked(compiled(rewriter.visit(ast.Module(statements, [])).body), hooks)
        for site, body in zip(rewriter.sites, rewriter.bodies):
            site.body = _linked(compiled(body), hooks)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    found: dict[CodeType, CodeType] = {}
    pending = [(plain, hooked)]
    while pending:
        old, new = pending.pop()
        found[old] = found[new] = new
        if len(inner_code(old)) == len(inner_code(new)):
            pending += zip(inner_code(old), inner_code(new))
    return found


def inner_code(code: CodeType) -> list[CodeType]:
    return [item for item in code.co_consts if isinstance(item, CodeType)]


def _linked(code: CodeType, hooks: Any) -> CodeType:
    def constant(item: Any) -> Any:
        if isinstance(item, CodeType):
            return _linked(item, hooks)
        return hooks if isinstance(item, str) and item == _HOOKS else item

    return code.replace(co_consts=tuple(map(constant, code.co_consts)))


def _hook(name: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Attribute(ast.Constant(_HOOKS), name, ast.Load()), [*arguments], []), place)


def _statements(text: str, place: ast.AST) -> list[ast.stmt]:
    found = ast.parse(text)
    for node in ast.walk(found):
        ast.copy_location(node, place)
    return found.body


def _is_plain(loop: ast.For) -> bool:
    """Whether it is over a range, and its body can only bind variables, call, and assign to items."""
    values = loop.iter
    if not (isinstance(values, ast.Call) and isinstance(values.func, ast.Name) and values.func.id == "range"):
        return False
    if values.keywords or loop.orelse or not isinstance(loop.target, ast.Name):
        return False
    for part in (part for statement in loop.body for part in ast.walk(statement)):
        if isinstance(part, _NOT_PLAIN) or (isinstance(part, ast.stmt) and not isinstance(part, _PLAIN_STATEMENTS)):
            return False
        if isinstance(part, ast.Attribute) and not isinstance(part.ctx, ast.Load):
            return False
    return loop.target.id not in names_in(loop.body, ast.Store)


def _site(loop: ast.For, live: set[str]) -> LoopSite:
    assert isinstance(loop.target, ast.Name)
    parts = [part for statement in loop.body for part in ast.walk(statement)]
    augmented = augmented_in(loop.body)
    rebound = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store) and p not in augmented}
    only_augmented = {name.id for name in augmented} - rebound
    return LoopSite(
        counter=loop.target.id,
        reads=names_in(loop.body, ast.Load) | {name.id for name in augmented},
        assigned=rebound | only_augmented,
        only_augmented=only_augmented,
        live=live,
        operations=sum(isinstance(part, ast.BinOp | ast.Call | ast.Subscript | ast.AugAssign) for part in parts),
        has_inner_loop=any(isinstance(part, ast.For) for part in parts),
        assigns_items=any(isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store) for part in parts),
    )


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.sites: list[LoopSite] = []
        self.bodies: list[list[ast.stmt]] = []
        self._live: dict[ast.For, set[str]] = {}

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if _INTROSPECTIVE.isdisjoint(names_in(node.body, ast.Load)):
            self._live |= Liveness(node).between_trips
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _hook("callee", node, node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = _hook("changed", node, node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        check = _hook("changed", node, ast.copy_location(ast.Name(node.target.id, ast.Load()), node))
        return [ast.copy_location(ast.Expr(check), node), node]

    def visit_For(self, node: ast.For) -> Any:
        if node not in self._live or not _is_plain(node):
            return self.generic_visit(node)
        site = _site(node, self._live[node])
        self.generic_visit(node)
        number = len(self.sites)
        self.sites.append(site)
        self.bodies.append(node.body)
        assert isinstance(node.iter, ast.Call)
        name = f"_planish_loop_{number}"
        loop = _hook("loop", node.iter, ast.Constant(number), ast.Name("range", ast.Load()), *node.iter.args)
        start = ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], loop), node.iter)
        node.iter = ast.copy_location(ast.Name(name, ast.Load()), node.iter)
        results = sorted(site.live & {site.counter, *site.assigned})
        lines = (f"if '{each}' in {name}.results: {each} = {name}.results['{each}']" for each in results)
        return [start, node, *_statements("\n".join(lines), node.iter)]
