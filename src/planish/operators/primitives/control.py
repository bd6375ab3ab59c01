"""What the host decides at run time: sizes that come from data, branches and loops."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property

from planish.base.dtypes import BOOL, I64
from planish.base.errors import ModelError, NeedsValuesError, UnsupportedError
from planish.ir.graph import Graph, Kind, Op, Value
from planish.ir.types import TensorType
from planish.operators.primitives.build import (
    building,
    capture,
    constant,
    current,
    emit,
    emit_all,
    is_known_nonnegative,
    require,
    size_array,
)
from planish.operators.primitives.pointwise import Cast, Elementwise, cast, maximum
from planish.operators.primitives.sources import numbers
from planish.operators.primitives.trips import most_trips
from planish.operators.primitives.view_ops import Concat, Reshape, Slice
from planish.operators.primitives.views import narrow, reshape
from planish.symbolic import Size, Symbol, symbols_of
from planish.symbolic import maximum as larger

MAX_NESTING = 32
RANK_GUESSED = "assumed a rank"
MAX_LISTED_SIZES = 1 << 14
_TRACED_DEPTH = 6
ENDLESS = (1 << 63) - 1


@dataclass(frozen=True)
class ReadSize(Op):
    """Binds a symbol to the value of an i64 scalar. Reading one scalar twice gives one symbol."""

    symbol: Symbol = field(compare=False)
    kind = Kind.HOST

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.symbol,)

    def infer(self, x: TensorType) -> list[TensorType]:
        return []


class Control(Op):
    """Two of these are never the same op, since their regions are their own."""

    kind = Kind.HOST
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    @cached_property
    def _free_symbols(self) -> set[Symbol]:
        return Op.symbols(self).union(*(region.free_symbols() for region in self.regions)) - self._own_symbols()

    def _own_symbols(self) -> set[Symbol]:
        return set(self.binds)

    def symbols(self) -> set[Symbol]:
        return set(self._free_symbols)


@dataclass(frozen=True, eq=False)
class If(Control):
    """Runs the first branch where `condition` is not 0. Both take all operands.

    A size of a result on which the branches disagree is one of `fresh`.
    """

    condition: Size
    branches: tuple[Graph, Graph]
    types: tuple[TensorType, ...]
    fresh: tuple[Symbol, ...]

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.branches

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.fresh

    def infer(self, *operands: TensorType) -> list[TensorType]:
        return list(self.types)


@dataclass(frozen=True, eq=False)
class Loop(Control):
    """Runs `body` up to `limit` times, counting in `iteration`.

    The first `carried` operands are the state, which the body's first outputs replace. Its other outputs are
    stacked along a new first axis of size `trips`. If `conditional`, the loop stops when the first of the state is
    false. A size of the state that changes between iterations is one of `fresh`, as is an unknown `trips`.
    """

    limit: Size
    iteration: Symbol
    trips: Size
    carried: int
    conditional: bool
    body: Graph
    fresh: tuple[Symbol, ...]

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.fresh

    def _own_symbols(self) -> set[Symbol]:
        return {self.iteration, *self.fresh}

    def infer(self, *operands: TensorType) -> list[TensorType]:
        stacked = [TensorType(item.dtype, (self.trips, *item.shape)) for item in self.body.outputs[self.carried :]]
        return [state.type for state in self.body.inputs[: self.carried]] + stacked


def fresh_symbol(low: int | None = 0, high: Size | None = None) -> Symbol:
    """A new size that only a run can tell, with its bounds."""
    return Symbol(f"#{next(current().serials)}", low, high)


def read_size(x: Value, *, at_least_zero: bool = False) -> Size:
    """The value of a one-element tensor as a size; with `at_least_zero`, 0 in place of a negative one."""
    x = capture(cast(_element(reshape(x, ()), 0), I64))
    known = size_array(x)
    if known is not None:
        return larger(known.item(), 0) if at_least_zero else known.item()
    x = maximum(x, 0) if at_least_zero else x
    op = ReadSize(fresh_symbol(0 if at_least_zero else None))
    emit_all(op, x)
    return current().table[op, x].op.binds[0]


def elements_of(x: Value) -> list[Value]:
    """The scalars of a tensor that holds a shape. Those that do not come from data are known as sizes again."""
    count = static_size(x.size, "the number of sizes")
    if count > MAX_LISTED_SIZES:
        raise UnsupportedError(f"{x.type} is read as a list of sizes, which may hold {MAX_LISTED_SIZES:,} at most")
    return [_element(x, at) for at in range(count)]


def _element(x: Value, at: int, depth: int = _TRACED_DEPTH) -> Value:
    """Follows one element back through the ops that assemble shapes, so that equal ones are seen to be equal."""
    if x.node and depth and x.rank <= 1 and all(isinstance(part.size, int) for part in x.node.inputs):
        op = x.node.op
        operands = x.node.inputs
        if isinstance(op, Reshape):
            return _element(operands[0], at, depth - 1)
        if isinstance(op, Slice) and not op.symbols():
            return _element(operands[0], numbers([op.starts[0] + at * op.steps[0]])[0], depth - 1)
        if isinstance(op, Concat):
            for part, length in zip(operands, numbers(part.size for part in operands)):
                if at < length:
                    return _element(part, at, depth - 1)
                at -= length
        if isinstance(op, Elementwise | Cast) and x.size != 1:
            return emit(op, *(_element(part, 0 if part.size == 1 else at, depth - 1) for part in operands))
    return reshape(x if x.size == 1 else narrow(reshape(x, (x.size,)), 0, at, 1), ())


def read_sizes(x: Value) -> list[Size]:
    """The elements of an integer tensor as sizes: symbolically where they are known, else read at run time."""
    known = size_array(x)
    return list(known.flat) if known is not None else [read_size(element) for element in elements_of(x)]


def read_shape(x: Value) -> list[Size]:
    """As `read_sizes`, for sizes that are required not to be negative, which keeps them simple."""
    found = read_sizes(x)
    for extent in found:
        require(extent, "a size cannot be {}", extent)
    if size_array(x) is not None:
        return found
    elements = zip(found, elements_of(x))
    return [n if size_array(element) is not None else read_size(element, at_least_zero=True) for n, element in elements]


def static_size(size: Size, what: str) -> int:
    """A size that decides a rank or an axis. If it is symbolic, the program is specialised on first use."""
    if not isinstance(size, int):
        raise _needs(what, [], symbols_of(size))
    return size


def static_values(x: Value, what: str) -> list:
    """The elements of a tensor that decides a rank or an axis; see `static_size`."""
    if x.constant is None:
        raise _needs(what, [x], frozenset())
    return x.constant.ravel().tolist()


def guess(condition: Size, what: str) -> bool:
    """Whether the operation being built may take it that `condition` is not negative.

    It may until a call shows otherwise. The model is then built again, and the answer is no.
    """
    graph = current()
    if is_known_nonnegative(condition):
        return True
    if isinstance(condition, int) or not graph.origins or not graph.general_broadcasts.isdisjoint(graph.origins):
        return False
    # Broadcasts make the same kind of guess, so this one fails as they do: with a 1 among the sizes shown.
    require(condition, f"this program was compiled for calls in which {what}", 1, is_broadcast=True)
    return True


def guess_rank(condition: Size, what: str) -> bool:
    """A `guess` that decides a rank. The report shows it, and a front end whose model then fails can take it back."""
    holds = guess(condition, what)
    if holds and not is_known_nonnegative(condition):
        current().provenance.decide(
            current().origins, RANK_GUESSED, f"{what}; any other call is compiled when it comes"
        )
    return holds


def visible_symbols() -> set[Symbol]:
    """The symbols that have values at this point of the graph being built."""
    found: set[Symbol] = set()
    graph: Graph | None = current()
    while graph:
        found.update(graph.binders, symbols_of(*(n for x in graph.inputs for n in x.shape)))
        if graph.iteration is not None:
            found.add(graph.iteration)
        graph = graph.parent
    return found


def _needs(what: str, pending: list[Value], symbols: frozenset[Symbol]) -> UnsupportedError:
    """Finds the inputs of the model whose values or shapes, once fixed, would make these constants."""
    graphs = [current()]
    while graphs[-1].parent:
        graphs.append(graphs[-1].parent)
    root = graphs[-1]
    seen = set()
    values = set()

    def sources_of(bound: Set[Symbol]) -> list[Value]:
        return [x for graph in graphs for node in graph.binders_of(bound) for x in node.inputs]

    pending = pending + sources_of(symbols)
    while pending:
        x = pending.pop()
        if x in seen:
            continue
        seen.add(x)
        if x.node:
            symbols |= x.node.symbols()
            pending += x.node.inputs + sources_of(x.node.symbols())
        elif x.graph is root:
            values.add(x.name)
        else:
            pending += [outer for outer, inner in x.graph.captures.items() if inner is x]
    shapes = {x.name for x in root.inputs if symbols & symbols_of(*x.shape)}
    if not values and not shapes:
        return UnsupportedError(f"{what} must be known before the model runs, but is computed by it")
    message = f"{what} depends on the input {', '.join(sorted(values | shapes))}"
    return NeedsValuesError(message, frozenset(values), frozenset(shapes))


def _region() -> Graph:
    parent = current()
    depth = 1
    graph = parent
    while graph.parent:
        depth += 1
        graph = graph.parent
    if depth > MAX_NESTING:
        raise UnsupportedError(f"branches and loops are nested more than {MAX_NESTING} deep")
    region = Graph(parent=parent)
    region.origins = parent.origins
    return region


def _finish(region: Graph, results: Sequence[Value]) -> None:
    for number, value in enumerate(results):
        region.add_output(f"result_{number}", capture(value, region))


def _guessed_symbols(*regions: Graph) -> set[Symbol]:
    """Those whose sizes the regions take to equal others, which is checked only as they run."""
    guesses = (check.symbols for region in regions for check in region.requirements if check.is_broadcast)
    return set().union(*guesses, *(region.settled_by for region in regions))


def _settle(guessed: set[Symbol], marker: Value) -> None:
    """A wrong guess makes the sizes of the results wrong. So the region always runs, and later checks wait for it.

    `marker` is a result of the region that is 0.
    """
    done = read_size(marker)
    assert isinstance(done, Symbol)
    require(done, "a branch or a loop gave {} for 0", done)
    current().settled_by.update(dict.fromkeys(guessed, done))


def cond(
    predicate: Value, if_true: Callable[[], Sequence[Value]], if_false: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Builds both branches, which may use any value around them. A constant predicate builds only one."""
    condition = read_size(cast(predicate, BOOL), at_least_zero=True)
    if isinstance(condition, int):
        return list(if_true() if condition else if_false())
    if is_known_nonnegative(condition - 1) or is_known_nonnegative(-condition):
        return list(if_true() if is_known_nonnegative(condition - 1) else if_false())
    branches = _region(), _region()
    for region, build in zip(branches, (if_true, if_false)):
        with building(region):
            _finish(region, build())
    guessed = _guessed_symbols(*branches)
    if guessed:
        for region in branches:
            with building(region):
                region.add_output("marker", constant(0, I64))
    first, second = ([value.type for value in region.outputs] for region in branches)
    if [t.dtype for t in first] != [t.dtype for t in second]:
        raise ModelError(f"one branch gives {first}, and the other {second}")
    if [t.rank for t in first] != [t.rank for t in second]:
        raise _needs(f"the rank of a result (one branch gives {first}, the other {second})", [predicate], frozenset())
    inner = {symbol for region in branches for symbol in region.binders}
    fresh: dict[tuple[Size, Size], Symbol] = {}

    def join(a: Size, b: Size) -> Size:
        return a if a == b and inner.isdisjoint(symbols_of(a)) else fresh.setdefault((a, b), fresh_symbol())

    types = tuple(TensorType(a.dtype, tuple(map(join, a.shape, b.shape))) for a, b in zip(first, second))
    operands = list(branches[0].captures | branches[1].captures)
    for region in branches:
        region.inputs = [region.captures.get(x) or Value(region, x.type, name=x.name) for x in operands]
    results = list(emit_all(If(condition, branches, types, tuple(fresh.values())), *operands))
    if guessed:
        _settle(guessed, results.pop())
    return results


