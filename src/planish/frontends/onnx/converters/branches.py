"""If."""

from dataclasses import replace
from functools import partial

from planish import operators as ops
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.onnx.containers import Form, Item, as_tensor
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.frontends.onnx.scopes import Subgraph
from planish.ir.graph import Value
from planish.operators.primitives.control import guess_rank, visible_symbols
from planish.symbolic import hint

_NAMES = "then", "else"


class _BranchFailed(Exception):
    """One branch cannot run on values of these types. Exporters guard such code with the very condition."""

    def __init__(self, side: int, error: ModelError) -> None:
        self.side = side
        self.error = error


class _RanksDiffer(Exception):
    """No one program can go on from both branches."""


class _FormsChanged(Exception):
    """The second branch gives an optional where the first gave a plain value."""


@converter("If")
def if_(node: OnnxNode, predicate: Value) -> list[Item]:
    branches: tuple[Subgraph, Subgraph] = node["then_branch"], node["else_branch"]
    if len(branches[0].proto.output) != len(branches[1].proto.output):
        raise ModelError("its branches give different numbers of values")
    condition = ops.read_size(predicate, at_least_zero=True)
    holds = condition - 1, -condition  # for each side, what is not negative when it runs
    for side in (0, 1):
        if ops.is_known_nonnegative(holds[side]):
            return _only(branches, side)
    provenance = ops.current().provenance
    recorded = len(provenance.operations)
    forms = list[Form]()
    while True:
        provenance.forget_from(recorded)
        try:
            return _both(predicate, branches, forms)
        except _FormsChanged:
            continue
        except _BranchFailed as failure:
            side = 1 - failure.side
            ops.require(holds[side], ops.escaped(str(failure.error)))
        except _RanksDiffer:
            side = 0 if hint(condition) else 1
            if ops.size_array(predicate) is None or not guess_rank(holds[side], f"it runs its {_NAMES[side]} branch"):
                ops.static_values(predicate, "the rank of a result of If")
        provenance.forget_from(recorded)
        return _only(branches, side)


def _only(branches: tuple[Subgraph, Subgraph], side: int) -> list[Item]:
    branches[1 - side].record_unused()
    return branches[side]()


def _both(predicate: Value, branches: tuple[Subgraph, Subgraph], forms: list[Form]) -> list[Item]:
    visible = visible_symbols()

    def build(side: int) -> list[Value]:
        try:
            results = branches[side]()
        except UnsupportedError:
            raise
        except ModelError as error:
            raise _BranchFailed(side, error) from None
        before = list(forms) or [Form.of(x) for x in results]
        forms[:] = [form.admitting(x, visible) for form, x in zip(before, results)]
        if any(f.is_tensor and len(f.pattern or ()) != as_tensor(x).rank for f, x in zip(forms, results)):
            raise _RanksDiffer
        if side and any(new.is_optional != old.is_optional for new, old in zip(forms, before)):
            forms[:] = [replace(form, pattern=None) for form in forms]
            raise _FormsChanged
        return [part for form, x in zip(forms, results) for part in form.take_apart(x)]

    parts = iter(ops.cond(predicate, partial(build, 0), partial(build, 1)))
    return [form.put_together(parts) for form in forms]
