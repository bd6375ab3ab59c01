"""Work on another thread."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")


class Background:
    """Does jobs in order on a thread of its own, or at once if no thread can be had.

    A ThreadPoolExecutor would refuse them all once the main thread has ended.
    """

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._is_closed = False
        self._thread: threading.Thread | None = threading.Thread(target=self._work, name=name)
        try:
            self._thread.start()
        except RuntimeError:
            self._thread = None

    def submit(self, work: Callable[[], _Result]) -> "Job[_Result]":
        job = Job(work)
        if self._thread:
            self._jobs.put(job)
        else:
            job.run()
        return job

    def close(self) -> None:
        """Waits for the job in hand, and drops those that have not begun."""
        self._is_closed = True
        self._jobs.put(None)
        if self._thread:
            self._thread.join()

    def _work(self) -> None:
        while (job := self._jobs.get()) and not self._is_closed:
            job.run()


def share_out(name: str, tasks: Iterable[Callable[[], None]], threads: int) -> None:
    """Begins the tasks in their order, on so many threads, of which this is one. After an error no more begin."""
    waiting = deque(tasks)

    def work() -> None:
        try:
            while True:
                try:
                    task = waiting.popleft()
                except IndexError:
                    return
                task()
        finally:
            waiting.clear()

    with ExitStack() as stack:
        jobs = []
        for _ in range(min(threads, len(waiting)) - 1):
            helper = Background(name)
            stack.callback(helper.close)
            jobs.append(helper.submit(work))
        stack.callback(waiting.clear)
        work()
        for job in jobs:
            job.result()


class Job(Generic[_Result]):
    """Some work, and then its result or its error."""

    def __init__(self, work: Callable[[], _Result]) -> None:
        self._work = work
        self._done = threading.Event()
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._error = error
        del self._work
        self._done.set()

    def result(self) -> _Result:
        self._done.wait()
        if self._error:
            raise self._error
        return self._result
