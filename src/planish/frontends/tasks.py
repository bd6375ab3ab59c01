"""Front ends whose source is already a sequence of tasks over memory."""

from planish.frontends.request import Frontend, Request
from planish.ir.imperative.tasks import TaskGraph

# The attributes by which the Taskflow IR that Planish writes is read back.
SOURCE_LOOPS = "planish.loops"
"""On a mapped task: the function that holds the loops which its kernels compute."""
INPUT_NAMES = "planish.inputs"
"""On a function: the names of its arguments."""
OUTPUT_NAMES = "planish.outputs"
"""On a function: the names of its results, which are then its only outputs."""


class TaskFrontend(Frontend):
    has_entries = True

    def tasks(self, request: Request) -> TaskGraph:
        """The program as written, for a target that keeps its tasks and updates its buffers in place."""
        raise NotImplementedError
