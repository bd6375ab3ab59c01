"""What a function with hooks calls. Outside a trace they change nothing, since a closure may outlive its trace."""

import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from planish import symbolic
from planish.base.dtypes import I32
from planish.frontends.trace import arithmetic
from planish.frontends.trace.promotion import fits, lift, size
from planish.frontends.trace.python.effects import check_helper, without_effects
from planish.frontends.trace.python.made import AS_NUMPY_MAKES
from planish.frontends.trace.python.rolling import RangeLoop
from planish.frontends.trace.python.source import LoopSite, with_hooks
from planish.frontends.trace.recording import NotKeptError, active, is_keeping_a_loop, is_tracing
from planish.frontends.trace.tracer import Length, Tracer, length

_LIBRARIES = {"planish", "numpy", "scipy", "ml_dtypes", "torch", *sys.stdlib_module_names} - {"__main__"}


def callee(function: Any) -> Any:
    """What a traced function calls in place of this one."""
    if not is_tracing():
        return function
    if isinstance(function, MethodType) and _is_users(function.__func__):
        return MethodType(callee(function.__func__), function.__self__)
    if _is_users(function):
        return _users(function)
    if _is_users(type(function).__call__) and _is_users(inspect.getattr_static(type(function), "__call__")):
        return MethodType(callee(type(function).__call__), function)
    if stand_in := _STAND_INS.get(id(function)):
        return stand_in
    if (
        isinstance(function, BuiltinMethodType)
        and function.__name__ == "copy"
        and type(function.__self__) is np.ndarray
    ):
        return partial(_copy_method, function.__self__)
    if is_keeping_a_loop():
        return without_effects(function)
    if type(function) is partial:
        return partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, FunctionType) and _is_users(inspect.unwrap(function)):
        return _with_hooks_inside(function)
    return function


def _with_hooks_inside(wrapper: Any) -> FunctionType:
    """What a library's decorator, such as `planish.scope`, has made of a function of the user's."""
    inner = wrapper.__wrapped__
    empty = CellType()
    cells = tuple(
        CellType(callee(inner)) if cell != empty and cell.cell_contents is inner else cell
        for cell in wrapper.__closure__ or ()
    )
    hooked = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, cells)
    hooked.__kwdefaults__ = wrapper.__kwdefaults__
    return hooked


def _is_users(function: Any) -> bool:
    if not isinstance(function, FunctionType):
        return False
    return str(function.__globals__.get("__name__")).partition(".")[0] not in _LIBRARIES


def _users(function: FunctionType) -> FunctionType:
    hooked = with_hooks(function, _Hooks)
    if is_keeping_a_loop():
        if hooked is None:
            raise NotKeptError(f"it calls {function.__name__}, whose source cannot be read")
        check_helper(hooked)
    return hooked or function


class _Hooks:
    """Those of one source file."""

    callee = staticmethod(callee)

    def __init__(self, sites: list[LoopSite]) -> None:
        self.sites = sites

    @staticmethod
    def changed(x: Any) -> Any:
        if is_keeping_a_loop() and not isinstance(x, Tracer | int | float | np.generic):
            raise NotKeptError(f"it changes a {type(x).__name__}, which is not traced")
        return x

    def loop(self, number: int, function: Callable[..., Any], *bounds: Any) -> RangeLoop:
        return RangeLoop(self.sites[number], function, bounds, sys._getframe(1))


def _len(x: Any) -> Any:
    return x.shape[0] if isinstance(x, Tracer) and x.ndim else len(x)


def _extreme(builtin: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Python's `min` or `max`, which would branch on traced numbers."""
    if len(args) < 2 or kwargs or not any(isinstance(x, Tracer) for x in args) or any(map(np.ndim, args)):
        return (without_effects(partial(_call, builtin)) if is_keeping_a_loop() else builtin)(*args, **kwargs)
    if all(isinstance(x, Length | int) for x in args):
        return length((symbolic.maximum if builtin is max else symbolic.minimum)(*map(size, args)))

    def better(best: Any, other: Any) -> Any:
        if _may_not_hold(lift(best), lift(other)) or _may_not_hold(lift(other), lift(best)):
            best = arithmetic.astype(best, np.int64)
            other = arithmetic.astype(other, np.int64)
        chosen = arithmetic.where(other > best if builtin is max else other < best, other, best)
        return Tracer(chosen.value, chosen.weak)

    return reduce(better, args)


def _may_not_hold(x: Tracer, number: Tracer) -> bool:
    """Python would give its own integer as it is, however narrow the type of x."""
    dtype = x.value.dtype
    if not (number.weak and number.value.dtype.is_integer and dtype.is_integer) or dtype.bits == 64:
        return False
    return dtype is not I32 if number.value.constant is None else not fits(number, dtype)


def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _made(function: Callable[..., Any], traced: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """An array that NumPy makes stays its own, until a trace has shown that the function puts traced values in one."""
    trace = active()
    trace.has_made_arrays = True
    found = traced(*args, **kwargs) if trace.traces_made_arrays else None
    return function(*args, **kwargs) if found is None else found


def _copy_method(array: Any, order: str = "C") -> Any:
    return _STAND_INS[id(np.copy)](array, order)


_STAND_INS: dict[int, Callable[..., Any]] = {
    id(len): _len,
    id(min): partial(_extreme, min),
    id(max): partial(_extreme, max),
    **{id(function): partial(_made, function, traced) for function, traced in AS_NUMPY_MAKES.items()},
}
