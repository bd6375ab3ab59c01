"""Parses the statements of PowerShell that a model may hold, as PowerShell's own parser does."""

from collections.abc import Callable
from functools import partial

from planish.frontends.powershell.expressions import TYPE, ExpressionParser
from planish.frontends.powershell.script import BodyTraits, Script, Syntax

_KEYWORD = r"([a-z]+)(?=[\s;(){}]|`\n|\Z)"
_ENDS_WITH_A_BRACE = ("function", "if", "for", "foreach", "while", "do", "switch")
_REFUSED = {
    "until": "it must follow the '}' of a do",
    **dict.fromkeys(("else", "elseif"), "it must follow the '}' of an if"),
    **dict.fromkeys(("begin", "process", "end", "clean", "dynamicparam"), "a body may be one process or end block"),
    **dict.fromkeys(("try", "catch", "finally", "trap", "exit"), "a model is not run; end it with return"),
    **dict.fromkeys(("class", "enum", "workflow", "data", "using"), "a model holds functions and commands"),
    "param": "it must come first in its script or function",
}


def parse(script: Script) -> Syntax:
    """The script as a `body`, whose children are its `parameters` and its `statements`."""
    parser = _Parser(script)
    try:
        return parser.body(None)
    except RecursionError:
        raise script.error(parser.at, "this is nested too deeply", "give parts of it names of their own") from None


