import os
import pickle
import platform
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.text_onnx import (
    assert_is_layer,
    layer,
    layer_feeds,
    lookup,
    parsed,
    summed_over_fed_axes,
    two_lengths,
)

import planish
from planish.base import files
from planish.runtime.package import VERSION, Package

SAMPLES = Path(__file__).parent / "formats"


@pytest.fixture(scope="module")
def original():
    return planish.compile(layer())


@pytest.fixture
def file(original, tmp_path):
    original.save(tmp_path / "layer.planish")
    return tmp_path / "layer.planish"


@pytest.fixture(params=["saved", "pickled"])
def copied(request, tmp_path):
    def through_a_file(program):
        program.save(tmp_path / "copy.planish")
        return planish.load(tmp_path / "copy.planish")

    return through_a_file if request.param == "saved" else lambda program: pickle.loads(pickle.dumps(program))


def test_a_copy_is_the_same_to_the_bit(original, copied, compilations):
    copy = copied(copied(original))
    for rows in (0, 1, 37):
        assert copy(**layer_feeds(rows)).tobytes() == original(**layer_feeds(rows)).tobytes()
    assert (copy.inputs, copy.outputs) == (original.inputs, original.outputs)
    assert copy.report.to_dict() == original.report.to_dict()
    assert copy.profile(layer_feeds()).to_dict()["total_ms"] > 0
    assert not compilations


def test_a_copy_explains_its_errors(copied):
    with pytest.raises(planish.PlanishError, match="Gather 'embed': index 12 is out of range"):
        copied(planish.compile(lookup()))([12], np.ones((1, 4), np.float32))


def test_a_copy_keeps_a_function_s_nested_arguments(copied):
    x = np.arange(3, dtype=np.float32)
    program = planish.jit(lambda pair: {"sum": pair[0] + pair[1], "parts": [pair[0] * 2]}).compile((x, x))
    result = copied(program)((x, x + 1))
    assert (result["sum"].tolist(), result["parts"][0].tolist()) == ([1, 3, 5], [0, 2, 4])


def test_loading_imports_no_compiler(file, python):
    code = f"import planish, sys; planish.load({str(file)!r}, threads=1)([[0.5] * 16]); print(*sys.modules)"
    loaded = set(python("-c", code).split())
    assert "planish.program" in loaded
    assert not loaded & {"onnx", "ml_dtypes", "planish.compilation.pipeline", "planish.operators", "planish.targets"}


def test_a_program_that_specialises_keeps_its_source_and_external_data(copied, tmp_path):
    text = """g (float[N,3] x, int64[1] axes, float k) => (float[M] y) {
        p = Mul(x, w)  q = Mul(p, k)  y = ReduceSum<keepdims=0>(q, axes) }"""
    model = parsed(text, w=np.float32([1, 2, 3]))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    copy = copied(planish.compile(tmp_path / "m.onnx", weights={"k": 10}))
    (tmp_path / "m.onnx").unlink()
    (tmp_path / "m.data").unlink()
    x = np.ones((2, 3), np.float32)
    assert (copy(x, [0]).tolist(), copy(x, [1]).tolist()) == ([20, 40, 60], [60, 60])


def test_a_copy_survives_a_wrong_guess_without_compiling(copied, compilations):
    copy = copied(copied(planish.compile(two_lengths())))
    compilations.clear()
    for a, b, want in [([1.0], [1.0, 2.0], [2, 3]), ([1.0, 2.0], [3.0], [4, 5]), ([1.0, 2.0], [1.0, 2.0], [2, 4])]:
        assert copy(a, b).tolist() == want
    with pytest.raises(planish.PlanishError, match="cannot broadcast"):
        copy([1.0, 2.0], [1.0, 2.0, 3.0])
    assert not compilations


def test_a_copy_of_a_function_says_how_to_avoid_a_wrong_guess(copied):
    program = planish.compile(lambda a, b: a + b, inputs={"a": "f32[A]", "b": "f32[B]"})
    a, b = np.float32([1]), np.float32([1, 2])
    with pytest.raises(planish.PlanishError, match="run such a call before you save"):
        copied(program)(a, b)
    assert program(a, b).tolist() == copied(program)(a, b).tolist() == [2, 3]


