"""Errors that are both Planish's and onnxruntime's, so that a handler written for either catches them."""

from functools import cache
from typing import Any

from planish.base.errors import InputError, PlanishError, UnsupportedError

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


def name_for(error: PlanishError) -> str:
    """The class that onnxruntime raises for such a fault."""
    if isinstance(error, InputError):
        return "InvalidArgument"
    if isinstance(error, UnsupportedError):
        return "NotImplemented"
    if isinstance(error.__context__, FileNotFoundError):
        return "NoSuchFile"
    return "InvalidProtobuf" if type(error.__cause__ or error.__context__).__name__ == "DecodeError" else "InvalidGraph"


def also(error: PlanishError, theirs: type[Exception]) -> Exception:
    """The error, as an instance of their class too."""
    ours = next(kind for kind in type(error).__mro__ if kind in _PUBLIC or kind is PlanishError)
    return _joint_class(ours, theirs)(str(error)).with_traceback(error.__traceback__)


_PUBLIC = (InputError, UnsupportedError)


@cache
def _joint_class(ours: type[PlanishError], theirs: type[Exception]) -> type[Exception]:
    def reduce(error: Exception) -> tuple[Any, ...]:  # for pools of processes, since pickle cannot name this class
        return _restored, (ours, theirs, str(error))

    return type(theirs.__name__, (ours, theirs), {"__module__": "planish", "__reduce__": reduce})


def _restored(ours: type[PlanishError], theirs: type[Exception], message: str) -> Exception:
    return _joint_class(ours, theirs)(message)
