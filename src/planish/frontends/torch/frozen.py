"""A module as it was when it was compiled, for the traces that later calls ask for."""

import copy
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake

from planish.base.errors import InputError
from planish.frontends.torch.tensors import Weights

_MAPPINGS = (dict, OrderedDict, defaultdict)


class FrozenModule:
    """Holds the one copy of the weights that all traces share."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.weights = Weights()
        self._module = _Copier(self.weights.freeze).copy(module)
        self._outside = outside(self._module)
        """These cannot be replaced by copies, since other code uses them too."""
        for value in self._outside.values():
            if isinstance(value, torch.Tensor):
                self.weights.remember(value)

    @contextmanager
    def thawed(self) -> Iterator[torch.nn.Module]:
        """A module for one trace, which may change its attributes. Its tensors are the frozen ones."""
        for path, now in outside(self._module).items():
            then = self._outside.get(path, now)
            if now is not then and (isinstance(now, torch.Tensor) or isinstance(then, torch.Tensor) or now != then):
                raise InputError(f"these sizes need a new trace, but '{path}' has changed since: compile it again")
        try:
            with _no_traced_tensor_escapes(self._module):
                yield _Copier(lambda tensor: tensor).copy(self._module)
        finally:
            self._outside = outside(self._module)  # the trace's own changes, such as a flag that it has warned


def _is_library(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("torch", "planish", "threading")


def _has_own_attributes(value: Any) -> bool:
    """True of modules, and of objects such as configurations, whose classes say nothing about being copied."""
    kind = type(value)
    if isinstance(value, torch.nn.Module) or kind is SimpleNamespace:
        return True
    is_plain = kind.__new__ is object.__new__ and kind.__reduce__ is object.__reduce__
    return is_plain and not _is_library(kind) and hasattr(value, "__dict__") and not hasattr(kind, "__del__")


def _cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def _enclosing(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in _cells(function).items():
        with suppress(ValueError):  # the cell is empty
            found[name] = cell.cell_contents
    return found


def _captured(function: FunctionType) -> dict[str, Any]:
    """The modules and tensors that a closure holds."""
    return {name: x for name, x in _enclosing(function).items() if isinstance(x, torch.nn.Module | torch.Tensor)}


class _Copier:
    """Unlike copy.deepcopy, it cannot fail: what it does not know, such as a lock or a file, is shared."""

    def __init__(self, copy_tensor: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self._copy_tensor = copy_tensor
        self._copies: dict[int, tuple[Any, Any]] = {}  # holds the original too, so that its id is not used again

    def copy(self, value: Any) -> Any:
        if id(value) not in self._copies:
            self._note(value, self._new(value))
        return self._copies[id(value)][1]

    def _note(self, value: Any, made: Any) -> Any:
        """A container is noted before it is filled, since its parts may refer to it."""
        self._copies[id(value)] = value, made
        return made

    def _new(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            return self._copy_tensor(value)
        if kind in (np.ndarray, set):
            return value.copy()
        if kind is tuple:
            return tuple(map(self.copy, value))
        if isinstance(value, tuple) and hasattr(kind, "_make"):
            return kind._make(map(self.copy, value))
        if kind in (list, deque):
            made = self._note(value, copy.copy(value))
            made.clear()
            made.extend(map(self.copy, value))
            return made
        if kind in _MAPPINGS:
            made = self._note(value, copy.copy(value))
            made.clear()
            made.update({self.copy(key): self.copy(part) for key, part in value.items()})
            return made
        if kind is MethodType:
            return MethodType(value.__func__, self.copy(value.__self__))
        if kind is partial:
            made = partial(self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords))
            vars(made).update(vars(value))
            return made
        if kind is FunctionType:
            return self._function(value)
        if _has_own_attributes(value):
            made = self._note(value, SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind))
            vars(made).update({name: self.copy(part) for name, part in vars(value).items()})
            for name, part in (_slots(value) or {}).items():
                object.__setattr__(made, name, self.copy(part))
            return made
        return value

    def _function(self, function: FunctionType) -> FunctionType:
        captured = _captured(function)
        if not captured:
            return function
        cells = _cells(function) | {name: CellType() for name in captured}
        made = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(cells.values()))
        made.__kwdefaults__ = function.__kwdefaults__
        vars(made).update(vars(function))
        self._note(function, made)
        for name, part in captured.items():
            cells[name].cell_contents = self.copy(part)
        return made


def _slots(value: Any) -> dict[str, Any] | None:
    state = object.__getstate__(value)
    return state[1] if isinstance(state, tuple) else None


def reachable(module: Any) -> Iterator[tuple[str, Any]]:
    """All that the module holds, each with a path such as `layers.0.cache[1]`."""
    seen: dict[int, Any] = {}
    pending: deque[tuple[str, Any]] = deque([("", module)])
    while pending:
        path, value = pending.popleft()
        yield path.lstrip("."), value
        if id(value) not in seen:
            seen[id(value)] = value
            pending.extend((path + step, part) for step, part in _parts(value).items())


def _parts(value: Any) -> dict[str, Any]:
    if type(value) in _MAPPINGS:
        return {f"[{key!r}]": part for key, part in value.items()}
    if isinstance(value, tuple) or type(value) in (list, deque):
        return {f"[{place}]": part for place, part in enumerate(value)}
    attributes: dict[str, Any]
    if type(value) is MethodType:
        attributes = {"__self__": value.__self__}
    elif type(value) is partial:
        attributes = {"func": value.func, "args": value.args, "keywords": value.keywords}
    elif type(value) is FunctionType:
        attributes = _captured(value)
    else:
        attributes = dict(vars(value)) if _has_own_attributes(value) else {}
    if isinstance(value, torch.nn.Module):
        for registry in ("_parameters", "_buffers", "_modules"):
            attributes |= attributes.pop(registry).items()
    return {f".{name}": part for name, part in attributes.items()}


def _functions(module: torch.nn.Module) -> list[FunctionType]:
    """The module's own code."""
    held = [value for _, value in reachable(module)]
    classes = {base for value in held if isinstance(value, torch.nn.Module) for base in type(value).__mro__}
    methods = [method for kind in classes if not _is_library(kind) for method in vars(kind).values()]
    return [each for each in held + methods if type(each) is FunctionType]


