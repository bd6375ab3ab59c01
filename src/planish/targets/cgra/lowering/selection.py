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
    """The dataflow graph of one iteration, in ops that the array has units for."""
    return _Selector(flat, architecture).graph()


class _Selector:
    def __init__(self, flat: FlatLoop, architecture: Architecture) -> None:
        self.flat = flat
        self.architecture = architecture
        self.nodes: list[Node] = []
        controlled = list(flat.counters) if flat.is_controlled else list(flat.counters)[:-1]
        self.operands: dict[Scalar, Operand] = {counter: f"i{d}" for d, counter in enumerate(controlled)}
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
        for result in self.flat.results:
            self.operand(result)
        while self.open_phis:
            phi, variable = self.open_phis.pop()
            value = self.operand(self.flat.final[variable])
            if isinstance(value, str) and not value.startswith("#"):  # a counter must be read in its own iteration
                value = self.add(Action("ADD"), value, "#0")
            self.nodes[phi.node].operands.append(Use(value.node, 1) if isinstance(value, Use) else value)
        used = []
        for n, access in enumerate(accesses):
            node = stores[n] if access.is_store else self.placed.get(access)
            if node is not None:
                used.append((node, access))
        flat = self.flat
        orders = tuple(memory_orders(used, flat))
        return Dataflow(self.nodes, tuple(flat.counters.values()), flat.launches, orders, limits=flat.limits)

    def add(self, action: Action, *operands: Operand, is_pure: bool = True) -> Use:
        """Adds a node, or reuses an equal one if it `is_pure`."""
        key = action, *operands
        if not is_pure or key not in self.shared:
            self.shared[key] = Use(len(self.nodes))
            self.nodes.append(Node(action, list(operands)))
        return self.shared[key]

    def operand(self, root: Scalar) -> Operand:
        if root in self.operands:
            return self.operands[root]
        for part in scalars.walk(root):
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
        lacks_operand = not terms and not access.is_store and access.predicate is not TRUE  # for a grant to withhold
        if not self.is_indexed or len(routed) > _ROUTED_INDICES or lacks_operand:
            terms = {access.offset: 1}
            offset = 0
        dtype = access.buffer.dtype
        operands = [self.operand(access.value)] if access.is_store else []
        operands += [self.operand(term) for term in terms]
        if access.predicate is not TRUE:
            # To withhold an index, and not the value, keeps the grant out of a sum's recurrence.
            at = 1 if access.is_store and terms and self.flat.is_controlled else 0
            grant = Action("GRANT_PREDICATE", dtype if access.is_store and at == 0 else I64)
            operands[at] = self.add(grant, operands[at], self.operand(access.predicate))
        opcode = "STORE" if access.is_store else "LOAD"
        if self.is_indexed:
            opcode += "_INDEXED"
        action = Action(opcode, dtype, None, access.buffer.name, offset, tuple(terms.values()))
        return self.add(action, *operands, is_pure=access.buffer not in self.written)
