"""Two ways to see inside a model: before fusion, which changes its kernels, and after it, which does not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from planish.base.dtypes import DType
from planish.base.origins import Operation
from planish.frontends.request import Frontend, Request
from planish.ir import loops, scalars
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Kind, Node, Value
from planish.ir.loops import Block, Group, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import axes_in, loop_index
from planish.operators.primitives.contractions import Contract, Conv
from planish.operators.primitives.quantisation import Quantise
from planish.operators.primitives.scaled import ScaledProduct
from planish.runtime.signature import Signature


class Rounding(Enum):
    """The kinds of operation that may round values to about 8 bits."""

    QUANTISER = auto()
    PERMITTED_PRODUCT = auto()
    """The model permits it to round its inputs."""
    PRODUCT = auto()
    """Only an option makes it round them."""


@dataclass(frozen=True)
class Tap:
    """A result of a source operation."""

    number: int
    """Above those of the taps that it needs."""
    source_name: str
    operation: Operation
    dtype: DType
    needs: frozenset[str]
    """The nearest taps that it is computed from."""
    rounding: Rounding | None

    @property
    def name(self) -> str:
        """Unique in the graph, and kept through rewriting and fusion."""
        return f"tap#{self.number}"


def name_results(graph: Graph) -> dict[str, tuple[Tap, Value]]:
    """Renames the values that pass from one source operation to another, and lists them in order."""
    found: dict[str, tuple[Tap, Value]] = {}
    behind: dict[Node, frozenset[str]] = {}
    members: dict[object, list[Node]] = {}
    for node in graph.prune():
        members.setdefault(node.origins, []).append(node)
        needs = frozenset[str]().union(*(behind[before] for before in graph.predecessors(node)))
        own = []
        results = node.outputs if node.origins and node.op.kind is not Kind.SOURCE else ()
        for value in results:
            if value.is_output or any(user.origins != node.origins for user in value.users):
                operation = graph.provenance.operations[max(node.origins)]
                tap = Tap(len(found), value.name, operation, value.dtype, needs, _rounding_of(members[node.origins]))
                value.name = tap.name
                found[tap.name] = (tap, value)
                own.append(tap.name)
        behind[node] = frozenset(own) or needs
    return dict(sorted(found.items(), key=lambda item: item[1][0].operation.id))


def _rounding_of(nodes: Sequence[Node]) -> Rounding | None:
    """For the nodes of one source operation."""
    ops = [node.op for node in nodes]
    rounds = any(op.name == "round" for op in ops)
    makes_codes = any(x.dtype.is_integer and x.dtype.bits <= 16 for node in nodes for x in node.outputs)
    if (rounds and makes_codes) or any(isinstance(op, Quantise) for op in ops):
        return Rounding.QUANTISER
    if any(isinstance(op, ScaledProduct) and op.may_round_inputs for op in ops):
        return Rounding.PERMITTED_PRODUCT
    return Rounding.PRODUCT if any(isinstance(op, Contract | Conv) for op in ops) else None


class Tapped(Frontend):
    """The model with its results named. Given `outputs`, it returns those in place of its own."""

    def __init__(self, frontend: Frontend, outputs: Sequence[str] | None = None) -> None:
        self.frontend = frontend
        self.name = frontend.name
        self.outputs = outputs

    def build(self, request: Request) -> Graph:
        graph = self.frontend.build(replace(request, keeps_loops=False))  # so that every target has the same taps
        results = name_results(graph)
        if self.outputs is not None:
            graph.outputs = []
            graph.output_names = []
            graph.output_origins = []
            for name in self.outputs:
                graph.add_output(name, results[name][1])
        return graph


class StoredValues:
    """Copies out each tap that the fused program stores anyway, so that all of its kernels stay as they are."""

    def __init__(self, taps: Collection[str]) -> None:
        self.taps = taps
        self.fused: dict[str, list[int]] = {}
        """For each, the operations of the kernel that writes it."""

    def __call__(self, block: Block, signature: Signature) -> Signature:
        steps = block.steps
        block.steps = []
        outputs = dict(signature.outputs)
        for step in steps:
            block.steps.append(step)
            for tensor in _written_by(step):
                if tensor.name in self.taps and tensor.name not in outputs:
                    self.fused[tensor.name] = sorted(step.origins)
                    index = loop_index("i", tensor.type.shape)
                    copy = Tensor(tensor.name, tensor.type)
                    stage = Stage(copy, axes_in(index), index, scalars.load(tensor, index), None, step.origins)
                    block.steps.append(Group([stage], [stage.axes]))
                    block.outputs.append(copy)
                    outputs[tensor.name] = Declared.of(tensor.type)
        return replace(signature, outputs=outputs)


def _written_by(step: Group | loops.HostStep) -> Sequence[Tensor]:
    if isinstance(step, Group):
        return step.writes()
    return [] if isinstance(step, loops.ReadSize) else step.results
