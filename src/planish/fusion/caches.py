"""Finds the outputs that are an input with some rows added or replaced, as a decoder's cache of past tokens is.

A caller who gives up the input lets the output take over its memory, and then only the new rows are written.
"""

from planish.ir.graph import Graph, Kind, Node, Value
from planish.ir.loops import Cache, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, Shape
from planish.operators.primitives.build import building, is_known_nonnegative
from planish.operators.primitives.indexing import Scatter
from planish.operators.primitives.view_ops import Concat, Pad, Slice
from planish.symbolic import Symbol, maximum, symbols_of


def find_caches(graph: Graph, stages: dict[Node, Stage], tensors: dict[Value, Tensor]) -> list[Cache]:
    """Marks their stages and their tensors. Those of one shape make one `Cache`, so that layers share kernels."""
    known = symbols_of(*(extent for x in graph.inputs for extent in x.shape))
    caches: dict[object, Cache] = {}
    taken: set[Value] = set()
    for present in dict.fromkeys(graph.outputs):
        found = _past_of(present)
        if found is None or present.node not in stages or not symbols_of(*present.shape) <= known:
            continue
        past, axis = found
        stage = stages[present.node]
        is_dense_for_host = any(user.op.kind is Kind.HOST for x in (past, present) for user in x.users)
        if past in taken or is_dense_for_host or len(present.returned_at) > 1 or tensors.get(past) not in stage.reads():
            continue
        if not isinstance(stage.index[axis], Axis):
            continue
        taken.add(past)
        cache = caches.setdefault((past.type, present.type, axis), _new_cache(len(caches), axis))
        cache.pairs.append((tensors[past], stage.target))
        tensors[past].room = _room(past.shape, axis, cache.past_capacity)
        stage.target.room = _room(present.shape, axis, cache.capacity)
        stage.kept = axis, past.shape[axis] * cache.is_in_place
        graph.provenance.decide(stage.origins, "may grow in place", f"it does if '{past.name}' is donated")
    return list(caches.values())


def _new_cache(number: int, axis: int) -> Cache:
    past_capacity, capacity = (Symbol(f"{name} of cache {number}", 0, None, 0) for name in ("old room", "room"))
    return Cache(axis, past_capacity, capacity, Symbol(f"cache {number} in place", 0, 1, 0))


def _room(shape: Shape, axis: int, capacity: Symbol) -> Shape:
    return (*shape[:axis], maximum(shape[axis], capacity), *shape[axis + 1 :])


def _past_of(present: Value) -> tuple[Value, int] | None:
    """The input that an output starts as, and the axis along which it may be longer."""
    if concat := present.op(Concat):
        past = present.source
        is_growing = past.node is None and not isinstance(past.shape[concat.axis], int)
        return (past, concat.axis) if is_growing else None
    scatter = present.op(Scatter)
    if scatter is None or scatter.combine:
        return None
    past = present.source
    axis = 0
    if (pad := past.op(Pad)) and past.use_count == 1 and all(before == 0 for before in pad.before):
        longer = [d for d, after in enumerate(pad.after) if after != 0]
        if len(longer) != 1 or maximum(pad.after[longer[0]], 0) != pad.after[longer[0]]:
            return None
        past = past.source
        (axis,) = longer
    while _is_renaming(past) and past.use_count == 1:
        past = past.source
    # Rows are overwritten, so nothing else may need them.
    assert present.node is not None
    is_read_once = past.use_count == 1 and past not in present.node.inputs[1:]
    return (past, axis) if past.node is None and is_read_once else None


def _is_renaming(x: Value) -> bool:
    """Whether x is all of its operand, under other names for sizes that are required to be equal."""
    view = x.op(Slice)
    if view is None or any(start != 0 for start in view.starts) or any(step != 1 for step in view.steps):
        return False
    with building(x.graph):
        return all(is_known_nonnegative(new - old) for new, old in zip(x.shape, x.source.shape))
