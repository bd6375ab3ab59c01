"""The linalg dialect. Every op becomes the loops that define it; products and convolutions also keep their name."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap

from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.mlir.affine_maps import affine_map
from planish.frontends.mlir.arithmetic import FUNCTIONS, combine, convert
from planish.frontends.mlir.attributes import attribute, integers, segments
from planish.frontends.mlir.emitter import Emitter, Memref, handles
from planish.frontends.mlir.named import CHOSEN_FUNCTION, CONVOLUTIONS, ELEMENTWISE, NAMED, PRODUCTS, Named
from planish.ir.imperative.routines import Read, buffers_of, integer, variables_used
from planish.ir.imperative.tasks import Convolution, Strided
from planish.ir.scalars import Scalar, index_value

Operand = Memref | Scalar


def _rank(x: Operand) -> int:
    return len(x.shape) if isinstance(x, Memref) else 0


def _projection(rank: int, axes: Any) -> AffineMap:
    """The map from `rank` loops to just these of them."""
    return AffineMap(rank, 0, tuple(AffineExpr.dimension(d) for d in axes))


def _extents(operands: Sequence[Operand], maps: Sequence[AffineMap]) -> list[Scalar]:
    """How far each loop runs, from the shapes of the operands, which must agree."""
    if [len(m.results) for m in maps] != [_rank(x) for x in operands]:
        expected = ", ".join(str(len(m.results)) for m in maps)
        given = ", ".join(str(_rank(x)) for x in operands)
        raise ModelError(f"the operands must have the ranks {expected}, not {given}")
    uses = [
        (n, d, result, x.shape[d])
        for n, (x, m) in enumerate(zip(operands, maps))
        for d, result in enumerate(m.results)
        if isinstance(x, Memref)
    ]
    found: dict[int, Scalar] = {}
    for n, d, result, size in uses:
        if isinstance(result, AffineDimExpr):
            wanted = integer(found.setdefault(result.position, size))
            own = integer(size)
            if wanted is not None and own is not None and own != wanted:
                raise ModelError(f"axis {d} of operand {n} has {own} elements, but must have {wanted}")
    if len(found) != maps[0].num_dims:
        raise ModelError("the indexing maps do not give every loop an extent")
    extents = [found[d] for d in range(len(found))]
    if all(integer(extent) for extent in extents):
        last = [index_value((integer(extent) or 0) - 1) for extent in extents]
        for n, d, _, size in uses:
            reach = integer(affine_map(maps[n], last)[d]) or 0
            limit = integer(size)
            if limit is not None and reach >= limit:
                raise ModelError(f"axis {d} of operand {n} has {limit} elements, but must have {reach + 1}")
    return extents


def _structured(
    e: Emitter, op: Any, given: Sequence[Operand], outputs: int, maps: Sequence[AffineMap], body: Callable[..., Any]
) -> list[Memref]:
    """`body` gets an element of every operand, and gives one for each output. Returns the outputs."""
    extents = _extents(given, maps)
    operands = list(given)
    first = len(operands) - outputs
    if not all(isinstance(x, Memref) for x in operands[first:]):
        raise ModelError("the outputs must be memrefs or tensors")
    targets: list[Any] = operands[first:]
    for n, result in enumerate(op.results):  # a tensor never changes, so its successor starts as a copy
        old = targets[n]
        targets[n] = e.allocate(e.module.name_of(result, "t"), old.buffer.dtype, old.shape)
        operands[first + n] = targets[n]
        if getattr(op.operands[first + n].owner, "name", "") != "tensor.empty":
            e.copy(old, targets[n])
            e.end_task(op)

    def element(index: list[Scalar]) -> None:
        e.values[op] = index
        places = [affine_map(m, index) for m in maps]
        elements = [e.load(x, at) if isinstance(x, Memref) else x for x, at in zip(operands, places)]
        results = body(*elements)
        if len(results) != outputs:
            raise ModelError(f"the body must yield {outputs} values")
        for target, at, value in zip(targets, places[first:], results):
            e.store(target, at, value)
        unused = set(elements).difference(variables_used(e.statements), operands)
        e.statements[:] = [s for s in e.statements if not (isinstance(s, Read) and s.variable in unused)]

    e.each(extents, element)
    return targets


def _results(op: Any, targets: list[Memref]) -> list[Memref]:
    return targets[: len(op.results)]


@handles("linalg.generic")
def generic(e: Emitter, op: Any, *operands: Operand) -> list[Memref]:
    maps = [m.data for m in attribute(op, "indexing_maps").data]
    _, outputs = segments(op, operands)
    return _results(op, _structured(e, op, operands, len(outputs), maps, lambda *xs: e.region(op.regions[0], xs)))


@handles("linalg.index")
def index(e: Emitter, op: Any) -> Scalar:
    owner = op
    while owner is not None and owner not in e.values:
        owner = owner.parent_op()
    if owner is None:
        raise ModelError("linalg.index must stand inside a linalg op")
    return e.values[owner][integers(attribute(op, "dim"))[0]]


def _require_signed(op: Any) -> None:
    if "unsigned" in str(attribute(op, "cast")):
        raise UnsupportedError("unsigned casts of named ops are not supported; write a linalg.generic")


def _payload(e: Emitter, op: Any, *elements: Scalar) -> list[Scalar]:
    """The body of a linalg.map or a linalg.reduce, which is a region or just the name of an op."""
    name = attribute(op, "payload")
    if name is None:
        return e.region(op.regions[0], elements)
    if name.data not in FUNCTIONS:
        raise UnsupportedError(f"the operation {name.data} is not supported")
    if op.name == "linalg.reduce":
        elements = elements[::-1]  # the running total comes first
    return [FUNCTIONS[name.data](*elements)]


def _function_name(op: Any) -> str:
    name = op.name.removeprefix("linalg.")
    if name not in CHOSEN_FUNCTION:
        return name
    stated = attribute(op, "kind") or attribute(op, "fun") or ("<exp>" if name == "elemwise_unary" else "<add>")
    name = re.findall(r"\w+", str(stated))[-1].removesuffix("_signed")
    if name not in (*ELEMENTWISE, "square"):
        raise UnsupportedError(f"the function {name} is not supported")
    return name


@handles(*(f"linalg.{name}" for name in (*ELEMENTWISE, *CHOSEN_FUNCTION, "fill", "copy", "square", "map")))
def elementwise(e: Emitter, op: Any, *operands: Operand) -> list[Memref]:
    name = _function_name(op)
    rank = _rank(operands[-1])
    _require_signed(op)

    def body(*elements: Scalar) -> list[Scalar]:
        *inputs, old = elements
        if name in ("fill", "copy"):
            return [convert(inputs[0], old.dtype)]
        if name == "map":
            takes_output = any(len(region.blocks[0].args) > len(inputs) for region in op.regions)  # since LLVM 22
            return _payload(e, op, *(elements if takes_output else inputs))
        data = inputs[1:] if name == "select" else inputs
        if any(x.dtype is not old.dtype for x in data):
            raise ModelError("the operands must have one element type")
        return [combine("mul", *inputs, *inputs) if name == "square" else combine(ELEMENTWISE[name], *inputs)]

    maps = [_projection(rank, range(rank if isinstance(x, Memref) else 0)) for x in operands]
    stated = attribute(op, "indexing_maps")
    if stated is not None:
        maps = [m.data for m in stated.data]
    return _results(op, _structured(e, op, operands, 1, maps, body))


@handles("linalg.transpose", "linalg.broadcast")
def rearrange(e: Emitter, op: Any, source: Memref, target: Memref) -> list[Memref]:
    rank = _rank(target)
    if op.name == "linalg.transpose":
        axes = [integers(attribute(op, "permutation")).index(d) for d in range(rank)]
    else:
        axes = [d for d in range(rank) if d not in integers(attribute(op, "dimensions"))]
    maps = [_projection(rank, axes), _projection(rank, range(rank))]
    return _results(op, _structured(e, op, (source, target), 1, maps, lambda x, _: [x]))


@handles("linalg.reduce")
def reduce(e: Emitter, op: Any, *operands: Memref) -> list[Memref]:
    rank = _rank(operands[0])
    count = len(operands) // 2
    kept = [d for d in range(rank) if d not in integers(attribute(op, "dimensions"))]
    maps = [_projection(rank, range(rank))] * count + [_projection(rank, kept)] * count
    return _results(op, _structured(e, op, operands, count, maps, lambda *xs: _payload(e, op, *xs)))


def _steps(op: Any, name: str, rank: int) -> list[int]:
    found = attribute(op, name)
    return [1] * rank if found is None else integers(found)


@handles(*(f"linalg.{name}" for name in NAMED))
def named(e: Emitter, op: Any, a: Memref, b: Memref, c: Memref) -> list[Memref]:
    name = op.name.removeprefix("linalg.")
    spec = NAMED[name]
    _require_signed(op)
    windows = [part for part in spec.operands[0].split() if len(part) == 2]
    strides = _steps(op, "strides", len(windows))
    dilations = _steps(op, "dilations", len(windows))
    if not len(strides) == len(dilations) == len(windows) or min((*strides, *dilations), default=1) < 1:
        raise ModelError(f"there must be {len(windows)} strides and dilations, all positive")
    index: dict[str, AffineExpr] = {letter: AffineExpr.dimension(d) for d, letter in enumerate(spec.loops)}
    index |= {w: index[w[0]] * s + index[w[1]] * d for w, s, d in zip(windows, strides, dilations)}
    maps = [AffineMap(len(spec.loops), 0, tuple(index[part] for part in text.split())) for text in spec.operands]
    stated = attribute(op, "indexing_maps")
    if stated is not None:
        maps = [m.data for m in stated.data]

    def body(x: Scalar, y: Scalar, total: Scalar) -> list[Scalar]:
        x = convert(x, total.dtype)
        if spec.combine == "product":
            return [combine("add", total, combine("mul", x, convert(y, total.dtype)))]
        return [combine(spec.combine.replace("sum", "add"), total, x)]

    targets = _structured(e, op, (a, b, c), 1, maps, body)
    e.is_named_product = name in PRODUCTS
    fixed = [x.fixed() for x in (a, b, *targets)]
    views = [view for view in fixed if view and view.is_inside]
    if name in CONVOLUTIONS and len(views) == 3 and len({buffer.dtype for buffer in buffers_of(e.statements)}) == 1:
        e.convolution = _convolution(spec, views, tuple(strides), tuple(dilations))
    return _results(op, targets)


def _convolution(
    spec: Named, views: list[Strided], strides: tuple[int, ...], dilations: tuple[int, ...]
) -> Convolution:
    def arranged(view: Strided, text: str, leading: str) -> Strided:
        """With the axes `leading` first, of size 1 where the op has none, and then the spatial ones."""
        parts = text.split()
        padded = Strided(view.buffer, view.offset, (*view.shape, 1), (*view.strides, 0))
        first = [parts.index(letter) if letter in parts else len(parts) for letter in leading]
        return padded.select(first + [d for d, part in enumerate(parts) if part not in "ngcf"])

    x, w, y = map(arranged, views, spec.operands, ("ngc", "gfc", "ngf"))
    reached = [(n - 1) * s + (taps - 1) * d + 1 for n, taps, s, d in zip(y.shape[3:], w.shape[3:], strides, dilations)]
    x = Strided(x.buffer, x.offset, (*x.shape[:3], *reached), x.strides)
    return Convolution(x, w, y, strides, dilations, sums_channels_first=spec.loops.endswith("c"))
