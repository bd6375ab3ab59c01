"""A bad call names its cause, and leaves the program usable."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.text_onnx import layer, lookup, parsed

import planish
from planish.base.array_files import read_array, read_arrays

IDS, GAIN = np.array([1, 9, -1]), np.ones((3, 4), np.float32)
ROWS = np.arange(40).reshape(10, 4)[IDS]


@pytest.fixture(scope="module", params=["cpu", "reference"])
def program(request):
    return planish.compile(lookup(), target=request.param)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"ids": IDS}, r"missing input: 'gain' \(f32\[N,4\]\)"),
        ({"ids": IDS, "gains": GAIN}, "no input 'gains'; did you mean 'gain'"),
        ({"ids": IDS, "gain": GAIN, "extra": GAIN}, "no input 'extra'"),
        ([IDS, GAIN], "must map the names of inputs to arrays"),
        ({"ids": IDS, "gain": GAIN.astype(np.float64)}, "'gain' must be f32.*float64"),
        ({"ids": [0.5, 1, 2], "gain": GAIN}, "'ids' must be i64"),
        ({"ids": [[1], [2, 3]], "gain": GAIN}, "'ids' must be i64.*not an array"),
        ({"ids": None, "gain": GAIN}, "'ids' must be i64"),
        ({"ids": IDS[None], "gain": GAIN}, "'ids' must be i64.*rank 2"),
        ({"ids": IDS, "gain": GAIN[:, :3]}, "'gain'.*axis 1 must be 4"),
        ({"ids": IDS, "gain": GAIN[:2]}, "'gain'.*axis 0 must be 3, as N is in 'ids'"),
        ({"ids": np.array([1, 10, 2]), "gain": GAIN}, "Gather 'embed'.*index 10 is out of range.*10 elements"),
        ({"ids": np.array([1, -(2**62), 2]), "gain": GAIN}, "Gather 'embed'.*out of range"),
    ],
)
def test_bad_feeds(program, feeds, message):
    with pytest.raises(planish.PlanishError, match=message):
        program.run(feeds)
    np.testing.assert_array_equal(program(IDS, GAIN), ROWS)


def test_bad_calls(program):
    with pytest.raises(planish.PlanishError, match="takes 2 inputs"):
        program(IDS, GAIN, GAIN)
    with pytest.raises(planish.PlanishError, match="'ids' is given twice"):
        program(IDS, ids=IDS)


def test_arrays_in_any_layout(program):
    gain = np.arange(12, dtype=np.float32).reshape(3, 4)
    unaligned = np.ndarray(gain.shape, np.float32, np.frombuffer(b"\0" + gain.tobytes(), np.uint8), 1)
    for given in (np.asfortranarray(gain), gain.repeat(2, 1)[:, ::2], gain.astype(">f4"), gain.tolist(), unaligned):
        np.testing.assert_array_equal(program(IDS.tolist(), gain=given), ROWS * gain)


def test_a_size_beyond_memory():
    program = planish.compile(parsed("g (int64[2] shape) => (float[A,B] y) { y = ConstantOfShape(shape) }"))
    for size in (2**24, 2**40):
        with pytest.raises(planish.PlanishError, match=r"memory|overflows"):
            program(np.array([size, size]))
    assert program(np.array([2, 3])).shape == (2, 3)


def test_an_unsupported_op_is_named():
    model = parsed("g (float[2] x) => (float[2] y) { y = acme.Wobble(x) }")
    with pytest.raises(planish.PlanishError, match=r"acme\.Wobble"):
        planish.compile(model)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target": "cpuu"}, "did you mean 'cpu'"),
        ({"architecture": "a.yaml"}, "architecture is for the target cgra, not cpu"),
        ({"cpu": "haswell", "target": "reference"}, "cpu is for the target cpu or cortex-m or hexagon, not reference"),
        ({"entry": 3}, "entry is the name of a function"),
        ({"weights": "a\0.npz"}, "not a path"),
        ({"fusion": "all"}, "fusion cannot be 'all'"),
        ({"precision": "exact"}, "precision cannot be"),
        ({"threads": 0}, "threads must be"),
        ({"cpu": "z80"}, "not a known processor"),
        ({"inputs": {"x": "float[3]"}}, "is not a type"),
        ({"inputs": {"x": "f32[2,17]"}}, "cannot be made"),
        ({"inputs": {"z": "f32[2,16]"}}, "no input 'z'"),
        ({"inputs": ["f32[2,16]"]}, "inputs must map names"),
        ({"weights": "absent.npz"}, "absent.npz"),
        ({"weights": {"x": "text"}}, "weight 'x'"),
        ({"outputs": ["hh"]}, "no value 'hh'"),
    ],
)
def test_bad_options(keywords, message):
    with pytest.raises(planish.PlanishError, match=message):
        planish.compile(layer(), **keywords)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("absent.onnx", "absent.onnx: cannot be read"),
        (".", "cannot be read"),
        ("model.planish", "planish.load"),
        ("hf://owner", "hf://OWNER/REPO"),
        (3, "cannot compile a int"),
    ],
)
def test_bad_models(model, message):
    with pytest.raises(planish.PlanishError, match=message):
        planish.compile(model)


def test_a_missing_dependency_names_its_extra(python):
    code = "import sys, planish\nsys.modules['xdsl'] = None\n"
    code += "try: planish.compile(planish.Source('', 'mlir'))\nexcept planish.PlanishError as error: print(error)"
    assert "planish[mlir]" in python("-c", code)


def test_every_public_name_exists():
    assert all(getattr(planish, name) is not None for name in planish.__all__)


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize(
    "name, value",
    [
        ("outputs", 3),
        ("outputs", [3]),
        ("inputs", 3),
        ("inputs", {3: "f32[1]"}),
        ("architecture", 3),
        ("weights", [1, 2]),
        ("weights", {"x": "a"}),
        ("weights", {"x": [[1], [1, 2]]}),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(name, value, cache):
    with pytest.raises(planish.PlanishError, match=name.removesuffix("s")):
        planish.compile(layer(), cache=cache, **{name: value})


def test_threads_may_be_a_numpy_integer_and_saving_needs_a_path(tmp_path):
    program = planish.compile(lookup(), threads=np.int64(2))
    with pytest.raises(planish.PlanishError, match="path"):
        program.save(None)
    program.save(tmp_path / "p.planish")
    assert planish.load(tmp_path / "p.planish", threads=np.int64(2)).inputs == program.inputs


def test_no_outputs_and_no_path():
    with pytest.raises(planish.PlanishError, match="outputs is empty"):
        planish.compile(lookup(), outputs=[])
    with pytest.raises(planish.PlanishError, match="is not a path"):
        planish.compile("model\0.onnx")


def test_a_function_has_no_entry():
    with pytest.raises(planish.PlanishError, match="no entry 'other'"):
        planish.compile(lambda x: x + 1, inputs={"x": "f32[2]"}, entry="other")


def test_a_tile_array_takes_no_inputs():
    with pytest.raises(planish.PlanishError, match="takes no `inputs`"):
        planish.compile(planish.cgra.TileArray(), target="cgra", inputs={"x": "i32[2]"})


@pytest.mark.parametrize("name", ["w.npy", "w.npz", "packed.npz", "w.safetensors"])
def test_a_damaged_file_of_arrays_is_read_or_named(tmp_path, name):
    path, w = tmp_path / name, np.arange(8, dtype=np.float32)
    np.save(tmp_path / "w.npy", w)
    np.savez(tmp_path / "w.npz", w=w)
    np.savez_compressed(tmp_path / "packed.npz", w=w)
    save_file({"w": w}, tmp_path / "w.safetensors")
    read, good, refused = read_array if name == "w.npy" else read_arrays, path.read_bytes(), 0
    for place in range(len(good)):
        for damaged in (good[:place], good[:place] + bytes([good[place] ^ 0x5A]) + good[place + 1 :]):
            path.write_bytes(damaged)
            try:
                read(path)
            except planish.PlanishError as error:
                refused += str(error).startswith(f"{path}: cannot be read")
    assert refused > len(good)
