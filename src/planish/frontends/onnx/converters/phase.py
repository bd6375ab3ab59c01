"""`Where`, and the phase of a spectrum that exporters spell with it.

ONNX has no atan2, so PyTorch writes where(x < 0, where(y > 0, a + pi, a - pi), a) with a = atan(y / x). For a y of
exactly 0 that gives -pi or NaN, where atan2 gives pi or 0. Other runtimes' Fourier transforms leave a rounding error
in y, and ours leaves an exact 0. So the angle of a transform's result gets atan2's values on the real axis.
"""

import math

from planish import operators as ops
from planish.frontends.onnx.registry import OnnxNode, converter
from planish.ir.graph import Graph, Kind, Value
from planish.operators.primitives.indexing import Gather
from planish.operators.primitives.pointwise import Cast

_TRANSFORMS = ("DFT", "STFT")
_PI_IN_16_BITS = 1e-3  # the relative error of pi in f16 or bf16


@converter("Where")
def where(node: OnnxNode, condition: Value, if_true: Value, if_false: Value) -> Value:
    literal = ops.where(condition, if_true, if_false)
    parts = _arguments_of_atan2(literal)
    if parts is None or not all(map(_is_from_a_spectrum, parts)):
        return literal
    y, x = parts
    ops.current().provenance.decide(
        ops.current().origins, "phase of a spectrum", "an imaginary part of exactly 0 gives pi or 0, as atan2 does"
    )
    on_axis = ops.where(x < 0, ops.constant(math.pi, literal.dtype), 0)
    return ops.where(ops.equal(y, 0) & (x <= 0), on_axis, literal)


def _arguments_of_atan2(angle: Value) -> tuple[Value, Value] | None:
    """y and x, if `angle` is atan2(y, x) in the exporters' pieces."""
    outer = angle.operands("select")
    inner = outer[1].operands("select") if outer else []
    slope = outer[2].operands("atan") if inner else []
    quotient = slope[0].operands("div") if slope else []
    if not quotient:
        return None
    y, x = quotient
    arctangent = outer[2]
    left_half = outer[0].operands("lt")
    upper_half = inner[0].operands("lt")
    tests_x = left_half[:1] == [x] and _number(left_half[1]) == 0
    tests_y = upper_half[1:] == [y] and _number(upper_half[0]) == 0
    turns = _is_turned(inner[1], arctangent, math.pi) and _is_turned(inner[2], arctangent, -math.pi)
    return (y, x) if tests_x and tests_y and turns else None


def _is_turned(turned: Value, angle: Value, by: float) -> bool:
    """Whether `turned` is angle + by."""
    terms = turned.operands("add")
    difference = turned.operands("sub")
    if angle in terms:
        added = _number(terms[terms[0] is angle])
    elif difference[:1] == [angle]:
        added = -_number(difference[1])
    else:
        return False
    return math.isclose(added, by, rel_tol=_PI_IN_16_BITS)


def _number(x: Value) -> float:
    """The value of a constant of one element, and otherwise NaN."""
    while x.op(Cast):
        x = x.source
    return float(x.constant.item()) if x.constant is not None and x.size == 1 else math.nan


def _is_scale(x: Value) -> bool:
    """Whether x is one positive number: a constant, or a length or its root, by which a transform is normalised."""
    if x.size != 1 or x.constant is not None:
        return _number(x) > 0
    if x.node is None:
        return False
    op = x.node.op
    if op.kind is Kind.VIEW or isinstance(op, Cast) or op.name == "sqrt":
        return _is_scale(x.source)
    return op.name == "sizes"


def _is_from_a_spectrum(x: Value) -> bool:
    """Whether x is a part of a Fourier transform's result, perhaps moved, cast or scaled."""
    operations = x.graph.provenance.operations
    earlier: Value | None = x
    while earlier is not None:
        if earlier.node and any(operations[id].kind in _TRANSFORMS for id in earlier.node.origins):
            return True
        earlier = _unmoved(earlier)
    return False


def _unmoved(x: Value) -> Value | None:
    """The value that x takes its elements from, with their signs and their zeros."""
    if x.node is None:
        return _captured(x.graph, x)
    op = x.node.op
    if op.kind is Kind.VIEW or isinstance(op, Gather | Cast):
        return x.source
    if op.name in ("mul", "div") and _is_scale(x.node.inputs[1]):
        return x.source
    if op.name == "mul" and _is_scale(x.source):
        return x.node.inputs[1]
    return None


def _captured(region: Graph, x: Value) -> Value | None:
    return next((outer for outer, inner in region.captures.items() if inner is x), None)
