"""Loops and branches: the scf and affine dialects."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from planish.base.dtypes import BOOL, I64, DType
from planish.base.errors import ModelError, UnsupportedError
from planish.frontends.mlir.affine_maps import affine, affine_map
from planish.frontends.mlir.arithmetic import FUNCTIONS, signed, truncate
from planish.frontends.mlir.attributes import attribute, dtype_of, integers, is_shaped, is_tensor
from planish.frontends.mlir.emitter import Emitter, Memref, handles
from planish.ir.imperative.routines import Assign, If, Read, While, integer
from planish.ir.scalars import Scalar, index_value, literal
from planish.operators.primitives.expressions import FALSE, TRUE, cast, compute

Range = tuple[Scalar, Scalar, Scalar]  # start, stop and step
# The kinds of reduction of affine.parallel, in the order of their numbers.
_REDUCTIONS: tuple[str, ...] = ("addf", "addi", "assign", "maximumf", "maxs", "maxu", "minimumf", "mins", "minu")
_REDUCTIONS += ("mulf", "muli", "ori", "andi", "maxnumf", "minnumf")


def variables_for(e: Emitter, values: Sequence[Any]) -> tuple[Scalar, ...]:
    if any(is_shaped(x.type) for x in values):
        raise UnsupportedError("it can only carry scalars; bufferize tensors first")
    return tuple(e.variable(e.module.name_of(x, "v"), dtype_of(x.type)) for x in values)


def assign(e: Emitter, variables: tuple[Scalar, ...], values: Sequence[Any]) -> None:
    if [x.dtype for x in variables] != [getattr(x, "dtype", None) for x in values]:
        raise ModelError(f"the values yielded must be ({', '.join(str(x.dtype) for x in variables)})")
    if variables:
        e.statements.append(Assign(variables, tuple(values)))


def trip_count(start: Scalar, stop: Scalar, step: Scalar) -> Scalar:
    number = integer(step)
    if number is not None and number < 1:
        raise ModelError(f"the step must be positive, not {number}")
    return compute("div", compute("add", compute("sub", stop, start), compute("sub", step, 1)), step)


class _Carried:
    """What a loop or a branch passes on. A scalar is kept in a variable, and a tensor in a buffer of its own."""

    def __init__(self, e: Emitter, op: Any, values: Sequence[Any]) -> None:
        self.e = e
        self.op = op
        self.values = values
        self.scalars = variables_for(e, [x for x in values if not is_shaped(x.type)])
        self.memory: dict[int, Memref] = {}

    def current(self) -> list[Any]:
        scalars = iter(self.scalars)
        return [self.memory[n] if is_shaped(x.type) else next(scalars) for n, x in enumerate(self.values)]

    def set(self, given: Sequence[Any]) -> None:
        e = self.e
        if [isinstance(x, Memref) for x in given] != [is_shaped(x.type) for x in self.values]:
            raise ModelError(f"the values yielded must be ({', '.join(str(x.type) for x in self.values)})")
        shaped = {n: x for n, x in enumerate(given) if isinstance(x, Memref) and x != self.memory.get(n)}
        own = {x.buffer for x in self.memory.values()}
        for n, x in shaped.items():
            if not is_tensor(self.values[n].type):
                if self.memory.setdefault(n, x) != x:
                    raise UnsupportedError("which memref it yields must not change at run time")
            elif x.buffer in own:  # the copies below may overwrite it
                shaped[n] = e.copy(x, e.allocate("carried", x.buffer.dtype, x.shape))
        for n, x in shaped.items():
            if n not in self.memory:
                self.memory[n] = e.allocate(e.module.name_of(self.values[n], "t"), x.buffer.dtype, x.shape)
            if x != self.memory[n]:
                e.copy(x, self.memory[n])
                e.end_task(self.op)
        assign(e, self.scalars, [x for x in given if not isinstance(x, Memref)])


def _loops(e: Emitter, op: Any, ranges: Sequence[Range], body: Callable[..., None], *outer: Scalar) -> None:
    """Opens a loop for each range that has no value in `outer` yet, and calls `body` with all their values."""
    if len(outer) == len(ranges):
        body(*outer)
        return
    start, stop, step = (cast(signed(x), I64) for x in ranges[len(outer)])
    count = trip_count(start, stop, step)
    argument = op.regions[0].blocks[0].args[len(outer)]
    with e.loop(count, e.module.name_of(argument, "i")) as counter:
        value = truncate(compute("add", compute("mul", counter, step), start), dtype_of(argument.type))
        _loops(e, op, ranges, body, *outer, value)


def _for(e: Emitter, op: Any, bounds: Range, initial: Sequence[Scalar]) -> list[Scalar]:
    carried = _Carried(e, op, op.regions[0].blocks[0].args[1:])
    carried.set(initial)

    def body(index: Scalar) -> None:
        carried.set(e.region(op.regions[0], [index, *carried.current()]))

    _loops(e, op, [bounds], body)
    return carried.current()


def _fold(name: str, values: Sequence[Scalar]) -> Scalar:
    return reduce(partial(compute, name), values)


@handles("scf.for")
def scf_for(e: Emitter, op: Any, start: Scalar, stop: Scalar, step: Scalar, *initial: Scalar) -> list[Scalar]:
    return _for(e, op, (start, stop, step), initial)


def _bounds(op: Any, names: Sequence[str], operands: Sequence[Scalar]) -> list[list[Scalar]]:
    """The results of each of these maps, which take the operands in turn."""
    found = []
    for map in (attribute(op, name).data for name in names):
        found.append(affine_map(map, operands[: map.num_dims + map.num_symbols]))
        operands = operands[map.num_dims + map.num_symbols :]
    return found


@handles("affine.for")
def affine_for(e: Emitter, op: Any, *operands: Scalar) -> list[Scalar]:
    low, high = _bounds(op, ("lowerBoundMap", "upperBoundMap"), operands)
    bounds = _fold("max", low), _fold("min", high), index_value(*integers(attribute(op, "step")))
    return _for(e, op, bounds, operands[len(operands) - len(op.results) :])


def _identity(kind: str, dtype: DType) -> Scalar:
    if kind.endswith("numf"):
        return literal(float("nan"), dtype)
    identities = {"mul": 1, "and": -1, "max": dtype.lowest, "min": dtype.highest}
    if kind in ("maxu", "minu"):
        return literal(0 if kind == "maxu" else -1, dtype)
    return literal(identities.get(kind[:3], 0), dtype)


def _fold_groups(name: str, values: list[Scalar], sizes: Any) -> list[Scalar]:
    """The least or the greatest of each run of values. `sizes` is the attribute that gives their lengths."""
    return [_fold(name, [values.pop(0) for _ in range(size)]) for size in integers(sizes)]


@handles("affine.parallel")
def affine_parallel(e: Emitter, op: Any, *operands: Scalar) -> list[Scalar]:
    lower, upper = _bounds(op, ("lowerBoundsMap", "upperBoundsMap"), operands)
    starts = _fold_groups("max", lower, attribute(op, "lowerBoundsGroups"))
    stops = _fold_groups("min", upper, attribute(op, "upperBoundsGroups"))
    steps = map(index_value, integers(attribute(op, "steps")))
    ranges = list(zip(starts, stops, steps, strict=True))
    kinds = [x.data if hasattr(x, "data") else _REDUCTIONS[integers(x)[0]] for x in attribute(op, "reductions").data]
    functions = [FUNCTIONS.get(f"arith.{kind}") or FUNCTIONS.get(f"arith.{kind}i") for kind in kinds]
    if None in functions:
        raise UnsupportedError(f"the reduction {kinds[functions.index(None)]} is not supported")
    totals = variables_for(e, op.results)
    assign(e, totals, [_identity(kind, total.dtype) for kind, total in zip(kinds, totals)])

    def body(*index: Scalar) -> None:
        terms = e.region(op.regions[0], index)
        assign(e, totals, [f(total, term) for f, total, term in zip(functions, totals, terms) if f])

    _loops(e, op, ranges, body)
    return list(totals)


@handles("scf.parallel")
def scf_parallel(e: Emitter, op: Any, *operands: Scalar) -> list[Scalar]:
    block = op.regions[0].blocks[0]
    totals = variables_for(e, op.results)
    rank = len(block.args)
    assign(e, totals, operands[3 * rank :])

    def body(*index: Scalar) -> None:
        terms = e.region(op.regions[0], index)
        regions = block.last_op.regions if terms else ()
        assign(e, totals, [e.region(region, pair)[0] for region, *pair in zip(regions, totals, terms)])

    _loops(e, op, [(operands[d], operands[rank + d], operands[2 * rank + d]) for d in range(rank)], body)
    return list(totals)


@handles("scf.while")
def scf_while(e: Emitter, op: Any, *initial: Scalar) -> list[Scalar]:
    carried = variables_for(e, op.regions[0].blocks[0].args)
    assign(e, carried, initial)
    earlier = len(e.assertions)
    with e.block() as before:
        condition, *passed = e.region(op.regions[0], carried)
    with e.block() as body:
        assign(e, carried, e.region(op.regions[1], passed))
    for assertion in e.assertions[earlier:]:  # one that fails may be all that ends the loop
        has_failed = e.variable("failed", BOOL)
        before.append(Read(has_failed, assertion.flags, index_value(0)))
        condition = compute("and", condition, compute("not", has_failed))
    e.statements.append(While(tuple(before), condition, tuple(body)))
    return passed


def _branch(e: Emitter, op: Any, cases: Sequence[tuple[Scalar, Any]], default: Any) -> list[Scalar]:
    """Reads the region of the first case whose condition holds, or else the default one."""
    results = _Carried(e, op, op.results)

    def choose(first: int) -> None:
        condition, region = cases[first] if first < len(cases) else (TRUE, default)
        if condition is FALSE:
            choose(first + 1)
        elif condition is TRUE:
            results.set(e.region(region, []))
        else:
            with e.block() as body:
                results.set(e.region(region, []))
            with e.block() as otherwise:
                choose(first + 1)
            e.statements.append(If(condition, tuple(body), tuple(otherwise)))

    choose(0)
    return results.current()


@handles("scf.if")
def scf_if(e: Emitter, op: Any, condition: Scalar) -> list[Scalar]:
    return _branch(e, op, [(condition, op.regions[0])], op.regions[1])


@handles("scf.index_switch")
def index_switch(e: Emitter, op: Any, selector: Scalar) -> list[Scalar]:
    conditions = [compute("eq", selector, case) for case in integers(attribute(op, "cases"))]
    return _branch(e, op, list(zip(conditions, op.regions[1:])), op.regions[0])


@handles("affine.if")
def affine_if(e: Emitter, op: Any, *operands: Scalar) -> list[Scalar]:
    constraints = attribute(op, "condition").data
    condition = TRUE
    for each in constraints.constraints:
        left, right = (affine(side, operands, constraints.num_dims) for side in (each.lhs, each.rhs))
        sides = (right, left) if each.kind.name == "ge" else (left, right)
        condition = compute("and", condition, compute("eq" if each.kind.name == "eq" else "le", *sides))
    return _branch(e, op, [(condition, op.regions[0])], op.regions[1])


@handles("affine.apply", "affine.min", "affine.max")
def affine_apply(e: Emitter, op: Any, *operands: Scalar) -> Scalar:
    return _fold(op.name.removeprefix("affine."), affine_map(attribute(op, "map").data, operands))


@handles("scf.execute_region", "memref.alloca_scope")
def execute_region(e: Emitter, op: Any) -> list[Any]:
    return e.region(op.regions[0], [])
