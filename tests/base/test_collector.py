import gc
import os
import threading

import pytest
from support import needs

from planish.base.collector import collecting_rarely


@pytest.fixture(autouse=True)
def usual():
    before = gc.get_threshold()
    gc.set_threshold(600, 9, before[2])
    yield gc.get_threshold()
    gc.set_threshold(*before)


def test_thresholds_come_back_after_the_last_block_even_on_an_error(usual):
    with pytest.raises(KeyError), collecting_rarely():
        with collecting_rarely():
            pass
        assert gc.get_threshold()[0] > usual[0]
        raise KeyError
    assert gc.get_threshold() == usual


def test_the_users_own_settings_stand():
    with collecting_rarely():
        gc.set_threshold(123)
    assert gc.get_threshold()[0] == 123
    gc.set_threshold(0)
    with collecting_rarely():
        assert gc.get_threshold()[0] == 0


@needs.posix("fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_does_not_wait_for_another_threads_block(usual):
    inside, done = threading.Event(), threading.Event()

    def hold():
        with collecting_rarely():
            inside.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    inside.wait()
    if not (child := os.fork()):
        os._exit(gc.get_threshold() != usual)
    during = gc.get_threshold()
    done.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
    assert during != usual == gc.get_threshold()
