"""A short way through a call that is like the last one. The general way takes a third of a tiny model's time."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from planish.base.dtypes import Array
from planish.runtime.cpu.abi import Cell, Status
from planish.runtime.cpu.artifact import HostTable
from planish.runtime.cpu.frame import DATA_POINTER, Frame
from planish.runtime.signature import Signature

Shortcut = Callable[[Any], dict[str, Array] | None]
_WITHOUT_CHECKS = ctypes.CFUNCTYPE(ctypes.c_int64)  # converting the arguments takes as long as the call


def has_shortcut(host: HostTable) -> bool:
    """Loops over several inputs or outputs would cost most of what is gained."""
    return len(host.inputs) == len(host.outputs) == 1 and host.outputs[0].provided and not host.uses_seed


def shortcut(frame: Frame, idle: list[Frame], signature: Signature, host: HostTable, driver: Any) -> Shortcut:
    """A function that gives the output, for as long as this frame is the next idle one and keeps its shapes.

    For other feeds, and for a call that fails, it gives None. The general way then finds the error.
    """
    ((name, declared),) = signature.inputs.items()
    ((output, output_handle, (make, output_shape, output_dtype)),) = frame.provided
    (handle,) = host.inputs
    shapes = frame.shapes
    assert shapes is not None
    (shape,) = shapes
    dtype = declared.dtype.numpy
    cells = frame.cells
    array = np.ndarray
    call = ctypes.cast(driver, _WITHOUT_CHECKS)
    address, table, start = map(ctypes.c_void_p.from_param, (frame.address, host.table.ctypes.data, host.start))

    def run(feeds: Any) -> dict[str, Array] | None:
        x = feeds.get(name) if type(feeds) is dict and len(feeds) == 1 else None
        if type(x) is not array or x.shape != shape or x.dtype is not dtype or not x.flags.carray:
            return None
        try:
            taken = idle.pop()
        except IndexError:
            return None
        if taken.shapes is not shapes:
            idle.append(taken)
            return None
        y = make(output_shape, output_dtype)
        cells[handle] = id(x) + DATA_POINTER
        cells[output_handle] = id(y) + DATA_POINTER
        status = call(address, table, start)
        while status:
            if status != Status.PAUSED:
                return None
            status = call(address, table, ctypes.c_int64(cells[Cell.STOPPED_AT]))
        idle.append(taken)
        return {output: y}

    return run
