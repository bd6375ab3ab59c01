"""Adding nodes to the graph that is being built. Folding and CSE happen here, so no front end can miss them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from planish.base.dtypes import BOOL, I32, I64, Array, DType, dtype_of
from planish.base.errors import ModelError, PlanishError
from planish.base.origins import Origins
from planish.ir.graph import Graph, Kind, Node, Op, Value
from planish.ir.requirements import Requirement
from planish.ir.types import TensorType
from planish.operators.primitives.sources import Constant, Iota, Sizes
from planish.symbolic import Expr, Size, proves_nonnegative, symbols_of, terms_of

FOLDED_ELEMENTS = 1 << 16  # a fold may make a constant this large, or as large as its operands together
JOINED_ELEMENTS = 1 << 26  # but no larger than this by joining them, or a chain of doublings would fill memory
FOLDED_VIEW_ELEMENTS = 256  # broadcasting and padding cost nothing at run time, so only shape-sized ones fold
SYMBOLIC_ELEMENTS = 64

_current: ContextVar[Graph] = ContextVar("graph")


@contextmanager
def building(graph: Graph, origins: Origins | None = None) -> Iterator[Graph]:
    """Makes ops add their nodes to `graph`, on behalf of these source operations."""
    token = _current.set(graph)
    previous = graph.origins
    graph.origins = previous if origins is None else origins
    try:
        yield graph
    finally:
        graph.origins = previous
        _current.reset(token)


def current() -> Graph:
    """The graph that is being built."""
    graph = _current.get(None)
    if graph is None:
        raise PlanishError("tensor operations can only be used while a function is being traced")
    return graph


@contextmanager
def source_operation(
    name: str, kind: str, scope: tuple[str, ...] = (), file: str | None = None, line: int | None = None
) -> Iterator[Origins]:
    """Records one operation of the user's model, as the origin of every node that is built inside."""
    graph = current()
    origins = graph.provenance.add(name, kind, scope, file, line)
    outer = graph.created
    graph.created = []
    try:
        with building(graph, origins):
            yield origins
        if all(node.op.kind is Kind.SOURCE for node in graph.created) and not origins & graph.provenance.folded:
            (graph.provenance.folded if graph.created else graph.provenance.views).update(origins)
    finally:
        graph.created = outer


def emit(op: Op, *inputs: Value) -> Value:
    """Adds an op of one result to the graph. It may be folded to a constant, or be a node that is there already."""
    return emit_all(op, *inputs)[0]


def emit_all(op: Op, *operands: Value) -> list[Value]:
    """As `emit`, for any number of results."""
    graph = current()
    inputs = [value if value.graph is graph else capture(value) for value in operands]
    types = op.infer(*(value.type for value in inputs))
    if isinstance(types, TensorType):
        folded = None if op.kind in (Kind.SOURCE, Kind.HOST) else fold(op, inputs, types)
        if folded is not None:
            graph.provenance.folded.update(graph.origins)
            if op.name in ("reshape", "transpose") and folded.rank > 1:  # weights keep their name in any view
                folded.name = folded.name or inputs[0].name
            return [folded]
        types = [types]
    key = op, *inputs
    node = graph.table.get(key)
    if node is None:
        node = graph.table[key] = Node(graph, op, inputs, types, graph.origins)
        graph.binders.update(dict.fromkeys(op.binds, node))
        if graph.created is not None:
            graph.created.append(node)
    elif op.kind is not Kind.SOURCE:
        graph.provenance.merged.update(dict.fromkeys(graph.origins - node.origins, node.origins))
    return node.outputs


def capture(value: Value, graph: Graph | None = None) -> Value:
    """What stands for `value` in a graph, which may be a region inside the value's own."""
    graph = graph or current()
    if value.graph is graph:
        return value
    if value.node and value.node.op.kind is Kind.SOURCE:
        with building(graph):
            copy = emit(value.node.op)
        if copy.rank > 1:
            copy.name = copy.name or value.name
        return copy
    if graph.parent is None:
        raise ModelError("a value is used outside the function, branch or loop that made it")
    outer = capture(value, graph.parent)
    if outer not in graph.captures:
        graph.captures[outer] = graph.add_input(value.name, value.type)
    return graph.captures[outer]


def fold(op: Op, inputs: list[Value], type: TensorType) -> Value | None:
    """The result as a constant or as symbolic sizes, where the operands allow."""
    size = type.size
    if not isinstance(size, int) or symbols_of(*type.shape):
        return None
    if size == 0:
        return constant(np.zeros(type.shape, type.dtype.numpy))
    for value in inputs:
        if not (value.node and isinstance(value.node.op, (Constant, Sizes))):
            return None
    if op.symbols():
        return None
    arrays = [value.constant for value in inputs if value.constant is not None]
    try:
        if len(arrays) == len(inputs):
            limit = FOLDED_VIEW_ELEMENTS if op.kind is Kind.VIEW else FOLDED_ELEMENTS
            counts = [array.size for array in arrays]
            if op.kind is Kind.COMPOSITE or size > max(limit, *counts, min(sum(counts), JOINED_ELEMENTS)):
                return None
            with np.errstate(all="ignore"):
                if type.dtype.is_half and not op.is_exact:
                    return _fold_if_it_fits(op, arrays, type.dtype)
                return constant(op.evaluate(*arrays), type.dtype)
        symbolic = [size_array(value) for value in inputs]
        if size > SYMBOLIC_ELEMENTS or type.dtype not in (I64, I32, BOOL) or any(a is None for a in symbolic):
            return None
        found = op.evaluate_sizes(*symbolic)  # type: ignore[arg-type]
        return None if found is None else sizes(found, type.dtype)
    except IndexError:
        return None  # it may stand in a branch that never runs; if it does run, it reports itself


