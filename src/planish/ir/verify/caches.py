"""A tensor has spare room, and a stage keeps old rows, only as one of the block's caches says."""

from planish.ir.loops import Block, Cache, Group, Stage
from planish.ir.tensors import Tensor
from planish.ir.types import Axis
from planish.ir.verify.common import expect
from planish.symbolic import Size, Symbol, maximum, proves_nonnegative


def verify_caches(block: Block) -> None:
    groups = [step for step in block.steps if isinstance(step, Group)]
    writers = {stage.target: group for group in groups for stage in group.stages}
    cached: set[Tensor] = set()
    for cache in block.caches:
        for past, present in cache.pairs:
            expect(past in block.inputs, past, "starts a cache, and is no input")
            expect(present in block.outputs and present in writers, present, "ends a cache, and is no stage's output")
            expect(cached.isdisjoint([past, present]), present, "belongs to two caches")
            cached.update([past, present])
            _verify_pair(block, cache, past, present)
            expect(len(writers[present].stages) == 1, present, "grows in place, and shares its loops")
            _verify_writer(cache, past, writers[present].stages[0])
    for group in groups:
        for stage in group.stages:
            expect(stage.kept is None or stage.target in cached, stage.target, "keeps rows, and is in no cache")
            for tensor in (stage.target, *stage.reads()):
                expect(tensor.room is None or tensor in cached, tensor, "has spare room, and is in no cache")


def _are_equal(block: Block, a: Size, b: Size) -> bool:
    """A model may give a size a name in one place and a number in another, and require the two to be equal."""

    def holds(condition: Size) -> bool:
        known = (0, *(requirement.condition for requirement in block.requirements))
        return any(proves_nonnegative(condition - each) for each in known)

    return a == b or (holds(a - b) and holds(b - a))


def _verify_pair(block: Block, cache: Cache, past: Tensor, present: Tensor) -> None:
    expect(0 <= cache.axis < past.type.rank, past, "lacks the axis of its cache")
    before, after = ([n for d, n in enumerate(x.type.shape) if d != cache.axis] for x in (past, present))
    is_alike = past.type.rank == present.type.rank and past.type.dtype is present.type.dtype
    is_alike = is_alike and all(_are_equal(block, a, b) for a, b in zip(before, after))
    expect(is_alike, present, f"differs from {past} by more than its length")
    _verify_room(past, cache.axis, cache.past_capacity)
    _verify_room(present, cache.axis, cache.capacity)


def _verify_room(tensor: Tensor, axis: int, capacity: Symbol) -> None:
    room = list(tensor.type.shape)
    room[axis] = maximum(room[axis], capacity)
    expect(tensor.room == tuple(room), tensor, "does not have the room that its cache gives it")


def _verify_writer(cache: Cache, past: Tensor, stage: Stage) -> None:
    kept = cache.axis, past.type.shape[cache.axis] * cache.is_in_place
    expect(stage.kept == kept, stage.target, f"keeps other rows than those of {past}")
    expect(isinstance(stage.index[cache.axis], Axis), stage.target, "has no loop along the axis that grows")
