"""Carries `planish.install` into the processes that `multiprocessing` starts afresh. A fork has it already."""

import os
import sys
from multiprocessing import spawn
from typing import Any

from planish.session.installing import install
from planish.session.standing_in import installation


def install_with_children(fallback: bool) -> None:
    """In this process, and in each of its workers before that imports the main module."""
    install(fallback=fallback)
    prepare = spawn.get_preparation_data

    def prepare_with_planish(name: str) -> dict[str, Any]:
        data = prepare(name)
        if os.fsdecode(spawn.get_executable() or "") == sys.executable:  # another Python may lack Planish
            data["planish"] = _InstallsWhenUnpickled()
        return data

    spawn.get_preparation_data = prepare_with_planish


class _InstallsWhenUnpickled:
    """A worker begins by unpickling its parent's preparation data, and ignores the keys that it does not know."""

    def __reduce__(self) -> tuple[Any, ...]:
        return install_with_children, (installation.fallback,)
