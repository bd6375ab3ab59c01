"""The loop IR: stages that each define a tensor by a scalar expression, and the groups that they are fused into."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from planish.base.dtypes import I64, DType
from planish.base.origins import NO_ORIGINS, Origins
from planish.ir import scalars
from planish.ir.formats import BlockScaled
from planish.ir.requirements import Requirement
from planish.ir.scalars import Load, Scalar
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, Index, axes_in
from planish.symbolic import Size, Symbol, substitute

Rewrite = Callable[[Scalar], Scalar]


@dataclass(frozen=True)
class Core:
    """The part of a stage that looks at many elements to make one. The stage's body reads it as `Result`."""

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def inner_axes(self) -> tuple[Axis, ...]:
        """The axes that it runs over for each element of the stage."""
        return ()

    @property
    def operand_axes(self) -> tuple[Axis, ...]:
        """The axes that its operands may use, besides the stage's."""
        return self.inner_axes

    def operands(self) -> dict[str, Scalar]:
        """Its scalar expressions, by the names of their fields."""
        return {name: item for name, item in vars(self).items() if isinstance(item, Scalar)}

    def map(self, rewrite: Rewrite) -> Self:
        return replace(self, **{name: rewrite(item) for name, item in self.operands().items()})


@dataclass(frozen=True)
class Reduction(Core):
    """The `term`s along `axes`, combined into one."""

    combine: str  # add, mul, max or min
    axes: tuple[Axis, ...]
    term: Scalar

    @property
    def dtype(self) -> DType:
        return self.term.dtype

    @property
    def inner_axes(self) -> tuple[Axis, ...]:
        return self.axes


@dataclass(frozen=True)
class Window:
    """Output `row` and `tap` read the input at `position` = row * stride + tap * dilation. Either may be 0."""

    row: Size
    tap: Size
    position: Axis
    stride: int
    dilation: int

    @property
    def taps(self) -> Size:
        return self.tap.extent if isinstance(self.tap, Axis) else 1

    def footprint(self, rows: Size) -> Size:
        return (rows - 1) * self.stride + (self.taps - 1) * self.dilation + 1


@dataclass(frozen=True)
class Contraction(Core):
    """The sum of left * right over `depth` and the windows' taps: matmul, einsum and every convolution.

    `left` depends on `batch`, `rows` and `depth`, with a position in place of each window's row. `right` depends on
    `batch`, `columns`, `depth` and the taps. Both may be narrower than the `accumulator`.
    """

    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    depth: tuple[Axis, ...]
    windows: tuple[Window, ...]
    left: Scalar
    right: Scalar
    accumulator: DType

    @property
    def dtype(self) -> DType:
        return self.accumulator

    @property
    def taps(self) -> tuple[Axis, ...]:
        return tuple(w.tap for w in self.windows if isinstance(w.tap, Axis))

    @property
    def inner_axes(self) -> tuple[Axis, ...]:
        return self.taps + self.depth

    @property
    def operand_axes(self) -> tuple[Axis, ...]:
        return self.inner_axes + tuple(w.position for w in self.windows)

    @property
    def left_axes(self) -> tuple[Axis, ...]:
        windowed = {w.row for w in self.windows}
        plain = tuple(row for row in self.rows if row not in windowed)
        return self.batch + plain + tuple(w.position for w in self.windows) + self.depth

    def left_by_taps(self) -> Scalar:
        """`left`, in terms of each window's row and tap in place of its position."""
        return self.left.substitute({w.position: w.row * w.stride + w.tap * w.dilation for w in self.windows})

    def as_reduction(self) -> Reduction:
        """The same sum, for a schedule that has no tiles."""
        factors = (scalars.cast(factor, self.accumulator) for factor in (self.left_by_taps(), self.right))
        return Reduction("add", self.inner_axes, scalars.apply("mul", *factors))


@dataclass(frozen=True)
class ScaledContraction(Contraction):
    """A contraction with quantised weights. `right` is their value, so any schedule of a contraction gives its result.

    A better one reads the parts that `right` is made from: loads from matrices with one row for each column.
    """

    format: BlockScaled
    word: Scalar
    scale: Scalar
    zero: Scalar | None
    may_round_left: bool

    @property
    def parts(self) -> list[Scalar]:
        return [self.word, self.scale] if self.zero is None else [self.word, self.scale, self.zero]


