"""External data, and tensors that are not stored as plain arrays."""

import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.onnx_text import normal, parse

import planish
from planish.frontends import hub
from planish.frontends.choose import open_model

W, X = normal(40, 30), normal(2, 40)


def product(**entries):
    model = parse("(float[2,40] x) => (float[2,30] y)", "y = MatMul(x, w)")
    tensor = model.graph.initializer.add(name="w", dims=W.shape, data_type=TensorProto.FLOAT)
    stored_in(tensor, **entries)
    return model


def stored_in(tensor, **entries):
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return path


def assert_multiplies(model):
    np.testing.assert_allclose(planish.compile(model)(X), X @ W, atol=1e-4)


@pytest.mark.parametrize("offset", [0, 3])
def test_external_data_is_mapped_from_any_offset(tmp_path, offset):
    write(tmp_path / "data/w.bin", bytes(offset) + W.tobytes())
    path = write(tmp_path / "m.onnx", product(location="./data/w.bin", offset=offset))
    assert_multiplies(path)
    file = open_model(path).frontend().file
    assert np.shares_memory(file.array(file.proto.graph.initializer[0]), file.external["./data/w.bin"])


def test_a_changed_data_file_is_not_served_from_the_cache(tmp_path):
    path = write(tmp_path / "m.onnx", product(location="w.bin"))
    write(tmp_path / "w.bin", bytes(W.nbytes))
    assert not planish.compile(path)(X).any()
    write(tmp_path / "new.bin", W.tobytes()).replace(tmp_path / "w.bin")
    assert_multiplies(path)


def test_constants_inside_subgraphs_may_be_external(tmp_path):
    model = parse(
        "(bool c) => (float[3] y)",
        """y = If(c) <then_branch = a () => (r) { r = Constant<value = float[3] {1, 2, 3}>() },
                      else_branch = b () => (s) { s = Constant<value = float[3] {0, 0, 0}>() }>""",
    )
    tensor = model.graph.node[0].attribute[0].g.node[0].attribute[0].t
    tensor.ClearField("float_data")
    stored_in(tensor, location="c.bin")
    write(tmp_path / "c.bin", np.float32([4, 5, 6]).tobytes())
    path = write(tmp_path / "m.onnx", model)
    assert list(open_model(path).frontend().file.open_external()) == ["c.bin"]
    np.testing.assert_array_equal(planish.compile(path)(True), [4, 5, 6])


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file system with sparse files")
def test_data_beyond_four_gigabytes(tmp_path):
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(5 << 30)
        file.write(W.tobytes())
    path = write(tmp_path / "m.onnx", product(location="w.bin", offset=5 << 30, length=W.nbytes))
    np.testing.assert_allclose(planish.compile(path, cache=False)(X), X @ W, atol=1e-4)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, r"'w' .*no file .*gone\.bin.* 4800 bytes"),
        ({"location": "w.bin", "offset": 8}, r"'w' .* 4808, but .*w\.bin has only 4800"),
        ({"location": "w.bin", "length": 8}, "8 bytes .* takes 4800"),
        ({"location": "w.bin", "offset": "x"}, "no number"),
        ({"location": "../outside.bin"}, "not inside the model's folder"),
        ({"location": "{root}/outside.bin"}, "not inside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({}, "not inside the model's folder"),
    ],
)
def test_bad_external_data_is_named(tmp_path, entries, message):
    write(tmp_path / "model/w.bin", W.tobytes())
    (tmp_path / "model/link.bin").symlink_to(write(tmp_path / "outside.bin", W.tobytes()))
    model = product(**{key: str(value).format(root=tmp_path) for key, value in entries.items()})
    with pytest.raises(planish.PlanishError, match=rf"m\.onnx: .*{message}"):
        planish.compile(write(tmp_path / "model/m.onnx", model))


def test_a_model_in_memory_has_no_folder():
    with pytest.raises(planish.PlanishError, match="pass the model's path"):
        planish.compile(product(location="w.bin"))


def test_a_model_and_its_data_in_one_hub_cache(tmp_path, monkeypatch):
    repository = tmp_path / "models--owner--name"
    folder = repository / "snapshots/abc/onnx"
    folder.mkdir(parents=True)
    (folder / "m.onnx").symlink_to(write(repository / "blobs/1", product(location="m.onnx_data")))
    blob, asked = write(repository / "blobs/2", W.tobytes()), []

    def download(name):
        asked.append(name)
        if not (folder / "m.onnx_data").exists() and name.endswith("_data"):
            (folder / "m.onnx_data").symlink_to(blob)
        return folder / name.rpartition("/")[2]

    monkeypatch.setattr(hub, "download", download)
    assert_multiplies("hf://owner/name@v1/onnx/m.onnx")
    assert "hf://owner/name@v1/onnx/m.onnx_data" in asked
    assert_multiplies(folder / "m.onnx")


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = parse("(float[2,3] x) => (float[2,3] y)", "y = Add(x, s)")
    parts = numpy_helper.from_array(np.float32([7, 9]), "s"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    np.testing.assert_array_equal(planish.compile(model)(np.zeros((2, 3), np.float32)), [[0, 7, 0], [0, 0, 9]])


@pytest.mark.parametrize(("type", "lowest"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
@pytest.mark.parametrize("count", [7, 4099], ids=["parsed", "mapped"])
def test_four_bit_weights_can_be_dequantised(type, lowest, count):
    values = np.arange(count) * 3 % 16 + lowest
    model = parse("(float s) => (float[?] y)", "y = DequantizeLinear(w, s)")
    model.graph.initializer.append(numpy_helper.from_array(values.astype(helper.tensor_dtype_to_np_dtype(type)), "w"))
    np.testing.assert_array_equal(planish.compile(model.SerializeToString())(np.float32(2)), values * 2)
    model.graph.node[0].CopyFrom(onnx.parser.parse_node("y = Abs(w)"))
    with pytest.raises(planish.PlanishError, match="INT4 is not supported"):
        planish.compile(model)