def _named_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """All that it reaches through global and enclosing variables, each with its path."""
    named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    for name, value in (named | _enclosing(function)).items():
        if isinstance(value, torch.nn.Module | tuple | list | dict):
            for path, part in reachable(value):
                yield name + path, part
        else:
            yield name, value


def outside(module: torch.nn.Module) -> dict[str, Any]:
    """The tensors and numbers that the module's code reads without holding them, by their paths."""
    found = {}
    for function in _functions(module):
        for path, value in _named_by(function):
            if isinstance(value, torch.Tensor | int | float):
                found[f"{path} in {function.__qualname__}"] = value
    return found


@contextmanager
def _no_traced_tensor_escapes(module: torch.nn.Module) -> Iterator[None]:
    """A tensor of the trace has no data, so whatever it displaces outside the module is put back."""
    functions = _functions(module)
    reached = [value for function in functions for _, value in _named_by(function)]
    holders = {id(x): x for x in (*reached, *(f.__globals__ for f in functions)) if type(x) in (list, *_MAPPINGS)}
    saved = [(holder, copy.copy(holder)) for holder in holders.values()]
    cells = []
    for function in functions:
        cells += [(_cells(function)[name], value) for name, value in _enclosing(function).items()]
    try:
        yield
    finally:
        for cell, before in cells:
            if is_fake(cell.cell_contents):
                cell.cell_contents = before
        for holder, before in saved:
            if isinstance(holder, list):
                if any(map(is_fake, holder)):
                    holder[:] = before
                continue
            for key in [key for key, value in list(holder.items()) if is_fake(value)]:
                if key in before:
                    holder[key] = before[key]
                else:
                    del holder[key]
