import threading
from functools import partial

import pytest

from planish.base.background import share_out


@pytest.mark.parametrize("threads", [1, 3])
def test_each_task_runs_once(threads):
    done = []
    share_out("test", [partial(done.append, n) for n in range(100)], threads)
    assert sorted(done) == list(range(100))


def test_an_error_on_another_thread_reaches_the_caller():
    together = threading.Barrier(2, timeout=60)
    caller = threading.current_thread()

    def task():
        together.wait()
        if threading.current_thread() is not caller:
            raise KeyError

    with pytest.raises(KeyError):
        share_out("sharing", [task, task], 2)
    assert "sharing" not in [thread.name for thread in threading.enumerate()]
