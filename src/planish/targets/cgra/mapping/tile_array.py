"""Kernels that are written, and placed, by hand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planish.base.dtypes import DType
from planish.base.errors import InputError, UnsupportedError
from planish.frontends.request import Frontend, Request
from planish.ir.declared import Declared
from planish.ir.graph import Graph
from planish.ir.imperative.routines import Buffer
from planish.ir.imperative.tasks import dense_strides
from planish.ir.types import Axis, axis
from planish.symbolic import Expr, Size, terms_of
from planish.targets.cgra.hardware.architecture import Place
from planish.targets.cgra.hardware.fields import ConfigurationError
from planish.targets.cgra.hardware.opcodes import Action
from planish.targets.cgra.hardware.operands import Held
from planish.targets.cgra.lowering.dataflow import Dataflow, Node, Operand, Use
from planish.targets.cgra.mapping.placed import PlacedKernel

Result = Use


@dataclass(frozen=True)
class Element:
    """What indexing an `Array` gives. Its address is `offset`, plus each operand of `terms` times its stride."""

    buffer: Buffer
    offset: int
    terms: tuple[tuple[Operand, int], ...]


@dataclass(frozen=True)
class Array:
    """A buffer of a `TileArray`. An index is a sum of multiples of loop counters, or the i64 result of an op."""

    buffer: Buffer

    def __getitem__(self, index: Any) -> Element:
        index = index if isinstance(index, tuple) else (index,)
        if len(index) != len(self.buffer.shape):
            raise InputError(f"{self.buffer} needs {len(self.buffer.shape)} indices, not {len(index)}")
        pairs = list(zip(index, dense_strides(self.buffer.shape)))
        terms: list[tuple[Operand, int]] = [(i, stride) for i, stride in pairs if isinstance(i, Use)]
        offset = 0
        affine = sum(i * stride for i, stride in pairs if not isinstance(i, Use))
        for factors, coefficient in terms_of(affine):
            if not factors:
                offset += coefficient
            elif len(factors) == 1 and isinstance(factors[0], Axis):
                terms.append((str(factors[0]), coefficient))
            else:
                raise InputError(f"an index of {self.buffer.name} must be linear in the loop counters")
        return Element(self.buffer, offset, tuple(terms))


def _as_operand(given: Any) -> Operand:
    if isinstance(given, Use | Held | str):
        return given
    return str(given) if isinstance(given, Expr) else f"#{given}"


class TileArray(Frontend):
    """A placed kernel: each op names its tile, and Planish routes the values. docs/cgra.md has an example.

    `template` names the pattern that it can replace. An op given no `time` runs as early as its operands allow.
    """

    def __init__(self, name: str = "kernel", *, ii: int = 1, template: str | None = None) -> None:
        self.name = name
        self.template = template
        self.kernel = PlacedKernel(Dataflow([]), ii, [])
        self.inputs: dict[str, Buffer] = {}
        self.outputs: dict[str, Buffer] = {}

    @property
    def buffers(self) -> dict[str, Buffer]:
        return self.inputs | self.outputs

    @property
    def metadata(self) -> dict[str, Any]:
        mode = "spatial-only" if self.kernel.ii == 1 else "spatial-temporal"
        return {"template": self.template, "strategy": "template", "mode": mode, "ii": self.kernel.ii}

    def build(self, request: Request) -> Graph:
        raise UnsupportedError(f"{self.name} is placed on tiles, so it compiles only with target='cgra'")

    def _declare(self, name: str, type: str, *roles: dict[str, Buffer]) -> Array:
        declared = Declared.parse(type)
        shape: Any = declared.shape
        if name in self.buffers or not all(isinstance(n, int) for n in shape):
            raise InputError(f"the buffer '{name}' needs a new name and fixed sizes")
        buffer = Buffer(name, declared.dtype, shape)
        for role in roles:
            role[name] = buffer
        return Array(buffer)

    def input(self, name: str, type: str) -> Array:
        """Declares a buffer that a call feeds. `type` is such as "i32[8]"."""
        return self._declare(name, type, self.inputs)

    def output(self, name: str, type: str, *, updated: bool = False) -> Array:
        """Declares a buffer that a call returns. It starts as zeros; with `updated`, as a feed."""
        if updated:
            return self._declare(name, type, self.outputs, self.inputs)
        return self._declare(name, type, self.outputs)

    def loop(self, extent: int, *, launch: bool = False) -> Size:
        """The counter of a new innermost loop. Each step of a `launch` loop drains and reloads the array."""
        graph = self.kernel.graph
        if extent < 1 or (launch and graph.launches < len(graph.loops)) or graph.nodes:
            raise InputError("loops need a positive extent; launch loops come first, and all loops before any op")
        graph.loops += (extent,)
        if launch:
            graph.launches += 1
        return axis(f"i{len(graph.loops) - 1}", extent) if extent > 1 else 0

    def hold(self, element: Element) -> Held:
        """An operand that stays in a register of the tile that uses it."""
        strides = dict(element.terms)
        counters = [f"i{d}" for d in range(self.kernel.graph.launches)]
        if not strides.keys() <= set(counters):
            raise InputError(f"a held element of {element.buffer.name} can depend only on launch loops")
        return Held(element.buffer.name, element.offset, tuple(strides.get(counter, 0) for counter in counters))

    def load(self, element: Element, *, tile: Place, time: int | None = None) -> Result:
        """Reads an element, such as x[i], on a tile that reaches memory."""
        return self._access("LOAD_INDEXED", element, [], tile, time)

    def store(self, element: Element, value: Any, *, tile: Place, time: int | None = None, add: bool = False) -> None:
        """Writes an element. With `add`, the tile adds the value to what is there."""
        opcode = "STORE_INDEXED"
        if add:
            opcode = "STORE_FADD" if element.buffer.dtype.is_float else "STORE_ADD"
        self._access(opcode, element, [value], tile, time)

    def op(self, opcode: str, *operands: Any, tile: Place, time: int | None = None, **fields: Any) -> Result:
        """Operands are results, held elements, counters or numbers. `fields` are `type`, `to` and `period`."""
        data = operands[1:] if opcode == "SEL" else operands  # a condition does not tell the type
        dtype = next(filter(None, map(self._type_of, data)), "i64")
        action = Action.from_dict({"opcode": opcode, "type": str(dtype), **fields})
        return self._add(action, operands, tile, time)

    def carry(self, phi: Result, value: Result) -> None:
        """Completes op("PHI_START", initial): from the second iteration on, it gives `value` of the one before."""
        node = self.kernel.graph.nodes[phi.node]
        if node.action.opcode != "PHI_START" or len(node.operands) != 1:
            raise ConfigurationError("carry completes a PHI_START that has only its first operand")
        node.operands.append(Use(value.node, 1))

    def _type_of(self, x: Any) -> DType | None:
        if isinstance(x, Use):
            return self.kernel.graph.nodes[x.node].action.result_type
        return self.buffers[x.buffer].dtype if isinstance(x, Held) else None

    def _access(self, opcode: str, element: Element, value: list[Any], tile: Place, time: int | None) -> Result:
        buffer = element.buffer
        strides = tuple(stride for _, stride in element.terms)
        action = Action(opcode, buffer.dtype, None, buffer.name, element.offset, strides)
        return self._add(action, [*value, *(x for x, _ in element.terms)], tile, time)

    def _add(self, action: Action, given: Sequence[Any], tile: Place, time: int | None) -> Result:
        operands = [_as_operand(each) for each in given]
        x, y = tile
        if time is None:
            time = self._earliest(operands, (x, y))
        self.kernel.graph.nodes.append(Node(action, operands))
        self.kernel.placement.append(((x, y), time))
        return Use(len(self.kernel.placement) - 1)

    def _earliest(self, operands: Sequence[Operand], tile: Place) -> int:
        """The first cycle in which the tile is free, and the operands can have reached it over a mesh."""
        placement = self.kernel.placement
        ii = self.kernel.ii
        ready = 0
        for operand in operands:
            if isinstance(operand, Use):
                (x, y), time = placement[operand.node]
                hops = abs(tile[0] - x) + abs(tile[1] - y)
                ready = max(ready, time + max(hops, 1))
        busy = {time % ii for place, time in placement if place == tile}
        return next((time for time in range(ready, ready + ii) if time % ii not in busy), ready)

    def to_dict(self) -> dict[str, Any]:
        """As a proposer returns it."""
        return {"kernels": [self.kernel.to_dict()]}
