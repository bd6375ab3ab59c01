"""Traces for the calls that a module's first trace does not cover. Each serves all the sizes that take its path."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Generic, Protocol, TypeVar

from planish import operators as ops
from planish.base.errors import InputError, ModelError
from planish.frontends.request import Request
from planish.frontends.torch.exported import Exported, tracing
from planish.frontends.torch.tensors import dimension
from planish.ir.declared import Declared

Shapes = Mapping[str, tuple[int, ...]]
Types = Mapping[str, Declared]
Axis = tuple[str, int]
"""An input's name, and one of its axes."""

_MOST_TRACES = 16  # a module that needs more is compiled for each shape
_REMEMBERED_SHAPES = 4096


class Traced(Protocol):
    @property
    def exported(self) -> Exported: ...


Trace = TypeVar("Trace", bound=Traced)


class Retraces(Generic[Trace]):
    """`trace(types, free)` traces for these exact types, and lets those axes change. It gives None if it cannot."""

    def __init__(self, types: Types, trace: Callable[[Types, set[Axis]], Trace | None]) -> None:
        self._types = types
        self._trace = trace
        self._free = {
            (name, d) for name, type in types.items() for d, n in enumerate(type.shape or ()) if not isinstance(n, int)
        }
        self._traces: list[tuple[Types, Trace]] = []
        self._cached = lru_cache(_REMEMBERED_SHAPES)(self._types_for)

    def trace_for(self, types: Types) -> Trace | None:
        """The one that `narrowed` gave these types for."""
        return next((trace for own, trace in self._traces if own == types), None)

    def narrowed(self, shapes: Shapes) -> dict[str, Declared]:
        """The types of these inputs in a trace that serves their shapes. They are equal only for the same trace."""
        types = self._cached(tuple(shapes.items()))
        return {name: types[name] for name in shapes}

    def _types_for(self, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Types:
        exact = {**self._types, **{name: Declared(self._types[name].dtype, shape) for name, shape in shapes}}
        with tracing():
            for types, earlier in self._traces:
                if _serves(earlier.exported, types, exact):
                    return types
            free = {(name, d) for name, d in self._free if _size(exact[name], d) > 1}
            trace = self._trace(exact, free) if free and len(self._traces) < _MOST_TRACES else None
            if trace is None:
                return exact
            examples = dict(zip(exact, trace.exported.examples))
            fixed = {(name, d) for name, d in free if isinstance(dimension(examples[name].shape[d]), int)}
            self._free -= fixed  # the model wants their values, so it would fix them in any trace
            if fixed == free:
                return exact
            types = {name: self._marked(name, exact[name], free - fixed) for name in exact}
            if not _serves(trace.exported, types, exact):
                return exact
            self._traces.append((types, trace))
            return types

    def _marked(self, name: str, exact: Declared, free: set[Axis]) -> Declared:
        """The free sizes have their names, with one prime for each trace so far."""
        primes = "'" * (len(self._traces) + 1)
        pairs = enumerate(zip(self._types[name].shape or (), exact.shape or ()))
        shape = (f"{own or f'{name}.{d}'}{primes}" if (name, d) in free else size for d, (own, size) in pairs)
        return Declared(exact.dtype, tuple(shape))


def _size(exact: Declared, axis: int) -> int:
    return int((exact.shape or ())[axis] or 0)


def _serves(exported: Exported, types: Types, exact: Types) -> bool:
    """Whether all that a trace assumed holds for these exact types."""
    request = Request(types=exact)
    with ops.building(request.new_graph("a trace")) as graph:
        try:
            inputs = list(request.add_inputs(types).values())
            exported.require_traced_sizes(inputs, can_retrace=False)
            exported.require_least_sizes(inputs, can_retrace=False)
        except (InputError, ModelError, ZeroDivisionError):
            return False
    return not graph.requirements
