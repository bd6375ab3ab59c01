"""Front ends whose source is already a sequence of tasks over memory."""

from planish.frontends.request import Frontend, Request
from planish.ir.imperative.tasks import TaskGraph


class TaskFrontend(Frontend):
    has_entries = True

    def tasks(self, request: Request) -> TaskGraph:
        """The program as written, for a target that keeps its tasks and updates its buffers in place."""
        raise NotImplementedError
