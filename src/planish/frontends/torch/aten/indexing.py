"""Reading and writing at positions that come from tensors."""

from typing import Any

from planish import operators as ops
from planish.base.dtypes import BOOL, F64, I64, U8
from planish.frontends.torch.arithmetic import typed
from planish.frontends.torch.aten.reductions import norm
from planish.frontends.torch.registry import Call, converter
from planish.ir.graph import Value
from planish.operators.library.arithmetic import floor_divide
from planish.operators.library.selection import flat_nonzero, nonzero
from planish.operators.primitives.reductions import identity_of
from planish.symbolic import Size

_COMBINE = {"sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _combining(name: str, x: Value) -> str:
    """How a scatter into x combines, for PyTorch's name of it. Booleans add by `or`, and multiply by `and`."""
    combine = _COMBINE[name]
    return {"add": "max", "mul": "min"}.get(combine, combine) if x.dtype is BOOL else combine


def _unsigned(indices: Value) -> Value:
    """For the ops whose indices do not count from the end: a negative one, such as a padding id, is refused."""
    indices = ops.cast(indices, I64)
    return ops.where(indices < 0, I64.lowest, indices)


def _vector(x: Value) -> Value:
    return ops.with_rank(x, max(x.rank, 1))


@converter("embedding")
def embedding(call: Call, table: Value, indices: Value, *for_training: Any) -> Value:
    return ops.gather(table, [_unsigned(indices)])


@converter("embedding_renorm")
def limit_rows(call: Call, table: Value, indices: Value, limit: float, order: float) -> Value:
    """Scales those of the indexed rows whose norm is over the limit."""
    is_used = ops.scatter(ops.full((table.shape[0], 1), False, BOOL), [indices], ops.constant(True))
    norms = norm(call, table, order, 1, True)
    return ops.where(is_used & (norms > limit), call.wide(table) * (limit / (norms + 1e-7)), call.wide(table))


@converter("index_select")
def index_select(call: Call, x: Value, axis: int, indices: Value) -> Value:
    found = ops.gather(_vector(x), [_unsigned(_vector(indices))], axis)
    return found if x.rank else ops.reshape(found, ())


@converter("gather")
def gather(call: Call, x: Value, axis: int, indices: Value, *, sparse_grad: bool) -> Value:
    if indices.size == 0:
        return ops.full(indices.shape, 0, x.dtype)
    return ops.reshape(ops.take_along(_vector(x), _unsigned(_vector(indices)), axis), indices.shape)


@converter("scatter scatter_add scatter_reduce")
def scatter(
    call: Call,
    x: Value,
    axis: int,
    indices: Value,
    source: Any,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Value:
    if indices.size == 0:
        return x
    reduce = "add" if call.name == "scatter_add" else reduce
    target = _vector(x)
    indices = _unsigned(_vector(indices))
    source = typed(source, x.dtype)
    for d in range(source.rank):
        source = ops.narrow(source, d, 0, indices.shape[d])
    places = ops.indices_along(target, indices, axis)
    combine = _combining(reduce, x) if reduce else None
    if combine and not include_self:
        target = ops.scatter(target, places, ops.constant(identity_of(combine, x.dtype), x.dtype))
    found = ops.scatter(target, places, source, combine=combine)
    if reduce == "mean":
        counts = ops.scatter(ops.full(found.shape, int(include_self), I64), places, ops.constant(1), combine="add")
        counts = ops.cast(ops.maximum(counts, 1), x.dtype)
        found = found / counts if x.dtype.is_float else floor_divide(found, counts)
    return ops.reshape(found, x.shape)


@converter("index_reduce")
def index_reduce(call: Call, x: Value, axis: int, indices: Value, source: Value, reduce: str, **named: Any) -> Value:
    source = _vector(source)
    spread = ops.broadcast_to(ops.reshape(indices, ops.positions(source, axis).shape), source.shape)
    return scatter(call, x, axis, spread, source, reduce, **named)


@converter("take")
def take(call: Call, x: Value, indices: Value) -> Value:
    return ops.gather(ops.reshape(x, (x.size,)), [indices])


@converter("put")
def put(call: Call, x: Value, indices: Value, source: Value, accumulate: bool) -> Value:
    flat, indices, source = (ops.reshape(each, (each.size,)) for each in (x, indices, source))
    return ops.reshape(ops.scatter(flat, [indices], source, 0, _combining("add", x) if accumulate else None), x.shape)


def _arranged(x: Value, indices: list[Value | None]) -> tuple[list[int], list[Value], int]:
    """An order of the axes that brings the indexed ones together, their indices, and the first of them."""
    spread: list[Value | None] = []
    for index in indices:
        if index is None or index.dtype not in (BOOL, U8):
            spread.append(index)
        else:
            rows = nonzero(ops.match_shape(index, x.shape[len(spread) : len(spread) + index.rank], "the mask"))
            spread += [ops.gather(rows, [ops.constant(d)]) for d in range(index.rank)]
    axes = [d for d, index in enumerate(spread) if index is not None]
    given = [index for index in spread if index is not None]
    if axes[-1] - axes[0] < len(axes):
        return list(range(x.rank)), given, axes[0]
    return [*axes, *(d for d in range(x.rank) if d not in axes)], given, 0


@converter("index.Tensor _unsafe_index")
def index(call: Call, x: Value, indices: list[Value | None]) -> Value:
    order, given, first = _arranged(x, indices)
    return ops.gather(ops.transpose(x, order), given, first)


@converter("index_put _unsafe_index_put")
def index_put(call: Call, x: Value, indices: list[Value | None], values: Value, accumulate: bool) -> Value:
    values = typed(values, x.dtype)
    mask = indices[-1]
    if mask and mask.dtype is BOOL and not any(indices[:-1]) and values.size == 1 and not accumulate:
        trailing = x.rank - mask.rank - len(indices) + 1
        return ops.where(ops.reshape(mask, (*mask.shape, *(1,) * trailing)), ops.reshape(values, ()), x)
    order, given, first = _arranged(x, indices)
    while values.rank and values.shape[0] == 1:
        values = ops.squeeze(values, 0)
    combine = _combining("add", x) if accumulate else None
    found = ops.scatter(ops.transpose(x, order), given, values, first, combine)
    return ops.transpose(found, [order.index(d) for d in range(x.rank)])


@converter("nonzero")
def positions_of_nonzero(call: Call, x: Value) -> Value:
    return ops.transpose(nonzero(x))


@converter("nonzero_static")
def some_positions_of_nonzero(call: Call, x: Value, *, size: Size, fill_value: int) -> Value:
    found = positions_of_nonzero(call, x)
    return ops.pad(found, (0, 0), (size - found.shape[0], 0), fill_value)


@converter("tril_indices triu_indices")
def positions_in_triangle(call: Call, rows: Size, columns: Size, diagonal: Size) -> Value:
    return nonzero(ops.triangle(ops.full((rows, columns), 1, U8), diagonal, upper=call.name == "triu_indices"))


@converter("masked_select")
def masked_select(call: Call, x: Value, mask: Value) -> Value:
    shape = ops.broadcast_shape(x.shape, mask.shape)
    x, mask = (ops.broadcast_to(each, shape) for each in (x, mask))
    return ops.gather(ops.reshape(x, (x.size,)), [flat_nonzero(mask)])


@converter("masked_scatter")
def masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    shape = ops.broadcast_shape(x.shape, mask.shape)
    x = ops.broadcast_to(x, shape)
    places = flat_nonzero(ops.broadcast_to(mask, shape))
    taken = ops.narrow(ops.reshape(source, (source.size,)), 0, 0, places.size)
    return ops.reshape(ops.scatter(ops.reshape(x, (x.size,)), [places], taken), shape)


def _count_below(edges: Value, x: Value, *, or_equal: bool) -> Value:
    """NaN counts as greater than every edge."""
    x = ops.unsqueeze(x, -1)
    return ops.reduce("add", ops.cast(~(edges > x if or_equal else edges >= x), I64), -1)


@converter("repeat_interleave.Tensor")
def repeated_positions(call: Call, counts: Value, *, output_size: Any) -> Value:
    counts = ops.cast(counts, I64)
    ends = ops.cumulate("add", counts, 0)
    total = ops.read_size(ops.reduce("add", counts), at_least_zero=True)
    marks = ops.scatter(ops.full((total + 1,), 0, I64), [_unsigned(ends)], ops.constant(1), combine="add")
    return ops.narrow(ops.cumulate("add", marks, 0), 0, 0, total)


@converter("bucketize searchsorted")
def search(call: Call, first: Value, second: Value, *, out_int32: bool, right: bool, **rest: Any) -> Value:
    x, edges = (first, second) if call.name == "bucketize" else (second, first)
    if not isinstance(x, Value):
        x = typed(x, F64 if isinstance(x, float) else I64)
    if x.dtype is not edges.dtype:
        wide = F64 if x.dtype.is_float or edges.dtype.is_float else I64
        x = ops.cast(x, wide)
        edges = ops.cast(edges, wide)
    edges = ops.unsqueeze(edges, -2) if edges.rank > 1 else edges
    return _count_below(edges, x, or_equal=right or rest.get("side") == "right")


@converter("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    call: Call,
    table: Value,
    indices: Value,
    offsets: Value,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    has_last_offset: bool,
    padding: int,
) -> list[Value | None]:
    """Modes 0, 1 and 2 are the sum, mean and maximum. The other results serve only gradients."""
    count = offsets.size - 1 if has_last_offset else offsets.size
    rows = ops.widen(ops.gather(table, [_unsigned(indices)]))
    starts = ops.scatter(ops.full((indices.size + 1,), 0, I64), [offsets], ops.constant(1), combine="add")
    bags = ops.narrow(ops.cumulate("add", starts, 0), 0, 0, indices.size) - 1
    bags = ops.where(ops.equal(indices, padding), count, bags)  # one spare bag takes what belongs to none
    rows = rows * ops.unsqueeze(ops.widen(weights), 1) if weights else rows
    start = ops.full((count + 1, table.shape[1]), rows.dtype.lowest if mode == 2 else 0, rows.dtype)
    found = ops.scatter(start, [bags], rows, combine="max" if mode == 2 else "add")
    members = ops.scatter(ops.full((count + 1, 1), 0, I64), [bags], ops.constant(1), combine="add")
    found = found / ops.cast(members, found.dtype) if mode == 1 else found
    return [ops.narrow(ops.where(members > 0, found, 0), 0, 0, count), None, None, None]