@dataclass(frozen=True)
class Attention(Core):
    """softmax(score) times `value`, along `keys`, where `score` reads the sum of query * key over `depth` as `Result`.

    With `zero_undefined`, a row whose softmax is NaN weighs nothing. With a `band`, the last features are instead the
    weights of the keys at those distances from the query, and 0 where there is no such key.
    """

    batch: tuple[Axis, ...]
    queries: Axis
    keys: Axis
    depth: Axis
    features: Axis
    query: Scalar
    key: Scalar
    value: Scalar
    score: Scalar
    zero_undefined: bool
    band: range = range(0)

    @property
    def dtype(self) -> DType:
        return self.score.dtype

    @property
    def inner_axes(self) -> tuple[Axis, ...]:
        return self.keys, self.depth


@dataclass(frozen=True)
class Scan(Core):
    """The running total of `term` along one of the stage's axes."""

    combine: str
    along: Axis
    term: Scalar

    @property
    def dtype(self) -> DType:
        return self.term.dtype


@dataclass(frozen=True)
class Ranking(Core):
    """Element n of the stage's axis `along` is the position among `candidates` of the n-th least `key`.

    Equal keys keep their order. `along` is 0 where only the least is wanted.
    """

    along: Size
    candidates: Axis
    key: Scalar

    @property
    def dtype(self) -> DType:
        return I64

    @property
    def inner_axes(self) -> tuple[Axis, ...]:
        return (self.candidates,)


@dataclass(frozen=True)
class Scatter(Core):
    """Once the body has filled the target, each `update` in row-major order goes to the element that `place` loads."""

    combine: str | None
    axes: tuple[Axis, ...]
    place: Scalar  # a load of the stage's own target
    update: Scalar

    @property
    def dtype(self) -> DType:
        return self.update.dtype

    @property
    def inner_axes(self) -> tuple[Axis, ...]:
        return self.axes


class ForestPlaces(NamedTuple):
    """What a walk down a tree fills in. Each is an axis, or 0 where there is one to choose from."""

    tree: Size
    node: Size
    column: Size
    side: Size
    leaf: Size


@dataclass(frozen=True)
class Forest(Core):
    """The `weight`s of the leaves that a row reaches, combined in the order of the trees. See `forests.Forest`.

    From a `root`, a walk goes on to the `child` on side 1 if the `key` in the node's `column` is above its `threshold`,
    and else to that on side 0, until the node's number is that of a leaf.
    """

    combine: str
    depth: int
    index: Index
    """The stage's row, group and output."""
    places: ForestPlaces
    root: Scalar
    column: Scalar
    key: Scalar
    threshold: Scalar
    child: Scalar
    weight: Scalar

    @property
    def dtype(self) -> DType:
        return self.weight.dtype

    @property
    def inner_axes(self) -> tuple[Axis, ...]:
        return axes_in([self.places.tree])

    @property
    def operand_axes(self) -> tuple[Axis, ...]:
        return axes_in(self.places)


def extent_of(place: Size) -> Size:
    """Of an axis, or of the 0 that stands for an axis of one element."""
    return place.extent if isinstance(place, Axis) else 1


@dataclass(frozen=True)
class Patch(Scatter):
    """A scatter into a window: no two updates meet, so they may be made in any order."""


@dataclass(eq=False)
class Stage:
    """For all `axes`: target[index] = body. Every element of the target is written once."""

    target: Tensor
    axes: tuple[Axis, ...]
    index: Index
    body: Scalar
    core: Core | None = None
    origins: Origins = NO_ORIGINS
    kept: tuple[int, Size] | None = None
    """A dimension of the target, and how many places along it hold the body's values already. See `Cache`."""
    is_in_place: bool = False
    """For a scatter whose body is a load: the target takes over that tensor's memory, so the body need not run."""

    def expressions(self) -> list[Scalar]:
        """The operands of its core, and then its body."""
        operands = self.core.operands() if self.core else {}
        return [*operands.values(), self.body]

    def loads(self) -> list[Load]:
        return [load for load in scalars.loads_in(*self.expressions()) if load.tensor is not self.target]

    def reads(self) -> list[Tensor]:
        return list(dict.fromkeys(load.tensor for load in self.loads()))

    def map(self, rewrite: Rewrite) -> Stage:
        return replace(self, body=rewrite(self.body), core=self.core.map(rewrite) if self.core else None)

    def reindex(self, axes: tuple[Axis, ...], mapping: dict[Symbol, Size]) -> None:
        """Ranges over other axes, given the old ones in terms of them."""
        self.axes = axes
        self.body = self.body.substitute(mapping)
        self.index = tuple(substitute(i, mapping) for i in self.index)