class _Parser(ExpressionParser):
    def body(
        self, opened: int | None, parameters: Syntax | None = None, named_at: int = 0, is_process: bool = False
    ) -> Syntax:
        """A function's body, whose brace is at `opened`, or with None the script's."""
        start = self.skip(lines=True)
        while self._attribute():
            self.skip(lines=True)
        if parameters is None and self.take(r"param\b(?!-)"):
            self.expect("(")
            parameters = self._parameters()
        else:
            self.at = start
        if opened is not None and (block := self.next(r"(process|end)\s*\{", lines=True)):
            is_process = block[1].lower() == "process"
            statements = self.statements(self.at - 1, "}")
            self.expect("}", opened)
        else:
            statements = self.statements(opened, "" if opened is None else "}")
        traits = BodyTraits(parameters is not None, is_process, named_at)
        return Syntax("body", start, traits, (parameters or Syntax("parameters", start), statements))

    def script_block(self) -> Syntax | None:
        at = self.at
        return Syntax("script", at, None, (self.body(at, named_at=at),)) if self.take(r"\{") else None

    def _parameters(self) -> Syntax:
        opened = self.at - 1
        found: list[Syntax] = []
        while not self.next(r"\)", lines=True):
            if found and not self.next(",", lines=True):
                self.expect(")", opened)
            found.append(self._parameter())
            if found[-1].value.lower() in (other.value.lower() for other in found[:-1]):
                raise self.script.error(found[-1].at, f"${found[-1].value} is declared twice", "names ignore case")
        return Syntax("parameters", opened, None, tuple(found))

    def _parameter(self) -> Syntax:
        parts = []
        while True:
            at = self.skip(lines=True)
            if type := self.take(TYPE):
                parts.append(Syntax("type", at, type[1].lower()))
            elif attribute := self._attribute():
                parts.append(attribute)
            else:
                break
        variable = self.variable()
        if not variable:
            raise self.unexpected("expected a parameter, such as $x")
        if self.next("=", lines=True):
            parts.append(Syntax("default", self.at, None, (self.expression(commas=False),)))
        return Syntax("parameter", at, variable.value, tuple(parts))

    def _attribute(self) -> Syntax | None:
        name = self.take(r"\[\s*([a-z][\w.]*)\s*\(")
        if not name:
            return None
        arguments: list[Syntax] = []
        while not self.next(r"\)", lines=True):
            if arguments:
                self.expect(",")
            at = self.skip(lines=True)
            if key := self.take(r"[a-z]\w*"):
                value = self.expression(commas=False) if self.next("=") else Syntax("variable", at, "true")
                arguments.append(Syntax("entry", at, key[0], (value,)))
            else:
                arguments.append(self.expression(commas=False))
        self.expect("]", name.start())
        return Syntax("attribute", name.start(), name[1].lower(), tuple(arguments))

    def statements(self, opened: int | None = None, close: str = "") -> Syntax:
        start = self.at
        found = []
        while self.skip(lines=True) < len(self.text) and not (close and self.text[self.at] == close):
            if not self.take(";"):
                found.append(self.statement())
                self.skip()
                if found[-1].kind not in _ENDS_WITH_A_BRACE and not self.sees(r"[;\n)}]|\Z"):
                    raise self.unexpected("expected an operator or the end of the statement")
        if close:
            self.expect(close, opened)
        return Syntax("statements", start, None, tuple(found))

    def _block(self) -> Syntax:
        self.expect("{")
        return self.statements(self.at - 1, "}")

    def statement(self) -> Syntax:
        at = self.skip(lines=True)
        word = self.sees(_KEYWORD)
        keyword = word[1].lower() if word else ""
        if keyword in _REFUSED:
            raise self.script.error(at, f"'{keyword}' is not supported here", _REFUSED[keyword])
        with self.nested():
            keywords: dict[str, Callable[[int], Syntax]] = {
                "function": self._function,
                "filter": partial(self._function, is_process=True),
                "if": self._if,
                "switch": self._switch,
                "while": self._while,
                "do": self._do,
                "throw": partial(self._with_result, "throw"),
                "for": self._for,
                "foreach": self._foreach,
                "return": partial(self._with_result, "return"),
                "break": partial(Syntax, "break"),
                "continue": partial(Syntax, "continue"),
            }
            if keyword not in keywords:
                return self.pipeline()
            self.at += len(keyword)
            return keywords[keyword](at)

    def _function(self, at: int, is_process: bool = False) -> Syntax:
        name = self.next(r"[^\W\d][\w-]*", lines=True)
        if not name:
            raise self.unexpected("expected the name of the function")
        parameters = self._parameters() if self.next(r"\(", lines=True) else None
        self.expect("{")
        return Syntax(
            "function", name.start(), name[0], (self.body(self.at - 1, parameters, name.start(), is_process),)
        )

    def _if(self, at: int) -> Syntax:
        parts: list[Syntax] = []
        while not parts or self.next(r"elseif\b", lines=True):
            self.expect("(")
            parts += [self._until(")"), self._block()]
        if self.next(r"else\b", lines=True):
            parts.append(self._block())
        return Syntax("if", at, None, tuple(parts))

    def _until(self, close: str) -> Syntax:
        self.skip(lines=True)
        found = self.pipeline()
        self.expect(close)
        return found

    def _foreach(self, at: int) -> Syntax:
        self.expect("(")
        self.skip(lines=True)
        variable = self.variable()
        if not variable or not self.next(r"in\b", lines=True):
            raise self.unexpected("write it as in foreach ($i in 0..2) { }")
        return Syntax("foreach", at, None, (variable, self._until(")"), self._block()))

    def _for(self, at: int) -> Syntax:
        self.expect("(")
        parts = []
        for number in range(3):
            start = self.skip(lines=True)
            parts.append(Syntax("statements", start) if self.sees("[;)]") else self.pipeline())
            if number < 2:
                self.next(";")
        self.expect(")")
        return Syntax("for", at, None, (*parts, self._block()))

    def _while(self, at: int) -> Syntax:
        self.expect("(")
        return Syntax("while", at, None, (self._until(")"), self._block()))

    def _do(self, at: int) -> Syntax:
        block = self._block()
        keyword = self.next(r"(while|until)\b", lines=True)
        if not keyword:
            raise self.unexpected("write it as in do { } while ($i -lt 3)")
        self.expect("(")
        return Syntax("do", at, keyword[0].lower(), (block, self._until(")")))

    def _switch(self, at: int) -> Syntax:
        """Its children are the subject, labels and blocks in turn, and last the default's block."""
        if flag := self.next(r"-\w+", lines=True):
            raise self.script.error(flag.start(), f"switch {flag[0]} is not supported", "use a block as the label")
        self.expect("(")
        parts = [self._until(")")]
        self.expect("{")
        default: list[Syntax] = []
        while len(parts) + len(default) == 1 or not self.next(r"\}", lines=True):
            self.skip(lines=True)
            if self.take(";"):
                continue
            if not self.take(r"default(?=[\s{])"):
                parts += [self.argument(), self._block()]
            elif default:
                raise self.unexpected("a switch has one default")
            else:
                default.append(self._block())
        return Syntax("switch", at, None, (*parts, *default))

    def _with_result(self, kind: str, at: int) -> Syntax:
        self.skip()
        return Syntax(kind, at, None, () if self.sees(r"[;\n)}]|\Z") else (self.pipeline(),))

    def pipeline(self) -> Syntax:
        at = self.at
        stages = [self.command() if self.sees(r"[^\W\d]|&") else self.expression()]
        if stages[0].kind not in ("command", "invoke") and (operator := self.next(r"(?:[-+*/%]|\?\?)?=")):
            if self.sees("="):
                raise self.script.error(operator.start(), "'==' is not PowerShell", "compare with -eq")
            return Syntax("assign", operator.start(), operator[0], (stages[0], self.statement()))
        while self.next(r"\|", lines=True):
            self.skip(lines=True)
            stages.append(self.command())
        return stages[0] if len(stages) == 1 else Syntax("pipeline", at, None, tuple(stages))