def test_a_copy_keeps_its_source_where_no_one_code_serves_every_call(copied):
    model = parsed("g (float[A,B] x) => (float y) { s = Squeeze(x)  t = Shape(s)  y = Size(t) }")
    copy = copied(planish.compile(model))
    assert [int(copy(np.ones(shape, np.float32))) for shape in ((2, 3), (1, 3), (1, 1))] == [2, 1, 0]


def test_other_targets_are_saved_as_source(copied):
    assert_is_layer(copied(planish.compile(layer(), target="reference")))
    with pytest.raises(planish.PlanishError, match="only for the cpu target"):
        copied(planish.compile(lambda x: x + 1, inputs={"x": "f32[2]"}, target="reference"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:5], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\0", "corrupt"),
        (lambda data: data[:8] + bytes([VERSION + 1]) + data[9:], f"format {VERSION + 1}.*upgrade"),
        (lambda data: layer().SerializeToString(), "not a .planish file"),
    ],
)
def test_a_bad_file_is_named(file, change, message):
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(planish.PlanishError, match=f"layer.planish: .*{message}"):
        planish.load(file)


@pytest.mark.parametrize("description", [{}, {"program": {}}, {"program": 3}, {"source": []}])
def test_a_file_with_a_good_checksum_and_a_bad_description_is_named(file, description):
    Package(description).write(file)
    with pytest.raises(planish.PlanishError, match=r"layer\.planish: the file is corrupt"):
        planish.load(file)


def test_any_changed_byte_is_noticed(file):
    data = np.fromfile(file, np.uint8)
    for place in [*range(40), *range(40, len(data), 97), len(data) - 1]:
        damaged = data.copy()
        damaged[place] ^= 1
        with pytest.raises(planish.PlanishError):
            Package.parse(damaged, "file")


def test_code_for_another_machine_is_refused(file):
    planish.compile(layer(), cpu="cortex-a53" if platform.machine() in ("x86_64", "AMD64") else "haswell").save(file)
    with pytest.raises(planish.PlanishError, match=r"layer\.planish: this program was compiled for (aarch64|x86_64)"):
        planish.load(file)


def test_code_for_a_newer_processor_is_refused(file):
    package = Package.parse(np.fromfile(file, np.uint8), "file")
    package.description["program"]["features"].append("avx4096")
    package.write(file)
    with pytest.raises(planish.PlanishError, match="this CPU lacks avx4096"):
        planish.load(file)


def test_a_failed_save_leaves_the_old_file(file, monkeypatch):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(planish.PlanishError, match=r"layer\.planish: cannot be written: No space"):
        planish.compile(layer(seed=1)).save(file)
    assert list(file.parent.iterdir()) == [file]
    assert_is_layer(planish.load(file))


def test_saving_over_a_loaded_file_does_not_disturb_it(file):
    loaded = planish.load(file)
    planish.compile(layer(seed=1)).save(file)
    assert_is_layer(loaded)
    assert_is_layer(planish.load(file), seed=1)


def test_saving_compiles_no_variant(copied):
    assert copied(planish.compile(summed_over_fed_axes()))(np.ones((2, 3), np.float32), [1]).tolist() == [3, 3]


# formats/README.md says how the samples were made. They are never made again.


def test_every_format_has_its_samples():
    assert {path.name for path in SAMPLES.glob("*/")} == {str(version) for version in range(1, VERSION + 1)}


@pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="the samples hold such code")
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_released_code_still_runs(version):
    folder = SAMPLES / str(version)
    for program in (
        planish.load(folder / "layer.planish", threads=2),
        pickle.loads((folder / "layer.pickle").read_bytes()),
    ):
        feeds = layer_feeds(2000)  # enough for the file's own thread pool
        np.testing.assert_allclose(program(**feeds), planish.compile(layer(), threads=2)(**feeds), atol=1e-5)
        assert "MatMul" in str(program.report) and "MatMul" in program.report.to_html()
        assert program.profile(feeds).to_dict()["total_ms"] > 0
    with pytest.raises(planish.PlanishError, match="Gather 'embed': index 12 is out of range"):
        planish.load(folder / "lookup.planish")([12], np.ones((1, 4), np.float32))
    result = planish.load(folder / "function.planish")({"a": np.float32([1, 2]), "b": np.float32([3, 4])})
    assert [part.tolist() for part in result] == [[4, 6], 11]


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_released_source_still_compiles(version):
    program = planish.load(SAMPLES / str(version) / "source.planish")
    assert program(np.ones((2, 3), np.float32), [1]).tolist() == [3, 3]
