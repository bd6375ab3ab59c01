"""Chooses an op for each part of a predicated loop. Constants become immediates, and address sums join the access."""

from __future__ import annotations

from planish.base.dtypes import BOOL, I64
from planish.ir import scalars
from planish.ir.imperative.nests import linear
from planish.ir.scalars import Literal, Scalar
from planish.operators.primitives.expressions import TRUE
from planish.targets.cgra.hardware.architecture import Architecture
from planish.targets.cgra.hardware.opcodes import Action, opcode_of
from planish.targets.cgra.hardware.operands import immediate
from planish.targets.cgra.lowering.dataflow import Dataflow, Node, Operand, Use
from planish.targets.cgra.lowering.dependences import memory_orders
from planish.targets.cgra.lowering.predication import Access, FlatLoop

_ROUTED_INDICES = 2


def select_ops(flat: FlatLoop, architecture: Architecture) -> Dataflow:
    return _Selector(flat, architecture).graph()


class _Selector:
    def __init__(self, flat: FlatLoop, architecture: Architecture) -> None:
        self.flat = flat
        self.architecture = architecture
        self.nodes: list[Node] = []
        self.operands: dict[Scalar, Operand] = {counter: f"i{d}" for d, counter in enumerate(list(flat.counters)[:-1])}
        self.loads = {access.value: access for access in flat.accesses if not access.is_store}
        self.written = {access.buffer for access in flat.accesses if access.is_store}
        self.is_indexed = bool(architecture.able(["mem_indexed"])) or not architecture.able(["mem"])
        self.shared: dict[tuple[object, ...], Use] = {}
        self.placed: dict[Access, int] = {}
        self.open_phis: list[tuple[Use, Scalar]] = []

    def graph(self) -> Dataflow:
        """Only what a store needs is built."""
        accesses = self.flat.accesses
        stores = {n: self.access(access).node for n, access in enumerate(accesses) if access.is_store}
        if self.flat.done is not None:
            self.add(Action("RETURN_VOID", BOOL), self.operand(self.flat.done))
        while self.open_phis:
            phi, variable = self.open_phis.pop()
            value = self.operand(self.flat.final[variable])
            if isinstance(value, str) and not value.startswith("#"):  # a counter must be read in its own iteration
                value = self.add(Action("ADD"), value, "#0")
            self.nodes[phi.node].operands.append(Use(value.node, 1) if isinstance(value, Use) else value)
        used = [
            (stores[n] if a.is_store else self.placed[a], a)
            for n, a in enumerate(accesses)
            if n in stores or a in self.placed
        ]
        orders = tuple(memory_orders(used, self.flat.counters if self.flat.done is None else None))
        return Dataflow(self.nodes, tuple(self.flat.counters.values()), 0, orders)

    def add(self, action: Action, *operands: Operand, is_pure: bool = True) -> Use:
        if not is_pure or (action, *operands) not in self.shared:
            self.nodes.append(Node(action, list(operands)))
            self.shared[action, *operands] = Use(len(self.nodes) - 1)
        return self.shared[action, *operands]

    def operand(self, root: Scalar) -> Operand:
        for part in () if root in self.operands else scalars.walk(root):
            if part not in self.operands:
                self.operands[part] = self.select(part)
        return self.operands[root]

    def select(self, part: Scalar) -> Operand:
        if isinstance(part, Literal):
            return immediate(part.value, part.dtype)
        if part in self.loads:
            found = self.access(self.loads[part])
            self.placed[self.loads[part]] = found.node
            return found
        if part in self.flat.counters:
            return self.counter(self.flat.counters[part])
        if phi := self.flat.phis.get(part):
            found = self.add(
                Action("PHI_START", part.dtype, period=phi.period), self.operand(phi.initial), is_pure=False
            )
            self.open_phis.append((found, phi.variable))
            return found
        assert isinstance(part, scalars.Apply)
        dtype = part.args[-1].dtype
        to = part.dtype if part.function in ("cast", "bitcast") else None
        return self.add(Action(opcode_of(part.function, dtype), dtype, to), *(self.operands[x] for x in part.args))

    def counter(self, extent: int) -> Use:
        if self.architecture.able(["counter"]):
            return self.add(Action("COUNTER", period=extent))
        phi = self.add(Action("PHI_START", period=extent), "#0", is_pure=False)
        self.nodes[phi.node].operands.append(Use(self.add(Action("ADD"), phi, "#1").node, 1))
        return phi

    def access(self, access: Access) -> Use:
        terms, offset = linear(access.offset)
        routed = [term for term in terms if not isinstance(self.operands.get(term), str)]
        if (
            not self.is_indexed
            or len(routed) > _ROUTED_INDICES
            or not (terms or access.is_store or access.predicate is TRUE)
        ):
            terms = {access.offset: 1}
            offset = 0
        dtype = access.buffer.dtype
        operands = [self.operand(x) for x in (*[access.value] * access.is_store, *terms)]
        if access.predicate is not TRUE:
            grant = Action("GRANT_PREDICATE", dtype if access.is_store else I64)
            operands[0] = self.add(grant, operands[0], self.operand(access.predicate))
        opcode = ("STORE" if access.is_store else "LOAD") + "_INDEXED" * self.is_indexed
        action = Action(opcode, dtype, None, access.buffer.name, offset, tuple(terms.values()))
        return self.add(action, *operands, is_pure=access.buffer not in self.written)
