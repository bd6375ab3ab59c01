"""Parses expressions, and the arguments of commands, which PowerShell reads by other rules."""

from planish.frontends.powershell.scanner import Scanner
from planish.frontends.powershell.script import Syntax

_LEVELS = (
    ("-and", "-or", "-xor"),
    ("-band", "-bor", "-bxor"),
    ("-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-in", "-notin", "-contains", "-notcontains", "-shl", "-shr"),
    ("??",),
    ("+", "-"),
    ("*", "/", "%"),
    ("..",),
)
_ESCAPES = {"0": "\0", "a": "\a", "b": "\b", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
_OPERATOR = r"-[a-z]+|\.\.|\+(?![+=])|-(?![-=])|[*/%](?!=)|\?\?(?!=)"
_WORD_END = r"[\s,;|&(){}]|`\n|\Z"
_WORD = r"(?:[^\s,;|&(){}`]|`(?!\n))+"
TYPE = r"\[[^\S\n]*([a-z_][\w.]*(?:\[,*\])*)[^\S\n]*\]"


class ExpressionParser(Scanner):
    """An expression may hold statements, so a subclass must supply the first four methods."""

    def statements(self, opened: int | None = None, close: str = "") -> Syntax:
        raise NotImplementedError

    def statement(self) -> Syntax:
        raise NotImplementedError

    def pipeline(self) -> Syntax:
        raise NotImplementedError

    def script_block(self) -> Syntax | None:
        raise NotImplementedError

    def expression(self, *, commas: bool = True) -> Syntax:
        """Without `commas`, a comma ends it."""
        test = self._binary(0, commas)
        mark = self.next(r"\?(?!\?)")
        if not mark:
            return test
        with self.nested():
            if_true = self.expression(commas=False)
            self.expect(":")
            return Syntax("ternary", mark.start(), None, (test, if_true, self.expression(commas=False)))

    def _binary(self, lowest: int, commas: bool) -> Syntax:
        """Takes the operators whose precedence is at least `lowest`."""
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
            right = self._binary(_PRECEDENCE[operator] + 1, commas)
            left = Syntax("binary", match.start(), operator, (left, right))
        return left

    def _unary(self) -> Syntax:
        at = self.skip(lines=True)
        with self.nested():
            if number := self.number(r"\W|\Z"):
                return number
            if match := self.take(r"\+\+|--"):
                return Syntax("step", at, f"{match[0]}$", (self._unary(),))
            if match := self.take(r"-b?not\b|!|-(?![a-z])|\+"):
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
        return self.variable() or self.string() or self._quoted() or self.script_block()

    def _quoted(self) -> Syntax | None:
        """Text in double quotes, with the variables and the $( ) in it."""
        at = self.at
        if not self.take('"'):
            return None
        parts: list[Syntax] = []
        while not self.take('"(?!")'):
            start = self.at
            if self.take(r"\$\("):
                parts.append(Syntax("block", start, None, (self.statements(start + 1, ")"),)))
            elif variable := self.variable():
                parts.append(variable)
            elif escape := self.take(r"`(?!u\{)([\s\S])"):
                parts.append(Syntax("constant", start, _ESCAPES.get(escape[1], escape[1])))
            elif plain := self.take(r'"(")|([^"`$]+|\$(?![$^{]))'):
                parts.append(Syntax("constant", start, plain[1] or plain[2]))
            elif self.at == len(self.text):
                raise self.script.error(at, "this text is never closed", "add the closing quote")
            else:
                raise self.unexpected("write the character itself, or put the text in single quotes")
        if all(part.kind == "constant" for part in parts):
            return Syntax("constant", at, "".join(part.value for part in parts))
        return Syntax("text", at, None, tuple(parts))

    def _table(self, at: int) -> Syntax:
        entries = []
        while not self.next(r"\}", lines=True):
            start = self.skip(lines=True)
            if self.take(";"):
                continue
            literal = self.string() or self._quoted() or self.number(r"[\s=]")
            if literal and literal.kind == "constant":
                key = literal.value
            elif literal:
                raise self.script.error(
                    start, "a key here must be plain text", 'add it afterwards: $table["w$i"] = ...'
                )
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
            elif node.kind != "type" and self.take(r"\.(?=[$'\"(])"):
                name = self._primary()
                if name is None:
                    raise self.unexpected("expected the name of an entry")
                node = Syntax("member", at + 1, None, (node, name))
            else:
                return node

    def command(self) -> Syntax:
        """With &, it is an `invoke`, whose first child is what it calls."""
        at = self.at
        name = self.take(_WORD) if self.sees(r"[^\W\d]|[%?]") else None
        arguments = []
        if not name:
            if not self.take("&(?!&)"):
                raise self.unexpected("expected a command")
            self.skip()
            arguments.append(self.argument())
        while self.skip() < len(self.text) and not self.sees(r"[\n;|)}]"):
            start = self.at
            if flag := self.take(rf"-([^\W\d]\w*)(?:(:)|(?={_WORD_END}))"):
                arguments.append(Syntax("flag", start, flag[1], (self._arguments(),) if flag[2] else ()))
            elif splat := self.take(rf"@(\w+)(?={_WORD_END})"):
                arguments.append(Syntax("splat", start, None, (Syntax("variable", start, splat[1]),)))
            else:
                arguments.append(self._arguments())
        return Syntax("command" if name else "invoke", at, name[0] if name else None, tuple(arguments))

    def _arguments(self) -> Syntax:
        self.skip()
        items = [self.argument()]
        while self.next(","):
            self.skip(lines=True)
            items.append(self.argument())
        return _listed(items)

    def argument(self) -> Syntax:
        at = self.at
        if number := self.number(_WORD_END):
            return number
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
