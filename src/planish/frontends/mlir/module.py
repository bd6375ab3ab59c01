"""A parsed MLIR file: its functions, and where each operation and name stood."""

import re
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import DenseResourceAttr
from xdsl.ir import Operation, SSAValue

from planish.base.errors import InputError, ModelError, UnsupportedError, suggestion
from planish.frontends.mlir.attributes import attribute, dtype_of, is_shaped
from planish.ir.declared import Declared


@dataclass
class Module:
    """xDSL's tree, with where each operation stood in the text and what each value was called."""

    name: str
    text: str = ""
    root: Any = None
    positions: dict[Operation, int] = field(default_factory=dict)
    names: dict[SSAValue, str] = field(default_factory=dict)
    resources: dict[str, str] = field(default_factory=dict)
    """The blobs that follow the module, in hexadecimal."""
    _symbols: dict[str, dict[str, Operation]] = field(default_factory=dict)

    def name_of(self, value: SSAValue, default: str) -> str:
        return self.names.get(value) or value.name_hint or default

    def position(self, op: Operation | None) -> int | None:
        while op is not None and op not in self.positions:
            op = op.parent_op()
        return None if op is None else self.positions[op]

    def precedes(self, first: Operation, second: Operation) -> bool:
        """Whether one op is known to be written before another."""
        return first in self.positions and second in self.positions and self.positions[first] < self.positions[second]

    @cached_property
    def line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]

    def line(self, op: Operation) -> int | None:
        position = self.position(op)
        return None if position is None else bisect_left(self.line_ends, position) + 1

    def locate(self, position: int | None, message: str) -> str:
        """The message with its file, line and column, and the line itself."""
        if position is None:
            return f"{self.name}: {message}"
        position = min(position, len(self.text.rstrip()))
        lines = self.text[:position].split("\n")
        column = len(lines[-1])
        shown = (lines[-1] + self.text[position:].partition("\n")[0]).replace("\t", " ")
        first = max(0, column - 80)
        caret = " " * (column - first) + "^"
        return f"{self.name}:{len(lines)}:{column + 1}: {message}\n  {shown[first : first + 160]}\n  {caret}"

    def declared(self, op: Operation, type: Any) -> Declared:
        try:
            shape = tuple(None if n < 0 else n for n in type.get_shape()) if is_shaped(type) else ()
            return Declared(dtype_of(type), shape)
        except UnsupportedError as error:
            raise UnsupportedError(self.locate(self.position(op), str(error))) from None

    def symbols(self, kind: str) -> dict[str, Operation]:
        """The operations of one kind, such as func.func, by name."""
        if kind not in self._symbols:
            self._symbols[kind] = {attribute(op, "sym_name").data: op for op in self.root.walk() if op.name == kind}
        return self._symbols[kind]

    def body_of(self, name: str) -> Any:
        """The region of the function with this name."""
        function = self.symbols("func.func").get(name)
        if function is None or not function.regions[0].blocks:
            raise UnsupportedError(f"@{name} has no body in this file")
        return function.regions[0]

    def missing_resources(self) -> dict[str, Declared]:
        """The constants whose data the file names but does not hold."""
        found = {}
        for op in self.root.walk():
            value = attribute(op, "value") or attribute(op, "initial_value")
            if isinstance(value, DenseResourceAttr) and value.resource_handle.data not in self.resources:
                found[value.resource_handle.data] = self.declared(op, value.type)
        found.pop("__elided__", None)
        return found

    def entry(self, wanted: str | None) -> Operation:
        """The function that is named, or else the only public one that no other calls."""
        functions = {name: op for name, op in self.symbols("func.func").items() if op.regions[0].blocks}
        if wanted is not None:
            if wanted.lstrip("@") not in functions:
                raise InputError(f"{self.name} has no function '{wanted}'{suggestion(wanted, functions)}")
            return functions[wanted.lstrip("@")]
        if not functions:
            raise ModelError(f"{self.name}: there is no func.func with a body")
        called = {attribute(op, "callee").string_value() for op in self.root.walk() if op.name == "func.call"}
        roots = [name for name in functions if name not in called] or list(functions)
        roots = [name for name in roots if "private" not in str(attribute(functions[name], "sym_visibility"))] or roots
        if len(roots) > 1:
            raise InputError(f"{self.name} has several functions: choose one of {', '.join(roots)} with `entry`")
        return functions[roots[0]]