def _fold_if_it_fits(op: Op, arrays: list[Array], half: DType) -> Value | None:
    """A result that 16 bits would round is left to be folded once it is carried in f32."""
    wide = op.in_f32().evaluate(*(x.astype(dtype_of(x.dtype).compute.numpy, copy=False) for x in arrays))
    narrow = np.asarray(wide).astype(half.numpy)
    return constant(narrow) if np.array_equal(narrow.astype(np.float32), wide) else None


def constant(array: Any, dtype: DType | None = None) -> Value:
    """A tensor of known elements. It may share the memory of `array`, which must not change afterwards."""
    array = np.asarray(array)
    wanted = (dtype or dtype_of(array.dtype)).numpy
    if array.dtype != wanted:
        with np.errstate(all="ignore"):
            array = array.astype(wanted)
    return emit(Constant(array))


def sizes(values: Any, dtype: DType = I64) -> Value:
    """A tensor of sizes: one, or any nesting of them."""
    array = np.array(values, dtype=object)
    flat = tuple(v if isinstance(v, Expr) else int(v) for v in array.flat)
    if not any(isinstance(v, Expr) for v in flat):
        wrapped = np.array([v % (1 << 64) for v in flat], np.uint64).view(np.int64)
        return constant(wrapped.reshape(array.shape), dtype)
    if dtype is I32:
        for value in flat:
            for room in (value - int(I32.lowest), int(I32.highest) - value):
                require(room, "the size {} does not fit in 32 bits", value)
    return emit(Sizes(flat, array.shape, dtype))


def size_array(value: Value) -> Array | None:
    """The elements of an integer or boolean tensor as an object array, if they are known as sizes."""
    if op := value.op(Sizes):
        return np.array(op.values, dtype=object).reshape(op.shape)
    array = value.constant
    if array is None or value.dtype.is_float or array.size > FOLDED_VIEW_ELEMENTS:
        return None
    return (array.astype(np.int64) if value.dtype is BOOL else array).astype(object)


def iota(extent: Size) -> Value:
    """0, 1, 2, ... as a vector of i64, which takes no memory."""
    return emit(Iota(extent))


def require(condition: Size, message: str, *shown: Size, is_broadcast: bool = False) -> None:
    """Refuses any call for which `condition` is negative. `message` has a {} for each size shown.

    With `is_broadcast` it is only a guess: a call that breaks it, with a 1 among the sizes shown, is compiled again.
    """
    graph = current()
    if is_known_nonnegative(condition):
        return
    if graph.parent is None and not is_broadcast and proves_nonnegative(-1 - condition):
        raise ModelError(message.format(*shown))
    # Listing a symbol among those shown holds the check back until that has a value.
    shown += tuple(sorted({graph.settled_by[s] for s in symbols_of(condition) if s in graph.settled_by}, key=str))
    if is_broadcast and (unknown := graph.binders.keys() & symbols_of(*shown)):
        latest = max(unknown, key=lambda symbol: (len(symbol.name), symbol.name))  # they are named #9, #10, ...
        graph.settled_by.update(dict.fromkeys(symbols_of(condition), latest))
    graph.requirements[Requirement(condition, message, shown, graph.origins, is_broadcast)] = None
    variable, offset = _split_constant(condition)
    if not is_broadcast:
        graph.lower_bounds[variable] = -offset


def escaped(text: str) -> str:
    """Text that a message of `require` shows as it is, even if it has braces."""
    return text.replace("{", "{{").replace("}", "}}")


def require_equal(a: Size, b: Size, message: str, *shown: Size, is_broadcast: bool = False) -> None:
    """As `require`. Without `shown`, the message has a {} for each of the two sizes."""
    if a == b:
        return
    for difference in (a - b, b - a):
        require(difference, message, *(shown or (a, b)), is_broadcast=is_broadcast)


def is_known_nonnegative(size: Size) -> bool:
    """Whether the algebra proves it, or an earlier requirement does."""
    if proves_nonnegative(size):
        return True
    variable, offset = _split_constant(size)
    graph: Graph | None = current()
    while graph and variable != 0:
        if graph.lower_bounds.get(variable, -offset - 1) >= -offset:
            return True
        graph = graph.parent
    return False


def _split_constant(size: Size) -> tuple[Size, int]:
    offset = dict(terms_of(size)).get((), 0)
    return size - offset, offset
