"""Two ways to see inside a model: before fusion, which changes its kernels, and after it, which does not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from planish.base.dtypes import DType
from planish.base.origins import Operation
from planish.frontends.request import Frontend, Request
from planish.ir import loops, scalars
from planish.ir.declared import Declared
from planish.ir.graph import Graph, Kind, Node, Value
from planish.ir.loops import Block, Group, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import axes_in, loop_index
from planish.runtime.signature import Signature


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

    @property
    def name(self) -> str:
        """Unique in the graph, and kept through rewriting and fusion."""
        return f"tap#{self.number}"


def name_results(graph: Graph) -> dict[str, tuple[Tap, Value]]:
    """Renames the values that pass from one source operation to another, and lists them in order."""
    found: dict[str, tuple[Tap, Value]] = {}
    behind: dict[Node, frozenset[str]] = {}
    for node in graph.prune():
        needs = frozenset[str]().union(*(behind[before] for before in graph.predecessors(node)))
        own = []
        results = node.outputs if node.origins and node.op.kind is not Kind.SOURCE else ()
        for value in results:
            if value.is_output or any(user.origins != node.origins for user in value.users):
                operation = graph.provenance.operations[max(node.origins)]
                tap = Tap(len(found), value.name, operation, value.dtype, needs)
                value.name = tap.name
                found[tap.name] = (tap, value)
                own.append(tap.name)
        behind[node] = frozenset(own) or needs
    return dict(sorted(found.items(), key=lambda item: item[1][0].operation.id))


class Tapped(Frontend):
    """The model with its results named. Given `outputs`, it returns those in place of its own."""

    def __init__(self, frontend: Frontend, outputs: Sequence[str] | None = None) -> None:
        self.frontend = frontend
        self.name = frontend.name
        self.outputs = outputs

    def build(self, request: Request) -> Graph:
        graph = self.frontend.build(request)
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
