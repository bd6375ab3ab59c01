"""Applies rules until none fires, with constant folding, CSE and DCE. It keeps the origins, so no rule has to."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from planish.base.errors import VerificationError, suggestion
from planish.base.origins import Origins
from planish.ir.graph import Graph, Kind, Node, Op, Value
from planish.operators.primitives.build import building, fold
from planish.operators.primitives.pointwise import FUNCTIONS

_MAX_SWEEPS = 100
_LIGHT = (Kind.POINTWISE, Kind.VIEW)


@dataclass(frozen=True)
class Declined:
    """A rule's pattern is there, but the rule is not applied. The reason reaches the report."""

    reason: str


Outcome = Value | Declined | None


@dataclass(frozen=True)
class Rule:
    apply: Callable[..., Outcome]
    roots: tuple[str, ...]
    commutative: bool = False
    reported: bool = True

    @property
    def title(self) -> str:
        return self.apply.__name__.replace("_", " ")

    @property
    def refusal(self) -> str:
        return f"did not {self.title}"

    @property
    def identity(self) -> str:
        return " ".join((self.apply.__doc__ or "").split())


RULES: list[Rule] = []


def _op_names(base: type[Op]) -> set[str]:
    """The names of the ops that derive from this class."""
    names = set()
    for subclass in base.__subclasses__():
        names.add(subclass.name if isinstance(subclass.name, str) else subclass.__name__.lower())
        names |= _op_names(subclass)
    return names


def rule(*roots: str, commutative: bool = False, reported: bool = True) -> Callable[[Callable[..., Outcome]], Rule]:
    """Registers function(result, *operands) for the ops of these names. Its docstring states the identity.

    The function gives a value of the result's type to take its place, None if the pattern is not there, or `Declined`.
    With `commutative` it is also tried on the operands in reverse. The report lists each use of a `reported` rule.
    """
    known = _op_names(Op) | FUNCTIONS.keys()
    for root in roots:
        if root not in known:
            raise VerificationError(f"a rule's root must name an op, and '{root}' does not{suggestion(root, known)}")

    def register(function: Callable[..., Outcome]) -> Rule:
        RULES.append(Rule(function, roots, commutative, reported))
        return RULES[-1]

    return register


def rewrite(graph: Graph, rules: Iterable[Rule]) -> None:
    """Changes the graph and its regions in place, until no rule applies."""
    table: dict[str, list[Rule]] = defaultdict(list)
    for each in rules:
        for root in each.roots:
            table[root].append(each)
    for region in graph.with_regions():
        for _ in range(_MAX_SWEEPS):
            sweep = _Sweep(region, table)
            with building(region):
                if not sweep.run():
                    break
        else:
            raise VerificationError("the rewrite rules do not reach a fixed point")
        for origins, declining, reason in sweep.refusals:  # only those that still stand
            graph.provenance.decide(origins, declining.refusal, reason)


class _Sweep:
    def __init__(self, graph: Graph, table: dict[str, list[Rule]]) -> None:
        self.graph = graph
        self.table = table
        self.dead: set[Node] = set()
        self.refusals: list[tuple[Origins, Rule, str]] = []

    def run(self) -> bool:
        graph = self.graph
        changed = False
        for node in graph.prune():
            if node not in self.dead and node.op.kind not in (Kind.HOST, Kind.SOURCE):
                graph.origins = node.origins
                changed |= self._visit(node)
        return changed

    def _visit(self, node: Node) -> bool:
        """Whether the node was replaced. The first rule that applies wins."""
        if self._share_or_fold(node):
            return True
        rules = self.table.get(node.op.name)
        return bool(rules and any(self._try(each, node) for each in rules))

    def _share_or_fold(self, node: Node) -> bool:
        provenance = self.graph.provenance
        twin = self.graph.table.setdefault(node.key, node)
        if twin is not node:
            provenance.merged.update(dict.fromkeys(node.origins - twin.origins, twin.origins))
            self.dead.update(self.graph.replace(node.output, twin.output))
        elif (folded := fold(node.op, node.inputs, node.output.type)) is not None:
            provenance.folded.update(node.origins)
            self.dead.update(self.graph.replace(node.output, folded))
        return node in self.dead

    def _try(self, rule: Rule, node: Node) -> bool:
        graph = self.graph
        orders = [node.inputs, node.inputs[::-1]] if rule.commutative else [node.inputs]
        for operands in orders:
            created = graph.created = []
            outcome = rule.apply(node.output, *operands)
            graph.created = None
            if isinstance(outcome, Value) and outcome is not node.output and outcome.type == node.output.type:
                self._replace(rule, node, outcome, created)
                return True
            graph.discard(created)
            if isinstance(outcome, Declined):
                self.refusals.append((node.origins, rule, outcome.reason))
        return False

    def _replace(self, rule: Rule, node: Node, new: Value, created: list[Node]) -> None:
        provenance = self.graph.provenance
        dead = self.graph.replace(node.output, new)
        self.dead.update(dead)
        heirs = [heir for heir in created if heir.op.kind is not Kind.SOURCE]
        provenance.folded.update(*(old.origins for old in dead if old.op.kind is Kind.SOURCE))
        origins = provenance.union(old.origins for old in [node, *dead] if old.op.kind is not Kind.SOURCE)
        # Beside an heir that does the heavy work, a light one stands only for the light operations.
        light = provenance.union(old.origins for old in [node, *dead] if old.op.kind in _LIGHT)
        has_heavy = any(heir.op.kind not in _LIGHT for heir in heirs)
        for heir in heirs:
            heir.origins = light if light and has_heavy and heir.op.kind in _LIGHT else origins
        if not heirs:
            provenance.views.update(origins)
        if rule.reported:
            provenance.decide(origins, rule.title, rule.identity)
