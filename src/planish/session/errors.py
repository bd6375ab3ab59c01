"""Errors that are both Planish's and onnxruntime's, so that a handler written for either catches them."""

from functools import cache
from typing import Any

from planish.base.errors import InputError, ModelError, PlanishError, UnsupportedError

NAMES = (
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
)
"""The exception classes of `onnxruntime.capi.onnxruntime_pybind11_state`."""


def names_for(error: PlanishError) -> list[str]:
    """The classes that onnxruntime raises for such faults."""
    if isinstance(error, InputError):
        return ["InvalidArgument"]
    if isinstance(error, UnsupportedError):
        return ["NotImplemented", "Fail"]
    if isinstance(error.__context__, FileNotFoundError):
        return ["NoSuchFile"]
    return ["InvalidGraph", "InvalidProtobuf", "Fail"]


def also(error: PlanishError, *theirs: type[Exception]) -> Exception:
    """The error, as an instance of their classes too."""
    ours = next(kind for kind in (InputError, UnsupportedError, ModelError, PlanishError) if isinstance(error, kind))
    return _joint_error((ours, *theirs), str(error)).with_traceback(error.__traceback__)


def _joint_error(bases: tuple[type[Exception], ...], message: str) -> Exception:
    return _joint_class(bases)(message)  # type: ignore[arg-type]


@cache
def _joint_class(bases: tuple[type[Exception], ...]) -> type[Exception]:
    def reduce(error: Exception) -> tuple[Any, ...]:  # for pools of processes, since pickle cannot name this class
        return _joint_error, (bases, str(error))

    if issubclass(bases[1], bases[0]) or issubclass(bases[0], bases[1]):
        return bases[0]
    return type(bases[1].__name__, bases, {"__module__": "planish", "__reduce__": reduce})
