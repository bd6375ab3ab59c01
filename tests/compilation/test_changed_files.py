"""A program stays what it was, whatever happens to the files and the arrays that it came from."""

import os
import stat
import tempfile

import numpy as np
import onnx
import pytest
from support import needs
from support.text_onnx import assert_is_layer, layer, layer_feeds, parsed, saved

import planish
from planish.base import snapshots

W = np.arange(3000, dtype=np.float32)
FIRST_USE = """g (float[N,3000] x, int64[1] axes) => (float[M] y) {
    p = Mul(x, w)  y = ReduceSum<keepdims=0>(p, axes) }"""
GUESSING = "g (float[A,1] a, float[B,1] b) => (float[C,3000] y) { s = Add(a, b)  y = Mul(s, w) }"
CHANGES = {
    "overwritten": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "truncated": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
}


@pytest.fixture(params=CHANGES)
def change(request):
    return CHANGES[request.param]


@pytest.fixture
def _large(monkeypatch):
    """Treats files and arrays as too large to copy."""
    monkeypatch.setattr(snapshots, "COPIED_BYTES", 0)


@pytest.fixture(params=["small", "large"])
def _any_size(request):
    if request.param == "large":
        request.getfixturevalue("_large")


def with_external_data(model, folder):
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return folder / "m.onnx", folder / "m.data"


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_loaded_program_outlives_its_file(tmp_path, change, target):
    file = tmp_path / "m.planish"
    planish.compile(layer(), target=target).save(file)
    program = planish.load(file)
    change(file)
    assert_is_layer(program)
    assert "MatMul" in str(program.report)
    program.save(file)
    assert_is_layer(planish.load(file))


@pytest.mark.usefixtures("_large")
@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_program_outlives_its_model(tmp_path, change, target):
    files = with_external_data(layer(), tmp_path)
    program = planish.compile(files[0], target=target)
    for file in files:
        change(file)
    assert_is_layer(program)
    program.save(tmp_path / "m.planish")
    assert_is_layer(planish.load(tmp_path / "m.planish"))


@pytest.mark.usefixtures("_any_size")
def test_a_program_that_is_compiled_on_first_use_outlives_its_model(tmp_path, change):
    files = with_external_data(parsed(FIRST_USE, w=W), tmp_path)
    program = planish.compile(files[0])
    for file in files:
        change(file)
    program.save(tmp_path / "m.planish")
    for each in (program, planish.load(tmp_path / "m.planish")):
        np.testing.assert_array_equal(each(np.ones((2, 3000), np.float32), [0]), 2 * W)


@pytest.mark.usefixtures("_large")
@needs.posix("mappings of the model itself, which may then change")
def test_without_room_for_a_copy_a_changed_model_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    model, data = with_external_data(parsed(FIRST_USE, w=W), tmp_path)
    program, x = planish.compile(model), np.ones((2, 3000), np.float32)
    np.testing.assert_array_equal(program(x, [0]), 2 * W)
    CHANGES["truncated"](data)
    with pytest.raises(planish.PlanishError, match=r"m\.data: the file was changed"):
        program(x, [1])


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_wrong_guess_compiles_the_model_as_it_was(tmp_path, change, is_cached):
    files = with_external_data(parsed(GUESSING, w=W), tmp_path)
    for _ in range(1 + is_cached):
        program = planish.compile(files[0])
    for file in files:
        change(file)
    np.testing.assert_array_equal(program([[1.0]], [[1.0], [2.0]]), [2 * W, 3 * W])


@pytest.mark.usefixtures("_large")
@needs.posix("mappings of the model itself, which may then change")
def test_a_wrong_guess_refuses_a_large_model_that_was_written_into(tmp_path):
    model, data = with_external_data(parsed(GUESSING, w=W), tmp_path)
    program, before = planish.compile(model), data.stat()
    CHANGES["overwritten"](data)
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(planish.PlanishError, match=r"m\.data: the file was changed"):
        program([[1.0]], [[1.0], [2.0]])
    np.testing.assert_array_equal(program([[1.0]], [[1.0]]), [2 * W])


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_program_outlives_its_weights(target):
    w = W.copy()
    program = planish.compile(lambda x, w: x * w, inputs={"x": "f32[]"}, weights={"w": w}, target=target)
    w[:] = 0
    np.testing.assert_array_equal(program(2.0), 2 * W)


def test_changed_weights_never_reach_a_later_compilation(monkeypatch):
    model = parsed(FIRST_USE.replace("axes) =>", "axes, float[3000] w) =>"))
    w, x = W.copy(), np.ones((2, 3000), np.float32)
    small = planish.compile(model, weights={"w": w})
    monkeypatch.setattr(snapshots, "COPIED_BYTES", 0)
    large = planish.compile(model, weights={"w": w})
    w[:] = 0
    np.testing.assert_array_equal(small(x, [0]), 2 * W)
    with pytest.raises(planish.PlanishError, match="the weight 'w' was changed"):
        large(x, [0])


def test_save_never_replaces_the_model(tmp_path):
    files = with_external_data(layer(), tmp_path)
    for _ in ("compiled", "from the cache"):
        program = planish.compile(files[0])
        for file in files:
            with pytest.raises(planish.PlanishError, match="part of the model"):
                program.save(file)
    assert_is_layer(planish.compile(files[0], cache=False))


@pytest.mark.parametrize("mode", [0o600, 0o664])
@needs.posix("modes")
def test_save_keeps_the_mode_of_a_file_and_writes_through_a_link(tmp_path, mode):
    file, link = saved(layer(), tmp_path / "old"), tmp_path / "link.planish"
    file.chmod(mode)
    link.symlink_to(file)
    program = planish.compile(layer())
    program.save(link)
    assert link.is_symlink() and stat.S_IMODE(file.stat().st_mode) == mode
    np.testing.assert_array_equal(planish.load(file)(**layer_feeds()), program(**layer_feeds()))
