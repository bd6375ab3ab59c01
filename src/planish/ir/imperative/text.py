"""The text form of routines. It is for reading, and may change."""

from collections import Counter
from collections.abc import Sequence

from planish.ir import scalars
from planish.ir.imperative.routines import Assign, For, Read, Routine, Statement, While, Write, expressions_of
from planish.ir.scalars import Scalar

_LONGEST_REPEATED = 60


def format_routine(routine: Routine) -> list[str]:
    reads = zip(routine.read, routine.places, routine.sources)
    return [f"{buffer.name}[{place}] is {source}" for buffer, place, source in reads] + format_body(routine.body)


def format_body(body: Sequence[Statement]) -> list[str]:
    """Parts that are used twice get names, so that the text grows no faster than the expressions."""
    lines: list[str] = []

    def texts(*roots: Scalar) -> list[str]:
        parts = scalars.walk(*roots)
        uses = Counter(argument for part in parts for argument in part.args)
        found: dict[Scalar, str] = {}
        for part in parts:
            found[part] = part.text([found[argument] for argument in part.args])
            if len(found[part]) > _LONGEST_REPEATED and uses[part] > 1:
                name = f"e{len(lines)}"
                lines.append(f"{name} = {found[part]}")
                found[part] = name
        return [found[root] for root in roots]

    def inside(title: str, block: Sequence[Statement]) -> None:
        lines.extend([title, *(f"  {line}" for line in format_body(block))])

    for s in body:
        if isinstance(s, While):
            inside("repeat:", s.before)
            inside(f"while {texts(s.condition)[0]}:", s.body)
            continue
        shown = texts(*expressions_of(s))
        if isinstance(s, Read):
            lines.append(f"{s.variable} = {s.buffer.name}[{shown[0]}]")
        elif isinstance(s, Write):
            lines.append(f"{s.buffer.name}[{shown[0]}] = {shown[1]}")
        elif isinstance(s, Assign):
            lines.append(f"{', '.join(map(str, s.variables))} = {', '.join(shown)}")
        elif isinstance(s, For):
            inside(f"for {s.counter} < {shown[0]}:", s.body)
        else:
            inside(f"if {shown[0]}:", s.body)
            if s.otherwise:
                inside("else:", s.otherwise)
    return lines
