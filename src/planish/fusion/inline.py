"""The first fusion: decides for each value whether its readers compute it in place, or a stage stores it.

Nodes are visited from the outputs back, so every read of a value is known when its turn comes.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from planish.base.origins import Origins
from planish.fusion.epilogues import Epilogue, find_epilogues
from planish.fusion.partition import Partition
from planish.ir import scalars
from planish.ir.graph import Graph, Kind, Node, Value, ValueLoad
from planish.ir.loops import Attention, Core, Stage
from planish.ir.scalars import Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Index, axes_in, loop_index
from planish.operators.primitives.sources import Constant
from planish.symbolic import Size, Symbol, evaluate, hint, remembering, terms_of

MAX_DEPTH = 48  # of one expression; bounds both the recursion and the size of a kernel
MAX_READS = 24  # distinct reads of one inlined value
RECOMPUTED = 1.2  # evaluations per element above which a value counts as computed more than once
CHEAP = 8  # vector instructions that cost about as much as a store and a load that miss L1
MASK_COST = 32  # the most that a mask may take to be computed afresh for every head


@dataclass(eq=False)
class _Draft:
    """A stage whose expressions still load graph values."""

    value: Value
    index: Index
    part: int | None
    work: list[Origins] = field(default_factory=list)
    views: list[Origins] = field(default_factory=list)
    is_attention: bool = False


@dataclass(frozen=True)
class _Read:
    evaluations: float  # per element of the value
    depth: int


@remembering(1 << 12)
def _estimate(size: Size) -> int:
    """No symbol counts as 1, or broadcasting along it would seem free."""
    return max(1, evaluate(size, lambda atom: max(atom.hint, 2) if isinstance(atom, Symbol) else 0))


class Inliner:
    """Turns the live `nodes` of a graph, given in order, into stages."""

    def __init__(self, graph: Graph, nodes: list[Node], parts: Partition, overwriters: dict[Node, list[Value]]) -> None:
        self.graph = graph
        self.nodes = nodes
        self.parts = parts
        self.stored = {*graph.outputs, *(x for node in nodes if node.op.kind is Kind.HOST for x in node.inputs)}
        self.stored.update(x for node, operands in overwriters.items() for x in (*operands, *node.outputs))
        self.position = {node: number for number, node in enumerate(nodes)}
        self.overwritten_at = {x: self.position[node] for node, operands in overwriters.items() for x in operands}
        self.epilogues = find_epilogues(nodes, self.stored, parts)
        self.cheap = _chains(nodes, self.epilogues, CHEAP)
        chains = _chains(nodes, self.epilogues, MASK_COST)
        self.generated = {value for value, root in chains.items() if root is None and _degree(value.size) > 1}
        """Large values that are made from no tensor of their size, as a causal mask is."""
        self.reads: dict[Value, dict[tuple[_Draft, ValueLoad], _Read]] = defaultdict(dict)
        self.inlined: dict[Scalar, Scalar] = {}
        self.resolved: dict[Scalar, Scalar] = {}
        self.tensors: dict[Value, Tensor] = {}

    def tensor(self, value: Value) -> Tensor:
        """The one tensor in which a value is stored."""
        if value not in self.tensors:
            self.tensors[value] = Tensor(value.name or f"t{next(self.graph.serials)}", value.type, None, value.constant)
        return self.tensors[value]

    def stages(self) -> dict[Node, Stage]:
        """A stage for each node whose result is stored."""
        drafts: dict[Node, tuple[_Draft, Index, Scalar, Core | None]] = {}
        for node in reversed(self.nodes):
            if node.op.kind is Kind.HOST or (isinstance(node.op, Constant) and not node.op.is_uniform):
                continue
            if epilogue := self.epilogues.get(node):
                if node.output is epilogue.exit:
                    drafts[node] = self._draft_core(epilogue)
            elif isinstance(node.op, Constant) or self._should_inline(node):
                self._inline(node)
            else:
                index = loop_index("i", node.output.shape)
                draft = _Draft(node.output, index, self.parts.part(node.origins))
                drafts[node] = draft, index, self._element(draft, node, index, _Read(1, 0)), None
        return {node: self._finish(*drafts[node]) for node in reversed(drafts)}

    def _should_inline(self, node: Node) -> bool:
        value = node.output
        reads = self.reads[node.output]
        if value in self.stored:
            return False
        if node.op.kind is Kind.SOURCE:
            return True
        if len({load for _, load in reads}) > MAX_READS or any(read.depth >= MAX_DEPTH for read in reads.values()):
            return self._refuse(node, "the fused expression would grow too large")
        if self._would_read_too_late(node):
            return self._refuse(node, "its operand is overwritten before its readers run")
        if node.op.kind is Kind.VIEW:
            return True
        if self.parts.parts is not None:
            return all(draft.part == self.parts.part(node.origins) for draft, _ in reads)
        if value in self.generated and all(draft.is_attention for draft, _ in reads):
            return True  # a stored mask would make attention's memory quadratic again
        reads_no_tensor = all(x.node and x.node.op.kind is Kind.SOURCE for x in node.inputs)
        if value.size == 1 and node.op.cost <= CHEAP and reads_no_tensor:
            return True  # such as the count of a mean, which is not worth a launch
        evaluations = sum(read.evaluations for read in reads.values())
        repeats = max((read.evaluations for read in reads.values()), default=0)
        if evaluations <= RECOMPUTED or (value in self.cheap and repeats <= RECOMPUTED):
            return True
        return self._refuse(node, f"its readers would compute each element {evaluations:.3g} times")

    def _would_read_too_late(self, node: Node) -> bool:
        ends = [self.overwritten_at[x] for x in node.inputs if x in self.overwritten_at]
        readers = (self.position[draft.value.node] for draft, _ in self.reads[node.output] if draft.value.node)
        return bool(ends) and self.position[node] < min(ends) < max(readers, default=-1)

    def _refuse(self, node: Node, reason: str) -> bool:
        self.graph.provenance.decide(node.origins, "stored, not inlined", reason)
        return False

    def _inline(self, node: Node) -> None:
        for (draft, load), read in self.reads.pop(node.output, {}).items():
            self.inlined[load] = self._element(draft, node, load.sizes, read)

    def _element(self, draft: _Draft, node: Node, index: Index, read: _Read) -> Scalar:
        element = self.inlined.get(node.output.load(index)) or node.op.element(node, index)
        if node.op.kind is Kind.VIEW:
            draft.views.append(node.origins)
        elif node.op.kind is not Kind.SOURCE or node.output is draft.value:
            draft.work.append(node.origins)
        else:
            self.graph.provenance.folded.update(node.origins)
        self._note_reads(draft, node, [element], read)
        return element

    def _note_reads(self, draft: _Draft, node: Node, expressions: list[Scalar], read: _Read) -> None:
        for load in scalars.walk(*expressions):
            if isinstance(load, ValueLoad) and load.value in node.inputs:
                times, elements = node.op.reads_per_element(node, load.value)
                share = 1 if times == elements else _estimate(times) / _estimate(elements)
                earlier = self.reads[load.value].get((draft, load), _Read(0, 0))
                evaluations = max(earlier.evaluations, read.evaluations * share)
                depth = max(earlier.depth, read.depth + 1)
                self.reads[load.value][draft, load] = _Read(evaluations, depth)

    def _draft_core(self, epilogue: Epilogue) -> tuple[_Draft, Index, Scalar, Core | None]:
        first = epilogue.members[0]
        index = epilogue.places[first.output]
        draft = _Draft(epilogue.exit, epilogue.places[epilogue.exit], self.parts.part(first.origins))
        core = first.op.core(first, index)
        draft.is_attention = isinstance(core, Attention)
        assert core is not None
        self._note_reads(draft, first, list(core.operands().values()), _Read(1, 0))
        elements: dict[Value, Scalar] = {}

        def inline_member(old: Scalar, new: Scalar) -> Scalar:
            return elements.get(old.value, new) if isinstance(old, ValueLoad) else new

        for node in epilogue.members:
            element = self._element(draft, node, epilogue.places[node.output], _Read(1, 0))
            elements[node.output] = scalars.transform(element, inline_member)
        return draft, index, elements[epilogue.exit], core

    def _finish(self, draft: _Draft, index: Index, body: Scalar, core: Core | None) -> Stage:
        provenance = self.graph.provenance
        provenance.views.update(*draft.views)
        origins = provenance.union(draft.work or draft.views)
        return Stage(self.tensor(draft.value), axes_in(index), draft.index, body, core, origins).map(self._resolve)

    def _resolve(self, expression: Scalar) -> Scalar:
        """Replaces each load of a graph value by its expression if it was inlined, else by a load of its tensor."""

        def replace(old: Scalar, new: Scalar) -> Scalar:
            if not isinstance(old, ValueLoad):
                return new
            if old not in self.inlined:
                return scalars.load(self.tensor(old.value), new.sizes)
            if old not in self.resolved:
                self.resolved[old] = self._resolve(self.inlined[old])
            return self.resolved[old]

        return scalars.transform(expression, replace)


def _degree(size: Size) -> int:
    """How many factors of a size may grow large."""
    return max((sum(hint(atom) > 1 for atom in monomial) for monomial, _ in terms_of(size)), default=0)


def _chains(nodes: list[Node], epilogues: dict[Node, Epilogue], most: int) -> dict[Value, Value | None]:
    """Values that are at `most` so many instructions away from one tensor of their size, or from none, with that."""
    chains: dict[Value, tuple[Value | None, int]] = {}
    for node in nodes:
        if node.op.kind in (Kind.POINTWISE, Kind.VIEW) and node not in epilogues:
            size = _estimate(node.output.size)
            large = [chains.get(x, (x, 0)) for x in dict.fromkeys(node.inputs) if 2 * _estimate(x.size) >= size > 1]
            roots = {root for root, _ in large if root is not None}
            cost = node.op.cost + sum(cost for _, cost in large)
            if len(roots) <= 1 and cost <= most:
                chains[node.output] = next(iter(roots), None), cost
    return {value: root for value, (root, _) in chains.items()}
