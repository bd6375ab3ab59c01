import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import needs
from support.text_onnx import assert_is_layer, layer, layer_feeds, saved, summed_over_fed_axes

import planish
from planish.compilation import cache

WRITER = """
import os, signal, sys, planish
from planish.runtime.package import Package

def dying(self, pieces=Package.pieces):
    for number, piece in enumerate(pieces(self)):
        yield piece
        if number == len(self.blobs):
            os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[1] == "killed":
    Package.pieces = dying
if sys.argv[1] == "full":
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for path in sys.argv[2:]:
    print(planish.compile(path, threads=1)([[0.25] * 16]).tobytes().hex())
"""


@pytest.fixture
def path(tmp_path):
    return saved(layer(), tmp_path / "layer.onnx")


def printed_by_writer(path):
    return planish.compile(path, cache=False)([[0.25] * 16]).tobytes().hex()


def test_the_second_compile_is_a_read(path, compilations):
    first, second = planish.compile(path), planish.compile(path, threads=1)
    assert len(compilations) == 1
    assert first(**layer_feeds()).tobytes() == second(**layer_feeds()).tobytes()
    assert first.report.to_dict() == second.report.to_dict()


def test_a_hit_imports_neither_onnx_nor_the_passes(path, python):
    planish.compile(path)
    loaded = python("-c", f"import planish, sys; planish.compile({str(path)!r}); print(*sys.modules)").split()
    assert "planish.api" in loaded and "onnx" not in loaded and "planish.compilation.pipeline" not in loaded


def test_it_can_be_turned_off(path, cache_folder):
    planish.compile(path, cache=False)
    assert not cache_folder.exists()


def test_whatever_shapes_the_code_is_in_the_key(path, compilations, monkeypatch):
    x = layer_feeds()["x"]
    changes = [
        {},
        {"fusion": "none"},
        {"precision": "strict"},
        {"cpu": "cortex-a53"},
        {"inputs": {"x": "f32[2,16]"}},
        {"outputs": ["h"]},
        {"weights": {"x": x}},
        {"weights": {"x": x + 1}},
        {"weights": {"x": x[::-1]}},
    ]
    for keywords in changes * 2:
        planish.compile(path, **keywords)
    assert len(compilations) == len(changes)
    for part, other in [("_compiler", b"another release"), ("this_machine", "another processor")]:
        monkeypatch.setattr(cache, part, lambda other=other: other)
        planish.compile(path)
    assert len(compilations) == len(changes) + 2


def test_a_model_that_changes_but_keeps_its_size_and_time(path):
    assert_is_layer(planish.compile(path))
    before = path.stat()
    saved(layer(seed=1), path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_is_layer(planish.compile(path), seed=1)


def test_external_weights_are_in_the_key(tmp_path, monkeypatch, compilations):
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        onnx.save(layer(seed), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
        for _ in range(2):
            assert_is_layer(planish.compile("m.onnx"), seed)
    assert len(compilations) == 2
    (tmp_path / "1/m.data").write_bytes((tmp_path / "0/m.data").read_bytes())
    assert_is_layer(planish.compile("m.onnx"), seed=0)
    (tmp_path / "1/m.data").unlink()
    with pytest.raises(planish.PlanishError, match=r"m\.data"):
        planish.compile("m.onnx")


def test_variants_are_cached_by_value():
    for _ in range(2):
        program = planish.compile(summed_over_fed_axes())
        assert [program(np.ones((2, 3), np.float32), [axis]).tolist() for axis in (0, 1)] == [[2, 2, 2], [3, 3]]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:999], lambda data: data[:999] + bytes(len(data) - 999)]
)
def test_a_damaged_entry_is_rebuilt(path, cache_folder, compilations, damage):
    planish.compile(path)
    earlier = planish.compile(path)
    (entry,) = cache_folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for program in (planish.compile(path), planish.compile(path), earlier):
        assert_is_layer(program)
    assert len(compilations) == 2


def test_an_entry_under_the_wrong_name_is_not_used(path, cache_folder):
    planish.compile(path)
    (first,) = cache_folder.iterdir()
    planish.compile(layer(seed=1))
    (second,) = set(cache_folder.iterdir()) - {first}
    second.replace(first)
    assert_is_layer(planish.compile(path))


def test_the_least_recently_used_entries_go_first(cache_folder, compilations, monkeypatch):
    planish.compile(layer(0))
    (entry,) = cache_folder.iterdir()
    monkeypatch.setenv("PLANISH_CACHE_MB", str(2.5 * entry.stat().st_size / 2**20))
    (cache_folder / "mine.planish").write_bytes(bytes(1 << 20))
    planish.compile(layer(1))
    for file in cache_folder.iterdir():
        os.utime(file, (1e9, 1e9))
    for seed in (0, 2, 0, 2):
        planish.compile(layer(seed))
    assert len(compilations) == len(list(cache_folder.iterdir())) == 3
    assert (cache_folder / "mine.planish").exists()


def test_a_folder_that_cannot_be_written_only_loses_the_cache(path, monkeypatch):
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(path / "under-a-file"))
    assert_is_layer(planish.compile(path))


@needs.posix("a limit on file sizes")
def test_a_full_disk_only_loses_the_cache(path, cache_folder, python):
    assert python("-B", "-c", WRITER, "full", path).split() == [printed_by_writer(path)]
    assert not list(cache_folder.iterdir())


@needs.posix("SIGKILL")
def test_a_writer_killed_in_mid_write(path, cache_folder):
    assert subprocess.run([sys.executable, "-c", WRITER, "killed", path], timeout=600).returncode == -signal.SIGKILL
    (partial,) = cache_folder.iterdir()
    assert partial.suffix == ".partial" and partial.stat().st_size
    os.utime(partial, (1e9, 1e9))
    for _ in range(2):
        assert_is_layer(planish.compile(path))
    assert [file.suffix for file in cache_folder.iterdir()] == [".planish"]


def test_processes_race_on_one_small_cache(tmp_path, cache_folder, monkeypatch):
    paths = [saved(layer(seed), tmp_path / f"{seed}.onnx") for seed in range(3)]
    wanted = {path: printed_by_writer(path) for path in paths}
    planish.compile(paths[0])
    (entry,) = cache_folder.iterdir()
    monkeypatch.setenv("PLANISH_CACHE_MB", str(2.5 * entry.stat().st_size / 2**20))  # so that they also evict
    entry.unlink()
    orders = [(paths[first:] + paths[:first]) * 4 for first in (0, 0, 1, 2)]
    racers = [
        subprocess.Popen([sys.executable, "-c", WRITER, "racing", *order], stdout=subprocess.PIPE, text=True)
        for order in orders
    ]
    for racer, order in zip(racers, orders):
        assert racer.communicate(timeout=600)[0].split() == [wanted[path] for path in order]
