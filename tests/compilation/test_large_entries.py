"""Large entries of the cache are written beside the first call."""

import subprocess
import sys
import threading

from support.text_onnx import layer, layer_feeds, saved

import planish
from planish.compilation import cache
from planish.runtime.package import Package

SHORT_PROCESS = """
import sys, threading, planish
from planish.compilation import cache
from planish.runtime.package import Package

def late(self, pieces=Package.pieces):
    threading.main_thread().join()
    return pieces(self)

cache._SLOW_TO_WRITE = 0
Package.pieces = late
planish.compile(sys.argv[1], threads=1)
"""


def test_the_first_call_does_not_wait_and_the_next_compile_does(tmp_path, compilations, monkeypatch):
    path = saved(layer(), tmp_path / "layer.onnx")
    may_write = threading.Event()
    pieces = Package.pieces
    monkeypatch.setattr(cache, "_SLOW_TO_WRITE", 0)
    monkeypatch.setattr(Package, "pieces", lambda self: may_write.wait(60) and pieces(self))
    first = planish.compile(path)(**layer_feeds())
    assert not list(cache.folder().glob("*.planish"))
    threading.Timer(0.2, may_write.set).start()
    assert planish.compile(path)(**layer_feeds()).tobytes() == first.tobytes()
    assert len(compilations) == 1


def test_a_process_that_ends_at_once_still_writes_its_entry(tmp_path, compilations):
    path = saved(layer(), tmp_path / "layer.onnx")
    subprocess.run([sys.executable, "-c", SHORT_PROCESS, path], check=True, timeout=300)
    planish.compile(path)
    assert not compilations
