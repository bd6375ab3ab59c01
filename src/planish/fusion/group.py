"""The second fusion: joins stages that can run tile by tile under the same outer loops."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from planish.base.origins import Origins, Provenance
from planish.fusion.layout import typical_stride
from planish.fusion.partition import Partition
from planish.ir import loops
from planish.ir.imperative.routines import Routine
from planish.ir.loops import Group, HostStep, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import Axis, Index, axes_in, typical, volume

MAX_STAGES = 16
SMALL_WORK = 1 << 13  # elements that one thread finishes before a second could join in
MIN_TILES = 8  # fewer would leave threads idle
_TILED_READER = "a contraction reads each element many times, so what cannot be inlined in its operand is stored first"
_CACHE = "a cache that grows in place is written only in part"
_FOREST = "a tree ensemble has loops of its own"
_IN_PLACE = "an update in place writes only a part of its tensor"
_TILED_WRITER = "a contraction takes in only pointwise work on its own tile, with one result"


class _Access(NamedTuple):
    """A load or a store, by the stage of this number in its cluster."""

    stage: int
    tensor: Tensor
    place: Index


@dataclass(eq=False)
class _Cluster:
    """A group while it is formed."""

    stages: list[Stage]
    shared: list[tuple[Axis, ...]]
    position: int
    part: int | None
    accesses: list[_Access] = field(default_factory=list)

    @property
    def work(self) -> int:
        return max(_work(stage) for stage in self.stages)


def _work(stage: Stage) -> int:
    return typical(volume(stage.axes + (stage.core.inner_axes if stage.core else ())))


def independent_axes(stage: Stage) -> tuple[Axis, ...]:
    """The axes whose iterations may be split between tiles."""
    core = stage.core
    if isinstance(core, loops.Scan | loops.Ranking):
        return tuple(axis for axis in stage.axes if axis is not core.along)
    return () if isinstance(core, loops.Scatter | Routine) else stage.axes


def _ends(writer: Stage, reader: Stage) -> Origins:
    """The operations on either side of an edge."""
    return frozenset([*sorted(writer.origins)[-1:], *sorted(reader.origins)[:1]])


def _stands_alone(cluster: _Cluster) -> bool:
    stage = cluster.stages[0]
    has_own_schedule = isinstance(stage.core, loops.Contraction | loops.Attention | loops.Forest | Routine)
    return has_own_schedule or _is_written_in_part(stage)


def _is_written_in_part(stage: Stage) -> bool:
    return stage.kept is not None or stage.is_in_place


class Grouper:
    """Takes stages in order. A group runs at one position, so no join can make a cycle that this does not see."""

    def __init__(self, provenance: Provenance, parts: Partition) -> None:
        self.provenance = provenance
        self.parts = parts
        self.clock = count()
        self.barrier = -1  # nothing moves across a step of the host, or an update in place
        self.steps: dict[_Cluster | HostStep, int] = {}
        self.writer: dict[Tensor, _Cluster] = {}
        self.readers: dict[Tensor, dict[_Cluster | HostStep, None]] = defaultdict(dict)
        self.latest: dict[int | None, _Cluster] = {}

    def add_host_step(self, step: HostStep) -> None:
        self.barrier = self.steps[step] = next(self.clock)
        for tensor in loops.tensors_read(step):
            self.readers[tensor][step] = None

    def add_stage(self, stage: Stage) -> None:
        accesses = [_Access(0, load.tensor, load.sizes) for load in stage.loads()]
        accesses.append(_Access(0, stage.target, stage.index))
        part = self.parts.part(stage.origins)
        cluster = _Cluster([stage], [independent_axes(stage)], next(self.clock), part, accesses)
        self._register(cluster)
        for other in self._candidates(cluster):
            if other in self.steps and other.position > self.barrier and other.part == cluster.part:
                first, second = sorted((other, cluster), key=lambda c: c.position)
                joined = self._join(first, second)
                if isinstance(joined, str):
                    self.provenance.decide(other.stages[-1].origins | stage.origins, "kept in separate kernels", joined)
                else:
                    cluster = joined
        self.latest[cluster.part] = cluster
        if stage.is_in_place:
            self.barrier = cluster.position

    def groups(self, outputs: list[Tensor]) -> list[Group | HostStep]:
        """The steps of the block, in the order in which they run."""
        returned = set(outputs)
        return [
            self._group(s, returned) if isinstance(s, _Cluster) else s
            for s in sorted(self.steps, key=self.steps.__getitem__)
        ]

    def _group(self, cluster: _Cluster, returned: set[Tensor]) -> Group:
        private = [stage.target for stage in cluster.stages if list(self.readers[stage.target]) == [cluster]]
        return Group(cluster.stages, cluster.shared, set(private) - returned)

    def _register(self, cluster: _Cluster) -> None:
        self.steps[cluster] = cluster.position
        for number, tensor, _ in cluster.accesses:
            if tensor is cluster.stages[number].target:
                self.writer[tensor] = cluster
            else:
                self.readers[tensor][cluster] = None

    def _candidates(self, cluster: _Cluster) -> list[_Cluster]:
        """Producers, and the last other reader of a large input: those that save the most bytes first."""
        stage = cluster.stages[0]
        for writer in dict.fromkeys(self.writer[tensor] for tensor in stage.reads() if tensor in self.writer):
            if cluster.part is None and (_stands_alone(cluster) or _stands_alone(writer)):
                if stage.kept or writer.stages[0].kept:
                    reason = _CACHE
                elif isinstance(stage.core, loops.Forest) or isinstance(writer.stages[0].core, loops.Forest):
                    reason = _FOREST
                elif stage.is_in_place or writer.stages[0].is_in_place:
                    reason = _IN_PLACE
                else:
                    reason = _TILED_READER if _stands_alone(cluster) else _TILED_WRITER
                self.provenance.decide(_ends(writer.stages[-1], stage), "kept in separate kernels", reason)
        if _stands_alone(cluster):
            return []
        found: dict[_Cluster, int] = defaultdict(int)
        for tensor in cluster.stages[0].reads():
            size = typical(tensor.type.bytes)
            if tensor in self.writer:
                found[self.writer[tensor]] += 2 * size
            other_reader = next((reader for reader in reversed(self.readers[tensor]) if reader is not cluster), None)
            if isinstance(other_reader, _Cluster) and 2 * typical(tensor.type.size) > cluster.work:
                found[other_reader] += size
        if cluster.part is not None and cluster.part in self.latest:
            found.setdefault(self.latest[cluster.part], 0)
        return sorted((other for other in found if not _stands_alone(other)), key=lambda other: -found[other])

    def _join(self, first: _Cluster, second: _Cluster) -> _Cluster | str:
        """The two as one cluster, or why they stay apart."""
        forced = first.part is not None
        if len(first.stages) + len(second.stages) > MAX_STAGES and not forced:
            return "the kernel would grow too large"
        readers = (reader for stage in first.stages for reader in self.readers[stage.target])
        writers = (self.writer[tensor] for _, tensor, _ in second.accesses if tensor in self.writer)
        if all(reader in (first, second) or self.steps[reader] > second.position for reader in readers):
            position = second.position
        elif all(writer in (first, second) or writer.position < first.position for writer in writers):
            position = first.position
        else:
            return "another kernel has to run between them"
        pairs = _common_loops(first, second)
        shared = [tuple(own[i] for i, _ in pairs) for own in first.shared]
        shared += [tuple(own[j] for _, j in pairs) for own in second.shared]
        later = [access._replace(stage=access.stage + len(first.stages)) for access in second.accesses]
        joined = _Cluster(first.stages + second.stages, shared, position, first.part, first.accesses + later)
        drawback = None if forced else _drawback(joined)
        if drawback:
            return drawback
        for old in (first, second):
            del self.steps[old]
            for _, tensor, _ in old.accesses:
                self.readers[tensor].pop(old, None)
        self._register(joined)
        return joined


def _common_loops(first: _Cluster, second: _Cluster) -> list[tuple[int, int]]:
    """Pairs of shared loops, one of each cluster, along which `second` needs only the same iteration of `first`."""

    def matches(a: _Access, b: _Access) -> set[tuple[int, int]]:
        own = first.shared[a.stage]
        other = second.shared[b.stage]
        found = set()
        for x, y in zip(a.place, b.place):
            if isinstance(x, Axis) and isinstance(y, Axis) and x.extent == y.extent and x in own and y in other:
                found.add((own.index(x), other.index(y)))
        return found

    meetings = [(a, b) for a in first.accesses for b in second.accesses if a.tensor is b.tensor]
    if not meetings:
        return []
    edges = [(a, b) for a, b in meetings if a.tensor is first.stages[a.stage].target]
    if not edges:  # they only read the same tensors, so the widest of those decides
        edges = [max(meetings, key=lambda pair: len(axes_in(pair[0].place)))]
    pairs = sorted(set.intersection(*(matches(a, b) for a, b in edges)))
    # A loop of either cluster may stand in one pair only.
    by_first = dict(pairs)
    by_second = {j: i for i, j in by_first.items()}
    return [(i, j) for j, i in by_second.items()]


def _has_any_number_of_small_tiles(cluster: _Cluster) -> bool:
    """As a norm over [N, 256] has. A call with few rows has too little work for a second thread anyway."""
    if isinstance(volume(cluster.shared[0]), int):
        return False
    for stage, shared in zip(cluster.stages, cluster.shared):
        inner = stage.core.inner_axes if stage.core else ()
        tile = volume(axis for axis in (*stage.axes, *inner) if axis not in shared)
        if not isinstance(tile, int) or tile > 2 * SMALL_WORK:
            return False
    return True


def _drawback(cluster: _Cluster) -> str | None:
    """Why these stages would run slower together than apart, if they would."""
    if cluster.work <= SMALL_WORK and all(isinstance(volume(stage.axes), int) for stage in cluster.stages):
        inner = (volume(stage.core.inner_axes) for stage in cluster.stages if stage.core)
        if all(isinstance(size, int) for size in inner):
            return None
    if typical(volume(cluster.shared[0])) < MIN_TILES and not _has_any_number_of_small_tiles(cluster):
        return "they share too few loop iterations to keep the threads busy"
    for stage, shared in zip(cluster.stages, cluster.shared):
        rest = [axis for axis in stage.axes if axis not in shared]
        contiguous = any(typical_stride(stage.target.offset(stage.index), axis) == 1 for axis in shared)
        if contiguous and typical(volume(rest)) > MIN_TILES:
            return "a tile would write short pieces of many rows"
    return None