LoopBody = Callable[[Symbol, list[Value]], tuple[Sequence[Value], Sequence[Value]]]


def loop(
    limit: Size | None, state: Sequence[Value], body: LoopBody, *, conditional: bool = False
) -> tuple[list[Value], list[Value]]:
    """Repeats body(iteration, state) -> (next state, items), and gives the last state and the stacked items.

    See `Loop`. `body` is built again whenever it shows that a size of the state changes.
    """
    limit = ENDLESS if limit is None else larger(limit, 0)
    iteration = fresh_symbol(0, limit - 1 if limit != 0 else None)
    if conditional:
        state = [cast(reshape(state[0], ()), BOOL), *state[1:]]
    changing: dict[tuple[int, int], Symbol] = {}
    provenance = current().provenance
    recorded = len(provenance.operations)
    while True:
        provenance.forget_from(recorded)
        region = _region()
        region.iteration = iteration
        for i, x in enumerate(state):
            region.add_input(x.name, TensorType(x.dtype, tuple(changing.get((i, d), n) for d, n in enumerate(x.shape))))
        needed = {i for i, _ in changing} | ({0} if conditional else set())
        with building(region):
            after, items = map(list, body(iteration, region.inputs[: len(state)]))
            if conditional:
                after[0] = reshape(after[0], ())
            guessed = _guessed_symbols(region)
            marker = [Value(region, TensorType(I64, ()), name="marker")] if guessed else []
            region.inputs[len(state) : len(state)] = marker
            after = [capture(x) for x in after]
            # State that the body passes on untouched is only an operand, so no trip copies it.
            moving = [i for i, x in enumerate(after) if x is not region.inputs[i] or i in needed]
            _finish(region, [after[i] for i in moving] + marker + items)
        if [(x.dtype, x.rank) for x in after] != [(x.dtype, x.rank) for x in state]:
            raise ModelError(
                f"a loop starts with {[x.type for x in state]}, but goes on with {[x.type for x in after]}"
            )
        changed = [(i, d) for i, x in enumerate(after) for d, n in enumerate(x.shape) if n != region.inputs[i].shape[d]]
        if all(place in changing for place in changed):
            break
        changing |= {place: fresh_symbol() for place in changed if place not in changing}
    varying = {iteration, *changing.values(), *region.binders}
    if any(varying & symbols_of(*item.shape) for item in items):
        raise UnsupportedError("a loop stacks values whose shape may change from one iteration to the next")
    trips = limit
    fresh = tuple(changing.values())
    if conditional:
        trips = fresh_symbol()
        fresh += (trips,)
        if isinstance(limit, int):  # with a limit, a GPU can be given every trip ahead
            limit = min(limit, most_trips(state, region.inputs, after) or limit)
    carried = [*(state[i] for i in moving), *(constant(0, I64) for _ in marker)]
    still = [i for i in range(len(state)) if i not in moving]
    order = [*moving, *range(len(state), len(state) + len(marker)), *still]
    region.inputs[: len(order)] = [region.inputs[i] for i in order]
    op = Loop(limit, iteration, trips, len(carried), conditional, region, fresh)
    results = emit_all(op, *carried, *(state[i] for i in still), *region.captures)
    if guessed:
        _settle(guessed, results[len(moving)])
    last = dict(zip(moving, results))
    return [last.get(i, x) for i, x in enumerate(state)], results[len(carried) :]
