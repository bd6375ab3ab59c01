"""The graph IR: typed SSA values, and nodes that apply ops to them.

A graph has no stored order. `Graph.nodes()` lists what its outputs and requirements need, so dead code is simply
never reached.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, ClassVar, Self, TypeVar

from planish.base.dtypes import Array, DType
from planish.base.origins import NO_ORIGINS, Origins, Provenance
from planish.base.walks import operands_first
from planish.ir.loops import Core
from planish.ir.requirements import Requirement
from planish.ir.scalars import Scalar
from planish.ir.types import Axis, Index, Shape, TensorType
from planish.symbolic import Expr, Size, Symbol, symbols_of


class Kind(enum.Enum):
    """How an op is lowered."""

    SOURCE = "source"  # constants, sizes and iotas
    VIEW = "view"
    POINTWISE = "pointwise"
    REDUCTION = "reduction"
    CONTRACTION = "contraction"
    SEQUENTIAL = "sequential"  # scan, sort and scatter
    COMPOSITE = "composite"
    HOST = "host"  # control flow, and sizes read from data


@dataclass(frozen=True)
class Op:
    """An op with its attributes. A subclass states its type rule, its NumPy meaning and its lowering together."""

    kind: ClassVar[Kind]

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def cost(self) -> int:
        """Vector instructions for one element, roughly."""
        return 0

    @property
    def is_exact(self) -> bool:
        """Whether a 16-bit float holds the result as it is meant, given operands that 16 bits hold."""
        return self.kind in (Kind.SOURCE, Kind.VIEW)

    @property
    def looks_up(self) -> bool:
        """Whether the data decides which element of an operand is read."""
        return False

    @property
    def contents(self) -> Array | None:
        """The result of an op that is a constant."""
        return None

    def in_f32(self) -> Op:
        """The op with f32 for any 16-bit float that it names as the type of its result."""
        return self

    def infer(self, *operands: Any, **_: Any) -> Any:
        """The type of the result, given those of the operands. A host op gives a list of types."""
        raise NotImplementedError

    def evaluate(self, *operands: Any, **_: Any) -> Array:
        """The result, once every size among the attributes is a number."""
        raise NotImplementedError

    def evaluate_sizes(self, *operands: Array) -> Array | None:
        """The result on object arrays of sizes, where the size algebra can express it."""
        return None

    def element(self, node: Node, index: Index) -> Scalar:
        """One element of the result, in terms of loads from `node.inputs` and the result of `core`."""
        raise NotImplementedError

    def core(self, node: Node, index: Index) -> Core | None:
        """For an op that looks at many elements to make one: how."""
        return None

    def expand(self, *operands: Any, **_: Any) -> Value:
        """Builds a composite from simpler ops."""
        raise NotImplementedError

    def reads_per_element(self, node: Node, operand: Value) -> tuple[Size, Size]:
        """How often the whole result reads each element of an operand, as a fraction."""
        return node.output.size, operand.size

    @property
    def regions(self) -> tuple[Graph, ...]:
        return ()

    @property
    def binds(self) -> tuple[Symbol, ...]:
        """The symbols that get their values when this op runs."""
        return ()

    def attributes(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}

    def map_sizes(self, function: Callable[[Expr], Size]) -> Self:
        def visit(item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(map(visit, item))
            return function(item) if isinstance(item, Expr) else item

        return dataclasses.replace(self, **{name: visit(item) for name, item in self.attributes().items()})

    def symbols(self) -> set[Symbol]:
        """The symbols that must have values before this op runs."""
        found: set[Symbol] = set()
        pending = list(vars(self).values())
        while pending:
            item = pending.pop()
            if isinstance(item, Expr):
                found |= item.symbols
            elif isinstance(item, tuple):
                pending += item
        return {symbol for symbol in found if not isinstance(symbol, Axis)}


OpType = TypeVar("OpType", bound=Op)


class Value:
    """A tensor in a graph: an input, or a result of `node`. Arithmetic on values adds nodes to the current graph."""

    __slots__ = ("graph", "name", "node", "returned_at", "type", "users")
    __array_ufunc__ = None  # NumPy scalars defer to the operators below
    arithmetic: ClassVar[Callable[..., Value]]  # set by `operators`, which builds on this module

    def __init__(self, graph: Graph, type: TensorType, node: Node | None = None, name: str = "") -> None:
        self.graph = graph
        self.type = type
        self.node = node
        self.name = name
        self.users: dict[Node, None] = {}
        self.returned_at: tuple[int, ...] = ()  # its positions among the graph's outputs

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}"

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Size:
        return self.type.size

    @property
    def constant(self) -> Array | None:
        """Its contents, if they are known while compiling."""
        return self.node.op.contents if self.node else None

    @property
    def is_output(self) -> bool:
        return bool(self.returned_at)

    @property
    def use_count(self) -> int:
        """The nodes that read this value, and one more if the graph returns it."""
        return len(self.users) + self.is_output

    def op(self, kind: type[OpType]) -> OpType | None:
        """The op that made this value, if it is of that class."""
        return self.node.op if self.node and isinstance(self.node.op, kind) else None

    def operands(self, name: str) -> list[Value]:
        """The inputs of the node that made this value if its op has that name, else none."""
        return self.node.inputs if self.node and self.node.op.name == name else []

    @property
    def source(self) -> Value:
        """The first input of the node that made this value."""
        assert self.node is not None
        return self.node.inputs[0]

    def load(self, index: Iterable[Size]) -> ValueLoad:
        """One of its elements, for the expression that an op is lowered to."""
        return ValueLoad.make(self, tuple(index))

    def __add__(self, other: Any) -> Value:
        return Value.arithmetic("add", self, other)

    def __radd__(self, other: Any) -> Value:
        return Value.arithmetic("add", other, self)

    def __sub__(self, other: Any) -> Value:
        return Value.arithmetic("sub", self, other)

    def __rsub__(self, other: Any) -> Value:
        return Value.arithmetic("sub", other, self)

    def __mul__(self, other: Any) -> Value:
        return Value.arithmetic("mul", self, other)

    def __rmul__(self, other: Any) -> Value:
        return Value.arithmetic("mul", other, self)

    def __truediv__(self, other: Any) -> Value:
        return Value.arithmetic("div", self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return Value.arithmetic("div", other, self)

    def __neg__(self) -> Value:
        return Value.arithmetic("neg", self)

    def __and__(self, other: Any) -> Value:
        return Value.arithmetic("and", self, other)

    def __or__(self, other: Any) -> Value:
        return Value.arithmetic("or", self, other)

    def __xor__(self, other: Any) -> Value:
        return Value.arithmetic("xor", self, other)

    def __invert__(self) -> Value:
        return Value.arithmetic("not", self)

    def __lt__(self, other: Any) -> Value:
        return Value.arithmetic("lt", self, other)

    def __le__(self, other: Any) -> Value:
        return Value.arithmetic("le", self, other)

    def __gt__(self, other: Any) -> Value:
        return Value.arithmetic("lt", other, self)

    def __ge__(self, other: Any) -> Value:
        return Value.arithmetic("le", other, self)


class ValueLoad(Scalar):
    """The element of `value` at the index `sizes`. Fusion puts its expression in its place, or a load of a tensor."""

    __slots__ = ("value",)
    value: Value

    @classmethod
    def make(cls, value: Value, index: tuple[Size, ...]) -> Self:
        found = cls._intern(value.dtype, sizes=index, own_field=value, label=value.name)
        found.value = value
        return found

    def _remake(self, args: tuple[Scalar, ...], sizes: tuple[Size, ...]) -> Scalar:
        return self.make(self.value, sizes)

    def text(self, args: list[str]) -> str:
        return f"{self.value.name}[{', '.join(map(str, self.sizes))}]"


class Node:
    """One use of an op. `origins` are the source operations that it stands for."""

    __slots__ = ("_symbols", "inputs", "op", "origins", "outputs")

    def __init__(
        self, graph: Graph, op: Op, inputs: Sequence[Value], types: Iterable[TensorType], origins: Origins
    ) -> None:
        self.op = op
        self.inputs = list(inputs)
        self.origins = origins
        self._symbols: tuple[Op, frozenset[Symbol]] | None = None
        self.outputs = [Value(graph, each, self) for each in types]
        for value in inputs:
            value.users[self] = None
        graph.op_classes.add(type(op))

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def key(self) -> tuple[Any, ...]:
        """Nodes with equal keys compute the same."""
        return self.op, *self.inputs

    def symbols(self) -> frozenset[Symbol]:
        """Those that must have values before this node runs. Every walk of the graph asks."""
        # A pass may put another op in a node's place, or rewrite the regions of a host op. Shapes never change.
        if self._symbols is None or self._symbols[0] is not self.op or self.op.kind is Kind.HOST:
            found = symbols_of(*[size for value in self.outputs for size in value.shape]) | self.op.symbols()
            self._symbols = self.op, found.difference(self.op.binds)
        return self._symbols[1]


SEED = Symbol("seed", None)
"""Bound by each call; every random draw starts from it."""


class Graph:
    """A function of tensors. A region is a graph with a `parent`, whose symbols it may use."""

    def __init__(self, provenance: Provenance | None = None, parent: Graph | None = None) -> None:
        self.parent = parent
        self.provenance: Provenance = parent.provenance if parent else provenance or Provenance()
        self.serials: Iterator[int] = parent.serials if parent else count()
        self.general_broadcasts: frozenset[int] = parent.general_broadcasts if parent else frozenset()
        """Operations at which a symbolic size was seen to be 1 and to be broadcast."""
        self.may_differ: Callable[[Sequence[Size]], bool] | None = parent.may_differ if parent else None
        """Asked about sizes that meet in a broadcast. If it says so, their operation joins `general_broadcasts`."""
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.output_names: list[str] = []
        self.output_origins: list[Origins] = []
        self.requirements: dict[Requirement, None] = {}
        self.lower_bounds: dict[Size, int] = {}
        """What the requirements establish, by polynomial without its constant term."""
        self.settled_by: dict[Symbol, Symbol] = {}
        """Sizes that were assumed to equal one that comes from data. No check may trust that before it is read."""
        self.binders: dict[Symbol, Node] = {}
        self.iteration: Symbol | None = None
        """In the body of a loop, its counter."""
        self.captures: dict[Value, Value] = {}
        """While a region is built: values of the parent, and the inputs that stand for them."""
        self.table: dict[Any, Node] = {}
        self.origins: Origins = NO_ORIGINS
        """Given to the nodes that are built now."""
        self.op_classes: set[type[Op]] = parent.op_classes if parent else set()
        """Of every node that was ever made, in any region. No walk need look for another."""
        self.created: list[Node] | None = None

    def add_input(self, name: str, type: TensorType) -> Value:
        self.inputs.append(Value(self, type, name=name))
        return self.inputs[-1]

    def add_output(self, name: str, value: Value, origins: Origins = NO_ORIGINS) -> None:
        """`origins` is what asked for the value, should it have to be copied."""
        self.output_origins.append(origins or (value.node.origins if value.node else self.origins))
        value.returned_at += (len(self.outputs),)
        self.outputs.append(value)
        self.output_names.append(name)

    def set_output(self, position: int, value: Value) -> None:
        old = self.outputs[position]
        old.returned_at = tuple(at for at in old.returned_at if at != position)
        value.returned_at += (position,)
        self.outputs[position] = value

    def binders_of(self, symbols: Iterable[Symbol]) -> list[Node]:
        bound = self.binders.keys() & symbols
        return [self.binders[s] for s in sorted(bound, key=lambda s: s.rank)] if bound else []

    def predecessors(self, node: Node) -> list[Node]:
        return self._predecessors({}, node)

    def _predecessors(self, binders: dict[frozenset[Symbol], list[Node]], node: Node) -> list[Node]:
        """`binders` remembers those of each set of symbols, for one walk."""
        found = [value.node for value in node.inputs if value.node]
        if self.binders:
            symbols = node.symbols()
            if symbols not in binders:
                binders[symbols] = self.binders_of(symbols)
            found += binders[symbols]
        return found

    def nodes(self) -> list[Node]:
        """The live nodes, each after those that it needs."""
        # Requirements come first and in their order, so that each is checked before any node that relies on it.
        roots = [binder for check in self.requirements for binder in self.binders_of(check.symbols)]
        roots += [value.node for value in self.outputs if value.node]
        return operands_first(roots, partial(self._predecessors, {}))

    def prune(self) -> list[Node]:
        """Forgets dead nodes, so that use counts are exact, and returns the live ones in order."""
        live = self.nodes()
        for value in self.inputs + [value for node in live for value in node.outputs]:
            value.users = {}
        # A node and its value hold each other, so folded weights would wait for Python's collector.
        for node in set(self.table.values()).difference(live):
            if node.op.kind is Kind.SOURCE and not node.op.binds:
                node.outputs = []
        self.table = {}
        for node in live:
            self.table.setdefault(node.key, node)
            for value in node.inputs:
                value.users[node] = None
        self.binders = {symbol: node for node in live for symbol in node.op.binds}
        return live

    def replace(self, old: Value, new: Value) -> list[Node]:
        """Sends every reader of `old` to `new`, and returns the nodes that this leaves dead."""
        for user in list(old.users):
            self._forget(user)
            user.inputs = [new if value is old else value for value in user.inputs]
            new.users[user] = None
        old.users = {}
        for position in old.returned_at:
            self.outputs[position] = new
        moved = old.returned_at
        old.returned_at = ()
        new.returned_at += moved
        new.name = new.name or old.name
        return self.discard([old.node] if old.node else [])

    def discard(self, candidates: Iterable[Node]) -> list[Node]:
        """Detaches those of the nodes that nothing reads, and what only they read."""
        dead: dict[Node, None] = {}
        pending = list(candidates)
        while pending:
            node = pending.pop()
            if node in dead or node.op.binds or any(value.use_count for value in node.outputs):
                continue
            dead[node] = None
            self._forget(node)
            for value in node.inputs:
                value.users.pop(node, None)
                if value.node:
                    pending.append(value.node)
        return list(dead)

    def _forget(self, node: Node) -> None:
        if self.table.get(node.key) is node:
            del self.table[node.key]

    def free_symbols(self) -> set[Symbol]:
        """The symbols that this graph uses and none of its nodes binds."""
        nodes = self.nodes()
        found = set().union(*(node.symbols() for node in nodes), *(check.symbols for check in self.requirements))
        return found.difference(*(node.op.binds for node in nodes))

    def with_regions(self) -> list[Graph]:
        """This graph and every region inside it."""
        graphs = [self]
        if any(each.regions is not Op.regions for each in self.op_classes):
            for graph in graphs:
                graphs += [region for node in graph.nodes() for region in node.op.regions]
        return graphs

    def may_hold(self, *kinds: type[Op]) -> bool:
        """False only if no node in any region has an op of these classes. It spares a pass its walk."""
        return any(issubclass(each, kinds) for each in self.op_classes)
