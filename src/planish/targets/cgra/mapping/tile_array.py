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
from planish.ir.types import axis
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
        for factors, coefficient in terms_of(sum(i * stride for i, stride in pairs if not isinstance(i, Use))):
            if len(factors) > 1 or not all(hasattr(factor, "extent") for factor in factors):
                raise InputError(f"an index of {self.buffer.name} must be linear in the loop counters")
            terms += [(str(factor), coefficient) for factor in factors]
            offset += 0 if factors else coefficient
        return Element(self.buffer, offset, tuple(terms))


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
        return self._declare(name, type, self.inputs)

    def output(self, name: str, type: str, *, updated: bool = False) -> Array:
        """It starts as zeros; with `updated`, as a feed."""
        return self._declare(name, type, self.outputs, *[self.inputs] * updated)

    def loop(self, extent: int, *, launch: bool = False) -> Size:
        """The counter of a new innermost loop. Each step of a `launch` loop drains and reloads the array."""
        graph = self.kernel.graph
        if extent < 1 or (launch and graph.launches < len(graph.loops)) or graph.nodes:
            raise InputError("loops need a positive extent; launch loops come first, and all loops before any op")
        graph.loops += (extent,)
        graph.launches += launch
        return axis(f"i{len(graph.loops) - 1}", extent) if extent > 1 else 0

    def hold(self, element: Element) -> Held:
        """An operand that stays in a register of the tile that uses it."""
        strides = dict(element.terms)
        counters = [f"i{d}" for d in range(self.kernel.graph.launches)]
        if not strides.keys() <= set(counters):
            raise InputError(f"a held element of {element.buffer.name} can depend only on launch loops")
        return Held(element.buffer.name, element.offset, tuple(strides.get(counter, 0) for counter in counters))

    def load(self, element: Element, *, tile: Place, time: int | None = None) -> Result:
        return self._access("LOAD_INDEXED", element, [], tile, time)

    def store(self, element: Element, value: Any, *, tile: Place, time: int | None = None, add: bool = False) -> None:
        """With `add`, the tile adds the value to what is there."""
        opcode = ("STORE_FADD" if element.buffer.dtype.is_float else "STORE_ADD") if add else "STORE_INDEXED"
        self._access(opcode, element, [value], tile, time)

    def op(self, opcode: str, *operands: Any, tile: Place, time: int | None = None, **fields: Any) -> Result:
        """Operands are results, held elements, counters or numbers. `fields` are `type`, `to` and `period`."""
        data = operands[opcode == "SEL" :]
        dtype = next((found for x in data if (found := self._type_of(x))), None)
        return self._add(
            Action.from_dict({"opcode": opcode, "type": str(dtype or "i64"), **fields}), operands, tile, time
        )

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
        operands = [x if isinstance(x, Use | Held | str) else str(x) if isinstance(x, Expr) else f"#{x}" for x in given]
        placement = self.kernel.placement
        ii = self.kernel.ii
        (x, y) = tile
        if time is None:
            sources = [placement[use.node] for use in operands if isinstance(use, Use)]
            ready = max((t + max(abs(x - p[0]) + abs(y - p[1]), 1) for p, t in sources), default=0)
            busy = {t % ii for p, t in placement if p == (x, y)}
            time = next((t for t in range(ready, ready + ii) if t % ii not in busy), ready)
        self.kernel.graph.nodes.append(Node(action, operands))
        placement.append(((x, y), time))
        return Use(len(placement) - 1)

    def to_dict(self) -> dict[str, Any]:
        """As a proposer returns it."""
        return {"kernels": [self.kernel.to_dict()]}
