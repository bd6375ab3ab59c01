"""Keeps a long `for` over a range as a loop of the program, where tracing would unroll it.

The body is run once more, with a symbol for the counter. If anything stands in the way, all that it did is undone and
the loop is unrolled after all, so keeping it never changes the result.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from planish import operators as ops
from planish.base.errors import ModelError
from planish.frontends.convention import describe
from planish.frontends.trace.control import State, trip_count, until_typed
from planish.frontends.trace.memory import LayoutError, Memory, View, carried_into
from planish.frontends.trace.promotion import size
from planish.frontends.trace.python.effects import tracers_in
from planish.frontends.trace.python.source import LoopSite
from planish.frontends.trace.recording import NotKeptError, TraceError, active, is_tracing, operation
from planish.frontends.trace.tracer import Tracer, length
from planish.ir.graph import Value
from planish.symbolic import Size, Symbol

# Unrolled trips fuse with each other, so a loop is kept only where it would record more operations than this.
_MOST_UNROLLED = 256
_MOST_UNROLLED_INSIDE = 32  # within a loop that is kept
_FUSED_OPERATIONS = 32  # about as many as one kernel takes
_MOST_FAILURES = 3  # of one loop in a trace. The first trips often differ from the rest, so it is tried again


class RangeLoop:
    """Yields the trips that are unrolled. If it keeps the rest, `results` has the variables as they leave the loop."""

    def __init__(self, site: LoopSite, function: Callable[..., Any], bounds: tuple[Any, ...], frame: FrameType) -> None:
        self.site = site
        self.results: dict[str, Any] = {}
        self._trips = self._run(function, bounds, frame)

    def __iter__(self) -> Iterator[Any]:
        return self._trips

    def _run(self, function: Callable[..., Any], bounds: tuple[Any, ...], frame: FrameType) -> Iterator[Any]:
        if function is not range or not is_tracing() or not 1 <= len(bounds) <= 3:
            yield from function(*bounds)
            return
        if any(isinstance(x, Tracer) for x in bounds):
            start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
            first = size(start)
            stride = range(0, 0, step).step
            count = trip_count(first, size(stop), stride)
            if not isinstance(count, int):
                self._keep_or_explain(frame, first, count, stride)
                return
            trips = range(count)
        else:
            whole = range(*bounds)
            first, stride, trips = whole.start, whole.step, range(len(whole))
        recorded = len(ops.current().provenance.operations)
        for done in trips:
            rest = len(trips) - done
            operations = len(ops.current().provenance.operations) - recorded
            if self._is_worth_keeping(done, rest, operations):
                at_once = self._trips_at_once(operations // done if done else self.site.operations, rest)
                if rest % at_once == 0 and self._try_to_keep(frame, first + done * stride, rest, stride, at_once):
                    return
            yield length(first + done * stride)

    def _is_worth_keeping(self, done: int, rest: int, operations: int) -> bool:
        trace = active()
        if not trace.keeps_loops or rest < 2 or trace.failures[self.site] >= _MOST_FAILURES:
            return False
        if trace.kept_depth:
            return self.site.has_inner_loop or rest * self.site.operations > _MOST_UNROLLED_INSIDE
        return operations * rest > _MOST_UNROLLED * done

    def _trips_at_once(self, operations: int, rest: int) -> int:
        """Trips that only compute fuse with each other, so several make one trip of the program's loop."""
        if self.site.assigns_items or self.site.has_inner_loop:
            return 1
        most = max(1, _FUSED_OPERATIONS // max(operations, 1))
        # Each power of two divides the next, so unrolling a few more trips always leads to a multiple.
        return 1 << (min(most, rest).bit_length() - 1)

    def _try_to_keep(self, frame: FrameType, first: Size, count: int, step: int, at_once: int) -> bool:
        # Whatever is wrong with the user's own code shows again when the loop is unrolled.
        with suppress(Exception):
            self.results = _Attempt(self.site, frame, at_once).keep(first, count, step)
            active().has_kept_loops = True
            return True
        active().failures[self.site] += 1
        return False

    def _keep_or_explain(self, frame: FrameType, first: Size, count: Size, step: int) -> None:
        try:
            self.results = _Attempt(self.site, frame).keep(first, count, step)
        except LayoutError:
            raise
        except NotKeptError as error:
            raise TraceError(
                f"this loop's length is not known until the program runs, and it cannot be kept, since {error}: "
                "use planish.fori_loop or planish.scan, or make its bounds static"
            ) from None


class _Attempt:
    def __init__(self, site: LoopSite, frame: FrameType, at_once: int = 1) -> None:
        self.site = site
        self.at_once = at_once
        self.globals = frame.f_globals
        self.variables = dict(frame.f_locals)
        code = frame.f_code
        own = set(code.co_varnames).difference(code.co_cellvars)
        if code.co_flags & inspect.CO_OPTIMIZED and (shared := {site.counter, *site.assigned} - own):
            raise NotKeptError(f"it assigns to '{min(shared)}', which another function can see")
        stay = {name for name in site.only_augmented if _is_array(self.variables.get(name))}
        carried = sorted(site.assigned & site.live - stay)
        if unbound := set(carried) - self.variables.keys():
            raise NotKeptError(f"'{min(unbound)}' has no value before it")
        self.start = {name: self.variables[name] for name in carried}
        read = (site.reads - site.assigned - {site.counter}) | stay
        visible = tracers_in(self.variables.get(name, self.globals.get(name)) for name in sorted(read))
        writable = (x.shown.memory for x in visible if _is_array(x) and not x.shown.read_only)
        self.memories = [memory for memory in dict.fromkeys(writable) if memory.graph is ops.current()]
        self.borrowed = [x.shown.memory for x in tracers_in(self.start.values()) if _is_array(x)]
        """Those of the variables that the loop rebinds. Its first trip reads copies of them."""
        self.readable = {x.shown.memory for x in visible if _is_array(x)}

    def keep(self, first: Size, count: Size, step: int) -> dict[str, Any]:
        """The variables after the loop. If it fails, it leaves no mark."""
        trace = active()
        provenance = ops.current().provenance
        recorded = len(provenance.operations)
        copies = len(trace.copies)
        weights_sliced = trace.weights_sliced
        counter = {}
        if self.site.counter in self.site.live:
            if not ops.is_known_nonnegative(count - 1):
                raise NotKeptError(f"'{self.site.counter}' is used after it")
            counter = {self.site.counter: length(first + (count - 1) * step)}
        try:
            with operation("for", has_body=True):
                state = State(self.start)
                last = until_typed(lambda: self._build(state, first, count, step))
                if trace.weights_sliced > weights_sliced and isinstance(count, int):
                    raise NotKeptError("only unrolled can each trip have its weights packed")
                return counter | self._finish(state, last, count)
        except Exception:
            provenance.forget_from(recorded)
            del trace.copies[copies:]
            raise

    def _build(self, state: State, first: Size, count: Size, step: int) -> list[Value]:
        def body(iteration: Symbol, carried: list[Value]) -> tuple[list[Value], list[Value]]:
            with carried_into(self.memories, carried):
                counters = [first + (iteration * self.at_once + n) * step for n in range(self.at_once)]
                after = self._trip(state, counters, carried[len(self.memories) :])
                return [*(memory.contents for memory in self.memories), *after], []

        start = [*(memory.contents for memory in self.memories), *state.start(self.start)]
        return ops.loop(count // self.at_once, start, body)[0]

    def _trip(self, state: State, counters: list[Size], carried: list[Value]) -> list[Value]:
        trace = active()
        before = state.nest(carried, is_ordered=False)
        variables = self.variables | before
        writes = {memory.counter: memory.counter.writes for memory in (*self.readable, *self.borrowed)}
        trace.kept_depth += 1
        try:
            for counter in counters:
                variables[self.site.counter] = length(counter)
                exec(self.site.body, self.globals, variables)
        finally:
            trace.kept_depth -= 1
        for shared, count in writes.items():
            holders = [m for m in (*self.readable, *self.borrowed) if m.counter is shared]
            if shared.writes == count:
                continue
            if len(holders) > 1 or holders[0] not in self.readable:
                raise NotKeptError("it changes an array that may share memory with another")
            holders[0].check_is_known()  # the write may have gone to a reshape of it, which ends with the trip
        after = {name: variables[name] for name in self.start}
        self._check_variables(before, after)
        try:
            values = state.flatten(after, "a variable goes from {} to {}")
        except ModelError as error:
            raise NotKeptError(str(error)) from None
        if [x.type for x in values] != [x.type for x in carried]:
            raise NotKeptError("a variable changes its shape")
        return values

    def _check_variables(self, before: dict[str, Any], after: dict[str, Any]) -> None:
        """The program's loop carries values. So no variable may stand for memory that another can reach."""
        started, given, made = (describe(nested, "")[1] for nested in (self.start, before, after))
        if any(x.shown.memory.counter.writes for x in given.values()):
            raise NotKeptError("it changes an array, and then gives its name to another")
        taken = {memory.counter for memory in (*self.readable, *(x.shown.memory for x in given.values()))}
        for path, x in made.items():
            if type(x) is not Tracer or (x.weak and not _is_traced_number(started.get(path))):
                raise NotKeptError(f"'{path[1:]}' is not an array, and would lose Python's arithmetic")
            if _is_array(x):
                memory = x.shown.memory
                if memory.counter in taken or memory.graph is not ops.current() or x.shown.read_only or not x.ndim:
                    raise NotKeptError(f"'{path[1:]}' becomes another name for an array")
                taken.add(memory.counter)

    def _finish(self, state: State, last: list[Value], count: Size) -> dict[str, Any]:
        for memory, contents in zip(self.memories, last):
            if contents is not memory.contents:
                memory.replace(contents)
        results = state.nest(last[len(self.memories) :], is_ordered=False)
        if ops.is_known_nonnegative(count - 1):
            return results
        # With no trips, a variable is still the array that it was.
        tree, leaves = describe(results, "")
        for path, x in describe(self.start, "")[1].items():
            if _is_array(x):
                leaves[path] = Tracer(View(leaves[path].value, Memory(leaves[path].value, may_be=x.shown.memory)))
        return tree.put_together(leaves)


def _is_traced_number(x: Any) -> bool:
    """As a Python number is once it is an argument, or has met one. Its arithmetic is then the program's."""
    return type(x) is Tracer and x.weak


def _is_array(x: Any) -> bool:
    return isinstance(x, Tracer) and not x.is_scalar