@dataclass(eq=False)
class Group:
    """A fused operator: stages that run one after another on each tile of the loops that they share."""

    stages: list[Stage]
    shared: list[tuple[Axis, ...]]
    """For each stage, its own names for the shared loops."""
    local: set[Tensor] = field(default_factory=set)
    """Targets that nothing outside reads: they live only as long as a tile."""

    @property
    def origins(self) -> Origins:
        return NO_ORIGINS.union(*(stage.origins for stage in self.stages))

    def reads(self) -> list[Tensor]:
        own = {stage.target for stage in self.stages}
        return list(dict.fromkeys(t for stage in self.stages for t in stage.reads() if t not in own))

    def writes(self) -> list[Tensor]:
        return [stage.target for stage in self.stages if stage.target not in self.local]


@dataclass(eq=False)
class ReadSize:
    """Gives a symbol the value of a one-element i64 tensor."""

    symbol: Symbol
    source: Tensor
    origins: Origins


@dataclass(eq=False)
class Branch:
    """Runs `bodies[0]` where `condition` is not 0, else `bodies[1]`. Each takes all of `operands`."""

    condition: Size
    operands: list[Tensor]
    bodies: tuple[Block, Block]
    results: list[Tensor]
    binds: tuple[Symbol, ...]
    origins: Origins


@dataclass(eq=False)
class Repeat:
    """The lowered form of `operators.Loop`, whose conventions it keeps."""

    limit: Size
    iteration: Symbol
    trips: Size
    carried: int
    conditional: bool
    operands: list[Tensor]
    body: Block
    results: list[Tensor]
    binds: tuple[Symbol, ...]
    origins: Origins
    consumed: set[int] = field(default_factory=set)
    """Of the state that is updated in place, the positions at which the result takes over the operand's memory."""

    def updated_in_place(self) -> list[int]:
        """The positions of the state whose next value lies where the last one did."""
        heirs = self.body.last_heirs()
        return [n for n in range(self.carried) if heirs.get(self.body.inputs[n]) is self.body.outputs[n]]


HostStep = ReadSize | Branch | Repeat


@dataclass(eq=False)
class Cache:
    """Pairs of an input and an output that starts as that input, and may be longer along `axis`.

    The caller sets the symbols. While they are 0, the tensors are dense and apart, like any others.
    """

    axis: int
    past_capacity: Symbol
    """The extent that the inputs have in memory along the axis."""
    capacity: Symbol
    """The same for the outputs."""
    is_in_place: Symbol
    """1 if each output lies where its input does."""
    pairs: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    @property
    def symbols(self) -> tuple[Symbol, Symbol, Symbol]:
        return self.past_capacity, self.capacity, self.is_in_place


@dataclass(eq=False)
class Block:
    """A lowered graph or region. Its inputs and outputs are row-major, and share memory only as `heirs` says."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    steps: list[Group | HostStep]
    requirements: list[Requirement]
    caches: list[Cache] = field(default_factory=list)

    def heirs(self) -> dict[Tensor, Tensor]:
        """In program order, each tensor that is overwritten, with the one that takes over its memory."""
        found: dict[Tensor, Tensor] = {}
        for step in self.steps:
            if isinstance(step, Group):
                found |= {scalars.as_load(s.body).tensor: s.target for s in step.stages if s.is_in_place}
            elif isinstance(step, Repeat):
                found |= {step.operands[n]: step.results[n] for n in sorted(step.consumed)}
        return found

    def last_heirs(self) -> dict[Tensor, Tensor]:
        """Each tensor that is overwritten, with the last one to hold its memory."""
        found: dict[Tensor, Tensor] = {}
        for old, new in reversed(self.heirs().items()):
            found[old] = found.get(new, new)
        return found

    def groups(self) -> list[Group]:
        """Every group in program order, those inside control flow too."""
        found: list[Group] = []
        for step in self.steps:
            if isinstance(step, Group):
                found.append(step)
            else:
                found += [group for body in bodies_of(step) for group in body.groups()]
        return found


def bodies_of(step: HostStep) -> tuple[Block, ...]:
    if isinstance(step, Branch):
        return step.bodies
    return (step.body,) if isinstance(step, Repeat) else ()


def symbols_bound(step: Group | HostStep) -> tuple[Symbol, ...]:
    if isinstance(step, Group):
        return ()
    return (step.symbol,) if isinstance(step, ReadSize) else step.binds


def tensors_read(step: Stage | Group | HostStep) -> list[Tensor]:
    if isinstance(step, Stage | Group):
        return step.reads()
    return [step.source] if isinstance(step, ReadSize) else step.operands
