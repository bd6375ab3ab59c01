"""The state of a trace, and the source operations that calls become."""

import linecache
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from planish import operators as ops
from planish.base.dtypes import F32, Array, DType
from planish.base.errors import ModelError, PlanishError
from planish.ir.graph import Value

_LIBRARIES = ("planish", "numpy", "scipy", "contextlib")


class TraceError(ModelError):
    """A mistake in a traced function. It names the line."""

    def __init__(self, message: str) -> None:
        file, line = caller()
        text = linecache.getline(file, line).strip()
        super().__init__(f"{file}:{line}: {message}" + (f"\n  {text}" if text else ""))

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return ModelError, self.args


class TraceAttributeError(TraceError, AttributeError):
    """An attribute of NumPy's arrays that traced ones lack, or that cannot be set."""


class NotKeptError(Exception):
    """Why a Python loop cannot be kept as a loop. The message goes on from "since"."""


@dataclass
class Trace:
    """What the calls of one traced function share."""

    python_float: DType = F32
    """What holds a Python float that meets no array."""
    scope: tuple[str, ...] = ()
    inside_operation: bool = False
    weights: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    """By identity, the arrays that the function used, and our copies of them."""
    named: dict[str, Value] = field(default_factory=dict)
    copies: list[Array] = field(default_factory=list)
    """What each use of such an array saw, in order."""
    earlier: Sequence[Array] = ()
    """The `copies` of an earlier trace of the same program, whose weights this one must keep."""
    selections: dict[Value, tuple[Value, Value]] = field(default_factory=dict)
    """For each `x[mask]` whose mask has the shape of x, those two."""
    traces_made_arrays: bool = False
    """Whether `np.zeros` and its like give traced arrays."""
    has_made_arrays: bool = False
    keeps_loops: bool = False
    """Whether a long loop of known length is kept. One whose length is symbolic always is."""
    has_kept_loops: bool = False
    kept_depth: int = 0
    """How many Python loops are being kept around this point."""
    weights_sliced: int = 0
    """How often a matrix has been taken from a stack of weights, at a position that is not known."""
    failures: Counter[object] = field(default_factory=Counter)
    """For each loop, the attempts to keep it that failed."""

    def weight(self, array: Array) -> Value:
        return ops.constant(self.copy_of(array))

    def copy_of(self, array: Array) -> Array:
        """The function's own array may change later, or even between two uses."""
        _, copy = self.weights.get(id(array), (None, None))
        if len(self.copies) < len(self.earlier):
            copy = self.earlier[len(self.copies)]
            if (copy.dtype, copy.shape) != (array.dtype, array.shape):
                raise ModelError("an array that the function closes over has changed its type: compile it again")
        elif copy is None or copy.shape != array.shape or copy.tobytes() != array.tobytes():
            copy = np.array(array, order="C")
        self.weights[id(array)] = array, copy  # the array is kept alive, so that no other gets its id
        self.copies.append(copy)
        return copy


_active: ContextVar[Trace | None] = ContextVar("trace", default=None)


def is_tracing() -> bool:
    return _active.get() is not None


def is_keeping_a_loop() -> bool:
    trace = _active.get()
    return trace is not None and trace.kept_depth > 0


def active() -> Trace:
    trace = _active.get()
    if trace is None:
        raise TraceError("tensor operations work only inside a function given to planish.jit or planish.compile")
    return trace


@contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    token = _active.set(trace)
    try:
        yield trace
    finally:
        _active.reset(token)


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Names a part of the operation tree. A context manager and a decorator, which does nothing outside a trace."""
    if not isinstance(name, str):
        raise PlanishError('a scope takes its name, as in planish.scope("encoder")')
    trace = _active.get() or Trace()
    outer = trace.scope
    trace.scope = (*trace.scope, name)
    try:
        yield
    finally:
        trace.scope = outer


@contextmanager
def operation(kind: str, *, has_body: bool = False) -> Iterator[str | None]:
    """Records a call and gives its name, unless it is part of another. In a body, calls are recorded again."""
    trace = active()
    if trace.inside_operation:
        yield None
        return
    name = f"{kind}_{len(ops.current().provenance.operations)}"
    trace.inside_operation = not has_body
    try:
        with ops.source_operation(name, kind, trace.scope, *caller()):
            yield name
    except TraceError:
        raise
    except ModelError as error:
        raise TraceError(f"{kind}: {error}") from None
    finally:
        trace.inside_operation = False


def caller() -> tuple[str, int]:
    """The innermost line of the user's own code."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
