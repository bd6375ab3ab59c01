"""Parses expressions, and the arguments of commands, which PowerShell reads by other rules."""

from planish.frontends.powershell.scanner import Scanner
from planish.frontends.powershell.script import Syntax

_LEVELS = (("-and", "-or", "-xor"), ("-eq", "-ne", "-lt", "-le", "-gt", "-ge"), ("+", "-"), ("*", "/", "%"), ("..",))
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
_OPERATOR = r"-[a-z]+|\.\.|\+(?![+=])|-(?![-=])|[*/%](?!=)"
_WORD_END = r"[\s,;|&(){}]|`\n|\Z"
_WORD = r"(?:[^\s,;|&(){}`]|`(?!\n))+"
TYPE = r"\[[^\S\n]*([a-z_][\w.]*(?:\[,*\])*)[^\S\n]*\]"


class ExpressionParser(Scanner):
    """An expression may hold statements, so a subclass must supply the first three methods."""

    def statements(self, opened: int | None = None, close: str = "") -> Syntax:
        raise NotImplementedError

    def statement(self) -> Syntax:
        raise NotImplementedError

    def pipeline(self) -> Syntax:
        raise NotImplementedError

    def expression(self, lowest: int = 0, *, commas: bool = True) -> Syntax:
        """Takes the operators whose precedence is at least `lowest`. Without `commas`, a comma ends it."""
        items = [self._unary()]
        while commas and self.next(","):
            items.append(self._unary())
        left = _listed(items)
        while match := self.next(_OPERATOR):
            operator = match[0].lower()
            if operator not in _PRECEDENCE:
                hint = f"the operators are {' '.join(_PRECEDENCE)}"
                raise self.script.error(match.start(), f"the operator {match[0]} is not supported", hint)
            if _PRECEDENCE[operator] < lowest:
                self.at = match.start()
                break
            right = self.expression(_PRECEDENCE[operator] + 1, commas=commas)
            left = Syntax("binary", match.start(), operator, (left, right))
        return left

    def _unary(self) -> Syntax:
        at = self.skip(lines=True)
        with self.nested():
            if number := self.number(r"\W|\Z"):
                return number
            if match := self.take(r"\+\+|--"):
                return Syntax("step", at, f"{match[0]}$", (self._unary(),))
            if match := self.take(r"-not\b|!|-(?![a-z])|\+"):
                return Syntax("unary", at, "-not" if match[0] == "!" else match[0].lower(), (self._unary(),))
            if self.take(","):
                return Syntax("list", at, None, (self._unary(),))
            if match := self.take(TYPE):
                node = Syntax("type", at, match[1].lower())
                if not self.sees("::"):
                    self.skip()
                    return node if self.sees(r"\)") else Syntax("cast", at, node.value, (self._unary(),))
            elif primary := self._primary():
                node = primary
            else:
                is_command = self.sees(r"[a-z]")
                raise self.unexpected("put a command in parentheses here" if is_command else "expected a value")
            node = self._postfix(node)
            step = self.next(r"\+\+|--")
            return Syntax("step", at, f"${step[0]}", (node,)) if step else node

    def _primary(self) -> Syntax | None:
        at = self.at
        if self.take(r"\("):
            self.skip(lines=True)
            inner = self.pipeline()
            self.expect(")", at)
            return Syntax("group", at, None, (inner,))
        if match := self.take(r"[@$]\("):
            return Syntax("array" if match[0] == "@(" else "block", at, None, (self.statements(at + 1, ")"),))
        if self.take(r"@\{"):
            return self._table(at)
        return self.variable() or self.string()

    def _table(self, at: int) -> Syntax:
        entries = []
        while not self.next(r"\}", lines=True):
            start = self.skip(lines=True)
            if self.take(";"):
                continue
            if quoted := self.string():
                key = quoted.value
            elif word := self.take(r"[^\W\d]\w*"):
                key = word[0]
            else:
                raise self.unexpected("write entries as in @{ Axis = 2; Pad = 1 }")
            self.expect("=")
            entries.append(Syntax("entry", start, key, (self.statement(),)))
            self.skip()
            if not self.sees(r"[;\n}]"):
                raise self.unexpected("separate entries with ';' or a new line, and end them with '}'")
        return Syntax("table", at, None, tuple(entries))

    def _postfix(self, node: Syntax) -> Syntax:
        while True:
            at = self.at
            if self.take(r"\["):
                node = Syntax("index", at, None, (node, self.expression()))
                self.expect("]", at)
            elif member := self.take(r"(\.|::)([^\W\d]\w*)"):
                if (member[1] == "::") != (node.kind == "type"):
                    raise self.script.error(at, "'::' belongs after a type", "as in [math]::PI")
                if self.take(r"\("):
                    arguments = [] if self.sees(r"\s*\)") else [self.expression(commas=False)]
                    while self.next(",", lines=True):
                        arguments.append(self.expression(commas=False))
                    self.expect(")", member.end())
                    node = Syntax("method", member.start(2), member[2], (node, *arguments))
                else:
                    node = Syntax("member", member.start(2), member[2], (node,))
            else:
                return node

    def command(self) -> Syntax:
        at = self.at
        name = self.take(_WORD) if self.sees(r"[^\W\d]|[%?]") else None
        if not name:
            raise self.unexpected("expected a command")
        arguments = []
        while self.skip() < len(self.text) and not self.sees(r"[\n;|)}]"):
            start = self.at
            if flag := self.take(rf"-([^\W\d]\w*)(?:(:)|(?={_WORD_END}))"):
                arguments.append(Syntax("flag", start, flag[1], (self._arguments(),) if flag[2] else ()))
            elif splat := self.take(rf"@(\w+)(?={_WORD_END})"):
                arguments.append(Syntax("splat", start, None, (Syntax("variable", start, splat[1]),)))
            else:
                arguments.append(self._arguments())
        return Syntax("command", at, name[0], tuple(arguments))

    def _arguments(self) -> Syntax:
        self.skip()
        items = [self._argument()]
        while self.next(","):
            self.skip(lines=True)
            items.append(self._argument())
        return _listed(items)

    def _argument(self) -> Syntax:
        at = self.at
        if number := self.number(_WORD_END):
            return number
        if self.sees(r"\{"):
            raise self.script.error(at, "a script block cannot be an argument", "loop with foreach ($i in 0..2) { }")
        with self.nested():
            if node := self._primary():
                whole = self._postfix(node)
                if whole is not node or node.kind != "variable" or self.sees(_WORD_END):
                    return whole
        self.at = at
        word = None if self.sees(r"[`<>]|[^\w -~]") else self.take(_WORD)
        if not word:
            raise self.unexpected("expected an argument")
        return Syntax("word", at, word[0])


def _listed(items: list[Syntax]) -> Syntax:
    return items[0] if len(items) == 1 else Syntax("list", items[0].at, None, tuple(items))
